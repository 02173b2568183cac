"""Streaming through arrays. The rate counts the bytes read plus the bytes written."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psutil

from flopwatch.backends import all_backends
from flopwatch.backends._base import SCALAR, Stored
from flopwatch.checking.bench import Bench, itemsize
from flopwatch.checking.bounds import Judgement, wrong
from flopwatch.devices import cpu
from flopwatch.devices.gpu import gpu, gpu_index
from flopwatch.devices.nvml import nvml
from flopwatch.errors import UnavailableError
from flopwatch.kernels import choices, nvrtc
from flopwatch.kernels.stream import C_TYPES, INPUTS, REDUCTIONS, device, host
from flopwatch.workloads import _periodic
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
from flopwatch.workloads._user import is_user_function

_ANSWERS: dict[str, Callable[..., Any]] = {
    "copy": lambda a: a,
    "scale": lambda a: SCALAR * a,
    "add": lambda a, b: a + b,
    "triad": lambda a, b: a + SCALAR * b,
    "dot": lambda a, b: a * b,
    "read": lambda a: a,
}
_SUM_TOLERANCES = {"float32": 1e-3, "float64": 1e-11}  # libraries add in the arrays' own precision
_GPU_ARRAY_BYTES = 1_600_000_000
_LOOP_NOTE = "timed in a native loop, without the microseconds that a call from Python takes."


def default_array_bytes(where: str) -> int:
    """Well past the last cache, and halved until three arrays fit in free memory twice over."""
    index = gpu_index(where)
    if index is None:
        size = min(max(4 * cpu.cpu().last_cache, 2**27), 2**30, psutil.virtual_memory().total // 8)
        free = cpu.free_memory()
    else:
        size = _GPU_ARRAY_BYTES
        free = gpu(index).memory - (nvml().sensor(gpu(index).uuid).read().memory_used or 0) - 2**31
    while 6 * size > free and size > 2**24:
        size //= 2
    return size


class Memory(Workload):
    name = "memory"
    options = ("dtypes", "sizes", "kernels")
    spare_memory = 0.4

    def cases(self, options: Options, device: str) -> list[Params]:
        usual = ("read", "copy", "triad") if options.sizes and len(options.sizes) > 3 else INPUTS
        return [
            {"kernel": kernel, "size": size, "dtype": dtype}
            for dtype in pick(options.dtypes, "--dtype", C_TYPES, ["float32"])
            for kernel in pick(options.kernels, "--kernel", INPUTS, usual)
            for size in options.sizes or [default_array_bytes(device) // itemsize(dtype)]
        ]

    def backends(self, device: str) -> Sequence[str]:
        library = "numpy" if device == "cpu" else "cupy"
        return ("flopwatch", library, "torch", "jax", "tensorflow")

    def layouts(self, params: Params) -> tuple[list[Layout], list[Layout]]:
        array = Layout((params["size"],), params["dtype"])
        out = Layout((), params["dtype"]) if params["kernel"] in REDUCTIONS else array
        return [array] * INPUTS[params["kernel"]], [out]

    def fill(self, params: Params, data: Data, bench: Bench, seed: int) -> None:  # noqa: ARG002
        if bench.device == "cpu":
            try:
                for stored in (*data.inputs, *data.outputs):
                    host.touch_first(stored.array.reshape(-1))
            except UnavailableError:  # without a compiler, pages land where this thread is
                pass
        for position, stored in enumerate(data.inputs):
            _periodic.fill(stored, bench, seed + position)

    def count(self, params: Params) -> Count:
        arrays = INPUTS[params["kernel"]] + (params["kernel"] not in REDUCTIONS)
        return Count(None, arrays * params["size"] * itemsize(params["dtype"]), params["dtype"])

    def contender(self, backend: str, params: Params, device: str) -> Contender:
        if is_user_function(backend):
            raise UnavailableError("only gemm takes a function of your own; use flopwatch.race")
        library = all_backends()[backend]
        library.require(device)
        if backend == "flopwatch":
            own = self.variants(params, device)
            name = choices.kept(self._key(params, device))
            return next((contender for contender in own if contender.variant == name), own[0])
        function = library.stream(params["kernel"], params["dtype"], device)

        allocates = device == "cpu" and not library.writes_out

        def bind(data: Data) -> Callable[[], Any]:
            call = functools.partial(function, *map(library.adopt, (*data.inputs, *data.outputs)))
            return _holding_its_answer(call) if allocates else call

        return Contender(library, bind, returns_answer=not library.writes_out, primed=allocates)

    def variants(self, params: Params, device: str) -> list[Contender]:
        kernel = params["kernel"]
        if device != "cpu":
            return _gpu_contenders(kernel)
        host.library(params["dtype"])
        usual = host.usual_variant(kernel, int(self.count(params).bytes or 0))
        names = dict.fromkeys([usual, *host.variants(kernel)])
        return [_cpu_contender(kernel, name) for name in names]

    def keep(self, params: Params, device: str, variant: str) -> None:
        choices.keep(self._key(params, device), variant)

    def _key(self, params: Params, where: str) -> str:
        """A choice holds for sizes within a factor of two."""
        index = gpu_index(where)
        model = f"{cpu.cpu().name} {cpu.thread_count()}" if index is None else gpu(index).name
        case = params["kernel"], params["dtype"], params["size"].bit_length()
        return f"memory {case} {model} {nvrtc.fingerprint('stream')}"

    def judge(
        self, params: Params, data: Data, bench: Bench
    ) -> Callable[[Sequence[Stored]], Judgement]:
        kernel, size, dtype = params["kernel"], params["size"], params["dtype"]
        blocks = [
            next(_periodic.periods(stored.array, bench)).astype("float64") for stored in data.inputs
        ]
        if kernel == "write":
            block = bench.xp.full_like(
                next(_periodic.periods(data.outputs[0].array, bench)), SCALAR
            )
        else:
            block = _ANSWERS[kernel](*blocks)

        if kernel in REDUCTIONS:
            whole, rest = divmod(size, block.size)
            right = whole * float(block.sum()) + float(block[:rest].sum())
            allowed = _SUM_TOLERANCES[dtype] * max(abs(right), math.sqrt(size))
        else:
            # Only triad may round once or twice; its values stay under 16.
            block, allowed = (
                block.astype(dtype),
                16 * float(np.finfo(dtype).eps) * (kernel == "triad"),
            )

        def judge(answer: Sequence[Stored]) -> Judgement:
            array, shape = answer[0].array, data.outputs[0].array.shape
            if array.shape != shape or answer[0].dtype != dtype:
                found = f"{answer[0].dtype} {array.shape}"
                return wrong(f"it is {found}, not {dtype} {shape}")
            if kernel not in REDUCTIONS:
                return _periodic.judge(array, block, bench, allowed)
            if abs(float(array) - right) <= allowed:
                return Judgement(abs(float(array) / right - 1) if right else None)
            return wrong(f"the sum is {float(array):.7g}, not {right:.7g}")

        return judge


def _holding_its_answer(call: Callable[[], Any]) -> Callable[[], Any]:
    """Or the allocator would give every rotated set the same output, which would stay cached."""
    held: list[Any] = []

    def holding() -> Any:
        held.clear()
        held.append(call())
        return held[0]

    return holding


def _cpu_contender(kernel: str, variant: str) -> Contender:
    def loop(data: Data) -> Callable[[int], float]:
        inputs = [stored.array for stored in data.inputs]
        return host.passes(kernel, variant, inputs, data.outputs[0].array, SCALAR)

    def bind(data: Data) -> Callable[[], Any]:
        return functools.partial(loop(data), 1)

    return Contender(all_backends()["flopwatch"], bind, variant=variant, loop=loop, note=_LOOP_NOTE)


def _gpu_contenders(kernel: str) -> list[Contender]:
    library = all_backends()["flopwatch"]

    def bind(variant: device.Variant, data: Data) -> Callable[[], Any]:
        *inputs, out = map(library.adopt, (*data.inputs, *data.outputs))
        return device.prepare(kernel, variant, inputs, out, SCALAR)

    return [
        Contender(library, functools.partial(bind, v), variant=v.name)
        for v in device.variants(kernel)
    ]


WORKLOAD = Memory()
