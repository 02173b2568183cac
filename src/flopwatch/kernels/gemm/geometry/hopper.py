"""persistent.cu, split.cu and deep.cu: their registers and their ring of stages."""

import math
from functools import cached_property

from flopwatch.kernels.gemm.geometry.base import (
    FRAGMENT_BYTES,
    MOST_REGISTERS,
    OTHER_REGISTERS,
    Kernel,
)
from flopwatch.kernels.gemm.layout import FLOAT8, LINE, ceil_div

SM_SHARED = 228 * 1024  # the driver keeps 1 KB of it for each block
BARRIER_BYTES = 1024
_PACKING_BLOCKS = 11 * 1024  # room for two, or the multiplying blocks could not start beside them
_MOST_STAGES = 32
# The ring of a block with one tile: the card's bytes in flight, and its stages. Fitted on an H100
# and an H200.
_FRESH_IN_FLIGHT, _LOADED_IN_FLIGHT = 6 * 2**20, 18 * 2**20
_SHORTEST_RING, _LONGEST_RING = 5, 14
_PREFETCHED_BYTES, _MOST_PREFETCHED = 3.5 * 2**20, 4  # more delays the loads that are needed first
_LONG_STREAM = 24 * 2**20  # bytes of X
_SLAB_ROWS = 64
_LONGEST_GRID = 2**16 - 1  # along its second and third axes
_BAND_ROWS, _NARROW_BAND = 2048, 1536
WIDEST_FLOAT8 = 192
"""A wider FP8 tile is multiplied in two halves."""


