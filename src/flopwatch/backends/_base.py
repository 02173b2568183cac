"""The interface to a library: loading it, and making, copying and waiting for its arrays."""

import contextlib
import functools
import importlib
import importlib.metadata
import importlib.util
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from flopwatch.devices.device import CPU, Device
from flopwatch.errors import UnavailableError, describe

STORAGE_DTYPES = {"bfloat16": "int16", "float8": "uint8"}
"""NumPy and CuPy lack these dtypes, so a `Buffer` holds their bits as integers."""
FULL_NAMES = {"float8": "float8_e4m3fn"}
"""What the frameworks call them."""
ROOM_TO_KEEP = 8
"""A copy of an answer stays on a GPU if this many times its size is free there."""


class Buffer(NamedTuple):
    """A workload's data: a NumPy array on the CPU, a CuPy array on a GPU."""

    array: Any
    dtype: str


class Transposed(NamedTuple):
    """A transposed matrix, for a library without strides. A copy would change the product timed."""

    stored: Any


class Guarded(NamedTuple):
    """A clone in the middle of a larger allocation."""

    array: Any
    before: Any
    """The bytes just before it, as an array of uint8."""
    after: Any


Change = Callable[[Any, str], Any]
"""Given a NumPy, CuPy or PyTorch array and the dtype that it stands for, returns other values."""

UNKNOWN = ...
"""The value of a setting that cannot be read."""


