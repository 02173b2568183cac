"""The harness for a collective, whose arrays and calls are in other processes: its ranks."""

import itertools
from collections.abc import Generator
from statistics import median

import numpy as np

from flopwatch.checking.bounds import CheckResult
from flopwatch.devices.cpu import free_memory
from flopwatch.devices.device import Device
from flopwatch.errors import UnavailableError
from flopwatch.results.result import Result
from flopwatch.results.units import counted
from flopwatch.runner.array_harness import Settings
from flopwatch.runner.axes import Case, call_by_name
from flopwatch.runner.harness import Call, Harness
from flopwatch.runner.measurement import Entry, Plan
from flopwatch.runner.worker import Heartbeat
from flopwatch.runner.workload import Workload
from flopwatch.timing.cache import CachePlan
from flopwatch.timing.host import BatchWatch
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Subject
from flopwatch.timing.timers import DeviceTimer
from flopwatch.workloads._ranks import JOINING_SECONDS, Ranks, launched

_BUDGET, _FEWEST_CALLS = Budget(0.5), 4
_RANK_BYTES = 400e6  # what a process takes once it has imported PyTorch
_kept: list[Ranks] = []
"""This worker's group, which is kept from case to case because it takes seconds to start."""


class CollectiveHarness(Harness):
    def __init__(
        self,
        workload: Workload,
        case: Case,
        device: Device,
        results: dict[str, Result],
        settings: Settings,
        heartbeat: Heartbeat,
    ) -> None:
        super().__init__(results, heartbeat)
        self._workload, self._case, self._device, self._settings = (
            workload,
            case,
            device,
            settings,
        )
        self._seeds = itertools.count()
        self._batches: list[np.ndarray] = []
        """For each batch and rank, the time of a call and the time to issue it."""

    def load(self, name: str) -> None:
        self._workload.build(name, self._case, self._device)
        self.heartbeat(name, patience=JOINING_SECONDS)
        self._ranks = self._group()
        self._ranks.hosts = self._ranks.order("join")
        self.resources.callback(lambda: self._ranks.lost or self._ranks.order("release"))
        self._ranks.order("allocate", case=self._case, on_gpu=self._device.is_gpu)

    def _group(self) -> Ranks:
        count, launch = self._case["ranks"], launched()
        gpus = [int(index) for index in self._case.get("gpus", "").split(",") if index][:count]
        if launch and count != launch.ranks:
            raise UnavailableError(f"the launcher has started {launch.ranks} ranks, not {count}")
        if gpus and count > len(gpus):
            raise UnavailableError(f"{count} ranks need as many GPUs, and {len(gpus)} are chosen")
        if _kept and (_kept[0].lost or (_kept[0].count, _kept[0].gpus) != (count, gpus)):
            _kept.pop().close()
        if not (_kept or launch) and count * _RANK_BYTES > free_memory():
            raise UnavailableError(f"{count} ranks would not fit in memory; use fewer")
        _kept[:] = _kept or [Ranks(count, gpus)]
        return _kept[0]

    def fill(self, seed: int) -> bool:
        """Every check has new values, and PyTorch keeps no answers to be looked for."""
        return seed < 2

    def call(self, name: str) -> Call:
        if not (seed := next(self._seeds)):
            self.heartbeat(name, patience=JOINING_SECONDS)  # NCCL connects in its first call
        times, faults = zip(*self._ranks.order("check", seed=seed), strict=True)
        wrong = [f"on {self._ranks.name(rank)}, {each}" for rank, each in enumerate(faults) if each]
        others = f" ({len(wrong)} of {len(faults)} ranks are wrong)" * (len(wrong) > 1)
        outcome = CheckResult(None, wrong[0] + others) if wrong else CheckResult(0.0)
        return Call(max(times), lambda: outcome)

    def plans(self, names: list[str]) -> Generator[Plan, None, None]:  # noqa: ARG002
        budget = self._settings.budget or _BUDGET
        yield Plan(DeviceTimer(), CachePlan("warm"), budget, self._settings.sustain, elsewhere=True)

    def entry(self, name: str) -> Entry:
        result, ranks, on_gpu = self.results[name], self._ranks, self._device.is_gpu
        result.variant = "NCCL" if on_gpu else "Gloo"
        result.note = f"{result.variant}, on {counted(len(set(ranks.hosts)), 'machine')}. " + (
            "Rates are bus bandwidths." if ranks.count > 1 else "One rank sends nothing."
        )
        watch = BatchWatch(self._time)
        watch.timer, watch.batch = "events" if on_gpu else "host", _FEWEST_CALLS
        work = call_by_name(self._workload.work, self._case)
        return Entry(result, Subject([lambda: self._time(1)]), work, watch)

    def _time(self, count: int) -> float:
        """Time a batch by its slowest rank, as nccl-tests does with `-a 3`."""
        self._batches.append(np.array(self._ranks.order("time", count=count)) / count)
        del self._batches[:-1000]
        return float(self._batches[-1][:, 0].max() * count)

    def review(self, name: str) -> None:
        """Name the slowest rank. The others wait for it, so their calls take as long as its own.

        It stands out by ending later than they do, or by taking longer to issue a call.
        """
        if self._ranks.count > 1:
            lateness = np.median(self._batches, axis=0).sum(axis=1)
            rank = int(lateness.argmax())
            lag = float(lateness[rank] - median(np.delete(lateness, rank)))
            self.results[name].slowest_rank = {
                "rank": rank,
                "host": self._ranks.hosts[rank],
                "lag": lag,
            }
