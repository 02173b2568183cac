"""A kernel's time, estimated from its tiling."""

from flopwatch.devices.gpu import Gpu
from flopwatch.kernels.gemm.layout import ceil_div
from flopwatch.kernels.gemm.variants import Kernel


def estimate(kernel: Kernel, card: Gpu) -> float:
    variant = kernel.variant
    down, across = kernel.tiles
    waves = ceil_div(down * across * variant.cluster, card.sms)
    return (
        waves
        * (kernel.steps + 4)
        * (kernel.stage_bytes / 40 + variant.tile_p * variant.tile_q / 32)
    )
