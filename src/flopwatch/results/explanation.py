"""The result of `explain`: one call's time, divided among its operators."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flopwatch.errors import InputError, shown
from flopwatch.files import as_path, require_no_source, require_writable, write_atomically
from flopwatch.results.grouping import grouped
from flopwatch.results.result import Result
from flopwatch.results.units import duration, percent

OUTSIDE = "(outside operators)"
"""The row for the time that a CPU spends in no operator."""
_GROUPINGS = ("operator", "module", "phase")
_TOTALS = ("calls", "seconds", "spread_seconds", "flops", "bytes", "floor_seconds", "gain_seconds")
_GEMM_DTYPES = {"float64", "float32", "tf32", "float16", "bfloat16", "float8", "int32", "int8"}
_NEARLY_ALL = 0.9
_PRODUCT = re.compile(r"(\d+)x(\d+)x(\d+):([NT]{2})")


@dataclass(frozen=True, kw_only=True)
class Row:
    """All calls of one operator with one shape. Times and counts are totals; None is unknown."""

    operator: str
    shape: str = ""
    dtype: str = ""
    module: str = ""
    phase: str = ""
    """`forward`, `backward` or `optimizer`."""
    calls: int
    seconds: float
    spread_seconds: float = 0
    """The range of `seconds` over the profiled calls of the function."""
    flops: float | None = None
    bytes: float | None = None
    floor_seconds: float | None = None
    """The time of this work at the device's limit."""
    gain_seconds: float | None = None
    """The time that could be won: down to the floor, or below it by fusing or by not copying."""
    unknown_seconds: float = 0
    """Where rows were merged, the time of those that had no floor."""
    bound: str = ""
    """What sets the floor, or why the row has none or beats it."""
    kernel: str = ""
    """On a GPU, the kernel that takes the most of its time."""

    @property
    def seconds_without_floor(self) -> float:
        return self.seconds if self.floor_seconds is None else self.unknown_seconds


@dataclass(frozen=True, kw_only=True)
class Finding:
    code: str
    seconds: float
    """The time at stake."""
    message: str


@dataclass(kw_only=True, repr=False)
class Explanation(Result):
    """A result whose `seconds` is what the caller waits. Its `rows` add up to the busy time."""

    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def floor_seconds(self) -> float | None:
        """The sum of the floors that are known."""
        return _total(row.floor_seconds for row in self.rows) or None

    @property
    def floored_share(self) -> float:
        """The share of the rows' time that has a floor."""
        whole = sum(row.seconds for row in self.rows)
        return 1 - sum(row.seconds_without_floor for row in self.rows) / whole if whole else 0

    @property
    def idle_seconds(self) -> float:
        """The time for which the GPU ran nothing."""
        return max(0.0, (self.seconds or 0) - (self.busy_seconds or 0))

    def by(self, *fields: str) -> "Explanation":
        """A copy with one row for each `"operator"`, `"module"` or `"phase"`, or for several."""
        if not fields or any(name not in _GROUPINGS for name in fields):
            raise InputError(f"by got {shown(fields)}; give any of {', '.join(_GROUPINGS)}.")
        groups = grouped(self.rows, lambda row: tuple(getattr(row, name) for name in fields))
        blank: dict[str, Any] = {name: "" for name in _GROUPINGS if name not in fields}
        blank |= {"shape": "", "kernel": ""} if "operator" in blank else {}
        rows = (dataclasses.replace(merged(own), **blank) for own in groups.values())
        return dataclasses.replace(self, rows=ranked(rows))

    def save_shapes(self, path: str | os.PathLike[str]) -> Path:
        """Write the matrix products, longest first, for `flopwatch run gemm --shapes`."""
        times: dict[str, float] = {}
        for row in self.rows:
            if row.flops and row.dtype in _GEMM_DTYPES and (found := _PRODUCT.fullmatch(row.shape)):
                line = ",".join([*found.groups(), row.dtype])
                times[line] = times.get(line, 0) + row.seconds
        if not times:
            raise InputError(f"{self.name} has no unbatched matrix product, so it has no shapes.")
        file = as_path(path, "save_shapes")
        require_writable(file, "save_shapes")
        require_no_source(file, "save_shapes")
        lines = ["m,n,k,op,dtype", *sorted(times, key=times.__getitem__, reverse=True), ""]
        write_atomically(file, "\n".join(lines).encode())
        return file


def floor_text(total: Explanation) -> str:
    """Format the sum of the floors, with the share that they cover unless that is nearly all."""
    if not total.floor_seconds:
        return ""
    partial = f" for {percent(total.floored_share)} of it" * (total.floored_share < _NEARLY_ALL)
    return duration(total.floor_seconds) + partial


def ranked(rows: Iterable[Row]) -> list[Row]:
    """Sort by the time that could be won. Where that is unknown, it may be all of it."""
    return sorted(rows, key=lambda row: (-_at_stake(row), -row.seconds))


def _at_stake(row: Row) -> float:
    return row.seconds if row.gain_seconds is None else row.gain_seconds + row.unknown_seconds


def merged(rows: Sequence[Row]) -> Row:
    """Add rows up. They keep the labels that they share, and the bound of most of their time."""
    shared: dict[str, Any] = {
        name: values.pop() if len(values := {getattr(row, name) for row in rows}) == 1 else ""
        for name in ("operator", "shape", "dtype", "module", "phase", "kernel")
    }
    totals: dict[str, Any] = {name: _total(getattr(row, name) for row in rows) for name in _TOTALS}
    bounds: Counter[str] = Counter()
    for row in rows:
        bounds.update({row.bound: row.seconds})
    bound = bounds.most_common(1)[0][0]
    if bound == "in cache" and (totals["floor_seconds"] or 0) < totals["seconds"]:
        bound = "memory"
    if totals["floor_seconds"] is not None:
        totals["unknown_seconds"] = sum(row.seconds_without_floor for row in rows)
        bound = "partly unknown" if bound.startswith(("unknown", "beats")) else bound
    return Row(**shared, **totals, bound=bound)


def _total(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def to_record(explanation: Explanation) -> dict[str, Any]:
    """What the file holds under `explanation`."""
    return {
        "rows": [vars(row) for row in explanation.rows],
        "findings": [vars(finding) for finding in explanation.findings],
    }


def from_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `to_record`, as arguments for `Explanation`."""

    def build(kind: Any, values: Mapping[str, Any]) -> Any:
        return kind(**{key: values[key] for key in values.keys() & kind.__dataclass_fields__})

    return {
        "rows": [build(Row, row) for row in record["rows"]],
        "findings": [build(Finding, finding) for finding in record["findings"]],
    }
