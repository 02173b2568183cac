"""The places where work is timed. Each knows its limits, its cache and its stopwatch."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from flopwatch.backends import loaded_backends
from flopwatch.devices import cpu, cuda
from flopwatch.devices.gpu import gpu, gpu_index
from flopwatch.devices.limits import Limits, cpu_bounds, gpu_limits
from flopwatch.devices.nvml import nvml
from flopwatch.errors import InputError, UnavailableError
from flopwatch.kernels.probes import probes
from flopwatch.runner.ceilings import cpu_limits, measure_again
from flopwatch.timing import cupti
from flopwatch.timing.cache import host_flush
from flopwatch.timing.device import caller_seconds
from flopwatch.timing.events import EventWatch
from flopwatch.timing.host import host_watch
from flopwatch.timing.rates import Work
from flopwatch.timing.subject import Stopwatch, Subject
from flopwatch.timing.telemetry import Source

Flush = Callable[[], None]
Watched = list[tuple[Stopwatch, float | None]]
"""For each subject, its stopwatch and, if that does not measure it, the time the caller waits."""

_ASSUMED_L2 = 128 * 2**20


class Site:
    """The CPU."""

    label = "cpu"
    default_cache = "warm"
    uuid: str | None = None
    sensor: Source | None = None
    top_clock: float | None = None
    timer_remedy = "Time more work in each call, or let calls be batched by leaving out inplace"
    least_uncertainty = 0.0
    can_flush = True
    processes = 1
    """How many of the processes that hold the device are ours."""
    fastest_stream = 4e11
    """A call that takes less time than its arguments would at this rate has not read them."""

    @property
    def cache(self) -> int:
        """The last cache's size."""
        return cpu.cpu().last_cache

    def limits(self, work: Work) -> Limits:
        return cpu_limits(work.precision) if work.flops or work.bytes else cpu_bounds()

    def doubt_limits(self) -> None:
        """A result has passed a ceiling, which may have been measured at a bad moment."""
        measure_again(cpu.thread_count())

    def free_memory(self) -> int:
        return cpu.free_memory()

    def drain(self) -> None:
        """Wait for everything that has been queued here."""

    def flusher(self) -> contextlib.AbstractContextManager[Flush]:
        return contextlib.nullcontext(host_flush(self.cache))

    @contextlib.contextmanager
    def watches(self, subjects: Sequence[Subject], budget: float) -> Iterator[Watched]:  # noqa: ARG002
        yield [(host_watch(subject), None) for subject in subjects]


