"""Classifies results, matches them across runs, and labels them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from flopwatch.results.gemm import Shape, shape_in
from flopwatch.results.grouping import grouped
from flopwatch.results.result import Result

Case = tuple[tuple[str, str, str, str], int]
"""A result's key, and how many results of its run had that key before it."""
_MLP = ("workload", "mlp")


def is_side_by_side(result: Result) -> bool:
    """Whether its table has a row for each case and a column for each implementation.

    Every benchmark's has, except two. GEMM has a table of its own, and `mlp` has a row for each
    result, which has room for the time of the first call.
    """
    return is_benchmark(result) and (result.kind, result.name) != _MLP and not is_gemm(result)


def is_memory(result: Result) -> bool:
    return is_workload(result) and result.name == "memory"


def is_workload(result: Result) -> bool:
    return result.kind == "workload"


def is_benchmark(result: Result) -> bool:
    """Whether its backend names one of a benchmark's implementations, built in or a user's."""
    return result.kind in {"workload", "benchmark", "judge"}


def is_trial(result: Result) -> bool:
    """Whether it is one of the variants that `--autotune` tried."""
    return bool(result.variant) and result.params.get("variant") == result.variant


def split_by_device(rivals: Sequence[Result]) -> list[list[Result]]:
    """Group rivals by device, unless they are users' and each has chosen one device for itself."""
    by_device = [*grouped(rivals, lambda result: result.device).values()]
    if len(by_device) < 2 or any(map(is_workload, rivals)):
        return by_device
    placed = {(result.name, result.backend, result.device) for result in rivals if result.ok}
    settled = len(placed) == len({place[:2] for place in placed})
    once = len({(r.name, r.backend, r.key[-1]) for r in rivals}) == len(rivals)
    return [[*rivals]] if settled and once else by_device


def by_case(results: Iterable[Result]) -> dict[Case, Result]:
    """Index results by case. If several share a key, as lambdas may, their order counts."""
    seen: Counter[tuple[str, str, str, str]] = Counter()
    found = {}
    for result in results:
        key = result.key
        found[key, seen[key]] = result
        seen[key] += 1
    return found


def across_backends(before: dict[Case, Result], after: dict[Case, Result]) -> dict[Case, Result]:
    """Re-key `before`, so that a function which changed only its library matches in `after`.

    Users do not choose the backend of a function that `measure` times: it is that of its arrays.
    Two explanations match under any names, since a function and its fix have different ones.
    """

    def unmatched(own: dict[Case, Result], other: dict[Case, Result]) -> dict[object, Case]:
        cases = [c for c, r in own.items() if c not in other and _is_users_function(r)]
        names = ["" if own[case].kind == "explanation" else own[case].name for case in cases]
        identities = [(n, *key[2:], order) for n, (key, order) in zip(names, cases, strict=True)]
        counts = Counter(identities)
        return {i: case for i, case in zip(identities, cases, strict=True) if counts[i] == 1}

    old, new = unmatched(before, after), unmatched(after, before)
    moved = {case: new[identity] for identity, case in old.items() if identity in new}
    return {moved.get(case, case): result for case, result in before.items()}


def _is_users_function(result: Result) -> bool:
    return result.first_call_seconds is not None and not is_benchmark(result)


def case_label(result: Result, *, device: bool = True) -> str:
    """Label a result in full, so that the label does not depend on other results."""
    if is_gemm(result):
        words = ["gemm", gemm_label(result)]
    else:
        params = (f"{key}={value}" for key, value in result.params.items())
        backend = "" if result.backend in {"python", result.name} else result.backend
        words = [result.name, backend, *params]
    return " ".join(filter(None, [*words, result.device if device else ""]))


def case_labels(cases: dict[Case, Result]) -> dict[Case, str]:
    """Label each case. The device is named only if there are several."""
    several = len({result.device for result in cases.values()}) > 1
    return {
        case: case_label(result, device=several) + (f" ({case[1] + 1})" if case[1] else "")
        for case, result in cases.items()
    }


def is_gemm(result: Result) -> bool:
    """Whether it is of the built-in GEMM, and not one of the variants that `--autotune` tried."""
    params = result.params
    return (
        (result.kind, result.name) == ("workload", "gemm")
        and params.keys() - {"scaling"} == {*Shape._fields, "dtype"}
        and shape_in(params) is not None
    )


def shape_of(result: Result) -> Shape:
    return Shape(*(result.params[field] for field in Shape._fields))


def gemm_dtype(result: Result) -> str:
    """Name a GEMM's dtype, with its FP8 scaling unless that is per tensor."""
    scaling = result.params.get("scaling")
    return str(result.params["dtype"]) + f" {scaling}-scaled" * bool(scaling)


def gemm_label(result: Result) -> str:
    return f"{result.backend} {gemm_dtype(result)} {shape_of(result)}"
