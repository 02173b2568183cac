"""AES-CTR and ChaCha20: our kernels on a GPU, and OpenSSL on all of the CPU's cores."""

import functools
import math
import os
import struct
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

from flopwatch.devices.cpu import thread_count
from flopwatch.devices.gpu import gpu
from flopwatch.errors import InputError
from flopwatch.kernels.arrays import View
from flopwatch.kernels.crypto import rijndael
from flopwatch.kernels.crypto.arguments import as_bytes, as_integer, byte_array, run_where_it_lives
from flopwatch.kernels.crypto.calls import Call, gpu_call, packed
from flopwatch.kernels.launch import load
from flopwatch.kernels.nvrtc import Source

CHACHA20_SOURCE = Source("crypto/chacha20.cu")
AES_SOURCES = {n: Source("crypto/aes.cu", (("ROUNDS", rijndael.rounds(n)),)) for n in (16, 24, 32)}
"""By the key's length."""
_SMALLEST_SHARE = 2**18  # bytes that are worth waking a thread for
_AES_THREADS, _AES_RUN, _AES_TABLES = 1024, 256 * 16, 2**16
_CHACHA_THREADS, _CHACHA_BLOCKS_PER_SM = 256, 4


def aes_ctr(key: bytes, counter: bytes, data: Any) -> Any:
    """Encrypt or decrypt a uint8 array with AES in counter mode. For measuring, not for secrets.

    `key` has 16, 24 or 32 bytes. The 16 of `counter` are one big-endian number, which wraps.
    The answer has the kind and shape of `data`: a NumPy, PyTorch or CuPy array.
    """
    cipher = Aes(as_bytes(key, "key", *AES_SOURCES), as_bytes(counter, "counter", 16))
    return cipher.apply(byte_array(data, "data"))


def chacha20(key: bytes, nonce: bytes, counter: int, data: Any) -> Any:
    """Encrypt or decrypt a uint8 array as RFC 8439 says. For measuring, not for secrets.

    `key` has 32 bytes and `nonce` 12; `counter` numbers the first block. The answer has the kind
    and shape of `data`: a NumPy, PyTorch or CuPy array.
    """
    key, nonce = as_bytes(key, "key", 32), as_bytes(nonce, "nonce", 12)
    counter, data = as_integer(counter, "counter", 32), byte_array(data, "data")
    if math.prod(data.shape) > (room := 64 * (2**32 - counter)):
        raise InputError(
            f"the 32-bit counter runs out after {room:,} bytes; start lower, or use a new nonce."
        )
    return ChaCha20(key, nonce, counter).apply(data)


@functools.cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, so it gets a pool of its own."""
    return ThreadPoolExecutor(threads)


class StreamCipher(ABC):
    @abstractmethod
    def openssl(self, offset: int = 0) -> Any:
        """An encryptor that begins `offset` bytes in, which is a multiple of 64."""

    @abstractmethod
    def on_gpu(self, plain: View, out: View, stream: int = 0) -> Call: ...

    def on_cpu(self, plain: np.ndarray, out: np.ndarray) -> Call:
        plain, out, threads = plain.reshape(-1), out.reshape(-1), thread_count()
        share = max(-(-plain.size // (64 * threads)) * 64, _SMALLEST_SHARE)

        def encrypt(offset: int) -> None:
            part = slice(offset, offset + share)
            self.openssl(offset).update_into(plain[part].data, out[part].data)

        def call() -> None:
            pool = _pool(threads, os.getpid())
            others = [pool.submit(encrypt, offset) for offset in range(share, plain.size, share)]
            encrypt(0)
            for other in others:
                other.result()

        return call

    def apply(self, data: Any) -> Any:
        return run_where_it_lives(data, tuple(data.shape), self.on_cpu, self.on_gpu)


def _arguments(plain: View, out: View, setting: bytes) -> list[Any]:
    length = c_uint64(math.prod(plain.shape))
    return [c_void_p(plain.address), c_void_p(out.address), length, packed(setting)]


@dataclass(frozen=True)
class Aes(StreamCipher):
    key: bytes
    counter: bytes

    def openssl(self, offset: int = 0) -> Any:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        counter = (int.from_bytes(self.counter) + offset // 16) % 2**128
        return Cipher(algorithms.AES(self.key), modes.CTR(counter.to_bytes(16))).encryptor()

    def on_gpu(self, plain: View, out: View, stream: int = 0) -> Call:
        # aes.cu wants the middle keys with the halves of each word swapped.
        first, *middle, last = rijndael.round_keys(self.key)
        swapped = [key[i + 2 : i + 4] + key[i : i + 2] for key in middle for i in range(0, 16, 4)]
        keys = b"".join([first, *swapped, last]).ljust(240, b"\0")
        arguments = _arguments(plain, out, self.counter[::-1] + keys + rijndael.sbox())
        kernel = load(AES_SOURCES[len(self.key)], "flopwatch_aes", plain.device, roomy=True)
        blocks = min(-(-math.prod(plain.shape) // _AES_RUN), gpu(plain.device).sms)
        return gpu_call(kernel, blocks, _AES_THREADS, arguments, plain.device, stream, _AES_TABLES)


def _mix_fixed_columns(state: bytes) -> bytes:
    """ChaCha's first quarter rounds of the columns without the counter, which all blocks share."""
    x = list(struct.unpack("<16I", state))
    for a, b, c, d in ((1, 5, 9, 13), (2, 6, 10, 14), (3, 7, 11, 15)):
        for total, term, mixed, bits in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            x[total] = (x[total] + x[term]) % 2**32
            word = x[mixed] ^ x[total]
            x[mixed] = (word << bits | word >> 32 - bits) % 2**32
    return struct.pack("<16I", *x)


@dataclass(frozen=True)
class ChaCha20(StreamCipher):
    key: bytes
    nonce: bytes
    counter: int

    def _position(self, offset: int) -> bytes:
        return struct.pack("<I", self.counter + offset // 64) + self.nonce

    def openssl(self, offset: int = 0) -> Any:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

        return Cipher(algorithms.ChaCha20(self.key, self._position(offset)), None).encryptor()

    def on_gpu(self, plain: View, out: View, stream: int = 0) -> Call:
        state = b"expand 32-byte k" + self.key + self._position(0)
        arguments = _arguments(plain, out, state + _mix_fixed_columns(state))
        kernel = load(CHACHA20_SOURCE, "flopwatch_chacha20", plain.device)
        tiles = -(-math.prod(plain.shape) // (64 * _CHACHA_THREADS))
        blocks = min(tiles, _CHACHA_BLOCKS_PER_SM * gpu(plain.device).sms)
        return gpu_call(kernel, blocks, _CHACHA_THREADS, arguments, plain.device, stream)
