"""Renderings of results. Nothing here measures."""

from flopwatch.report.markdown import as_markdown
from flopwatch.report.spreadsheet import as_csv
from flopwatch.results.run import Run
from flopwatch.results.table import as_html, as_text
from flopwatch.results.tabulate import tabulate


def render(run: Run, form: str, width: int, *, details: bool = False) -> str:
    """The run as a `table`, `markdown`, `csv` or `html`."""
    if form == "csv":
        return as_csv(run.results)
    tables = tabulate(run.results, run.machine, details=details)
    if form == "html":
        return (
            f'<!doctype html>\n<meta charset="utf-8">\n<title>Flopwatch</title>\n{as_html(tables)}'
        )
    return as_markdown(tables) if form == "markdown" else as_text(tables, width)
