"""`measure` and `race`: check, time and check again, in the caller's own process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flopwatch.backends import random_state_kept
from flopwatch.errors import InputError
from flopwatch.results.file import plain
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.argument_harness import ArgumentHarness
from flopwatch.runner.arguments import make_checker
from flopwatch.runner.options import (
    Count,
    Function,
    Options,
    name_of,
    require_baseline,
    require_distinct_text,
    require_function,
    require_labels,
)
from flopwatch.runner.pipeline import Policy, run_pipeline

POLICY = Policy(fail_on_exception=False, fail_changed_inputs=False)


def measure(
    fn: Function,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    setup: Callable[[int], Any] | None = None,
    reference: Function | None = None,
    outputs: Sequence[int] = (),
    inplace: Sequence[int] = (),
    rtol: float | None = None,
    atol: float | None = None,
    flops: Count = None,
    bytes: Count = None,  # noqa: A002
    cache: str | None = None,
    budget: float | None = None,
    fresh: bool = False,
    backward: bool = False,
    thorough: bool = False,
    compare: Callable[[Any, Any], Any] | None = None,
    name: str | None = None,
    params: Mapping[str, Any] | None = None,
) -> Result:
    """Time `fn(*args, **kwargs)` on whichever device it uses.

    Args:
        setup: `setup(seed)` makes the positional arguments, in place of `args`.
        reference: Returns the right answer for private copies of the same arguments.
        outputs: Positions of arguments that `fn` fills. They are poisoned, then judged.
        inplace: Positions of arguments that `fn` changes. They are restored before each call.
        rtol: An element may be off by `atol + rtol * |expected|`. The default suits the dtype.
        atol: By default, four times `rtol` of a typical element.
        flops: The arithmetic in one call, for a rate and its share of the limit. `auto` counts
            that of the reference's PyTorch operators, or else of `fn`'s.
        bytes: The bytes that one call reads and writes. `auto` is the arguments and the answer.
        cache: `cold` or `warm`. The default is cold on a GPU and warm on a CPU.
        budget: The most seconds to sample for; 1 by default.
        fresh: Call `setup` before every call, outside the timing, for arguments that get used up.
        backward: Time and check a PyTorch function's backward pass too.
        thorough: Also check on other seeds, on inputs of other signs and scales, and many times.
        compare: `compare(got, expected)` replaces the comparison. It passes unless it raises
            `AssertionError` or returns False.
        name: The result's name; the function's by default.
        params: Whatever else tells this case from others.

    A wrong answer gives a `failed` result. An exception in `fn` reaches the caller.
    """
    require_labels(name, params)
    label = name or name_of(fn)
    options = Options(
        setup, reference, outputs, inplace, rtol, atol, flops, bytes, cache, budget, fresh,
        backward, thorough, compare,
    )  # fmt: skip
    return _run_contenders({label: fn}, args, kwargs, options, params)[0]


def race(
    contenders: Mapping[str, Function],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    setup: Callable[[int], Any] | None = None,
    reference: Function | None = None,
    outputs: Sequence[int] = (),
    inplace: Sequence[int] = (),
    rtol: float | None = None,
    atol: float | None = None,
    flops: Count = None,
    bytes: Count = None,  # noqa: A002
    cache: str | None = None,
    budget: float | None = None,
    fresh: bool = False,
    backward: bool = False,
    thorough: bool = False,
    compare: Callable[[Any, Any], Any] | None = None,
    name: str | None = None,
    params: Mapping[str, Any] | None = None,
    baseline: str | None = None,
) -> Run:
    """Time several functions in turns, on the same arguments. `.verdict` says who is faster.

    The options are those of `measure`, and `budget` is for each contender. Results are named by
    their labels, or as `name/label`. `baseline` is the label that the table's ratios are to.
    """
    if not isinstance(contenders, Mapping) or not contenders:
        raise InputError(
            "race needs a dict of labels and functions, such as {'mine': f, 'theirs': g}."
        )
    require_labels(name, params)
    options = Options(
        setup, reference, outputs, inplace, rtol, atol, flops, bytes, cache, budget, fresh,
        backward, thorough, compare,
    )  # fmt: skip
    require_distinct_text(contenders, "contenders")
    labelled = {str(label): function for label, function in contenders.items()}
    require_baseline(baseline, labelled)
    results = _run_contenders(labelled, args, kwargs, options, params, baseline)
    for result in results:
        result.race, result.contender = name or "Race", result.name
        result.name = f"{name}/{result.name}" if name else result.name
    return Run(results)


def _run_contenders(
    functions: dict[str, Function],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    options: Options,
    params: Mapping[str, Any] | None = None,
    baseline: str | None = None,
) -> list[Result]:
    """Run the pipeline in this process. The results are in the order of `functions`."""
    for label, function in functions.items():
        require_function(function, label)
    baseline = None if baseline is None else str(baseline)
    results = {
        label: Result(kind="function", name=label, params=plain(params or {}), baseline=baseline)
        for label in functions
    }
    with random_state_kept():
        checker = make_checker(args, kwargs, options)
        run_pipeline(ArgumentHarness(functions, results, checker, options), POLICY)
    return [*results.values()]
