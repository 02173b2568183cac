"""Charts as pictures of their own, for `--plots` and `Run.plot`."""

import io
import itertools
import re
import textwrap
from collections import Counter
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from flopwatch.analysis.series import find_series
from flopwatch.analysis.speedups import speedups
from flopwatch.errors import InputError, describe, shown
from flopwatch.files import as_path, require_writable, write_atomically
from flopwatch.report.charts.bars import bar_charts, bars_chart, has_bar
from flopwatch.report.charts.drawing import (
    DRAWING_ERRORS,
    Drawing,
    chart_style,
    lasting_styles,
    literal,
)
from flopwatch.report.charts.explanation import explanation_charts
from flopwatch.report.charts.gemm import gemm_charts
from flopwatch.report.charts.lines import line_charts, panels_chart
from flopwatch.report.charts.sweeps import sweeps
from flopwatch.report.charts.timelines import timelines
from flopwatch.results.cases import is_benchmark
from flopwatch.results.result import rates_comparable
from flopwatch.results.run import Run

_LETTERS_PER_INCH = 11
_DPI = 130
_MOST_PANELS = 36


def write_pictures(run: Run, folder: Path) -> int:
    """Write the charts of workloads, sweeps, timelines and explanations. Return their number."""
    drawings = itertools.chain(
        *(make(run.results, run.machine) for make in (gemm_charts, line_charts, sweeps, timelines)),
        bar_charts([*filter(is_benchmark, run)], run.machine, fewest=1),
        explanation_charts(run.results, run.machine),
    )
    stems: Counter[str] = Counter()
    try:
        with chart_style(), lasting_styles(result.backend for result in run):
            for drawing in drawings:
                stem = "-".join(re.findall(r"[A-Za-z0-9]+", " ".join(map(str, drawing.name))))[:120]
                stems[stem.lower()] += 1
                number = stems[stem.lower()]
                path = folder / f"{stem}{f'_{number}' if number > 1 else ''}.png"
                _titled(drawing).savefig(path, dpi=_DPI)
    except DRAWING_ERRORS as error:
        raise InputError(
            f"--plots: a chart could not be drawn ({describe(error)}); use the tables instead."
        ) from None
    return stems.total()


def plot_run(run: Run, path: object, x: str | None, y: str | None) -> Figure:
    """Draw one figure for the whole run, and write it to `path` if there is one."""
    if y not in (None, "time", "rate", "speedup"):
        raise InputError(f"y is {shown(y)}; use 'time', 'rate' or 'speedup'.")
    if not any(result.seconds for result in run):
        raise InputError(
            "no result has a time, so there is nothing to plot; print the run for why."
        )
    if y == "rate" and not rates_comparable(run):
        raise InputError(
            "not every result has a rate in one unit; give flops or bytes, or y='time'."
        )
    if y == "speedup" and not speedups(run.results):
        raise InputError("no baseline has a time, so there is no speed-up; name a baseline.")
    try:
        with chart_style(), lasting_styles(result.backend for result in run):
            figure = _titled(_one_drawing(run, x, y))
            figure.draw_without_rendering()  # the ticks take their style now
            if path is not None:
                _save(figure, as_path(path, "path"))
    except InputError:
        raise
    except DRAWING_ERRORS as error:
        raise InputError(f"the plot could not be drawn ({describe(error)}).") from None
    return figure


def _one_drawing(run: Run, x: str | None, y: str | None) -> Drawing:
    if not isinstance(x, str | None):
        raise InputError(f"x is {shown(x)}; give the name of a param.")
    found = [series for panels in find_series(run.results, x) for series in panels]
    if len(found) > _MOST_PANELS:
        raise InputError(
            f"the plot would have {len(found):,} panels; plot part of the run, as in "
            "Run(r for r in run if ...).plot(), or write a page with `flopwatch report`."
        )
    if found:
        return panels_chart(found, run.machine, y or "")
    if x is not None:
        params = dict.fromkeys(key for result in run for key in result.params)
        axes = ", ".join(key for key in params if find_series(run.results, key)) or "none here"
        raise InputError(f"x is {x!r}; give a param with several numbers as its values: {axes}.")
    return bars_chart([*filter(has_bar, run)], run.machine, y or "")


def _save(figure: Figure, path: Path) -> None:
    if (form := path.suffix.lower()[1:]) not in {"png", "svg", "pdf", "jpg"}:
        raise InputError(f"path {path}: end it in .png, .svg, .pdf or .jpg.")
    require_writable(path, "path")
    figure.savefig(image := io.BytesIO(), format=form, dpi=_DPI)
    write_atomically(path, image.getvalue())


def _titled(drawing: Drawing) -> Figure:
    figure = drawing.figure
    width = int(figure.get_figwidth() * _LETTERS_PER_INCH)
    texts = (literal(text, 200) for text in (drawing.title, drawing.finding))
    lines = [line for text in texts for line in textwrap.wrap(text, width)]
    figure.set_figheight(figure.get_figheight() + 0.2 * len(lines))
    if drawing.top_legend:  # Matplotlib would put a figure's title in the same place
        drawing.top_legend.set_title("\n".join(lines), FontProperties(size=11))
    else:
        figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=11)
    return figure
