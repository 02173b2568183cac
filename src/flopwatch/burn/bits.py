"""What the burn's tests need of a device: filling and comparing arrays as 64-bit words."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

WORDS = 2**64
MOST_COMPARISONS = 4096
"""Between two calls of `collect`."""
_MOST_LISTED = 8
_ODD = 0x9E3779B97F4A7C15  # so no two addresses get the same word


class Mismatch(NamedTuple):
    """How many elements of one comparison differ, and one word that holds some of them."""

    comparison: int
    elements: int
    word: int
    got: int
    expected: int


class Pattern(NamedTuple):
    """Memory whose word j is `first + j * step`, modulo 2**64."""

    first: int
    step: int

    @classmethod
    def of_pass(cls, number: int) -> "Pattern":
        """Make a pass's pattern. Each odd pass inverts the one before, since ~x is -1 - x."""
        first = (number // 2 + 1) * 0xD1B54A32D192ED03 % WORDS
        return cls(WORDS - 1 - first, WORDS - _ODD) if number % 2 else cls(first, _ODD)

    def after(self, words: int) -> "Pattern":
        return Pattern((self.first + words * self.step) % WORDS, self.step)


class Rewrite(NamedTuple):
    """A block of memory, the pattern that it should hold, if any, and the one to write."""

    block: Any
    old: Pattern | None
    new: Pattern


class Bits(Protocol):
    """Fills and compares contiguous arrays of a multiple of 16 bytes. Work may be queued."""

    def randomize(self, array: Any, seed: int, mask: int, fixed: int) -> None:
        """In each word, make the bits in `mask` random, and the others those of `fixed`."""

    def compare(self, answer: Any, expected: Any) -> None:
        """Make one comparison, and then poison `answer`, whose memory the next product may get."""

    def rewrite(self, blocks: Sequence[Rewrite]) -> None:
        """Make one comparison for each block."""

    def collect(self) -> tuple[list[Mismatch], float]:
        """Wait. Give the mismatches since the last call, and the seconds that `compare` took."""


def words_of(array: Any) -> Any:
    return array.reshape(-1).view("uint64")


def flipped_bits(got: int, expected: int) -> str:
    """Name the bits that differ, such as `bits 0, 3 flipped`. Bit 0 is the lowest."""
    bits = [str(bit) for bit in range(64) if (got ^ expected) >> bit & 1]
    if len(bits) > _MOST_LISTED:
        return f"{len(bits)} bits flipped ({got ^ expected:#x})"
    return f"bit{'s' * (len(bits) > 1)} {', '.join(bits)} flipped"
