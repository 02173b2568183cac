"""PyTorch: its BLAS on the CPU, and cuBLAS on a GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import MappingProxyType
from typing import Any

import numpy as np

from flopwatch.backends import _strided
from flopwatch.backends._base import FULL_NAMES, SCALAR, STAND_INS, Backend, Gemm, Stored
from flopwatch.devices.gpu import gpu_index
from flopwatch.errors import UnavailableError
from flopwatch.kernels import arrays


class Torch(Backend):
    name = module = "torch"
    compilers = MappingProxyType({"cuda": "CUDA graph"})

    def build_info(self) -> dict[str, Any]:
        torch = self.lib
        lines = [line.strip(" -") for line in torch.__config__.show().splitlines()[1:]]
        return {
            "git": torch.version.git_version,
            "cuda": torch.version.cuda,
            "built_with": [line for line in lines if line and not line.startswith("Build sett")],
        }

    def require(self, device: str) -> None:
        super().require(device)
        if device != "cpu":
            if not self.lib.cuda.is_available():
                raise UnavailableError("this PyTorch cannot use the GPU; install its CUDA build")
            self.lib.cuda.set_device(device)

    def adopt(self, stored: Stored) -> Any:
        on_host = isinstance(stored.array, np.ndarray)
        tensor = (self.lib.from_numpy if on_host else self.lib.from_dlpack)(stored.array)
        return tensor.view(getattr(self.lib, FULL_NAMES.get(stored.dtype, stored.dtype)))

    def upload(self, values: np.ndarray, device: str) -> Any:
        return self.lib.from_numpy(values).to(device)

    def export(self, value: Any) -> Stored:
        dtype = self.dtype_of(value)
        bits = value.detach().view(getattr(self.lib, STAND_INS.get(dtype, dtype)))
        if not bits.is_cuda:
            return Stored(bits.numpy(), dtype)
        import cupy

        return Stored(cupy.from_dlpack(bits), dtype)

    @contextlib.contextmanager
    def precision(self, dtype: str) -> Iterator[None]:
        before = self.lib.get_float32_matmul_precision()
        self.lib.set_float32_matmul_precision("high" if dtype == "tf32" else "highest")
        try:
            yield
        finally:
            self.lib.set_float32_matmul_precision(before)

    def matmul(self, case: Gemm, device: str) -> Callable[[Any, Any, Any], Any]:
        torch = self.lib
        if lack := self._lack(case, device):
            raise UnavailableError(f"PyTorch's {case.dtype} GEMM needs {lack}")
        if case.dtype == "int8":
            return lambda a, b, out: torch._int_mm(a, b, out=out)
        if case.dtype == "float8":
            one = torch.ones((), device=device)
            return lambda a, b, out: torch._scaled_mm(a, b, one, one, out_dtype=out.dtype, out=out)
        return lambda a, b, out: torch.mm(a, b, out=out)

    def _lack(self, case: Gemm, device: str) -> str | None:
        m, n, k, op, dtype = case
        if device == "cpu":
            return "a GPU" if dtype in {"tf32", "float8"} else None
        capability = self.lib.cuda.get_device_capability(device)
        if dtype == "int32":
            return "the CPU"
        if dtype in {"tf32", "bfloat16", "int8"} and capability < (8, 0):
            return "compute capability 8.0"
        if dtype == "int8" and (op != "NT" or m <= 16 or n % 8 or k % 8):
            return "op NT, m above 16, and n and k that are multiples of 8"
        if dtype == "float8" and (op != "NT" or n % 16 or k % 16 or capability < (8, 9)):
            return "op NT, n and k that are multiples of 16, and compute capability 8.9"
        return None

    def stream(self, kernel: str, dtype: str, device: str) -> Callable[..., Any]:  # noqa: ARG002
        torch = self.lib
        functions: dict[str, Callable[..., Any]] = {
            "copy": lambda a, out: out.copy_(a),
            "scale": lambda a, out: torch.mul(a, SCALAR, out=out),
            "add": lambda a, b, out: torch.add(a, b, out=out),
            "triad": lambda a, b, out: torch.add(a, b, alpha=SCALAR, out=out),
            "dot": lambda a, b, out: torch.dot(a, b, out=out),
            "read": lambda a, out: torch.sum(a, 0, out=out),
            "write": lambda out: out.fill_(SCALAR),
        }
        return functions[kernel]

    def dense(self) -> Callable[[Any, Any, Any, bool], Any]:
        addmm = self.lib.addmm
        return lambda x, w, b, relu: addmm(b, x, w).relu_() if relu else addmm(b, x, w)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Callable[[], Any]]:
        cuda = self.lib.cuda
        stream = cuda.Stream()

        # `torch.cuda.graph` would collect garbage and empty the allocator for each capture.
        def capture(*arrays: Any) -> Callable[[], Any]:
            graph = cuda.CUDAGraph()
            cuda.synchronize()
            with cuda.stream(stream):
                function(*arrays)
                graph.capture_begin()
                try:
                    answer = function(*arrays)
                finally:
                    graph.capture_end()
            cuda.synchronize()
            graph.replay()  # the first launch uploads the graph
            answer.fill_(np.nan)

            def replay(_kept_alive: object = arrays) -> Any:
                graph.replay()
                return answer

            return replay

        return capture

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.lib.Tensor)

    def device_of(self, array: Any) -> str:
        return str(array.device)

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
        offset = array.data_ptr() % 256 // array.itemsize
        length = offset + self.footprint(array)[1] // array.itemsize
        room = self.lib.empty(
            length,
            dtype=array.dtype,
            device=array.device,
            pin_memory=array.is_cpu and array.is_pinned(),
        )
        copy = self.write(room.as_strided(array.shape, array.stride(), offset).detach(), array)
        if isinstance(array, self.lib.nn.Parameter):
            return self.lib.nn.Parameter(copy, array.requires_grad)
        return copy.requires_grad_(array.requires_grad)

    def overlap(self, first: Any, second: Any) -> bool:
        views = [
            arrays.View(each.data_ptr(), tuple(each.shape), each.stride(), "", each.itemsize, 0)
            for each in (first, second)
            if self._is_plain(each) and each.numel()
        ]
        return len(views) == 2 and first.device == second.device and arrays.share_memory(*views)

    def settings(self) -> dict[str, Any]:
        torch = self.lib
        return {
            "threads": torch.get_num_threads(),
            "grad": torch.is_grad_enabled(),
            "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
            "tf32": self.reduced_precision("cuda"),
            "cudnn_benchmark": torch.backends.cudnn.benchmark,
            "device": torch.cuda.current_device() if torch.cuda.is_initialized() else None,
        }

    def apply(self, settings: dict[str, Any]) -> None:
        torch = self.lib
        torch.set_num_threads(settings["threads"])
        torch.set_grad_enabled(settings["grad"])
        torch.set_default_dtype(getattr(torch, settings["dtype"]))
        torch.set_float32_matmul_precision("high" if settings["tf32"] else "highest")
        torch.backends.cudnn.benchmark = settings["cudnn_benchmark"]
        if settings["device"]:
            torch.cuda.set_device(settings["device"])

    def can_stand_in(self, array: Any) -> bool:
        """A clone is outside any autograd graph, and would collect the original's gradients."""
        return self._is_plain(array) and not array.requires_grad

    def write(self, array: Any, source: Any) -> Any:
        values = source if self.owns(source) else self.lib.from_numpy(np.array(source, order="C"))
        with self.lib.inference_mode() if array.is_inference() else self.lib.no_grad():
            if self._is_plain(array):
                index = _strided.distinct(tuple(array.shape), array.stride())
                array[index].copy_(values.expand(array.shape)[index])
            elif self.owns(source):
                array.copy_(values)
        return array

    def drop_gradient(self, array: Any) -> None:
        if array.requires_grad and array.is_leaf:
            array.grad = None

    def synchronizer(self, device: str | None) -> Callable[[], None] | None:
        if not self.lib.cuda.is_initialized():
            return None
        return functools.partial(self.lib.cuda.synchronize, device and gpu_index(device))

    def random_state(self) -> contextlib.AbstractContextManager[None]:
        cuda = self.lib.cuda
        devices = range(cuda.device_count()) if cuda.is_initialized() else ()
        return self.lib.random.fork_rng(devices=list(devices))  # type: ignore[no-any-return]

    def reduced_precision(self, device: str) -> bool:
        if device == "cpu":
            return False
        flags = self.lib.backends.cuda.matmul
        if hasattr(flags, "fp32_precision"):  # from 2.9, where mixing the two interfaces raises
            return bool(flags.fp32_precision == "tf32")
        return bool(flags.allow_tf32)


BACKEND = Torch()
