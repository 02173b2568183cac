"""`flopwatch compare`."""

from pathlib import Path

import typer

from flopwatch.cli import numbers, options, output
from flopwatch.cli.command import command
from flopwatch.cli.options import option


@command
def compare(
    old: Path = typer.Argument(metavar="OLD", help="A result file, or a folder of repeats."),
    new: Path = typer.Argument(metavar="NEW", help="The same, after the change."),
    *,
    fail_above: str | None = option(
        "PERCENT",
        "Exit with 1 if a case is significantly slower than this allows, or has begun to fail.",
    ),
    fail_on: str | None = option(
        "LIST", "inconclusive, missing or both: such cases fail too. It implies --fail-above 5%."
    ),
    form: options.Format | None = options.RENDERING,
    out: Path | None = options.OUT,
) -> None:
    """Say of each case whether it got faster or slower.

    \b
    Examples:
      flopwatch compare main.json branch.json
      flopwatch compare old/ new/ --fail-above 5% --format markdown
    """
    from flopwatch.analysis import comparison
    from flopwatch.report.comparison import render_comparison
    from flopwatch.results.folder import result_files

    limit = None if fail_above is None else numbers.share(fail_above, "--fail-above")
    chosen = output.prepare_rendering(form, out, [*result_files(old), *result_files(new)])
    found = comparison.compare(old, new, fail_above=limit, fail_on=fail_on or ())
    output.deliver(render_comparison(found, chosen, output.terminal_width()), out)
    if out or chosen == "csv":
        output.tell(found.summary)
    raise typer.Exit(0 if found.passed else output.FAILED)
