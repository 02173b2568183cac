import numpy as np
import pytest
from support import cases, filled

from flopwatch import InputError
from flopwatch.backends import all_backends
from flopwatch.backends._base import Buffer
from flopwatch.devices.device import CPU
from flopwatch.errors import UnavailableError
from flopwatch.runner.axes import Choice, call_by_name
from flopwatch.workloads.mlp import WORKLOAD

EAGER, COMPILED = cases(WORKLOAD)


def test_the_default_net_and_its_count():
    assert EAGER == {"widths": "784-256-128-10", "batch": 64, "dtype": "float32", "mode": "eager"}
    assert call_by_name(WORKLOAD.work, COMPILED).flops == 2 * 64 * (
        784 * 256 + 256 * 128 + 128 * 10
    )


@pytest.mark.parametrize(
    ("backend", "params"),
    [(name, EAGER) for name in ("numpy", "torch", "jax", "tensorflow")]
    + [(name, COMPILED) for name in ("jax", "tensorflow")],
)
def test_each_backend_matches_float64(backend, params):
    library = all_backends()[backend]
    pytest.importorskip(library.module)
    data, judge = filled(WORKLOAD, params)
    value = WORKLOAD.build(backend, params, CPU).bind(data)()
    outcome = judge([library.export(value)])
    assert outcome.fault is None
    assert 0 < outcome.error < 3e-6


def test_wrong_nets_and_low_precision_fail():
    data, judge = filled(WORKLOAD, EAGER)
    x, w1, b1, w2, b2, w3, b3 = (stored.array for stored in data.inputs)

    def fault(x=x, b2=b2, last=lambda y: y):
        y = last(np.maximum(np.maximum(x @ w1 + b1, 0) @ w2 + b2, 0) @ w3 + b3)
        return judge([Buffer(y, "float32")]).fault

    assert fault() is None
    assert fault(b2=0)
    assert fault(last=lambda y: np.maximum(y, 0))
    assert "shape" in fault(last=lambda y: y[:1])
    assert "TF32" in fault(x=x.astype(np.float16))


def test_widths_and_batch_are_options():
    params = cases(WORKLOAD, widths="5, 3", batch=1)[0]
    assert [layout.shape for layout in call_by_name(WORKLOAD.arrays, params)[0]] == [
        (1, 5),
        (5, 3),
        (3,),
    ]


@pytest.mark.parametrize("widths", ["", "784", "4-0-2", "4--2", "a-b", "4-2.5"])
def test_bad_widths_are_refused(widths):
    with pytest.raises(InputError, match="--widths"):
        cases(WORKLOAD, widths=widths)


def test_an_eager_run_is_never_called_compiled():
    with pytest.raises(UnavailableError, match="no compiled mode"):
        WORKLOAD.build("numpy", COMPILED, CPU)


def test_as_an_axis_commas_separate_networks():
    found = WORKLOAD.cases(CPU, {"widths": Choice("4-2,8x4-2", "--axis widths")})
    assert [case["widths"] for case in found[::2]] == ["4-2", "8-4-2"]
