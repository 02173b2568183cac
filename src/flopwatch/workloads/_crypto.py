"""What the crypto workloads share. Their data is made and judged on the host, by OpenSSL."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flopwatch.backends import all_backends
from flopwatch.backends._base import Stored
from flopwatch.checking.bench import Bench, on_host
from flopwatch.checking.bounds import Judgement, wrong
from flopwatch.errors import UnavailableError
from flopwatch.kernels.arrays import view
from flopwatch.kernels.crypto import calls
from flopwatch.kernels.crypto.ciphers import StreamCipher
from flopwatch.workloads._base import Contender, Count, Data, Layout, Options, Params, Workload

RIGHT = Judgement(0.0)
_PIECE = 2**24  # bytes on the host at once
_MOST_FOR_HASHLIB = 2**22  # about five seconds
_HASHLIB_NOTE = "a Python loop over hashlib, on one thread, since short messages hold the GIL."
_GIL_NOTE = "on one core at a time, since cryptography before 50 holds the GIL; upgrade it."


class CryptoWorkload(Workload):
    options: tuple[str, ...] = ("sizes",)

    def fill(self, params: Params, data: Data, bench: Bench, seed: int) -> None:  # noqa: ARG002
        source = np.random.default_rng(seed).bit_generator
        for stored in data.inputs:
            flat = stored.array.reshape(-1)
            for start in range(0, flat.size, _PIECE):
                bench.alive()
                part = flat[start : start + _PIECE]
                values = source.random_raw(-(-part.size // 8)).view(np.uint8)[: part.size]
                part[...] = bench.xp.asarray(values)

    def contender(self, backend: str, params: Params, device: str) -> Contender:
        if backend not in (able := self.backends(device)):
            where = "the CPU" if device == "cpu" else "a GPU"
            raise UnavailableError(f"on {where}, {self.name} runs only with {' and '.join(able)}")
        all_backends()[backend].require(device)
        return self.enter(backend, params, device)

    @abstractmethod
    def enter(self, backend: str, params: Params, device: str) -> Contender:
        """`contender`, for one of `backends`."""


class HashWorkload(CryptoWorkload):
    """Our kernels on every device, and hashlib as their peer on the CPU."""

    def backends(self, device: str) -> Sequence[str]:
        return ("flopwatch", "openssl") if device == "cpu" else ("flopwatch",)

    def enter(self, backend: str, params: Params, device: str) -> Contender:
        library = all_backends()[backend]
        if backend == "openssl":
            if params["size"] > _MOST_FOR_HASHLIB:
                raise UnavailableError(
                    f"a hashlib loop would take too long; use a size up to {_MOST_FOR_HASHLIB:,}"
                )
            return Contender(library, functools.partial(self.hashlib, params), note=_HASHLIB_NOTE)
        if device != "cpu":
            return Contender(library, functools.partial(self.on_gpu, params))
        return Contender(library, functools.partial(self.on_cpu, params), variant=calls.cpu_path())

    @abstractmethod
    def hashlib(self, params: Params, data: Data) -> Callable[[], Any]: ...

    @abstractmethod
    def on_cpu(self, params: Params, data: Data) -> Callable[[], Any]: ...

    @abstractmethod
    def on_gpu(self, params: Params, data: Data) -> Callable[[], Any]: ...


class CipherWorkload(CryptoWorkload):
    """The inputs are the plaintext, and 48 bytes from which come the key and the counter."""

    @abstractmethod
    def cipher(self, params: Params, secret: bytes) -> StreamCipher: ...

    def lengths(self, options: Options, device: str) -> Sequence[int]:
        return options.sizes or (2**27 if device == "cpu" else 2**28,)

    def backends(self, device: str) -> Sequence[str]:
        return ("openssl",) if device == "cpu" else ("flopwatch",)

    def layouts(self, params: Params) -> tuple[list[Layout], list[Layout]]:
        text = Layout((params["size"],), "uint8")
        return [text, Layout((48,), "uint8")], [text]

    def count(self, params: Params) -> Count:
        return Count(None, 2 * params["size"], None, (params["size"], "B/s"))

    def _cipher_for(self, params: Params, data: Data) -> StreamCipher:
        return self.cipher(params, on_host(data.inputs[1].array).tobytes())

    def enter(self, backend: str, params: Params, device: str) -> Contender:
        def bind(data: Data) -> Callable[[], None]:
            cipher = self._cipher_for(params, data)
            plain, out = data.inputs[0].array, data.outputs[0].array
            if device == "cpu":
                return cipher.on_cpu(plain, out)
            return cipher.on_gpu(view(plain, "plain"), view(out, "out"))

        library = all_backends()[backend]
        held = backend == "openssl" and int(library.lib.__version__.partition(".")[0]) < 50
        return Contender(library, bind, note=_GIL_NOTE if held else None)

    def judge(
        self, params: Params, data: Data, bench: Bench
    ) -> Callable[[Sequence[Stored]], Judgement]:
        all_backends()["openssl"].require("cpu")
        cipher, plain = self._cipher_for(params, data), data.inputs[0].array

        def compare(answer: Sequence[Stored]) -> Judgement:
            """Every byte, against one unbroken stream."""
            stream, room = cipher.openssl(), np.empty(min(plain.size, _PIECE), np.uint8)
            for start in range(0, plain.size, _PIECE):
                bench.alive()
                part = slice(start, start + _PIECE)
                expected = room[: stream.update_into(on_host(plain[part]).data, room.data)]
                differs = on_host(answer[0].array[part]) != expected
                if differs.any():
                    return wrong(f"byte {start + differs.argmax():,} is not OpenSSL's")
            return RIGHT

        return compare
