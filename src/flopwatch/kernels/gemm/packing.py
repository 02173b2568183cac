"""The launch that copies operands to scratch memory, in a form that a kernel can load."""

from typing import Any, NamedTuple

from flopwatch.kernels.gemm.layout import Operand, Product, ceil_div
from flopwatch.kernels.gemm.variants import Kernel
from flopwatch.kernels.launch import Launch, load, struct
from flopwatch.kernels.nvrtc import Source

_THREADS = 256
_GATHERED_PIECES = 2**17  # up to this many 16-byte pieces, packing is a matter of latency

Packing = struct(
    "source to",
    "row_stride column_stride packed_stride",
    "rows columns interleave lane_bits across blocks",
)


class Copy(NamedTuple):
    """How one operand is packed. `product` and `operand` describe the copy."""

    method: str
    job: Any
    product: Product
    operand: Operand


def copies(kernel: Kernel) -> tuple[Copy | None, Copy | None]:
    """Those of X and of Y, if the kernel needs them."""
    product = kernel.product
    x = _aligned(product, product.x, along_k=kernel.x_k_major) if kernel.packs_x else None
    if not kernel.packs_y:
        return x, None
    if kernel.splits_y:
        return x, _split(product, product.y, interleave=not kernel.x_k_major)
    return x, _aligned(product, product.y, along_k=kernel.y_k_major)


def _aligned(product: Product, operand: Operand, *, along_k: bool) -> Copy:
    rows, stride = product.packed(operand, split=False, along_k=along_k)
    _count, columns, between, within = product.runs(operand, along_k=along_k)
    pieces = ceil_div(columns * product.itemsize, 16)
    lane_bits = min(5, (pieces - 1).bit_length())
    streamed = within == 1 and between > 0 and rows * pieces > _GATHERED_PIECES
    across = ceil_div(pieces, 1 << lane_bits)
    blocks = across * ceil_div(rows, (_THREADS >> lane_bits) * (2 if streamed else 1))
    job = Packing(0, 0, between, within, stride, rows, columns, 0, lane_bits, across, blocks)
    packed = Operand(operand.rows, *((stride, 1) if along_k else (1, stride)), 0)
    return Copy("align_rows" if streamed else "gather_rows", job, product, packed)


def _split(product: Product, operand: Operand, *, interleave: bool) -> Copy:
    rows, stride = product.packed(operand, split=True, along_k=True)
    method, across, down = "split_rows", product.steps, ceil_div(rows, 32)
    if product.wide_axis(operand) == "ALONG_K":
        method, across, down = "split_pieces", ceil_div(product.steps, 4), ceil_div(rows, 8)
    strides = (operand.row_stride, operand.k_stride, stride)
    job = Packing(0, 0, *strides, rows, product.k, interleave, 5, across, across * down)
    return Copy(method, job, product._replace(k=stride), Operand(rows, stride, 1, 0))


def pack_source(dtype: str, first: str, second: str = "") -> Source:
    """For one job or two, each named by its method."""
    macros = {"ELEMENT": dtype.upper(), "FIRST": first, "SECOND": second}
    return Source("gemm/pack.cu", tuple(item for item in macros.items() if item[1]))


def pack_function(source: Source, device: int) -> Any:
    # Roomy like the kernel that follows: an SM cannot run two shared-memory settings at once.
    return load(source, "flopwatch_gemm_pack", device, roomy=True)


def pack_launch(needed: list[Copy], device: int) -> Launch:
    """The jobs' addresses are to be filled in before each call."""
    source = pack_source(needed[0].product.dtype, *(copy.method for copy in needed))
    jobs = [copy.job for copy in needed]
    grid = [sum(job.blocks for job in jobs)]
    return Launch(pack_function(source, device), grid, _THREADS, [jobs[0], jobs[-1]])
