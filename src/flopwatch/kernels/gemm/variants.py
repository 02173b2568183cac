"""The ways in which a product can be computed, and the source and launch shape of each."""

import math
from typing import NamedTuple

from flopwatch.kernels.gemm.layout import LINE, Operand, Product, ceil_div
from flopwatch.kernels.nvrtc import Source

SM_SHARED = 228 * 1024  # on Hopper; the driver keeps 1 KB of it for each block
_BARRIERS = 1024
_PACKING_BLOCKS = 11 * 1024  # room for two, or the multiplying blocks could not start beside them
_MOST_STAGES = 32
# The ring of a block with one tile: the card's bytes in flight, and its stages. Fitted on an H100
# and an H200.
_FRESH_IN_FLIGHT, _LOADED_IN_FLIGHT = 6 * 2**20, 18 * 2**20
_SHORTEST_RING, _LONGEST_RING = 5, 14
_SLAB_ROWS = 64
_FRAGMENT_BYTES = 512
_MOST_REGISTERS = 248
_OTHER_REGISTERS = 24  # for addresses and counters


class Variant(NamedTuple):
    strategy: str
    """The kernel's file: `persistent`, `split` and `deep` need Hopper; the others run anywhere."""
    tile_p: int
    tile_q: int
    swap: bool = False
    """Compute the transposed product, so that B is X and A is Y."""
    pair: str = ""
    """The operand, `x` or `y`, that two blocks share."""
    splits: int = 1
    """Blocks that share a tile, each with a part of k."""
    residents: int = 1
    """Blocks that fit on one SM."""
    warps: int = 0
    """Those that share k in a `direct` block."""

    @property
    def name(self) -> str:
        parts = (
            f"{self.strategy}-{self.tile_p}x{self.tile_q}",
            "swap" * self.swap,
            f"pair{self.pair}" * bool(self.pair),
            f"k{self.splits}" * (self.splits > 1),
            f"r{self.residents}" * (self.residents > 1),
            f"w{self.warps}" * bool(self.warps),
        )
        return "-".join(filter(None, parts))

    @property
    def hopper(self) -> bool:
        return self.strategy in {"persistent", "split", "deep"}

    @property
    def single_tile(self) -> bool:
        """Does a block take one tile through the ring, and end?"""
        return self.strategy in {"split", "deep"}

    @property
    def splits_values(self) -> bool:
        """Does it multiply float32 on tensor cores, as high and low parts?"""
        return self.strategy != "plain" and self.tile_q >= 8

    @property
    def staged(self) -> bool:
        """Do operands go through shared memory in 16-byte pieces? Otherwise any strides do."""
        return self.hopper or self.strategy == "mma"

    @property
    def fragments(self) -> int:
        """The 16 x 8 pieces of one tile."""
        return self.tile_p // 16 * (self.tile_q // 8)

    @property
    def cluster(self) -> int:
        return 2 if self.pair else self.splits if self.strategy == "split" else 1


