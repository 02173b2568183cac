"""Running a list of jobs on their devices, and collecting the results."""

import contextlib
import itertools
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from typing import Any

from flopwatch.devices.cpu import thread_count, thread_limits
from flopwatch.devices.device import CPU, Device
from flopwatch.devices.gpu import find_gpus
from flopwatch.devices.nvml import nvml
from flopwatch.devices.placement import cpus_near
from flopwatch.results.destination import Destination
from flopwatch.results.repeats import merge_repeats
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.growth import Growth
from flopwatch.runner.machine import describe_libraries, describe_machine
from flopwatch.runner.saving import Saver
from flopwatch.runner.supervisor import Initializer, Job, Supervisor
from flopwatch.runner.worker import WorkerLostError, WorkerSpec


class Scheduler:
    """Runs jobs in workers. `run` holds what is finished, even after an interruption.

    Several GPUs run each case at the same time, unless `in_turn`. The CPU always runs alone.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        *,
        repeat: int = 1,
        threads: int | None = None,
        timeout: float = 60,
        out: Destination | None = None,
        in_turn: bool = False,
        longest_call: float = math.inf,
        initializers: Sequence[Initializer] = (),
        earlier: Run | None = None,
        order: Callable[[Result], int] = lambda _result: 0,
    ) -> None:
        """Results are sorted by `order`, then by device, then as they arrived.

        `earlier` is a run on this machine that these jobs complete.
        """
        self._jobs: dict[Device, list[Job]] = defaultdict(list)
        for job in jobs:
            self._jobs[job.device].append(job)
        self.steps = len(jobs) * repeat
        self._repeat, self._threads, self._timeout = repeat, threads, timeout
        self._in_turn, self._initializers, self._order = in_turn, initializers, order
        found = find_gpus()[0] if self._jobs.keys() - {CPU} else []
        self._cards = {d: card for d in self._jobs for card in found if card.device == d}
        self._repeats: dict[Any, list[Result]] = defaultdict(list)
        self._merged: dict[str, dict[Any, Result]] = {device: {} for device in self._jobs}
        self._growth = Growth(longest_call)
        self._lock = threading.Lock()
        self.run = Run(machine=describe_machine(list(self._cards.values())))
        if len(self._cards) > 1:
            self.run.machine["gpus_at_once"] = 1 if in_turn else len(self._cards)
        if earlier:
            self.run.machine = self.run.machine if jobs else earlier.machine
            for result in earlier.results:
                self._merge(result)
        self.saver = Saver(self.run, out, self._results, cpu=CPU in self._jobs)

    def execute(
        self,
        on_start: Callable[[str], None] = lambda _title: None,
        on_results: Callable[[list[Result]], None] = lambda _results: None,
    ) -> None:
        """Run every job in fresh workers for each repeat, so that repeats lie apart in time.

        `on_results` gets results as they arrive, merged with their earlier repeats.
        """
        self._on_start, self._on_results = on_start, on_results
        groups: dict[str, list[Device]] = defaultdict(list)
        for device in self._jobs:
            groups[device if self._in_turn else device.type].append(device)
        with self.saver:
            for devices in [*groups.values()] * self._repeat:
                if devices[0].is_gpu and len(self._cards) > 1:
                    self._run_together(devices)
                for device in devices:
                    self._run_alone(device)

    def _supervisor(self, gpu: int | None = None) -> Supervisor:
        """Make a device's supervisor.

        Libraries claim memory on every card that they can see, so one of several sees one.
        """
        workers = 1 if gpu is None else len(self._cards)
        limits = thread_limits(self._threads or max(1, thread_count() // workers))
        return Supervisor(WorkerSpec(self._timeout, limits, gpu), self._initializers)

    def _runs_alone(self, job: Job) -> bool:
        return job.device.is_cpu or len(self._cards) < 2 or job.needs_every_gpu

    def _run_alone(self, device: Device) -> None:
        jobs = [*filter(self._runs_alone, self._jobs[device])]
        hidden = device.is_gpu and device.ordinal and any(job.uses_default_gpu for job in jobs)
        supervisor = self._supervisor(device.ordinal if hidden else None)
        with supervisor.worker:  # it holds its GPU's memory until it ends
            for job in jobs:
                self._on_start(job.title)
                self._run_job(supervisor, job)
            self._describe(supervisor, device)

    def _run_together(self, devices: list[Device]) -> None:
        """Keep the cards in step, so that each runs a case under the same load from the others."""
        with contextlib.ExitStack() as stack:
            threads = {}
            for device in devices:
                cpus = cpus_near(self._cards[device].uuid)
                threads[device] = SupervisorThread(self._supervisor(device.ordinal), cpus)
                stack.callback(threads[device].close)
            lists = (itertools.filterfalse(self._runs_alone, self._jobs[d]) for d in devices)
            for step in itertools.zip_longest(*lists):
                jobs = [job for job in step if job]
                for job in jobs:
                    self._on_start(job.title)
                for action in (Supervisor.warm_up, self._run_job):
                    await_tasks([threads[job.device].start(action, job) for job in jobs])
            await_tasks(
                [thread.start(self._describe, device) for device, thread in threads.items()]
            )

    def _run_job(self, supervisor: Supervisor, job: Job) -> None:
        for results in self._growth.screened(job, supervisor.run):
            with self._lock:
                merged = [*map(self._merge, results.values())]
                self.saver.offer()
                self._on_results(merged)

    def _merge(self, result: Result) -> Result:
        self._repeats[key := result.key].append(result)
        merged = merge_repeats(self._repeats[key])
        self._merged.setdefault(result.device, {})[key] = merged
        return merged

    def _results(self) -> list[Result]:
        merged = (result for results in self._merged.values() for result in results.values())
        return sorted(merged, key=self._order)

    def _describe(self, supervisor: Supervisor, device: Device) -> None:
        """Add to the machine block what can be seen only while the worker is alive."""
        if supervisor.worker.running and device in self._cards:  # an idle card slows its link
            link = nvml().sensor(self._cards[device].uuid).describe()["pcie_generation"]
            with self._lock:
                card = self.run.machine["devices"][1 + [*self._cards].index(device)]
                card["pcie_generation_busy"] = link
        self._describe_libraries(supervisor, device)

    def _describe_libraries(self, supervisor: Supervisor, device: Device) -> None:
        if not supervisor.worker.running:
            return
        machine = self.run.machine
        with contextlib.suppress(WorkerLostError):
            pools, builds = supervisor.worker.call(describe_libraries)
            with self._lock:
                if device.is_cpu or CPU not in self._jobs:
                    machine["devices"][0]["blas"] = pools
                machine.setdefault("builds", {}).update(builds)


class SupervisorThread:
    """A supervisor on a thread of its own, which is pinned to some CPUs.

    A worker dies with the thread that started it, and inherits that thread's CPUs.
    """

    def __init__(self, supervisor: Supervisor, cpus: list[int]) -> None:
        self._supervisor, self._thread = supervisor, ThreadPoolExecutor(1)
        self._task = self._thread.submit(_pin_thread, cpus)

    def start(self, action: Callable[[Supervisor, Any], None], argument: Any) -> Future[None]:
        self._task = self._thread.submit(action, self._supervisor, argument)
        return self._task

    def close(self) -> None:
        self._supervisor.abandon()
        while wait([self._task], 0.1).not_done:  # it may have been about to start a worker
            self._supervisor.abandon()
        self._supervisor.abandon()
        self._thread.shutdown()


def _pin_thread(cpus: list[int]) -> None:
    with contextlib.suppress(AttributeError, OSError):  # only Linux can, and a sandbox may refuse
        os.sched_setaffinity(0, cpus)


def await_tasks(tasks: list[Future[None]], on_wake: Callable[[], None] = lambda: None) -> None:
    """Wait for all, or raise the first error. Waking now and then lets Ctrl-C through."""
    while tasks:
        done, pending = wait(tasks, 0.25, FIRST_EXCEPTION)
        for task in done:
            task.result()
        tasks = list(pending)
        on_wake()
