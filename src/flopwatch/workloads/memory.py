"""Streaming through arrays. The rate counts the bytes read plus the bytes written.

`copy` is a, `scale` is SCALAR a, `add` is a + b, `triad` is a + SCALAR b, and `write`, which has
no input, is SCALAR. `dot` and `read` are the sums of a b and of a; their `out` has no axes.
"""

import contextlib
import dataclasses
import functools
import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flopwatch.backends._base import Backend, Buffer
from flopwatch.backends.jittor import evaluated
from flopwatch.checking.arrays import ArrayFactory, ArraySpec, Data, Specs, itemsize
from flopwatch.checking.bounds import CheckResult, wrong
from flopwatch.checking.host import Checker
from flopwatch.devices import cpu
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import gpu
from flopwatch.devices.limits import streaming_bytes
from flopwatch.devices.work import Work
from flopwatch.errors import UnavailableError
from flopwatch.kernels import choices as tuned
from flopwatch.kernels import nvrtc
from flopwatch.kernels.stream import C_TYPES, INPUTS, REDUCTIONS, host
from flopwatch.kernels.stream import device as on_gpu
from flopwatch.runner.axes import choices, counts
from flopwatch.runner.workload import Function, Implementation, Operator, Workload
from flopwatch.workloads import _periodic

SCALAR = 0.75
_EXPRESSIONS: dict[str, Function] = {
    "scale": lambda a: SCALAR * a,
    "add": lambda a, b: a + b,
    "triad": lambda a, b: a + SCALAR * b,
    "dot": lambda a, b: (a * b).sum(),
    "read": lambda a: a.sum(),
}
_TERMS: dict[str, Function] = {
    **_EXPRESSIONS,
    "copy": operator.pos,
    "dot": operator.mul,
    "read": operator.pos,
}
"""The answer's elements, or those that it is the sum of."""
_SUM_TOLERANCES = {"float32": 1e-3, "float64": 1e-11}  # libraries add in the arrays' own precision
_LOOP_NOTE = "timed in a native loop, without the microseconds that a call from Python takes."


# ---- The problem


def _usual_kernels(chosen: Mapping[str, Sequence[Any]]) -> list[str]:
    return ["read", "copy", "triad"] if len(chosen.get("size", ())) > 3 else [*INPUTS]


def _arrays(kernel: str, size: int, dtype: str) -> Specs:
    array = ArraySpec((size,), dtype)
    return [array] * INPUTS[kernel], [ArraySpec((), dtype) if kernel in REDUCTIONS else array]


def _moved(kernel: str, size: int, dtype: str) -> int:
    return (INPUTS[kernel] + (kernel not in REDUCTIONS)) * size * itemsize(dtype)


def _fill(data: Data, factory: ArrayFactory, seed: int) -> None:
    with contextlib.suppress(UnavailableError):  # without a compiler, pages land where we are
        for buffer in data.buffers if factory.device.is_cpu else ():
            host.touch_first(buffer.array.reshape(-1))
    _periodic.fill(data, factory, seed)


def _checker(data: Data, factory: ArrayFactory, kernel: str, size: int, dtype: str) -> Checker:
    def first_period(buffer: Buffer) -> Any:
        return next(_periodic.periods(buffer.array, factory))

    if kernel == "write":
        block = factory.xp.full_like(first_period(data.outputs[0]), SCALAR)
    else:
        block = _TERMS[kernel](*(first_period(each).astype("float64") for each in data.inputs))

    if kernel in REDUCTIONS:
        whole, rest = divmod(size, block.size)
        right = whole * float(block.sum()) + float(block[:rest].sum())
        allowed = _SUM_TOLERANCES[dtype] * max(abs(right), math.sqrt(size))
    else:
        block = block.astype(dtype)
        # Only triad may round once or twice; its values stay under 16.
        allowed = 16 * float(np.finfo(dtype).eps) * (kernel == "triad")

    def check(answer: Sequence[Buffer]) -> CheckResult:
        array, shape = answer[0].array, data.outputs[0].array.shape
        if array.shape != shape or answer[0].dtype != dtype:
            return wrong(f"it is {answer[0].dtype} {array.shape}, not {dtype} {shape}")
        if kernel not in REDUCTIONS:
            return _periodic.compare(array, block, factory, allowed)
        if abs(float(array) - right) <= allowed:
            return CheckResult(abs(float(array) / right - 1) if right else None)
        return wrong(f"the sum is {float(array):.7g}, not {right:.7g}")

    return check


