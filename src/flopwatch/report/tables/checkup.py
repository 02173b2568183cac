"""The summary of a whole check-up: for each workload, the best that each device did."""

from collections.abc import Mapping, Sequence
from typing import Any

from flopwatch.analysis.acceptance import card_faults, share_of_known
from flopwatch.analysis.verdict import trusted_rate
from flopwatch.report.tables import notes
from flopwatch.report.tables.table import Table, table_of
from flopwatch.results import units
from flopwatch.results.cases import is_trial, is_workload
from flopwatch.results.grouping import grouped
from flopwatch.results.labels import device_facts, device_title, split_params
from flopwatch.results.result import Result, rates_comparable
from flopwatch.results.run import Run

# The parameters that make a row of its own.
_ROW_PARAMS = {
    "gemm": ("dtype",),
    "transfer": ("direction",),
    "aes": ("key_bits",),
    "collective": ("operation",),
}


def summary_tables(run: Run) -> list[Table]:
    """Summarize each device, if the run has several workloads."""
    workloads = {result.name for result in run if is_workload(result)}
    return checkup_tables(run.results, run.machine) if len(workloads) > 1 else []


def checkup_tables(results: Sequence[Result], machine: Mapping[str, Any]) -> list[Table]:
    workloads = (result for result in results if is_workload(result) and not is_trial(result))
    return [
        _summary(own, device_title(device, machine), device_facts(device, machine))
        for device, own in grouped(workloads, lambda result: result.device).items()
    ]


def _row(result: Result) -> str:
    distinguishing = (result.params.get(key) for key in _ROW_PARAMS.get(result.name, ()))
    return " ".join([result.name, *(str(value) for value in distinguishing if value)])


def _best(results: list[Result]) -> tuple[str, Result]:
    """A row's label and its best result.

    Times of different cases cannot be ranked, so without rates the row shows the longest case.
    """
    label = _row(results[0])
    if rates_comparable(results):
        return label, max(results, key=trusted_rate)
    fastest: dict[str, Result] = {}
    for result in sorted(results, key=lambda result: result.seconds or 0):
        fastest.setdefault(result.key[-1], result)
    *others, best = fastest.values()
    varying = split_params(results, str)[0] if others else []
    return " ".join([label, *(f"{k}={best.params[k]}" for k in varying if k in best.params)]), best


def _summary(results: list[Result], where: str, card: Mapping[str, Any]) -> Table:
    rows = grouped((result for result in results if result.ok), _row)
    chosen = [*map(_best, rows.values())]
    best = [result for _, result in chosen]
    shares = [
        [*filter(None, (share_of_known(r, card.get("name")) for r in members))]
        for members in rows.values()
    ]
    columns = {
        "best rate ": [
            units.quantity(r.rate, r.unit or "/s") + notes.mark(r) if r.rate else "" for r in best
        ],
        "best time ": ["" if result.rate else notes.time_cell(result) for result in best],
        "by": [result.backend for result in best],
        "limit": [notes.limit(result) for result in best],
        "of known": [units.percent(min(own)) if own else "" for own in shares],
    }
    table = table_of(where, [label for label, _ in chosen], columns)

    if card.get("uuid"):
        faults = card_faults(card, results)
        table.notes += [f"This card is {fault}." for fault in faults]
        if not any(shares):
            table.notes.append("These cases have no known rates for this model of card.")
        elif not faults:
            table.notes.append("This card is in line with the known rates for its model.")
    if codes := sorted({warning.code for result in best for warning in result.warnings}):
        table.notes.append(
            f"{notes.MARK} In doubt: {', '.join(codes)}. The full tables (--details) say why."
        )
    missing = [result for result in results if not result.ok]
    table.notes += notes.remarks(missing, [f"{r.backend} {_row(r)}" for r in missing])
    return table
