"""C = A B, with each operand stored as it is or transposed."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flopwatch.backends import all_backends
from flopwatch.backends._base import STORAGE_DTYPES, Backend, Transposed
from flopwatch.backends.jittor import evaluated
from flopwatch.checking.arrays import ArrayFactory, ArraySpec, Data, Specs, itemsize
from flopwatch.checking.host import Checker
from flopwatch.checking.product import ProductChecker
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import gpu
from flopwatch.devices.work import Work
from flopwatch.errors import InputError, UnavailableError
from flopwatch.kernels.arrays import View
from flopwatch.kernels.gemm import choice
from flopwatch.kernels.gemm.layout import FLOAT8, ITEMSIZES, Product
from flopwatch.kernels.gemm.matmul import multiply
from flopwatch.kernels.gemm.scaled_matmul import multiply_scaled
from flopwatch.kernels.gemm.variants import Variant
from flopwatch.runner.axes import Axis, Case, Choice, call_by_name, choices, pick
from flopwatch.runner.importing import user_function
from flopwatch.runner.workload import Implementation, Operator, Workload, fill_randomly
from flopwatch.workloads import _gemm_cpu
from flopwatch.workloads.shapes import parse_entries

Matmul = Callable[..., Any]
"""A function of a, b, any scales and out that returns the product, in `out` if its library can."""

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
_DTYPE_ALIASES = {"double": "float64", "half": "float16", "float8_e4m3fn": "float8"}
_CPU_SHAPES = "256,1024,16x2048x2048:NT,2048x35x1760"
_GPU_SHAPES = "1024,4096,8192,16x4096x4096:NT,128x4096x4096:NT,8457x35x2048,9124x5124x2048"
_CAPABILITIES = {"tf32": (8, 0), "float8": (8, 9)}
_SPLIT_NOTE = "on tensor cores, from operands split in two {} parts; it has float32's accuracy."
_PARTS = {"tf32x3": "TF32", "fp16x3": "float16"}
# FP8 has one scale for each operand, which sets no param, or one for each row and column of C.
_SCALINGS: dict[str, Case] = {"tensor": {}, "row": {"scaling": "row"}}


# ---- The problem


def _shapes(text: str, _flag: str = "", given: Mapping[str, Choice] = {}) -> list[Case]:
    """Parse `--shapes`. A file's column of dtypes applies, unless other dtypes are given."""
    entries, how = parse_entries(text, dtypes="dtype" not in given)
    if how:
        given["shape"].tell(how)
    distinct = dict.fromkeys(
        (shape, word and _dtype(word, place)) for shape, word, place in entries
    )
    return [shape._asdict() | ({"dtype": dtype} if dtype else {}) for shape, dtype in distinct]


def _dtype(word: str, place: str) -> str:
    name = word.lower().rpartition(".")[2]  # as in torch.float16
    name = _DTYPE_ALIASES.get(name, re.sub("^(b?)fp?(?=[0-9])", r"\1float", name))
    if name not in DTYPES:
        raise InputError(
            f"{place}: dtype is {word[:40]!r}; use one of {', '.join(DTYPES)}, or give --dtype."
        )
    return name


def _usual_dtypes(device: Device, shape: Case) -> list[str]:
    return [shape["dtype"]] if "dtype" in shape else ["float32", *["float16"] * device.is_gpu]


def _scalings(text: str, flag: str) -> list[Case]:
    return [_SCALINGS[word] for word in pick(text, flag, _SCALINGS)]


def _arrays(m: int, n: int, k: int, op: str, dtype: str, scaling: str = "") -> Specs:
    operand, result = DTYPES[dtype]
    a, b = ArraySpec((m, k), operand, op[0] == "T"), ArraySpec((k, n), operand, op[1] == "T")
    scales = [ArraySpec((m, 1), "float32"), ArraySpec((1, n), "float32")] if scaling else []
    return [a, b, *scales], [ArraySpec((m, n), result)]


def _fill(data: Data, factory: ArrayFactory, seed: int) -> None:
    fill_randomly(data, factory, seed)
    for scale, _ in data.inputs[2:]:
        factory.xp.exp(scale, out=scale)


def _work(m: int, n: int, k: int, dtype: str) -> Work:
    operand, result = map(itemsize, DTYPES[dtype])
    return Work(2 * m * n * k, (m + n) * k * operand + m * n * result, dtype)


def _checker(data: Data, factory: ArrayFactory, dtype: str) -> Checker:
    a, b, *scales = data.inputs
    check = ProductChecker(factory, a, b, "tf32" if dtype == "tf32" else DTYPES[dtype][1], scales)
    return lambda answer: check(answer[0])


def _smaller(m: int, n: int, k: int) -> list[Case]:
    caps = [cap for cap in (128, 256, 512, 1024, 2048) if cap < max(m, n, k)]
    return [{"m": min(m, cap), "n": min(n, cap), "k": min(k, cap)} for cap in caps]


