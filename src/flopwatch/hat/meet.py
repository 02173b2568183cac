"""Planning a package's heats, and running them in a worker so that a function fails alone."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

from flopwatch.devices import cpu
from flopwatch.devices.gpu import find_gpus, gpu_index
from flopwatch.errors import InputError
from flopwatch.hat import on_cpu
from flopwatch.hat.formula import Formula
from flopwatch.hat.header import Function, Package
from flopwatch.hat.heat import Case, Heat, Settings, run_heat, survey
from flopwatch.hat.layout import Values, require_room, scalar_values
from flopwatch.hat.library import missing_extensions, require_suitable
from flopwatch.hat.listing import race_titles
from flopwatch.hat.provider import source_of
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.machine import describe_machine
from flopwatch.runner.worker import Worker, WorkerLostError

_STEPS = {
    "ask": "; it was given null pointers, to report its sizes: give them with --dim instead",
    "free": "; the array that it returned was being freed: allocate it with malloc",
}


def plan_heats(
    package: Package,
    settings: Settings,
    *,
    dims: Mapping[str, float],
    flops: Mapping[str, Formula],
    against: str | None = None,
    gpu: int = 0,
) -> list[Heat]:
    """One heat for each signature. In `flops`, the name "" stands for every function."""
    if not package.functions:
        raise InputError(f"{package.path}: it has no functions to time; name the main .hat file.")
    require_suitable(package)
    _require_known(package, dims, flops)
    groups: dict[object, list[Case]] = defaultdict(list)
    for function in package.functions:
        values = scalar_values(function, dims)
        count = _flops(function, flops.get(function.name) or flops.get(""), values)
        case = Case(function, f"cuda:{gpu}" if function.kernel else "cpu", values, count)
        _require_possible(package, case, settings)
        groups[case.device, case.layout()].append(case)
    return [
        Heat(
            package,
            (*cases,),
            next((c for c in cases if c.function.name == against), None),
            settings,
        )
        for cases in groups.values()
    ]


def _require_known(
    package: Package, dims: Mapping[str, float], flops: Mapping[str, Formula]
) -> None:
    scalars = dict.fromkeys(a.name for f in package.functions for a in f.arguments if a.is_scalar)
    for name in dims.keys() - scalars.keys():
        raise InputError(
            f"{package.path}: --dim {name}: no function has such a scalar; "
            f"they have {', '.join([*scalars][:20]) or 'none'}."
        )
    for name in flops.keys() - {"", *(function.name for function in package.functions)}:
        raise InputError(f"{package.path}: --flops: {name!r} is not being timed; see --list.")


def _flops(function: Function, formula: Formula | None, values: Values) -> float | None:
    if formula is None:
        return None
    try:
        count = formula.value(values, whole=False)
        if not count > 0:
            raise ValueError(f"it comes to {count:g}")
    except ValueError as error:
        raise InputError(
            f"{function.place}: --flops {formula.text}: {error}; "
            "give it a count of its own, as FUNCTION=COUNT."
        ) from None
    return float(count)


def _require_possible(package: Package, case: Case, settings: Settings) -> None:
    function, layout = case.function, case.layout()
    if not function.kernel:
        sets = on_cpu.count_sets(layout, settings.set_bytes())
        require_room(function, layout, sets, cpu.free_memory())
        return
    source_of(package, function)
    require_room(function, layout, 1, cpu.free_memory())
    for index, slot in enumerate(layout.slots):
        if slot.argument.kind == "allocated" or (slot.argument.size and slot.pointer is None):
            raise InputError(
                f"{function.place_of(index)}: a kernel cannot allocate or size an array; "
                "declare a plain pointer, and give its size with --dim."
            )


class Meet:
    """`run` holds what is finished, in the package's order, even after an interruption."""

    def __init__(self, heats: Sequence[Heat], timeout: float) -> None:
        self._heats, self._package = heats, heats[0].package
        self._worker = Worker(timeout, dict.fromkeys(cpu.THREAD_VARIABLES, str(cpu.thread_count())))
        self._unusable: dict[str, str | None] = {}
        cards = []
        for device in {heat.cases[0].device for heat in heats} - {"cpu"}:
            found, self._unusable[device] = find_gpus()
            cards = [card for card in found if card.index == gpu_index(device)]
            if found and not cards:
                known = ", ".join(card.label for card in found)
                raise InputError(f"there is no GPU {device}; choose from {known}.")
        self.run = Run(machine=describe_machine(cards))

    def hold(
        self, on_start: Callable[[Heat], None] = lambda _heat: None
    ) -> Generator[list[Result], None, None]:
        """Yields results as they arrive."""
        order = {function.name: place for place, function in enumerate(self._package.functions)}
        titles = race_titles(self._heats)
        with self._worker:
            self._survey()
            for heat in self._heats:
                on_start(heat)
                for results in self._race(heat):
                    for result in results:
                        if title := titles.get(result.name):
                            result.race = title
                            result.contender = f"{result.name} {result.variant or ''}".strip()
                    self.run.results = sorted([*self.run, *results], key=lambda r: order[r.name])
                    yield results

    def _survey(self) -> None:
        for device in dict.fromkeys(heat.cases[0].device for heat in self._heats):
            try:
                if not self._unusable.get(device):
                    self._unusable[device] = self._worker.call(survey, self._package, device)
            except WorkerLostError as loss:
                raise InputError(f"{self._package.path}: loading its code {loss}.") from None

    def _race(self, heat: Heat) -> Iterator[list[Result]]:
        if reason := self._unusable.get(heat.cases[0].device):
            results = [case.blank() for case in heat.cases]
            for result in results:
                result.skip(reason)
            yield results
            return
        while heat.cases:
            try:
                yield self._worker.call(run_heat, heat)
                return
            except WorkerLostError as loss:
                culprit, reason = self._blame(heat, loss)
            if culprit is None:
                for case in heat.cases:
                    yield from self._race(dataclasses.replace(heat, cases=(case,)))
                return
            if culprit in heat.cases:
                failure = culprit.blank()
                failure.fail(reason)
                yield [failure]
            others = tuple(case for case in heat.cases if case != culprit)
            if culprit == heat.reference:
                yield from self._unchecked(dataclasses.replace(heat, cases=others), reason)
                return
            heat = dataclasses.replace(heat, cases=others)

    def _unchecked(self, heat: Heat, reason: str) -> Iterator[list[Result]]:
        assert heat.reference
        name = heat.reference.function.name
        for results in self._race(dataclasses.replace(heat, reference=None)):
            for result in results:
                if result.ok:
                    result.warn(
                        "unchecked",
                        f"Its outputs were not checked, since {name} {reason.partition(':')[0]}. "
                        "Choose another function for --against.",
                    )
            yield results

    def _blame(self, heat: Heat, loss: WorkerLostError) -> tuple[Case | None, str]:
        """A crash may come of damage that a rival did earlier, so the suspect is tried alone."""
        position, _, step = loss.during.partition(" ")
        suspect = heat.everyone[int(position)] if position else None
        reason = str(loss) + _STEPS.get(step, "")
        if "SIGILL" in reason and (absent := missing_extensions(self._package)):
            reason += f"; it was built for a CPU with {', '.join(absent)}, which this one lacks"
        if len(heat.everyone) == 1:
            return heat.cases[0], reason
        if suspect and (loss.hung or self._crashes_alone(heat, suspect)):
            return suspect, reason
        return (heat.cases[0] if len(heat.cases) == 1 else None), reason

    def _crashes_alone(self, heat: Heat, suspect: Case) -> bool:
        try:
            self._worker.call(run_heat, dataclasses.replace(heat, cases=(suspect,), reference=None))
        except WorkerLostError:
            return True
        return False
