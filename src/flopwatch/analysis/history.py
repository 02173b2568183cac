"""Orders several runs, and finds the newest result of each case."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from flopwatch.analysis.acceptance import machine_faults
from flopwatch.results.cases import Case, by_case, case_labels, is_workload
from flopwatch.results.checkout import git
from flopwatch.results.machines import unmet_expectations
from flopwatch.results.result import Result
from flopwatch.results.run import Run, origin_of, stamp


@dataclass
class Source:
    """A run, and the name of the file that it came from."""

    name: str
    run: Run

    @cached_property
    def cases(self) -> dict[Case, Result]:
        return by_case(self.run.results)

    @cached_property
    def moment(self) -> datetime | None:
        try:
            moment = datetime.fromisoformat(self.run.created or "")
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            return None

    @property
    def when(self) -> str:
        return f"{self.moment:%Y-%m-%d %H:%M}" if self.moment else ""

    @property
    def commit(self) -> str:
        commit = (self.run.commit or "")[:7]
        return f"{commit}-dirty" if commit and self.run.dirty else commit


def oldest_first(sources: Sequence[Source]) -> list[Source]:
    """Sort by date, and then put the runs whose commits git knows in the commits' order."""
    ordered = _by_date(sources)
    ranks = _commit_ranks({source.run.commit or "" for source in ordered} if ordered[1:] else set())
    places = [place for place, source in enumerate(ordered) if source.run.commit in ranks]
    known = sorted((ordered[place] for place in places), key=lambda s: ranks[s.run.commit or ""])
    for place, source in zip(places, known, strict=True):
        ordered[place] = source
    return ordered


def _commit_ranks(commits: set[str]) -> dict[str, int]:
    """Number the commits that the working folder's repository has, parents first."""
    hashes = {commit for commit in commits if re.fullmatch("[0-9a-f]{40,64}", commit)}
    if len(hashes) < 2:
        return {}
    history = git("rev-list", "--date-order", "--reverse", "--ignore-missing", *hashes, "--") or ""
    return {commit: rank for rank, commit in enumerate(history.split()) if commit in hashes}


def _by_date(sources: Sequence[Source]) -> list[Source]:
    """Sort by date, unless a run has none, as Thoth's records do not."""
    if all(source.moment for source in sources):
        return sorted(sources, key=lambda source: source.moment or 0)
    return list(sources)


def objections(sources: Sequence[Source]) -> Iterator[str]:
    """Give the reasons to reject each host, from its newest run. Only workloads test its cards."""
    newest = {str(source.run.machine.get("host") or ""): source.run for source in _by_date(sources)}
    for host, run in newest.items():
        faults = machine_faults(run.machine, run.results) if any(map(is_workload, run)) else []
        for line in unmet_expectations(run.machine) + faults:
            yield f"{host}: {line}" if host else line


def newest_results(sources: Sequence[Source]) -> list[Run]:
    """A run for each kind of machine, newest first, with the newest result of each of its cases."""
    if len(sources) == 1:
        return [sources[0].run]
    kinds: list[list[Source]] = []
    for source in reversed(sources):
        if kind := next((kind for kind in kinds if _same_hardware([source], kind)), None):
            kind.insert(0, source)
        else:
            kinds.append([source])
    return [*map(_combined, kinds)]


def _same_hardware(some: list[Source], others: list[Source]) -> bool:
    """Whether both record the same hardware, or neither records any."""
    ours, theirs = _devices(some), _devices(others)
    agreed = [
        ours[key].get("name") == theirs[key].get("name") for key in ours.keys() & theirs.keys()
    ]
    return all(agreed) if agreed else not (ours or theirs)


def _devices(sources: list[Source]) -> dict[str | None, dict[str, object]]:
    return {d.get("device"): d for s in sources for d in s.run.machine.get("devices") or ()}


def _combined(sources: list[Source]) -> Run:
    newest: dict[Case, Result] = {}
    failed_on: dict[Case, object] = {}  # only a run on the same host supersedes a failure
    hosts = {str(source.run.machine.get("host")) for source in sources}
    for source in sources:
        host = source.run.machine.get("host")
        for case, result in source.cases.items():
            if failed_on.get(case, host) != host or (result.status == "skipped" and case in newest):
                continue
            newest[case] = result
            failed_on.pop(case, None)
            if result.status == "failed":
                failed_on[case] = host
                if len(hosts) > 1:
                    newest[case] = replace(result, reason=f"on {host}, {result.reason}")
    last = sources[-1].run
    run = Run(newest.values(), last.machine | {"devices": [*_devices(sources).values()]})
    stamp(run, origin_of(last))
    return run


def recurring(sources: Sequence[Source]) -> dict[Case, str]:
    """The cases that ran in more than one run, with their labels."""
    if len(sources) < 2:
        return {}
    ran = [(c, r) for source in sources for c, r in source.cases.items() if r.status != "skipped"]
    counts = Counter(case for case, _ in ran)
    return case_labels({case: result for case, result in ran if counts[case] > 1})
