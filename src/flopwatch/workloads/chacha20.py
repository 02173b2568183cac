"""ChaCha20, as in RFC 8439."""

from flopwatch.kernels.crypto.ciphers import ChaCha20
from flopwatch.runner.axes import counts
from flopwatch.workloads._crypto import cipher_sizes, cipher_workload

WORKLOAD = cipher_workload(
    "chacha20",
    lambda secret: ChaCha20(secret[:32], secret[32:44], 1),
    {"size": counts(cipher_sizes, most=64 * (2**32 - 1), why="ChaCha20's counter would run out")},
)
