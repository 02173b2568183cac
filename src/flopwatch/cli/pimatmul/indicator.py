"""Thoth's PiMatmul indicator: its variables, its timing loop and its JSON."""

import contextlib
import functools
import importlib.metadata
import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from flopwatch.backends import _settings, all_backends
from flopwatch.backends._base import Backend, Buffer
from flopwatch.checking.arrays import ArrayFactory
from flopwatch.checking.product import ProductChecker
from flopwatch.collector import collector_paused
from flopwatch.devices.cpu import free_memory, thread_limits
from flopwatch.devices.device import CPU, Device
from flopwatch.devices.gpu import find_gpus
from flopwatch.errors import WRONG, FailedError, InputError, UnavailableError
from flopwatch.results.units import quantity
from flopwatch.runner.worker import Heartbeat, Worker, WorkerLostError, WorkerSpec
from flopwatch.timing.subject import Clock
from flopwatch.workloads import gemm

_DTYPES = ("float16", "float32", "float64", "int32")
_TORCH_DTYPES = (*_DTYPES, "int8", "uint8", "int16", "int64")


@dataclass(frozen=True)
class Settings:
    backend: str
    dtype: str
    device: str
    reps: int
    mini_batch: int | None
    """None in the PyTorch layout, where a repetition is one product."""
    matrix_size: int

    def operations(self, *, legacy: bool) -> int:
        """Count a repetition's operations. The original counts one product's multiplications."""
        n, products = self.matrix_size, self.mini_batch or 1
        return (1 if legacy else products) * n**3 + products * n**2 * (n - 1)


def read_settings(variables: Mapping[str, str], backend: str) -> Settings:
    able = sorted(gemm.WORKLOAD.implementations)
    if backend not in able:
        raise InputError(f"--backend: {backend!r} is unknown; choose from {', '.join(able)}.")

    def choice(name: str, default: str, allowed: tuple[str, ...]) -> str:
        text = variables.get(name, default)
        if text.strip() not in allowed:
            raise InputError(f"{name} is {text!r}; set it to one of {', '.join(allowed)}.")
        return text.strip()

    def number(name: str, default: int) -> int:
        text = variables.get(name, str(default))
        if not re.fullmatch(r"\+?[0-9]{1,9}", text.strip()) or not int(text):
            raise InputError(f"{name} is {text!r}; set it to a whole number from 1 to 999999999.")
        return int(text)

    torch = backend == "torch"
    return Settings(
        backend=backend,
        dtype=choice("MATMUL_DTYPE", "float32", _TORCH_DTYPES if torch else _DTYPES),
        device=choice("MATMUL_DEVICE", "cpu", ("cpu", "gpu")),
        reps=number("MATMUL_REPS", 2000 if torch else 50),
        mini_batch=None if torch else number("MATMUL_MINI_BATCH", 40),
        matrix_size=number("MATMUL_MATRIX_SIZE", 512),
    )


def run_indicator(settings: Settings, *, legacy: bool, timeout: float) -> dict[str, Any]:
    """Measure, and return the record. A worker keeps the libraries' output out of the JSON."""
    library = all_backends()[settings.backend]
    if not library.installed:
        raise InputError(
            f"{library.name} is not installed; {library.remedy}, or choose another --backend."
        )
    with Worker(WorkerSpec(max(timeout, library.patience), thread_limits())) as worker:
        try:
            seconds, fault, build = worker.call(_measure, settings)
        except WorkerLostError as loss:
            raise FailedError(f"{library.name} {loss}") from None
    if fault:
        raise FailedError(f"{library.name} gave a {fault}")
    return record(settings, seconds, build, legacy=legacy)


def record(
    settings: Settings, seconds: float, build: dict[str, Any] | None, *, legacy: bool
) -> dict[str, Any]:
    """Build the JSON record.

    `seconds` is a repetition's, and `build` is TensorFlow's build information.
    """
    parameters = {k: v for k, v in vars(settings).items() if k != "backend" and v is not None}
    builds: dict[str, Any] = {
        "tensorflow_aicoe_buildinfo": _aicoe_build() if settings.backend == "tensorflow" else None,
        "tensorflow_upstream_buildinfo": build,
    }
    torch = settings.backend == "torch"
    return {
        "component": "pytorch" if torch else settings.backend,
        "name": "PiMatmul",
        "@parameters": parameters,
        "@result": {
            "rate": settings.operations(legacy=legacy) / seconds / 1e9,
            "elapsed": seconds * 1e3,
        },
        **({"pytorch_buildinfo": None} if torch else builds),
        "operation_count": "legacy" if legacy else "correct",
    }


