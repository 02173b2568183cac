"""The harness for native functions of one signature. It runs in a worker."""

import math
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from flopwatch.checking.answers import Bounds, compare
from flopwatch.checking.bounds import CheckResult, tolerance
from flopwatch.devices import cpu, cuda
from flopwatch.devices.device import Device
from flopwatch.devices.work import Work
from flopwatch.errors import InputError
from flopwatch.hat import on_cpu, on_gpu
from flopwatch.hat.header import Function
from flopwatch.hat.layout import Layout, Values, lay_out, require_room, sizes_reported
from flopwatch.hat.loop import Loop
from flopwatch.hat.on_cpu import Turn
from flopwatch.hat.outputs import Outcome, scalars_after
from flopwatch.hat.sets import Sets
from flopwatch.results.result import Result
from flopwatch.results.units import counted, quantity
from flopwatch.runner.harness import Call, Harness, Repeats
from flopwatch.runner.measurement import Entry, Plan
from flopwatch.runner.worker import Heartbeat
from flopwatch.timing.cache import CachePlan
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Subject
from flopwatch.timing.timers import timer_for

_SEED = 1000
_BEYOND_L2 = 3
_CPU_BUDGET, _GPU_BUDGET = 1.0, 0.2
_FEWEST_ROUNDS, _AMPLE_ROUNDS = 3, 50
_USUAL_BYTES = 50 * 2**20  # as in hatlib


class HatSettings(NamedTuple):
    megabytes: float | None = None
    """What the sets of arguments must total."""
    budget: float | None = None
    least_seconds: float = 0
    fewest_batches: int = 1
    fewest_calls: int = 1
    rtol: float | None = None

    def set_bytes(self, usual: int = 0) -> float:
        return max(_USUAL_BYTES, usual) if self.megabytes is None else self.megabytes * 2**20


class HatCase(NamedTuple):
    """A function with the values of its scalars."""

    function: Function
    values: Values
    flops: float | None


