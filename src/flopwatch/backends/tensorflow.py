"""TensorFlow 2."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends._base import (
    STORAGE_DTYPES,
    Backend,
    Buffer,
    Setting,
    Transposed,
    environment,
)
from flopwatch.devices.cpu import thread_count
from flopwatch.devices.device import CPU, Device
from flopwatch.errors import InputError, UnavailableError
from flopwatch.results.file import plain

_ALIGNMENT = 64  # what it demands of memory that it shares


class TensorFlow(Backend):
    name = module = "tensorflow"
    distributions = ("tensorflow", "tensorflow-cpu")
    writes_out = False

    def build_info(self) -> dict[str, Any]:
        return dict(plain(self.lib.sysconfig.get_build_info()))

    def require(self, device: Device) -> None:
        """Load TensorFlow with only this device visible, since it uses any GPU that it sees."""
        index = device.ordinal if device.is_gpu else None
        # With its pooling allocator, a large answer does not cost a page fault for every page.
        os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
        with environment(TF_CPP_MIN_LOG_LEVEL="3"):
            super().require(device)
            if (version := self.lib.__version__).startswith("1."):
                raise UnavailableError(f"TensorFlow {version} is not supported; {self.remedy}")
            config = self.lib.config
            cards = [] if index is None else config.list_physical_devices("GPU")[index : index + 1]
        if index is not None and not cards:
            raise UnavailableError("this TensorFlow cannot use the GPU; install its CUDA build")
        with contextlib.suppress(RuntimeError):  # a user's module has started it already
            config.threading.set_intra_op_parallelism_threads(thread_count())
            config.set_visible_devices(cards, "GPU")
            for card in cards:
                config.experimental.set_memory_growth(card, True)  # or it takes all the memory

    def adopt(self, buffer: Buffer) -> Any:
        tf, (array, dtype) = self.lib, buffer
        if not array.flags.c_contiguous:
            return Transposed(self.adopt(Buffer(array.T, dtype)))
        if not isinstance(array, np.ndarray):
            tensor = self.upload(array.get(), Device.cuda(0))
        elif array.ctypes.data % _ALIGNMENT:
            tensor = self.upload(array, CPU)
        else:
            tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        return tf.bitcast(tensor, dtype) if dtype in STORAGE_DTYPES else tensor

    def upload(self, values: np.ndarray, device: Device) -> Any:
        with self.lib.device("CPU:0" if device.is_cpu else "GPU:0"):
            return self.lib.identity(values)

    def export(self, value: Any) -> Buffer:
        dtype = self.dtype_of(value)
        bits = np.asarray(value).view(STORAGE_DTYPES.get(dtype, dtype))
        if self.device_of(value).is_cpu:
            return Buffer(bits, dtype)
        import cupy

        return Buffer(cupy.asarray(bits), dtype)

    def precision(self, dtype: str) -> dict[str, Any]:
        return {"tf32": dtype == "tf32"}

    def settings(self) -> dict[str, Setting]:
        config = self.lib.config.experimental
        get = config.tensor_float_32_execution_enabled
        return {"tf32": Setting(get, config.enable_tensor_float_32_execution)}

    def owns(self, value: Any) -> bool:
        return isinstance(value, (self.lib.Tensor, self.lib.Variable))

    def device_of(self, array: Any) -> Device:
        device = self.lib.DeviceSpec.from_string(array.device)
        if device.device_type != "GPU":
            return CPU
        card = self.lib.config.get_visible_devices("GPU")[device.device_index]
        return Device.cuda(int(card.name.rpartition(":")[2]))

    def dtype_of(self, array: Any) -> str:
        return str(array.dtype.name)

    def footprint(self, array: Any) -> tuple[int, int]:
        if not array.shape.is_fully_defined():
            raise InputError(
                f"a tf.Variable has the open shape {array.shape}; make it with a fixed shape, "
                "or pass its .value()."
            )
        size = int(array.shape.num_elements() * array.dtype.size)
        return size, size

    def clone(self, array: Any) -> Any:
        with self.lib.device(array.device):
            copy = self.lib.raw_ops.DeepCopy(x=array)
            return self.lib.Variable(copy, array.trainable) if self.mutable(array) else copy

    def is_cloneable(self, array: Any) -> bool:
        """Whether a copy would do the same work.

        `tf.function` traces again for each variable that it is given.
        """
        return not self.mutable(array)

    def mutable(self, array: Any) -> bool:
        return isinstance(array, self.lib.Variable)

    def write(self, array: Any, source: Any) -> Any:
        with self.lib.device(array.device):
            if not self.owns(source):
                source = np.broadcast_to(source, array.shape).astype(array.dtype.as_numpy_dtype)
            values = self.lib.raw_ops.DeepCopy(x=source)
        if not self.mutable(array):
            return values
        array.assign(values)
        return array

    def waiter(self, value: Any) -> Callable[[Any], None] | None:  # noqa: ARG002
        from tensorflow.python.eager import context

        if context.context_safe() is None or not context.is_async():
            return None
        return lambda _value: context.async_wait()

    def synchronizer(self, device: Device | None) -> Callable[[], None] | None:
        return self.lib.test.experimental.sync_devices if device else None


BACKEND = TensorFlow()
