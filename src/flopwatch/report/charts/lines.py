"""Line charts over a numeric param, with a line for each implementation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from flopwatch.analysis.series import Series, find_series
from flopwatch.report.charts import drawing
from flopwatch.report.charts.drawing import Drawing, Measure, literal
from flopwatch.results import units
from flopwatch.results.cases import case_label, is_memory
from flopwatch.results.labels import device_facts, devices_title, param_text, shortened
from flopwatch.results.result import Result

_LOG_ABOVE = 10
"""An axis is logarithmic if its largest value is more than this many times its smallest."""
_LEAST_GAP = 0.06
"""The values are the ticks, unless two are closer than this share of the axis."""
_MOST_PANELS = 6
_LONGEST_NAME = 30
_FAR = 3  # a limit this many times the best rate would flatten the lines


def line_charts(results: Sequence[Result], machine: Mapping[str, Any]) -> Iterator[Drawing]:
    """A chart for each set of rivals and device, with a panel for each of the other params."""
    for found in find_series(results):
        if all(s.axis == "size" and all(map(is_memory, s.results)) for s in found):
            yield from (_staircase(series, machine) for series in found)
        else:
            for start in range(0, len(found), _MOST_PANELS):
                yield panels_chart(found[start : start + _MOST_PANELS], machine)


def panels_chart(found: Sequence[Series], machine: Mapping[str, Any], y: str = "") -> Drawing:
    """Draw a panel for each series.

    `y` is `time`, `rate` or `speedup`; by default rates, if all results have them.
    """
    facts = [_facts(series, machine) for series in found]
    shared = [fact for fact in facts[0] if all(fact in each for each in facts)]
    timed = [result for series in found for result in series.results if result.seconds]
    measure = Measure.of(timed, y)
    columns = 2 if len(found) == 4 else min(len(found), 3)
    rows = math.ceil(len(found) / columns)
    chart = Drawing(
        ", ".join(shared).replace(", on ", " on ", 1),
        f"{'Lower' if measure.is_time else 'Higher'} is faster. The band is the 95% interval.",
        height=0.8 + 3 * rows,
        wide=columns > 1,
        name=(found[0].title, timed[0].device),
    )
    panels = chart.figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
    for unused in panels[len(found) :]:
        unused.remove()
    for axes, series, own in zip(panels, found, facts, strict=False):
        xs = {id(result): result.params[series.axis] for result in series.results}
        axes.set_title(
            literal(", ".join(f for f in own if f not in shared), 130 // columns), size=9
        )
        linked = f" (with {', '.join(series.linked)})" * bool(series.linked)
        _scale_x(axes, sorted({*xs.values()}), series.axis + linked)
        _draw_lines(chart, axes, series, xs, measure)
    ys = [value for value in map(measure.value, timed) if value]
    logarithmic = not measure.is_rate and max(ys) > _LOG_ABOVE * min(ys)
    for axes, series in zip(panels, found, strict=False):
        _draw_limit(axes, series, measure, max(ys), min(ys))
    if logarithmic:
        panels[0].set_yscale("log")
        drawing.logarithmic(panels[0].yaxis)
    else:
        panels[0].set_ylim(bottom=0)
    for axes in panels[::columns]:
        axes.set_ylabel(measure.label)
    chart.legend(*panels[: len(found)])
    return chart


def _facts(series: Series, machine: Mapping[str, Any]) -> list[str]:
    """What a series is of. The chart's title has what all panels share, and theirs the rest."""
    params, moving = series.results[0].params, (series.axis, *series.linked)
    return [
        f"{series.title} by {series.axis}",
        f"on {devices_title(series.results, machine)}",
        *(f"{key} {param_text(value)}" for key, value in params.items() if key not in moving),
    ]


def _scale_x(axes: Axes, ticks: list[float], label: str) -> None:
    axes.set_xlabel(literal(label))
    axes.update_datalim([(ticks[0], 1), (ticks[-1], 1)], updatey=False)  # some may have failed
    if ticks[0] > 0 and ticks[-1] > _LOG_ABOVE * ticks[0]:
        axes.set_xscale("log")
        axes.autoscale_view(scaley=False)
        drawing.logarithmic(axes.xaxis, lambda x: f"{x:g}" if x < 1e3 else units.quantity(x, ""))
    elif ticks[0] == 0 and ticks[-1] > _LOG_ABOVE**2 * ticks[1]:  # sizes, from an empty input
        axes.set_xscale("symlog", linthresh=ticks[1])
    places = axes.xaxis.get_transform().transform(np.array(ticks, float))
    if np.diff(places).min() > _LEAST_GAP * np.ptp(places):
        axes.set_xticks(ticks, [*map(param_text, ticks)], rotation=30, ha="right")


