"""One kernel made ready for one layout: a call only fills in the addresses and launches."""

import ctypes
import threading
from typing import Any

from flopwatch.devices import cuda
from flopwatch.devices.cuda import check
from flopwatch.devices.gpu import gpu
from flopwatch.kernels import scratch
from flopwatch.kernels.gemm.layout import LINE, Operand, Product, ceil_div
from flopwatch.kernels.gemm.variants import Kernel, pack_source
from flopwatch.kernels.launch import Launch, load

_GATHERED_PIECES = 2**17  # up to this many 16-byte pieces, packing is a matter of latency


def _struct(pointers: str, longs: str, ints: str) -> Any:
    groups = ((pointers, ctypes.c_void_p), (longs, ctypes.c_int64), (ints, ctypes.c_int32))
    fields = [(name, kind) for names, kind in groups for name in names.split()]
    return type("Arguments", (ctypes.Structure,), {"_fields_": fields})


Problem = _struct("x y d", "x_p x_k y_q y_k d_p d_q", "p q k store_width")
Schedule = _struct("", "", "stages steps x_packed y_packed")
Packing = _struct("source to", "row_stride column_stride packed_stride", "rows columns interleave")


class _Packer:
    """Copies an operand to scratch memory. `product` and `operand` describe the copy."""

    def __init__(
        self, kernel: Kernel, operand: Operand, device: int, *, split: bool, along_k: bool
    ) -> None:
        product = self.product = kernel.product
        rows, stride = product.packed(operand, split=split, along_k=along_k)
        if split:
            columns, strides = product.k, (operand.row_stride, operand.k_stride)
            self.product, self.operand = product._replace(k=stride), Operand(rows, stride, 1, 0)
            name, grid, block = "split_rows", [ceil_div(rows, 32) * product.steps], [256]
            if product.wide_axis(operand) == "ALONG_K":
                name, block = "split_pieces", [32, 8]
                grid = [ceil_div(product.steps, 4), min(ceil_div(rows, 8), 65535)]
        else:
            _count, columns, between, within = product.runs(operand, along_k=along_k)
            strides = (between, within)
            packed = (stride, 1) if along_k else (1, stride)
            self.operand = Operand(operand.rows, *packed, 0)
            pieces = ceil_div(columns * product.itemsize, 16)
            across = min(32, 1 << (pieces - 1).bit_length())
            streamed = within == 1 and between > 0 and rows * pieces > _GATHERED_PIECES
            name, block = "align_rows" if streamed else "gather_rows", [across, 256 // across]
            down = ceil_div(rows, block[1] * (2 if streamed else 1))
            grid = [ceil_div(pieces, across), min(down, 65535)]
        self._job = Packing(0, 0, *strides, stride, rows, columns, not kernel.x_k_major)
        # Roomy like the kernel that follows: an SM cannot run two shared-memory settings at once.
        function = load(pack_source(product.dtype), f"flopwatch_gemm_{name}", device, roomy=True)
        self._launch = Launch(function, grid, block, [self._job])

    def __call__(self, source: int, to: int, stream: int) -> int:
        self._job.source, self._job.to = source, to
        self._launch(stream)
        return to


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
        self._pack_x = self._pack_y = None
        x, y, y_product = product.x, product.y, product
        if kernel.packs_x:
            self._pack_x = _Packer(kernel, x, device, split=False, along_k=kernel.x_k_major)
            x = self._pack_x.operand
        if kernel.packs_y:
            self._pack_y = _Packer(
                kernel, y, device, split=kernel.splits_y, along_k=kernel.y_k_major
            )
            y, y_product = self._pack_y.operand, self._pack_y.product
        self._y_place, self.scratch_bytes = kernel.scratch_bytes[0], sum(kernel.scratch_bytes)
        self._pool = scratch.pool(device) if self.scratch_bytes else None

        # Hopper's kernels load through tensor maps, and keep the originals for `mend`.
        seen_x, seen_y = (product.x, product.y) if variant.hopper else (x, y)
        strides = (*seen_x[1:3], *seen_y[1:3], *product.d_strides)
        self._problem = Problem(0, 0, 0, *strides, x.rows, y.rows, product.k, product.store_width)
        arguments = [self._problem]
        self._maps = None
        if variant.hopper:
            self._maps = (
                _TensorMap(product, x, variant.tile_p, shared=variant.pair == "x"),
                _TensorMap(y_product, y, variant.tile_q, shared=variant.pair == "y"),
            )
            schedule = Schedule(kernel.stages, kernel.steps, kernel.packs_x, kernel.packs_y)
            arguments = [schedule, self._problem, self._maps[0].argument, self._maps[1].argument]

        name = f"flopwatch_gemm_{variant.strategy}"
        self._launch = Launch(
            load(kernel.source, name, device, roomy=variant.staged),
            _grid(kernel, gpu(device).sms),
            kernel.threads,
            arguments,
            shared=kernel.shared_bytes,
            cluster=variant.cluster,
            overlap=variant.hopper and self.scratch_bytes > 0,
        )

    def __call__(self, a: int, b: int, out: int, stream: int) -> None:
        cu = self._cu
        x, y = (b, a) if self._swap else (a, b)
        if int(check(cu.cuCtxGetCurrent())) != self._context:  # asking is quicker than switching
            with cuda.using(self.device):
                self(a, b, out, stream)
        elif not self.scratch_bytes:
            self._run(x, y, out, 0, stream)
        else:
            room = check(cu.cuMemAllocFromPoolAsync(self.scratch_bytes, self._pool, stream))
            try:
                self._run(x, y, out, int(room), stream)
            finally:
                cu.cuMemFreeAsync(room, stream)

    def _run(self, x: int, y: int, out: int, room: int, stream: int) -> None:
        with self._lock:
            ready_x = self._pack_x(x, room, stream) if self._pack_x else x
            ready_y = self._pack_y(y, room + self._y_place, stream) if self._pack_y else y
            if self._maps:
                self._maps[0].point_at(ready_x)
                self._maps[1].point_at(ready_y)
            else:
                x, y = ready_x, ready_y
            self._problem.x, self._problem.y, self._problem.d = x, y, out
            self._launch(stream)


def _grid(kernel: Kernel, sms: int) -> tuple[int, ...]:
    variant = kernel.variant
    down, across = kernel.tiles
    if variant.strategy == "split":
        return variant.splits, *((down, across) if kernel.p_first else (across, down))
    if variant.strategy == "persistent":
        return (min(down * across, sms // variant.cluster) * variant.cluster,)
    return (down * across,)
