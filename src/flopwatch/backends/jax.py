"""JAX, which returns before its work is done, on the CPU too."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends._base import (
    FULL_NAMES,
    STORAGE_DTYPES,
    Backend,
    Buffer,
    Setting,
    Transposed,
    environment,
)
from flopwatch.devices.cpu import thread_count
from flopwatch.devices.device import CPU, Device
from flopwatch.errors import UnavailableError
from flopwatch.kernels import store


class Jax(Backend):
    name = module = "jax"
    writes_out = False
    _device: Any = None

    def build_info(self) -> dict[str, Any]:
        import jaxlib.version

        return {
            "jaxlib": jaxlib.version.__version__,
            "git": getattr(jaxlib.version, "_git_hash", None),
            "platform": self._device and " ".join(self._device.client.platform_version.split()),
        }

    def require(self, device: Device) -> None:
        index = device.ordinal if device.is_gpu else None
        settings = {"NPROC": str(thread_count()), "JAX_PLATFORMS": "cpu"}
        if index is not None:
            settings = {
                "JAX_CUDA_VISIBLE_DEVICES": str(index),
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or it takes 75% of the memory
                "JAX_COMPILATION_CACHE_DIR": str(store.folder() / "jax"),
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
        with environment(TF_CPP_MIN_LOG_LEVEL="3", **settings):
            super().require(device)
            try:
                found = self.lib.devices("cpu" if index is None else "cuda")
            except RuntimeError:
                found = []
        found = [each for each in found if index in {None, each.local_hardware_id}]
        if not found:
            raise UnavailableError(f"this JAX cannot use {device}; install its CUDA plugin")
        self._device = found[0]

    def adopt(self, buffer: Buffer) -> Any:
        array, dtype = buffer
        if not array.flags.c_contiguous:
            return Transposed(self.adopt(Buffer(array.T, dtype)))
        if isinstance(array, np.ndarray):
            adopted = self.lib.device_put(array, self._device)
        else:
            adopted = self.lib.numpy.from_dlpack(array)
        if dtype in STORAGE_DTYPES:
            adopted = adopted.view(FULL_NAMES.get(dtype, dtype))
        return adopted.block_until_ready()

    def export(self, value: Any) -> Buffer:
        dtype = self.dtype_of(value)
        bits = value.view(STORAGE_DTYPES[dtype]) if dtype in STORAGE_DTYPES else value
        if self.device_of(value).is_cpu:
            return Buffer(np.asarray(bits), dtype)
        import cupy

        return Buffer(cupy.from_dlpack(bits.block_until_ready()), dtype)

    def precision(self, dtype: str) -> dict[str, Any]:
        """Override JAX's defaults, which are TF32 for float32, and float32 for float64."""
        return {
            "jax_default_matmul_precision": {"tf32": "high", "float32": "highest"}.get(dtype),
            "jax_enable_x64": dtype.endswith("64"),
        }

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.lib.Array)

    def device_of(self, array: Any) -> Device:
        device = min(array.devices(), key=lambda device: device.id)
        return Device.cuda(device.local_hardware_id) if device.platform == "gpu" else CPU

    def clone(self, array: Any) -> Any:
        return array.copy().block_until_ready()

    def settings(self) -> dict[str, Setting]:
        config = self.lib.config
        return {
            name: Setting(
                functools.partial(getattr, config, name), functools.partial(config.update, name)
            )
            for name in ("jax_enable_x64", "jax_default_matmul_precision")
        }

    def peak_memory(self, call: Callable[[], Any], device: Device) -> int | None:  # noqa: ARG002
        """Read a compiled function's memory plan, since JAX's allocator cannot reset its peak."""
        if not isinstance(call, functools.partial) or not hasattr(call.func, "lower"):
            return None
        plan = call.func.lower(*call.args, **call.keywords).compile().memory_analysis()
        return plan and int(
            plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
        )

    def is_deleted(self, array: Any) -> bool:
        return bool(array.is_deleted())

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
        if self._arrays_in(value):
            with contextlib.suppress(ValueError):  # JAX's own walk is the quicker, where it works
                if not any(map(_is_iterator, jax.tree_util.tree_leaves(value, _is_iterator))):
                    return jax.block_until_ready  # type: ignore[no-any-return]
            return lambda nest: jax.block_until_ready(self._arrays_in(nest))
        # The call may have stored its result, or hidden it in an object.
        if jax._src.xla_bridge.backends_are_initialized() and not all(
            array.is_ready() for array in jax.live_arrays()
        ):
            return lambda _value: jax.block_until_ready(jax.live_arrays())
        return None

    def _arrays_in(self, nest: Any) -> list[Any]:
        """Find the JAX arrays in a nested value.

        JAX's own walk warns of iterators, and refuses a dict whose keys cannot be sorted.
        """

        def ends_the_walk(node: Any) -> bool:
            return isinstance(node, dict) or _is_iterator(node)

        arrays, nests, opened = [], [nest], set()
        while nests:
            for leaf in self.lib.tree_util.tree_leaves(nests.pop(), ends_the_walk):
                if self.owns(leaf):
                    arrays.append(leaf)
                elif isinstance(leaf, dict) and id(leaf) not in opened:
                    opened.add(id(leaf))
                    nests.append([*leaf.values()])
        return arrays


def _is_iterator(node: Any) -> bool:
    return hasattr(node, "__next__")


BACKEND = Jax()
