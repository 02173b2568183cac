"""What the commands share: options, messages, progress and exit statuses."""

import contextlib
import enum
import math
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flopwatch.errors import InputError

if TYPE_CHECKING:
    from flopwatch.results.run import Run

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Format(enum.StrEnum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    html = "html"


class Cache(enum.StrEnum):
    cold = "cold"
    warm = "warm"


def _positive(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise typer.BadParameter(f"{value:g} is not above zero and finite.")
    return value


def seconds_option(text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="SECONDS", callback=_positive, help=text)  # type: ignore[no-any-return]


FormatOption = Annotated[Format, typer.Option("--format", help="How to show the results.")]
OutOption = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Write the result file, as results arrive.")
]
PlotsOption = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Draw staircases, sweeps and timelines as PNG files."),
]
DetailsOption = Annotated[
    bool, typer.Option("--details", help="Add each result's time, spread and calls per second.")
]
TimeoutOption = Annotated[
    float, seconds_option("A case that makes no progress for this long has hung.")
]


def tell(message: str) -> None:
    """One line on standard error."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
    print(f"flopwatch: {text}", file=sys.stderr)


def terminal_width() -> int:
    return shutil.get_terminal_size((160, 24)).columns


def show(run: "Run", form: Format, *, details: bool = False) -> None:
    from flopwatch.report import render

    if run.results:
        print(render(run, form.value, terminal_width(), details=details))


def show_checkup(run: "Run", form: Format) -> None:
    """As text, the summary alone. The other forms have room for everything."""
    from flopwatch.report.markdown import as_markdown
    from flopwatch.results.checkup import checkup_tables
    from flopwatch.results.table import as_text

    tables = checkup_tables(run.results, run.machine)
    if form == Format.table:
        print(as_text(tables, terminal_width()))
        return
    if form == Format.markdown:
        print(as_markdown(tables), end="\n\n")
    show(run, form)


def prepare_outputs(out: Path | None, plots: Path | None) -> None:
    """Refuse a destination now, not after the measuring."""
    from flopwatch.files import require_writable

    if out:
        require_writable(out)
    if plots:
        try:
            plots.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--plots {plots}: {error.strerror}; choose another folder.") from None
        require_writable(plots / "plot.png", "--plots")


def write_plots(run: "Run", folder: Path | None) -> None:
    if folder is None:
        return
    from flopwatch.report.sweep_plots import sweep_figures
    from flopwatch.results.units import counted

    drawn = 0
    for name, _title, _reading, figure in sweep_figures(run.results, run.machine):
        figure.savefig(folder / f"{name}.png", dpi=130)
        drawn += 1
    tell(f"{counted(drawn, 'picture')} in {folder}.")


def measure_and_show(
    measure: Callable[[], None], run: "Run", show: Callable[[], None], out: Path | None
) -> None:
    """What is finished is shown even if the measuring is cut short."""
    try:
        measure()
    except KeyboardInterrupt:
        show()
        tell(f"interrupted{f'; what was finished is in {out}' if out and run.results else ''}.")
        raise typer.Exit(INTERRUPTED) from None
    except InputError:
        show()
        raise
    show()


def exit_status(run: "Run") -> int:
    statuses = {result.status for result in run.results}
    if "failed" in statuses:
        return FAILED
    if "ok" in statuses:
        return 0
    tell(f"nothing could run: {run.results[0].reason}." if run.results else "nothing could run.")
    return BAD_INPUT


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[str], None]]:
    """A function to call with each step's name as it starts. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda _name: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.BarColumn(bar_width=20),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    # It is drawn only between steps: a refreshing thread would take a core from the timing.
    bar = bars.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    task = bar.add_task("starting", total=total)
    started = iter(range(total))
    with bar:
        yield lambda name: bar.update(
            task, completed=next(started, total), description=name, refresh=True
        )
