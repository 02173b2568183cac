"""Finding the fastest of many configurations: screen each briefly, then race the finalists."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Protocol

from flopwatch.results.result import Result
from flopwatch.runner.space import Config
from flopwatch.runner.worker import Pulse, Worker, WorkerLostError
from flopwatch.timing.sampler import Budget

_SCREENING = Budget(0.03, most_rounds=4, warm_up=False)  # the check has made the first call
_HOPELESS = 1.5
_FINALISTS = 8
_CONTENTION = 1.15  # how far behind the leader a finalist may have been


class Trials(Protocol):
    """Lives in the worker."""

    def run(
        self, configs: Sequence[Config], budget: Budget, pulse: Pulse, *, final: bool
    ) -> list[Result]:
        """A result for each configuration. A final may add others, such as a baseline's."""


_trials: list[Trials] = []


def _load(_pulse: Pulse, make: Callable[[], Trials]) -> None:
    _trials[:] = [make()]


def _run(pulse: Pulse, configs: Sequence[Config], budget: Budget, final: bool) -> list[Result]:
    return _trials[0].run(configs, budget, pulse, final=final)


class Search:
    """`results` holds what is finished, even after an interruption.

    `make` builds the trials in each new worker. `blank` makes a configuration's empty result.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        make: Callable[[], Trials],
        blank: Callable[[Config], Result],
        worker: Worker,
    ) -> None:
        self._configs, self._make, self._blank, self._worker = configs, make, blank, worker
        self._found: dict[int, Result] = {}
        self._others: list[Result] = []

    @property
    def results(self) -> list[Result]:
        return [*(self._found[index] for index in sorted(self._found)), *self._others]

    def run(
        self, final: Budget, *, batch: int = 1, on_step: Callable[[int], None] = lambda _done: None
    ) -> None:
        """`batch` configurations are screened together, where that is safe and saves time."""
        indexes = range(len(self._configs))
        with self._worker:
            for start in indexes[::batch]:
                on_step(start)
                best = min(map(self._seconds, self._found), default=math.inf)
                screening = dataclasses.replace(_SCREENING, hopeless_above=_HOPELESS * best)
                self._try(indexes[start : start + batch], screening, "screening")
            on_step(len(indexes))
            # A short screening can flatter, so go on until the leader has been in a final.
            while ranked := sorted((i for i in indexes if self._found[i].ok), key=self._seconds):
                if self._found[ranked[0]].stage == "final":
                    break
                reach = _CONTENTION * self._seconds(ranked[0])
                field = [
                    i
                    for n, i in enumerate(ranked[:_FINALISTS])
                    if n < 2 or self._seconds(i) <= reach
                ]
                self._try(field, final, "final")

    def _seconds(self, index: int) -> float:
        return self._found[index].seconds or math.inf

    def _try(self, indexes: Sequence[int], budget: Budget, stage: str) -> None:
        configs = [self._configs[index] for index in indexes]
        if not self._worker.running:
            self._worker.call(_load, self._make, loading=True)
        try:
            results = self._worker.call(_run, configs, budget, stage == "final")
        except WorkerLostError as loss:
            if len(indexes) > 1:
                for index in indexes:
                    self._try([index], budget, stage)
                return
            results = [self._blank(configs[0])]
            results[0].fail(str(loss))
        for result in results:
            result.stage = stage
        self._found.update(zip(indexes, results, strict=False))
        self._others = results[len(indexes) :] or self._others
