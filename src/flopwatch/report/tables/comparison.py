"""The tables that show a comparison."""

from collections.abc import Sequence

from flopwatch.analysis.comparison import Change, Comparison
from flopwatch.report.tables.explanation import operator_tables
from flopwatch.report.tables.table import Column, Table
from flopwatch.results import units
from flopwatch.results.grouping import grouped
from flopwatch.results.result import Result

_MOST_REMARKS = 20


def comparison_tables(comparison: Comparison) -> list[Table]:
    cases = case_table(comparison, comparison.cases)
    cases.title, cases.notes = comparison.summary, [*remarks(comparison), *comparison.notes]
    return [cases, *operator_tables(comparison), *difference_tables(comparison)]


def case_table(comparison: Comparison, cases: Sequence[Change]) -> Table:
    failed = set(map(id, comparison.failures))
    columns = [Column("case", left=True), *map(Column, ("old", "new", "ratio", "interval"))]
    rows = [
        [
            case.label,
            time_cell(case.old),
            time_cell(case.new),
            _ratio(case.ratio) if case.ratio else "",
            " to ".join(map(_ratio, case.interval or ())),
            case.verdict + (": FAILS" if id(case) in failed else ""),
        ]
        for case in cases
    ]
    return Table("", [*columns, Column("verdict", left=True)], rows)


def remarks(comparison: Comparison) -> list[str]:
    """List each distinct remark once, for the first case that has it."""
    found = grouped((case for case in comparison if case.remark), lambda c: (c.verdict, c.remark))
    lines = [
        f"{verdict.capitalize()}, {first.label}{units.and_more(len(rest))}: {remark}"
        for (verdict, remark), (first, *rest) in found.items()
    ]
    if len(lines) > _MOST_REMARKS:
        lines[_MOST_REMARKS:] = [f"--format csv has {len(lines) - _MOST_REMARKS:,} more remarks."]
    return lines


def difference_tables(comparison: Comparison) -> list[Table]:
    columns = [Column(heading, left=True) for heading in ("what", "old", "new")]
    rows = [list(difference) for difference in comparison.differences]
    return [Table("What else differs", columns, rows)] if rows else []


def time_cell(result: Result | None) -> str:
    if result is None:
        return ""
    return units.duration(result.seconds) if result.seconds else result.status


def _ratio(ratio: float) -> str:
    return f"{ratio:.3f}" if 0.1 <= ratio < 10 else f"{ratio:.3g}"
