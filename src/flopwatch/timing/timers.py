"""Each device's timer: its stopwatch, its cache, its limits, and how to wait for it."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from flopwatch.backends import loaded_backends
from flopwatch.devices import cpu, cuda
from flopwatch.devices.device import CPU, Device
from flopwatch.devices.gpu import Gpu, gpu
from flopwatch.devices.limits import Limits, cpu_bounds, gpu_limits
from flopwatch.devices.nvml import Sensor, nvml
from flopwatch.errors import InputError, UnavailableError
from flopwatch.kernels.probes import probes
from flopwatch.kernels.tensor_probe import tensor_rate
from flopwatch.timing import cupti
from flopwatch.timing.cache import CachePlan, host_flush, sets_to_rotate
from flopwatch.timing.device import caller_seconds
from flopwatch.timing.events import EventWatch
from flopwatch.timing.host import host_watch
from flopwatch.timing.subject import Stopwatch, Subject

Flush = Callable[[], None]

_ASSUMED_L2 = 128 * 2**20


class Stopwatches(NamedTuple):
    """A stopwatch for each subject."""

    watches: Sequence[Stopwatch]
    wall_seconds: Sequence[float | None]
    """What the caller waits for a call, where the stopwatch measures something else."""
    remedy: str
    """What to do about a call that is too short for them."""


class DeviceTimer:
    """Times the CPU. The timers of a GPU override what differs."""

    device = CPU
    default_cache = "warm"
    uuid: str | None = None
    sensor: Sensor | None = None
    top_clock: float | None = None
    remedy = "Time more work in each call, or let calls be batched by leaving out inplace"
    least_uncertainty = 0.0
    can_flush = True
    coarse_clock = False
    fastest_stream = 4e11
    """In B/s. A call that is faster than this has not read all of its arguments."""

    def __init__(self) -> None:
        self.cache = cpu.cpu().last_cache
        """The last cache's size."""

    def limits(self, precision: str | None) -> Limits:  # noqa: ARG002
        """The limits that are known without measuring."""
        return cpu_bounds()

    def free_memory(self) -> int:
        return cpu.free_memory()

    def drain(self) -> None:
        """Wait for everything that has been queued on the device."""

    def plan_cache(self, cache: str | None, touched: int = 0, held: int = 0) -> CachePlan:
        """Choose how to get a warm or a cold cache.

        A call uses `touched` bytes of a set of arguments, and a copy takes `held` bytes. Leave
        them out if the arguments cannot be copied.
        """
        if (cache or self.default_cache) == "warm":
            return CachePlan("warm")
        if sets := sets_to_rotate(touched, held, self.cache, self.free_memory() // 2):
            return CachePlan("cold", sets)
        return CachePlan("cold", flush=True) if self.can_flush else CachePlan("warm")

    def flusher(self) -> contextlib.AbstractContextManager[Flush]:
        return contextlib.nullcontext(host_flush(self.cache))

    @contextlib.contextmanager
    def stopwatches(
        self,
        subjects: Sequence[Subject],
        budget: float,  # noqa: ARG002
        before_calls: Callable[[int], None],  # noqa: ARG002
    ) -> Iterator[Stopwatches]:
        """Make a stopwatch for each subject.

        `before_calls` is told of a subject that must be called to set up its stopwatch.
        """
        watches = [host_watch(self._waited(subject)) for subject in subjects]
        yield Stopwatches(watches, [None] * len(subjects), self.remedy)

    def _waited(self, subject: Subject) -> Subject:
        return subject


class CardTimer(DeviceTimer):
    """The base of a GPU's timers. Without CUDA's bindings, the card's properties are assumed."""

    default_cache = "cold"
    fastest_stream = 2e13
    cache = _ASSUMED_L2

    def __init__(self, device: Device) -> None:
        self.device = device
        self._card: Gpu | None = None
        with contextlib.suppress(UnavailableError):
            card = self._card = gpu(device.ordinal)
            self.uuid, self.top_clock, self.cache = card.uuid, card.clock, card.l2
            self.fastest_stream = 2 * card.bandwidth or self.fastest_stream
            self.sensor = nvml().sensor(card.uuid)

    def limits(self, precision: str | None) -> Limits:
        if not (card := self._card):
            return Limits(None, None, _ASSUMED_L2)
        probe = functools.partial(tensor_rate, card.index)
        return gpu_limits(card, precision, nvml().sensor(card.uuid).top_clock(), probe)

    def free_memory(self) -> int:
        return cuda.free_memory(self._card.index) if self._card else 8 * _ASSUMED_L2


class GpuTimer(CardTimer):
    """Times a GPU by its own clock: through CUPTI, or else with CUDA events."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._probes = probes(device.ordinal)
        self.coarse_clock = gpu(device.ordinal).capability < (9, 0)

    def drain(self) -> None:
        self._probes.drain()

    def flusher(self) -> contextlib.AbstractContextManager[Flush]:
        return self._probes.flusher()

    @contextlib.contextmanager
    def stopwatches(
        self, subjects: Sequence[Subject], budget: float, before_calls: Callable[[int], None]
    ) -> Iterator[Stopwatches]:
        blocker, walls, rivals = self._probes, [], len(subjects) > 1
        for index, subject in enumerate(subjects):
            before_calls(index)
            walls.append(caller_seconds(subject, blocker, min(budget / 10, 0.01)))
        pairs = list(zip(subjects, walls, strict=True))
        with self._tracer(calibrated=True) as tracer:
            if isinstance(tracer, str):
                overhead = self._event_overhead
                timed = [EventWatch(s, blocker, w, overhead, rivals=rivals) for s, w in pairs]
                yield Stopwatches(timed, walls, f"CUPTI would be exact, but {tracer}")
            else:
                traced = [cupti.CuptiWatch(s, blocker, w, tracer, rivals=rivals) for s, w in pairs]
                yield Stopwatches(traced, walls, self.remedy)

    def is_used_by(self, call: Callable[[], object], seconds: float) -> bool:
        """Does a call, which takes about `seconds` with its wait, give this GPU any work?"""
        blocker = self._probes
        with self._tracer(calibrated=False) as tracer:
            if not isinstance(tracer, str):
                blocker.block(0)
                call()
                blocker.drain()
                if groups := cupti.after_each_blocking_kernel(tracer.collect()):
                    return bool(groups[-1])
        # Without records: block the GPU, queue the call, and see if anything runs afterwards.
        watch = EventWatch(Subject([call]), blocker, min(seconds, 0.05), 0.0)
        busy = min(watch.take(0))
        return not watch.queued or busy > self._idle_events + 1e-6

    @contextlib.contextmanager
    def _tracer(self, *, calibrated: bool) -> Iterator[cupti.Tracer | str]:
        """Start CUPTI, or give the reason why it cannot be used."""

        def spin(seconds: float) -> None:
            self._probes.spin(seconds)
            self._probes.drain()

        with contextlib.ExitStack() as stack:
            outcome: cupti.Tracer | str
            try:
                if _chosen_timer() == "events":
                    raise UnavailableError("FLOPWATCH_TIMER asks for events")
                outcome = tracer = stack.enter_context(cupti.tracing())
                if calibrated:
                    tracer.calibrate(spin)
            except UnavailableError as error:
                stack.close()
                outcome = str(error)
            yield outcome

    def _events_around(self, call: Callable[[], object]) -> float:
        return median(EventWatch(Subject([call]), self._probes, 1e-4, 0.0).take(0.003))

    @functools.cached_property
    def _idle_events(self) -> float:
        return self._events_around(lambda: None)

    @functools.cached_property
    def _event_overhead(self) -> float:
        """What events add to a kernel that runs for 10 µs, beyond the 0.6 µs of any launch."""
        return self._events_around(lambda: self._probes.spin(10e-6)) - 10.6e-6


class SyncTimer(CardTimer):
    """Times a GPU whose clock cannot be read, by synchronising and reading the host's."""

    least_uncertainty = 20e-6
    can_flush = False

    def __init__(self, device: Device, reason: str) -> None:
        super().__init__(device)
        self.remedy = f"The GPU's own clock would be exact, but {reason}"

    @functools.cached_property
    def _waits(self) -> list[Callable[[], None]]:
        if self.device.ordinal in cuda.active_devices():
            return [functools.partial(cuda.synchronize, self.device.ordinal)]
        return [*filter(None, (backend.synchronizer(self.device) for backend in loaded_backends()))]

    def drain(self) -> None:
        for wait in self._waits:
            wait()

    def _waited(self, subject: Subject) -> Subject:
        def wait(value: object) -> None:
            if subject.wait:
                subject.wait(value)
            self.drain()

        def prepare(index: int) -> None:
            assert subject.prepare
            subject.prepare(index)
            self.drain()

        return dataclasses.replace(subject, wait=wait, prepare=subject.prepare and prepare)


def _chosen_timer() -> str:
    choice = os.environ.get("FLOPWATCH_TIMER", "")
    if choice not in {"", "events", "host"}:
        raise InputError(f"FLOPWATCH_TIMER is {choice!r}; set it to events or host, or unset it.")
    return choice


_gpu_timer = functools.cache(GpuTimer)


def timer_for(device: Device) -> DeviceTimer:
    if device.is_cpu:
        return DeviceTimer()
    if _chosen_timer() == "host":
        return SyncTimer(device, "FLOPWATCH_TIMER asks for the host's")
    try:
        return _gpu_timer(device)
    except UnavailableError as error:
        return SyncTimer(device, str(error))
