"""The kernels that GPU timing rests on: a blocking one, one of known length, and an L2 flush."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator

from flopwatch.devices import cuda
from flopwatch.devices.cuda import check
from flopwatch.devices.gpu import gpu
from flopwatch.errors import UnavailableError
from flopwatch.kernels.launch import Launch, load
from flopwatch.kernels.nvrtc import Source

SOURCE = Source("probes.cu")
_FIRST_WITH_CONTEXT_EVENTS = 12050


class Probes:
    """One GPU's probes. They run on a stream of their own."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._length, self._patience = ctypes.c_uint64(), ctypes.c_uint64()
        self._ticket = ctypes.c_uint32()
        with cuda.preparing(device) as cu:
            if check(cu.cuDriverGetVersion()) < _FIRST_WITH_CONTEXT_EVENTS:
                raise UnavailableError("the driver is too old; install one for CUDA 12.5 or later")
            self._spin = Launch(load(SOURCE, "flopwatch_spin", device), (1,), 1, [self._length])
            self._stream = int(check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
            self._start, self._end = (check(cu.cuEventCreate(0)) for _ in range(2))
            self._done = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            host = check(cu.cuMemHostAlloc(8, cu.CU_MEMHOSTALLOC_DEVICEMAP))
            mapped = ctypes.c_void_p(int(check(cu.cuMemHostGetDevicePointer(host, 0))))
        self._flags = (ctypes.c_uint32 * 2).from_address(int(host))
        self._flags[:] = [0, 0]
        arguments = [mapped, self._ticket, self._patience]
        self._blocker = Launch(load(SOURCE, "flopwatch_block", device), (1,), 1, arguments)

    def block(self, patience: float) -> None:
        self._ticket.value += 1
        self._patience.value = round(patience * 1e9)
        with cuda.using(self._device) as cu:
            self._blocker(self._stream)
            check(cu.cuEventRecord(self._start, self._stream))
            check(cu.cuCtxWaitEvent(cuda.context(self._device), self._start))

    def unblock(self) -> None:
        self._flags[0] = self._ticket.value

    def gave_up(self) -> bool:
        return bool(self._flags[1] == self._ticket.value)

    def drain(self) -> None:
        cuda.synchronize(self._device)

    def mark_end(self) -> None:
        with cuda.using(self._device) as cu:
            check(cu.cuCtxRecordEvent(cuda.context(self._device), self._done))
            check(cu.cuStreamWaitEvent(self._stream, self._done, 0))
            check(cu.cuEventRecord(self._end, self._stream))

    def elapsed(self) -> float:
        with cuda.using(self._device) as cu:
            return float(check(cu.cuEventElapsedTime(self._start, self._end))) * 1e-3

    def spin(self, seconds: float, stream: int = 0) -> None:
        """Launch a kernel that runs for this long."""
        self._length.value = round(seconds * 1e9)
        with cuda.using(self._device):
            self._spin(stream)

    @contextlib.contextmanager
    def flusher(self) -> Iterator[Callable[[], None]]:
        """A function that empties L2, after whatever is running."""
        card = gpu(self._device)
        size = 3 * card.l2
        with cuda.using(self._device) as cu:
            buffer = check(cu.cuMemAlloc(size))
            check(cu.cuMemsetD8(buffer, 0, size))
        arguments = [ctypes.c_void_p(int(buffer)), ctypes.c_uint64(size // 16)]
        evict = Launch(
            load(SOURCE, "flopwatch_evict", self._device), (4 * card.sms,), 512, arguments
        )

        def flush() -> None:
            self.drain()
            with cuda.using(self._device):
                evict(self._stream)

        try:
            yield flush
        finally:
            with cuda.using(self._device):
                cu.cuMemFree(buffer)


@functools.cache
def probes(device: int) -> Probes:
    return Probes(device)
