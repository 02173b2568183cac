"""C = A B, with each operand stored as it is or transposed."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from flopwatch.backends import all_backends
from flopwatch.backends._base import STAND_INS, Backend, Gemm, Stored
from flopwatch.checking.bench import Bench, itemsize
from flopwatch.checking.bounds import Judgement
from flopwatch.checking.product import ProductJudge
from flopwatch.devices.gpu import gpu_index
from flopwatch.errors import UnavailableError
from flopwatch.kernels.arrays import View
from flopwatch.kernels.gemm import choice
from flopwatch.kernels.gemm.layout import Product
from flopwatch.kernels.gemm.matmul import multiply
from flopwatch.kernels.gemm.variants import Variant
from flopwatch.workloads._base import (
    Contender,
    Count,
    Data,
    Layout,
    Options,
    Params,
    Workload,
    pick,
)
from flopwatch.workloads._user import is_user_function, user_function
from flopwatch.workloads.shapes import parse_shapes

# For each --dtype: what A and B hold, and what C holds.
DTYPES = {
    "float64": ("float64", "float64"),
    "float32": ("float32", "float32"),
    "tf32": ("float32", "float32"),
    "float16": ("float16", "float16"),
    "bfloat16": ("bfloat16", "bfloat16"),
    "int32": ("int32", "int32"),
    "int8": ("int8", "int32"),
    "float8": ("float8", "bfloat16"),
}
_CPU_SHAPES = "256,1024,16x2048x2048:NT,2048x35x1760"
_GPU_SHAPES = "1024,4096,8192,16x4096x4096:NT,128x4096x4096:NT,8457x35x2048,9124x5124x2048"
_SPLIT_NOTE = "on tensor cores, from operands split in two TF32 parts; it has float32's accuracy."


def _operands(data: Data, op: str) -> list[Stored]:
    """A as m x k and B as k x n, however they are stored."""
    pairs = zip(data.inputs, op, strict=True)
    return [Stored(array.T if letter == "T" else array, dtype) for (array, dtype), letter in pairs]


def _binder(
    backend: Backend, function: Callable[..., Any], op: str
) -> Callable[[Data], Callable[[], Any]]:
    def bind(data: Data) -> Callable[[], Any]:
        arrays = [*_operands(data, op), *data.outputs]
        return functools.partial(function, *map(backend.adopt, arrays))

    return bind


class GemmWorkload(Workload):
    name = "gemm"
    options = ("dtypes", "shapes")

    def cases(self, options: Options, device: str) -> list[Params]:
        on_cpu = device == "cpu"
        usual = ["float32"] if on_cpu else ["float32", "float16"]
        dtypes = pick(options.dtypes, "--dtype", DTYPES, usual)
        default = _CPU_SHAPES if on_cpu else _GPU_SHAPES
        shapes = parse_shapes(default if options.shapes is None else options.shapes)
        return [{**shape._asdict(), "dtype": dtype} for shape in shapes for dtype in dtypes]

    def backends(self, device: str) -> Sequence[str]:
        # On a GPU, JAX and TensorFlow are only further routes to cuBLAS.
        return (
            ("numpy", "torch", "jax", "tensorflow")
            if device == "cpu"
            else ("flopwatch", "torch", "cupy")
        )

    def layouts(self, params: Params) -> tuple[list[Layout], list[Layout]]:
        m, n, k, op, dtype = Gemm(**params)
        operand, result = DTYPES[dtype]
        a, b = (m, k) if op[0] == "N" else (k, m), (k, n) if op[1] == "N" else (n, k)
        return [Layout(a, operand), Layout(b, operand)], [Layout((m, n), result)]

    def count(self, params: Params) -> Count:
        m, n, k, _op, dtype = Gemm(**params)
        operand, result = map(itemsize, DTYPES[dtype])
        return Count(2 * m * n * k, (m + n) * k * operand + m * n * result, dtype)

    def contender(self, backend: str, params: Params, device: str) -> Contender:
        case = Gemm(**params)
        if is_user_function(backend):
            return _user_contender(backend, case, device)
        library = all_backends()[backend]
        library.require(device)
        function = library.matmul(case, device)
        if backend == "flopwatch":
            return _own_contender(
                function, case, choice.choose(product_of(params), gpu_index(device) or 0)
            )
        return Contender(library, _binder(library, function, case.op), not library.writes_out)

    def judge(
        self, params: Params, data: Data, bench: Bench
    ) -> Callable[[Sequence[Stored]], Judgement]:
        a, b = _operands(data, params["op"])
        bounds = "tf32" if params["dtype"] == "tf32" else DTYPES[params["dtype"]][1]
        judge = ProductJudge(bench, a, b, bounds)
        return lambda answer: judge(answer[0])

    def smaller(self, params: Params) -> list[Params]:
        caps = [cap for cap in (128, 256, 512, 1024, 2048) if cap < max(params[s] for s in "mnk")]
        return [params | {size: min(params[size], cap) for size in "mnk"} for cap in caps]

    def variants(self, params: Params, device: str) -> list[Contender]:
        product, index = product_of(params), gpu_index(device) or 0
        variants = choice.available(product, index)
        choice.build_ahead(product, index, variants)
        case = Gemm(**params)
        return [_own_contender(functools.partial(multiply, variant=v), case, v) for v in variants]

    def keep(self, params: Params, device: str, variant: str) -> None:
        choice.keep(product_of(params), gpu_index(device) or 0, variant)


def product_of(params: Params) -> Product:
    """A case as our kernels see it."""
    inputs, outputs = WORKLOAD.layouts(params)
    views = []
    for (shape, dtype), letter in zip(inputs + outputs, params["op"] + "N", strict=True):
        order = -1 if letter == "T" else 1
        views.append(View(0, shape[::order], (shape[1], 1)[::order], dtype, itemsize(dtype), 0))
    return Product.of(*views)


def _own_contender(function: Callable[..., Any], case: Gemm, variant: Variant) -> Contender:
    library = all_backends()["flopwatch"]
    contender = Contender(library, _binder(library, function, case.op), variant=variant.name)
    if case.dtype == "float32" and variant.splits_values:
        contender.note, contender.precision = _SPLIT_NOTE, "tf32x3"
    return contender


def _user_contender(name: str, case: Gemm, device: str) -> Contender:
    """The function gets a and b, and `out` too if it has a parameter of that name."""
    function = user_function(name)
    backends = all_backends()
    lacking = DTYPES[case.dtype][0] in STAND_INS
    usual = "numpy" if device == "cpu" else "torch" if backends["torch"].installed else "cupy"
    kind = getattr(function, "arrays", "torch" if lacking else usual)
    if kind not in {"numpy", "torch", "cupy"} or (lacking and kind != "torch"):
        raise UnavailableError(f"there are no {case.dtype} arrays of kind {kind!r}; use 'torch'")
    library = backends[kind]
    library.require(device)

    try:
        takes_out = "out" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # compiled functions may have no signature
        takes_out = False

    def with_out(a: Any, b: Any, out: Any) -> Any:
        value = function(a, b, out=out)
        return out if value is None else value

    call = with_out if takes_out else lambda a, b, _out: function(a, b)
    return Contender(library, _binder(library, call, case.op), returns_answer=True)


WORKLOAD = GemmWorkload()