class Setting(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


class Backend:
    name: str
    module: str
    """What to import."""
    distributions: tuple[str, ...] = ()
    """The names that its package is installed under, if not the module's."""
    devices: tuple[str, ...] = ("cpu", "cuda")
    extra: str | None = None
    """Our extra that installs it."""
    writes_out = True
    """False if its arrays are immutable, so that its operators return their answers."""
    patience = 0.0
    """The seconds to allow for `require`, if it is known to be slow."""

    # ---- The library

    @property
    def installed(self) -> bool:
        try:
            return importlib.util.find_spec(self.module) is not None
        except (ImportError, ValueError):
            return False

    @property
    def remedy(self) -> str:
        return f"install Flopwatch with its {self.extra or self.name} extra"

    @functools.cached_property
    def lib(self) -> Any:
        if not self.installed:
            raise UnavailableError(f"{self.module} is not installed; {self.remedy}")
        try:
            return importlib.import_module(self.module)
        except (ImportError, OSError) as error:
            raise UnavailableError(
                f"{self.module} does not load ({describe(error)}); {self.remedy}"
            ) from None

    def version(self) -> str | None:
        for name in self.distributions or (self.module,):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                return importlib.metadata.version(name)
        return None

    def build_info(self) -> dict[str, Any]:
        """How the library was built, as JSON's types. This imports it."""
        return {}

    def runs_on(self, device: Device) -> bool:
        return device.type in self.devices

    def require(self, device: Device) -> None:
        """Get ready to work on a device, or raise `UnavailableError`."""
        if not self.runs_on(device):
            other = "a GPU" if device.is_cpu else "the CPU"
            raise UnavailableError(f"{self.name} runs this only on {other}")
        _ = self.lib

    # ---- For the built-in workloads

    def adopt(self, buffer: Buffer) -> Any:
        """The library's array for a workload's data, sharing its memory if it can."""
        return buffer.array

    def upload(self, values: np.ndarray, device: Device) -> Any:  # noqa: ARG002
        """The library's array for host data, without CuPy's help."""
        return self.adopt(Buffer(values, values.dtype.name))

    def export(self, value: Any) -> Buffer:
        """The reverse of `adopt`."""
        raise NotImplementedError

    def precision(self, dtype: str) -> dict[str, Any]:  # noqa: ARG002
        """The `settings` under which float32 products use TF32 only if `dtype` is `tf32`."""
        return {}

    # ---- For users' arrays

    def owns(self, value: Any) -> bool:  # noqa: ARG002
        return False

    def device_of(self, array: Any) -> Device:  # noqa: ARG002
        return CPU

    def dtype_of(self, array: Any) -> str:
        return str(array.dtype)

    def footprint(self, array: Any) -> tuple[int, int]:
        """The bytes in its elements, and the bytes that a clone takes."""
        return int(array.nbytes), int(array.nbytes)

    def to_host(self, array: Any) -> np.ndarray:
        """A copy. Floats that NumPy lacks become float32."""
        host = np.array(array)
        return (
            host.astype(np.float32) if self.dtype_of(array).startswith(("bf", "float8")) else host
        )

    def clone(self, array: Any) -> Any:
        """A private copy with the same strides and alignment."""
        raise NotImplementedError

    def guarded(self, array: Any, margin: int) -> Guarded | None:  # noqa: ARG002
        """A clone with `margin` bytes on each side, if the library can make one."""
        return None

    def changed(self, array: Any, change: Change) -> Any:
        """A clone with changed values, computed on the array's device if the library can."""
        return self.write(self.clone(array), change(self.to_host(array), self.dtype_of(array)))

    def keep(self, array: Any) -> Any:
        """A copy for checking: a NumPy array, or for a large one any that `convert` takes."""
        return self.to_host(array)

    def convert(self, values: Any, dtype: str | None, beside: Any) -> Any:  # noqa: ARG002
        """Convert its own or a NumPy array to this dtype, on the device of `beside`."""
        return self.lib.asarray(values, dtype)

    def without_widening(self, array: Any) -> Any:
        """A view of an array that ignores requests for a more precise dtype."""
        return array

    def rounding_to(self, dtype: str) -> contextlib.AbstractContextManager[None]:  # noqa: ARG002
        """Within it, the library's operators round their results to this dtype."""
        return contextlib.nullcontext()

    def widening(self, dtype: str) -> contextlib.AbstractContextManager[None]:  # noqa: ARG002
        """Within it, the library's operators compute in a higher precision than this dtype's."""
        return contextlib.nullcontext()

    def allocating_with(
        self,
        clone: Callable[[Any], Any],  # noqa: ARG002
    ) -> contextlib.AbstractContextManager[None]:
        """Within it, an array that code allocates in order to fill it is replaced by a clone."""
        return contextlib.nullcontext()

    def same(self, first: Any, second: Any) -> bool:
        """Do two like arrays hold the same values? NaN is the same as NaN."""
        return bool(((first == second) | ((first != first) & (second != second))).all())

    def overlap(self, first: Any, second: Any) -> bool:  # noqa: ARG002
        return False

    def settings(self) -> dict[str, Setting]:
        """The global switches that change what a user's function computes, or how fast."""
        return {}

    def is_cloneable(self, array: Any) -> bool:  # noqa: ARG002
        """Would a function do the same work on a clone?"""
        return True

    def is_deleted(self, array: Any) -> bool:  # noqa: ARG002
        """Has a call taken its memory, as JAX does with a donated array?"""
        return False

    def mutable(self, array: Any) -> bool:  # noqa: ARG002
        return True

    def write(self, array: Any, source: Any) -> Any:
        """Give `array` the values of a NumPy array or of one of its own kind, and return it.

        An array that cannot change is replaced by a new one.
        """
        raise NotImplementedError

    def drop_gradient(self, array: Any) -> None:
        """Forget what backward passes have added up on a clone."""

    def waiter(self, value: Any) -> Callable[[Any], None] | None:  # noqa: ARG002
        """For a call that returned `value`: how to wait for work that the library runs later."""
        return None

    def synchronizer(self, device: Device | None) -> Callable[[], None] | None:  # noqa: ARG002
        """The library's own wait for a GPU; with None, for any that it is known to be using."""
        return None

    def peak_memory(self, call: Callable[[], Any], device: Device) -> int | None:  # noqa: ARG002
        """The most bytes that a call allocates at once, with its answer. This may make the call."""
        return None

    def random_state(self) -> Callable[[], None]:
        """A function that puts the library's global random state back to what it is now."""
        return lambda: None

    def seed(self, seed: int) -> None:
        """Seed the library's global random state."""

    def reduced_precision(self, device: Device) -> bool:  # noqa: ARG002
        """Has the user allowed float32 products a lower precision?"""
        return False


@contextlib.contextmanager
def environment(**settings: str) -> Iterator[None]:
    """Variables for a library to read as it starts."""
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
