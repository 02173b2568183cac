"""`flopwatch fleet run` and `flopwatch fleet report`."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from flopwatch.cli import burn, measuring, numbers, options, output
from flopwatch.cli.command import group
from flopwatch.cli.options import OUTPUT, Format, option, switch
from flopwatch.cli.run import run as run_here
from flopwatch.errors import InputError

if TYPE_CHECKING:
    from flopwatch.fleet.findings import Findings

_RUN_OPTIONS = inspect.signature(run_here).parameters
_NOT_PASSED_ON = {"out", "form", "details", "strict"}
_BURN_OPTIONS = inspect.signature(burn.burn).parameters
_BURN_SETUP = 600  # seconds to allow a job beyond its burn
_OURS_TO_SET = {"job-name", "nodelist", "nodes", "array", "output", "error", "requeue", "wait"}
_SLURM, _BURNING, _JUDGING = "Slurm", "Burning", "Judging"

_NODES = option("LIST", "The nodes, such as gpu[01-64],gpu70.")
_BASELINE = option(
    "PATH", "A healthy machine's file, or folder, to use in place of the known rates.", _JUDGING
)
_TOLERANCE = option(
    "PERCENT", "A device that is no further behind is in line.", _JUDGING, default="4%"
)
_STRICT = switch(
    "--strict", "Also exit with 1 for heat, a degraded link or memory errors.", _JUDGING
)
_DETAILS = switch("--details", "Show long lists whole.", OUTPUT)
_subcommand = group(
    "fleet",
    "Measure every node of a cluster, and find the stragglers.",
    "flopwatch fleet run --partition gpu --out checkup",
    "flopwatch fleet report checkup",
)


def _with_options_of_run(command: Callable[..., None]) -> Callable[..., None]:
    """Put `run`'s options in the place of `**passed_on`, so that the two commands never drift."""
    *own, _ = inspect.signature(command).parameters.values()
    borrowed = [
        each
        for each in _RUN_OPTIONS.values()
        if each.kind == each.KEYWORD_ONLY and each.name not in _NOT_PASSED_ON
    ]
    command.__signature__ = inspect.Signature([*own, *borrowed])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in (*own, *borrowed)}
    return command


@_subcommand
@_with_options_of_run
def run(
    workloads: list[str] | None = typer.Argument(
        None, metavar="[WORKLOAD]...", help="As for `flopwatch run`; or burn, for `flopwatch burn`."
    ),
    *,
    out: Path = option("FOLDER", "A folder that all nodes share, for their files.", default=...),
    nodes: str | None = _NODES,
    partition: str | None = option("NAME", "Without --nodes, every node in it."),
    account: str | None = option("NAME", "The account to charge.", _SLURM),
    time: str = option(
        "SPAN", "Each job's limit: minutes, H:MM:SS, 90s or 2h.", _SLURM, default="30"
    ),
    gpus_per_node: int | None = option("N", "The default is all that a node has.", _SLURM, min=0),
    exclusive: bool = switch(
        "--exclusive/--no-exclusive",
        "Take each node whole, as by default, so that no other job disturbs it.",
        _SLURM,
        default=True,
    ),
    sbatch: list[str] | None = option(
        "NAME=VALUE", "Another option of sbatch, such as qos=high.", _SLURM
    ),
    deadline: str | None = option(
        "SPAN", "Then cancel what is left. The default is twice --time.", _SLURM
    ),
    duration: str | None = option("SPAN", "How long to burn. The default is 5m.", _BURNING),
    memory: str | None = option("SIZE", "The most memory to test on each device.", _BURNING),
    baseline: Path | None = _BASELINE,
    tolerance: str = _TOLERANCE,
    strict: bool = _STRICT,
    form: Format = options.FORMAT,
    details: bool = _DETAILS,
    **passed_on: Any,
) -> None:
    """Run the check-up on Slurm, one job on each node, and report.

    Run it again to do only the nodes that are missing.

    \b
    Examples:
      flopwatch fleet run --partition gpu --out checkup
      flopwatch fleet run gemm memory --nodes 'gpu[01-64]' --device cuda --out checkup
      flopwatch fleet run burn --duration 1h --partition gpu --out burn
    """
    from flopwatch.fleet.findings import examine_folder, read_baseline
    from flopwatch.fleet.hosts import expand_hosts
    from flopwatch.fleet.launcher import Launcher, Request

    if nodes is None and partition is None:
        raise InputError("fleet run: say where, with --nodes LIST or --partition NAME.")
    limit, share = numbers.span(time, "--time"), _tolerance(tolerance)
    known = read_baseline(baseline) if baseline else ()
    names = options.split(workloads or ())
    if "burn" in names:
        last_words, needed = _burn_arguments(names, duration, memory, passed_on)
        limit = max(limit, needed)
    elif duration or memory:
        raise InputError("--duration and --memory are for a burn; write `fleet run burn`.")
    else:
        last_words = _checked(names)
    plots, expected = passed_on.pop("plots"), passed_on.pop("expect_gpus")
    timeout = {"timeout": passed_on.pop("timeout")}
    devices = passed_on["device"].lower().replace(" ", "").split(",")

    def node_arguments(node: str, gpus: int) -> list[str]:
        # A node whose cards have all failed would otherwise pass, with its CPU alone.
        count = gpus if expected is None and gpus and devices != ["cpu"] else expected
        return _flags(timeout | {"expect_gpus": count, "plots": plots and plots / node})

    request = Request(
        arguments=[*_flags(passed_on), *last_words],
        node_arguments=node_arguments,
        nodes=() if nodes is None else expand_hosts(nodes),
        partition=partition,
        gpus=0 if gpus_per_node is None and devices == ["cpu"] else gpus_per_node,
        deadline=2 * limit if deadline is None else numbers.span(deadline, "--deadline"),
        sbatch=_sbatch_options(limit, account, exclusive, sbatch or ()),
    )
    launcher = Launcher(out, request)
    try:
        with measuring.progress(len(launcher.nodes), ticking=True) as step:
            launcher.run(lambda done, words: step(words, done))
    except KeyboardInterrupt:
        output.tell("interrupted, and our jobs are cancelled; the same command does the rest.")
        raise typer.Exit(output.INTERRUPTED) from None
    findings = examine_folder(out, share, baseline=known)
    _report_and_exit(findings, form.value, None, details=details, strict=strict)


