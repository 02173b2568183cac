"""`flopwatch fleet run` and `flopwatch fleet report`."""

import contextlib
import enum
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flopwatch.cli import common
from flopwatch.cli import report as rendering
from flopwatch.cli.common import Format
from flopwatch.cli.run import run as run_here
from flopwatch.errors import InputError

if TYPE_CHECKING:
    from flopwatch.results.fleet.survey import Survey

_RUN_OPTIONS = inspect.signature(run_here).parameters
_NOT_PASSED_ON = {"destination", "form", "details", "strict"}
_OURS_TO_SET = {"job-name", "nodelist", "nodes", "array", "output", "error", "requeue", "wait"}

NodesOption = Annotated[
    str | None, typer.Option(metavar="LIST", help="The nodes, such as gpu[01-64],gpu70.")
]
BaselineOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A sound machine's file, or folder, to prefer to the shipped figures."
    ),
]
ToleranceOption = Annotated[
    str, typer.Option(metavar="PERCENT", help="A device that is no further behind is in line.")
]
StrictOption = Annotated[
    bool,
    typer.Option("--strict", help="Also exit with 1 for heat, a degraded link or memory errors."),
]
DetailsOption = Annotated[bool, typer.Option("--details", help="Show long lists whole.")]


def run(
    workloads: Annotated[
        list[str] | None, typer.Argument(metavar="[WORKLOAD]...", help="As for `flopwatch run`.")
    ] = None,
    *,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A folder that all nodes share.")],
    nodes: NodesOption = None,
    partition: Annotated[
        str | None, typer.Option(metavar="NAME", help="Without --nodes, every node in it.")
    ] = None,
    account: Annotated[str | None, typer.Option(metavar="NAME", help="Slurm's account.")] = None,
    time: Annotated[
        str, typer.Option(metavar="SPAN", help="Each job's limit: minutes, H:MM:SS, 90s or 2h.")
    ] = "30",
    gpus_per_node: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The default is all that a node has.")
    ] = None,
    exclusive: Annotated[
        bool, typer.Option(help="Take each node whole, so that no other job disturbs it.")
    ] = True,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Another option of sbatch, such as qos=high."),
    ] = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="SPAN", help="Then cancel what is left. The default is twice --time."),
    ] = None,
    baseline: BaselineOption = None,
    tolerance: ToleranceOption = "4%",
    strict: StrictOption = False,
    details: DetailsOption = False,
    form: common.FormatOption = Format.table,
    **options: Any,
) -> None:
    """Run the check-up on Slurm, one job on each node, and report.

    Run it again to do only the nodes that are missing.

    \b
    Examples:
      flopwatch fleet run --partition gpu --out checkup
      flopwatch fleet run gemm memory --nodes 'gpu[01-64]' --device cuda --out checkup
    """
    from flopwatch.results.fleet.hosts import expand_hosts
    from flopwatch.results.fleet.survey import read_baseline, survey_folder
    from flopwatch.runner.fleet.campaign import Campaign, Order

    if nodes is None and partition is None:
        raise InputError("fleet run: say where, with --nodes LIST or --partition NAME.")
    limit, share = _span(time, "--time"), _share(tolerance)
    known = read_baseline(baseline) if baseline else ()
    plots, expected = options.pop("plots"), options.pop("expect_gpus")
    patience = {"timeout": options.pop("timeout")}
    devices = options["device"].lower().replace(" ", "").split(",")

    def other_words(node: str, gpus: int) -> list[str]:
        # A node whose cards have all failed would otherwise pass, with its CPU alone.
        count = gpus if expected is None and gpus and devices != ["cpu"] else expected
        return _flags(patience | {"expect_gpus": count, "plots": plots and plots / node})

    order = Order(
        words=[*_flags(options), *_checked(workloads or ())],
        other_words=other_words,
        nodes=() if nodes is None else expand_hosts(nodes),
        partition=partition,
        gpus=0 if gpus_per_node is None and devices == ["cpu"] else gpus_per_node,
        deadline=2 * limit if deadline is None else _span(deadline, "--deadline"),
        sbatch=_sbatch_options(limit, account, exclusive, sbatch or ()),
    )
    campaign = Campaign(out, order)
    try:
        with _progress(len(campaign.nodes)) as on_progress:
            campaign.hold(on_progress)
    except KeyboardInterrupt:
        common.tell("interrupted, and our jobs are cancelled; the same command does the rest.")
        raise typer.Exit(common.INTERRUPTED) from None
    survey = survey_folder(out, share, baseline=known)
    _conclude(survey, form.value, None, details=details, strict=strict)


