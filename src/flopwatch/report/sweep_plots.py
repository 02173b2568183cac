"""Pictures of the bandwidth staircase, of launch sweeps and of SM timelines."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from flopwatch.results.labels import device_title
from flopwatch.results.result import Result
from flopwatch.results.table import printable
from flopwatch.results.timeline import lanes
from flopwatch.results.units import counted, duration, percent, quantity

Picture = tuple[str, str, str, Figure]
"""A name for its file, a title, a line on how to read it, and the figure."""

_CODE = ("ilp", "barrier", "load_cache")
_WAVE_COLOURS = ("#8fbce0", "#a9d6a0", "#d3bde6", "#f0dc8f")
_LATE_COLOUR, _IDLE_COLOUR = "#f08a70", "#eeeeee"
_MOST_LABELS = 2500
_MOST_LINES = 12


def sweep_figures(results: Sequence[Result], machine: Mapping[str, Any]) -> Iterator[Picture]:
    rated = [result for result in results if result.ok and result.rate]
    for device in dict.fromkeys(result.device for result in rated):
        own = [result for result in rated if result.device == device]
        facts: Mapping[str, Any] = next(
            (d for d in machine.get("devices") or () if d.get("device") == device), {}
        )
        where = device_title(device, machine)
        yield from _staircases(own, facts, where)
        yield from _sweeps(own, facts, where)
        yield from (_timeline(result, where) for result in own if result.timeline)


def _slug(*parts: object) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9]+", " ".join(map(str, parts))))[:120]


def _text(text: object) -> str:
    """Text that Matplotlib shows as it is."""
    return printable(str(text)).replace("$", r"\$")


def _axes(title: str, height: float = 4.6) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(9, height), layout="constrained")
    axes = figure.subplots()
    axes.set_title("\n".join(map(_text, title.split("\n"))), fontsize=11, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _staircases(results: list[Result], facts: Mapping[str, Any], where: str) -> Iterator[Picture]:
    lines: dict[tuple[str, str], dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if result.name == "memory" and result.bytes and "variant" not in result.params:
            kind = str(result.params.get("kernel")), str(result.params.get("dtype"))
            lines[kind][result.backend].append(result)
    for (kernel, dtype), backends in lines.items():
        if max(map(len, backends.values())) < 3:
            continue
        title = f"Bandwidth of {kernel} ({dtype}) by size on {where}"
        figure, axes = _axes(title)
        for backend, points in backends.items():
            pairs = sorted((r.bytes or 0, (r.rate or 0) / 1e9) for r in points)
            axes.plot(*zip(*pairs, strict=True), marker="o", markersize=3, label=_text(backend))
        threads = max(r.threads or 1 for points in backends.values() for r in points)
        for level, size in (facts.get("caches") or {"L2": facts.get("l2")}).items():
            # Each core has its own L1 and L2.
            if size and (reach := size * (threads if level in {"L1", "L2"} else 1)):
                _mark(axes, reach, level)
        axes.set(
            xscale="log", xlabel="bytes read and written in a call", ylabel="GB/s", ylim=(0, None)
        )
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: quantity(value, "B")))
        axes.legend(frameon=False)
        reading = (
            "Each step down is a cache that the arrays have outgrown. "
            "The rise at the left is the fixed cost of a call wearing off."
        )
        yield _slug("staircase", results[0].device, kernel, dtype), title, reading, figure


def _mark(axes: Axes, place: float, label: str) -> None:
    axes.axvline(place, color="#999999", linewidth=0.6, linestyle=":", zorder=0)
    where = axes.get_xaxis_transform()
    axes.text(place, 0.01, f" {_text(label)}", transform=where, fontsize=7, color="#555555")


def _sweeps(results: list[Result], facts: Mapping[str, Any], where: str) -> Iterator[Picture]:
    driver = next((r for r in results if r.name == "copy" and r.backend == "driver"), None)
    codes: dict[tuple[Any, ...], dict[int, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        shape = [result.params.get(key) for key in ("blocks", "block_size")]
        if result.name == "copy" and all(isinstance(value, int) for value in shape):
            code = tuple(str(result.params.get(key)) for key in _CODE)
            codes[code][result.params["block_size"]].append(result)
    for code, sizes in codes.items():
        words = ", ".join(f"{key} {value}" for key, value in zip(_CODE, code, strict=True))
        title = f"Copy on {where}: {words}"
        figure, axes = _axes(title)
        for number, (size, points) in enumerate(sorted(sizes.items())):
            pairs = sorted((r.params["blocks"], (r.rate or 0) / 1e9) for r in points)
            named = number % (len(sizes) // _MOST_LINES + 1) == 0
            label = f"{size} threads" if named else None
            axes.plot(*zip(*pairs, strict=True), marker=".", markersize=3, linewidth=1, label=label)
        if driver:
            axes.axhline(
                (driver.rate or 0) / 1e9,
                color="black",
                linewidth=1,
                linestyle="--",
                label="the driver's copy",
            )
        low, high = axes.get_xlim()
        if sms := facts.get("sms"):
            every = int((high - low) / sms // 20) + 1
            for multiple in range(max(1, int(low // sms) + 1), int(high // sms) + 1, every):
                _mark(axes, multiple * sms, f"{multiple}sm")
        axes.set(xlabel="blocks", ylabel="GB/s", ylim=(0, None))
        figure.legend(frameon=False, loc="outside right center", fontsize=9)
        reading = (
            "Dotted lines are multiples of the SM count. "
            "Just past one, a few blocks must share an SM or queue for one, and all wait for them."
        )
        yield _slug("sweep", results[0].device, *code), title, reading, figure


def _timeline(result: Result, where: str) -> Picture:
    timeline = result.timeline or {}
    rows, sms, params = lanes(timeline), timeline["sms"], result.params
    start, end = ([moment * 1e6 for moment in timeline[key]] for key in ("start", "end"))
    span, thinnest = max(*end, timeline["resolution"] * 1e6), timeline["resolution"] * 1e6
    deepest = max(map(len, rows.values()))
    loads = sorted(sum(map(len, rows.get(sm, ()))) for sm in range(sms))
    usual = loads[sms // 2] or loads[-1]

    shape = f"{counted(len(start), 'block')} of {params.get('block_size')} threads"
    title = f"{shape} on {where}"
    verdict = (
        f"{duration(span / 1e6)}, {counted(timeline['waves'], 'wave')}, "
        f"SMs idle {percent(timeline['idle'])} of the time"
    )
    figure, axes = _axes(f"{title}\n{verdict}", 1.6 + sms * min(0.07 + 0.025 * (deepest - 1), 0.3))
    bars, colours = [], []
    for sm, row in rows.items():
        height, extra = 0.9 / len(row), sum(map(len, row)) > usual
        for place, lane in enumerate(row):
            top = sm - 0.45 + place * height
            for wave, block in enumerate(lane):
                left, right = start[block], max(end[block], start[block] + thinnest)
                bars.append(
                    [(left, top), (right, top), (right, top + height), (left, top + height)]
                )
                colours.append(_LATE_COLOUR if extra else _WAVE_COLOURS[wave % len(_WAVE_COLOURS)])
                if len(start) <= _MOST_LABELS:  # staggered, so that neighbouring lanes' do not meet
                    x = left + (right - left) * (place + 0.5) / len(row)
                    axes.text(
                        x,
                        top + height / 2,
                        str(block),
                        fontsize=5,
                        ha="center",
                        va="center_baseline",
                    ).set_in_layout(False)
    axes.add_collection(
        PolyCollection(bars, facecolors=colours, edgecolors="white", linewidths=0.3)
    )
    axes.set(
        xlim=(0, span * 1.01),
        ylim=(sms - 0.4, -0.6),
        xlabel="µs",
        ylabel="SM",
        facecolor=_IDLE_COLOUR,
    )
    if deepest > 2:
        axes.hlines([sm - 0.5 for sm in range(sms)], 0, span * 1.01, "#777777", linewidth=0.3)
    axes.set_yticks(range(0, sms, 4))
    axes.tick_params(labelsize=8, top=True, labeltop=True)
    key = {
        "a block, with its number": _WAVE_COLOURS[0],
        **({"a later wave": _WAVE_COLOURS[1]} if timeline["waves"] > 1 else {}),
        **({"on an SM with more blocks than most": _LATE_COLOUR} if loads[-1] > usual else {}),
        "idle": _IDLE_COLOUR,
    }
    patches = [Patch(color=colour, label=label) for label, colour in key.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    reading = (
        f"{verdict}. Each row is an SM; blocks that share it are stacked. The launch ends with its "
        f"last bar. The timer moves in steps of {duration(timeline['resolution'])}."
    )
    names = (params.get(key) for key in ("blocks", "block_size", *_CODE))
    return _slug("timeline", result.device, *names), title, reading, figure
