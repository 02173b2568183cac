"""Checking and timing functions of one signature. This runs in a worker."""

import contextlib
import dataclasses
import gc
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from flopwatch.checking.answers import Answer, Bounds, judge
from flopwatch.checking.bounds import tolerance
from flopwatch.devices import cpu, cuda
from flopwatch.devices.gpu import gpu_index
from flopwatch.errors import InputError, UnavailableError
from flopwatch.hat import on_cpu, on_gpu
from flopwatch.hat.header import Function, Package
from flopwatch.hat.layout import Layout, Values, lay_out, require_room, sizes_reported
from flopwatch.hat.library import find_functions
from flopwatch.hat.sets import Sets
from flopwatch.hat.stage import Outcome, Stage, Turn
from flopwatch.results.result import Result
from flopwatch.results.units import counted, quantity
from flopwatch.runner.contest import CachePlan, record_check, time_entries
from flopwatch.runner.sites import site_for
from flopwatch.runner.worker import Pulse
from flopwatch.timing.rates import Work
from flopwatch.timing.sampler import Budget

_SEEDS = (1000, 2000)  # for timing and the check before it, and for the check after
_USUAL_BYTES = 50 * 2**20  # as in hatlib
_BEYOND_L2 = 3
_CPU_BUDGET, _GPU_BUDGET = 1.0, 0.2
_FEWEST_ROUNDS, _AMPLE_ROUNDS = 3, 50


@dataclass(frozen=True)
class Settings:
    megabytes: float | None = None
    """What the sets of arguments must total."""
    budget: float | None = None
    least_seconds: float = 0
    fewest_batches: int = 1
    fewest_calls: int = 1
    rtol: float | None = None

    def set_bytes(self, usual: int = 0) -> float:
        return max(_USUAL_BYTES, usual) if self.megabytes is None else self.megabytes * 2**20


@dataclass(frozen=True)
class Case:
    function: Function
    device: str
    values: Values
    flops: float | None

    def layout(self, reported: Values | None = None) -> Layout:
        alignment = on_gpu.ALIGNMENT if self.function.kernel else on_cpu.ALIGNMENT
        return lay_out(self.function, (reported or {}) | self.values, alignment)

    def blank(self) -> Result:
        tuning = self.function.parameters
        return Result(
            name=self.function.name,
            backend="hat",
            device=self.device,
            params=tuning | self.values,
            variant=" ".join(f"{name}={value}" for name, value in tuning.items()) or None,
        )


@dataclass(frozen=True)
class Heat:
    package: Package
    cases: tuple[Case, ...]
    reference: Case | None
    """Whose outputs are right. It is timed only if it is among the cases."""
    settings: Settings

    @property
    def everyone(self) -> list[Case]:
        """All whose code runs, the reference first. A pulse gives a position in this list."""
        others = [case for case in self.cases if case != self.reference]
        return [self.reference, *others] if self.reference else others


def load_functions(_pulse: Pulse, package: Package, device: str) -> str | None:
    """Find every function before any is timed. Returns why the device cannot be used, if so."""
    try:
        with _current(device):
            _find(package, device)
    except UnavailableError as error:
        return str(error)
    return None


def _current(device: str) -> contextlib.AbstractContextManager[object]:
    index = gpu_index(device)
    return contextlib.nullcontext() if index is None else cuda.using(index)


def _find(package: Package, device: str) -> dict[str, Any]:
    """The address or the handle of each function that runs on this device."""
    index = gpu_index(device)
    if index is None:
        functions = [each for each in package.functions if not each.kernel]
        addresses = find_functions(package, functions)
        return {each.name: address for each, address in zip(functions, addresses, strict=True)}
    return {f.name: on_gpu.find_kernel(package, f, index) for f in package.functions if f.kernel}


def run_heat(pulse: Pulse, heat: Heat) -> list[Result]:
    gc.collect()  # the last heat's sets
    with _current(heat.cases[0].device):
        return _Race(pulse, heat).run()


def _require_telling(reference: Function, outcome: Outcome) -> None:
    """Any variant that also gives NaN would agree with an output that holds nothing else."""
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


