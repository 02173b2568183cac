"""An explanation's charts: each row's time beside its floor, and the rows under the roofline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flopwatch.report.charts import drawing
from flopwatch.report.charts.drawing import COLOURS, INK, Drawing
from flopwatch.report.charts.roofline import rooflines
from flopwatch.report.tables.explanation import row_label
from flopwatch.results import units
from flopwatch.results.explanation import Explanation, Row
from flopwatch.results.result import Result

_MOST_BARS = 20
_LEAST_POINT = 0.002  # of the busy time


def explanation_charts(results: Sequence[Result], machine: Mapping[str, Any]) -> Iterator[Drawing]:
    for total in results:
        if isinstance(total, Explanation) and total.ok and total.rows:
            yield _bars(total)
            least = _LEAST_POINT * (total.busy_seconds or 0)
            large = (r for r in total.rows if r.seconds > least and r.bound != "latency")
            for chart in rooflines([_as_result(row, total) for row in large], machine):
                chart.title = f"{total.name}: its rows under the roofline"
                chart.name = (total.name, "roofline")
                yield chart


def _bars(total: Explanation) -> Drawing:
    rows = total.rows[:_MOST_BARS]
    chart = Drawing(
        f"{total.name}: time and floor",
        "The rows with the most to win come first. A row without a floor has one bar.",
        height=1 + 0.3 * max(len(rows), 3),
    )
    chart.name = (total.name, "floors")
    axes, (scale, unit) = chart.add_axes(), units.time_unit(max(row.seconds for row in rows))
    times = [row.seconds / scale for row in rows]
    floors = [(row.floor_seconds or 0) / scale for row in rows]
    axes.barh([at - 0.18 for at in range(len(rows))], times, 0.36, color=COLOURS[1], label="time")
    axes.barh([at + 0.18 for at in range(len(rows))], floors, 0.36, color=INK, label="floor")
    chart.hints += [(axes, times[at], at - 0.18, _hint(row)) for at, row in enumerate(rows)]
    axes.set_xlabel(f"time in one call of the function ({unit})")
    axes.grid(False, axis="y")
    drawing.name_rows(axes, [*map(_brief, rows)])
    chart.legend(axes)
    return chart


def _brief(row: Row) -> str:
    if not row.operator:
        return _place(row) or "(none)"
    backward = row.phase == "backward" and "backward" not in row.operator
    words = row_label(row).partition(",")[0], row.module.rpartition(".")[2], "backward" * backward
    return ", ".join(filter(None, words))


def _place(row: Row) -> str:
    return ", ".join(filter(None, [row_label(row), row.module, row.phase]))


def _hint(row: Row) -> str:
    floor = f", floor {units.duration(row.floor_seconds)}" if row.floor_seconds else ""
    return f"{_place(row)}: {units.duration(row.seconds)}{floor} ({row.bound})"


def _as_result(row: Row, total: Explanation) -> Result:
    """A point of the roofline. Each dtype is a series, with a roof of its own."""
    result = Result(
        name=_place(row),
        device=total.device,
        contender=row.dtype or "mixed",
        seconds=row.seconds,
        flops=row.flops,
        bytes=row.bytes,
    )
    amount = {"arithmetic": row.flops, "memory": row.bytes, "in cache": row.bytes}.get(row.bound)
    if amount and row.floor_seconds and row.shape:  # merged rows are bound by several limits
        result.limit = {
            "ceiling": "arithmetic" if row.bound == "arithmetic" else "memory",
            "peak": float(f"{amount / row.floor_seconds:.4g}"),  # rows must share one roof
            "share": row.floor_seconds / row.seconds,
        }
    return result