def report(
    path: Annotated[Path, typer.Argument(metavar="FILE_OR_FOLDER", help="The result files.")],
    *,
    nodes: NodesOption = None,
    baseline: BaselineOption = None,
    tolerance: ToleranceOption = "4%",
    strict: StrictOption = False,
    details: DetailsOption = False,
    form: rendering.FormatOption = None,
    out: rendering.OutOption = None,
) -> None:
    """Name the stragglers, wrong answers and missing nodes; exit with 1 if there are any.

    \b
    Examples:
      flopwatch fleet report checkup
      flopwatch fleet report checkup --nodes 'gpu[01-64]' --baseline good.json --out fleet.html
    """
    from flopwatch.results.fleet.hosts import expand_hosts
    from flopwatch.results.fleet.survey import BASELINE, read_baseline, survey_folder

    share, expected = _share(tolerance), () if nodes is None else expand_hosts(nodes)
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder; check the path.")
    chosen = rendering.prepare(form, out, [path, *filter(None, [baseline])])
    survey = survey_folder(path, share, expected, read_baseline(baseline) if baseline else ())
    if baseline and survey.devices and all(s.reference != BASELINE for s in survey.standings):
        raise InputError(
            f"--baseline {baseline}: it has no model and case in common with {path}; "
            "measure it with the same options."
        )
    _conclude(survey, chosen, out, details=details, strict=strict)


def _conclude(
    survey: "Survey", form: str, out: Path | None, *, details: bool, strict: bool
) -> None:
    from flopwatch.report.fleet import render_survey
    from flopwatch.report.fleet.tables import verdict

    rendering.deliver(render_survey(survey, form, common.terminal_width(), details=details), out)
    if out or form in {"csv", "html"}:
        for line in [*survey.damaged, verdict(survey)]:
            common.tell(line)
    faulty = strict and any(device.faults for device in survey.devices)
    raise typer.Exit(common.FAILED if survey.found_fault or faulty else 0)


def _checked(workloads: Sequence[str]) -> Sequence[str]:
    from flopwatch.workloads import all_workloads

    for name in workloads:
        if name not in (known := all_workloads()):
            raise InputError(f"the workload {name!r} is unknown; choose from {', '.join(known)}.")
    return workloads


def _flags(options: dict[str, Any]) -> list[str]:
    """`run`'s options as words again, leaving out those that have their default."""
    words = []
    for name, value in sorted(options.items()):
        if value != _RUN_OPTIONS[name].default:
            text = value.value if isinstance(value, enum.Enum) else value
            words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={text}"))
    return words


def _sbatch_options(
    limit: float, account: str | None, exclusive: bool, others: Sequence[str]
) -> dict[str, Any]:
    options: dict[str, Any] = {"time": math.ceil(limit / 60)}
    for entry in [*([f"account={account}"] if account else []), *others]:
        match = re.fullmatch(r"(?:--)?([a-z][a-z-]+)(?:=(.+))?", entry)
        if not match or not entry.isprintable():
            raise InputError(f"{entry!r} is no option of sbatch; write it like qos=high.")
        if any(name.startswith(match[1]) for name in _OURS_TO_SET):  # sbatch takes abbreviations
            raise InputError(f"--sbatch {match[1]}: the fleet sets that itself; leave it out.")
        options[match[1]] = match[2] or True
    if exclusive:
        options.setdefault("exclusive", True)
        if not any(name.startswith("mem") for name in options):
            options["mem"] = "0"  # all of it, which --exclusive alone does not grant
    return options


def _span(text: str, flag: str) -> float:
    """Seconds, from a number with s, m or h, or from any of the ways that Slurm writes a time."""
    seconds = 0.0
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smh]?)", text):
        seconds = float(match[1]) * {"s": 1, "h": 3600}.get(match[2], 60)
    elif match := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,6}(?::[0-9]{1,2}){0,2})", text):
        parts = [*map(int, match[2].split(":"))]
        scales = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = 86400 * int(match[1] or 0) + sum(map(math.prod, zip(parts, scales, strict=False)))
    if seconds <= 0:
        raise InputError(f"{flag} {text}: not a time above zero; write 30, 1:30:00, 90s or 2h.")
    return seconds


def _share(text: str) -> float:
    match = re.fullmatch(r"\s*([0-9]{1,2}(?:\.[0-9]+)?)\s*%\s*", text)
    if not match:
        raise InputError(f"--tolerance {text}: write a percentage below 100 with its sign, as 4%.")
    return float(match[1]) / 100


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[int, str], None]]:
    """Only a terminal gets a bar."""
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.BarColumn(bar_width=20),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task("nodes", total=total)
        yield lambda done, words: bar.update(task, completed=done, description=words)


def _take_options_of_run(command: Callable[..., None]) -> None:
    """Put `run`'s options in the place of `**options`, so that the two commands never drift."""
    *own, _ = inspect.signature(command).parameters.values()
    borrowed = [
        option
        for option in _RUN_OPTIONS.values()
        if option.kind == option.KEYWORD_ONLY and option.name not in _NOT_PASSED_ON
    ]
    command.__signature__ = inspect.Signature([*own, *borrowed])  # type: ignore[attr-defined]
    command.__annotations__ = {option.name: option.annotation for option in (*own, *borrowed)}


def register(app: typer.Typer) -> None:
    fleet = typer.Typer(help="Measure every node of a cluster, and find the stragglers.")
    _take_options_of_run(run)
    fleet.command()(run)
    fleet.command()(report)
    app.add_typer(fleet, name="fleet")