# ---- The libraries


def _require(library: Backend, dtype: str, device: Device, known: str) -> None:
    """Skip a dtype that is not among the `known` ones, or that needs a newer GPU."""
    if dtype not in known.split():
        raise UnavailableError(f"{library.name} has no {dtype} GEMM; leave it out of --backend")
    least = _CAPABILITIES.get(dtype)
    if least and (device.is_cpu or gpu(device.ordinal).capability < least):
        need = "a GPU of compute capability {}.{}".format(*least)
        raise UnavailableError(f"{library.name}'s {dtype} GEMM needs {need}")


def _numpy(library: Backend, dtype: str, device: Device) -> Matmul:
    _require(library, dtype, device, "float64 float32 float16 int32")
    return np.matmul


def _cupy(library: Backend, dtype: str, device: Device) -> Matmul:
    _require(library, dtype, device, "float64 float32 tf32 float16 int32")
    return library.lib.dot  # type: ignore[no-any-return]


def _torch(
    library: Backend, m: int, n: int, k: int, op: str, dtype: str, device: Device, scaling: str = ""
) -> Matmul:
    torch = library.lib
    if need := _torch_needs(torch, m, n, k, op, dtype, device):
        raise UnavailableError(f"PyTorch's {dtype} GEMM needs {need}")
    if dtype == "int8":
        return lambda a, b, out: torch._int_mm(a, b, out=out)
    if scaling:
        return lambda *given: torch._scaled_mm(*given[:4], out_dtype=torch.bfloat16, out=given[4])
    if dtype == "float8":
        one = torch.ones((), device=str(device))
        return lambda a, b, out: torch._scaled_mm(a, b, one, one, out_dtype=out.dtype, out=out)
    return lambda a, b, out: torch.mm(a, b, out=out)


def _torch_needs(
    torch: Any, m: int, n: int, k: int, op: str, dtype: str, device: Device
) -> str | None:
    if device.is_cpu:
        return "a GPU" if dtype in {"tf32", "float8"} else None
    capability = torch.cuda.get_device_capability(device.ordinal)
    if dtype == "int32":
        return "the CPU"
    if dtype in {"tf32", "bfloat16", "int8"} and capability < (8, 0):
        return "compute capability 8.0"
    if dtype == "int8" and (op != "NT" or m <= 16 or n % 8 or k % 8):
        return "op NT, m above 16, and n and k that are multiples of 8"
    if dtype == "float8" and (op != "NT" or n % 16 or k % 16 or capability < (8, 9)):
        return "op NT, n and k that are multiples of 16, and compute capability 8.9"
    return None


def _jax(library: Backend, dtype: str, device: Device, scaling: str = "") -> Matmul:
    if scaling:
        raise UnavailableError("jax has no GEMM with row scales; use --axis scaling=tensor")
    _require(library, dtype, device, " ".join(DTYPES))
    operand, result = DTYPES[dtype]
    product = _jitted(library.lib, None if operand == result else result)
    return lambda a, b, _out: product(a, b)


@functools.cache
def _jitted(jax: Any, result: str | None) -> Any:
    def product(*operands: Any) -> Any:
        a, b = (x.stored.T if isinstance(x, Transposed) else x for x in operands)
        return jax.numpy.matmul(a, b, preferred_element_type=result)

    return jax.jit(product)


def _tensorflow(library: Backend, dtype: str, device: Device) -> Matmul:
    _require(library, dtype, device, "float64 float32 tf32 float16 bfloat16 int32")
    if dtype == "int32" and device.is_gpu:
        raise UnavailableError("TensorFlow's int32 GEMM needs the CPU")
    tf = library.lib

    def product(a: Any, b: Any, _out: Any) -> Any:
        turn_a, turn_b = isinstance(a, Transposed), isinstance(b, Transposed)
        return tf.matmul(a.stored if turn_a else a, b.stored if turn_b else b, turn_a, turn_b)

    return product


def _jittor(library: Backend, dtype: str, device: Device) -> Matmul:
    _require(library, dtype, device, "float64 float32 int32")

    def product(*operands: Any) -> Any:
        a, b = (x.stored.transpose() if isinstance(x, Transposed) else x for x in operands[:2])
        return evaluated(library.lib.matmul(a, b))

    return product


