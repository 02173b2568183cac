"""The options that several commands have, so that they mean the same in each."""

import enum
import math
from collections.abc import Iterable
from typing import Any

import typer

MEASURING, OUTPUT = "Measuring", "Output"
"""Headings in the help."""


class Format(enum.StrEnum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    html = "html"


class Cache(enum.StrEnum):
    cold = "cold"
    warm = "warm"


def option(metavar: str, text: str, heading: str | None = None, *flags: str, **more: Any) -> Any:
    return typer.Option(
        more.pop("default", None),
        *flags,
        metavar=metavar,
        help=text,
        rich_help_panel=heading,
        **more,
    )


def switch(flag: str, text: str, heading: str | None = None, *, default: bool = False) -> Any:
    return typer.Option(default, flag, help=text, rich_help_panel=heading)


def split(given: Iterable[str]) -> list[str]:
    """The items of words that may each be a list with commas."""
    return [item.strip() for each in given for item in each.split(",") if item.strip()]


def _positive(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise typer.BadParameter(f"{value:g} is not above zero and finite.")
    return value


def seconds_option(text: str, default: float | None = None) -> Any:
    return option("SECONDS", text, MEASURING, callback=_positive, default=default)


def timeout_option(default: float, what: str = "case") -> Any:
    return seconds_option(f"A {what} that makes no progress for this long has hung.", default)


_FORMATS = "table, markdown, csv or html"

# Of the commands that measure
THREADS = option(
    "N",
    "CPU threads. The default is OMP_NUM_THREADS, or else every physical core.",
    MEASURING,
    min=1,
    max=4096,
)
REPEAT = option("N", "Measure in N fresh processes.", MEASURING, min=1, max=10_000, default=1)
TIMEOUT = timeout_option(60)
FORMAT = option("NAME", f"What to print: {_FORMATS}.", OUTPUT, "--format", default=Format.table)
RESULTS = option(
    "PATH",
    "Write the result file (JSON) as results arrive. In FOLDER/, each run gets a new one.",
    OUTPUT,
    "--out",
)

# Of the commands that read result files
RENDERING = option(
    "NAME", f"{_FORMATS}. The default suits the ending of --out.", OUTPUT, "--format"
)
OUT = option("PATH", "Write to this file, not standard output.", OUTPUT, "--out")

# Of both
PLOTS = option("FOLDER", "Draw each workload, sweep, timeline and explanation as PNG.", OUTPUT)
DETAILS = switch("--details", "Add each result's time, spread and calls per second.", OUTPUT)
