"""Making each solution's job, and reading back those that an earlier run has finished."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from flopwatch.analysis.judging import COMPILED, EAGER, SOLUTION, judged
from flopwatch.backends import all_backends
from flopwatch.devices.cpu import cpu
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import find_gpus
from flopwatch.errors import InputError
from flopwatch.files import read_text
from flopwatch.judge.job import SolutionJob
from flopwatch.judge.loading import Source
from flopwatch.judge.pairing import Pair
from flopwatch.results.result import Result
from flopwatch.results.run import Run, load

_LARGEST_FILE_MB = 16
# It may have been killed along with the run, and not by its own fault.
_KILLED = re.compile("SIG(TERM|HUP|KILL)")


def plan_solutions(
    pairs: Sequence[Pair],
    device: Device,
    *,
    dtype: str | None,
    compiled: bool,
    threads: int | None,
    budget: float | None,
    timeout: float,
) -> list[SolutionJob]:
    torch = all_backends()["torch"]
    if not torch.installed:
        raise InputError(f"judge needs PyTorch; {torch.remedy}.")
    names = (EAGER, SOLUTION, *[COMPILED] * compiled)
    cards = [card.name for card in find_gpus()[0] if card.device == device] if device.is_gpu else []
    conditions = cpu().name, cards, torch.version(), names, dtype, threads, budget
    jobs = []
    for pair in pairs:
        problem, solution = _read(pair.problem), _read(pair.solution)
        facts = repr((conditions, problem.text, solution.text))
        jobs.append(
            SolutionJob(
                device=device,
                names=names,
                problem=problem,
                solution=solution,
                label=pair.label,
                dtype=dtype,
                budget=budget,
                timeout=timeout,
                fingerprint=hashlib.sha256(facts.encode()).hexdigest()[:16],
            )
        )
    return jobs


def _read(path: Path) -> Source:
    """A file that is no text fails as it loads, and does not stop the others."""
    try:
        return Source(path.resolve(), read_text(path, _LARGEST_FILE_MB, "save it as UTF-8"))
    except InputError as error:
        return Source(path.resolve(), f"raise ValueError({str(error)!r})")


def earlier_run(out: str | None, jobs: Sequence[SolutionJob]) -> Run | None:
    """The run in a result file, with only the results that these jobs would give again."""
    try:
        if out is None or not Path(out).is_file():
            return None
        run = load(out)
    except InputError:  # no result file, so it is replaced as any output is
        return None
    by_label = {job.label: job for job in jobs}
    kept: list[Result] = []
    for entry in judged(run.results):
        job, solution = by_label.get(entry.label), entry.solution
        if not job and run.unfinished:
            raise InputError(
                f"--out {out}: it holds an unfinished run of other solutions, such as "
                f"{entry.label}; delete it to start again, or choose another name."
            )
        same = job and solution.extra.get("fingerprint") == job.fingerprint
        if job and same and entry.verdict != "not judged" and _stands(solution, job):
            kept += entry.results if entry.eager or not solution.ok else []
    run.results = kept
    return run if kept else None


def _stands(solution: Result, job: SolutionJob) -> bool:
    """Whether to keep an earlier result. A hang is kept unless the timeout has been raised."""
    reason = solution.reason or ""
    if reason.startswith("hung"):
        return bool(solution.extra.get("timeout", 0) >= job.timeout)
    return not _KILLED.search(reason)
