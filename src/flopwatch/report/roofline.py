"""The roofline: each result under the most that its device allows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from flopwatch.report import drawing
from flopwatch.report.drawing import COLOURS, MARKERS, Drawing, literal
from flopwatch.results import units
from flopwatch.results.cases import case_label
from flopwatch.results.labels import device_title
from flopwatch.results.result import Result

_MOST_ROOFS = 8


def rooflines(results: Sequence[Result], machine: Mapping[str, Any]) -> Iterator[Drawing]:
    for device in dict.fromkeys(result.device for result in results):
        own = [result for result in results if result.device == device and result.ok]
        if any(result.flops and result.bytes for result in own):
            bandwidths = {d.get("device"): d.get("bandwidth") for d in machine.get("devices") or ()}
            yield _roofline(own, device_title(device, machine), bandwidths.get(device))


def _roofline(results: list[Result], where: str, bandwidth: float | None) -> Drawing:
    series: dict[tuple[str, str], list[tuple[float, float, str]]] = defaultdict(list)
    roofs: dict[float, dict[str, None]] = defaultdict(dict)
    for result in results:
        limit, dtype = result.limit or {}, str(result.params.get("dtype", ""))
        if limit.get("ceiling") == "memory":
            bandwidth = bandwidth or limit.get("peak")
        elif limit.get("ceiling") == "arithmetic" and limit.get("peak") and result.flops:
            roofs[limit["peak"]][dtype] = None
        if result.flops and result.bytes and result.seconds:
            rate = result.flops / result.seconds
            share = f", {units.percent(limit['share'])} of its limit" if limit else ""
            hint = f"{case_label(result, device=False)}: {units.quantity(rate, 'FLOP/s')}{share}"
            series[result.backend, dtype].append((result.flops / result.bytes, rate, hint))

    unplaced = len(results) - sum(map(len, series.values()))
    chart = Drawing(
        f"Roofline of {where}",
        "Each point is a result, and higher is faster. "
        + (
            "The slope is the limit set by memory, and the flat lines those set by arithmetic: "
            "the gap up to the lower of the two is all that tuning could gain."
            if bandwidth or roofs
            else "This file does not hold the device's limits, so no roof is drawn."
        )
        + f" Left out, for want of a count of operations or of bytes: {unplaced:,}."
        * bool(unplaced),
        drawing.new_figure(4.4),
    )
    axes = chart.figure.subplots()
    axes.set(xscale="log", yscale="log")
    backends, dtypes = (list(dict.fromkeys(key[part] for key in series)) for part in (0, 1))
    for (backend, dtype), points in series.items():
        colour, marker = COLOURS[backends.index(backend) % 8], MARKERS[dtypes.index(dtype) % 8]
        ours = 3 if backend == "flopwatch" else 2
        chart.points(axes, points, color=colour, marker=marker, alpha=0.75, zorder=ours)
    for backend, colour in zip(backends, COLOURS, strict=False):
        axes.plot([], [], color=colour, linewidth=5, label=literal(backend, 20))
    for dtype, marker in zip(dtypes, MARKERS, strict=False):
        axes.plot([], [], marker, color=drawing.SOFT, markersize=4.5, label=literal(dtype, 20))

    places = [point for points in series.values() for point in points]
    _draw_roofs(axes, places, bandwidth, dict(sorted(roofs.items())[-_MOST_ROOFS:]))
    scale, letter = units.prefix(max(point[1] for point in places))
    axes.set(xlabel="arithmetic intensity (FLOP per byte moved)", ylabel=f"rate ({letter}FLOP/s)")
    drawing.logarithmic(axes.xaxis)
    drawing.logarithmic(axes.yaxis, lambda rate: f"{rate / scale:g}")
    chart.legend(axes)
    return chart


def _draw_roofs(
    axes: Axes,
    places: list[tuple[float, float, str]],
    bandwidth: float | None,
    roofs: dict[float, dict[str, None]],
) -> None:
    xs, ys = [place[0] for place in places], [place[1] for place in places]
    ridges = [peak / bandwidth for peak in roofs] if bandwidth else []
    left, right = min(xs + ridges) / 2.5, max(xs + ridges) * 2.5
    top = max([*ys, *roofs, (bandwidth or 0) * min(xs)]) * 2
    bottom = min([*ys, *roofs]) / 2
    axes.set(xlim=(left, right), ylim=(bottom, top))
    words: dict[str, Any] = {"textcoords": "offset points", "fontsize": 7.5, "zorder": 4}
    if bandwidth:
        # Without the highest arithmetic limit, the slope runs off the top.
        end = max(ridges) if ridges and max(roofs) >= max(ys) else right
        axes.plot([left, end], [left * bandwidth, end * bandwidth], color=drawing.INK, linewidth=1)
        start = max(left, bottom / bandwidth) * 1.15
        ends = axes.transData.transform([(1, bandwidth), (10, 10 * bandwidth)])
        if ends[1][0] > ends[0][0]:
            axes.text(
                start,
                start * bandwidth * 1.12,
                f"memory, {units.quantity(bandwidth, 'B/s')}",
                rotation=math.degrees(math.atan2(*(ends[1] - ends[0])[::-1])),
                rotation_mode="anchor",
                fontsize=7.5,
                clip_on=True,
            )
    for peak, dtypes in roofs.items():
        start = peak / bandwidth if bandwidth else left
        axes.plot([start, right], [peak, peak], color=drawing.INK, linewidth=1)
        name = literal(", ".join(filter(None, [*dtypes, units.quantity(peak, "FLOP/s")])))
        axes.annotate(name, (right, peak), (0, 2), horizontalalignment="right", **words)
