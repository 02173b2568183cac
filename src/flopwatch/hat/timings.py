"""hatlib's figures for a function, and its CSV file."""

import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from flopwatch.errors import InputError
from flopwatch.files import read_text, require_writable
from flopwatch.report.spreadsheet import write_rows
from flopwatch.results.result import Result


@dataclasses.dataclass
class Timing:
    """The time of one call, from the means of batches of calls."""

    function_name: str
    mean: np.float64
    median_of_means: np.float64
    mean_of_small_means: np.float64
    robust_mean: np.float64
    min_of_means: np.float64

    def __getitem__(self, key: str) -> Any:
        """Look up a field by name, since hatlib returned dictionaries up to 0.0.28."""
        return vars(self)[key]


def timings_of(results: Iterable[Result], *, in_ms: bool = False) -> list[Timing]:
    return [_timing(result, 1e3 if in_ms else 1) for result in results if result.ok]


def _timing(result: Result, scale: float) -> Timing:
    means = np.sort(np.array(result.samples, np.float64)) * scale
    count = len(means)
    middle = means[count // 5 : count - math.ceil(count / 5)] if count > 1 else means
    small = means[: max(1, count // 2)]
    return Timing(
        result.name, means.mean(), means[count // 2], small.mean(), middle.mean(), means[0]
    )


_HEADING = write_rows([[field.name for field in dataclasses.fields(Timing)]])


def _earlier(path: Path) -> str:
    return read_text(path, 512) if path.is_file() and path.stat().st_size else ""


def require_appendable(path: Path) -> None:
    require_writable(path, "--results_file")
    if (text := _earlier(path)) and text.splitlines()[0].replace('"', "") != _HEADING:
        raise InputError(
            f"--results_file {path}: it holds something other than hatlib's table; choose another."
        )


def append_csv(path: Path, timings: Iterable[Timing]) -> None:
    """As hatlib does, add rows to the file, and head it only if it is new."""
    rows = [[each.function_name, *map(float, dataclasses.astuple(each)[1:])] for each in timings]
    earlier = _earlier(path)
    lead = f"{_HEADING}\n" if not earlier else "" if earlier.endswith("\n") else "\n"
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(lead + (f"{write_rows(rows)}\n" if rows else ""))
    except OSError as error:
        raise InputError(f"--results_file {path}: {error.strerror}; choose another.") from None
