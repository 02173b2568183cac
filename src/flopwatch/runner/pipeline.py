"""The pipeline: make inputs, check, time, and check again on other inputs."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from flopwatch.backends import _settings, drain_gpus
from flopwatch.checking.bounds import CheckResult
from flopwatch.errors import UnavailableError, describe
from flopwatch.results.result import Result
from flopwatch.runner.harness import Call, Harness
from flopwatch.runner.measurement import Plan, timing_steps
from flopwatch.runner.memoization import memoized
from flopwatch.runner.repeating import check_repeatedly
from flopwatch.runner.worker import LOADING_SECONDS
from flopwatch.timing.subject import real_time


class Policy(NamedTuple):
    """How an entry point treats an implementation's exceptions and its writes to the inputs."""

    fail_on_exception: bool
    """Does an implementation's exception fail its result? Otherwise it reaches the caller."""
    fail_changed_inputs: bool
    """Does writing into an input fail the result? Otherwise it is restored before each call."""


def run_pipeline(harness: Harness, policy: Policy) -> dict[str, Result]:
    """Fill in the harness's results. One that fails or is skipped takes no further part."""
    with harness.resources, _settings.isolated() as switch_settings:
        pipeline = _Pipeline(harness, policy, switch_settings)
        pipeline.each(harness.load)
        pipeline.check(seed=0)
        timing = pipeline.time()
        pipeline.each(harness.review)
        calls = pipeline.check(seed=1)  # a stored answer is wrong for these inputs, or else slow
        pipeline.check_repeats(calls, timing)
        pipeline.refuse_memoized(calls)
        pipeline.check_variations()
    return harness.results


class _Pipeline:
    def __init__(
        self, harness: Harness, policy: Policy, switch_settings: Callable[[str | None], None]
    ) -> None:
        self._switch_settings = switch_settings
        self._harness, self._policy, self._results = harness, policy, harness.results
        self._running: str | None = None

    def each(self, step: Callable[[str], None]) -> None:
        for name in self._remaining():
            with self._guard(name):
                step(name)

    def check(self, seed: int) -> dict[str, Call]:
        if not self._remaining() or not self._harness.fill(seed):
            return {}
        calls = {}
        for name in self._remaining():
            with self._guard(name):
                calls[name] = self._harness.call(name)
        for name, call in calls.items():
            result = self._results[name]
            result.first_call_seconds = result.first_call_seconds or call.seconds
            with self._guard(name):
                _record(result, call.check())
            if result.ok and call.changed_inputs and self._policy.fail_changed_inputs:
                result.fail("it wrote into its inputs; leave them as they are")
        return calls

    def check_repeats(self, calls: dict[str, Call], timing: float) -> None:
        """Look for a race. `timing` is the seconds for which each was timed."""
        for name in filter(calls.__contains__, self._remaining()):
            if repeats := self._harness.repeats(name):
                with self._guard(name):
                    _record(self._results[name], check_repeatedly(repeats, timing))

    def check_variations(self) -> None:
        for check in self._harness.variations() if self._remaining() else ():
            for name in self._remaining():
                with self._guard(name):
                    _record(self._results[name], check(name))
            if not self._remaining():
                return

    def refuse_memoized(self, calls: dict[str, Call]) -> None:
        seeds = itertools.count(2)
        for name in filter(calls.__contains__, self._remaining()):
            with self._guard(name):
                if fault := memoized(self._harness, name, calls[name].seconds, seeds):
                    self._results[name].fail(fault)

    def time(self) -> float:
        """Returns the seconds that this took for each implementation."""
        start, count = real_time(), len(self._remaining())
        from_check = {name: result.warnings for name, result in self._results.items()}
        for device in dict.fromkeys(self._results[name].device for name in self._remaining()):
            with contextlib.closing(self._harness.plans(self._remaining(device))) as plans:
                for plan in plans:
                    for name in self._remaining(device):  # forget an earlier plan's warnings
                        self._results[name].warnings = [*from_check[name]]
                    self._take_turns(device, plan)
        return (real_time() - start) / max(count, 1)

    def _take_turns(self, device: str, plan: Plan) -> None:
        """Time the implementations on one device. After an exception, the others start again."""
        entries = {}
        for name in self._remaining(device):
            with self._guard(name):
                checked_call = functools.partial(self._harness.checked_call, name)
                entries[name] = self._harness.entry(name)._replace(checked_call=checked_call)
        while names := self._remaining(device):
            with self._guard():
                timing_steps[-1]({name: entries[name] for name in names}, plan, self._announce)
                break

    def _remaining(self, device: str | None = None) -> list[str]:
        return [name for name, r in self._results.items() if r.ok and device in {None, r.device}]

    def _announce(self, name: str | None) -> None:
        """Say whose code runs now, to blame the right one. None is ours, which may be slow."""
        self._running = name
        self._switch_settings(name)
        self._harness.heartbeat(name or "", patience=0 if name else LOADING_SECONDS)

    @contextlib.contextmanager
    def _guard(self, name: str | None = None) -> Iterator[None]:
        """Charge an exception to the implementation that was running, if the policy says so."""
        self._announce(name)
        try:
            yield
        except (Exception, SystemExit) as error:
            if self._running is None or not self._policy.fail_on_exception:
                raise
            drain_gpus()  # a GPU that is beyond use raises here, which ends the worker
            charge(self._results[self._running], error)
        self._announce(None)


def charge(result: Result, error: BaseException) -> None:
    if isinstance(error, UnavailableError):
        result.skip(str(error))
    elif isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__:
        result.fail(f"ran out of memory: {describe(error)}")
    else:
        result.fail(f"raised: {describe(error)}")


def _record(result: Result, outcome: CheckResult) -> None:
    """Put a check's outcome into a result, which keeps the largest error of all its checks."""
    if outcome.fault:
        result.error = outcome.error
        result.fail(outcome.fault)
        return
    result.error = max((e for e in (result.error, outcome.error) if e is not None), default=None)
    for code, message in outcome.warnings.items():
        result.warn(code, message)
