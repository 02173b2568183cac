"""One kernel made ready for one layout: a call only fills in the addresses and launches."""

import ctypes
import threading
from collections.abc import Iterator
from typing import Any

from flopwatch.devices import cuda
from flopwatch.devices.cuda import check
from flopwatch.devices.gpu import gpu
from flopwatch.kernels import scratch
from flopwatch.kernels.gemm import packing
from flopwatch.kernels.gemm.layout import LINE, Operand, Product
from flopwatch.kernels.gemm.variants import Kernel
from flopwatch.kernels.launch import Launch, load, struct

_ADDING_THREADS = 256  # as in deep.cu

Problem = struct("x y d", "x_p x_k y_q y_k d_p d_q", "p q k store_width")
Schedule = struct("", "", "stages steps")


class _TensorMap:
    """Tells the copy engine an operand's layout, and the box that one copy moves."""

    def __init__(self, product: Product, operand: Operand, tile_rows: int, *, shared: bool) -> None:
        cu = self._cu = cuda.driver()
        count, length, between, _within = product.runs(operand)
        line = LINE // product.itemsize
        lines = (tile_rows if product.k_major(operand) else line) // (2 if shared else 1)
        types = cu.CUtensorMapDataType
        wide = product.itemsize == 4
        encoded = cu.cuTensorMapEncodeTiled(
            types.CU_TENSOR_MAP_DATA_TYPE_UINT32 if wide else types.CU_TENSOR_MAP_DATA_TYPE_UINT16,
            2,
            256,  # any aligned address, until `point_at`
            [cu.cuuint64_t(length), cu.cuuint64_t(count)],
            [cu.cuuint64_t(between * product.itemsize)],
            [cu.cuuint32_t(line), cu.cuuint32_t(lines)],
            [cu.cuuint32_t(1), cu.cuuint32_t(1)],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        room = (ctypes.c_char * 256)()
        self.argument = (ctypes.c_char * 128).from_buffer(room, -ctypes.addressof(room) % 128)
        ctypes.memmove(self.argument, check(encoded).getPtr(), 128)
        self._address = 0
        self._map = cu.CUtensorMap(ctypes.addressof(self.argument))

    def point_at(self, address: int) -> None:
        if address != self._address:
            check(self._cu.cuTensorMapReplaceAddress(self._map, address))
            self._address = address


class Plan:
    """Computes products of one layout on one GPU."""

    def __init__(self, kernel: Kernel, device: int) -> None:
        variant, product = kernel
        self.device, self._cu, self._context = device, cuda.driver(), int(cuda.context(device))
        self._lock = threading.Lock()  # the arguments are shared until the launch has copied them
        self._swap = variant.swap

        x_bytes, y_bytes, partial_bytes = kernel.scratch_bytes
        self._y_place, self._partials_place = x_bytes, x_bytes + y_bytes
        self._scratch_bytes = x_bytes + y_bytes + partial_bytes
        self._pool = scratch.pool(device) if self._scratch_bytes else None

        x_copy, y_copy = copies = packing.copies(kernel)
        self._x_job, self._y_job = (copy and copy.job for copy in copies)
        needed = [copy for copy in copies if copy]
        self._launches = [packing.pack_launch(needed, device)] if needed else []
        x, y = x_copy.operand if x_copy else product.x, y_copy.operand if y_copy else product.y

        # Hopper's kernels load through tensor maps, and keep the originals for `mend`.
        seen_x, seen_y = (product.x, product.y) if variant.hopper else (x, y)
        strides = (*seen_x[1:3], *seen_y[1:3], *product.d_strides)
        self._problem = Problem(0, 0, 0, *strides, x.rows, y.rows, product.k, product.store_width)
        arguments = [self._problem]
        self._maps = None
        if variant.hopper:
            y_product = y_copy.product if y_copy else product
            self._maps = (
                _TensorMap(product, x, variant.tile_p, shared=variant.pair == "x"),
                _TensorMap(y_product, y, variant.tile_q, shared=variant.pair == "y"),
            )
            schedule = Schedule(kernel.stages, kernel.steps)
            arguments = [schedule, self._problem, self._maps[0].argument, self._maps[1].argument]

        self._partials = ctypes.c_void_p()
        self._launches += self._multiplying(kernel, arguments)

    def _multiplying(self, kernel: Kernel, arguments: list[Any]) -> Iterator[Launch]:
        """The launches that follow any packing."""
        variant, device = kernel.variant, self.device
        deep = variant.strategy == "deep"
        yield Launch(
            load(kernel.source, f"flopwatch_gemm_{variant.strategy}", device, roomy=variant.staged),
            _grid(kernel, gpu(device).sms),
            kernel.threads,
            arguments + [self._partials] * deep,
            shared=kernel.shared_bytes,
            cluster=variant.cluster,
            overlap=variant.hopper and (kernel.packs_x or kernel.packs_y),
        )
        if deep:
            adding = load(kernel.source, "flopwatch_gemm_add_parts", device, roomy=True)
            parts = [self._problem, self._partials, ctypes.c_int32(variant.splits)]
            yield Launch(adding, [kernel.fragments], _ADDING_THREADS, parts, overlap=True)

    def __call__(self, a: int, b: int, out: int, stream: int) -> None:
        cu = self._cu
        x, y = (b, a) if self._swap else (a, b)
        if int(check(cu.cuCtxGetCurrent())) != self._context:  # asking is quicker than switching
            with cuda.using(self.device):
                self(a, b, out, stream)
        elif not self._scratch_bytes:
            self._run(x, y, out, 0, stream)
        else:
            room = check(cu.cuMemAllocFromPoolAsync(self._scratch_bytes, self._pool, stream))
            try:
                self._run(x, y, out, int(room), stream)
            finally:
                cu.cuMemFreeAsync(room, stream)

    def _run(self, x: int, y: int, out: int, room: int, stream: int) -> None:
        ready_x, ready_y, problem = x, y, self._problem
        with self._lock:
            if job := self._x_job:
                job.source = x
                job.to = ready_x = room
            if job := self._y_job:
                job.source = y
                job.to = ready_y = room + self._y_place
            if maps := self._maps:
                maps[0].point_at(ready_x)
                maps[1].point_at(ready_y)
            else:
                x, y = ready_x, ready_y
            problem.x, problem.y, problem.d = x, y, out
            self._partials.value = room + self._partials_place
            for launch in self._launches:
                launch(stream)


def _grid(kernel: Kernel, sms: int) -> tuple[int, ...]:
    variant = kernel.variant
    down, across = kernel.tiles
    if variant.strategy == "split":
        return variant.splits, *((down, across) if kernel.p_first else (across, down))
    if variant.strategy == "persistent":
        return (min(down * across, sms // variant.cluster) * variant.cluster,)
    return down * across, variant.splits
