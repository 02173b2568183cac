"""What the crypto workloads share. Their data is made and checked on the host, by OpenSSL."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flopwatch.backends import all_backends
from flopwatch.backends._base import Backend, Buffer
from flopwatch.checking.arrays import PIECE, ArrayFactory, ArraySpec, Data, Specs, on_host
from flopwatch.checking.bounds import CheckResult, wrong
from flopwatch.checking.host import Checker
from flopwatch.devices.device import CPU, Device
from flopwatch.devices.work import Work
from flopwatch.errors import UnavailableError
from flopwatch.kernels.arrays import view
from flopwatch.kernels.crypto import calls
from flopwatch.kernels.crypto.ciphers import StreamCipher
from flopwatch.runner.axes import Axis, Case, call_by_name
from flopwatch.runner.workload import Implementation, Operator, Workload

Bind = Callable[..., Callable[[], Any]]
"""Makes the call to be timed, from the data and the size. A kernel's also takes the device."""

RIGHT = CheckResult(0.0)
_MOST_FOR_HASHLIB = 2**22  # about five seconds
_HASHLIB_NOTE = "a Python loop over hashlib, on one thread, since short messages hold the GIL."
_GIL_NOTE = "on one core at a time, since cryptography before 50 holds the GIL; upgrade it."


def fill(data: Data, factory: ArrayFactory, seed: int) -> None:
    """Fill with random bytes, the same on every device."""
    source = np.random.default_rng(seed).bit_generator
    for buffer in data.inputs:
        for part in factory.pieces(buffer.array):
            values = source.random_raw(-(-part.size // 8)).view(np.uint8)[: part.size]
            part[...] = factory.xp.asarray(values)


def hash_implementations(kernel: Bind, hashlib: Bind) -> dict[str, Implementation]:
    """Our kernels on every device, and hashlib as their rival on the CPU."""

    def ours(library: Backend, size: int, device: Device) -> Operator:
        variant = calls.cpu_path() if device.is_cpu else None
        return Operator(library, lambda data: kernel(data, size, device), variant=variant)

    def openssl(library: Backend, size: int) -> Operator:
        if size > _MOST_FOR_HASHLIB:
            raise UnavailableError(
                f"a hashlib loop would take too long; use a size up to {_MOST_FOR_HASHLIB:,}"
            )
        return Operator(library, lambda data: hashlib(data, size), note=_HASHLIB_NOTE)

    return {
        "flopwatch": Implementation("flopwatch", ours),
        "openssl": Implementation("openssl", openssl),
    }


def cipher_sizes(device: Device) -> list[int]:
    return [2**27 if device.is_cpu else 2**28]


def cipher_workload(
    name: str, cipher: Callable[..., StreamCipher], axes: Mapping[str, Axis]
) -> Workload:
    """Declare a cipher's workload.

    The inputs are the plaintext, and the 48 bytes that `cipher` takes as `secret`.
    """

    def keyed(case: Case, data: Data) -> StreamCipher:
        return call_by_name(cipher, case, secret=on_host(data.inputs[1].array).tobytes())

    def build(library: Backend, case: Case, device: Device) -> Operator:
        def bind(data: Data) -> Callable[[], None]:
            plain, out = data.inputs[0].array, data.outputs[0].array
            if device.is_cpu:
                return keyed(case, data).on_cpu(plain, out)
            return keyed(case, data).on_gpu(view(plain, "plain"), view(out, "out"))

        holds_gil = device.is_cpu and int(library.lib.__version__.partition(".")[0]) < 50
        return Operator(library, bind, note=_GIL_NOTE if holds_gil else None)

    return Workload(
        name,
        {
            "flopwatch": Implementation("flopwatch", build, devices=("cuda",)),
            "openssl": Implementation("openssl", build, devices=("cpu",)),
        },
        axes=axes,
        arrays=_cipher_arrays,
        work=lambda size: Work(bytes=2 * size, items=(size, "B/s")),
        fill=fill,
        checker=lambda case, data, factory: _cipher_checker(keyed(case, data), data, factory),
    )


def _cipher_arrays(size: int) -> Specs:
    text = ArraySpec((size,), "uint8")
    return [text, ArraySpec((48,), "uint8")], [text]


def _cipher_checker(keyed: StreamCipher, data: Data, factory: ArrayFactory) -> Checker:
    """Compare every byte with one unbroken stream of OpenSSL's."""
    all_backends()["openssl"].require(CPU)
    plain = data.inputs[0].array

    def check(answer: Sequence[Buffer]) -> CheckResult:
        stream, room = keyed.openssl(), np.empty(min(plain.size, PIECE), np.uint8)
        pieces = zip(factory.pieces(plain), factory.pieces(answer[0].array), strict=True)
        for number, (text, got) in enumerate(pieces):
            expected = room[: stream.update_into(on_host(text).data, room.data)]
            if (differs := on_host(got) != expected).any():
                return wrong(f"byte {number * PIECE + differs.argmax():,} is not OpenSSL's")
        return RIGHT

    return check
