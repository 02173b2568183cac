"""`flopwatch compare`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from flopwatch.cli import common
from flopwatch.cli.report import FormatOption, OutOption, deliver, prepare
from flopwatch.errors import InputError


def _share(text: str) -> float:
    """A bare number is refused, as 0.5 could mean a half or half a percent."""
    if not (found := re.fullmatch(r"\s*(\d{1,9}(?:\.\d*)?|\.\d+)\s*%\s*", text)):
        raise InputError(f"--fail-above {text}: not a percentage; write it as in 5% or 2.5%.")
    return float(found[1]) / 100


def compare(
    old: Annotated[
        Path, typer.Argument(metavar="OLD", help="A result file, or a folder of repeats.")
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same, after the change.")],
    *,
    fail_above: Annotated[
        str | None,
        typer.Option(
            metavar="5%",
            help="Exit with 1 if a case is slower by more than this beyond doubt, "
            "or has begun to fail.",
        ),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST",
            help="inconclusive, missing or both: such cases fail too. It implies --fail-above 5%.",
        ),
    ] = None,
    form: FormatOption = None,
    out: OutOption = None,
) -> None:
    """Say of each case whether it got faster, slower or stayed the same.

    \b
    Examples:
      flopwatch compare main.json branch.json
      flopwatch compare old/ new/ --fail-above 5% --format markdown
    """
    from flopwatch.report.comparison import render_comparison
    from flopwatch.results import comparison
    from flopwatch.results.folder import result_files

    limit = None if fail_above is None else _share(fail_above)
    chosen = prepare(form, out, [*result_files(old), *result_files(new)])
    found = comparison.compare(old, new, fail_above=limit, fail_on=",".join(fail_on or ()))
    deliver(render_comparison(found, chosen, common.terminal_width()), out)
    if out or chosen == "csv":
        common.tell(found.summary)
    raise typer.Exit(0 if found.passed else common.FAILED)


def register(app: typer.Typer) -> None:
    app.command()(compare)
