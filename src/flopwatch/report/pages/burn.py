"""A burn's page, which is meant to be sent to whoever provides the machine."""

from collections.abc import Sequence

from flopwatch.analysis.burn import BurnVerdict
from flopwatch.analysis.history import Source, objections
from flopwatch.report.charts.burn import burn_charts
from flopwatch.report.pages import frame
from flopwatch.report.pages.findings import burn_notice
from flopwatch.report.pages.frame import Block, Card, Section, Severity
from flopwatch.report.pages.results import machine_cards, page_title
from flopwatch.report.pages.svg import charts
from flopwatch.report.tables.burn import SCOPE, rates_table, verdicts_of
from flopwatch.results.units import counted


def burn_page(sources: Sequence[Source]) -> str:
    """Render burns, given oldest first."""
    verdicts, against = verdicts_of(sources), [*objections(sources)]
    headline, severity = _headline(verdicts)
    if against:
        failed = f" {headline}" if severity == "bad" else ""
        headline, severity = f"The machine is not as it should be.{failed}", "bad"
    opening: list[Block] = [*against, *map(burn_notice, verdicts), SCOPE, *map(_checks, verdicts)]
    sections = [
        Section("Sustained rates", [table for table in map(rates_table, verdicts) if table.rows]),
        Section("Over time", charts(burn_charts(verdicts))),
        Section("The machine", [card for source in sources for card in machine_cards(source.run)]),
    ]
    title = page_title(sources[-1]).replace("Flopwatch report", "Flopwatch burn", 1)
    return frame.page(title, headline, severity, opening, sections)


def _headline(verdicts: Sequence[BurnVerdict]) -> tuple[str, Severity]:
    devices = counted(len(verdicts), "device")
    unfinished = any(verdict.unfinished for verdict in verdicts)
    if failed := sum(verdict.failed for verdict in verdicts):
        return f"FAIL{' (unfinished)' * unfinished}: {failed} of {devices} failed.", "bad"
    if untested := sum(not verdict.passed for verdict in verdicts):
        return f"NOT TESTED: nothing ran on {untested} of {devices}.", "doubtful"
    if unfinished:
        return f"PASS so far (unfinished): no fault on {devices}.", "doubtful"
    return f"PASS: no fault on {devices}.", "good"


def _checks(verdict: BurnVerdict) -> Card:
    facts = {check.name: f"{check.outcome}: {check.detail}" for check in verdict.checks}
    return Card(
        verdict.title, {"UUID": verdict.card["uuid"]} | facts if verdict.card.get("uuid") else facts
    )
