"""A Hopper kernel's time, estimated from what it asks of memory, of each SM and of each block.

The costs are in microseconds for each unit of demand. benchmarks/gemm_fit.py fits them to the
times that `--autotune` records, so that the estimate ranks the variants well.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from flopwatch.devices.gpu import Gpu
from flopwatch.kernels.gemm.layout import LINE, Operand, ceil_div
from flopwatch.kernels.gemm.variants import Kernel


class Terms(NamedTuple):
    """Demands, or their costs. The first four overlap in time; the rest add up."""

    memory: float
    """Microseconds to stream the operands and the result at the data sheet's bandwidth."""
    arithmetic: float
    """Tile elements times steps, on the busiest SM, in units of 64 x 64."""
    loading: float
    """The KB that the busiest SM loads."""
    steps: float
    """Steps that one block takes in a row, each of which has a latency."""
    chain: float
    """The same again, as a cost that does not overlap."""
    starving: float
    """`memory`, by how few bytes are in flight."""
    uneven: float
    """`memory`, by how far the busiest SM's share is above the mean."""
    issuing: float
    """Steps on the busiest SM: narrow tiles cannot keep the tensor cores full."""
    alone: float
    """Arithmetic of a warpgroup that has no other to overlap with."""
    shallow: float
    """Steps over the square of the stages, since a short ring stalls."""
    straddling: float
    """The KB that it loads in lines that straddle two of the cache's."""
    unshared: float
    """The KB that all SMs load from L2, for each SM; pairs load less."""
    exchanging: float
    """Elements sent to other blocks, in units of 64 x 64."""
    splitting: float
    """1 if blocks add up across a cluster."""
    storing: float
    """Elements stored straight from registers, likewise."""
    scattering: float
    """The same, where they do not fill whole sectors."""
    tiles: float
    """Tiles that one block does in a row."""
    parking: float
    """A persistent kernel's tile, which is the tail of its time."""
    packing: float
    """Microseconds to stream what is packed."""
    launch: float


# By element size, fitted on an H100.
# fmt: off
COSTS = {
    2: Terms(0.725, 0.0597, 8.05e-05, 0.0406, 0.000498, 0.0304, 0.21, 0.0374, 0.00445, 0.664,
             0.00374, 0.00256, 0.2, 1.59, 0.487, 0.625, 0.268, 0.883, 3.03, 0.493),
    4: Terms(0.899, 0.182, 0.00586, 0.002, 0.118, 0.0005, 0.0005, 0.0308, 0.0421, 0.0005,
             0.00266, 1e-05, 0.36, 0.984, 0.552, 0.002, 0.851, 0.296, 1.81, 1.94),
}
# fmt: on


def estimate(demand: Any, cost: Any) -> Any:
    """In microseconds. The terms may be arrays."""
    parts = [amount * price for amount, price in zip(demand, cost, strict=True)]
    return sum(part**4 for part in parts[:4]) ** 0.25 + sum(parts[4:])


def demands(kernel: Kernel, card: Gpu, blocks_at_once: Callable[[int, int], int]) -> Terms:
    """`blocks_at_once(cluster, residents)` is how many blocks the card runs together."""
    variant, product = kernel
    persistent = variant.strategy == "persistent"
    down, across = kernel.tiles
    blocks = down * across * variant.cluster
    waves = ceil_div(blocks, blocks_at_once(variant.cluster, variant.residents))
    # Clusters are dealt out unevenly, so with room for more an SM may get more than its share.
    share = min(ceil_div(blocks, blocks_at_once(variant.cluster, 1)), waves * variant.residents)
    steps, tile = share * kernel.steps, variant.tile_p * variant.tile_q / 4096

    def straddles(operand: Operand, *, packed: bool) -> bool:
        return not packed and product.runs(operand)[2] * product.itemsize % LINE != 0

    x_kb = variant.tile_p * LINE / 1024
    y_kb = kernel.stage_bytes / 1024 - x_kb
    x_own, y_own = x_kb / (1 + (variant.pair == "x")), y_kb / (1 + (variant.pair == "y"))
    straddling = x_own * straddles(product.x, packed=kernel.packs_x)
    straddling += y_own * straddles(product.y, packed=kernel.packs_y)

    m, n = product.x.rows, product.y.rows
    per_microsecond = card.bandwidth * 1e-6
    memory = ((m + n) * product.k + m * n) * product.itemsize / per_microsecond
    parked = persistent and not kernel.splits_y
    stored = 0 if parked else share * tile / variant.splits
    whole_sectors = product.store_width * product.itemsize >= 8 and (
        product.d_along_p or kernel.splits_y
    )
    return Terms(
        memory=memory,
        arithmetic=steps * tile,
        loading=steps * (x_kb + y_kb),
        steps=waves * kernel.steps,
        chain=waves * kernel.steps,
        starving=memory * 32 / (min(blocks / card.sms, variant.residents) * kernel.stages * x_kb),
        uneven=memory * (share * card.sms / blocks - 1),
        issuing=steps * variant.tile_p / 64,
        alone=steps * tile * (variant.tile_p == 64 and (share == 1 or variant.residents == 1)),
        shallow=waves * kernel.steps / kernel.stages**2,
        straddling=steps * straddling,
        unshared=blocks * kernel.steps * (x_own + y_own) / card.sms,
        exchanging=share * tile * (variant.splits - 1) / variant.splits,
        splitting=variant.splits > 1,
        storing=stored,
        scattering=0 if whole_sectors else stored,
        tiles=waves * (1 if persistent else waves),
        parking=tile * parked,
        packing=sum(kernel.scratch_bytes) / per_microsecond,
        launch=1,
    )
