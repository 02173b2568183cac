"""Timing implementations in turns on one device, and filling in their results."""

import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from statistics import median
from typing import NamedTuple

from flopwatch.checking.arguments import arrays_in
from flopwatch.devices.cpu import thread_count
from flopwatch.devices.limits import Limits
from flopwatch.devices.work import Work
from flopwatch.results.result import Result
from flopwatch.results.statistics import summarize
from flopwatch.results.ticks import record_old_tick, with_ticks
from flopwatch.runner import ceilings
from flopwatch.timing.cache import CachePlan, sets_to_rotate
from flopwatch.timing.cupti import CuptiWatch, demangled
from flopwatch.timing.device import QueuedWatch
from flopwatch.timing.rates import add_rates
from flopwatch.timing.sampler import Budget, Turns, sample
from flopwatch.timing.subject import Stopwatch, Subject, real_time
from flopwatch.timing.sustain import SpotChecks, WrongAnswerError, sustain
from flopwatch.timing.telemetry import Recorder
from flopwatch.timing.threads import Contention, Handover
from flopwatch.timing.timers import DeviceTimer, Flush
from flopwatch.timing.warnings import Conditions, add_warnings

_IMPOSSIBLE = 4  # times a measured ceiling: no bad moment explains that
_CHECKING_SHARE = {"cpu": 0.25, "cuda": 0.03}  # of a sustained load; a GPU's power must hold


class Entry(NamedTuple):
    """One implementation, ready to be timed."""

    result: Result
    subject: Subject
    work: Work
    watch: Stopwatch | None = None
    """A stopwatch of its own, such as a native loop, in place of the device's."""
    checked_call: Callable[[], str | None] | None = None
    """For a sustained load: makes one call, and says what is wrong with its answer."""
    check_turns: Callable[[Stopwatch, float], None] = lambda _watch, _seconds: None
    """Takes more turns with a stopwatch that has sampled for so long, and fails a wrong answer."""


class Plan(NamedTuple):
    timer: DeviceTimer
    cache: CachePlan
    budget: Budget
    sustain: float = 0
    """The seconds for which to hold each implementation under load afterwards."""
    warn_launch_bound: bool = True
    remedy: str | None = None
    """What to do about a call that is too short for the timer, if not the timer's own advice."""
    processes: int = 1
    """How many of the processes that hold the device are ours."""
    elsewhere: bool = False
    """Do other processes do the work? Then this one's wait for a core says nothing."""


def time_entries(
    entries: Mapping[str, Entry],
    plan: Plan,
    on_turn: Callable[[str | None], None] = lambda _name: None,
) -> None:
    """Time the entries in turns, and fill in their results.

    `on_turn` is told whose code is about to run, or None for ours.
    """
    names, rivals, timer = [*entries], [*entries.values()], plan.timer
    on_cpu = timer.device.is_cpu
    handover = Handover() if on_cpu and len(rivals) > 1 else None
    limits = [_limits(timer, entry.work) for entry in rivals]  # a CPU's may have to be measured
    contention = Contention() if on_cpu and not plan.elsewhere else None

    with (
        _flushed([entry.subject for entry in rivals], plan) as subjects,
        timer.stopwatches(subjects, plan.budget.seconds, lambda i: on_turn(names[i])) as own,
    ):
        watches = [entry.watch or watch for entry, watch in zip(rivals, own.watches, strict=True)]
        recorder = Recorder(timer.sensor) if timer.sensor else None

        def before_turn(index: int) -> None:
            on_turn(names[index])
            if handover:
                handover(index)
            if recorder:
                recorder.offer()

        start = real_time()
        sampled = sample(watches, plan.budget, before_turn=before_turn)
        timing = (real_time() - start) / len(rivals)
        queued = [watch for watch in watches if isinstance(watch, QueuedWatch)]
        if len({basis for watch in queued for basis in watch.bases}) > 1:
            # A call that waits for the GPU cannot be queued, so its rivals must not be either.
            for each in queued:
                each.stop_queueing()
            sampled = sample(watches, plan.budget, before_turn=before_turn)
        on_turn(None)
        telemetry = recorder.finish(plan.processes) if recorder else None
        contended = contention.share() if contention else 0.0
        for index, entry in enumerate(rivals):
            _add_times(entry.result, sampled[index], watches[index], own.wall_seconds[index])
            on_turn(names[index])
            entry.check_turns(watches[index], timing)
        # Only now, since the checks during a load leave arguments unrestored.
        for index in [i for i, entry in enumerate(rivals) if plan.sustain and entry.result.ok]:
            before_turn(index)
            alive = functools.partial(on_turn, names[index])
            _hold_under_load(rivals[index], watches[index], own.watches[index], plan, alive)
    on_turn(None)

    for (result, _, work, *_), watch, own_limits in zip(rivals, watches, limits, strict=True):
        if not result.ok:
            continue
        result.cache, result.eviction = plan.cache.cache, plan.cache.eviction
        result.device_uuid, result.telemetry = timer.uuid, telemetry
        if timer.coarse_clock and result.interval and result.seconds:
            record_old_tick(result)
            result.interval = with_ticks(
                (result.interval[0], result.interval[1]), result.seconds, result
            )
        add_rates(result, work, own_limits)
        if on_cpu and result.limit and 1 < result.limit["share"] < _IMPOSSIBLE:
            ceilings.measure_again(thread_count())
            own_limits = _limits(timer, work)
            add_rates(result, work, own_limits)
        facts = Conditions(
            own_limits,
            uncertainty=max(watch.uncertainty, timer.least_uncertainty),
            timer_remedy=plan.remedy or own.remedy,
            contention=contended,
            top_clock=timer.top_clock,
            warn_launch_bound=plan.warn_launch_bound,
        )
        add_warnings(result, facts)


