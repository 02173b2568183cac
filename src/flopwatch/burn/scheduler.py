"""Plans a burn, and runs it on every device at once."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Sequence

from flopwatch.analysis.burn import MEMORY
from flopwatch.burn.account import Account
from flopwatch.burn.device import DeviceBurn
from flopwatch.burn.jobs import BurnJob, MemoryJob, ProductJob
from flopwatch.burn.memory import Amount
from flopwatch.burn.modes import MODES, case_of, modes_of
from flopwatch.devices.cpu import allowed_cpus, thread_count, thread_limits
from flopwatch.devices.device import Device
from flopwatch.devices.nvml import nvml
from flopwatch.devices.placement import cpus_near
from flopwatch.errors import InputError
from flopwatch.results.destination import Destination
from flopwatch.results.labels import device_facts
from flopwatch.results.result import Result
from flopwatch.runner.importing import import_in_worker, is_user_function
from flopwatch.runner.scheduler import Scheduler, SupervisorThread, await_tasks
from flopwatch.runner.supervisor import Initializer, Supervisor
from flopwatch.runner.worker import WorkerSpec

# In the order of preference. Each works on our arrays in place, so their values can change.
_LIBRARIES = {"cuda": ("torch", "cupy", "flopwatch"), "cpu": ("numpy", "torch", "flopwatch")}
_NOT_PLAIN = {"int8", "float8"}  # their answer has another dtype, so `a @ b` is not their GEMM
_SAVING_PERIOD = 1.0


def plan_burn(
    devices: Sequence[Device],
    threads: int,
    *,
    backend: str | None,
    dtypes: Sequence[str],
    memory: Amount,
) -> list[BurnJob]:
    """List a job for each test of each device. Without `dtypes`, it gets the modes that it has."""
    known = sorted({name for names in _LIBRARIES.values() for name in names})
    is_users = bool(backend and is_user_function(backend))
    if backend is not None and ("," in backend or not (is_users or backend in known)):
        raise InputError(f"--backend {backend}: give one of {', '.join(known)} or module:function.")
    jobs: list[BurnJob] = []
    for device in devices:
        usual = {*modes_of(device)} - (_NOT_PLAIN if is_users else set())
        if device.is_cpu and backend not in {None, "torch"}:  # NumPy's float16 would seem to hang
            usual = {mode for mode in usual if not MODES[mode].extensions}
        for mode in (mode for mode in MODES if mode in (dtypes or usual)):
            backends = (backend,) if backend else _libraries(device, mode)
            case = case_of(mode, device, threads)
            jobs.append(ProductJob(device=device, names=(mode,), case=case, backends=backends))
        jobs.append(MemoryJob(device=device, names=(MEMORY,), amount=memory))
    return jobs


def _libraries(device: Device, mode: str) -> tuple[str, ...]:
    """List the libraries to try. On a CPU, only PyTorch uses the instructions for short types."""
    return ("torch",) if device.is_cpu and MODES[mode].extensions else _LIBRARIES[device.type]


def cpu_threads(devices: Sequence[Device]) -> int:
    """Every core, but one for each GPU's worker."""
    return max(1, thread_count() - sum(device.is_gpu for device in devices))


class Burn(Scheduler):
    """Runs a burn on all devices.

    Each device has a worker and a thread, and waits for no other once the burn has begun.
    """

    def __init__(
        self,
        jobs: Sequence[BurnJob],
        duration: float,
        *,
        threads: int,
        timeout: float,
        out: Destination | None,
    ) -> None:
        named = {name for job in jobs if isinstance(job, ProductJob) for name in job.backends}
        imports = [
            Initializer(functools.partial(import_in_worker, n), f"--backend {n}: importing it")
            for n in filter(is_user_function, named)
        ]
        super().__init__(jobs, threads=threads, timeout=timeout, out=out, initializers=imports)
        self._duration, self._began, self._saved = duration, math.inf, -math.inf
        self._burns: dict[Device, DeviceBurn] = {}
        for device in self._jobs:
            own, card = [job for job in jobs if job.device == device], self._cards.get(device)
            account = Account(nvml().sensor(card.uuid)) if card else None
            facts = device_facts(device, self.run.machine)
            self._burns[device] = DeviceBurn(own, duration, facts, account)

    def burn(self, on_progress: Callable[[float, list[str]], None]) -> None:
        """Run the burn.

        `on_progress` often gets the seconds that have passed, and a line for each device.
        """

        def wake() -> None:
            if time.monotonic() - self._saved > _SAVING_PERIOD:
                self._saved = time.monotonic()
                with self._lock:
                    self._results()  # the display shows these checks, saved or not
                    self.saver.offer()
            passed = min(max(time.monotonic() - self._began, 0), self._duration)
            on_progress(passed, [each.status() for each in self._burns.values()])

        with self.saver, contextlib.ExitStack() as stack:
            threads = {}
            for device, each in self._burns.items():
                stack.enter_context(each.account or contextlib.nullcontext())
                threads[device] = self._thread(device)
                stack.callback(threads[device].close)
            for action in (self._prepare, self._burn):
                await_tasks([thread.start(action, d) for d, thread in threads.items()], wake)
                self._began = min(self._began, time.monotonic())

    def _thread(self, device: Device) -> SupervisorThread:
        card = self._cards.get(device)
        limits = thread_limits(1 if card else self._threads)
        spec = WorkerSpec(self._timeout, limits, card.index if card else None)
        cpus = cpus_near(card.uuid) if card else allowed_cpus()
        return SupervisorThread(Supervisor(spec, self._initializers), cpus)

    def _prepare(self, supervisor: Supervisor, device: Device) -> None:
        self._burns[device].prepare(supervisor)

    def _burn(self, supervisor: Supervisor, device: Device) -> None:
        self._burns[device].burn(supervisor, self._began)
        self._describe_libraries(supervisor, device)

    def _results(self) -> list[Result]:
        """List the results, once a test has run: a bad `--backend` must not replace an old file."""
        if not any(each.has_begun for each in self._burns.values()):
            return []
        return [result for each in self._burns.values() for result in each.snapshot()]
