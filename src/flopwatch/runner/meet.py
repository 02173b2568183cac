"""Running heats in workers, and keeping what they return."""

import contextlib
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from typing import Any

from flopwatch.devices.cpu import thread_count, thread_limits
from flopwatch.devices.gpu import gpu, gpu_index
from flopwatch.devices.nvml import nvml
from flopwatch.devices.placement import cpus_near, showing_only
from flopwatch.results.destination import Destination
from flopwatch.results.repeats import merge_repeats
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.heat import Heat
from flopwatch.runner.lane import Lane
from flopwatch.runner.machine import describe_machine
from flopwatch.runner.saving import Saver
from flopwatch.workloads._user import is_user_function

OnStart = Callable[[Heat], None]


class Meet:
    """A list of heats. `run` holds what is finished, even after an interruption.

    Several GPUs run each case at the same time, unless `in_turn`. The CPU always runs alone.
    """

    def __init__(
        self,
        heats: Sequence[Heat],
        *,
        repeat: int = 1,
        threads: int | None = None,
        timeout: float = 60,
        out: Destination | None = None,
        in_turn: bool = False,
    ) -> None:
        self._heats: dict[str, list[Heat]] = defaultdict(list)
        for heat in heats:
            self._heats[heat.device].append(heat)
        self._repeat, self._threads, self._timeout = repeat, threads, timeout
        self._cards = {d: gpu(i) for d in self._heats if (i := gpu_index(d)) is not None}
        self._in_turn = in_turn
        self._repeats: dict[Any, list[Result]] = defaultdict(list)
        self._merged: dict[str, dict[Any, Result]] = {device: {} for device in self._heats}
        self._keeping = threading.Lock()
        self.run = Run(machine=describe_machine(list(self._cards.values())))
        if len(self._cards) > 1:
            self.run.machine["gpus_at_once"] = 1 if in_turn else len(self._cards)
        self.saver = Saver(self.run, out, self._results, cpu="cpu" in self._heats)

    def hold(self, on_start: OnStart = lambda _heat: None) -> None:
        """Each repeat runs all the heats in fresh workers, so repeats lie apart in time."""
        lane = Lane(self._timeout, self._thread_limits(1), self._keep)
        with self.saver, contextlib.ExitStack() as ending:
            ending.callback(lane.abandon)
            names = {b for heats in self._heats.values() for heat in heats for b in heat.backends}
            for name in sorted(filter(is_user_function, names)):
                lane.load(name)
            for devices in self._turns() * self._repeat:
                if devices != ["cpu"] and len(self._cards) > 1:
                    lane.retire()  # a user's module may have claimed a card
                    self._hold_abreast(devices, on_start)
                for device in devices:
                    self._hold_alone(lane, device, on_start)

    def _turns(self) -> list[list[str]]:
        """The devices, in groups that work at the same time."""
        groups: dict[str, list[str]] = defaultdict(list)
        for device in self._heats:
            groups[device if self._in_turn or device == "cpu" else "cuda"].append(device)
        return list(groups.values())

    def _thread_limits(self, workers: int) -> dict[str, str]:
        return thread_limits(self._threads or max(1, thread_count() // workers))

    def _runs_alone(self, heat: Heat) -> bool:
        """A copy between two cards needs both to itself."""
        return heat.device == "cpu" or len(self._cards) == 1 or "peer" in heat.params

    def _hold_alone(self, lane: Lane, device: str, on_start: OnStart) -> None:
        for heat in filter(self._runs_alone, self._heats[device]):
            on_start(heat)
            lane.race(heat)
        self._retire(lane, device)  # a worker holds its GPU's memory until it ends

    def _hold_abreast(self, devices: list[str], on_start: OnStart) -> None:
        """The cards keep step, so that each meets a case under the same load from the others."""
        limits = self._thread_limits(len(self._cards))
        with contextlib.ExitStack() as ending:
            tracks = {}
            for device in devices:
                card = self._cards[device]
                # Libraries claim memory on every card that they can see, so each sees one.
                lane = Lane(self._timeout, limits | showing_only(card.index), self._keep, "cuda:0")
                tracks[device] = _Track(lane, cpus_near(card.uuid))
                ending.callback(tracks[device].close)
            lists = (itertools.filterfalse(self._runs_alone, self._heats[d]) for d in devices)
            for step in itertools.zip_longest(*lists):
                heats = [heat for heat in step if heat]
                for heat in heats:
                    on_start(heat)
                for action in (Lane.prepare, Lane.race):
                    _await([tracks[heat.device].start(action, heat) for heat in heats])
            _await([track.start(self._retire, device) for device, track in tracks.items()])

    def _retire(self, lane: Lane, device: str) -> None:
        link = None
        if lane.running and device in self._cards:  # an idle card slows its link to save power
            link = nvml().sensor(self._cards[device].uuid).describe()
        survey = lane.retire()
        with self._keeping:
            for card in self.run.machine["devices"]:
                if link and card["device"] == device:
                    card["pcie_generation_busy"] = link["pcie_generation"]
            if survey:
                if device == "cpu" or "cpu" not in self._heats:
                    self.run.machine["devices"][0]["blas"] = survey[0]
                self.run.machine.setdefault("builds", {}).update(survey[1])

    def _keep(self, results: list[Result]) -> None:
        with self._keeping:
            for result in results:
                self._repeats[result.key].append(result)
                self._merged[result.device][result.key] = merge_repeats(self._repeats[result.key])
            self.saver.offer()

    def _results(self) -> list[Result]:
        return [result for results in self._merged.values() for result in results.values()]


class _Track:
    """A lane on a thread of its own.

    A worker dies with the thread that started it, and inherits that thread's CPUs.
    """

    def __init__(self, lane: Lane, cpus: list[int]) -> None:
        self._lane, self._thread = lane, ThreadPoolExecutor(1)
        self._task = self._thread.submit(_pin_thread, cpus)

    def start(self, action: Callable[[Lane, Any], None], argument: Any) -> Future[None]:
        self._task = self._thread.submit(action, self._lane, argument)
        return self._task

    def close(self) -> None:
        self._lane.abandon()
        while wait([self._task], 0.1).not_done:  # it may have been about to start a worker
            self._lane.abandon()
        self._lane.abandon()
        self._thread.shutdown()


def _pin_thread(cpus: list[int]) -> None:
    with contextlib.suppress(AttributeError, OSError):  # only Linux can, and a sandbox may refuse
        os.sched_setaffinity(0, cpus)


def _await(tasks: list[Future[None]]) -> None:
    """Wait for all, or raise the first error. Waking now and then lets Ctrl-C through."""
    while tasks:
        done, pending = wait(tasks, 0.25, FIRST_EXCEPTION)
        for task in done:
            task.result()
        tasks = list(pending)
