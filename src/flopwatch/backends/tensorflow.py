"""TensorFlow 2."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends._base import Backend


class TensorFlow(Backend):
    name = module = "tensorflow"
    distributions = ("tensorflow", "tensorflow-cpu")

    def owns(self, value: Any) -> bool:
        return isinstance(value, (self.lib.Tensor, self.lib.Variable))

    def device_of(self, array: Any) -> str:
        device = self.lib.DeviceSpec.from_string(array.device)
        return f"cuda:{device.device_index}" if device.device_type == "GPU" else "cpu"

    def dtype_of(self, array: Any) -> str:
        return str(array.dtype.name)

    def footprint(self, array: Any) -> tuple[int, int]:
        size = int(array.shape.num_elements() * array.dtype.size)
        return size, size

    def clone(self, array: Any) -> Any:
        with self.lib.device(array.device):
            copy = self.lib.raw_ops.DeepCopy(x=array)
            return self.lib.Variable(copy, array.trainable) if self.mutable(array) else copy

    def can_stand_in(self, array: Any) -> bool:
        """`tf.function` traces again for each variable that it is given."""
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

    def synchronizer(self, device: str | None) -> Callable[[], None] | None:
        return self.lib.test.experimental.sync_devices if device else None


BACKEND = TensorFlow()
