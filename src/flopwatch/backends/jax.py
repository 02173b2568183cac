"""JAX, which returns before its work is done, on the CPU too."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends._base import Backend


class Jax(Backend):
    name = module = "jax"

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.lib.Array)

    def device_of(self, array: Any) -> str:
        device = min(array.devices(), key=lambda device: device.id)
        return f"cuda:{device.local_hardware_id}" if device.platform == "gpu" else "cpu"

    def clone(self, array: Any) -> Any:
        return array.copy().block_until_ready()

    def mutable(self, array: Any) -> bool:  # noqa: ARG002
        return False

    def write(self, array: Any, source: Any) -> Any:
        if self.owns(source):
            return self.clone(source)
        values = np.broadcast_to(source, array.shape).astype(array.dtype)
        placed = self.lib.device_put(values, array.sharding if array.committed else None)
        return placed.block_until_ready()

    def waiter(self, value: Any) -> Callable[[Any], None] | None:
        jax = self.lib
        if self.owns(value):
            return lambda array: array.block_until_ready()
        if any(map(self.owns, jax.tree_util.tree_leaves(value))):
            return jax.block_until_ready  # type: ignore[no-any-return]
        # The call may have stored its result, or hidden it in an object.
        if jax._src.xla_bridge.backends_are_initialized() and not all(
            array.is_ready() for array in jax.live_arrays()
        ):
            return lambda _value: jax.block_until_ready(jax.live_arrays())
        return None


BACKEND = Jax()
