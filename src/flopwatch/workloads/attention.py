"""Scaled dot-product attention, for a whole prompt (prefill) or for one new token (decode).

Arrays are stored as a model's projections leave them: batch, sequence, heads, head size.
"""

import functools
import importlib.util
import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends._base import Backend
from flopwatch.backends.torch import SDPA_BACKENDS
from flopwatch.checking.arrays import PIECE, ArrayFactory, ArraySpec, Data, Specs
from flopwatch.checking.batched import batched_checker
from flopwatch.checking.host import Checker
from flopwatch.devices.cpu import free_memory
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import gpu
from flopwatch.devices.work import Work
from flopwatch.errors import UnavailableError
from flopwatch.results.units import quantity
from flopwatch.runner.axes import Case, call_by_name, choices, counts
from flopwatch.runner.workload import Function, Implementation, Operator, Workload

# ---- The problem


def _arrays(
    phase: str, batch: int, sequence: int, heads: int, kv_heads: int, head_size: int, dtype: str
) -> Specs:
    if heads % kv_heads:
        raise UnavailableError(
            f"kv_heads must divide heads, and {kv_heads} does not divide {heads}"
        )
    q = ArraySpec((batch, sequence if phase == "prefill" else 1, heads, head_size), dtype)
    kv = ArraySpec((batch, sequence, kv_heads, head_size), dtype)
    return [q, kv, kv], [q]


def _work(case: Case, sequence: int, dtype: str, mask: str = "none") -> Work:
    """The two products, of which a causal mask leaves half."""
    inputs, (out,) = call_by_name(_arrays, case)
    flops = (2 if mask == "causal" else 4) * math.prod(out.shape) * sequence
    return Work(flops, sum(spec.nbytes for spec in (*inputs, out)), dtype)


def _checker(data: Data, factory: ArrayFactory, dtype: str, mask: str = "none") -> Checker:
    def reference(q: Any, k: Any, v: Any) -> tuple[Any, Any]:
        """A row that averages few values is large, so each row has its own typical size."""
        xp, (items, queries, heads, head_size) = factory.xp, q.shape
        answer, typical = xp.empty(q.shape), xp.empty((items, queries, heads, 1))
        rows = max(1, PIECE // (items * k.shape[1]))
        for head, first in itertools.product(range(heads), range(0, queries, rows)):
            factory.alive()
            at, shared = np.s_[:, first : first + rows, head], head * k.shape[2] // heads
            weights = xp.exp(q[at] @ k[:, :, shared].swapaxes(1, 2) / math.sqrt(head_size))
            weights = xp.tril(weights, first) if mask == "causal" else weights
            weights /= weights.sum(2, keepdims=True)
            answer[at] = weights @ v[:, :, shared]
            typical[at] = xp.sqrt((weights * weights).sum(2, keepdims=True))
        return answer, typical

    return batched_checker(reference, data, factory, dtype, batched=3)


def _smaller(sequence: int) -> list[Case]:
    return [{"batch": 1, "sequence": cap} for cap in (128, 512, 2048) if cap < sequence]


# ---- The libraries


def _require_room_for_scores(case: Case, device: Device) -> None:
    """Skip a case that is too large for unfused attention.

    Unfused attention holds float32 copies of all scores, and of each head's keys and values.
    """
    batch, queries, heads, head_size = call_by_name(_arrays, case)[1][0].shape
    needed = 12 * batch * heads * case["sequence"] * (queries + head_size)
    if needed > (free_memory() if device.is_cpu else gpu(device.ordinal).memory) / 2:
        raise UnavailableError(
            f"unfused attention needs about {quantity(needed, 'B')}, which is over half of the "
            "memory; use a smaller batch or sequence"
        )


def _require_sdpa(torch: Any, backend: str, *operands: Any, **options: bool) -> None:
    """Skip what the back end refuses. PyTorch gives its reasons as warnings."""
    member = {"math": "MATH", "mem_efficient": "EFFICIENT_ATTENTION"}.get(backend)
    alone = getattr(torch.nn.attention.SDPBackend, member or f"{backend.upper()}_ATTENTION")
    try:
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            torch.nn.attention.sdpa_kernel(alone),
        ):
            torch._fused_sdp_choice(*operands, **options)
    except RuntimeError as error:
        said = (str(each.message).partition(" (Triggered")[0].strip() for each in caught)
        reasons = [text for text in said if not text.endswith(("runtime disabled.", "because:"))]
        raise UnavailableError(f"PyTorch says: {' '.join(reasons) or error}") from None


