"""What the charts share: their style, their axes, and the choice of rate or time."""

import contextlib
import io
import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from flopwatch.analysis.speedups import Speedup, speedups
from flopwatch.results import units
from flopwatch.results.labels import printable, shortened
from flopwatch.results.result import Result, rates_comparable

INK, SOFT = "#1c2430", "#8a94a3"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a4c93", "#7f7f7f")
MOST_POINTS = 1500  # more points than this become one picture, without hints

_WIDTH = 5.8  # inches: half of a wide page, and still legible on a phone
_MOST_ENTRIES = 3 * len(COLOURS) + 2  # in a legend; the limit and failures have one each
_LONGEST_TEXT = 44
_MARKERS = "os^DvPX*"
_STYLES: list[dict[str, Any]] = [  # a colour that comes again has another marker
    {"color": colour, "marker": _MARKERS[i - shift], "zorder": 3 - i / 10}
    for shift in (0, 6, 3)
    for i, colour in enumerate(COLOURS)
]
_FIXED_STYLES = {"flopwatch": 0, "torch": 1, "cuBLAS": 1, "cupy": 2, "numpy": 3, "jax": 4}
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": SOFT,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e7ebf0",
    "xtick.color": SOFT,
    "ytick.color": SOFT,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 8,
}

_places: ContextVar[dict[str, int]] = ContextVar("places")

DRAWING_ERRORS = (ArithmeticError, ValueError, TypeError, RuntimeWarning)
"""What Matplotlib raises for figures that no axis can hold."""

Point = tuple[float, float, str]
"""A place, and its tooltip."""
Styles = dict[str, dict[str, Any]]


class Measure(NamedTuple):
    """What an axis shows of each result: its speed-up, or its rate or time over `scale`."""

    is_rate: bool
    scale: float
    unit: str
    speedups: Mapping[int, Speedup] | None = None

    @classmethod
    def of(cls, results: Sequence[Result], wanted: str = "") -> "Measure":
        """Choose `time` or `speedup` if wanted, or else rates if all results share a unit."""
        if wanted == "speedup":
            baselines = dict.fromkeys(r.baseline for r in results if r.baseline is not None)
            return cls(False, 1, f"over {' or '.join(baselines)}", speedups(results))
        if wanted == "time" or not rates_comparable(results):
            return cls(False, *units.time_unit(max(result.seconds or 0 for result in results)))
        scale, letter = units.prefix(max(result.rate or 0 for result in results))
        return cls(True, scale, letter + (results[0].unit or "/s"))

    @property
    def is_time(self) -> bool:
        return not self.is_rate and self.speedups is None

    @property
    def label(self) -> str:
        if self.speedups is not None:
            return f"speed-up {literal(self.unit)}"
        return f"{'rate' if self.is_rate else 'time of one call'} ({literal(self.unit)})"

    def value(self, result: Result) -> float:
        """The result's value on this axis, or zero if it has none."""
        if self.speedups is not None:
            return self.speedups[id(result)].ratio if id(result) in self.speedups else 0
        return ((result.rate if self.is_rate else result.seconds) or 0) / self.scale

    def text(self, result: Result) -> str:
        return f"{units.figure(self.value(result))} {self.unit}"

    def interval(self, result: Result) -> list[float]:
        """The two ends of the value's interval, lower first. Without one, both are the value."""
        if self.speedups and id(result) in self.speedups:
            return [*self.speedups[id(result)].interval]
        if not (result.seconds and result.interval and result.interval[0]):
            return [self.value(result)] * 2
        power = -1 if self.is_rate else 1
        return sorted(self.value(result) * (t / result.seconds) ** power for t in result.interval)


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Show in a notebook, even if pyplot is not in use."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


