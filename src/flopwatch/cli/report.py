"""`flopwatch report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from flopwatch.cli import common
from flopwatch.cli.common import Format
from flopwatch.errors import InputError

_SUFFIXES = {".md": Format.markdown, ".csv": Format.csv, ".html": Format.html, ".htm": Format.html}

FormatOption = Annotated[
    Format | None,
    typer.Option("--format", help="The default suits the ending of --out, or else is table."),
]
OutOption = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Write to this file, not standard output.")
]


def prepare(form: Format | None, out: Path | None, inputs: Sequence[Path]) -> str:
    """The format to render in, once the destination is known to be safe."""
    from flopwatch.files import require_distinct, require_writable

    if out:
        require_distinct(out, inputs)
        require_writable(out)
        if out.suffix.lower() == ".json":  # as in `report --out *.json`, which would lose a run
            raise InputError(
                f"--out {out}: this writes no JSON; end it in .html, .md, .csv or .txt."
            )
    return (form or _SUFFIXES.get(out.suffix.lower() if out else "", Format.table)).value


def deliver(text: str, out: Path | None) -> None:
    from flopwatch.files import write_atomically

    if not out:
        print(text)
        return
    try:
        write_atomically(out, f"{text}\n".encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}; choose another place.") from None


def report(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE_OR_FOLDER...",
            help="Files of Flopwatch, pytest-benchmark or Thoth's PiMatmul, or folders of them.",
        ),
    ],
    *,
    details: common.DetailsOption = False,
    plots: common.PlotsOption = None,
    form: FormatOption = None,
    out: OutOption = None,
) -> None:
    """Show result files as a table, Markdown, CSV or an HTML page.

    Several runs of the same cases are also shown side by side, and on the page as a trend.

    \b
    Examples:
      flopwatch report run.json
      flopwatch report nightly/ --out report.html
    """
    from flopwatch.report import render_sources
    from flopwatch.report.history import Source
    from flopwatch.results.folder import result_files
    from flopwatch.results.run import load

    files = list(dict.fromkeys(file for path in paths for file in result_files(path)))
    chosen = prepare(form, out, files)
    common.prepare_outputs(None, plots)
    sources = [Source(str(file), load(file)) for file in files]
    if not any(source.run.results for source in sources):
        raise InputError(f"{files[0]}: it holds no results; measure again with --out.")
    deliver(render_sources(sources, chosen, common.terminal_width(), details=details), out)
    for source in sources:
        if source.run.extra.get("unfinished"):
            common.tell(f"{source.name}: its run was cut short, so cases may be missing.")
    common.write_plots(sources[-1].run, plots)


def register(app: typer.Typer) -> None:
    app.command()(report)
