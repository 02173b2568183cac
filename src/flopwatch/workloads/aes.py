"""AES-128 and AES-256 in counter mode."""

from flopwatch.kernels.crypto.ciphers import Aes
from flopwatch.runner.axes import choices, counts
from flopwatch.workloads._crypto import cipher_sizes, cipher_workload


def _cipher(secret: bytes, key_bits: int, size: int) -> Aes:
    # Halfway through, the counter carries into its upper 64 bits.
    low = -(size // 32) % 2**64
    return Aes(secret[: key_bits // 8], secret[32:40] + low.to_bytes(8))


WORKLOAD = cipher_workload(
    "aes", _cipher, {"key_bits": choices([128, 256]), "size": counts(cipher_sizes)}
)
