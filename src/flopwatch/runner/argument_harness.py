"""The harness for users' functions on users' arguments."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any

from flopwatch.backends import waiter_for
from flopwatch.checking.arguments import Arguments
from flopwatch.checking.bounds import CheckResult
from flopwatch.checking.reference import ReferenceChecker
from flopwatch.devices.device import Device
from flopwatch.devices.work import Work
from flopwatch.results.cases import is_benchmark
from flopwatch.results.result import Result
from flopwatch.results.units import duration
from flopwatch.runner import counting
from flopwatch.runner.arguments import as_timed, make_arguments
from flopwatch.runner.diagnostics import StateWatch, cached_answer
from flopwatch.runner.harness import Call, Harness, Repeats
from flopwatch.runner.machine import current_machine
from flopwatch.runner.measurement import Entry, Plan, with_rotating_answers
from flopwatch.runner.options import Count, Function, Options
from flopwatch.runner.probe import CallProbe, Ready
from flopwatch.runner.repeating import check_turns
from flopwatch.runner.worker import Heartbeat
from flopwatch.timing.cache import rotation
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Stopwatch, Subject, real_time
from flopwatch.timing.threads import PythonThreads
from flopwatch.timing.timers import timer_for

_SLOW_RESTORE = 50  # times a call's length
_SHORT = 5e-4  # seconds; a longer call refills the caches in a small part of its time
_QUICK = 0.1  # seconds; a slower call is not repeated just to learn more about it
_LOOK_UP = 1e-4  # seconds; a slower call does more than look its answer up
_OTHER_THREAD = (
    "Another thread was still working after the call had returned, and that work is not in this "
    "time. Wait for it within the function."
)
_UNWAITED_JAX = (
    "JAX was still working after the call, whose result it does not return, so there was nothing "
    "to wait for. Return the result."
)


class ArgumentHarness(Harness):
    """Calls users' functions on users' arguments.

    Finds each function's device and library from its first call, and sets them in its result.
    """

    def __init__(
        self,
        functions: Mapping[str, Function],
        results: dict[str, Result],
        checker: ReferenceChecker,
        options: Options,
        *,
        budget: Budget | None = None,
        heartbeat: Heartbeat | None = None,
        shared_gpus: Sequence[int] = (),
        sustain: float = 0,
    ) -> None:
        """`shared_gpus` are held by the process that waits for this one, too."""
        super().__init__(results, heartbeat or Heartbeat())
        self._checker, self._options, self._shared_gpus = checker, options, shared_gpus
        self._working = checker.working
        self.budget, self._sustain = budget or options.sampling, sustain
        self.probes = {
            name: CallProbe(
                as_timed(function, options), self.heartbeat.again, strict=not options.own_arguments
            )
            for name, function in functions.items()
        }
        checker.calls.alive = self.heartbeat.again
        self._threads = PythonThreads()
        self._states: dict[str, StateWatch] = {}
        self._uncounted: list[str] = []
        self._sets: list[Arguments] = []
        self._restorers: list[Callable[[], None]] = []

    def fill(self, seed: int) -> bool:
        self._first_round = not seed
        return self._checker.start_round(seed)

    def call(self, name: str) -> Call:
        probe = self.probes[name]

        def watched(arguments: Arguments) -> Any:
            watch = self._states[name] = StateWatch(probe.function, arguments)
            value = probe(arguments)
            watch.after_first_call(arguments)
            return value

        first = probe.first_cpu_seconds is None and not self._options.fresh
        changed = self._checker.call(name, watched if first else probe)
        return Call(probe.seconds, functools.partial(self._check, name), changed)

    def checked_call(self, name: str) -> str | None:
        self._checker.call(name, self.probes[name])
        return self._checker.check(name, self.probes[name]).fault

    def repeats(self, name: str) -> Repeats | None:
        check = self._checker.further_calls(name, self.probes[name])
        return Repeats(check, self._is_thorough(name))

    def variations(self) -> Iterator[Callable[[str], CheckResult]]:
        for check in self._checker.variations():
            yield functools.partial(self._check_variation, check)

    def _check_variation(
        self, check: Callable[[str, CallProbe], CheckResult], name: str
    ) -> CheckResult:
        return check(name, self.probes[name]) if self._is_thorough(name) else CheckResult(None)

    def _is_thorough(self, name: str) -> bool:  # noqa: ARG002
        return self._options.thorough

    def _ready(self, name: str) -> Ready:
        """Make a function that undoes or renews the arguments, and gives the next call."""
        function, options = self.probes[name].function, self._options
        working = self._working.arguments
        restore = self._working.restorer(working)

        def ready() -> Callable[[], Any]:
            if options.fresh:
                arguments = make_arguments((), working.kwargs, options, 0)
                if wait := waiter_for([*arguments.args]):  # JAX may still be making them
                    wait([*arguments.args])
                return arguments.bind(function)
            if restore:
                restore()
            return working.bind(function)

        return ready

    def _check(self, name: str) -> CheckResult:
        probe, result = self.probes[name], self.results[name]
        outcome = self._checker.check(name, probe)
        if not self._first_round:
            return outcome
        ready, warnings = self._ready(name), probe.warnings
        with self._working.restoring_containers():
            if probe.seconds < _QUICK and self._threads.outlast(probe.awaiting(ready)):
                warnings = {"unwaited": _OTHER_THREAD} | warnings
            device = probe.device(ready)
            if device.is_cpu and probe.leaves_jax_running(ready):
                warnings = {"unwaited": _UNWAITED_JAX} | warnings
        outcome = outcome._replace(warnings={**outcome.warnings, **warnings})
        library = probe.library(device)
        result.device = str(device)
        if not is_benchmark(result):  # whose backend is the implementation
            result.backend = library.name if library else "python"
        result.machine = current_machine()
        return outcome

    def plans(self, names: list[str]) -> Generator[Plan, None, None]:
        results = [self.results[name] for name in names]
        device = Device(results[0].device)
        timer, cache = timer_for(device), self._options.cache
        touched, held = self._rotatable_bytes(names, device)
        touched = min(touched, int(self._work.bytes or touched))
        rotating = timer.plan_cache(cache, touched, held)
        processes = 1 + (device.is_gpu and device.ordinal in self._shared_gpus)
        self._restore_seconds: list[float] = []

        for eviction in [rotating] * (rotating.sets > 1) + [timer.plan_cache(cache)]:
            self._copy_arguments(eviction.sets)
            with self._working.restoring_containers():
                yield Plan(timer, eviction, self.budget, self._sustain, processes=processes)
            # Rotation cannot evict inputs that are read sparsely, as in a look-up; flush instead.
            quickest = min((result.seconds or 0 for result in results if result.ok), default=None)
            if quickest is None or quickest * timer.fastest_stream >= touched:
                break
        self._sets, self._restorers = [], []

    @functools.cached_property
    def _work(self) -> Work:
        """One count for all, from the baseline. Without one, the reference gives the arithmetic."""
        options, left = self._options, {n: r for n, r in self.results.items() if r.ok}
        baseline = next((name for name, result in left.items() if name == result.baseline), None)
        ready, working = self._ready(baseline or next(iter(left))), self._working.arguments

        def flops() -> float:
            if not (baseline or options.reference) and any(r.baseline for r in left.values()):
                raise counting.UncountedError("the baseline did not run")
            if baseline or not options.reference:
                return counting.arithmetic(ready())
            private = make_arguments((), working.kwargs, options, 0) if options.setup else working
            call = private.clone().bind(as_timed(options.reference, options))
            return counting.arithmetic(call)

        def size() -> float:
            return counting.bytes_moved(ready(), working.args, options)

        def count(option: str, given: Count, counter: Callable[[], float]) -> float | None:
            try:
                return counter() if given == "auto" else given
            except counting.UncountedError as cause:
                message = f'{option}="auto" gave no count: {cause}. Give {option} as a number.'
                self._uncounted.append(message)
                return None

        with self._working.restoring_containers():
            return Work(count("flops", options.flops, flops), count("bytes", options.bytes, size))

    def _rotatable_bytes(self, names: list[str], device: Device) -> tuple[int, int]:
        """The bytes that a call uses and that a copy takes; zero if rotation would not do.

        Rotation evicts only the arguments, so anything else that a function reads needs a flush.
        """
        arrays = self._working.arguments.arrays()
        if (
            self._options.own_arguments
            or self._options.fresh
            or any(self.probes[name].holds_arrays for name in names)
            or not all(backend.is_cloneable(array) for backend, array in arrays)
        ):
            return 0, 0
        sizes = [b.footprint(array) for b, array in arrays if b.device_of(array) == device]
        return sum(touched for touched, _ in sizes), sum(held for _, held in sizes)

    def _copy_arguments(self, sets: int) -> None:
        working = self._working.arguments
        self._sets = [working, *(working.clone() for _ in range(sets - 1))]
        self._order = rotation(sets)
        self._restorers = [
            *filter(None, map(self._working.restorer, self._sets * (not self._options.fresh)))
        ]
        for restore in self._restorers:
            restore()

    def entry(self, name: str) -> Entry:
        probe, result, options = self.probes[name], self.results[name], self._options
        calls = [arguments.bind(probe.function) for arguments in self._sets]
        subject = Subject(calls, self._order, probe.wait)
        if options.fresh:
            subject.prepare = functools.partial(self._renew, calls, self._ready(name))
        elif self._restorers:
            subject.prepare = self._restore
        if not (options.outputs or options.inplace):
            subject = with_rotating_answers(subject, timer_for(Device(result.device)))
        precision = probe.precision(Device(result.device))
        work = dataclasses.replace(self._work, precision=precision)
        check = functools.partial(self._check_turns, name, calls)
        return Entry(result, subject, work, check_turns=check)

    def _check_turns(
        self, name: str, calls: list[Callable[[], Any]], watch: Stopwatch, timing: float
    ) -> None:
        check = self._checker.timed_calls(name, self._sets, calls, functools.partial(watch.take, 0))
        if check and (fault := check_turns(Repeats(check, self._is_thorough(name)), timing).fault):
            self.results[name].fail(fault)

    def _renew(self, calls: list[Callable[[], Any]], ready: Ready, index: int) -> None:
        start = real_time()
        calls[index] = ready()
        self._restore_seconds.append(real_time() - start)

    def _restore(self, index: int) -> None:
        """Restore the set just used, so that the one about to be used stays out of the cache."""
        start = real_time()
        self._restorers[index - 1]()
        self._restore_seconds.append(real_time() - start)

    def review(self, name: str) -> None:
        result, probe = self.results[name], self.probes[name]
        device, seconds, ready = Device(result.device), result.seconds or 0, self._ready(name)
        warnings = {"uncounted": " ".join(self._uncounted)} if self._uncounted else {}

        def time_call(function: Function, arguments: Arguments) -> float:
            ready()
            (trial := CallProbe(function, self.heartbeat.again))(arguments)
            return trial.seconds

        with self._working.restoring_containers():
            if state := self._states.pop(name, None):
                warnings |= state.after_timing(self._working.arguments, time_call)
            if device.is_cpu and seconds < _LOOK_UP and (value := ready()()) is ready()():
                first_call = probe.first_cpu_seconds or 0
                if not any(value is argument for argument in self._working.arguments.args):
                    warnings |= cached_answer(probe.function, value, seconds, first_call)
            if (library := probe.library(device)) and not self._options.own_arguments:
                result.peak_memory = library.peak_memory(ready(), device)
        for code, message in warnings.items():
            result.warn(code, message)
        restoring = min(self._restore_seconds, default=0)
        if device.is_cpu and seconds < _SHORT and restoring > _SLOW_RESTORE * seconds:
            result.warn(
                "coarse-timer",
                f"The arguments change, and restoring them takes {duration(restoring)} before "
                "each call, which upsets the caches for so short a one. Time more work in each "
                "call, or let it go on changing them through a closure.",
            )
        if not self._options.reference and any("tf32" in k["name"].lower() for k in result.kernels):
            result.warn(
                "low-precision",
                "A kernel's name shows that float32 work runs in TF32, which has about three "
                "digits. Turn TF32 off, or give a reference to see the error.",
            )