class NativeHarness(Harness):
    def __init__(
        self,
        cases: Mapping[str, HatCase],
        device: Device,
        results: dict[str, Result],
        reference: str | None,
        handles: Mapping[str, Any],
        settings: HatSettings,
        heartbeat: Heartbeat,
    ) -> None:
        """`cases` has all whose code runs, the reference first. It is timed if it has a result."""
        super().__init__(results, heartbeat)
        self._cases, self._reference, self._settings = cases, reference, settings
        self._first, values, _ = next(iter(cases.values()))
        self._layout, self._timer = lay_out(self._first, values), timer_for(device)
        self._buffers = self._allocate(handles)
        floats = [each.dtype for each in self._first.arguments if "float" in each.dtype]
        self._bounds = Bounds(settings.rtol, None, min(floats, key=tolerance, default=None))

    def _allocate(self, handles: Mapping[str, Any]) -> on_cpu.CpuBuffers | on_gpu.GpuBuffers:
        function, layout, settings = self._first, self._layout, self._settings
        if function.kernel:
            count = layout.sets_for(settings.set_bytes(_BEYOND_L2 * self._timer.cache))
            require_room(function, layout, count + 1, cuda.free_memory(self._timer.device.ordinal))
            return self.resources.enter_context(closing(on_gpu.GpuBuffers(layout, count, handles)))
        if alike := layout.open_sizes:
            layouts = (self._ask_sizes(case, handles) for case in self._cases.values())
            layout = max(layouts, key=lambda each: each.stride)
        count, checked = on_cpu.count_sets(layout, settings.set_bytes()), bool(self._reference)
        require_room(function, layout, count + checked, cpu.free_memory())
        kind = on_cpu.GuardedBuffers if checked else on_cpu.CpuBuffers
        return kind(Sets(layout, count, alike=alike), handles, self.heartbeat)

    def _ask_sizes(self, case: HatCase, addresses: Mapping[str, int]) -> Layout:
        """Call it with null pointers for the arrays whose sizes are outputs."""
        function = case.function
        self.heartbeat(function.name, "ask")
        sets = Sets(lay_out(function, case.values), 1, alike=True)
        sets.fill(_SEED)
        Loop(sets)(addresses[function.name], 0, 1)
        with sizes_reported():
            return lay_out(function, scalars_after(function, sets) | case.values)

    def fill(self, seed: int) -> bool:
        # Sizes that the function has reported hold only for the inputs that it saw.
        if seed and (not self._reference or self._layout.open_sizes):
            return False
        self._signed = bool(seed)
        self._buffers.fill(_SEED * (seed + 1), signed=self._signed)
        if self._reference:
            self.heartbeat(self._reference)
            self._expected = self._buffers.call_once(self._first, read=True)
            if not seed:
                _require_useful(self._first, self._expected)
        return True

    def call(self, name: str) -> Call:
        """Call once. A changed input is part of the answer, since headers often mislabel usage."""
        if name == self._reference:
            outcome = self._expected
        else:
            function = self._cases[name].function
            outcome = self._buffers.call_once(function, read=bool(self._reference))
        checked = CheckResult(None)
        if outcome.out_of_bounds:
            fault = f"{outcome.out_of_bounds}; correct the function, or the header's sizes"
            checked = CheckResult(None, fault)
        elif self._reference not in {None, name}:
            checked = compare(outcome.answer, self._expected.answer, self._bounds)
            if checked.fault:
                inputs = ", with inputs of both signs" * self._signed
                fault = f"against {self._reference}{inputs}, {checked.fault}"
                checked = checked._replace(fault=fault)
        return Call(outcome.seconds, lambda: checked)

    def repeats(self, name: str) -> Repeats | None:
        return None if name == self._reference else Repeats(lambda _: self.call(name).check())

    def plans(self, names: list[str]) -> Generator[Plan, None, None]:
        buffers, layout = self._buffers, self._buffers.sets.layout
        budget, self._turn = self._budget(names)
        cold = buffers.count > 1 and buffers.count * layout.stride > self._timer.cache
        cache = CachePlan("cold" if cold else "warm", buffers.count)
        remedy = None if self._first.kernel else on_cpu.TIMER_REMEDY
        # A function may write where its first call did not. Each retry restores one more array.
        for _ in range(len(layout.slots) + 1):
            yield Plan(self._timer, cache, budget, warn_launch_bound=False, remedy=remedy)
            if isinstance(buffers, on_gpu.GpuBuffers) or buffers.kept_inputs():
                return

    def _budget(self, names: list[str]) -> tuple[Budget, Turn]:
        """Plan the sampling from hatlib's settings.

        Each turn has its share of the least time, or a slow rival would use all of that up.
        """
        settings = self._settings
        least, rounds = settings.least_seconds, max(_FEWEST_ROUNDS, settings.fewest_batches)
        if self._first.kernel:  # a batch is one launch
            usual, rounds = _GPU_BUDGET, max(rounds, settings.fewest_calls)
        else:
            slowest = max(self.results[name].first_call_seconds or 0 for name in names)
            affordable = min(_AMPLE_ROUNDS, int(least / max(slowest, 0.01)))
            usual, rounds = _CPU_BUDGET, max(rounds, affordable)
        budget = Budget(settings.budget or usual, fewest_rounds=rounds, least_seconds=least)
        return budget, Turn(math.ceil(settings.fewest_calls / rounds), least / rounds)

    def entry(self, name: str) -> Entry:
        case, result, buffers = self._cases[name], self.results[name], self._buffers
        slots = buffers.sets.layout.slots
        total = buffers.count * sum(slot.length for slot in slots)
        result.note = f"{counted(buffers.count, 'input set')}, {quantity(total, 'B')} in all"
        result.threads = None if case.function.kernel else cpu.thread_count()
        precision = next((slot.dtype for slot in slots if not slot.argument.is_scalar), None)
        work = Work(case.flops, precision=precision)
        if isinstance(buffers, on_gpu.GpuBuffers):
            return Entry(result, buffers.subject(case.function), work)
        return Entry(
            result, Subject([]), work, buffers.stopwatch(case.function, result, self._turn)
        )


def _require_useful(reference: Function, outcome: Outcome) -> None:
    """Refuse a reference that any variant would agree with, such as one that gives only NaN."""
    flaw = None if outcome.has_effect else "it writes and returns nothing"
    if not reference.kernel:
        for path, part in outcome.answer.items():
            if part.value.size and not np.isfinite(part.value).any():
                flaw = f"the answer{path} has no finite value"
    if flaw:
        raise InputError(
            f"{reference.place}: {flaw}, so there is nothing to check others against; "
            "choose another for --against."
        )