def _draw_lines(
    chart: Drawing, axes: Axes, series: Series, xs: Mapping[int, float], measure: Measure
) -> None:
    """A line has a gap where there is no figure, and a cross at the bottom where it failed."""
    lines = series.lines()
    short = shortened(lines, _LONGEST_NAME)
    for row, (name, style) in enumerate(drawing.styles(lines).items()):
        own = [(xs[id(result)], result) for result in lines[name] if id(result) in xs]
        points = [
            (x, measure.value(r) or math.nan, f"{case_label(r)}: {measure.text(r)}") for x, r in own
        ]
        if any(result.status != "skipped" for _, result in own):
            chart.points(axes, points, linestyle="-", label=literal(short.get(name, name)), **style)
        low, high = (
            np.array([measure.interval(result) for _, result in own], float).reshape(-1, 2).T
        )
        band = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
        # A very wide interval must not flatten the lines, so the bands do not set the limits.
        limits = axes.dataLim.frozen()
        axes.fill_between([x for x, _ in own], low, high, where=high > 0, **band)
        axes.dataLim.set(limits)
        if failed := [x for x, result in own if result.status == "failed"]:
            heights, where = [0.03 + 0.035 * (row % 8)] * len(failed), axes.get_xaxis_transform()
            axes.plot(failed, heights, "x", color=style["color"], transform=where, scaley=False)
    if any(result.status == "failed" for result in series.results if id(result) in xs):
        axes.plot([], [], "x", color=drawing.INK, label="failed")


def _draw_limit(axes: Axes, series: Series, measure: Measure, top: float, bottom: float) -> None:
    """The best that the hardware allows at each place, unless that is far off the scale."""
    pick = min if measure.is_time else max
    limits: dict[float, float] = {}
    for result in series.results:
        if (value := measure.value(result)) and (share := (result.limit or {}).get("share")):
            x, limit = result.params[series.axis], value * share ** (1 if measure.is_time else -1)
            limits[x] = pick(limit, limits.get(x, limit))
    near = {x: limit for x, limit in sorted(limits.items()) if bottom / 100 < limit < top * _FAR}
    if near:
        ceilings = sorted({str(r.limit["ceiling"]) for r in series.results if r.limit})
        label = literal(f"limit of {' or '.join(ceilings)}")
        style: dict[str, Any] = {"color": drawing.SOFT, "linewidth": 1, "marker": "_"}
        axes.plot([*near], [*near.values()], "--", label=label, **style)
    elif limits and measure.is_rate:
        words = f"The limit, {units.figure(max(limits.values()))} {measure.unit}, is off the scale."
        axes.text(0.02, 1, literal(words, 60), transform=axes.transAxes, size=7.5, va="top")


def _staircase(series: Series, machine: Mapping[str, Any]) -> Drawing:
    """Memory bandwidth over the bytes moved, with the size of each cache marked."""
    first, timed = series.results[0], [result for result in series.results if result.seconds]
    kernel, dtype = first.params.get("kernel"), first.params.get("dtype")
    chart = Drawing(
        f"Bandwidth of {kernel} ({dtype}) by size on {devices_title(timed, machine)}",
        "Each step down is a cache that the arrays have outgrown. "
        "The rise at the left comes from the fixed cost of a call, which matters less and less. "
        "The band is the 95% interval.",
        wide=True,
        name=("staircase", first.device, kernel, dtype),
    )
    axes, measure = chart.add_axes(), Measure.of(timed)
    _draw_lines(chart, axes, series, {id(r): r.bytes for r in timed if r.bytes}, measure)
    threads = max(result.threads or 1 for result in timed)
    facts = device_facts(first.device, machine)
    for level, size in (facts.get("caches") or {"L2": facts.get("l2")}).items():
        if size:  # each core has its own L1 and L2
            drawing.guide(axes, size * (threads if level in {"L1", "L2"} else 1), level)
    axes.set(xscale="log", xlabel="bytes read and written in a call")
    axes.set(ylabel=measure.label, ylim=(0, None))
    axes.xaxis.set_major_formatter(lambda value, _: units.quantity(value, "B"))
    axes.legend()
    return chart