def _sdpa(backend: str, library: Backend, case: Case, device: Device) -> Operator:
    """PyTorch's function, with one of its back ends enabled."""
    torch, causal = library.lib, case.get("mask") == "causal"
    options = {"is_causal": causal, "enable_gqa": case["heads"] != case["kv_heads"]}
    attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, **options)
    if backend == "math":
        _require_room_for_scores(case, device)

    def bind(data: Data) -> Callable[[], Any]:
        for each in SDPA_BACKENDS:  # the pipeline keeps each implementation's settings apart
            getattr(torch.backends.cuda, f"enable_{each}_sdp")(each == backend)
        q, k, v = (library.adopt(buffer).transpose(1, 2) for buffer in data.inputs)
        _require_sdpa(torch, backend, q, k, v, **options)
        return lambda: attend(q, k, v).transpose(1, 2)

    return Operator(library, bind, returns_answer=True)


def _require_fused(name: str, case: Case, device: Device, largest_head: int) -> None:
    if gpu(device.ordinal).capability < (8, 0):
        raise UnavailableError(f"{name} needs a GPU of compute capability 8.0")
    if case["dtype"] == "float32":
        raise UnavailableError(f"{name} takes only float16 and bfloat16")
    if case["head_size"] % 8 or case["head_size"] > largest_head:
        raise UnavailableError(f"{name} takes head sizes up to {largest_head}, in steps of 8")


def _jax(backend: str, library: Backend, case: Case, device: Device) -> Function:
    if backend == "xla":
        _require_room_for_scores(case, device)
    else:
        hopper = gpu(device.ordinal).capability >= (9, 0)
        _require_fused("cuDNN", case, device, 256 if hopper else 128)
    options = {"is_causal": case.get("mask") == "causal", "implementation": backend}
    attend = library.lib.jit(functools.partial(library.lib.nn.dot_product_attention, **options))
    return lambda q, k, v, _out: attend(q, k, v)


def _has_flash_attn() -> bool:
    return bool(importlib.util.find_spec("flash_attn"))


def _flash_attn(library: Backend, case: Case, device: Device) -> Operator:
    try:
        attend = importlib.import_module("flash_attn").flash_attn_func
    except (ImportError, AttributeError) as error:
        raise UnavailableError(f"flash_attn does not load ({error}); install flash-attn") from None
    _require_fused("flash_attn", case, device, 256)
    causal = case.get("mask") == "causal"
    return Operator.of(
        library, lambda q, k, v, _out: attend(q, k, v, causal=causal), returns_answer=True
    )


def _usual_batch(phase: str, device: Device) -> list[int]:
    return [(1 if phase == "prefill" else 8) * (2 if device.is_gpu else 1)]


_GPU = ("cuda",)
WORKLOAD = Workload(
    "attention",
    {
        "torch-flash": Implementation("torch", functools.partial(_sdpa, "flash")),
        "torch-cudnn": Implementation("torch", functools.partial(_sdpa, "cudnn"), devices=_GPU),
        "torch-efficient": Implementation(
            "torch", functools.partial(_sdpa, "mem_efficient"), devices=_GPU
        ),
        "torch-math": Implementation("torch", functools.partial(_sdpa, "math")),
        "jax-xla": Implementation("jax", functools.partial(_jax, "xla")),
        "jax-cudnn": Implementation("jax", functools.partial(_jax, "cudnn"), devices=_GPU),
        "flash-attn": Implementation("torch", _flash_attn, devices=_GPU, default=_has_flash_attn),
    },
    axes={
        "phase": ["prefill", "decode"],
        # The one query of decode follows every key, so nothing is masked.
        "mask": choices(["causal", "none"], ["causal"], when=lambda phase: phase == "prefill"),
        "batch": counts(_usual_batch),
        "heads": counts(lambda device: [32 if device.is_gpu else 8]),
        "kv_heads": counts(lambda heads: [heads] if heads % 4 else [heads, heads // 4]),
        "head_size": counts(lambda device: [128 if device.is_gpu else 64]),
        "sequence": counts(lambda device: [1024, 4096] if device.is_gpu else [256, 1024]),
        "dtype": choices(
            ["float32", "float16", "bfloat16"],
            lambda device: ["bfloat16" if device.is_gpu else "float32"],
        ),
    },
    arrays=_arrays,
    work=_work,
    checker=_checker,
    baseline="torch-flash",
    checkup=False,
    spare_memory=3,  # the float64 reference
    smaller=_smaller,
)
