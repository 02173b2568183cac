"""A CPU's measured ceilings. No data sheet says what a given machine's cores and memory allow."""

import contextlib
import dataclasses
import datetime
import functools
import json
import platform
from collections.abc import Mapping, Sequence
from statistics import median

from flopwatch.checking.arrays import ArrayFactory
from flopwatch.devices.cpu import cpu, thread_count
from flopwatch.devices.device import CPU
from flopwatch.devices.limits import Limits, cpu_bounds, streaming_bytes
from flopwatch.errors import FlopwatchError
from flopwatch.kernels import native, nvrtc, store
from flopwatch.kernels.stream import C_TYPES, INPUTS, REDUCTIONS, host
from flopwatch.results.result import Result
from flopwatch.runner.worker import Heartbeat, Worker, WorkerSpec
from flopwatch.timing.threads import Contention
from flopwatch.timing.warnings import CONTENDED

_SLACK = 1.5  # turbo and neighbours move a CPU's ceilings
_PROBE_STEPS = 500_000
_ROUNDS = 3
_CLEAR_GAIN = 1.05
_latest: dict[int, Mapping[str, float]] = {}
"""The ceilings for each number of threads."""
_disturbed: dict[int, Mapping[str, float]] = {}
"""Those of a probe that shared the CPU. They may be too low, and are not stored."""


def cpu_limits(precision: str | None, *, disturbed: bool = False) -> Limits:
    """The measured ceilings, with hard bounds that hold even where none could be measured.

    With `disturbed`, those of a probe that shared the CPU will do if there are no others.
    """
    known = ceilings() or (_disturbed.get(thread_count(), {}) if disturbed else {})
    return dataclasses.replace(
        cpu_bounds(),
        arithmetic=known.get(precision or ""),
        bandwidth=known.get("memory"),
        slack=_SLACK,
    )


def ceilings() -> Mapping[str, float]:
    """FLOP/s for each dtype, and B/s as `memory`. They are measured again each week."""
    if (threads := thread_count()) not in _latest:
        stored = store.get("ceilings", _key(threads))
        _latest[threads] = json.loads(stored) if stored else _measured({}, threads)
    return _latest[threads]


@functools.cache
def measure_again(threads: int) -> None:
    """Probe once more in this process, since neighbours on a shared host can halve a probe."""
    _latest[threads] = _measured(ceilings(), threads)


def why_no_shares(results: Sequence[Result]) -> list[str]:
    """A remark, if CPU results that usually have a share of the limit have none."""
    on_cpu = [result for result in results if result.ok and result.device == CPU]
    due = [result for result in on_cpu if result.params.get("dtype") in C_TYPES]
    if not due or any(result.limit for result in due):
        return []
    if store.get("ceilings", _key(due[0].threads or thread_count())):
        return []
    return [
        "CPU results have no share of the limit: probing it needs a C compiler and an idle machine."
    ]


def build_probes() -> None:
    """Compile the probes ahead of their first use, if there is a compiler."""
    with contextlib.suppress(FlopwatchError):
        for dtype in C_TYPES:
            host.library(dtype)


def _key(threads: int) -> str:
    week = datetime.date.today().isocalendar()[:2]
    return f"{platform.node()} {cpu()} {threads} {week} {nvrtc.fingerprint('stream')}"


def _measured(known: Mapping[str, float], threads: int) -> Mapping[str, float]:
    """Probe, and keep the higher of each ceiling."""
    try:
        native.compiler()
        with Worker(WorkerSpec()) as worker:  # the probes' threads stay out of the caller's process
            measured, best_variants, disturbed = worker.call(_probe)
    except FlopwatchError:
        return known
    if known or not disturbed:  # too low a ceiling would make true rates look impossible
        known = {name: max(rate, known.get(name, 0)) for name, rate in measured.items()}
        store.put("ceilings", _key(threads), json.dumps(known).encode())
    else:
        _disturbed[threads] = measured
    for kernel, variant in () if disturbed else best_variants.items():
        host.keep_for_memory(kernel, variant)
    return known


def _probe(heartbeat: Heartbeat) -> tuple[dict[str, float], dict[str, str], bool]:
    """Measure the ceilings, the best variant of each memory kernel, and if others used the CPU.

    A ceiling is the best of many short tries: whatever else happens only slows one down.
    """
    libraries = {dtype: host.library(dtype) for dtype in C_TYPES}
    factory = ArrayFactory(CPU)
    size = streaming_bytes(CPU)
    a, b, out = (factory.empty((size // 4,), "float32").array for _ in range(3))
    for array in (a, b, out):
        host.passes("write", "cached", [], array, 1)(1)

    contention = Contention()
    measured = {
        dtype: max(library.probe_arithmetic(_PROBE_STEPS) for _ in range(60))
        for dtype, library in libraries.items()
    }
    fastest, chosen = 0.0, {}
    for kernel, inputs in INPUTS.items():
        heartbeat.again()
        moved = (inputs + (kernel not in REDUCTIONS)) * size
        runs = {
            variant: host.passes(kernel, variant, [a, b][:inputs], out, 1)
            for variant in host.variants_for_memory(kernel)
        }
        rounds = [{name: moved / run(1) for name, run in runs.items()} for _ in range(_ROUNDS)]
        fastest = max(fastest, *(rate for rates in rounds for rate in rates.values()))
        chosen[kernel] = clear_leader(rounds)
    return measured | {"memory": fastest}, chosen, contention.share() > CONTENDED


def clear_leader(rounds: list[dict[str, float]]) -> str:
    """Choose the first variant, unless another's rates are clearly higher over the rounds."""
    usual = next(iter(rounds[0]))
    gains = {name: median(rates[name] / rates[usual] for rates in rounds) for name in rounds[0]}
    best = max(gains, key=gains.__getitem__)
    return best if gains[best] > _CLEAR_GAIN else usual
