"""One rank of the `collective` workload: a process that carries out orders."""

import contextlib
import functools
import json
import os
import platform
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from flopwatch.backends import all_backends
from flopwatch.backends._base import Buffer
from flopwatch.checking.arrays import Data
from flopwatch.devices import cpu
from flopwatch.devices.device import CPU, Device
from flopwatch.errors import UnavailableError, describe
from flopwatch.results.units import quantity
from flopwatch.runner.axes import Case, call_by_name
from flopwatch.signals import die_with_parent
from flopwatch.workloads._ranks import connect
from flopwatch.workloads.collective import WORKLOAD

_ROOM = 2.5  # times its arrays, for the check


class Rank:
    """One rank. `Ranks.order` calls its public methods."""

    def __init__(self, store: Any, rank: int) -> None:
        self._store, self._rank, self._torch = store, rank, all_backends()["torch"].lib
        self._distributed = self._torch.distributed
        self._data = Data([], [])

    def join(self) -> str:
        """Join the others, and give the host's name."""
        if not self._distributed.is_initialized():
            nccl = self._torch.cuda.is_available() and self._distributed.is_nccl_available()
            self._distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if nccl else "gloo",
                store=self._distributed.PrefixStore("torch", self._store),
                rank=self._rank,
                world_size=int(os.environ["WORLD_SIZE"]),
            )
        return platform.node()

    def allocate(self, case: Case, on_gpu: bool) -> None:
        self.release()
        torch, device = self._torch, CPU
        if on_gpu:  # a launcher may show each rank all of a machine's GPUs, or only its own
            device = Device.cuda(int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
        operator = WORKLOAD.build("torch", case, device)
        specs = call_by_name(WORKLOAD.arrays, case)
        needed = _ROOM * sum(spec.nbytes for part in specs for spec in part)
        neighbours = case["ranks"] / case.get("nodes", 1)
        free = torch.cuda.mem_get_info()[0] if on_gpu else cpu.free_memory() / neighbours
        if needed > free:
            raise UnavailableError(
                f"it needs about {quantity(needed, 'B')} of memory and {quantity(free, 'B')} "
                "is free; use a smaller size"
            )
        empty = functools.partial(torch.empty, dtype=torch.float32, device=str(device))
        self._data = Data(*([Buffer(empty(s.shape), s.dtype) for s in part] for part in specs))
        self._case, self._on_gpu, self._function = case, on_gpu, operator.function

    def release(self) -> None:
        self._data = Data([], [])
        self._torch.cuda.empty_cache()

    def check(self, seed: int) -> tuple[float, str | None]:
        """Make one call on new values. Gives its time, and what is wrong with the answer."""
        given, out = (buffer.array for buffer in self._data.buffers)
        facts = {"data": self._data, "rank": self._rank, "seed": seed}
        call_by_name(WORKLOAD.fill, self._case, **facts)
        out.fill_(float("nan"))
        if self._case["operation"] == "all-reduce":  # which works in place
            out.copy_(given)
        seconds, _ = self._timed(1)
        check = call_by_name(WORKLOAD.checker, self._case, **facts)
        return seconds, check(self._data.outputs).fault

    def time(self, count: int) -> tuple[float, float]:
        """Time some calls. One goes before them, which brings the ranks into step."""
        self._call()
        return self._timed(count)

    def _timed(self, count: int) -> tuple[float, float]:
        """The calls' time, and how long this rank took to issue them."""
        if not self._on_gpu:
            start = time.perf_counter()
            issuing = sum(self._call() for _ in range(count))
            return time.perf_counter() - start, issuing
        begin, end = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))
        begin.record()
        issuing = sum(self._call() for _ in range(count))
        end.record()
        end.synchronize()
        return begin.elapsed_time(end) / 1e3, issuing

    def _call(self) -> float:
        """Gives the time to issue it. NCCL's calls only queue their work, so they need no wait."""
        assert self._function
        given, out = self._data.inputs[0].array, self._data.outputs[0].array
        start = time.perf_counter()
        work = self._function(given, out, not self._on_gpu)
        issuing = time.perf_counter() - start
        if not self._on_gpu:
            work.wait()
        return issuing


def _reply(action: Callable[..., Any], arguments: dict[str, Any]) -> tuple[str, Any]:
    try:
        return "done", action(**arguments)
    except UnavailableError as error:
        return "unavailable", str(error)
    except Exception as error:  # noqa: BLE001
        return "error", describe(error)


def _exit_when_told(store: Any) -> NoReturn:
    """End the rank, even if it is stuck in a collective, when the store says so or has gone."""
    with contextlib.suppress(RuntimeError):
        store.wait(["stop"])
    os._exit(0)


def serve() -> NoReturn:
    """Be the rank that the environment names, until the run ends."""
    store, number = connect(), int(os.environ["RANK"])
    threading.Thread(target=_exit_when_told, args=[connect()], daemon=True).start()
    rank = Rank(connect(), number)
    with contextlib.suppress(RuntimeError):
        while True:
            action, arguments = json.loads(store.get(f"order/{number}"))
            store.delete_key(f"order/{number}")
            store.set(f"reply/{number}", json.dumps(_reply(getattr(rank, action), arguments)))
    os._exit(0)


def main() -> NoReturn:
    die_with_parent()
    serve()
