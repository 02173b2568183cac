"""Timing contenders against each other on one device, and filling in their results."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from flopwatch.checking.bounds import Judgement
from flopwatch.results.result import Result
from flopwatch.results.statistics import summarize
from flopwatch.results.ticks import with_ticks
from flopwatch.runner.sites import Flush, Site
from flopwatch.timing.cache import sets_to_rotate
from flopwatch.timing.cupti import CuptiWatch
from flopwatch.timing.rates import Work, add_rates
from flopwatch.timing.sampler import Budget, Turns, sample
from flopwatch.timing.subject import Stopwatch, Subject
from flopwatch.timing.sustain import sustain
from flopwatch.timing.symbols import demangled
from flopwatch.timing.telemetry import Recorder
from flopwatch.timing.threads import Crowding, Handover
from flopwatch.timing.warnings import Circumstances, add_warnings

_BEYOND_DOUBT = 4  # times a measured ceiling


@dataclass
class Entry:
    result: Result
    subject: Subject
    work: Work
    watch: Stopwatch | None = None
    """A stopwatch of its own, such as a native loop, in place of the site's."""


@dataclass(frozen=True)
class CachePlan:
    cache: str
    sets: int = 1
    """How many copies of the arguments the calls go round."""
    flush: bool = False

    @property
    def eviction(self) -> str | None:
        return None if self.cache == "warm" else "flush" if self.flush else "rotation"


def plan_cache(site: Site, cache: str | None, touched: int, held: int) -> CachePlan:
    """A set of arguments has `touched` bytes in use and takes `held`; 0 if it cannot be copied."""
    if (cache or site.default_cache) == "warm":
        return CachePlan("warm")
    sets = sets_to_rotate(touched, held, site.cache, site.free_memory() // 2)
    if sets:
        return CachePlan("cold", sets)
    return CachePlan("cold", flush=True) if site.can_flush else CachePlan("warm")


def record_check(result: Result, judgement: Judgement) -> None:
    """The result keeps the largest error that any check has found."""
    errors = [error for error in (result.error, judgement.error) if error is not None]
    result.error = judgement.error if judgement.fault else max(errors, default=None)
    if judgement.fault:
        result.fail(judgement.fault)
    elif judgement.doubt:
        result.warn("low-precision", judgement.doubt)


def time_entries(
    entries: Sequence[Entry],
    site: Site,
    plan: CachePlan,
    budget: Budget,
    *,
    sustain_for: float = 0,
    caller_matters: bool = True,
    on_turn: Callable[[Entry], None] = lambda _entry: None,
) -> None:
    """`on_turn` is told whose code is about to run."""
    on_cpu = site.label == "cpu"
    handover = Handover() if on_cpu and len(entries) > 1 else None
    limits = [site.limits(entry.work) for entry in entries]  # a CPU's may have to be measured
    crowding = Crowding() if on_cpu else None

    with (
        _flushed([entry.subject for entry in entries], site, plan) as subjects,
        site.watches(subjects, budget.seconds) as watched,
    ):
        watches = [e.watch or watch for e, (watch, _) in zip(entries, watched, strict=True)]
        recorder = Recorder(site.sensor) if site.sensor else None

        def before_turn(index: int) -> None:
            on_turn(entries[index])
            if handover:
                handover(index)
            if recorder:
                recorder.offer()

        sampled = sample(watches, budget, before_turn=before_turn)
        telemetry = recorder.finish(site.processes) if recorder else None
        crowded = crowding.share() if crowding else 0.0
        for index, entry in enumerate(entries):
            _fill(entry.result, sampled[index], watches[index], watched[index][1])
            if sustain_for:
                before_turn(index)
                own = watched[index][0]  # it traces even if the entry brings a stopwatch
                untraced = own.untraced if isinstance(own, CuptiWatch) else contextlib.nullcontext
                entry.result.sustained = sustain(
                    subjects[index],
                    watches[index],
                    sustain_for,
                    drain=site.drain,
                    sensor=site.sensor,
                    alive=lambda entry=entry: on_turn(entry),  # type: ignore[misc]
                    untraced=untraced,
                )

    for entry, watch, own_limits in zip(entries, watches, limits, strict=True):
        result = entry.result
        result.cache, result.eviction = plan.cache, plan.eviction
        result.device_uuid, result.telemetry = site.uuid, telemetry
        add_rates(result, entry.work, own_limits)
        if on_cpu and result.limit and 1 < result.limit["share"] < _BEYOND_DOUBT:
            site.doubt_limits()
            own_limits = site.limits(entry.work)
            add_rates(result, entry.work, own_limits)
        facts = Circumstances(
            own_limits,
            uncertainty=max(watch.uncertainty, site.least_uncertainty),
            timer_remedy=site.timer_remedy,
            crowding=crowded,
            top_clock=site.top_clock,
            caller_matters=caller_matters,
        )
        add_warnings(result, facts)


@contextlib.contextmanager
def _flushed(subjects: list[Subject], site: Site, plan: CachePlan) -> Iterator[list[Subject]]:
    def with_flush(subject: Subject, flush: Flush) -> Subject:
        def prepare(index: int) -> None:
            if subject.prepare:
                subject.prepare(index)
            flush()

        return dataclasses.replace(subject, prepare=prepare)

    if not plan.flush:
        yield subjects
        return
    with site.flusher() as flush:
        yield [with_flush(subject, flush) for subject in subjects]


def _fill(result: Result, turns: Turns, watch: Stopwatch, wall: float | None) -> None:
    seconds, interval = summarize(turns)
    result.seconds, result.repeats = seconds, [seconds]
    result.interval = with_ticks(interval, seconds, watch.timer)
    result.samples = [value for turn in turns for value in turn]
    result.turns = [median(turn) for turn in turns]
    result.timer, result.wall_seconds = watch.timer, wall or seconds
    if isinstance(watch, CuptiWatch):
        total = watch.kernel_ticks.total() or 1
        ranked = watch.kernel_ticks.most_common()
        result.kernels = [{"name": demangled(n), "share": ticks / total} for n, ticks in ranked]
