"""One kernel made ready for one layout: a call only finds scratch memory and launches."""

import threading

from flopwatch.devices import cuda
from flopwatch.devices.cuda import check
from flopwatch.devices.gpu import gpu
from flopwatch.kernels import scratch
from flopwatch.kernels.gemm.geometry.base import Kernel
from flopwatch.kernels.gemm.launches import Launches
from flopwatch.kernels.gemm.layout import Product

_LARGEST_OVERLAPPED = 3e9  # operations


class Plan:
    """Computes products of one layout on one GPU."""

    def __init__(self, kernel: Kernel, device: int) -> None:
        self.device, self._cu, self._context = device, cuda.driver(), int(cuda.context(device))
        self._lock = threading.Lock()  # the arguments are shared until the launch has copied them
        self._swap = kernel.variant.swap
        self._scratch_bytes = kernel.scratch_bytes
        self._pool = scratch.pool(device) if self._scratch_bytes else None
        with cuda.using(device):  # autograd's threads start without a context
            self._launches = Launches(kernel, device)
        self._overlaps = gpu(device).capability == (9, 0) and not kernel.variant.portable
        self._overlaps_in_graph = self._overlaps and not _needs_even_placement(kernel.product)

    def __call__(self, a: int, b: int, out: int, extras: tuple[int, ...], stream: int) -> None:
        """`extras` are the addresses of the bias and of A's and B's scales, or nothing."""
        cu, size = self._cu, self._scratch_bytes
        if int(check(cu.cuCtxGetCurrent())) != self._context:  # asking is quicker than switching
            with cuda.using(self.device):
                return self(a, b, out, extras, stream)
        if self._swap:
            a, b, extras = b, a, extras and (extras[0], extras[2], extras[1])
        capturing = stream != 0 and bool(check(cu.cuStreamIsCapturing(stream)))
        if not size:
            return self._run(a, b, out, extras, 0, stream, capturing)
        if capturing and (room := scratch.owned_by_graph(self.device, stream, size)):
            return self._run(a, b, out, extras, room, stream, capturing)
        pooled = check(cu.cuMemAllocFromPoolAsync(size, self._pool, stream))
        try:
            return self._run(a, b, out, extras, int(pooled), stream, capturing)
        finally:
            cu.cuMemFreeAsync(pooled, stream)

    def _run(
        self,
        x: int,
        y: int,
        out: int,
        extras: tuple[int, ...],
        room: int,
        stream: int,
        capturing: bool,
    ) -> None:
        # Each launch starts beside the one before it. So does the first in a graph, where calls
        # follow each other closely enough for that to pay.
        overlap = capturing and self._overlaps_in_graph
        with self._lock:
            self._launches.point_at(x, y, out, extras, room)
            self._launches.start_early(overlap)
            for launch in self._launches.in_order:
                launch(stream, overlap=overlap)
                overlap = self._overlaps


def _needs_even_placement(product: Product) -> bool:
    """Is it limited by L2, and long enough to lose more than an early start gains?

    Blocks that start early land on whichever SMs come free, away from those that share their loads.
    """
    m, n = product.x.rows, product.y.rows
    return product.itemsize < 4 and min(m, n) > 64 and 2 * m * n * product.k > _LARGEST_OVERLAPPED
