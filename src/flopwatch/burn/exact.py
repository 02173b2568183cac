"""Products whose exact answer is known without the arithmetic under test.

The operands are whole numbers times a power of two, with so few bits that no partial sum is ever
rounded, in any order. The host multiplies a few rows in integers; the device gets copies of them.
"""

import math
from typing import NamedTuple

import numpy as np

from flopwatch.burn.modes import MODES, numpy_dtype
from flopwatch.workloads.gemm import DTYPES

ROWS = 32
_MOST_TERMS = 1024


class ExactProduct(NamedTuple):
    """A product and its exact answer: `c` is `a` times the transpose of `b`, with `ROWS` rows."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray


def exact_product(dtype: str, k: int, random: np.random.Generator) -> ExactProduct:
    """Share a sum's bits at random between the number of its terms and the two factors.

    Many terms exercise the adders. A single one fills every bit of the answer.
    """
    mode, depth = MODES[dtype], math.gcd(k, _MOST_TERMS)
    most = min(depth.bit_length() - 1, mode.sum_bits - 1)
    term_bits = int(random.choice([0, int(random.integers(most + 1)), most]))
    spare = mode.sum_bits - term_bits
    wide = min(int(random.choice([spare, spare // 2 + 1])), mode.operand_bits)
    narrow = min(spare - wide, mode.operand_bits)

    def draw(bits: int) -> np.ndarray:
        sizes = random.integers(1, max(2, 2**bits), (ROWS, depth))
        return sizes * (2 * random.integers(0, 2, sizes.shape) - 1)

    dense, sparse = draw(wide), draw(narrow)
    sparse *= random.permuted(np.tile(np.arange(depth) < 2**term_bits, (ROWS, 1)), axis=1)
    sums = np.einsum("ik,jk->ij", dense, sparse)

    operand, answer = map(numpy_dtype, DTYPES[dtype])
    scale = 1.0 if dtype == "int8" else 0.5 ** (wide // 2)
    a, b = np.tile((dense * scale).astype(operand), k // depth), np.zeros((ROWS, k), operand)
    b[:, np.arange(depth) + depth * random.integers(0, k // depth, depth)] = sparse.astype(operand)
    c = (sums * scale).astype(answer)
    return ExactProduct(a, b, c) if random.integers(2) else ExactProduct(b, a, c.T)
