"""SHA-256 of many messages."""

from ctypes import c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from flopwatch.errors import InputError
from flopwatch.kernels.arrays import View
from flopwatch.kernels.crypto.arguments import byte_array, run_where_it_lives
from flopwatch.kernels.crypto.calls import Call, cpu_call, gpu_call
from flopwatch.kernels.launch import load
from flopwatch.kernels.nvrtc import Source

SOURCE = Source("crypto/sha256.cu")
_THREADS = 256


def sha256(messages: Any) -> Any:
    """The digest of each row of a uint8 array [count, length], as a uint8 array [count, 32].

    It takes NumPy, PyTorch and CuPy arrays. On a GPU it runs on the current stream and does not
    wait.
    """
    messages = byte_array(messages, "messages")
    if messages.ndim != 2:
        raise InputError(
            f"messages has the shape {tuple(messages.shape)}; reshape it to (count, length)."
        )
    return run_where_it_lives(messages, (len(messages), 32), on_cpu, on_gpu)


def on_cpu(messages: np.ndarray, digests: np.ndarray) -> Call:
    sizes = map(c_uint64, messages.shape)
    return cpu_call("flopwatch_sha256", messages.ctypes, digests.ctypes, *sizes)


def on_gpu(messages: View, digests: View, stream: int = 0) -> Call:
    count, length = messages.shape
    short = length == 32 and messages.address % 16 == 0
    kernel = load(SOURCE, "flopwatch_sha256_32" if short else "flopwatch_sha256", messages.device)
    pointers = c_void_p(messages.address), c_void_p(digests.address)
    arguments = [*pointers, c_uint64(count), c_uint64(length), c_uint32(1)]
    return gpu_call(kernel, -(-count // _THREADS), _THREADS, arguments, messages.device, stream)