# ---- The libraries


def _numpy_like(xp: Any, triad: Function) -> dict[str, Function]:
    return {
        "copy": lambda a, out: xp.copyto(out, a),
        "scale": lambda a, out: xp.multiply(a, SCALAR, out),
        "add": xp.add,
        "triad": triad,
        "dot": xp.dot,
        "read": lambda a, out: a.sum(out=out),
        "write": lambda out: out.fill(SCALAR),
    }


def _numpy(kernel: str) -> Function:
    """Make NumPy's function for a kernel. Its triad takes two passes."""
    return _numpy_like(np, lambda a, b, out: np.add(a, np.multiply(b, SCALAR, out), out))[kernel]


def _cupy(library: Backend, kernel: str) -> Function:
    triad = library.lib.ElementwiseKernel("T a, T b", "T c", f"c = a + T({SCALAR}) * b", "triad")
    return _numpy_like(library.lib, triad)[kernel]


def _torch(library: Backend, kernel: str) -> Function:
    torch = library.lib
    functions: dict[str, Function] = {
        "copy": lambda a, out: out.copy_(a),
        "scale": lambda a, out: torch.mul(a, SCALAR, out=out),
        "add": lambda a, b, out: torch.add(a, b, out=out),
        "triad": lambda a, b, out: torch.add(a, b, alpha=SCALAR, out=out),
        "dot": lambda a, b, out: torch.dot(a, b, out=out),
        "read": lambda a, out: torch.sum(a, 0, out=out),
        "write": lambda out: out.fill_(SCALAR),
    }
    return functions[kernel]


def _jax(library: Backend, kernel: str, device: Device) -> Operator:
    jit, jnp = library.lib.jit, library.lib.numpy
    direct = {**_EXPRESSIONS, "copy": jnp.copy, "dot": jnp.dot}.get(kernel)
    # The value of `write` is an argument, so that there is no constant to fold.
    with_out = (lambda _out, *inputs: direct(*inputs)) if direct else jnp.full_like
    extra = (SCALAR,) if kernel == "write" else ()
    if device.is_gpu or kernel in REDUCTIONS:
        function = jit(with_out)
        return allocating(
            library, lambda *arrays: function(arrays[-1], *arrays[:-1], *extra), device
        )

    # On the CPU, a new answer would cost a page fault for every page. So each call is given
    # the last answer for the same `out` to write over.
    function = jit(with_out, donate_argnums=0, keep_unused=True)
    answers: dict[int, Any] = {}

    def reusing(*arrays: Any) -> Any:
        *inputs, out = arrays
        if id(out) not in answers:
            answers[id(out)] = out.copy()
            weakref.finalize(out, answers.pop, id(out))
        answers[id(out)] = answer = function(answers[id(out)], *inputs, *extra)
        return answer

    return allocating(library, reusing, device)


def _tensorflow(library: Backend, kernel: str, dtype: str, device: Device) -> Operator:
    tf = library.lib
    scalar = tf.constant(SCALAR, dtype)
    triad = tf.function(lambda a, b: a + SCALAR * b, autograph=False, jit_compile=True)
    # `tensordot` adds term after term, which in float32 loses three digits at these sizes.
    dot = tf.function(lambda a, b: tf.reduce_sum(a * b), autograph=False, jit_compile=True)
    functions: dict[str, Function] = {
        "copy": lambda a, _out: tf.raw_ops.DeepCopy(x=a),  # `identity` shares the memory
        "scale": lambda a, _out: a * scalar,
        "add": lambda a, b, _out: a + b,
        "triad": lambda a, b, _out: triad(a, b),
        "dot": lambda a, b, _out: dot(a, b),
        "read": lambda a, _out: tf.reduce_sum(a),
        "write": lambda out: tf.fill(out.shape, scalar),
    }
    return allocating(library, functions[kernel], device)


