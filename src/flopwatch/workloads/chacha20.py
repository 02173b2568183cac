"""ChaCha20, as in RFC 8439."""

from flopwatch.errors import InputError
from flopwatch.kernels.crypto.ciphers import ChaCha20
from flopwatch.workloads._base import Options, Params
from flopwatch.workloads._crypto import CipherWorkload

_LONGEST = 64 * (2**32 - 1)


class ChaCha20Workload(CipherWorkload):
    name = "chacha20"

    def cases(self, options: Options, device: str) -> list[Params]:
        sizes = self.lengths(options, device)
        if max(sizes) > _LONGEST:
            raise InputError(f"--size: ChaCha20's counter ends at {_LONGEST:,} bytes; use fewer.")
        return [{"size": size} for size in sizes]

    def cipher(self, params: Params, secret: bytes) -> ChaCha20:  # noqa: ARG002
        return ChaCha20(secret[:32], secret[32:44], 1)


WORKLOAD = ChaCha20Workload()
