"""The launches of one kernel on one layout: packing, multiplying, and whatever follows."""

import ctypes
import itertools
from typing import Any

from flopwatch.devices.gpu import gpu
from flopwatch.kernels.gemm import packing
from flopwatch.kernels.gemm.arguments import Problem, Schedule, TensorMap, Underflow
from flopwatch.kernels.gemm.geometry.base import Kernel
from flopwatch.kernels.gemm.geometry.fp16x3 import CHECK_SOURCE, Fp16x3Kernel
from flopwatch.kernels.gemm.geometry.hopper import HopperKernel
from flopwatch.kernels.gemm.layout import Operand, Product, ceil_div
from flopwatch.kernels.launch import Launch, load
from flopwatch.kernels.nvrtc import Source

_ADDING_WARPS = 8  # as in add_parts.cu
_CHECKING_THREADS, _CHECKED_AT_ONCE = 1024, 128  # as in fp16x3_check.cu


def sources(kernel: Kernel, *, fallback: bool = False) -> dict[str, Source]:
    """All that a kernel's launches need compiled, by role."""
    found = {"multiply": kernel.source}
    if fallback:
        found["multiply"] = Source(kernel.source.file, (("FALLBACK", 1), *kernel.source.macros))
    if methods := [copy.method for copy in packing.copies(kernel) if copy]:
        found["pack"] = packing.pack_source(kernel.product.dtype, *methods, fallback=fallback)
    if kernel.leaves_partials:
        found["add"] = kernel.adding_source
    if isinstance(kernel, Fp16x3Kernel):
        behind = sources(kernel.fallback, fallback=True)
        found |= {"check": CHECK_SOURCE} | {f"fallback {role}": s for role, s in behind.items()}
    return found


def _tensor_maps(
    kernel: HopperKernel, x: Operand, y: Operand, y_product: Product
) -> tuple[TensorMap, TensorMap]:
    """For X and Y as they lie after any packing. A split Y's product has a longer k."""
    tile_p, tile_q, pair = kernel.variant.tile_p, kernel.variant.tile_q, kernel.variant.pair
    return (
        TensorMap(kernel.product, x, tile_p, shared=pair == "x", promotion=kernel.x_promotion),
        TensorMap(y_product, y, tile_q, shared=pair == "y", line_bytes=kernel.y_slab_line),
    )


