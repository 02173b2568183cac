"""A burn over time: each test's rate, and the card's power, clock and temperature during it."""

from collections.abc import Iterator, Sequence

import numpy as np

from flopwatch.analysis.burn import BurnVerdict, name_of_test
from flopwatch.report.charts.drawing import COLOURS, Drawing, literal
from flopwatch.report.tables.burn import series

_PANELS = {
    "rate": ("rate (% of its best)", 0.01),
    "power": ("power (W)", 1),
    "sm_clock": ("SM clock (MHz)", 1e6),
    "temperature": ("temperature (°C)", 1),
}
_TIME_UNITS = ((3 * 3600, 3600, "h"), (180, 60, "min"), (0, 1, "s"))


def burn_charts(verdicts: Sequence[BurnVerdict]) -> Iterator[Drawing]:
    for verdict in verdicts:
        if any(any(series(result, "rate")) for result in verdict.results):
            yield _over_time(verdict)


def _over_time(verdict: BurnVerdict) -> Drawing:
    results = [result for result in verdict.results if any(series(result, "rate"))]
    shown = [name for name in _PANELS if any(series(result, name) for result in results)]
    chart = Drawing(
        verdict.title,
        "The tests take turns, and each has a line. A healthy device settles, then stays level."
        + " A clock that falls far as the temperature rises means throttling."
        * ("sm_clock" in shown),
        height=1.4 + 1.3 * len(shown),
    )
    elapsed = verdict.card["burn"]["elapsed"]
    per, unit = next((per, unit) for least, per, unit in _TIME_UNITS if elapsed >= least)
    panels = chart.figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, shown, strict=True):
        label, scale = _PANELS[name]
        for result, colour in zip(results, COLOURS, strict=False):
            times, values = (
                np.array((result.telemetry or {}).get(k), float) for k in ("time", name)
            )
            values /= scale * (max(series(result, name)) if name == "rate" else 1)
            legend = literal(name_of_test(result))
            axes.plot(times / per, values, ".-", color=colour, label=legend, lw=1, markersize=3)
        axes.set_ylabel(label)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    panels[-1].set(xlabel=f"time ({unit})", xlim=(0, None))
    chart.legend(panels[0])
    return chart
