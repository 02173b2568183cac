"""Running a package's heats in a worker, so that a function fails alone."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from flopwatch.devices import cpu
from flopwatch.devices.gpu import find_gpus, gpu_index
from flopwatch.errors import InputError
from flopwatch.hat.heat import Case, Heat, load_functions, run_heat
from flopwatch.hat.library import missing_extensions
from flopwatch.hat.listing import race_titles
from flopwatch.results.destination import Destination
from flopwatch.results.repeats import merge_repeats
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.machine import describe_machine
from flopwatch.runner.saving import Saver
from flopwatch.runner.worker import Worker, WorkerLostError

_STEPS = {
    "ask": "; it was given null pointers, to report its sizes: give them with --dim instead",
    "free": "; the array that it returned was being freed: allocate it with malloc",
}


class Meet:
    """`run` holds what is finished, in the package's order, even after an interruption."""

    def __init__(
        self,
        heats: Sequence[Heat],
        *,
        timeout: float,
        repeat: int = 1,
        threads: int | None = None,
        out: Destination | None = None,
    ) -> None:
        self._heats, self._package, self._repeat = heats, heats[0].package, repeat
        self._worker = Worker(timeout, cpu.thread_limits(threads))
        self._devices = dict.fromkeys(heat.cases[0].device for heat in heats)
        self._unusable: dict[str, str | None] = {}
        self._repeats: dict[str, list[Result]] = defaultdict(list)
        cards = []
        for device in self._devices.keys() - {"cpu"}:
            found, self._unusable[device] = find_gpus()
            cards = [card for card in found if card.index == gpu_index(device)]
            if found and not cards:
                known = ", ".join(card.label for card in found)
                raise InputError(f"there is no GPU {device}; choose from {known}.")
        self.run = Run(machine=describe_machine(cards))
        self.saver = Saver(self.run, out, self._results, cpu="cpu" in self._devices)

    def hold(
        self,
        on_results: Callable[[list[Result]], None],
        on_start: Callable[[Heat], None] = lambda _heat: None,
    ) -> None:
        """`on_results` gets results as they arrive, merged with their earlier repeats."""
        titles = race_titles(self._heats)
        with self.saver:
            for _ in range(self._repeat):
                with self._worker:
                    self._load()
                    for heat in self._heats:
                        on_start(heat)
                        for results in self._race(heat):
                            merged = [self._keep(each, titles.get(each.name)) for each in results]
                            self.saver.offer()
                            on_results(merged)

    def _keep(self, result: Result, race: str | None) -> Result:
        if race:
            result.race, result.contender = race, f"{result.name} {result.variant or ''}".strip()
        self._repeats[result.name].append(result)
        return merge_repeats(self._repeats[result.name])

    def _results(self) -> list[Result]:
        names = (function.name for function in self._package.functions)
        return [merge_repeats(self._repeats[name]) for name in names if name in self._repeats]

    def _load(self) -> None:
        for device in self._devices:
            try:
                if not self._unusable.get(device):
                    self._unusable[device] = self._worker.call(
                        load_functions, self._package, device
                    )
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