class Kernel(NamedTuple):
    """A variant applied to a product, which is already turned the variant's way round."""

    variant: Variant
    product: Product

    @classmethod
    def of(cls, variant: Variant, product: Product) -> "Kernel":
        return cls(variant, product.swapped() if variant.swap else product)

    @property
    def splits_y(self) -> bool:
        """Does shared memory hold Y as high and low TF32 parts?"""
        return self.variant.hopper and self.product.dtype == "float32"

    @property
    def y_whole(self) -> bool:
        """Is Y split by the blocks that use it, and not by a launch before them?"""
        product = self.product
        readable = product.k_major(product.y) and product.aligned(product.y)
        narrow = self.variant.single_tile and self.variant.tile_q <= 32
        return self.splits_y and narrow and readable

    @property
    def packs_x(self) -> bool:
        return self.variant.staged and not self.product.aligned(self.product.x)

    @property
    def packs_y(self) -> bool:
        if self.splits_y:
            return not self.y_whole
        return self.variant.staged and not self.product.aligned(self.product.y)

    @property
    def scratch_bytes(self) -> tuple[int, int, int]:
        """For the packed X, the packed Y and the sums of each part of k."""

        def size(operand: Operand, *, split: bool, along_k: bool) -> int:
            runs, stride = self.product.packed(operand, split=split, along_k=along_k)
            return ceil_div(runs * stride * self.product.itemsize, LINE) * LINE

        x = size(self.product.x, split=False, along_k=self.x_k_major)
        y = size(self.product.y, split=self.splits_y, along_k=self.y_k_major)
        parts = self.variant.splits * (self.variant.strategy == "deep")
        return x * self.packs_x, y * self.packs_y, parts * self.fragments * _FRAGMENT_BYTES

    @property
    def x_k_major(self) -> bool:
        return self.product.k_major(self.product.x)

    @property
    def y_k_major(self) -> bool:
        """A narrow Y is turned while it is packed, or whole slabs of it would be loaded."""
        turned = self.variant.hopper and self.packs_y and self.product.y.rows < _SLAB_ROWS
        return self.splits_y or turned or self.product.k_major(self.product.y)

    @property
    def tiles(self) -> tuple[int, int]:
        """Tiles along p and along q, a pair's two counting as one."""
        variant, product = self
        return (
            ceil_div(product.x.rows, variant.tile_p * (2 if variant.pair == "y" else 1)),
            ceil_div(product.y.rows, variant.tile_q * (2 if variant.pair == "x" else 1)),
        )

    @property
    def fragments(self) -> int:
        """Those of all tiles."""
        return math.prod(self.tiles) * self.variant.fragments

    @property
    def p_first(self) -> bool:
        """Neighbouring `split` blocks share the larger operand's tile, which L2 serves best."""
        return self.product.x.rows < self.product.y.rows

    @property
    def steps(self) -> int:
        """Steps along k that one block takes for one tile."""
        return ceil_div(self.product.steps, self.variant.splits)

    @property
    def threads(self) -> int:
        variant = self.variant
        if variant.warps:
            return 32 * variant.warps
        if not variant.hopper:
            return 128 if variant.strategy == "mma" and variant.tile_p == 64 else 256
        spare_warps = self.splits_y or variant.strategy == "persistent"
        return 2 * variant.tile_p + (128 if spare_warps else 32)

    @property
    def even_registers(self) -> int:
        """Those of each thread at the launch. An SM has four files of 512 for each lane."""
        warps = ceil_div(self.threads * self.variant.residents, 128)
        return min(512 // warps // 8 * 8, _MOST_REGISTERS)

    @property
    def registers(self) -> int:
        """Those of a float32 computing thread, once the loading warpgroup has given up its own."""
        if not self.splits_y:
            return 0
        groups = self.threads // 128
        left = self.even_registers * groups - (48 if self.y_whole else 32)  # as in multiply.cuh
        return min(left // (groups - 1) // 8 * 8, _MOST_REGISTERS)

    @property
    def pipelined(self) -> bool:
        """Do they hold three sets of sums and two steps of X?"""
        tile_q = self.variant.tile_q
        return tile_q <= 64 and self.registers >= 3 * tile_q // 2 + 64 + _OTHER_REGISTERS

    @property
    def fits(self) -> bool:
        """Has an SM the shared memory and the registers for its residents?"""
        sums = self.variant.tile_q // 2
        roomy = self.even_registers >= sums + _OTHER_REGISTERS + 8
        if self.splits_y:
            roomy &= self.registers >= 2 * sums + 32 + _OTHER_REGISTERS
        return roomy and self.stages >= min(3, self.steps)

    @property
    def chunks(self) -> int:
        """The 64-byte chunks of k that a `direct` warp takes."""
        return ceil_div(self.product.k * self.product.itemsize, 64 * self.variant.warps)

    @property
    def depth(self) -> int:
        """How many of them it has in flight: what its registers hold, evened out."""
        variant, product = self
        plain, rows = variant.tile_q < 8, variant.tile_p // 8
        pieces = rows + (variant.tile_q if plain else variant.tile_q // 8)
        sums = rows * (variant.tile_q if plain else 4)
        if product.dtype == "float32":  # with remainders, and one chunk's low parts
            sums = 2 * sums + 4 * pieces * (not plain)
        room = self.even_registers - sums - 2 * pieces - _OTHER_REGISTERS
        gathers = product.wide_axis(product.x) == "NEITHER" or self.gathers_y
        most = max(1, min(room // (pieces * (12 if gathers else 4)), 8))
        most -= most % 2 * (most > 1)  # whole cache lines
        return ceil_div(self.chunks, ceil_div(self.chunks, most))

    @property
    def gathers_y(self) -> bool:
        return self.product.wide_axis(self.product.y) != "ALONG_K"

    @property
    def stage_bytes(self) -> int:
        slab = LINE // self.product.itemsize
        tile_q = self.variant.tile_q
        y_lines = tile_q if self.y_k_major else ceil_div(tile_q, slab) * slab
        return (self.variant.tile_p + y_lines * (2 if self.splits_y else 1)) * LINE

    @property
    def epilogue_bytes(self) -> int:
        variant = self.variant
        if variant.strategy == "persistent" and not self.splits_y:
            return variant.tile_p * (variant.tile_q * 2 + (0 if self.product.d_along_p else 16))
        if variant.strategy == "split" and variant.splits > 1:
            return ceil_div(variant.fragments, variant.splits) * variant.splits * _FRAGMENT_BYTES
        return 0

    @property
    def most_stages(self) -> int:
        overlaps_packing = self.variant.single_tile and self.packs_y
        shared = SM_SHARED - _PACKING_BLOCKS * overlaps_packing
        room = shared // self.variant.residents - 1024 - _BARRIERS - self.epilogue_bytes
        most = self.steps if self.variant.single_tile else _MOST_STAGES
        return min(room // self.stage_bytes, most, _MOST_STAGES)

    @property
    def stages(self) -> int:
        """Enough to hide the memory's latency. With more, an H100 is up to 25% slower."""
        variant, product = self
        if not variant.single_tile:
            return self.most_stages
        # The bytes that one step of all blocks takes from memory, and those that it takes from L2.
        fresh = (product.x.rows + product.y.rows) * LINE * variant.splits
        loaded = math.prod(self.tiles) * variant.splits * self.stage_bytes
        enough = 2 + min(_FRESH_IN_FLIGHT // fresh, _LOADED_IN_FLIGHT // loaded)
        return min(max(enough, _SHORTEST_RING), _LONGEST_RING, self.most_stages)

    @property
    def shared_bytes(self) -> int:
        if self.variant.hopper:
            return _BARRIERS + self.stages * self.stage_bytes + self.epilogue_bytes
        return 3 * self.stage_bytes if self.variant.strategy == "mma" else 0

    @property
    def source(self) -> Source:
        variant = self.variant
        macros: dict[str, object] = {"ELEMENT": self.product.dtype.upper()}
        if variant.strategy != "plain":
            macros |= {"TILE_P": variant.tile_p, "TILE_Q": variant.tile_q}
        if variant.strategy == "direct":
            x, y = map(self.product.wide_axis, (self.product.x, self.product.y))
            macros |= {"WARPS": variant.warps, "RESIDENTS": variant.residents, "DEPTH": self.depth}
            macros |= {"X_READ": x, "Y_READ": y}
        if variant.staged:
            macros |= {
                "X_K_MAJOR": int(self.x_k_major),
                "Y_K_MAJOR": int(self.y_k_major),
                "D_ALONG_P": int(self.product.d_along_p),
                "D_WIDE": int(self.product.store_width * self.product.itemsize >= 8),
            }
        if variant.single_tile:
            macros["RESIDENTS"] = variant.residents
        if variant.strategy == "split":
            macros |= {"SPLITS": variant.splits, "P_FIRST": int(self.p_first)}
        if variant.hopper:
            macros["PAIR"] = f"SHARE_{variant.pair.upper()}" if variant.pair else "UNPAIRED"
            macros["Y_WHOLE"] = int(self.y_whole)
            macros |= {"REGISTERS": self.registers, "PIPELINED": int(self.pipelined)}
            macros |= _register_lists(variant.tile_q // 2)
        return Source(f"gemm/{variant.strategy}.cu", tuple(macros.items()))


def _register_lists(sums: int) -> dict[str, object]:
    return {
        "SUM_NAMES": '"' + ", ".join(f"%{i}" for i in range(sums)) + '"',
        "SUM_OPERANDS(array)": ", ".join(f'"+f"(array[{i}])' for i in range(sums)),
        **{f"IN{i}": f'"%{sums + i}"' for i in range(6)},
    }
