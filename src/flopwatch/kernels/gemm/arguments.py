"""The kernels' arguments, as ctypes values that a plan changes between calls."""

import ctypes

from flopwatch.devices import cuda
from flopwatch.devices.cuda import check
from flopwatch.kernels.gemm.layout import LINE, Operand, Product
from flopwatch.kernels.launch import struct

Problem = struct(
    "x y d bias x_scale y_scale",
    "x_p x_k y_q y_k d_p d_q",
    "p q k store_width x_scale_stride y_scale_stride",
)
Schedule = struct("", "", "stages steps last_part last_steps band prefetched")
Underflow = struct("bounds needs_fallback", "", "")


class TensorMap:
    """Tells the copy engine an operand's layout, and the box that one copy moves."""

    def __init__(
        self,
        product: Product,
        operand: Operand,
        tile_rows: int,
        *,
        shared: bool,
        line_bytes: int = LINE,
        promotion: int = LINE,
    ) -> None:
        cu = self._cu = cuda.driver()
        count, length, between, _within = product.runs(operand)
        line, step = line_bytes // product.itemsize, LINE // product.itemsize
        lines = (tile_rows if product.k_major(operand) else step) // (2 if shared else 1)
        encoded = cu.cuTensorMapEncodeTiled(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * product.itemsize}"),
            2,
            256,  # any aligned address, until `point_at`
            [cu.cuuint64_t(length), cu.cuuint64_t(count)],
            [cu.cuuint64_t(between * product.itemsize)],
            [cu.cuuint32_t(line), cu.cuuint32_t(lines)],
            [cu.cuuint32_t(1), cu.cuuint32_t(1)],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{line_bytes}B"),
            getattr(cu.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{promotion}B"),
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