class HopperKernel(Kernel):
    # ---- Operands

    @property
    def y_parts(self) -> str:
        return "tf32" * (self.product.dtype == "float32")

    @cached_property
    def packs_y(self) -> bool:
        return not self.variant.whole if self.y_parts else self.needs_copy(self.product.y)

    @cached_property
    def y_k_major(self) -> bool:
        """A narrow Y is turned while it is packed, or whole slabs of it would be loaded."""
        product = self.product
        turned = self.packs_y and product.y.rows < _SLAB_ROWS
        return product.itemsize != 2 or turned or product.k_major(product.y)

    @property
    def y_slab_line(self) -> int:
        """The bytes of each k in a slab of Y: half a line, if whole ones would pass the tile."""
        return LINE // 2 if not self.y_k_major and self.variant.tile_q % _SLAB_ROWS == 32 else LINE

    @property
    def x_promotion(self) -> int:
        """The bytes that L2 fetches at once for X. Two lines pay only in some skinny products."""
        product = self.product
        if product.dtype == FLOAT8:
            return 2 * LINE if product.y.rows <= 128 else LINE
        long = product.x.rows * product.k * product.itemsize >= _LONG_STREAM
        return 2 * LINE if long and product.y.rows <= 48 else LINE

    @property
    def packed_y(self) -> tuple[int, int]:
        if self.y_parts:  # a line of high parts and a line of low parts for each step
            return self.product.y.rows, 2 * self.all_steps * LINE // self.product.itemsize
        return super().packed_y

    # ---- The grid

    @property
    def all_steps(self) -> int:
        """The steps in all of k."""
        return self.product.steps

    @property
    def last_steps(self) -> int:
        """Those that are left for the last part of k."""
        return self.all_steps - (self.variant.splits - 1) * self.steps

    @property
    def p_first(self) -> bool:
        """Neighbouring `split` blocks share the larger operand's tile, which L2 serves best."""
        return self.product.x.rows < self.product.y.rows

    @cached_property
    def band(self) -> int:
        """The rows of tiles that a persistent kernel takes column by column.

        With one, neighbouring blocks share X's tile. That is best if Y is small.
        """
        x, y = self.product.x.rows, self.product.y.rows
        if y <= _NARROW_BAND and y <= x:
            return 1
        return _BAND_ROWS // (self.variant.tile_p * (2 if self.variant.pair == "y" else 1))

    @property
    def blocks(self) -> int:
        """Those that there would be with one tile and one part of k for each."""
        return math.prod(self.tiles) * self.variant.splits * (2 if self.variant.pair else 1)

    def grid(self, sms: int) -> tuple[int, ...]:
        cluster, (down, across) = self.variant.cluster, self.tiles
        if self.variant.strategy == "split":
            return cluster, *((down, across) if self.p_first else (across, down))
        if self.variant.strategy == "deep":
            return super().grid(sms)
        return (min(down * across, sms // cluster) * cluster,)

    @property
    def threads(self) -> int:
        spare_warps = self.y_parts or not self.variant.single_tile
        return 2 * self.variant.tile_p + (128 if spare_warps else 32)

    # ---- Registers

    @property
    def wgmma_q(self) -> int:
        halves = self.product.dtype == FLOAT8 and self.variant.tile_q > WIDEST_FLOAT8
        return self.variant.tile_q // (2 if halves else 1)

    @property
    def loader_registers(self) -> int:
        """What a thread of the loading warpgroup keeps, if it gives up registers."""
        if self.y_parts:
            return 32 if not self.variant.whole else 48 if self.variant.tile_q <= 32 else 56
        wide = self.variant.tile_q > 128 and not self.variant.single_tile
        return 56 if self.product.dtype == FLOAT8 and wide else 0

    @cached_property
    def registers(self) -> int:
        """What a computing thread then has."""
        if not self.loader_registers:
            return 0
        groups = self.threads // 128
        left = self.even_registers * groups - self.loader_registers
        return min(left // (groups - 1) // 8 * 8, MOST_REGISTERS)

    @property
    def _bounded_residents(self) -> int:
        """Those for which it is compiled. Small 16-bit tiles share one build, for three."""
        variant = self.variant
        small = self.product.itemsize == 2 and variant.tile_p == 64 and variant.tile_q <= 128
        return max(variant.residents, 3 * small)

    @cached_property
    def pipelined(self) -> bool:
        """Do they hold three sets of float32 sums and two steps of X?"""
        tile_q = self.variant.tile_q
        needed = 3 * tile_q // 2 + 64 + OTHER_REGISTERS
        return self.y_parts == "tf32" and tile_q <= 64 and self.registers >= needed

    @property
    def fits(self) -> bool:
        sums = self.variant.tile_q // 2
        roomy = self.even_registers >= sums + OTHER_REGISTERS + 8
        if self.y_parts:
            roomy &= self.registers >= 2 * sums + 32 + OTHER_REGISTERS
        elif self.product.dtype == FLOAT8:
            needed = sums + self.wgmma_q // 2 + OTHER_REGISTERS + 8
            roomy &= (self.registers or self.even_registers) >= needed
        roomy &= self.variant.strategy != "split" or max(self.tiles) <= _LONGEST_GRID
        return roomy and self.stages >= min(3, self.steps) and self.inbox_bytes <= self._room

    # ---- Shared memory

    @cached_property
    def stage_bytes(self) -> int:
        slab = self.y_slab_line // self.product.itemsize
        tile_q = self.variant.tile_q
        y_lines = tile_q if self.y_k_major else ceil_div(tile_q, slab) * slab
        return (self.variant.tile_p + y_lines * (2 if self.y_parts else 1)) * LINE

    @cached_property
    def _room(self) -> int:
        """For the stages and the epilogue."""
        shared = SM_SHARED - _PACKING_BLOCKS * (self.variant.single_tile and self.packs_y)
        return shared // self.variant.residents - 1024 - BARRIER_BYTES

    @cached_property
    def inbox_bytes(self) -> int:
        """For the sums that the blocks of a cluster send each other."""
        variant = self.variant
        if variant.strategy != "split" or variant.splits == 1:
            return 0
        return ceil_div(variant.fragments, variant.splits) * variant.splits * FRAGMENT_BYTES

    @cached_property
    def cluster_drains(self) -> bool:
        """Does a `split` cluster finish with its rings before the epilogue?

        Then the inbox can lie over the ring. A pair must, since each releases the other's stages.
        """
        beside = (self._room - self.inbox_bytes) // self.stage_bytes
        cramped = self.inbox_bytes > 0 and beside < min(_SHORTEST_RING - 1, self.steps)
        return self.variant.strategy == "split" and (cramped or bool(self.variant.pair))

    @cached_property
    def epilogue_bytes(self) -> int:
        """Those that follow the ring."""
        variant = self.variant
        if variant.strategy == "persistent" and not self.y_parts:
            return variant.tile_p * (variant.tile_q * 2 + (0 if self.product.d_along_p else 16))
        return 0 if self.cluster_drains else self.inbox_bytes

    @cached_property
    def most_stages(self) -> int:
        most = self.steps if self.variant.single_tile else _MOST_STAGES
        return min((self._room - self.epilogue_bytes) // self.stage_bytes, most, _MOST_STAGES)

    @cached_property
    def stages(self) -> int:
        """Enough to hide the memory's latency. With more, an H100 is up to 25% slower."""
        variant, product = self.variant, self.product
        if not variant.single_tile:
            return self.most_stages
        # The bytes that one step of all blocks takes from memory, and those that it takes from L2.
        fresh = (product.x.rows + product.y.rows) * LINE * variant.splits
        loaded = self.blocks * self.stage_bytes
        enough = 2 + min(_FRESH_IN_FLIGHT // fresh, _LOADED_IN_FLIGHT // loaded)
        return min(max(enough, _SHORTEST_RING), _LONGEST_RING, self.most_stages)

    @property
    def prefetched(self) -> int:
        """The steps of X that a block prefetches, if it starts while the call before it ends."""
        if self.packs_x or self.packs_y:
            return 0
        step = self.product.x.rows * LINE * self.variant.splits
        return min(int(_PREFETCHED_BYTES // step), _MOST_PREFETCHED)

    @property
    def shared_bytes(self) -> int:
        ring = self.stages * self.stage_bytes
        return BARRIER_BYTES + max(ring + self.epilogue_bytes, self.inbox_bytes)

    # ---- Sources

    @property
    def macros(self) -> dict[str, object]:
        variant = self.variant
        macros = super().macros | self.tile_macros | self.store_macros
        if variant.single_tile:
            macros["RESIDENTS"] = self._bounded_residents
            macros["X_EARLY"] = int(self.packs_y and not self.packs_x)
            macros["CLUSTER_DRAINS"] = int(self.cluster_drains)
        if variant.strategy == "split":
            macros |= {"SPLITS": variant.splits, "P_FIRST": int(self.p_first)}
        sums = self.wgmma_q // 2
        return macros | {
            "PAIR": f"SHARE_{variant.pair.upper()}" if variant.pair else "UNPAIRED",
            "ONE_TILE": int(variant.single_tile),
            "Y_WHOLE": int(variant.whole),
            "Y_SLAB_LINE": self.y_slab_line,
            "PIPELINED": int(self.pipelined),
            "REGISTERS": self.registers,
            "LOADER_REGISTERS": self.loader_registers,
            "WGMMA_Q": self.wgmma_q,
            "SUM_NAMES": '"' + ", ".join(f"%{i}" for i in range(sums)) + '"',
            "SUM_OPERANDS(array)": ", ".join(f'"+f"((array)[{i}])' for i in range(sums)),
            **{f"IN{i}": f'"%{sums + i}"' for i in range(6)},
        }