class _Race:
    def __init__(self, pulse: Pulse, heat: Heat) -> None:
        self._pulse, self._heat, self._everyone = pulse, heat, heat.everyone
        self._first = self._everyone[0]
        self._site = site_for(self._first.device)
        self._positions = {case.function.name: i for i, case in enumerate(self._everyone)}
        self._results = {case.function.name: case.blank() for case in heat.cases}

    def _doing(self, function: Function, step: str = "call") -> None:
        self._pulse(f"{self._positions[function.name]} {step}")

    def run(self) -> list[Result]:
        with self._staged() as stage:
            stage.fill(_SEEDS[0])
            self._check(stage, first=True)
            self._time(stage)
            # Sizes that the function has reported hold only for the inputs that it saw.
            if self._heat.reference and not self._first.layout().open_sizes:
                stage.fill(_SEEDS[1], signed=True)
                self._check(stage, first=False)
        return list(self._results.values())

    @contextlib.contextmanager
    def _staged(self) -> Iterator[Stage]:
        function, layout, settings = self._first.function, self._first.layout(), self._heat.settings
        found = _find(self._heat.package, self._first.device)
        stage: Stage
        if function.kernel:
            count = layout.sets_for(settings.set_bytes(_BEYOND_L2 * self._site.cache))
            require_room(function, layout, count + 1, cuda.free_memory(self._gpu))
            stage = on_gpu.GpuStage(layout, count, found)
        else:
            if alike := layout.open_sizes:
                layout = max((self._ask(c, found) for c in self._everyone), key=lambda a: a.stride)
            count = on_cpu.count_sets(layout, settings.set_bytes())
            checked = self._heat.reference is not None
            require_room(function, layout, count + checked, cpu.free_memory())
            kind = on_cpu.GuardedStage if checked else on_cpu.CpuStage
            stage = kind(Sets(layout, count, alike=alike), found, self._doing)
            self._site.timer_remedy = on_cpu.TIMER_REMEDY
        with contextlib.closing(stage):
            yield stage

    @property
    def _gpu(self) -> int:
        return gpu_index(self._first.device) or 0

    def _ask(self, case: Case, addresses: dict[str, int]) -> Layout:
        function = case.function
        self._doing(function, "ask")
        sizes = on_cpu.ask_sizes(function, addresses[function.name], case.values, _SEEDS[0])
        with sizes_reported():
            return case.layout(sizes)

    def _check(self, stage: Stage, *, first: bool) -> None:
        reference, expected = self._heat.reference, Answer()
        floats = [each.dtype for each in self._first.function.arguments if "float" in each.dtype]
        bounds = Bounds(self._heat.settings.rtol, None, min(floats, key=tolerance, default=None))
        for case in self._everyone:
            result = self._results.get(case.function.name) or case.blank()
            if not result.ok and case != reference:
                continue
            self._doing(case.function)
            outcome = stage.call_once(case.function, read=reference is not None)
            result.first_call_seconds = result.first_call_seconds or outcome.seconds
            if case == reference:
                expected = outcome.answer
                if first:
                    _require_telling(case.function, outcome)
            if outcome.trespass:
                result.fail(f"{outcome.trespass}; correct the function, or the header's sizes")
            elif reference and case != reference:
                judgement = judge(outcome.answer, expected, bounds)
                if judgement.fault:
                    inputs = "" if first else ", with inputs of both signs"
                    fault = f"against {reference.function.name}{inputs}, {judgement.fault}"
                    judgement = dataclasses.replace(judgement, fault=fault)
                record_check(result, judgement)

    def _budget(self, cases: list[Case]) -> tuple[Budget, Turn]:
        """Each turn has its share of the least time, or a slow rival would use all of that up."""
        settings = self._heat.settings
        least, rounds = settings.least_seconds, max(_FEWEST_ROUNDS, settings.fewest_batches)
        if self._first.function.kernel:  # a batch is one launch
            usual, rounds = _GPU_BUDGET, max(rounds, settings.fewest_calls)
        else:
            slowest = max(self._results[c.function.name].first_call_seconds or 0 for c in cases)
            affordable = min(_AMPLE_ROUNDS, int(least / max(slowest, 0.01)))
            usual, rounds = _CPU_BUDGET, max(rounds, affordable)
        budget = Budget(settings.budget or usual, fewest_rounds=rounds, least_seconds=least)
        return budget, Turn(math.ceil(settings.fewest_calls / rounds), least / rounds)

    def _time(self, stage: Stage) -> None:
        layout = stage.sets.layout
        cases = [case for case in self._heat.cases if self._results[case.function.name].ok]
        if not cases:
            return
        functions = {case.function.name: case.function for case in cases}
        budget, turn = self._budget(cases)
        total = stage.count * sum(slot.length for slot in layout.slots)
        cold = stage.count > 1 and stage.count * layout.stride > self._site.cache
        plan = CachePlan("cold" if cold else "warm", stage.count)
        precision = next((s.dtype for s in layout.slots if not s.argument.is_scalar), None)

        # A function may write where its first call did not. Each retry restores one more array.
        for _ in range(len(layout.slots) + 1):
            entries = []
            for case in cases:
                result = self._results[case.function.name]
                result.warnings = [w for w in result.warnings if w.code == "low-precision"]
                result.note = f"{counted(stage.count, 'input set')}, {quantity(total, 'B')} in all"
                result.threads = None if case.function.kernel else cpu.thread_count()
                work = Work(case.flops, precision=precision)
                entries.append(stage.entry(case.function, result, work, turn))
            time_entries(
                entries,
                self._site,
                plan,
                budget,
                caller_matters=False,
                on_turn=lambda entry: self._doing(functions[entry.result.name]),
            )
            if stage.kept_inputs():
                break
