"""Running heats in workers, and keeping what they return."""

import dataclasses
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from flopwatch.devices.cpu import cpu
from flopwatch.devices.gpu import gpu, gpu_index
from flopwatch.errors import InputError
from flopwatch.results.repeats import merge_repeats
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.heat import Heat, run_heat
from flopwatch.runner.machine import describe_machine, thread_pools
from flopwatch.runner.worker import Pulse, Worker, WorkerLostError
from flopwatch.workloads._user import is_user_function, user_function

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def thread_environment(threads: int | None) -> dict[str, str]:
    """One thread count for every library: the given one, the user's variable, or our cores."""
    given = (os.environ.get(name, "") for name in _THREAD_VARIABLES)
    count = threads or next(
        (int(text) for text in given if text.isdecimal() and int(text)), cpu().cores
    )
    return dict.fromkeys(_THREAD_VARIABLES, str(count))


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
        self._heats, self._repeat, self._out = heats, repeat, out
        self._worker = Worker(timeout, thread_environment(threads))
        self._repeats: dict[Any, list[Result]] = defaultdict(list)
        self._merged: dict[Any, Result] = {}
        self._next_save = 0.0
        indexes = dict.fromkeys(gpu_index(heat.device) for heat in heats)
        self.run = Run(machine=describe_machine([gpu(i) for i in indexes if i is not None]))

    def hold(self, on_start: Callable[[Heat], None] = lambda _heat: None) -> None:
        """Each repeat runs all the heats in a fresh worker, so repeats lie apart in time."""
        try:
            self._load_user_functions()
            for _ in range(self._repeat):
                device = self._heats[0].device
                for heat in self._heats:
                    if heat.device != device:  # a worker holds its GPU's memory until it ends
                        self._retire()
                        device = heat.device
                    on_start(heat)
                    self._race(heat)
                self._retire()
        finally:
            self._worker.close()
            if self._merged:
                self._publish()

    def _load_user_functions(self) -> None:
        names = {name for heat in self._heats for name in heat.backends if is_user_function(name)}
        for name in sorted(names):
            try:
                self._worker.call(_load, name)
            except WorkerLostError as error:
                raise InputError(f"--backend {name}: importing it {error}.") from None

    def _retire(self) -> None:
        """End the worker, first asking which thread pools its libraries brought."""
        if self._worker.running:
            try:
                self.run.machine["devices"][0]["blas"] = self._worker.call(_thread_pools)
            except WorkerLostError:
                return
        self._worker.close()

    def _race(self, heat: Heat) -> None:
        try:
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
        if time.monotonic() >= self._next_save:
            self._publish()

    def _publish(self) -> None:
        """A file that has grown slow to write is written less often."""
        start = time.monotonic()
        self.run.results = list(self._merged.values())
        if self._out and (
            self._out.is_file() or not self._out.exists() or not self._worker.running
        ):
            try:
                self.run.save(self._out)
            except OSError as error:
                raise InputError(
                    f"--out {self._out}: {error.strerror}; the run stops here."
                ) from None
        cost = time.monotonic() - start
        self._next_save = time.monotonic() + 20 * cost if cost > 0.02 else 0


def _load(_pulse: Pulse, name: str) -> None:
    user_function(name)


def _thread_pools(_pulse: Pulse) -> list[dict[str, Any]]:
    return thread_pools()