def _jittor(library: Backend, kernel: str, dtype: str, device: Device) -> Operator:
    def function(*arrays: Any) -> Any:
        if kernel == "write":
            return evaluated(library.lib.full(arrays[0].shape, SCALAR, dtype))
        return evaluated(_EXPRESSIONS.get(kernel, lambda a: a.copy())(*arrays[:-1]))

    return allocating(library, function, device)


def allocating(library: Backend, function: Function, device: Device) -> Operator:
    """Wrap a function that returns a new array. On the CPU, each call keeps its last answer.

    Otherwise the allocator would give every rotated set the same output, which would stay cached.
    """
    plain = Operator.of(library, function)

    def bind(data: Data) -> Callable[[], Any]:
        call, held = plain.bind(data), list[Any]()

        def holding() -> Any:
            held.clear()
            held.append(call())
            return held[0]

        return holding

    return dataclasses.replace(plain, bind=bind, allocates=True) if device.is_cpu else plain


# ---- Our kernels


def _on_cpu(library: Backend, kernel: str, variant: str) -> Operator:
    def loop(data: Data) -> Callable[[int], float]:
        *inputs, out = (buffer.array for buffer in data.buffers)
        return host.passes(kernel, variant, inputs, out, SCALAR)

    def bind(data: Data) -> Callable[[], Any]:
        return functools.partial(loop(data), 1)

    return Operator(library, bind, variant=variant, loop=loop, note=_LOOP_NOTE)


def _on_gpu(library: Backend, kernel: str, variant: on_gpu.Variant) -> Operator:
    def bind(data: Data) -> Callable[[], Any]:
        *inputs, out = map(library.adopt, data.buffers)
        return on_gpu.prepare(kernel, variant, inputs, out, SCALAR)

    return Operator(library, bind, variant=variant.name)


def _variants(
    library: Backend, kernel: str, size: int, dtype: str, device: Device
) -> list[Operator]:
    """List our kernel's variants, the usual one first."""
    if device.is_gpu:
        return [_on_gpu(library, kernel, variant) for variant in on_gpu.variants(kernel)]
    host.library(dtype)
    usual = host.usual_variant(kernel, _moved(kernel, size, dtype))
    return [
        _on_cpu(library, kernel, name) for name in dict.fromkeys([usual, *host.variants(kernel)])
    ]


def _ours(library: Backend, kernel: str, size: int, dtype: str, device: Device) -> Operator:
    variants = _variants(library, kernel, size, dtype, device)
    kept = tuned.kept(_key(kernel, size, dtype, device))
    return next((each for each in variants if each.variant == kept), variants[0])


def _keep(kernel: str, size: int, dtype: str, device: Device, variant: str) -> None:
    tuned.keep(_key(kernel, size, dtype, device), variant)


def _key(kernel: str, size: int, dtype: str, device: Device) -> str:
    """Make the key of a tuning choice, which holds for sizes within a factor of two."""
    model = gpu(device.ordinal).name if device.is_gpu else f"{cpu.cpu().name} {cpu.thread_count()}"
    return f"memory {(kernel, dtype, size.bit_length())} {model} {nvrtc.fingerprint('stream')}"


WORKLOAD = Workload(
    "memory",
    {
        "flopwatch": Implementation("flopwatch", _ours, variants=_variants, keep=_keep),
        "numpy": Implementation("numpy", _numpy),
        "cupy": Implementation("cupy", _cupy),
        "torch": Implementation("torch", _torch),
        "jax": Implementation("jax", _jax),
        "tensorflow": Implementation("tensorflow", _tensorflow),
        "jittor": Implementation("jittor", _jittor, default=False),
    },
    axes={
        "kernel": choices(INPUTS, _usual_kernels),
        "size": counts(lambda device, dtype: [streaming_bytes(device) // itemsize(dtype)]),
        "dtype": choices(C_TYPES, ["float32"]),
    },
    arrays=_arrays,
    work=lambda kernel, size, dtype: Work(bytes=_moved(kernel, size, dtype), precision=dtype),
    fill=_fill,
    checker=_checker,
    spare_memory=0.4,
)