def _aicoe_build() -> Any:
    """Read the `build_info.json` that AICoE's wheels keep with their metadata."""
    for name in all_backends()["tensorflow"].distributions:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError, ValueError):
            text = importlib.metadata.distribution(name).read_text("build_info.json")
            return json.loads(text or "")
    return None


def median_repetition(
    settings: Settings,
    call: Callable[[], Any],
    finish: Callable[[Any], None],
    alive: Callable[[], None],
    now: Clock = time.perf_counter,
) -> float:
    """Time the repetitions, and return the median. Each ends with `finish`, which waits."""
    times = []
    with collector_paused():
        for _ in range(settings.reps):
            alive()
            start = now()
            for _ in range(settings.mini_batch or 1):
                value = call()
            finish(value)
            times.append(now() - start)
    return median(times)


def _measure(
    heartbeat: Heartbeat, settings: Settings
) -> tuple[float, str | None, dict[str, Any] | None]:
    """Return a repetition's seconds, any fault in the product, and TensorFlow's build."""
    n, dtype = settings.matrix_size, settings.dtype
    device = CPU if settings.device == "cpu" else Device.cuda(0)
    library = all_backends()[settings.backend]
    if (needed := (5 * np.dtype(dtype).itemsize + 8) * n**2) > free_memory():
        raise InputError(
            f"MATMUL_MATRIX_SIZE is {n}, which needs about {quantity(needed, 'B')} of memory; "
            "set it lower."
        )
    try:
        holder, product = _prepare(library, settings, device)
    except FailedError as error:
        return 0.0, str(error), None

    factory = ArrayFactory(CPU, heartbeat.again)
    a, b, out = (factory.empty((n, n), dtype) for _ in range(3))
    factory.randomize(a, 1)
    factory.randomize(b, 2)
    factory.poison(out)
    with _settings.applied(_settings.precision(library, dtype)):
        call = functools.partial(product, *(holder.upload(x.array, device) for x in (a, b, out)))
        value = call()
        if holder.device_of(value) != device:
            raise InputError(
                f"MATMUL_DEVICE is {settings.device}, but {library.name} multiplies {dtype} on "
                f"{holder.device_of(value)}; set another MATMUL_DTYPE."
            )
        if fault := _fault(factory, a, b, holder.to_host(value)):
            return 0.0, fault, None
        wait = holder.waiter(value) or (lambda _value: None)
        timed = functools.partial(median_repetition, settings, alive=heartbeat.again)
        if device.is_cpu:  # queued products could overlap, and would pile up their answers
            seconds = timed(lambda: wait(call()), lambda _value: None)
        else:
            drain = holder.synchronizer(device)
            seconds = timed(call, (lambda _value: drain()) if drain else wait)
    return seconds, None, library.build_info() if library.name == "tensorflow" else None


def _prepare(
    library: Backend, settings: Settings, device: Device
) -> tuple[Backend, Callable[[Any, Any, Any], Any]]:
    """The library whose arrays are used, and the product."""
    n, dtype = settings.matrix_size, settings.dtype
    arrays = "numpy" if device.is_cpu else "cupy"
    holder = all_backends()[arrays] if library.name == "flopwatch" else library
    try:
        if device.is_gpu and holder.name == "cupy" and (reason := find_gpus()[1]):
            raise UnavailableError(reason)
        library.require(device)
        holder.require(device)
    except UnavailableError as error:
        word, other = ("gpu", Device.cuda(0)) if device.is_cpu else ("cpu", CPU)
        hint = f" Or set it to {word}." if library.runs_on(other) else ""
        raise InputError(f"MATMUL_DEVICE is {settings.device}, but {error}.{hint}") from None
    try:
        # PyTorch's `mm` takes every integer type where it takes int32, and keeps the type.
        case = {"m": n, "n": n, "k": n, "op": "NN", "dtype": "int32" if "int" in dtype else dtype}
        product = gemm.WORKLOAD.build(library.name, case, device).function
        assert product
        return holder, product
    except UnavailableError:
        raise InputError(
            f"MATMUL_DTYPE is {dtype}, which {library.name} cannot multiply on the "
            f"{settings.device}; set it to float32, or choose another --backend."
        ) from None


def _fault(factory: ArrayFactory, a: Buffer, b: Buffer, product: np.ndarray) -> str | None:
    if "int" not in a.dtype:
        return ProductChecker(factory, a, b, a.dtype)(Buffer(product, a.dtype)).fault
    # Integers wrap, which keeps C x = A (B x) exact. With odd x, any one wrong element shows.
    x = (np.random.default_rng(0).integers(2**62, size=(len(product), 4)) | 1).astype(a.dtype)
    right = np.array_equal(product @ x, a.array @ (b.array @ x))
    return None if right else f"{WRONG}: the integer product is not exact"
