"""AES-128 and AES-256 in counter mode."""

from flopwatch.kernels.crypto.ciphers import Aes
from flopwatch.workloads._base import Options, Params
from flopwatch.workloads._crypto import CipherWorkload


class AesWorkload(CipherWorkload):
    name = "aes"

    def cases(self, options: Options, device: str) -> list[Params]:
        sizes = self.lengths(options, device)
        return [{"key_bits": bits, "size": size} for size in sizes for bits in (128, 256)]

    def cipher(self, params: Params, secret: bytes) -> Aes:
        # Halfway through, the counter carries into its upper 64 bits.
        low = -(params["size"] // 32) % 2**64
        return Aes(secret[: params["key_bits"] // 8], secret[32:40] + low.to_bytes(8))


WORKLOAD = AesWorkload()