@_subcommand
def report(
    path: Path = typer.Argument(metavar="FILE_OR_FOLDER", help="The result files."),
    *,
    nodes: str | None = _NODES,
    baseline: Path | None = _BASELINE,
    tolerance: str = _TOLERANCE,
    strict: bool = _STRICT,
    details: bool = _DETAILS,
    form: Format | None = options.RENDERING,
    out: Path | None = options.OUT,
) -> None:
    """Name the stragglers, wrong answers and missing nodes.

    The exit status is 1 if there are any.

    \b
    Examples:
      flopwatch fleet report checkup
      flopwatch fleet report checkup --nodes 'gpu[01-64]' --baseline good.json --out fleet.html
    """
    from flopwatch.fleet.findings import BASELINE, examine_folder, read_baseline
    from flopwatch.fleet.hosts import expand_hosts

    share, expected = _tolerance(tolerance), () if nodes is None else expand_hosts(nodes)
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder; check the path.")
    chosen = output.prepare_rendering(form, out, [path, *filter(None, [baseline])])
    findings = examine_folder(path, share, expected, read_baseline(baseline) if baseline else ())
    references = {ratio.reference for ratio in findings.reference_ratios}
    if baseline and findings.devices and BASELINE not in references:
        raise InputError(
            f"--baseline {baseline}: it has no model and case in common with {path}; "
            "measure it with the same options."
        )
    _report_and_exit(findings, chosen, out, details=details, strict=strict)


def _report_and_exit(
    findings: "Findings", form: str, out: Path | None, *, details: bool, strict: bool
) -> None:
    from flopwatch.fleet.report import render_findings
    from flopwatch.fleet.report.tables import verdict

    output.deliver(render_findings(findings, form, output.terminal_width(), details=details), out)
    if out or form in {"csv", "html"}:
        for line in [*findings.damaged, verdict(findings)]:
            output.tell(line)
    faulty = strict and any(device.faults for device in findings.devices)
    raise typer.Exit(output.FAILED if findings.found_fault or faulty else 0)


def _checked(workloads: Sequence[str]) -> Sequence[str]:
    from flopwatch.runner.benchmark_files import file_of, is_benchmark_file
    from flopwatch.runner.planning import require_known
    from flopwatch.workloads import all_workloads

    for name in workloads:
        if is_benchmark_file(name):  # only the nodes may have the GPU that its code needs
            file_of(name)
        else:
            require_known([name], all_workloads())
    return workloads


def _burn_arguments(
    names: Sequence[str], duration: str | None, memory: str | None, passed_on: dict[str, Any]
) -> tuple[Sequence[str], float]:
    """The burn's own arguments for each node, and the seconds that its job needs."""
    others = {name: value for name, value in passed_on.items() if name not in _BURN_OPTIONS}
    if strays := [name for name in names if name != "burn"] + _flags(others):
        raise InputError(f"fleet run burn: {strays[0]} is no part of a burn; leave it out.")
    burn.memory_amount(memory)
    seconds = burn.burn_seconds(duration or burn.DURATION.default)
    words = [
        f"--duration={duration or burn.DURATION.default}",
        *([f"--memory={memory}"] if memory else []),
        "burn",
    ]
    return words, seconds + _BURN_SETUP


def _flags(values: dict[str, Any]) -> list[str]:
    """`run`'s options as words again, leaving out those that have their default."""
    words = []
    for name, value in sorted(values.items()):
        if value != _RUN_OPTIONS[name].default.default:
            flag = f"--{name.replace('_', '-')}"
            given = value if isinstance(value, list | tuple) else [value]
            words += [flag if each is True else f"{flag}={each}" for each in given]
    return words


def _sbatch_options(
    limit: float, account: str | None, exclusive: bool, others: Sequence[str]
) -> dict[str, Any]:
    chosen: dict[str, Any] = {"time": math.ceil(limit / 60)}
    for entry in [*([f"account={account}"] if account else []), *others]:
        match = re.fullmatch(r"(?:--)?([a-z][a-z-]+)(?:=(.+))?", entry)
        if not match or not entry.isprintable():
            raise InputError(f"{entry!r} is no option of sbatch; write it like qos=high.")
        if any(name.startswith(match[1]) for name in _OURS_TO_SET):  # sbatch takes abbreviations
            raise InputError(f"--sbatch {match[1]}: the fleet sets that itself; leave it out.")
        chosen[match[1]] = match[2] or True
    if exclusive:
        chosen.setdefault("exclusive", True)
        if not any(name.startswith("mem") for name in chosen):
            chosen["mem"] = "0"  # all of it, which --exclusive alone does not grant
    return chosen


def _tolerance(text: str) -> float:
    if (share := numbers.share(text, "--tolerance")) >= 1:
        raise InputError(f"--tolerance {text}: write a percentage below 100, such as 4%.")
    return share
