"""The GPU stopwatches' logic, against a scripted GPU."""

import contextlib
import itertools
import types

import pytest

from flopwatch.devices.nvml import Reading
from flopwatch.devices.work import Work
from flopwatch.errors import FlopwatchError, UnavailableError
from flopwatch.results.result import Result
from flopwatch.runner.measurement import Entry, Plan, time_entries
from flopwatch.timing.cache import CachePlan
from flopwatch.timing.cupti import BLOCKING_KERNEL, Activity, CuptiWatch, Tracer, demangled
from flopwatch.timing.events import EventWatch
from flopwatch.timing.host import BatchWatch
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Subject
from flopwatch.timing.sustain import sustain
from flopwatch.timing.timers import DeviceTimer, Stopwatches

LAUNCH = 20_000  # ns of Python for each launch


class Gpu:
    """Streams, a blocking kernel and records, in nanoseconds."""

    tick = 1e-9

    def __init__(self):
        self.host, self.queue, self.records = 1, [], []
        self.deadline, self.expired, self.ends = None, False, {}
        self.tracing, self.ns_per_record, self.busy = True, 0, 0

    def now(self):
        return self.host * 1e-9

    def launch(self, length, stream=0, name="kernel"):
        self.host += LAUNCH
        self.queue.append((self.host, length, stream, name))

    def block(self, patience):
        self.records.append(Activity(self.host, self.host, BLOCKING_KERNEL))
        self.deadline, self.opened = self.host + patience * 1e9, None

    def unblock(self):
        if self.opened is None:
            self.expired, self.opened = self.host > self.deadline, min(self.host, self.deadline)

    def drain(self):
        if self.deadline is not None and self.opened is None:  # the caller waits for the GPU
            self.host = max(self.host, self.deadline + 1)
            self.unblock()
        for queued, length, stream, name in self.queue:
            start = max(queued, self.opened if self.deadline else 0, self.ends.get(stream, 0))
            self.ends[stream] = start + length
            self.busy += length
            if self.tracing:
                self.records.append(Activity(start, start + length, name))
        self.queue, self.host = [], max([self.host, *self.ends.values()]) + 1

    def gave_up(self):
        return self.expired

    def collect(self):
        found, self.records = sorted(self.records), []
        self.host += self.ns_per_record * len(found)
        return found

    @contextlib.contextmanager
    def paused(self):
        self.tracing = False
        yield
        self.tracing, self.host = True, self.host + 5 * 10**6

    def mark_end(self):
        pass

    def elapsed(self):
        return (max(self.ends.values()) - self.opened + 3000) * 1e-9

    def watch(self, call, **options):
        return CuptiWatch(Subject([call], **options), self, 1e-4, self, now=self.now)


@pytest.fixture
def gpu():
    return Gpu()


def test_launches_are_queued_so_that_pythons_delays_are_not_timed(gpu):
    watch = gpu.watch(lambda: [gpu.launch(2000) for _ in range(3)])
    assert watch.take(0) == pytest.approx([6e-6])


def test_every_stream_counts_and_kernels_keep_their_shares(gpu):
    watch = gpu.watch(lambda: (gpu.launch(2000), gpu.launch(8000, 1, "side")))
    assert watch.take(0) == pytest.approx([8e-6])
    assert watch.kernel_ticks == {"kernel": 2000, "side": 8000}


def test_a_call_that_waits_for_the_gpu_gets_the_union_of_its_work(gpu):
    watch = gpu.watch(lambda: (gpu.launch(2000), gpu.drain(), gpu.launch(3000)))
    assert watch.take(0) == pytest.approx([5e-6])
    assert not watch.queued


def test_one_hiccup_of_the_host_costs_only_that_sample(gpu):
    delays = iter([10**7])

    def call():
        gpu.launch(2000)
        gpu.host += next(delays, 0)
        gpu.launch(2000)

    watch = gpu.watch(call)
    assert watch.take(0) == pytest.approx([4e-6])
    assert watch.queued


def test_preparing_is_not_timed(gpu):
    watch = gpu.watch(lambda: gpu.launch(2000), prepare=lambda _: gpu.launch(50_000, name="flush"))
    samples = watch.take(1e-3)
    assert samples == pytest.approx([2e-6] * max(len(samples), 2))


def test_lost_records_and_idle_calls_are_errors_not_numbers(gpu):
    with pytest.raises(FlopwatchError, match="stopped giving the GPU work"):
        gpu.watch(lambda: None).take(0)
    with pytest.raises(FlopwatchError, match="lost records"):
        gpu.watch(lambda: gpu.records.clear()).take(0)


def test_events_take_off_their_overhead(gpu):
    watch = EventWatch(Subject([lambda: gpu.launch(10_000)]), gpu, 1e-4, 3e-6, now=gpu.now)
    assert watch.take(0) == pytest.approx([10e-6])


@pytest.mark.parametrize("ticks_per_ns", [1, 2.11])
def test_the_clock_is_checked_against_kernels_of_known_length(ticks_per_ns):
    tracer, records = Tracer(None), []
    tracer.collect = lambda: records
    tracer.calibrate(
        lambda s: records.append(Activity(0, round((s * 1e9 + 600) * ticks_per_ns), "spin"))
    )
    assert tracer.tick == pytest.approx(1e-9 / ticks_per_ns)
    with pytest.raises(UnavailableError):
        tracer.calibrate(lambda _: records.append(Activity(0, 5, "spin")))