class Launches:
    """`point_at` fills in the addresses; then `in_order` is ready to launch.

    With `flag_offset`, they are a fallback: they do nothing unless that word of scratch is set.
    """

    def __init__(self, kernel: Kernel, device: int, flag_offset: int = 0) -> None:
        self._kernel, self._device = kernel, device
        self._sources = sources(kernel, fallback=flag_offset > 0)
        offsets = itertools.accumulate(kernel.scratch)
        self._y_offset, self._partials_offset, self._bounds_offset, self._scales_offset, _ = offsets
        self._flag_offset = flag_offset
        self._partials, self._flag = ctypes.c_void_p(), ctypes.c_void_p()

        self.in_order: list[Launch] = []
        self._x_copy, self._y_copy = copies = packing.copies(kernel)
        if jobs := [copy.job for copy in copies if copy]:
            self.in_order.append(
                packing.pack_launch(self._sources["pack"], jobs, self._flag, device)
            )

        self._maps: tuple[TensorMap, TensorMap] | None = None
        self._schedule: Any = Schedule()
        self._prefetched = kernel.prefetched if isinstance(kernel, HopperKernel) else 0
        self._underflow: Any = None
        self._y_scales = ctypes.c_void_p()
        self._multiply()
        if kernel.leaves_partials:
            self._add_parts()
        if isinstance(kernel, Fp16x3Kernel):
            self._check_and_fall_back(kernel)

    def _multiply(self) -> None:
        kernel, x_copy, y_copy = self._kernel, self._x_copy, self._y_copy
        variant, product = kernel.variant, kernel.product
        x, y = x_copy.operand if x_copy else product.x, y_copy.operand if y_copy else product.y

        # Hopper's kernels load through tensor maps, and keep the originals for `plain_result`.
        seen_x, seen_y = (product.x, product.y) if variant.hopper else (x, y)
        strides = (*seen_x[1:3], *seen_y[1:3], *product.d_strides)
        sizes = (x.rows, y.rows, product.k, product.store_width, *product.scale_strides)
        self._problem = Problem(*[0] * 6, *strides, *sizes)
        arguments = [self._problem]
        if isinstance(kernel, HopperKernel):
            self._maps = _tensor_maps(kernel, x, y, y_copy.product if y_copy else product)
            maps = (each.argument for each in self._maps)
            self._schedule = Schedule(
                kernel.stages, kernel.steps, variant.splits - 1, kernel.last_steps, kernel.band
            )
            arguments = [self._schedule, self._problem, *maps]
        if variant.portable:
            arguments.append(ctypes.c_int32(kernel.steps))
        if isinstance(kernel, Fp16x3Kernel):
            self._underflow = Underflow()
            arguments += [self._underflow, self._y_scales]
        elif variant.strategy == "persistent":
            arguments.append(self._flag)
        elif kernel.staged and variant.strategy != "split":
            arguments.append(self._partials)

        function = self._load("multiply", kernel.name)
        grid = kernel.grid(gpu(self._device).sms)
        shape = {"shared": kernel.shared_bytes, "cluster": variant.cluster}
        self.in_order.append(Launch(function, grid, kernel.threads, arguments, **shape))

    def _add_parts(self) -> None:
        kernel = self._kernel
        blocks = ceil_div(kernel.fragments, 1 if kernel.many_parts else _ADDING_WARPS)
        arguments = [self._problem, self._partials, ctypes.c_int32(kernel.variant.splits)]
        function = self._load("add", "add_parts")
        self.in_order.append(Launch(function, [blocks], 32 * _ADDING_WARPS, arguments))

    def _check_and_fall_back(self, kernel: Fp16x3Kernel) -> None:
        lines = kernel.product.x.rows + kernel.product.y.rows
        blocks = min(ceil_div(lines, _CHECKED_AT_ONCE), gpu(self._device).sms)
        function, arguments = self._load("check", "fp16x3_check"), [self._problem, self._underflow]
        self.in_order.append(Launch(function, [blocks], _CHECKING_THREADS, arguments))
        self._flag_offset = kernel.flag_offset
        self._fallback = Launches(kernel.fallback, self._device, kernel.flag_offset)
        self.in_order += self._fallback.in_order

    def _load(self, role: str, name: str) -> Any:
        roomy = self._kernel.staged
        return load(self._sources[role], f"flopwatch_gemm_{name}", self._device, roomy=roomy)

    def start_early(self, early: bool) -> None:
        """Says whether the first launch will overlap the kernel before it."""
        self._schedule.prefetched = self._prefetched * early

    def point_at(self, x: int, y: int, out: int, extras: tuple[int, ...], room: int) -> None:
        """`extras` are the bias and the scales of X and of Y, or nothing. `room` is scratch."""
        ready_x, ready_y, problem = x, y, self._problem
        self._partials.value = room + self._partials_offset
        if self._flag_offset:
            self._flag.value = room + self._flag_offset
        if copy := self._x_copy:
            copy.job.source = x
            copy.job.to = ready_x = room
        if copy := self._y_copy:
            copy.job.source = y
            copy.job.to = ready_y = room + self._y_offset
            if underflow := self._underflow:
                copy.job.scales = self._y_scales.value = room + self._scales_offset
                underflow.bounds, underflow.needs_fallback = room + self._bounds_offset, self._flag
                copy.job.bounds = underflow.bounds + 8 * problem.p
                self._fallback.point_at(x, y, out, extras, room)
        if maps := self._maps:
            maps[0].point_at(ready_x)
            maps[1].point_at(ready_y)
        else:
            x, y = ready_x, ready_y
        problem.x, problem.y, problem.d = x, y, out
        if extras:
            problem.bias, problem.x_scale, problem.y_scale = extras
