"""Jittor on the CPU. It is lazy, so every value is synchronised before it is used."""

import functools
import signal
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends._base import Backend, Buffer, Transposed, environment
from flopwatch.devices.device import CPU, Device
from flopwatch.errors import WRONG, FailedError


def evaluated(value: Any) -> Any:
    """Make Jittor compute a value now, and return it."""
    value.sync()
    return value


class Jittor(Backend):
    name = module = "jittor"
    devices = ("cpu",)
    writes_out = False
    patience = 1200.0  # the first import compiles it

    def build_info(self) -> dict[str, Any]:
        compiler = self.lib.compiler
        return {
            "compiler": f"{compiler.cc_type} {compiler.jit_utils.get_version(compiler.cc_path)}",
            "kernel_flags": compiler.kernel_opt_flags.strip(),
            "mkl": getattr(self.lib, "mkl_ops", None) is not None,
        }

    def require(self, device: Device) -> None:
        # Left alone, it downloads oneDNN and CUDA, and prints pages of messages.
        with environment(use_mkl="0", nvcc_path="", use_mpi="0", log_silent="1"):
            super().require(device)
        # Its handler would end this process whenever we kill a child of our own.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not self._keeps_values:
            cause = f"Jittor {self.lib.__version__} garbles arrays under NumPy {np.__version__}"
            old = np.__version__.startswith("1.")
            remedy = "reinstall it" if old else "use an environment with NumPy below 2"
            raise FailedError(f"{WRONG}: {cause}; {remedy}")

    @functools.cached_property
    def _keeps_values(self) -> bool:
        """Test a round trip of values, which some releases silently garble under NumPy 2."""
        values = np.random.default_rng(0).standard_normal((16, 16), np.float32)
        return np.array_equal((self.upload(values, CPU) * 2).numpy(), values * 2)

    def adopt(self, buffer: Buffer) -> Any:
        array, dtype = buffer
        if not array.flags.c_contiguous:
            return Transposed(self.adopt(Buffer(array.T, dtype)))
        return evaluated(self.lib.array(array, dtype=dtype).stop_grad())

    def export(self, value: Any) -> Buffer:
        """Convert to NumPy. Jittor has no 0-d arrays, so a vector of length 1 becomes one."""
        array = value.numpy()
        return Buffer(array.reshape(()) if array.shape == (1,) else array, str(value.dtype))

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.lib.Var)

    def clone(self, array: Any) -> Any:
        return evaluated(array.copy())

    def is_cloneable(self, array: Any) -> bool:  # noqa: ARG002
        """Whether a copy would do the same work.

        A copy is another node in the graph of gradients.
        """
        return False

    def to_host(self, array: Any) -> np.ndarray:
        return np.array(array.numpy())

    def write(self, array: Any, source: Any) -> Any:
        if not self.owns(source):
            values = np.broadcast_to(source, tuple(array.shape)).astype(str(array.dtype))
            source = self.upload(np.ascontiguousarray(values), CPU)
        return evaluated(array.assign(source.copy()))

    def waiter(self, value: Any) -> Callable[[Any], None] | None:  # noqa: ARG002
        return lambda _value: self.lib.sync_all()


BACKEND = Jittor()