@pytest.mark.parametrize(("seconds", "power"), [(4, pytest.approx(500)), (0.5, None)])
def test_sustained_rate_and_energy(gpu, seconds, power):
    """ml-energy/zeus#45: a short window gives no energy figure."""

    class Sensor:
        read, processes = staticmethod(Reading), staticmethod(lambda: 1)
        energy = staticmethod(lambda: 1 + 500 * gpu.now())

    subject = Subject([lambda: gpu.launch(10**6 if gpu.now() < 0.2 else 2 * 10**6)])
    watch = CuptiWatch(subject, gpu, 1e-3, gpu, now=gpu.now)
    held = sustain(
        subject, watch, seconds, drain=gpu.drain, sensor=Sensor, alive=lambda: None, now=gpu.now
    )
    assert (held["seconds"], held["power"]) == (pytest.approx(2e-3), power)
    assert held["energy_per_call"] == (pytest.approx(1.0, rel=0.02) if seconds > 2 else None)


def test_a_stall_at_the_end_of_the_first_half_leaves_the_second_whole(gpu):
    stalls = iter([4 * 10**8])

    class Sensor:
        processes, energy = staticmethod(lambda: 1), staticmethod(lambda: 1 + 500 * gpu.now())

        @staticmethod
        def read():
            gpu.host += next(stalls, 0) if gpu.now() > 0.95 else 0
            return Reading()

    subject = Subject([lambda: gpu.launch(2 * 10**6)])
    watch = CuptiWatch(subject, gpu, 1e-3, gpu, now=gpu.now)
    held = sustain(
        subject, watch, 2.2, drain=gpu.drain, sensor=Sensor, alive=lambda: None, now=gpu.now
    )
    assert held["energy_per_call"] == pytest.approx(1.0, rel=0.02)
    assert held["duration"] > 2.4


@pytest.mark.parametrize("length", [40_000, 200_000, 5 * 10**6])
def test_reading_records_does_not_rest_a_gpu_that_is_under_sustained_load(gpu, length):
    gpu.ns_per_record = 100_000
    sensor = types.SimpleNamespace(
        read=Reading, processes=lambda: 1, energy=lambda: 1 + 500 * gpu.busy * 1e-9
    )
    subject = Subject([lambda: gpu.launch(length)])
    watch = CuptiWatch(subject, gpu, 1e-2, gpu, now=gpu.now)
    options = {"drain": gpu.drain, "sensor": sensor, "alive": lambda: None, "now": gpu.now}
    held = sustain(subject, watch, 10, untraced=watch.untraced, **options)
    assert 0.94 * 500 < held["power"] <= 500
    assert held["seconds"] == pytest.approx(length * 1e-9)
    assert held["energy_per_call"] == pytest.approx(500 * length * 1e-9)
    assert held["duration"] < 10.3


def test_kernel_names_are_made_readable():
    symbol = "_ZN2at6native12_GLOBAL__N_17softmaxILi4EfEEvPT0_"
    assert demangled(symbol) == "at::native::softmax<4, float>(float*)"
    assert [demangled(name) for name in ("f", "memcpy", "_Z9")] == ["f", "memcpy", "_Z9"]
    kernels = [{"name": demangled(symbol), "share": 0.5}, {"name": "x" * 99, "share": 0.5}]
    shown = str(Result(name="mine", seconds=1.0, kernels=kernels))
    assert f"Kernels of mine: softmax<4, float>(float*) 50%, {'x' * 57}... 50%." in shown


@pytest.mark.parametrize("length", [1e-5, 0.005, 0.8])
def test_the_calls_of_a_hosts_loop_count_towards_energy(length):
    clock = types.SimpleNamespace(seconds=0.0)

    def loop(count=1):
        clock.seconds += count * length
        return count * length

    def now():
        return clock.seconds

    sensor = types.SimpleNamespace(
        read=Reading, processes=lambda: 1, energy=lambda: 1 + 100 * now()
    )
    options = {"drain": lambda: None, "sensor": sensor, "alive": lambda: None, "now": now}
    held = sustain(Subject([loop]), BatchWatch(loop, now=now), 2.2, **options)
    assert held["energy_per_call"] == pytest.approx(100 * length)


def test_calls_that_outlast_the_blocking_kernel_in_turn_do_not_count_as_idle(gpu):
    """The lead-in call is held each time, and the one that counts never is."""
    delays = itertools.cycle([0, 10**7])

    def call():
        gpu.launch(2000)
        gpu.host += next(delays)

    watch = CuptiWatch(Subject([call]), gpu, 1e-4, gpu, now=gpu.now, rivals=True)
    assert watch.take(0) == pytest.approx([2e-6])
    assert watch.bases == {"busy"}


def test_rivals_of_a_call_that_waits_are_put_on_its_basis(gpu):
    def chain():
        gpu.launch(2000)
        gpu.launch(2000, 1)

    class Timer(DeviceTimer):
        @contextlib.contextmanager
        def stopwatches(self, subjects, budget, before_calls):
            watches = [gpu.watch(subject.calls[0]) for subject in subjects]
            yield Stopwatches(watches, [None] * len(watches), "")

    def race(*calls):
        entries = {str(f): Entry(Result(name=""), Subject([f]), Work()) for f in calls}
        time_entries(entries, Plan(Timer(), CachePlan("warm"), Budget(1e-9, warm_up=False)))
        return [(e.result.basis, round(e.result.seconds * 1e9)) for e in entries.values()]

    assert race(chain) == [("span", 2000)]
    assert race(chain, lambda: (gpu.drain(), chain())) == [("busy", 4000)] * 2
