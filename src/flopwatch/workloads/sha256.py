"""SHA-256 of a batch of messages of one length."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from flopwatch.backends._base import Buffer
from flopwatch.checking.arrays import ArrayFactory, ArraySpec, Data, Specs, on_host
from flopwatch.checking.bounds import CheckResult, wrong
from flopwatch.checking.host import Checker
from flopwatch.devices.device import Device
from flopwatch.devices.work import Work
from flopwatch.kernels.arrays import view
from flopwatch.kernels.crypto import hashing
from flopwatch.runner.axes import counts
from flopwatch.runner.workload import Workload
from flopwatch.workloads._crypto import RIGHT, fill, hash_implementations

_CPU_BLOCKS, _GPU_BLOCKS = 2**18, 2**22  # in a default batch
_LARGEST_DEFAULT = 2**30  # bytes
_FEWEST_ON_GPU = 2**18  # a thread takes a message, and fewer would leave a large card idle
_SAMPLED, _SAMPLED_BYTES = 2**16, 2**27


def _usual_size(message_bytes: int, device: Device) -> list[int]:
    blocks = (message_bytes + 72) // 64
    if device.is_cpu:
        return [max(1, _CPU_BLOCKS // blocks)]
    return [max(1, _GPU_BLOCKS // blocks, min(_FEWEST_ON_GPU, _LARGEST_DEFAULT // (64 * blocks)))]


def _arrays(size: int, message_bytes: int) -> Specs:
    return [ArraySpec((size, message_bytes), "uint8")], [ArraySpec((size, 32), "uint8")]


def _digests(messages: np.ndarray) -> np.ndarray:
    (count, length), text, sha256 = messages.shape, messages.reshape(-1).data, hashlib.sha256
    starts = range(0, count * length, length) if length else [0] * count
    joined = b"".join([sha256(text[at : at + length]).digest() for at in starts])
    return np.frombuffer(joined, np.uint8).reshape(count, 32)


def _kernel(data: Data, _size: int, device: Device) -> Callable[[], None]:
    messages, digests = data.inputs[0].array, data.outputs[0].array
    if device.is_cpu:
        return hashing.on_cpu(messages, digests)
    return hashing.on_gpu(view(messages, "messages"), view(digests, "digests"))


def _hashlib(data: Data, _size: int) -> Callable[[], None]:
    return lambda: np.copyto(data.outputs[0].array, _digests(data.inputs[0].array))


def _checker(data: Data, factory: ArrayFactory, size: int, message_bytes: int) -> Checker:
    """Check a sample of the digests, since hashlib is slow, and that all were written."""
    most = min(_SAMPLED, max(2, _SAMPLED_BYTES // max(message_bytes, 1)))
    rows = np.arange(size)
    if size > most:
        rows = np.union1d(np.random.default_rng(size).integers(size, size=most), rows[[0, -1]])
    expected = _digests(on_host(data.inputs[0].array)[rows])
    untouched = factory.empty((8,), "uint8")
    factory.poison(untouched)
    poison = on_host(untouched.array).view(np.uint64)[0]

    def check(answer: Sequence[Buffer]) -> CheckResult:
        digests = on_host(answer[0].array)
        differs = (digests[rows] != expected).any(axis=1)
        if differs.any():
            return wrong(f"the digest of message {rows[differs.argmax()]:,} is not hashlib's")
        unwritten = digests.view(np.uint64) == poison
        if unwritten.any():
            return wrong(f"the digest of message {unwritten.argmax() // 4:,} was not written")
        return RIGHT

    return check


WORKLOAD = Workload(
    "sha256",
    hash_implementations(_kernel, _hashlib),
    axes={"size": counts(_usual_size), "message_bytes": counts([32], least=0)},
    arrays=_arrays,
    work=lambda size: Work(items=(size, "H/s")),
    fill=fill,
    checker=_checker,
)
