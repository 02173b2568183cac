"""Running heats in workers, and keeping what they return."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from flopwatch.backends import loaded_backends
from flopwatch.devices.cpu import THREAD_VARIABLES, thread_count
from flopwatch.devices.gpu import gpu, gpu_index
from flopwatch.devices.nvml import nvml
from flopwatch.errors import InputError
from flopwatch.results.repeats import merge_repeats
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.heat import Heat, run_heat, warm_up
from flopwatch.runner.machine import describe_machine, thread_pools
from flopwatch.runner.saving import Saver
from flopwatch.runner.worker import Pulse, Worker, WorkerLostError
from flopwatch.workloads._user import is_user_function, user_function


class Meet:
    """A list of heats. `run` holds what is finished, even after an interruption."""

    def __init__(
        self,
        heats: Sequence[Heat],
        *,
        repeat: int = 1,
        threads: int | None = None,
        timeout: float = 60,
        out: Path | None = None,
    ) -> None:
        self._heats, self._repeat = heats, repeat
        self._worker = Worker(
            timeout, dict.fromkeys(THREAD_VARIABLES, str(threads or thread_count()))
        )
        self._repeats: dict[Any, list[Result]] = defaultdict(list)
        self._merged: dict[Any, Result] = {}
        self._warmed: set[str] = set()
        """The backends that the worker has loaded."""
        indexes = dict.fromkeys(gpu_index(heat.device) for heat in heats)
        self.run = Run(machine=describe_machine([gpu(i) for i in indexes if i is not None]))
        self._saver = Saver(self.run, out, lambda: list(self._merged.values()))

    def hold(self, on_start: Callable[[Heat], None] = lambda _heat: None) -> None:
        """Each repeat runs all the heats in a fresh worker, so repeats lie apart in time."""
        with self._saver, self._worker:
            self._load_user_functions()
            for _ in range(self._repeat):
                device = self._heats[0].device
                for heat in self._heats:
                    if heat.device != device:  # a worker holds its GPU's memory until it ends
                        self._retire(device)
                        device = heat.device
                    on_start(heat)
                    self._race(heat)
                self._retire(device)

    def _load_user_functions(self) -> None:
        names = {name for heat in self._heats for name in heat.backends if is_user_function(name)}
        for name in sorted(names):
            try:
                self._worker.call(_load, name, loading=True)
            except WorkerLostError as error:
                raise InputError(f"--backend {name}: importing it {error}.") from None

    def _retire(self, device: str) -> None:
        """End the worker, first asking about the libraries that it has loaded."""
        if self._worker.running:
            for card in self.run.machine["devices"]:
                if card["device"] == device != "cpu":  # an idle card slows its link to save power
                    link = nvml().sensor(card["uuid"]).describe()
                    card["pcie_generation_busy"] = link["pcie_generation"]
            try:
                pools, builds = self._worker.call(_survey, loading=True)
            except WorkerLostError:
                return
            self.run.machine["devices"][0]["blas"] = pools
            self.run.machine.setdefault("builds", {}).update(builds)
        self._worker.close()

    def _race(self, heat: Heat) -> None:
        try:
            if not self._warmed.issuperset(heat.backends) or not self._worker.running:
                self._warmed = {*heat.backends, *(self._warmed if self._worker.running else ())}
                self._worker.call(warm_up, heat, loading=True)
            self._keep(self._worker.call(run_heat, heat))
        except WorkerLostError as loss:
            # A hang shows its culprit. A crash may come of damage that a rival did earlier.
            if len(heat.backends) == 1 or (loss.hung and loss.during in heat.backends):
                culprit = loss.during if len(heat.backends) > 1 else heat.backends[0]
                others = tuple(name for name in heat.backends if name != culprit)
                failure = heat.blank(culprit)
                failure.fail(str(loss))
                self._keep([failure])
                fields = [others] if others else []
            else:
                fields = [(name,) for name in heat.backends]
            for field in fields:
                self._race(dataclasses.replace(heat, backends=field))

    def _keep(self, results: list[Result]) -> None:
        for result in results:
            self._repeats[result.key].append(result)
            self._merged[result.key] = merge_repeats(self._repeats[result.key])
        self._saver.offer()


def _load(_pulse: Pulse, name: str) -> None:
    user_function(name)


def _survey(_pulse: Pulse) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    builds = {backend.name: backend.build_info() for backend in loaded_backends()}
    return thread_pools(), {name: build for name, build in builds.items() if build}
