"""Results as CSV or as records: a row for each, at full precision."""

import csv
import dataclasses
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

from flopwatch.analysis.history import Source
from flopwatch.analysis.speedups import speedups
from flopwatch.results.explanation import Explanation, Row
from flopwatch.results.labels import printable
from flopwatch.results.result import Result

_BEFORE = ("name", "backend", "device")
_AFTER = ("status", "reason", "seconds", "rate", "unit", "error", "wall_seconds", "timer", "cache")


def as_csv(sources: Sequence[Source]) -> str:
    """Write a row for each result. With several runs, it also has its file, date and commit.

    An explanation is repeated for each of its own rows, whose columns begin with `row.`.
    """
    origins = [s for s in sources for _ in s.run]
    more: dict[str, list[Any]] = {
        "file": [s.name for s in origins],
        **{key: [getattr(s.run, key) for s in origins] for key in ("created", "commit", "dirty")},
    }
    results = [r for s in sources for r in s.run]
    columns = _columns(results, more if sources[1:] else {})
    lines = zip(*columns.values(), strict=True)
    if not any(isinstance(result, Explanation) for result in results):
        return write_rows([columns, *lines])
    fields = [field.name for field in dataclasses.fields(Row)]
    parts = (
        [*line, *(getattr(row, name, None) for name in fields)]
        for result, line in zip(results, lines, strict=True)
        for row in getattr(result, "rows", None) or [None]
    )
    return write_rows([[*columns, *(f"row.{name}" for name in fields)], *parts])


def as_records(results: Sequence[Result]) -> list[dict[str, Any]]:
    """The CSV's columns, and the work, the peak memory and the speed-up over the baseline."""
    ratios = speedups(results)
    more = {key: [getattr(r, key) for r in results] for key in ("flops", "bytes", "peak_memory")}
    more["speedup"] = [ratios[id(r)].ratio if id(r) in ratios else None for r in results]
    columns = _columns(results, more)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _columns(results: Sequence[Result], more: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Each column's values. A param that has another column's name gets a prefix."""
    before, after = (
        {key: [getattr(r, key) for r in results] for key in keys} for keys in (_BEFORE, _AFTER)
    )
    for end, key in enumerate(("interval_low", "interval_high")):
        after[key] = [result.interval[end] if result.interval else None for result in results]
    after["warnings"] = [" ".join(each.code for each in result.warnings) for result in results]
    after |= more
    params = {
        f"params.{key}" if key in before | after else key: [
            _flat(r.params.get(key)) for r in results
        ]
        for key in dict.fromkeys(key for result in results for key in result.params)
    }
    return before | params | after


def _flat(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def write_rows(rows: Iterable[Iterable[Any]]) -> str:
    """Write CSV, escaping text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def _cell(value: Any) -> Any:
    if isinstance(value := _flat(value), str):
        value = printable(value)
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return value
