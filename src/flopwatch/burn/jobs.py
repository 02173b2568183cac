"""A burn's jobs. Each runs one test for about a second, in a worker that keeps the tests."""

import functools
from abc import abstractmethod
from dataclasses import dataclass, field

from flopwatch.analysis.burn import MEMORY
from flopwatch.backends import drain_gpus
from flopwatch.burn.bits import Bits
from flopwatch.burn.gpu import GpuBits
from flopwatch.burn.host import HostBits
from flopwatch.burn.memory import Amount, MemoryTest
from flopwatch.burn.products import ProductTest
from flopwatch.burn.progress import Progress
from flopwatch.checking.arrays import ArrayFactory
from flopwatch.devices.cpu import thread_count
from flopwatch.devices.device import Device
from flopwatch.errors import UnavailableError, describe
from flopwatch.results.result import Result
from flopwatch.results.units import percent, quantity
from flopwatch.runner.axes import Case
from flopwatch.runner.supervisor import Job
from flopwatch.runner.worker import LOADING_SECONDS, Heartbeat
from flopwatch.runner.workload import Operator
from flopwatch.timing.threads import Contention
from flopwatch.workloads import gemm

_products: dict[str, ProductTest] = {}


@dataclass(kw_only=True, repr=False)
class Step(Result):
    """A job's result, with what the verdict needs."""

    progress: Progress = field(default_factory=Progress)
    contention: float = 0.0
    """On a CPU, the share of the time for which other processes kept ours waiting."""


@dataclass(frozen=True, kw_only=True)
class BurnJob(Job):
    """Runs one step of a test. Its one name is that of a mode, or `MEMORY`."""

    seconds: float = 0
    """With none, the test is set up and runs once."""

    @abstractmethod
    def blank(self, name: str) -> Step: ...

    def _timed(self, test: ProductTest | MemoryTest, step: Step) -> dict[str, Result]:
        contention = Contention() if self.device.is_cpu else None
        step.progress, step.seconds = test.run(self.seconds)
        if contention:
            step.contention, step.threads = contention.share(), thread_count()
        return {self.title: step}


@dataclass(frozen=True, kw_only=True)
class ProductJob(BurnJob):
    case: Case
    backends: tuple[str, ...]
    """The implementations of `gemm` to try. The first that supports the case is burned."""

    def blank(self, name: str) -> Step:  # noqa: ARG002
        return _blank(self.device, self.backends[0], self.case, "FLOP/s")

    def run(self, heartbeat: Heartbeat) -> dict[str, Result]:
        if self.title not in _products:
            heartbeat(patience=LOADING_SECONDS)
            backend, operator = self._build()
            shared = _shared(self.device, heartbeat)
            _products[self.title] = ProductTest(self.case, backend, operator, *shared)
        test, step = _products[self.title], self.blank(self.title)
        step.backend, step.flops = test.backend, test.flops
        try:
            return self._timed(test, step)
        except Exception as error:
            if test.has_answered:
                raise
            drain_gpus()  # a GPU that is beyond use raises here, which fails it
            raise UnavailableError(f"the first product failed: {describe(error)}") from None

    def _build(self) -> tuple[str, Operator]:
        refusals = []
        for backend in self.backends:
            try:
                return backend, gemm.WORKLOAD.build(backend, self.case, self.device)
            except UnavailableError as refusal:
                refusals.append(refusal)
        raise refusals[0]


@dataclass(frozen=True, kw_only=True)
class MemoryJob(BurnJob):
    amount: Amount

    def blank(self, name: str) -> Step:  # noqa: ARG002
        return _blank(self.device, "flopwatch", {"test": MEMORY}, "B/s")

    def run(self, heartbeat: Heartbeat) -> dict[str, Result]:
        heartbeat(patience=0 if self.seconds else LOADING_SECONDS)
        test, step = memory_test(self.amount, self.device, heartbeat), self.blank(MEMORY)
        results = self._timed(test, step)
        step.bytes = 2 * test.bytes  # a pass reads and writes
        step.note = (
            f"{quantity(test.bytes, 'B')}, {percent(test.bytes / test.free)} of what was free"
        )
        return results


def _blank(device: Device, backend: str, params: Case, unit: str) -> Step:
    return Step(
        kind="burn", name="burn", backend=backend, device=str(device), params=params, unit=unit
    )


@functools.cache
def _shared(device: Device, heartbeat: Heartbeat) -> tuple[ArrayFactory, Bits]:
    factory = ArrayFactory(device, heartbeat.again)
    return factory, HostBits(heartbeat.again) if device.is_cpu else GpuBits(factory)


@functools.cache
def memory_test(amount: Amount, device: Device, heartbeat: Heartbeat) -> MemoryTest:
    spare = 2 * max((test.bytes for test in _products.values()), default=0)
    return MemoryTest(amount, spare, *_shared(device, heartbeat))
