"""Checking a workload's answer against a float64 reference that NumPy computes on the host."""

from collections.abc import Callable, Sequence

import numpy as np

from flopwatch.backends._base import Buffer
from flopwatch.checking.arrays import ArrayFactory, Data, on_host
from flopwatch.checking.bounds import CheckResult, ErrorStats, tolerance, wrong

Checker = Callable[[Sequence[Buffer]], CheckResult]
"""Checks an answer to the inputs that it was made for."""


def host_reference(
    reference: Callable[..., np.ndarray], *, least_scale: float = 0
) -> Callable[[Data, ArrayFactory], Checker]:
    """Make a workload's `checker` from a function of float64 copies of the inputs.

    Errors count against the answer's root mean square, or `least_scale` if that is larger.
    """

    def checker(data: Data, factory: ArrayFactory) -> Checker:
        expected = reference(*(on_host(factory.widen(*buffer)) for buffer in data.inputs))
        typical = max(float(np.sqrt(np.mean(expected**2))), least_scale)
        dtype = data.outputs[0].dtype

        def check(answer: Sequence[Buffer]) -> CheckResult:
            got = on_host(factory.widen(*answer[0]))
            if got.shape != expected.shape:
                return wrong(f"its shape is {got.shape}, not {expected.shape}")
            stats = ErrorStats(np, tolerance(dtype), typical)
            with np.errstate(all="ignore"):
                stats.add(got, expected)
            return stats.result(
                dtype, lambda at: f"answer{list(at.index)} is {at.got:.6g}, not {at.expected:.6g}"
            )

        return check

    return checker
