"""RMS norm, layer norm and softmax along the rows of a matrix. The rate counts bytes."""

import functools
import math
from typing import Any

from flopwatch.backends._base import Backend
from flopwatch.checking.arrays import ArrayFactory, ArraySpec, Data, Specs
from flopwatch.checking.batched import batched_checker
from flopwatch.checking.host import Checker
from flopwatch.devices.device import Device
from flopwatch.devices.work import Work
from flopwatch.errors import UnavailableError, describe
from flopwatch.runner.axes import choices, counts
from flopwatch.runner.workload import Function, Implementation, Operator, Workload

_EPSILON = 1e-5
_PARAMETERS = {"rms": 1, "layer": 2, "softmax": 0}
"""How many vectors follow the matrix: a weight, and a bias."""


# ---- The problem


def _arrays(kernel: str, rows: int, width: int, dtype: str) -> Specs:
    matrix = ArraySpec((rows, width), dtype)
    return [matrix, *[ArraySpec((width,), dtype)] * _PARAMETERS[kernel]], [matrix]


def _work(kernel: str, rows: int, width: int, dtype: str) -> Work:
    return Work(bytes=sum(a.nbytes for part in _arrays(kernel, rows, width, dtype) for a in part))


def _formula(xp: Any, kernel: str, x: Any, weight: Any = 1, bias: Any = 0) -> Any:
    if kernel == "softmax":
        x = xp.exp(x - x.max(1, keepdims=True))
        return x / x.sum(1, keepdims=True)
    if kernel == "layer":
        x = x - x.mean(1, keepdims=True)
    return x / xp.sqrt((x * x).mean(1, keepdims=True) + _EPSILON) * weight + bias


def _checker(data: Data, factory: ArrayFactory, kernel: str, width: int, dtype: str) -> Checker:
    least_normal = 2**-14 if dtype == "float16" else 0  # smaller numbers have fewer digits
    typical = (
        max(1 / width, least_normal) if kernel == "softmax" else math.sqrt(_PARAMETERS[kernel])
    )
    return batched_checker(
        lambda *arrays: (_formula(factory.xp, kernel, *arrays), typical), data, factory, dtype
    )


# ---- The libraries


def _torch_function(torch: Any, kernel: str, width: int) -> Function:
    functional = torch.nn.functional
    functions: dict[str, Function] = {
        "rms": lambda x, weight: functional.rms_norm(x, (width,), weight, _EPSILON),
        "layer": lambda x, weight, bias: functional.layer_norm(x, (width,), weight, bias, _EPSILON),
        "softmax": lambda x: x.softmax(1),
    }
    return functions[kernel]


def _operator(library: Backend, function: Function) -> Operator:
    return Operator(
        library,
        lambda data: functools.partial(function, *map(library.adopt, data.inputs)),
        returns_answer=True,
    )


def _eager(library: Backend, kernel: str, width: int) -> Operator:
    return _operator(library, _torch_function(library.lib, kernel, width))


@functools.lru_cache(1)
def _compiled(
    library: Backend, kernel: str, rows: int, width: int, dtype: str, device: Device
) -> Operator:
    torch = library.lib
    torch.compiler.reset()  # it compiles one function for only a few shapes
    function = torch.compile(
        _torch_function(torch, kernel, width),
        fullgraph=True,
        dynamic=False,
        options={"compile_threads": 1},  # a pool of processes would start during the timing
    )
    zeros = functools.partial(torch.zeros, dtype=getattr(torch, dtype), device=str(device))
    try:
        function(*(zeros(spec.shape) for spec in _arrays(kernel, rows, width, dtype)[0]))
    except torch._dynamo.exc.BackendCompilerFailed as error:
        cause = describe(error.inner_exception)
        need = "a C++ compiler" if device.is_cpu else "Triton and a C compiler"
        raise UnavailableError(f"torch.compile failed ({cause}); it needs {need}") from None
    return _operator(library, function)


def _jax(library: Backend, kernel: str) -> Operator:
    def normalize(x: Any, *parameters: Any) -> Any:  # in float32, as PyTorch computes
        return _formula(library.lib.numpy, kernel, x.astype("float32"), *parameters).astype(x.dtype)

    return _operator(library, library.lib.jit(normalize))


WORKLOAD = Workload(
    "norm",
    {
        "torch-eager": Implementation("torch", _eager),
        "torch-compile": Implementation("torch", _compiled),
        "jax": Implementation("jax", _jax),
    },
    axes={
        "kernel": [*_PARAMETERS],
        "rows": counts(lambda device: [8192 if device.is_gpu else 1024]),
        "width": counts(lambda device: [1024, 4096, 16384] if device.is_gpu else [1024, 4096]),
        "dtype": choices(
            ["float32", "float16", "bfloat16"],
            lambda device: ["bfloat16" if device.is_gpu else "float32"],
        ),
    },
    arrays=_arrays,
    work=_work,
    checker=_checker,
    baseline="torch-eager",
    checkup=False,
    spare_memory=5,  # the float64 reference, and eager operators' float32 copies
)