def _users(name: str, dtype: str, device: Device, scaling: str = "") -> Operator:
    """Build the implementation for a user's function.

    The function gets a and b, and `scale_a`, `scale_b` and `out` if it names them.
    """
    function, backends = user_function(name), all_backends()
    needs_torch = DTYPES[dtype][0] in STORAGE_DTYPES
    usual = "numpy" if device.is_cpu else "torch" if backends["torch"].installed else "cupy"
    kind = getattr(function, "arrays", "torch" if needs_torch else usual)
    if kind not in {"numpy", "torch", "cupy"} or (needs_torch and kind != "torch"):
        raise UnavailableError(f"there are no {dtype} arrays of kind {kind!r}; use 'torch'")
    backends[kind].require(device)

    try:
        named = set(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # compiled functions may have no signature
        named = set()
    if scaling:
        if not named >= {"scale_a", "scale_b"}:
            raise UnavailableError("row scales need parameters named scale_a and scale_b")
        return Operator.of(backends[kind], _with_scales(function, named), returns_answer=True)

    def with_out(a: Any, b: Any, out: Any) -> Any:
        value = function(a, b, out=out)
        return out if value is None else value

    call = with_out if "out" in named else lambda a, b, _out: function(a, b)
    return Operator.of(backends[kind], call, returns_answer=True)


def _with_scales(function: Matmul, named: set[str]) -> Matmul:
    def call(a: Any, b: Any, scale_a: Any, scale_b: Any, out: Any) -> Any:
        more = {"out": out} if "out" in named else {}
        value = function(a, b, scale_a=scale_a, scale_b=scale_b, **more)
        return out if value is None else value

    return call


# ---- Our kernels


def product_of(case: Case) -> Product:
    """A case as our kernels see it."""
    inputs, outputs = call_by_name(_arrays, case)
    views = (
        View(0, shape, (1, shape[0]) if transposed else (shape[1], 1), dtype, itemsize(dtype), 0)
        for shape, dtype, transposed in (*inputs[:2], *outputs)
    )
    scaled = (int("scaling" in case and case["m"] > 1), int("scaling" in case and case["n"] > 1))
    return Product.of(*views)._replace(scale_strides=scaled)


def _ours(library: Backend, case: Case, device: Device) -> Operator:
    if device.is_cpu:
        return _gemm_cpu.operator(library, case)
    if case["dtype"] not in {*ITEMSIZES, FLOAT8}:
        raise UnavailableError(f"our GEMM takes only {', '.join(ITEMSIZES)} and {FLOAT8}")
    return _own_operator(library, case, device, choice.choose(product_of(case), device.ordinal))


def _own_operator(library: Backend, case: Case, device: Device, variant: Variant) -> Operator:
    function: Matmul = functools.partial(multiply, variant=variant)
    if "scaling" in case:
        function = functools.partial(multiply_scaled, variant=variant)
    elif case["dtype"] == FLOAT8:
        function = _with_unit_scales(variant, device)
    precision = variant.float32_precision if case["dtype"] == "float32" else None
    note = _SPLIT_NOTE.format(_PARTS[precision]) if precision in _PARTS else None
    return Operator.of(library, function, variant=variant.name, note=note, precision=precision)


def _with_unit_scales(variant: Variant, device: Device) -> Matmul:
    cupy = ArrayFactory(device).xp
    with cupy.cuda.Device(device.ordinal):
        one = cupy.asarray(np.ones(1, np.float32))
    return lambda a, b, out: multiply_scaled(a, b, one, one, out, variant)


def _variants(library: Backend, case: Case, device: Device) -> list[Operator]:
    if device.is_cpu:
        return _gemm_cpu.variants(library, case)
    product = product_of(case)
    variants = choice.available(product, device.ordinal)
    choice.build_ahead(product, device.ordinal, variants)
    return [_own_operator(library, case, device, variant) for variant in variants]


def _keep(case: Case, device: Device, variant: str) -> None:
    if device.is_cpu:
        _gemm_cpu.keep(case, variant)
    else:
        choice.keep(product_of(case), device.ordinal, variant)


WORKLOAD = Workload(
    "gemm",
    {
        "flopwatch": Implementation("flopwatch", _ours, variants=_variants, keep=_keep),
        "numpy": Implementation("numpy", _numpy),
        "torch": Implementation("torch", _torch),
        "cupy": Implementation("cupy", _cupy),
        # On a GPU, these two are only further routes to cuBLAS.
        "jax": Implementation("jax", _jax, default=lambda device: device.is_cpu),
        "tensorflow": Implementation(
            "tensorflow", _tensorflow, default=lambda device: device.is_cpu
        ),
        "jittor": Implementation("jittor", _jittor, default=False),
    },
    axes={
        "shape": Axis(
            lambda device: _shapes(_CPU_SHAPES if device.is_cpu else _GPU_SHAPES), _shapes
        ),
        "dtype": choices(DTYPES, _usual_dtypes),
        "scaling": Axis([*_SCALINGS.values()], _scalings, lambda dtype: dtype == FLOAT8),
    },
    arrays=_arrays,
    fill=_fill,
    work=_work,
    checker=_checker,
    smaller=_smaller,
    user_function=_users,
)
