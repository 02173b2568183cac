"""The harness for a workload whose arrays we allocate."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from flopwatch.backends import Wait, _settings, owner, waiter_for
from flopwatch.backends._base import Buffer
from flopwatch.checking.arrays import ArrayFactory, Data
from flopwatch.checking.bounds import wrong
from flopwatch.checking.guards import Guards
from flopwatch.checking.host import Checker
from flopwatch.devices.cpu import thread_count
from flopwatch.devices.device import Device
from flopwatch.errors import UnavailableError
from flopwatch.results.result import Result
from flopwatch.results.units import duration, quantity
from flopwatch.runner.axes import Case, call_by_name
from flopwatch.runner.harness import Call, Harness, Repeats
from flopwatch.runner.importing import is_user_function, threads_kept
from flopwatch.runner.measurement import Entry, Plan, with_rotating_answers
from flopwatch.runner.pipeline import Policy
from flopwatch.runner.worker import Heartbeat
from flopwatch.runner.workload import Operator, Workload
from flopwatch.timing.cache import rotation
from flopwatch.timing.host import BatchWatch
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Subject
from flopwatch.timing.timers import timer_for

T = TypeVar("T")
POLICY = Policy(fail_on_exception=True, fail_changed_inputs=True)
_SEED_STEP = 1000  # a workload adds each input's position to the seed
_CPU_BUDGET, _GPU_BUDGET = 0.5, 0.08
_CHECKING_MEMORY = 2**30
_SURELY_QUICK = {"cpu": 2e8, "cuda": 1e12}  # operations that need no prediction
_LONG_ENOUGH = 0.2  # seconds; on a busy machine, even a tiny threaded call takes a tenth of that


class Settings(NamedTuple):
    cache: str | None = None
    budget: Budget | None = None
    sustain: float = 0
    autotune: bool = False
    longest_call: float = 5.0
    """An implementation is skipped if one call is predicted to take longer."""


class ArrayHarness(Harness):
    """Calls a workload's implementations on arrays that it allocates.

    Raises `UnavailableError` if the device cannot hold the case.
    """

    def __init__(
        self,
        workload: Workload,
        case: Case,
        device: Device,
        results: dict[str, Result],
        settings: Settings,
        heartbeat: Heartbeat,
    ) -> None:
        super().__init__(results, heartbeat)
        self._workload, self._case, self._device = workload, case, device
        self._settings = settings
        self._factory, self._timer = ArrayFactory(device, heartbeat.again), timer_for(device)
        self._specs, self._work = self._ask(workload.arrays), self._ask(workload.work)
        self._bytes = sum(spec.nbytes for part in self._specs for spec in part)
        self._operators: dict[str, Operator] = {}
        self._waits: dict[str, Wait | None] = {}
        self._first_calls: dict[str, Callable[[], Any]] = {}
        self._calls: dict[str, Callable[[], Any]] = {}
        self._sets: list[Data] = []
        self._guards = Guards()
        self._checker: Checker | None = None
        self._right: Sequence[Buffer] = ()
        """A copy of the latest answer that passed under a sustained load."""
        self._require_memory()

    def _ask(self, function: Callable[..., T], case: Case | None = None, **more: Any) -> T:
        offered = {"device": self._device, "factory": self._factory, **more}
        return call_by_name(function, case or self._case, **offered)

    def _require_memory(self) -> None:
        """Leave room for an implementation's scratch or returned answer, and for the check."""
        needed = (1 + self._workload.spare_memory) * self._bytes
        needed += min(_CHECKING_MEMORY, 20 * self._bytes)
        free = self._timer.free_memory()
        if self._factory.reusable_memory() > free / 4 or needed > free:
            self._factory.release_memory()
            free = self._timer.free_memory()
        if needed > free:
            raise UnavailableError(
                f"it needs about {quantity(needed, 'B')} of memory and {quantity(free, 'B')} "
                "is free; use a smaller size"
            )

    def load(self, name: str) -> None:
        operator = self._operators[name] = self._workload.build(name, self._case, self._device)
        _settings.apply(_settings.precision(operator.library, self._case.get("dtype", "")))
        self.results[name].variant, flops = operator.variant, self._work.flops or 0
        with self._keeping_threads(name):
            seconds = self._predict(name) if flops >= _SURELY_QUICK[self._device.type] else 0
        if seconds > self._settings.longest_call:
            raise UnavailableError(
                f"one call would take too long, about {duration(seconds)} at "
                f"{quantity(flops / seconds, 'FLOP/s')}; use a smaller size, or raise "
                "--longest-call"
            )

    def _keeping_threads(self, name: str) -> contextlib.AbstractContextManager[None]:
        guarded = self._device.is_cpu and is_user_function(name)
        return threads_kept() if guarded else contextlib.nullcontext()

    def _predict(self, name: str) -> float:
        """Predict the time of one call from growing cases, until one is long enough to trust."""
        workload, predicted = self._workload, 0.0
        for changes in self._ask(workload.smaller) if workload.smaller else ():
            case = self._case | changes
            try:
                seconds = self._time_case(name, case)
            except Exception:  # noqa: BLE001
                # It may support only the real case, where an exception counts against it.
                self._timer.drain()
                return self._time_case(name, self._case)
            share = (self._ask(workload.work, case).flops or 1) / (self._work.flops or 1)
            predicted = seconds / share
            if predicted <= self._settings.longest_call or seconds > _LONG_ENOUGH:
                break
        return predicted

    def _time_case(self, name: str, case: Case) -> float:
        """The quicker of two calls, since the first may compile."""
        data = self._factory.allocate(self._ask(self._workload.arrays, case))
        self._ask(self._workload.fill, case, data=data, seed=_SEED_STEP)
        call = self._workload.build(name, case, self._device).bind(data)
        return min(self._time_once(call)[0] for _ in range(2))

    def _time_once(self, call: Callable[[], Any]) -> tuple[float, Any]:
        self._timer.drain()
        start = time.perf_counter()
        value = call()
        if owner(value) and (wait := waiter_for(value)):
            wait(value)
        self._timer.drain()
        return time.perf_counter() - start, value

    def fill(self, seed: int) -> bool:
        if seed > 1 and not any(map(is_user_function, self.results)):
            return False  # the libraries and our kernels keep no answers
        self._sets = self._sets[:1] or [self._allocate_first_set()]
        self._seed, data = _SEED_STEP * (seed + 1), self._sets[0]
        self._ask(self._workload.fill, data=data, seed=self._seed)
        self._checker = self._ask(self._workload.checker, data=data)
        self._checksums = [*map(self._factory.checksum, data.inputs)]
        return True

    def _allocate_first_set(self) -> Data:
        """Allocate the arrays that are checked.

        Only users' functions get guards, since copying places the pages near this thread.
        """
        inputs, outputs = self._factory.allocate(self._specs)
        if any(map(is_user_function, self.results)):
            outputs = [Buffer(self._guards.clone(array, "out"), dtype) for array, dtype in outputs]
        return Data(inputs, outputs)

    def repeats(self, name: str) -> Repeats | None:
        return Repeats(lambda _number: self.call(name).check()) if is_user_function(name) else None

    def call(self, name: str) -> Call:
        """Call once and check at once, since the next call overwrites the outputs."""
        operator, data = self._operators[name], self._sets[0]
        assert self._checker
        for buffer in data.outputs:
            self._factory.poison(buffer)
        self._guards.arm()
        try:
            with self._keeping_threads(name):
                seconds, value = self._time_once(operator.bind(data))
            self._waits[name] = waiter_for(value) if owner(value) else None
            breach = self._guards.breach()
            outcome = wrong(breach) if breach else self._checker(self._answer(operator, value))
        finally:
            if changed := self._checksums != [*map(self._factory.checksum, data.inputs)]:
                self._ask(self._workload.fill, data=data, seed=self._seed)
        if outcome.fault and self._seed != _SEED_STEP:
            outcome = outcome._replace(fault=f"with new inputs after timing, {outcome.fault}")
        return Call(seconds, lambda: outcome, changed)

    def checked_call(self, name: str) -> str | None:
        """An answer that equals one which has passed needs no more checking."""
        assert self._checker
        for buffer in self._sets[0].outputs:
            self._factory.poison(buffer)
        answer = self._answer(self._operators[name], self._time_once(self._first_calls[name])[1])
        if self._right and all(map(_equal, answer, self._right)):
            return None
        self._right, fault = (), self._checker(answer).fault
        if not fault and 3 * sum(array.nbytes for array, _ in answer) < self._timer.free_memory():
            self._right = [Buffer(array.copy("K"), dtype) for array, dtype in answer]
        return fault

    def _answer(self, operator: Operator, value: Any) -> Sequence[Buffer]:
        collect = self._returned if operator.returns_answer else operator.collect
        return collect(value) if collect else self._sets[0].outputs

    def _returned(self, value: Any) -> list[Buffer]:
        if isinstance(value, np.generic):
            value = np.asarray(value)
        library = owner(value)
        if library is None or library.device_of(value) != self._device:
            kind = type(value).__name__
            raise TypeError(f"it returned a {kind}; return an array on {self._device}")
        return [library.export(value)]

    def plans(self, names: list[str]) -> Generator[Plan, None, None]:  # noqa: ARG002
        workload, settings, first = self._workload, self._settings, self._sets[0]
        if not settings.sustain:
            self._checker = None  # its reference answer may be large
        cache = self._timer.plan_cache(workload.cache or settings.cache, self._bytes, self._bytes)
        self._sets += [self._factory.allocate(self._specs, first) for _ in range(cache.sets - 1)]
        self._warm, self._order = cache.cache == "warm", rotation(cache.sets)
        usual = _CPU_BUDGET * min(1, 2 / len(self.results)) if self._device.is_cpu else _GPU_BUDGET
        budget = settings.budget or Budget(usual)
        yield Plan(self._timer, cache, budget, settings.sustain, workload.warn_launch_bound)

    def review(self, name: str) -> None:
        """Measure the peak memory, if the operator allocates its answer in each call."""
        operator, result = self._operators[name], self.results[name]
        if operator.returns_answer and not operator.allocates:
            result.peak_memory = operator.library.peak_memory(self._calls[name], self._device)

    def entry(self, name: str) -> Entry:
        operator, result = self._operators[name], self.results[name]
        calls = [operator.bind(data) for data in self._sets]
        self._first_calls[name] = calls[0]
        self._calls[name] = calls[0]
        for call in calls if operator.allocates else ():
            self._time_once(call)
        watch = BatchWatch(operator.loop(self._sets[0])) if operator.loop and self._warm else None
        result.note = None if operator.loop and not watch else operator.note  # about the loop
        result.threads = thread_count() if self._device.is_cpu else None
        work = dataclasses.replace(self._work, precision=operator.precision or self._work.precision)
        subject = Subject(calls, self._order, self._waits[name])
        if operator.returns_answer and not operator.allocates:
            subject = with_rotating_answers(subject, self._timer)
        return Entry(result, subject, work, watch)


def _equal(one: Buffer, other: Buffer) -> bool:
    alike = (one.dtype, one.array.shape) == (other.dtype, other.array.shape)
    return alike and bool((one.array == other.array).all())
