"""The `scaling` axis of FP8 products."""

import numpy as np
import pytest

from flopwatch import InputError, Result
from flopwatch.analysis.gemm import by_dtype
from flopwatch.backends._base import Buffer
from flopwatch.checking.arrays import ArrayFactory
from flopwatch.devices.device import Device
from flopwatch.results.cases import is_gemm
from flopwatch.runner.axes import Choice, call_by_name
from flopwatch.workloads.gemm import WORKLOAD

CPU = Device("cpu")


def cases(**given):
    chosen = {"shape": "24x40x64:NT", "dtype": "float16,float8"} | given
    return WORKLOAD.cases(CPU, {name: Choice(text, "--axis") for name, text in chosen.items()})


def test_only_float8_has_it_and_one_scale_sets_no_param():
    def found(**given):
        return [(case["dtype"], case.get("scaling")) for case in cases(**given)]

    assert found() == [("float16", None), ("float8", None), ("float8", "row")]
    assert found(scaling="row") == [("float16", None), ("float8", "row")]
    with pytest.raises(InputError, match="choose from tensor, row"):
        cases(scaling="block")


def test_each_scaling_has_its_own_columns():
    results = [Result(name="gemm", backend="torch", params=c, kind="workload") for c in cases()]
    assert all(map(is_gemm, results))
    assert list(by_dtype(results)) == ["float16", "float8", "float8 row-scaled"]


def test_the_check_needs_both_scales():
    case, factory = cases()[-1], ArrayFactory(CPU)
    data = factory.allocate(call_by_name(WORKLOAD.arrays, case))
    WORKLOAD.fill(data, factory, 1)
    check = call_by_name(WORKLOAD.checker, case, data=data, factory=factory)
    a, b, rows, columns = (factory.widen(*each) for each in data.inputs)

    def passes(answer):
        return check([Buffer(answer.astype(np.float32), "float32")]).fault is None

    assert passes(a @ b * rows * columns)
    assert not any(
        map(passes, (a @ b, a @ b * rows, a @ b * columns, a @ b * rows[::-1] * columns))
    )
