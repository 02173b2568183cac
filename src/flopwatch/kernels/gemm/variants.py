"""The ways in which a product can be computed, and the source and launch shape of each."""

from collections.abc import Iterator
from typing import NamedTuple

from flopwatch.kernels.gemm.layout import LINE, Product, ceil_div
from flopwatch.kernels.nvrtc import Source

SHALLOW = 64
"""Below this k, only the plain kernel is used."""
_SM_SHARED = 228 * 1024  # on Hopper; the driver keeps 1 KB of it for each block
_BARRIERS = 1024
_MOST_STAGES = 32
_NARROW_TILES = (8, 16, 32, 40, 48, 64, 96, 128)
_WIDE_TILES = (128, 160, 176, 192, 208, 224, 256)


class Variant(NamedTuple):
    strategy: str
    """The kernel's file: `persistent` and `split` need Hopper; `mma` and `plain` run anywhere."""
    tile_p: int
    tile_q: int
    swap: bool = False
    """Compute the transposed product, so that B is X and A is Y."""
    pair: str = ""
    """The operand, `x` or `y`, that two blocks share."""
    splits: int = 1
    residents: int = 1
    """Blocks that fit on one SM."""

    @property
    def name(self) -> str:
        parts = (
            f"{self.strategy}-{self.tile_p}x{self.tile_q}",
            "swap" * self.swap,
            f"pair{self.pair}" * bool(self.pair),
            f"k{self.splits}" * (self.splits > 1),
            f"r{self.residents}" * (self.residents > 1),
        )
        return "-".join(filter(None, parts))

    @property
    def hopper(self) -> bool:
        return self.strategy in {"persistent", "split"}

    @property
    def cluster(self) -> int:
        return 2 if self.pair else self.splits


class Kernel(NamedTuple):
    """A variant applied to a product, which is already turned the variant's way round."""

    variant: Variant
    product: Product

    @classmethod
    def of(cls, variant: Variant, product: Product) -> "Kernel":
        return cls(variant, product.swapped() if variant.swap else product)

    @property
    def splits_y(self) -> bool:
        """Is Y packed into high and low TF32 parts first?"""
        return self.variant.hopper and self.product.dtype == "float32"

    @property
    def packs_x(self) -> bool:
        return self.variant.strategy != "plain" and not self.product.aligned(self.product.x)

    @property
    def packs_y(self) -> bool:
        plain = self.variant.strategy == "plain"
        return self.splits_y or not (plain or self.product.aligned(self.product.y))

    @property
    def x_k_major(self) -> bool:
        return self.product.k_major(self.product.x)

    @property
    def y_k_major(self) -> bool:
        return self.splits_y or self.product.k_major(self.product.y)

    @property
    def tiles(self) -> tuple[int, int]:
        """Tiles along p and along q, a pair's two counting as one."""
        variant, product = self
        return (
            ceil_div(product.x.rows, variant.tile_p * (2 if variant.pair == "y" else 1)),
            ceil_div(product.y.rows, variant.tile_q * (2 if variant.pair == "x" else 1)),
        )

    @property
    def steps(self) -> int:
        """Steps along k that one block takes for one tile."""
        return ceil_div(self.product.steps, self.variant.splits)

    @property
    def threads(self) -> int:
        variant = self.variant
        if not variant.hopper:
            return 128 if variant.strategy == "mma" and variant.tile_p == 64 else 256
        rebalanced = self.splits_y and variant.tile_p == 128 and variant.tile_q > 96
        return 2 * variant.tile_p + (128 if rebalanced or variant.strategy == "persistent" else 32)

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
            return variant.tile_p * (variant.tile_q * 2 + 16)
        if variant.splits > 1:
            fragments = variant.tile_p // 16 * (variant.tile_q // 8)
            return ceil_div(fragments, variant.splits) * variant.splits * 512
        return 0

    @property
    def stages(self) -> int:
        room = _SM_SHARED // self.variant.residents - 1024 - _BARRIERS - self.epilogue_bytes
        most = max(3, self.steps) if self.variant.strategy == "split" else _MOST_STAGES
        return min(room // self.stage_bytes, most, _MOST_STAGES)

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
            macros |= {
                "TILE_P": variant.tile_p,
                "TILE_Q": variant.tile_q,
                "X_K_MAJOR": int(self.x_k_major),
                "Y_K_MAJOR": int(self.y_k_major),
            }
        if variant.hopper:
            macros["PAIR"] = f"SHARE_{variant.pair.upper()}" if variant.pair else "UNPAIRED"
            macros |= _register_lists(variant.tile_q // 2)
        return Source(f"gemm/{variant.strategy}.cu", tuple(macros.items()))


def pack_source(dtype: str) -> Source:
    return Source("gemm/pack.cu", (("ELEMENT", dtype.upper()),))


def _register_lists(sums: int) -> dict[str, object]:
    return {
        "SUM_NAMES": '"' + ", ".join(f"%{i}" for i in range(sums)) + '"',
        "SUM_OPERANDS(array)": ", ".join(f'"+f"(array[{i}])' for i in range(sums)),
        **{f"IN{i}": f'"%{sums + i}"' for i in range(6)},
    }


def candidates(product: Product, sms: int, *, hopper: bool) -> list[Variant]:
    """Every variant worth trying on a product."""
    if product.k < SHALLOW:
        return [Variant("plain", 64, 64)]
    if not hopper:
        return [
            Variant("mma", 128, 64 if product.dtype == "float32" else 128),
            Variant("mma", 64, 64),
        ]
    found = [*_split_variants(product, sms), *_persistent_variants(product, sms)]
    return [variant for variant in found if Kernel.of(variant, product).stages >= 3]


def _split_variants(product: Product, sms: int) -> Iterator[Variant]:
    short, long = sorted((product.x.rows, product.y.rows))
    swap = product.x.rows < product.y.rows
    widest = next((tile for tile in _NARROW_TILES if tile >= short), 128)
    for tile_q in {widest, 64} if widest == 128 else {widest}:
        for tile_p in (64, 128):
            tiles = ceil_div(long, tile_p) * ceil_div(short, tile_q)
            for splits in range(1, 9):
                blocks = tiles * splits
                last_is_idle = ceil_div(product.steps, splits) * (splits - 1) >= product.steps
                too_few = blocks < sms / 3 and splits < min(8, product.steps // 4)
                if last_is_idle or too_few or blocks > 3 * sms:
                    continue
                for residents in (1, 2, 3):
                    if (residents - 1) * sms * 0.75 < blocks <= residents * sms:
                        yield Variant("split", tile_p, tile_q, swap, "", splits, residents)


def _persistent_variants(product: Product, sms: int) -> Iterator[Variant]:
    if product.dtype == "float32":
        swaps, widths = {False, True}, [112, 128]
    else:
        swaps, widths = {abs(product.d_strides[0]) < abs(product.d_strides[1])}, [*_WIDE_TILES]
    short = min(product.x.rows, product.y.rows)
    if ceil_div(product.x.rows, 128) * ceil_div(product.y.rows, 128) < sms / 2:
        return
    if short <= 64:
        swap = product.x.rows < product.y.rows
        yield Variant("persistent", 128, ceil_div(short, 16) * 16, swap)
        return
    for swap in sorted(swaps):
        for tile_q in widths:
            for pair in ("", "x", "y"):
                yield Variant("persistent", 128, tile_q, swap, pair)