@dataclass
class Drawing:
    title: str
    how_to_read: str
    height: float = 4.6
    wide: bool = False
    """A wide chart has no grid, since it has guide lines of its own."""
    hints: list[tuple[Axes, float, float, str]] = field(default_factory=list)
    """Tooltips, each with its place."""
    name: Sequence[object] = ()
    """The words of its file's name, if `--plots` writes one."""
    finding: str = ""
    """A line that goes under the title in that file."""
    top_legend: Legend | None = None

    @cached_property
    def figure(self) -> Figure:
        return _Figure(figsize=(9 if self.wide else _WIDTH, self.height), layout="constrained")

    def add_axes(self) -> Axes:
        axes = self.figure.subplots()
        axes.grid(not self.wide)
        return axes

    def points(self, axes: Axes, points: Sequence[Point], **style: Any) -> None:
        """Plot points, each with its hint."""
        xs, ys = [point[0] for point in points], [point[1] for point in points]
        style = {"marker": "o", "markersize": 4.5, "linestyle": "", "markeredgewidth": 0, **style}
        axes.plot(xs, ys, rasterized=len(points) > MOST_POINTS // 4, **style)
        self.hints += [(axes, *point) for point in points if not math.isnan(point[1])]

    def legend(self, *panels: Axes) -> None:
        """Put one legend above the panels, in as many columns as fit."""
        pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in panels)
        entries = {name: handle for each in pairs for handle, name in each}
        handles, names = [*entries.values()][:_MOST_ENTRIES], [*entries][:_MOST_ENTRIES]
        room = int(self.figure.get_figwidth() * 14.5)
        widths = [len(name) + 7 for name in names]
        columns = len(names) if sum(widths) <= room else max(1, room // max(widths))
        if names:
            more_rows = max(math.ceil(len(names) / columns) - 2, 0)
            self.figure.set_figheight(self.figure.get_figheight() + 0.17 * more_rows)
            self.top_legend = self.figure.legend(
                handles, names, loc="outside upper center", ncols=columns
            )


def guide(axes: Axes, place: float, label: str) -> None:
    """Draw a labelled, dotted vertical line."""
    axes.axvline(place, color="#999999", linewidth=0.6, linestyle=":", zorder=0)
    where = axes.get_xaxis_transform()
    axes.text(place, 0.01, f" {literal(label)}", transform=where, fontsize=7, color="#555555")


def styles(names: Iterable[str]) -> Styles:
    """Give each implementation a colour and a marker. Well-known ones always get the same."""
    names, places = [*dict.fromkeys(names)], _places.get({})
    places |= _fixed_places(names) | places
    for name in names:
        if name not in places:  # the colour used least in this chart, in the style used least
            here = Counter(_STYLES[places[each]]["color"] for each in names if each in places)
            anywhere = Counter(places.values())
            places[name] = min(
                range(len(_STYLES)), key=lambda i: (here[_STYLES[i]["color"]], anywhere[i])
            )
    return {name: dict(_STYLES[places[name]]) for name in names}


def _fixed_places(names: Collection[str]) -> dict[str, int]:
    """Give well-known names their fixed styles. If two share one, the first keeps it."""
    first = {place: name for name, place in reversed(_FIXED_STYLES.items()) if name in names}
    return {name: place for place, name in first.items()}


@contextlib.contextmanager
def lasting_styles(names: Iterable[str]) -> Iterator[None]:
    """Let each implementation keep its style from chart to chart. `names` are all that may come."""
    token = _places.set(_fixed_places({*names}))
    try:
        yield
    finally:
        _places.reset(token)


def literal(text: str, longest: int = _LONGEST_TEXT) -> str:
    """Escape and shorten text, so that Matplotlib shows it as it is, in a legend too."""
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 3]}…{text[longest // 3 + 1 - longest :]}"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def logarithmic(axis: Axis, form: Callable[[float], str] = "{:g}".format) -> None:
    """Set ticks that suit a logarithmic axis. Call this after plotting."""
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high / low)
    if decades < 0.8:
        axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    else:
        steps = (1, 2, 5) if decades < 1.7 else (1, 3) if decades < 2.6 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=9))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: form(value))


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label the rows at y = 0, 1, ... from the top."""
    short = shortened(names, _LONGEST_TEXT)
    axes.set_yticks(range(len(names)), [literal(short.get(n, n)) for n in names], fontsize=7.5)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


@contextlib.contextmanager
def chart_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, in fonts that have what Matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        warnings.simplefilter("error", RuntimeWarning)  # an overflow would draw nonsense
        yield
