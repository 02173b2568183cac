"""What matches a result with its like in another run, and what to call it."""

from collections import Counter
from collections.abc import Iterable

from flopwatch.results import gemm_table
from flopwatch.results.result import Result

_LINED_UP = ("memory", "transfer", "sha256", "pow", "aes", "chacha20")

Case = tuple[tuple[str, str, str, str], int]
"""A result's key, and how many results of its run had that key before it."""


def is_lined_up(result: Result) -> bool:
    """Is it of a built-in workload that shows a row for each case and a column for each backend?"""
    return result.name in _LINED_UP and bool(result.params)


def is_trial(result: Result) -> bool:
    """Is it one of the variants that `--autotune` tried?"""
    return bool(result.variant) and "variant" in result.params


def by_case(results: Iterable[Result]) -> dict[Case, Result]:
    """Results that share a key, as two lambdas may, are told apart by their order."""
    seen: Counter[tuple[str, str, str, str]] = Counter()
    found = {}
    for result in results:
        key = result.key
        found[key, seen[key]] = result
        seen[key] += 1
    return found


def case_label(result: Result, *, device: bool = True) -> str:
    """A name that means the same whichever results stand beside it."""
    if gemm_table.is_gemm(result):
        words = ["gemm", gemm_table.label(result)]
    else:
        params = (f"{key}={value}" for key, value in result.params.items())
        words = [result.name, "" if result.backend == "python" else result.backend, *params]
    return " ".join(filter(None, [*words, result.device if device else ""]))


def case_labels(cases: dict[Case, Result]) -> dict[Case, str]:
    """The device is named only if there are several."""
    several = len({result.device for result in cases.values()}) > 1
    return {
        case: case_label(result, device=several) + (f" ({case[1] + 1})" if case[1] else "")
        for case, result in cases.items()
    }