class GpuSite(Site):
    """A GPU, timed by its own clock."""

    default_cache = "cold"

    def __init__(self, index: int) -> None:
        self._card, self._probes = gpu(index), probes(index)
        self.label, self.uuid, self.top_clock = self._card.label, self._card.uuid, self._card.clock
        self.fastest_stream = 2 * self._card.bandwidth
        self.sensor = nvml().sensor(self._card.uuid)

    @property
    def cache(self) -> int:
        return self._card.l2

    def limits(self, work: Work) -> Limits:
        return gpu_limits(self._card, work.precision)

    def free_memory(self) -> int:
        return cuda.free_memory(self._card.index)

    def drain(self) -> None:
        self._probes.drain()

    def flusher(self) -> contextlib.AbstractContextManager[Flush]:
        return self._probes.flusher()

    @contextlib.contextmanager
    def watches(self, subjects: Sequence[Subject], budget: float) -> Iterator[Watched]:
        gate = self._probes
        walls = [caller_seconds(subject, gate, min(budget / 10, 0.01)) for subject in subjects]
        pairs = list(zip(subjects, walls, strict=True))
        rivals = len(subjects) > 1
        with self._tracer(calibrated=True) as tracer:
            if tracer:
                yield [(cupti.CuptiWatch(s, gate, w, tracer, rivals=rivals), w) for s, w in pairs]
            else:
                overhead = self._event_overhead
                yield [(EventWatch(s, gate, w, overhead, rivals=rivals), w) for s, w in pairs]

    def is_used_by(self, call: Callable[[], object], seconds: float) -> bool:
        """Does this call, which waits for its work in about `seconds`, give this GPU any?"""
        gate = self._probes
        with self._tracer(calibrated=False) as tracer:
            if tracer:
                gate.close(0)
                call()
                gate.drain()
                if groups := cupti.after_each_gate(tracer.collect()):
                    return bool(groups[-1])
        # Without records: queue it behind the gate, and see if anything runs when that opens.
        watch = EventWatch(Subject([call]), gate, min(seconds, 0.05), 0.0)
        busy = min(watch.take(0))
        return not watch.queued or busy > self._idle_events + 1e-6

    @contextlib.contextmanager
    def _tracer(self, *, calibrated: bool) -> Iterator[cupti.Tracer | None]:
        def spin(seconds: float) -> None:
            self._probes.spin(seconds)
            self._probes.drain()

        with contextlib.ExitStack() as stack:
            try:
                if _chosen_timer() == "events":
                    raise UnavailableError("FLOPWATCH_TIMER asks for events")
                tracer = stack.enter_context(cupti.tracing())
                if calibrated:
                    tracer.calibrate(spin)
            except UnavailableError as error:
                stack.close()
                tracer, self.timer_remedy = None, f"CUPTI would be exact, but {error}"
            yield tracer

    def _events_around(self, call: Callable[[], object]) -> float:
        return median(EventWatch(Subject([call]), self._probes, 1e-4, 0.0).take(0.003))

    @functools.cached_property
    def _idle_events(self) -> float:
        return self._events_around(lambda: None)

    @functools.cached_property
    def _event_overhead(self) -> float:
        """What events add to a kernel that runs for 10 µs, beyond the 0.6 µs of any launch."""
        return self._events_around(lambda: self._probes.spin(10e-6)) - 10.6e-6


class WaitedSite(Site):
    """A GPU whose clock is out of reach: the host's clock, and the libraries' own waiting."""

    default_cache = "cold"
    least_uncertainty = 20e-6
    can_flush = False
    fastest_stream = 2e13

    def __init__(self, label: str, reason: str) -> None:
        self.label = label
        self.timer_remedy = f"The GPU's own clock would be exact, but {reason}"

    @property
    def cache(self) -> int:
        return _ASSUMED_L2

    def limits(self, work: Work) -> Limits:  # noqa: ARG002
        return Limits(None, None, _ASSUMED_L2)

    def free_memory(self) -> int:
        return 8 * _ASSUMED_L2

    @functools.cached_property
    def _waits(self) -> list[Callable[[], None]]:
        if (index := gpu_index(self.label)) in cuda.active_devices():
            return [functools.partial(cuda.synchronize, index)]
        return [*filter(None, (backend.synchronizer(self.label) for backend in loaded_backends()))]

    def drain(self) -> None:
        for wait in self._waits:
            wait()

    @contextlib.contextmanager
    def watches(self, subjects: Sequence[Subject], budget: float) -> Iterator[Watched]:  # noqa: ARG002
        def waited(subject: Subject) -> Subject:
            def wait(value: object) -> None:
                if subject.wait:
                    subject.wait(value)
                self.drain()

            def prepare(index: int) -> None:
                assert subject.prepare
                subject.prepare(index)
                self.drain()

            return dataclasses.replace(subject, wait=wait, prepare=subject.prepare and prepare)

        yield [(host_watch(waited(subject)), None) for subject in subjects]


def _chosen_timer() -> str:
    choice = os.environ.get("FLOPWATCH_TIMER", "")
    if choice not in {"", "events", "host"}:
        raise InputError(f"FLOPWATCH_TIMER is {choice!r}; set it to events or host, or unset it.")
    return choice


_gpu_site = functools.cache(GpuSite)


def site_for(device: str) -> Site:
    index = gpu_index(device)
    if index is None:
        return Site()
    if _chosen_timer() == "host":
        return WaitedSite(device, "FLOPWATCH_TIMER asks for the host's")
    try:
        return _gpu_site(index)
    except UnavailableError as error:
        return WaitedSite(device, str(error))
