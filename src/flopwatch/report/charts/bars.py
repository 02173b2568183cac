"""Bar charts of rates or times, for results that no other chart shows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flopwatch.analysis.series import find_series
from flopwatch.report.charts import drawing
from flopwatch.report.charts.drawing import Drawing, Measure
from flopwatch.results import units
from flopwatch.results.cases import is_benchmark, is_gemm, is_memory
from flopwatch.results.grouping import grouped
from flopwatch.results.labels import device_title, devices_title, short_labels
from flopwatch.results.result import Result

_MOST_BARS = 30


def bar_charts(
    results: Sequence[Result], machine: Mapping[str, Any], fewest: int = 2
) -> Iterator[Drawing]:
    """A chart for each workload or function with `fewest` results or more.

    Functions that have no rate share one chart of times.
    """
    found = (series for panels in find_series(results) for series in panels)
    lines = {id(r) for series in found for r in series.results if not is_memory(r)}
    rest = (r for r in results if has_bar(r) and not is_gemm(r) and id(r) not in lines)
    for (device, name, _), own in grouped(rest, _chart_of).items():
        shown, title = own, f"{name} on {device_title(device, machine)}"
        if is_memory(own[0]) and len({str(r.params.get("size")) for r in own}) > 1:
            size = max(own, key=lambda result: result.bytes or 0).params.get("size")
            shown = [result for result in own if result.params.get("size") == size]
            title += ", at the largest size"  # the staircase has the others
        if len(shown) >= fewest and any(result.ok for result in shown):
            yield bars_chart(shown, machine, title=title)


def has_bar(result: Result) -> bool:
    """Whether it gets a row. A benchmark's failure does, or its case would look complete."""
    return result.ok or (result.kind == "benchmark" and result.status == "failed")


def _chart_of(result: Result) -> tuple[str, str, str | None]:
    if is_benchmark(result) and result.race is None:
        return result.device, result.name, "any unit"
    name, unit = (result.race or result.name, result.unit) if result.rate else ("Results", "time")
    return result.device, name, unit


def bars_chart(
    results: list[Result], machine: Mapping[str, Any], y: str = "", title: str = ""
) -> Drawing:
    measure, first = Measure.of([result for result in results if result.ok], y), results[0]
    shown, which = sorted(results, key=measure.value, reverse=not measure.is_time), "fastest"
    subjects = ", ".join(dict.fromkeys(result.race or result.name for result in results))
    if is_benchmark(first):  # keep each case's implementations together
        cases = {key: row for row, key in enumerate(dict.fromkeys(r.key[-1] for r in results))}
        shown, which = sorted(shown, key=lambda r: (cases[r.key[-1]], not r.ok)), "first"
    shown = shown[: _MOST_BARS * (2 if is_benchmark(first) else 1)]
    chart = Drawing(
        title or f"{subjects} on {devices_title(results, machine)}",
        f"{'Shorter' if measure.is_time else 'Longer'} is faster. The whisker is the 95% interval."
        + f" These are the {len(shown)} {which} of {len(results):,}." * (len(shown) < len(results)),
        height=0.7 + 0.2 * max(len(shown), 3),
        name=(first.name, first.device),
    )
    axes = chart.add_axes()
    styles = drawing.styles(result.contender or result.backend for result in results)
    for row, result in enumerate(shown):
        length, ends = measure.value(result), measure.interval(result)
        axes.barh(row, length, 0.7, color=styles[result.contender or result.backend]["color"])
        axes.plot(ends, [row, row], color=drawing.INK, linewidth=1)
        beside: dict[str, Any] = {"textcoords": "offset points", "va": "center", "fontsize": 7.5}
        words = units.figure(length) if length else "no ratio" if result.ok else result.status
        axes.annotate(words, (max(ends), row), (3, 0), **beside)
    axes.set_xlabel(measure.label)
    axes.margins(x=0.12)
    axes.grid(False, axis="y")
    drawing.name_rows(axes, short_labels(shown) if shown[1:] else [first.backend])
    return chart
