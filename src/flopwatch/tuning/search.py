"""Finding the fastest of many configurations: screen each briefly, then race the finalists."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from flopwatch.devices.device import Device
from flopwatch.results.result import Result
from flopwatch.runner.supervisor import Initializer, Job, Supervisor
from flopwatch.runner.worker import LOADING_SECONDS, Heartbeat, WorkerSpec
from flopwatch.timing.sampler import Budget
from flopwatch.tuning.space import Config

_SCREENING = Budget(0.03, most_rounds=4, warm_up=False)  # the check has made the first call
_TOO_SLOW = 1.5  # times the best so far; its screening ends early
_FINALISTS = 8
_CONTENTION = 1.15  # how far behind the leader a finalist may have been


@dataclass(frozen=True, kw_only=True)
class SearchJob(Job):
    """Some configurations, each as an implementation."""

    configs: Mapping[str, Config]
    blanks: Mapping[str, Result]
    budget: Budget
    final: bool

    def blank(self, name: str) -> Result:
        return copy.deepcopy(self.blanks[name])

    def run(self, heartbeat: Heartbeat) -> dict[str, Result]:
        return _trials[0](self, heartbeat)


Trials = Callable[[SearchJob, Heartbeat], dict[str, Result]]
"""Runs jobs in the worker. A final may give more results, such as a baseline's."""
_trials: list[Trials] = []


def _load(load: Callable[[], Trials], heartbeat: Heartbeat) -> None:
    heartbeat(patience=LOADING_SECONDS)
    _trials[:] = [load()]


class Search:
    """A search for the fastest configuration.

    `results` holds what is finished, even after an interruption.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        blanks: Sequence[Result],
        load: Callable[[], Trials],
        what: str,
        timeout: float,
        screened: Mapping[int, Result] = MappingProxyType({}),
    ) -> None:
        """Each configuration has a blank result. `load` runs in each worker, and loads `what`.

        Those that were `screened` in an earlier run are timed again only if they reach the final.
        """
        self._configs, self._blanks = configs, blanks
        first = Initializer(functools.partial(_load, load), f"loading {what} in a worker")
        self._supervisor = Supervisor(WorkerSpec(timeout), [first])
        self.found = dict(screened)
        """The result of each configuration so far, by its position."""
        for result in self.found.values():
            result.stage = "screening"
        self._others: dict[str, Result] = {}

    @property
    def results(self) -> list[Result]:
        return [*(self.found[index] for index in sorted(self.found)), *self._others.values()]

    def run(
        self, final: Budget, *, batch: int = 1, on_step: Callable[[int], None] = lambda _done: None
    ) -> None:
        """Screen the configurations, and race the finalists.

        `batch` configurations are screened together, where that is safe and saves time.
        """
        indexes = range(len(self._configs))
        with self._supervisor.worker:
            left = [index for index in indexes if index not in self.found]
            for start in range(0, len(left), batch):
                on_step(len(self.found))
                best = min(map(self._seconds, self.found), default=math.inf)
                screening = dataclasses.replace(_SCREENING, give_up_above=_TOO_SLOW * best)
                self._try(left[start : start + batch], screening, "screening")
            on_step(len(indexes))
            # A short screening can flatter, so go on until the leader has been in a final.
            while ranked := sorted((i for i in indexes if self.found[i].ok), key=self._seconds):
                if self.found[ranked[0]].stage == "final":
                    break
                reach = _CONTENTION * self._seconds(ranked[0])
                leaders = enumerate(ranked[:_FINALISTS])
                finalists = [i for rank, i in leaders if rank < 2 or self._seconds(i) <= reach]
                self._try(finalists, final, "final")

    def _seconds(self, index: int) -> float:
        return self.found[index].seconds or math.inf

    def _try(self, indexes: Sequence[int], budget: Budget, stage: str) -> None:
        named = {f"{self._blanks[index].name}({index})": index for index in indexes}
        job = SearchJob(
            device=Device(self._blanks[0].device),
            names=tuple(named),
            configs={name: self._configs[index] for name, index in named.items()},
            blanks={name: self._blanks[index] for name, index in named.items()},
            budget=budget,
            final=stage == "final",
        )
        for results in self._supervisor.run(job):
            for name, result in results.items():
                result.stage = stage
                if name in named:
                    self.found[named[name]] = result
                else:
                    self._others[name] = result
