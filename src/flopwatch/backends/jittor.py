"""Jittor on the CPU. It computes nothing until asked, so each function here asks."""

import functools
import signal
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends import _setup
from flopwatch.backends._base import SCALAR, Backend, Gemm, Stored
from flopwatch.backends._setup import Transposed
from flopwatch.errors import WRONG, FailedError, UnavailableError


def _done(value: Any) -> Any:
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

    def require(self, device: str) -> None:
        # Left alone, it downloads oneDNN and CUDA, and prints pages of messages.
        with _setup.environment(use_mkl="0", nvcc_path="", use_mpi="0", log_silent="1"):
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
        """Some releases assume NumPy 1's structures, and return garbage without an error."""
        values = np.random.default_rng(0).standard_normal((16, 16), np.float32)
        return np.array_equal((self.upload(values, "cpu") * 2).numpy(), values * 2)

    def adopt(self, stored: Stored) -> Any:
        array, dtype = stored
        if not array.flags.c_contiguous:
            return Transposed(self.adopt(Stored(array.T, dtype)))
        return _done(self.lib.array(array, dtype=dtype).stop_grad())

    def export(self, value: Any) -> Stored:
        """Jittor has no arrays without axes: a sum has one of length 1."""
        array = value.numpy()
        return Stored(array.reshape(()) if array.shape == (1,) else array, str(value.dtype))

    def matmul(self, case: Gemm, device: str) -> Callable[[Any, Any, Any], Any]:
        if case.dtype not in {"float64", "float32", "int32"}:
            return super().matmul(case, device)

        def product(*operands: Any) -> Any:
            a, b = (x.stored.transpose() if isinstance(x, Transposed) else x for x in operands[:2])
            return _done(self.lib.matmul(a, b))

        return product

    def stream(self, kernel: str, dtype: str, device: str) -> Callable[..., Any]:  # noqa: ARG002
        if dtype not in {"float64", "float32"}:
            raise UnavailableError(f"Jittor has no {dtype} kernels here; use float32 or float64")
        functions: dict[str, Callable[..., Any]] = {
            "copy": lambda a, _out: a.copy(),  # `clone` shares the memory
            "scale": lambda a, _out: a * SCALAR,
            "add": lambda a, b, _out: a + b,
            "triad": lambda a, b, _out: a + b * SCALAR,
            "dot": lambda a, b, _out: (a * b).sum(),
            "read": lambda a, _out: a.sum(),
            "write": lambda out: self.lib.full(out.shape, SCALAR, dtype),
        }
        function = functions[kernel]
        return lambda *arrays: _done(function(*arrays))

    def dense(self) -> Callable[[Any, Any, Any, bool], Any]:
        jt = self.lib

        def layer(x: Any, w: Any, b: Any, relu: bool) -> Any:
            y = jt.matmul(x, w) + b
            return jt.nn.relu(y) if relu else _done(y)  # the last layer has no ReLU

        return layer

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.lib.Var)

    def clone(self, array: Any) -> Any:
        return _done(array.copy())

    def can_stand_in(self, array: Any) -> bool:  # noqa: ARG002
        """A copy is another node in the graph of gradients."""
        return False

    def to_host(self, array: Any) -> np.ndarray:
        return np.array(array.numpy())

    def write(self, array: Any, source: Any) -> Any:
        if not self.owns(source):
            values = np.broadcast_to(source, tuple(array.shape)).astype(str(array.dtype))
            source = self.upload(np.ascontiguousarray(values), "cpu")
        return _done(array.assign(source.copy()))

    def waiter(self, value: Any) -> Callable[[Any], None] | None:  # noqa: ARG002
        return lambda _value: self.lib.sync_all()


BACKEND = Jittor()
