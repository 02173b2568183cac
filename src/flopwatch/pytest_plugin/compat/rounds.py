"""Timing for `benchmark(...)`: rounds of a fixed number of calls, fed to our sampler."""

import contextlib
import itertools
import math
import sys
from collections.abc import Callable, Generator, Iterator
from statistics import NormalDist, fmean, stdev
from typing import Any

from flopwatch.backends import Wait
from flopwatch.collector import collector_paused
from flopwatch.devices.device import Device
from flopwatch.pytest_plugin.compat.settings import Settings
from flopwatch.results.result import Result
from flopwatch.runner.argument_harness import ArgumentHarness
from flopwatch.runner.arguments import make_checker
from flopwatch.runner.measure import POLICY
from flopwatch.runner.measurement import Entry, Plan
from flopwatch.runner.options import Options
from flopwatch.runner.pipeline import run_pipeline
from flopwatch.timing.host import BatchWatch, clock_step
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Clock, real_time
from flopwatch.timing.timers import timer_for

Call = Callable[[], Any]

_ROUND_SECONDS = 5e-4
_MOST_FORCED_TURNS = 32
_LONGEST_INTERRUPTION = 0.2
_STEP_PATIENCE = 0.05


@contextlib.contextmanager
def undisturbed(settings: Settings) -> Iterator[None]:
    """Remove coverage and profiler hooks for a while and, if asked, pause the garbage collector."""
    tracer, profiler = sys.gettrace(), sys.getprofile()
    with contextlib.ExitStack() as stack:
        if tracer:
            stack.callback(sys.settrace, tracer)
            sys.settrace(None)
        if callable(profiler):  # cProfile's is not, and could not be put back
            stack.callback(sys.setprofile, profiler)
            sys.setprofile(None)
        if settings.disable_gc:
            stack.enter_context(collector_paused())
        yield


def timer_label(settings: Settings) -> str:
    """Name the clock, so that times by different clocks are never compared silently."""
    return "host" if settings.timer is real_time.func else settings.timer_name


def timer_step(timer: Clock) -> float:
    """The least time that a clock can show."""
    if timer is real_time.func:
        return clock_step()
    steps: list[float] = []
    end, last = real_time() + _STEP_PATIENCE, timer()
    while len(steps) < 10 and real_time() < end:
        if (now := timer()) > last:
            steps.append(now - last)
        last = now
    return min(steps, default=clock_step())


def repeat(call: Call, wait: Wait | None, count: int) -> None:
    if wait is None:
        for _ in itertools.repeat(None, count):
            call()
    else:
        for _ in itertools.repeat(None, count):
            wait(call())


class RoundWatch:
    """A stopwatch whose every sample is one round of `iterations` calls."""

    def __init__(self, call: Call, wait: Wait | None, settings: Settings) -> None:
        self._call, self._wait, self.clock = call, wait, settings.timer
        self._step = timer_step(settings.timer)
        self.timer = timer_label(settings)
        self.calls = 0
        # Many rounds in little time need short rounds, and several of them in each turn.
        self._rounds_per_turn = math.ceil(settings.min_rounds / _MOST_FORCED_TURNS)
        self.fewest_turns = math.ceil(settings.min_rounds / self._rounds_per_turn)
        self.turn = min(BatchWatch.turn, settings.max_time / self.fewest_turns / 2)
        self.iterations = self._calibrate(
            max(
                min(_ROUND_SECONDS, settings.max_time / settings.min_rounds / 2),
                settings.min_time,
                min(self._step * settings.calibration_precision, settings.max_time),
            )
        )

    @property
    def uncertainty(self) -> float:
        return self._step / self.iterations

    def take(self, seconds: float) -> list[float]:
        samples: list[float] = []
        end = real_time() + seconds
        while len(samples) < self._rounds_per_turn or real_time() < end:
            start = self.clock()
            repeat(self._call, self._wait, self.iterations)
            samples.append(max(self.clock() - start, self._step) / self.iterations)
        self.calls += len(samples) * self.iterations
        return samples

    def _calibrate(self, seconds: float) -> int:
        """Enough calls to last this long. One interruption must not make a round look long."""
        count, long_rounds = 1, 0
        while True:
            start = real_time()
            repeat(self._call, self._wait, count)
            elapsed = max(real_time() - start, clock_step())
            if elapsed < seconds:
                count, long_rounds = min(math.ceil(1.1 * count * seconds / elapsed), 16 * count), 0
            elif (long_rounds := long_rounds + 1) == 3 or elapsed > seconds + _LONGEST_INTERRUPTION:
                return count


def sample_call(call: Call, name: str, settings: Settings) -> tuple[Result, int, Wait | None]:
    """The result, the calls in each of its samples, and how to wait for a call's work."""
    harness = _RoundHarness(call, name, settings)
    result = run_pipeline(harness, POLICY)[name]
    result.backend = "python"  # as for pytest-benchmark's own files, so that the cases match
    return result, harness.watch.iterations if harness.watch else 1, harness.probes[name].wait


class _RoundHarness(ArgumentHarness):
    """Samples a call as pytest-benchmark's settings ask: on a CPU, in rounds."""

    def __init__(self, call: Call, name: str, settings: Settings) -> None:
        options, results = Options(own_arguments=True), {name: Result(kind="function", name=name)}
        super().__init__({name: call}, results, make_checker((), None, options), options)
        self._settings = settings
        self.watch: RoundWatch | None = None

    def plans(self, names: list[str]) -> Generator[Plan, None, None]:
        settings, probe, result = self._settings, self.probes[names[0]], self.results[names[0]]
        device = Device(result.device)
        if settings.warmup:
            _warm_up(probe.function, probe.wait, device, settings)
        self.watch = RoundWatch(probe.function, probe.wait, settings) if device.is_cpu else None
        fewest = self.watch.fewest_turns if self.watch else settings.min_rounds
        seconds, end = settings.max_time, real_time() + settings.max_time
        use_all = settings.use_all_time and not settings.precision
        self.budget = Budget(max(seconds, 1e-6), fewest, least_seconds=seconds * use_all)
        yield from super().plans(names)
        if (left := end - real_time()) > seconds / 2 and not _precise(result.samples, settings):
            self.budget = Budget(left, fewest, least_seconds=left)
            yield from super().plans(names)

    def entry(self, name: str) -> Entry:
        return super().entry(name)._replace(watch=self.watch)


def _warm_up(call: Call, wait: Wait | None, device: Device, settings: Settings) -> None:
    timer, end = timer_for(device), real_time() + settings.max_time
    for _ in range(settings.warmup_iterations):
        repeat(call, wait, 1)
        timer.drain()
        if real_time() > end:
            return


def _precise(samples: list[float], settings: Settings) -> bool:
    """Whether the mean is known as well as `precision` and `confidence` ask."""
    if not (settings.precision and settings.confidence):
        return True
    reach = NormalDist().inv_cdf((1 + settings.confidence) / 2) / math.sqrt(len(samples))
    return len(samples) > 1 and reach * stdev(samples) <= settings.precision * fmean(samples)
