"""PyTorch: its BLAS on the CPU, and cuBLAS on a GPU."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends import _strided
from flopwatch.backends._base import (
    FULL_NAMES,
    ROOM_TO_KEEP,
    STORAGE_DTYPES,
    UNKNOWN,
    Backend,
    Buffer,
    Change,
    Guarded,
    Setting,
)
from flopwatch.devices.device import Device
from flopwatch.errors import UnavailableError
from flopwatch.kernels import arrays

_LARGE = 2**16  # elements; NumPy checks a smaller answer sooner
_CHECKED_IN_PLACE = {"cuda"}  # on a CPU, NumPy is as quick, and waits for no threads
_SURELY_FITS = 2**24  # bytes
_CUDNN_FLAGS = ("benchmark", "allow_tf32", "deterministic")
SDPA_BACKENDS = ("flash", "cudnn", "mem_efficient", "math")
_MATMUL_FLAGS = tuple(f"allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16"))


def _read_flag(get: Callable[[], Any], otherwise: Any = UNKNOWN) -> Any:
    """Read a TF32 flag. From 2.9, that raises once the newer interface has set it."""
    try:
        return get()
    except RuntimeError:
        return otherwise


class Torch(Backend):
    name = module = "torch"

    def build_info(self) -> dict[str, Any]:
        torch = self.lib
        lines = [line.strip(" -") for line in torch.__config__.show().splitlines()[1:]]
        return {
            "git": torch.version.git_version,
            "cuda": torch.version.cuda,
            "built_with": [line for line in lines if line and not line.startswith("Build sett")],
        }

    def require(self, device: Device) -> None:
        super().require(device)
        if device.is_gpu:
            if not self.lib.cuda.is_available():
                raise UnavailableError("this PyTorch cannot use the GPU; install its CUDA build")
            self.lib.cuda.set_device(device.ordinal)

    def adopt(self, buffer: Buffer) -> Any:
        on_host = isinstance(buffer.array, np.ndarray)
        tensor = (self.lib.from_numpy if on_host else self.lib.from_dlpack)(buffer.array)
        return tensor.view(getattr(self.lib, FULL_NAMES.get(buffer.dtype, buffer.dtype)))

    def upload(self, values: np.ndarray, device: Device) -> Any:
        return self.lib.from_numpy(values).to(str(device))

    def export(self, value: Any) -> Buffer:
        dtype = self.dtype_of(value)
        bits = value.detach().view(getattr(self.lib, STORAGE_DTYPES.get(dtype, dtype)))
        if not bits.is_cuda:
            return Buffer(bits.numpy(), dtype)
        import cupy

        return Buffer(cupy.from_dlpack(bits), dtype)

    def precision(self, dtype: str) -> dict[str, Any]:
        return {"float32": "high" if dtype == "tf32" else "highest"}

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.lib.Tensor)

    def device_of(self, array: Any) -> Device:
        return Device(array.device)

    def dtype_of(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def _is_plain(self, array: Any) -> bool:
        kinds = (self.lib.Tensor, self.lib.nn.Parameter)
        unusual = array.is_quantized or array.is_nested or array.is_conj() or array.is_neg()
        return type(array) in kinds and array.layout == self.lib.strided and not unusual

    def footprint(self, array: Any) -> tuple[int, int]:
        if not self._is_plain(array):
            return 0, 0
        length = arrays.reach(array.shape, array.stride())[1] + 1 if array.numel() else 0
        return min(array.numel(), length) * array.itemsize, length * array.itemsize

    def to_host(self, array: Any) -> np.ndarray:
        dense = array.detach().to_dense()
        if self.dtype_of(dense).startswith(("bf", "float8")):
            dense = dense.float()
        host: np.ndarray = dense.numpy(force=True)
        return host if dense.is_cuda else np.array(host)  # from a GPU it is a copy already

    def clone(self, array: Any) -> Any:
        if not self._is_plain(array):
            return array.detach().clone().requires_grad_(array.requires_grad)
        return self._clone_within(array, 0)[0]

    def _clone_within(self, array: Any, margin: int) -> tuple[Any, Any]:
        """A clone, and the flat tensor that holds it with at least `margin` bytes on each side."""
        offset = (margin + array.data_ptr() % 256) // array.itemsize
        length = offset + (self.footprint(array)[1] + margin) // array.itemsize
        room = self.lib.empty(
            length,
            dtype=array.dtype,
            device=array.device,
            pin_memory=array.is_cpu and array.is_pinned(),
        )
        copy = self.write(room.as_strided(array.shape, array.stride(), offset).detach(), array)
        if isinstance(array, self.lib.nn.Parameter):
            return self.lib.nn.Parameter(copy, array.requires_grad), room
        return copy.requires_grad_(array.requires_grad), room

    def guarded(self, array: Any, margin: int) -> Guarded | None:
        if not self._is_plain(array):
            return None
        copy, room = self._clone_within(array, margin)
        low, raw = copy.storage_offset() * array.itemsize, room.view(self.lib.uint8)
        return Guarded(copy, raw[low - margin : low], raw[len(raw) - margin :])

    def _computable(self, array: Any) -> Any:
        """Detach a tensor. 8-bit floats have few operators, so they become bfloat16, exactly."""
        eight_bits = self.dtype_of(array).startswith("float8")
        return array.detach().bfloat16() if eight_bits else array.detach()

    def changed(self, array: Any, change: Change) -> Any:
        if not self._is_plain(array):
            return self.clone(array)
        return self.write(self.clone(array), change(self._computable(array), self.dtype_of(array)))

    def keep(self, array: Any) -> Any:
        usual = self._is_plain(array) and array.device.type in _CHECKED_IN_PLACE
        few_operators = self.dtype_of(array) in {"uint16", "uint32", "uint64", "complex32"}
        if not usual or few_operators or array.numel() < _LARGE:
            return self.to_host(array)
        values = self._computable(array)
        device = array.device if array.is_cpu or self._has_room_for(values) else "cpu"
        return self.lib.empty(array.shape, dtype=values.dtype, device=device).copy_(values)

    def _has_room_for(self, array: Any) -> bool:
        cuda, device, size = self.lib.cuda, array.device, array.numel() * array.itemsize
        if size < _SURELY_FITS:
            return True
        free = cuda.mem_get_info(device.index)[0]
        return bool(
            ROOM_TO_KEEP * size < free
            or ROOM_TO_KEEP * size
            < free + cuda.memory_reserved(device) - cuda.memory_allocated(device)
        )

    def convert(self, values: Any, dtype: str | None, beside: Any) -> Any:
        tensor = values if self.owns(values) else self.lib.from_numpy(values)
        moved = tensor.to(beside.device)  # first, or the host would convert it
        return moved.to(getattr(self.lib, dtype)) if dtype else moved

    def rounding_to(self, dtype: str) -> contextlib.AbstractContextManager[None]:
        from flopwatch.backends._torch_modes import rounded_to

        return rounded_to(dtype)

    def widening(self, dtype: str) -> contextlib.AbstractContextManager[None]:
        from flopwatch.backends._torch_modes import widened_from

        return widened_from(dtype)

    def allocating_with(
        self, clone: Callable[[Any], Any]
    ) -> contextlib.AbstractContextManager[None]:
        from flopwatch.backends._torch_modes import allocating_with

        return allocating_with(clone)

    def same(self, first: Any, second: Any) -> bool:
        one_pass = first.dtype == second.dtype and not self.dtype_of(first).startswith("float8")
        return (one_pass and self.lib.equal(first, second)) or super().same(first, second)

    def overlap(self, first: Any, second: Any) -> bool:
        views = [
            arrays.View(each.data_ptr(), tuple(each.shape), each.stride(), "", each.itemsize, 0)
            for each in (first, second)
            if self._is_plain(each) and each.numel()
        ]
        return len(views) == 2 and first.device == second.device and arrays.share_memory(*views)

    def settings(self) -> dict[str, Setting]:
        torch = self.lib
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        newer = {"cuda": matmul, "mkldnn": getattr(torch.backends.mkldnn, "matmul", None)}

        def flag(holder: Any, name: str) -> Setting:
            get = functools.partial(_read_flag, functools.partial(getattr, holder, name))
            return Setting(get, functools.partial(setattr, holder, name))

        return {
            "threads": Setting(torch.get_num_threads, torch.set_num_threads),
            "grad": Setting(torch.is_grad_enabled, torch.set_grad_enabled),
            "dtype": Setting(
                lambda: str(torch.get_default_dtype()).removeprefix("torch."),
                lambda name: torch.set_default_dtype(getattr(torch, name)),
            ),
            "float32": Setting(
                lambda: _read_flag(torch.get_float32_matmul_precision, "mixed"),
                lambda name: torch.set_float32_matmul_precision(name.replace("mixed", "highest")),
            ),
            **{  # from 2.9; they follow "float32", which sets them too
                f"{name}.fp32_precision": flag(holder, "fp32_precision")
                for name, holder in newer.items()
                if hasattr(holder, "fp32_precision")
            },
            "deterministic": Setting(
                torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode
            ),
            "denormals": Setting(lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
            "mkldnn": flag(torch.backends.mkldnn, "enabled"),
            "device": Setting(
                lambda: torch.cuda.current_device() if torch.cuda.is_initialized() else 0,
                torch.cuda.set_device,
            ),
            **{f"cudnn.{name}": flag(cudnn, name) for name in _CUDNN_FLAGS},
            **{f"matmul.{name}": flag(matmul, name) for name in _MATMUL_FLAGS},
            **{
                f"sdpa.{name}": Setting(
                    getattr(torch.backends.cuda, f"{name}_sdp_enabled"),
                    getattr(torch.backends.cuda, f"enable_{name}_sdp"),
                )
                for name in SDPA_BACKENDS
            },
        }

    def is_cloneable(self, array: Any) -> bool:
        """Whether a clone would do the same work.

        A clone is outside any autograd graph, and would collect the original's gradients.
        """
        return self._is_plain(array) and not array.requires_grad

    def write(self, array: Any, source: Any) -> Any:
        values = source if self.owns(source) else self.lib.from_numpy(np.array(source, order="C"))
        with self.lib.inference_mode() if array.is_inference() else self.lib.no_grad():
            if self._is_plain(array):
                index = _strided.distinct(tuple(array.shape), array.stride())
                if values.dim() or values is source:
                    array[index].copy_(values.expand(array.shape)[index])
                else:  # or the host would build the whole array, and then send it
                    array[index].fill_(values.item())
            elif self.owns(source):
                array.copy_(values)
        return array

    def drop_gradient(self, array: Any) -> None:
        if array.requires_grad and array.is_leaf:
            array.grad = None

    def synchronizer(self, device: Device | None) -> Callable[[], None] | None:
        if not self.lib.cuda.is_initialized():
            return None
        return functools.partial(self.lib.cuda.synchronize, device and device.ordinal)

    def peak_memory(self, call: Callable[[], Any], device: Device) -> int | None:
        if not device.is_gpu:
            return None
        cuda, index = self.lib.cuda, device.ordinal
        cuda.reset_peak_memory_stats(index)
        before = cuda.memory_allocated(index)
        call()
        cuda.synchronize(index)
        return int(cuda.max_memory_allocated(index) - before)

    def seed(self, seed: int) -> None:
        self.lib.manual_seed(seed)

    def random_state(self) -> Callable[[], None]:
        torch, cuda = self.lib, self.lib.cuda
        host, gpus = (
            torch.get_rng_state(),
            cuda.get_rng_state_all() if cuda.is_initialized() else [],
        )

        def restore() -> None:
            torch.set_rng_state(host)
            cuda.set_rng_state_all(gpus)

        return restore

    def reduced_precision(self, device: Device) -> bool:
        if device.is_cpu:
            return False
        flags = self.lib.backends.cuda.matmul
        if hasattr(flags, "fp32_precision"):  # from 2.9, where mixing the two interfaces raises
            return bool(flags.fp32_precision == "tf32")
        return bool(flags.allow_tf32)


BACKEND = Torch()
