"""A lane: one worker after another, through which heats run and are rerun after a loss."""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from typing import Any

from flopwatch.backends import loaded_backends
from flopwatch.errors import InputError
from flopwatch.results.result import Result
from flopwatch.runner.heat import Heat, run_heat, warm_up
from flopwatch.runner.machine import thread_pools
from flopwatch.runner.worker import Pulse, Worker, WorkerLostError
from flopwatch.workloads._user import user_function

Survey = tuple[list[dict[str, Any]], dict[str, Any]]
"""A worker's thread pools, and how the libraries that it has loaded were built."""


class Lane:
    """`keep` gets the results. If the worker sees one card only, `alias` is its name there."""

    def __init__(
        self,
        timeout: float,
        environment: Mapping[str, str],
        keep: Callable[[list[Result]], None],
        alias: str | None = None,
    ) -> None:
        self._worker = _SharedWorker(timeout, environment)
        self._keep, self._alias = keep, alias
        self._warmed: set[str] = set()
        """The backends that the worker has loaded."""
        self._abandoned = False

    @property
    def running(self) -> bool:
        return self._worker.running

    def load(self, name: str) -> None:
        """Import a user's function."""
        try:
            self._worker.call(_load, name, loading=True)
        except WorkerLostError as error:
            raise InputError(f"--backend {name}: importing it {error}.") from None

    def prepare(self, heat: Heat) -> None:
        """Load the heat's libraries ahead of the race."""
        try:
            self._warm(heat)
        except WorkerLostError:  # the race will meet it again, and find the culprit
            return

    def _warm(self, heat: Heat) -> None:
        if not self._warmed.issuperset(heat.backends) or not self.running:
            self._warmed = {*heat.backends, *(self._warmed if self.running else ())}
            self._worker.call(warm_up, self._as_seen(heat), loading=True)

    def _as_seen(self, heat: Heat) -> Heat:
        return dataclasses.replace(heat, device=self._alias or heat.device)

    def race(self, heat: Heat) -> None:
        try:
            self._warm(heat)
            results = self._worker.call(run_heat, self._as_seen(heat))
        except WorkerLostError as loss:
            if not self._abandoned:
                self._recover(heat, loss)
            return
        for result in results:
            result.device = heat.device
        self._keep(results)

    def _recover(self, heat: Heat, loss: WorkerLostError) -> None:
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
            self.race(dataclasses.replace(heat, backends=field))

    def retire(self) -> Survey | None:
        """End the worker, first asking about the libraries that it has loaded."""
        try:
            return self._worker.call(_survey, loading=True) if self.running else None
        except WorkerLostError:
            return None
        finally:
            self._worker.close()

    def abandon(self) -> None:
        """End the worker for good, from any thread. No contender is blamed for that."""
        self._abandoned = True
        self._worker.close()


class _SharedWorker(Worker):
    """One thread may close it while another waits for it, and then closes it too."""

    def __init__(self, timeout: float, environment: Mapping[str, str]) -> None:
        super().__init__(timeout, environment)
        self._closing = threading.Lock()

    def close(self) -> None:
        with self._closing:
            super().close()


def _load(_pulse: Pulse, name: str) -> None:
    user_function(name)


def _survey(_pulse: Pulse) -> Survey:
    builds = {backend.name: backend.build_info() for backend in loaded_backends()}
    return thread_pools(), {name: build for name, build in builds.items() if build}
