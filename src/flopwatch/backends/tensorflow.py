"""TensorFlow 2."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from types import MappingProxyType
from typing import Any

import numpy as np

from flopwatch.backends import _setup
from flopwatch.backends._base import SCALAR, STAND_INS, Backend, Gemm, Stored
from flopwatch.backends._setup import Transposed
from flopwatch.devices.cpu import thread_count
from flopwatch.devices.gpu import gpu, gpu_index
from flopwatch.errors import InputError, UnavailableError

_ALIGNMENT = 64  # what it demands of memory that it shares


class TensorFlow(Backend):
    name = module = "tensorflow"
    distributions = ("tensorflow", "tensorflow-cpu")
    writes_out = False
    compilers = MappingProxyType({"cpu": "tf.function", "cuda": "tf.function"})

    def build_info(self) -> dict[str, Any]:
        return _setup.as_json_types(self.lib.sysconfig.get_build_info())

    def require(self, device: str) -> None:
        """Only this device stays visible, since TensorFlow puts operations on any GPU it sees."""
        index = gpu_index(device)
        # With its pooling allocator, a large answer does not cost a page fault for every page.
        os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
        with _setup.environment(TF_CPP_MIN_LOG_LEVEL="3"):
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

    def adopt(self, stored: Stored) -> Any:
        tf, (array, dtype) = self.lib, stored
        if not array.flags.c_contiguous:
            return Transposed(self.adopt(Stored(array.T, dtype)))
        if not isinstance(array, np.ndarray):
            tensor = self.upload(array.get(), "cuda")
        elif array.ctypes.data % _ALIGNMENT:
            tensor = self.upload(array, "cpu")
        else:
            tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        return tf.bitcast(tensor, dtype) if dtype in STAND_INS else tensor

    def upload(self, values: np.ndarray, device: str) -> Any:
        with self.lib.device("CPU:0" if device == "cpu" else "GPU:0"):
            return self.lib.identity(values)

    def export(self, value: Any) -> Stored:
        dtype = self.dtype_of(value)
        bits = np.asarray(value).view(STAND_INS.get(dtype, dtype))
        if self.device_of(value) == "cpu":
            return Stored(bits, dtype)
        import cupy

        return Stored(cupy.asarray(bits), dtype)

    @contextlib.contextmanager
    def precision(self, dtype: str) -> Iterator[None]:
        """TensorFlow's default is TF32."""
        config = self.lib.config.experimental
        before = config.tensor_float_32_execution_enabled()
        config.enable_tensor_float_32_execution(dtype == "tf32")
        try:
            yield
        finally:
            config.enable_tensor_float_32_execution(before)

    def matmul(self, case: Gemm, device: str) -> Callable[[Any, Any, Any], Any]:
        index = gpu_index(device)
        if case.dtype in {"int8", "float8"}:
            return super().matmul(case, device)
        if case.dtype == "tf32" and (index is None or gpu(index).capability < (8, 0)):
            raise UnavailableError("TensorFlow's tf32 GEMM needs a GPU of compute capability 8.0")
        if case.dtype == "int32" and index is not None:
            raise UnavailableError("TensorFlow's int32 GEMM needs the CPU")
        matmul = self.lib.matmul

        def product(a: Any, b: Any, _out: Any) -> Any:
            turn_a, turn_b = isinstance(a, Transposed), isinstance(b, Transposed)
            return matmul(a.stored if turn_a else a, b.stored if turn_b else b, turn_a, turn_b)

        return product

    def stream(self, kernel: str, dtype: str, device: str) -> Callable[..., Any]:  # noqa: ARG002
        tf = self.lib
        scalar = tf.constant(SCALAR, dtype)
        triad = tf.function(lambda a, b: a + SCALAR * b, autograph=False, jit_compile=True)
        # `tensordot` adds term after term, which in float32 loses three digits at these sizes.
        dot = tf.function(lambda a, b: tf.reduce_sum(a * b), autograph=False, jit_compile=True)
        functions: dict[str, Callable[..., Any]] = {
            "copy": lambda a, _out: tf.raw_ops.DeepCopy(x=a),  # `identity` shares the memory
            "scale": lambda a, _out: a * scalar,
            "add": lambda a, b, _out: a + b,
            "triad": lambda a, b, _out: triad(a, b),
            "dot": lambda a, b, _out: dot(a, b),
            "read": lambda a, _out: tf.reduce_sum(a),
            "write": lambda out: tf.fill(out.shape, scalar),
        }
        return functions[kernel]

    def dense(self) -> Callable[[Any, Any, Any, bool], Any]:
        tf = self.lib

        def layer(x: Any, w: Any, b: Any, relu: bool) -> Any:
            y = tf.nn.bias_add(tf.matmul(x, w), b)
            return tf.nn.relu(y) if relu else y

        return layer

    def compile(self, function: Callable[..., Any]) -> Callable[..., Callable[[], Any]]:
        compiled = self.lib.function(function, autograph=False)
        return lambda *arrays: functools.partial(compiled, *arrays)

    def owns(self, value: Any) -> bool:
        return isinstance(value, (self.lib.Tensor, self.lib.Variable))

    def device_of(self, array: Any) -> str:
        device = self.lib.DeviceSpec.from_string(array.device)
        if device.device_type != "GPU":
            return "cpu"
        card = self.lib.config.get_visible_devices("GPU")[device.device_index]
        return f"cuda:{card.name.rpartition(':')[2]}"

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
