"""SHA-256 of a batch of messages of one length."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from flopwatch.backends._base import Stored
from flopwatch.checking.bench import Bench, on_host
from flopwatch.checking.bounds import Judgement, wrong
from flopwatch.errors import InputError
from flopwatch.kernels.arrays import view
from flopwatch.kernels.crypto import hashing
from flopwatch.workloads._base import Count, Data, Layout, Options, Params
from flopwatch.workloads._crypto import RIGHT, HashWorkload

_CPU_BLOCKS, _GPU_BLOCKS = 2**18, 2**22  # in a default batch
_LARGEST_DEFAULT = 2**30  # bytes
_FEWEST_ON_GPU = 2**18  # a thread takes a message, and fewer would leave a large card idle
_SAMPLED, _SAMPLED_BYTES = 2**16, 2**27


def _digests(messages: np.ndarray) -> np.ndarray:
    (count, length), text, sha256 = messages.shape, messages.reshape(-1).data, hashlib.sha256
    starts = range(0, count * length, length) if length else [0] * count
    joined = b"".join([sha256(text[at : at + length]).digest() for at in starts])
    return np.frombuffer(joined, np.uint8).reshape(count, 32)


class Sha256Workload(HashWorkload):
    name = "sha256"
    options = ("sizes", "message_bytes")

    def cases(self, options: Options, device: str) -> list[Params]:
        length = 32 if options.message_bytes is None else options.message_bytes
        if length < 0:
            raise InputError(f"--message-bytes: {length} is negative; give 0 or more.")
        blocks = (length + 72) // 64
        usual = _CPU_BLOCKS // blocks
        if device != "cpu":
            usual = max(
                _GPU_BLOCKS // blocks, min(_FEWEST_ON_GPU, _LARGEST_DEFAULT // (64 * blocks))
            )
        return [{"size": size, "message_bytes": length} for size in options.sizes or [usual or 1]]

    def layouts(self, params: Params) -> tuple[list[Layout], list[Layout]]:
        count, length = params["size"], params["message_bytes"]
        return [Layout((count, length), "uint8")], [Layout((count, 32), "uint8")]

    def count(self, params: Params) -> Count:
        return Count(None, None, None, (params["size"], "H/s"))

    def hashlib(self, params: Params, data: Data) -> Callable[[], None]:  # noqa: ARG002
        return lambda: np.copyto(data.outputs[0].array, _digests(data.inputs[0].array))

    def on_cpu(self, params: Params, data: Data) -> Callable[[], None]:  # noqa: ARG002
        return hashing.on_cpu(data.inputs[0].array, data.outputs[0].array)

    def on_gpu(self, params: Params, data: Data) -> Callable[[], None]:  # noqa: ARG002
        messages, digests = data.inputs[0].array, data.outputs[0].array
        return hashing.on_gpu(view(messages, "messages"), view(digests, "digests"))

    def judge(
        self, params: Params, data: Data, bench: Bench
    ) -> Callable[[Sequence[Stored]], Judgement]:
        """hashlib is too slow for a large batch, so it gets a sample. All must be written."""
        count, length = params["size"], params["message_bytes"]
        most = min(_SAMPLED, max(2, _SAMPLED_BYTES // max(length, 1)))
        rows = np.arange(count)
        if count > most:
            rows = np.union1d(
                np.random.default_rng(count).integers(count, size=most), rows[[0, -1]]
            )
        expected = _digests(on_host(data.inputs[0].array)[rows])
        untouched = bench.empty((8,), "uint8")
        bench.poison(untouched)
        poison = on_host(untouched.array).view(np.uint64)[0]

        def compare(answer: Sequence[Stored]) -> Judgement:
            digests = on_host(answer[0].array)
            differs = (digests[rows] != expected).any(axis=1)
            if differs.any():
                return wrong(f"the digest of message {rows[differs.argmax()]:,} is not hashlib's")
            unwritten = digests.view(np.uint64) == poison
            if unwritten.any():
                return wrong(f"the digest of message {unwritten.argmax() // 4:,} was not written")
            return RIGHT

        return compare


WORKLOAD = Sha256Workload()