def _hold_under_load(
    entry: Entry, watch: Stopwatch, tracing: Stopwatch, plan: Plan, alive: Callable[[], None]
) -> None:
    """Measure an entry under sustained load.

    `tracing` is the device's stopwatch, which traces even if the entry brings its own.
    """
    timer = plan.timer
    share = _CHECKING_SHARE[timer.device.type]
    try:
        entry.result.sustained = sustain(
            entry.subject,
            watch,
            plan.sustain,
            drain=timer.drain,
            sensor=timer.sensor,
            alive=alive,
            checks=SpotChecks(entry.checked_call, share) if entry.checked_call else None,
            untraced=getattr(tracing, "untraced", contextlib.nullcontext),
        )
    except WrongAnswerError as error:
        entry.result.fail(str(error))


timing_steps = [time_entries]
"""The pipeline calls the last. A gate's process adds one that takes turns with the other side."""


def with_rotating_answers(subject: Subject, timer: DeviceTimer) -> Subject:
    """Keep returned arrays alive while the inputs rotate, so that new ones are cold too.

    Otherwise the allocator would hand each call the buffer that the last one left in the cache.
    """
    if len(subject.calls) < 2:
        return subject
    if subject.prepare:
        subject.prepare(1)
    arrays = arrays_in(subject.calls[0]())
    size = sum(backend.footprint(array)[1] for backend, array in arrays)
    count = min(len(subject.calls), sets_to_rotate(size, size, timer.cache, 2**62) or 2**62)
    if count < 2 or not 0 < size * count < timer.free_memory() / 2:
        return subject
    # Clones make the allocator reserve the memory now, and not within a timed call.
    clones = ([backend.clone(array) for backend, array in arrays] for _ in range(count))
    kept: deque[object] = deque(clones, count - 1)

    def wait_and_keep(value: object) -> None:
        if subject.wait:
            subject.wait(value)
        kept.append(value)

    return dataclasses.replace(subject, wait=wait_and_keep)


def _limits(timer: DeviceTimer, work: Work) -> Limits:
    if timer.device.is_cpu and (work.flops or work.bytes):
        return ceilings.cpu_limits(work.precision)
    return timer.limits(work.precision)


@contextlib.contextmanager
def _flushed(subjects: list[Subject], plan: Plan) -> Iterator[list[Subject]]:
    def with_flush(subject: Subject, flush: Flush) -> Subject:
        def prepare(index: int) -> None:
            if subject.prepare:
                subject.prepare(index)
            flush()

        return dataclasses.replace(subject, prepare=prepare)

    if not plan.cache.flush:
        yield subjects
        return
    with plan.timer.flusher() as flush:
        yield [with_flush(subject, flush) for subject in subjects]


def _add_times(result: Result, turns: Turns, watch: Stopwatch, wall: float | None) -> None:
    seconds, interval = summarize(turns)
    result.seconds, result.repeats = seconds, [seconds]
    result.samples = [value for turn in turns for value in turn]
    result.turns = [median(turn) for turn in turns]
    result.timer, result.wall_seconds = watch.timer, wall or seconds
    result.interval = with_ticks(interval, seconds, result)
    if isinstance(watch, QueuedWatch):
        (result.basis,) = watch.bases
    if isinstance(watch, CuptiWatch):
        result.busy_seconds = median(watch.busy[-len(result.samples) :])
        total = watch.kernel_ticks.total() or 1
        ranked = watch.kernel_ticks.most_common()
        result.kernels = [{"name": demangled(n), "share": ticks / total} for n, ticks in ranked]
