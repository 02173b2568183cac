"""A heat: one case on one device with all its contenders. This runs in a worker."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flopwatch.backends import all_backends, owner
from flopwatch.backends._base import Stored
from flopwatch.checking.bench import Bench, itemsize
from flopwatch.checking.bounds import Judgement
from flopwatch.devices.cpu import thread_count
from flopwatch.errors import UnavailableError, describe
from flopwatch.results.result import Result
from flopwatch.results.units import duration, quantity
from flopwatch.runner.ceilings import build_probes, ceilings
from flopwatch.runner.contest import CachePlan, Entry, plan_cache, record_check, time_entries
from flopwatch.runner.locate import waiter_for
from flopwatch.runner.sites import site_for
from flopwatch.runner.worker import Pulse
from flopwatch.timing.cache import rotation
from flopwatch.timing.host import BatchWatch
from flopwatch.timing.rates import Work
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Subject
from flopwatch.workloads import all_workloads
from flopwatch.workloads._base import Contender, Data, Params
from flopwatch.workloads._user import is_user_function, threads_kept

_CPU_BUDGET, _GPU_BUDGET, _TUNING_BUDGET = 0.5, 0.08, 0.02
_CHECKING_MEMORY = 2**30
_SEEDS = (1000, 2000)  # for the check before timing, and for the one after
_SURELY_QUICK = {"cpu": 2e8, "cuda": 1e12}  # operations that need no probe
_TELLING_PROBE = 0.2  # seconds; on a busy machine, even a tiny threaded call takes a tenth of that


@dataclass(frozen=True)
class Settings:
    cache: str | None = None
    budget: float | None = None
    sustain: float = 0
    autotune: bool = False
    longest_call: float = 5.0


@dataclass(frozen=True)
class Heat:
    workload: str
    params: Params
    device: str
    backends: tuple[str, ...]
    settings: Settings

    def blank(self, backend: str) -> Result:
        return Result(
            name=self.workload, backend=backend, device=self.device, params=dict(self.params)
        )


@dataclass
class _Runner:
    result: Result
    contender: Contender
    wait: Callable[[Any], None] | None = None


def warm_up(pulse: Pulse, heat: Heat) -> None:
    """Import and measure what only the first heat needs, where a short timeout does not apply."""
    workload = all_workloads()[heat.workload]
    building = threading.Thread(target=build_probes)
    if heat.device == "cpu":  # the compiler can use another core while the libraries load
        building.start()
    for backend in heat.backends:
        library = all_backends().get(backend)
        pulse(backend, library.patience if library else 0)
        with contextlib.suppress(Exception):  # the heat itself will meet and report it
            workload.contender(backend, heat.params, heat.device)
    pulse("")
    if heat.device == "cpu":
        building.join()
        ceilings(thread_count())


def run_heat(pulse: Pulse, heat: Heat) -> list[Result]:
    """A result for each backend, after one for each variant if it is tuned."""
    results = [heat.blank(backend) for backend in heat.backends]
    try:
        race = _Race(heat, pulse)
        race.require_memory()
    except UnavailableError as error:
        for result in results:
            result.skip(str(error))
        return results

    tuned = race.tune() if heat.settings.autotune and "flopwatch" in heat.backends else []
    on_cpu = heat.device == "cpu"
    default_budget = _CPU_BUDGET * min(1, 2 / len(results)) if on_cpu else _GPU_BUDGET
    race.run(race.enter(results), heat.settings.budget or default_budget, heat.settings.sustain)
    return tuned + results


class _Race:
    def __init__(self, heat: Heat, pulse: Pulse) -> None:
        self._heat, self._pulse = heat, pulse
        self._workload = all_workloads()[heat.workload]
        self._bench = Bench(heat.device, pulse.again)
        self._site = site_for(heat.device)
        inputs, outputs = self._workload.layouts(heat.params)
        self._bytes = sum(math.prod(shape) * itemsize(dtype) for shape, dtype in inputs + outputs)

    def require_memory(self) -> None:
        """Leave room for a contender's scratch or returned answer, and for the check."""
        needed = (1 + self._workload.spare_memory) * self._bytes
        needed += min(_CHECKING_MEMORY, 20 * self._bytes)
        free = self._site.free_memory()
        if self._bench.reusable_memory() > free / 4 or needed > free:
            self._bench.release_memory()
            free = self._site.free_memory()
        if needed > free:
            raise UnavailableError(
                f"it needs about {quantity(needed, 'B')} of memory and {quantity(free, 'B')} "
                "is free; use a smaller size"
            )

    @contextlib.contextmanager
    def _blaming(self, result: Result) -> Iterator[None]:
        """What goes wrong within is this contender's failure alone."""
        self._pulse(result.backend)
        try:
            yield
        except UnavailableError as error:
            result.skip(str(error))
        except (Exception, SystemExit) as error:  # noqa: BLE001
            self._charge(result, error)
        self._pulse("")

    def _charge(self, result: Result, error: BaseException) -> None:
        self._site.drain()  # a GPU that is beyond use raises here, which ends the worker
        out_of_memory = isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__
        result.fail(f"{'ran out of memory' if out_of_memory else 'raised'}: {describe(error)}")

    def enter(self, results: Sequence[Result]) -> list[_Runner]:
        heat, runners = self._heat, []
        for result in results:
            with self._blaming(result):
                contender = self._workload.contender(result.backend, heat.params, heat.device)
                self._refuse_if_absurd(result.backend)
                runners.append(_Runner(result, contender))
        return runners

    def tune(self) -> list[Result]:
        heat = self._heat
        try:
            self._workload.contender("flopwatch", heat.params, heat.device)
        except UnavailableError:
            return []
        runners = []
        for contender in self._workload.variants(heat.params, heat.device):
            result = heat.blank("flopwatch")
            result.params["variant"] = contender.variant
            runners.append(_Runner(result, contender))
        self.run(runners, _TUNING_BUDGET, 0)
        results = [runner.result for runner in runners]
        if timed := [result for result in results if result.ok]:
            best = min(timed, key=lambda result: result.seconds or 0)
            self._workload.keep(heat.params, heat.device, str(best.variant))
        return results

    def _refuse_if_absurd(self, backend: str) -> None:
        """Foresee one call's time from growing probes, until one is long enough to trust."""
        heat, workload = self._heat, self._workload
        flops = workload.count(heat.params).flops or 0
        if flops < _SURELY_QUICK[heat.device.partition(":")[0]]:
            return
        foreseen = 0.0
        for params in workload.smaller(heat.params):
            try:
                call = workload.contender(backend, params, heat.device).bind(self._make(params))
                seconds = min(self._time_once(call)[0] for _ in range(2))
            except Exception:  # noqa: BLE001
                return
            foreseen = seconds * flops / (workload.count(params).flops or 1)
            if foreseen <= heat.settings.longest_call or seconds > _TELLING_PROBE:
                break
        if foreseen > heat.settings.longest_call:
            raise UnavailableError(
                f"one call would take too long, about {duration(foreseen)} at "
                f"{quantity(flops / foreseen, 'FLOP/s')}; use a smaller size, or raise "
                "--longest-call"
            )

    def _make(self, params: Params) -> Data:
        inputs, outputs = (
            [self._bench.empty(*each) for each in part] for part in self._workload.layouts(params)
        )
        data = Data(inputs, outputs)
        self._workload.fill(params, data, self._bench, _SEEDS[0])
        return data

    def _fill(self, data: Data, seed: int) -> None:
        self._workload.fill(self._heat.params, data, self._bench, seed)

    def _time_once(self, call: Callable[[], Any]) -> tuple[float, Any]:
        self._site.drain()
        start = time.perf_counter()
        value = call()
        if owner(value) and (wait := waiter_for(value)):
            wait(value)
        self._site.drain()
        return time.perf_counter() - start, value

    def run(self, runners: list[_Runner], budget: float, sustain: float) -> None:
        if not runners:
            return
        heat, bench = self._heat, self._bench
        with contextlib.ExitStack() as stack:
            for library in {runner.contender.backend for runner in runners}:
                stack.enter_context(library.precision(heat.params.get("dtype", "")))
            data = self._make(heat.params)
            self._check(runners, data, _SEEDS[0])
            plan = plan_cache(
                self._site, self._workload.cache or heat.settings.cache, self._bytes, self._bytes
            )
            copies = (
                Data(*([*map(bench.copy, part)] for part in data)) for _ in range(plan.sets - 1)
            )
            self._time(runners, [data, *copies], plan, Budget(budget), sustain)
            self._fill(data, _SEEDS[1])
            self._check(runners, data, _SEEDS[1])

    def _check(self, runners: list[_Runner], data: Data, seed: int) -> None:
        bench = self._bench
        judge = functools.cache(lambda: self._workload.judge(self._heat.params, data, bench))
        checksums = [*map(bench.checksum, data.inputs)]
        for runner in runners:
            result, contender = runner.result, runner.contender
            if not result.ok:
                continue
            judge_answer = judge()
            for stored in data.outputs:
                bench.poison(stored)
            with self._blaming(result), self._keeping_threads(result.backend):
                seconds, value = self._time_once(contender.bind(data))
                result.first_call_seconds = result.first_call_seconds or seconds
                runner.wait = waiter_for(value) if owner(value) else None
                collect = self._returned if contender.returns_answer else contender.collect
                answer = collect(value) if collect else data.outputs
                judgement = judge_answer(answer)
                if judgement.fault and seed != _SEEDS[0]:
                    judgement = Judgement(
                        judgement.error, f"with new inputs after timing, {judgement.fault}"
                    )
                record_check(result, judgement)
            if checksums != [*map(bench.checksum, data.inputs)]:
                if result.ok:
                    result.fail("it wrote into its inputs; leave them as they are")
                self._fill(data, seed)

    def _keeping_threads(self, backend: str) -> contextlib.AbstractContextManager[None]:
        guarded = self._heat.device == "cpu" and is_user_function(backend)
        return threads_kept() if guarded else contextlib.nullcontext()

    def _returned(self, value: Any) -> list[Stored]:
        if isinstance(value, np.generic):
            value = np.asarray(value)
        library = owner(value)
        if library is None or library.device_of(value) != self._heat.device:
            kind = type(value).__name__
            raise TypeError(f"it returned a {kind}; return an array on {self._heat.device}")
        return [library.export(value)]

    def _prime(self, result: Result, calls: list[Callable[[], Any]]) -> None:
        with self._blaming(result):
            for call in calls:
                self._time_once(call)

    def _time(
        self,
        runners: list[_Runner],
        sets: list[Data],
        plan: CachePlan,
        budget: Budget,
        sustain: float,
    ) -> None:
        count, order = self._workload.count(self._heat.params), rotation(len(sets))
        entries = []
        for runner in runners:
            result, contender = runner.result, runner.contender
            result.variant, result.note = contender.variant, contender.note
            if result.ok:
                calls = [contender.bind(data) for data in sets]
                if contender.primed:
                    self._prime(result, calls)
                watch = None
                if contender.loop and plan.cache == "warm":
                    watch = BatchWatch(contender.loop(sets[0]))
                elif contender.loop:
                    result.note = None  # it speaks of the loop
                work = Work(
                    count.flops,
                    count.bytes,
                    contender.precision or count.precision,
                    count.amount,
                    contender.link,
                )
                subject = Subject(calls, order, runner.wait)
                entries.append(Entry(result, subject, work, watch))
                if self._heat.device == "cpu":
                    result.threads = thread_count()

        running: list[Entry] = []

        def on_turn(entry: Entry) -> None:
            running[:] = [entry]
            self._pulse(entry.result.backend)

        while entries := [entry for entry in entries if entry.result.ok]:
            running.clear()
            try:
                matters = self._workload.caller_matters
                time_entries(
                    entries,
                    self._site,
                    plan,
                    budget,
                    sustain_for=sustain,
                    caller_matters=matters,
                    on_turn=on_turn,
                )
            except (Exception, SystemExit) as error:
                if not running:
                    raise
                self._charge(running[0].result, error)
            else:
                break
        self._pulse("")
