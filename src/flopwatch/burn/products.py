"""The test of one arithmetic mode: rounds of products, each checked bit for bit.

A round repeats one product on new inputs. In an exact round the answer is known. In a random
round, which draws more power, the first product's answer is the one that the others must have.
"""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends import _settings, owner
from flopwatch.burn.bits import MOST_COMPARISONS, Bits, Mismatch, flipped_bits
from flopwatch.burn.exact import ROWS, exact_product
from flopwatch.burn.modes import numpy_dtype, random_bits
from flopwatch.burn.progress import MOST_FAULTS, Progress
from flopwatch.checking.arrays import ArrayFactory, Data
from flopwatch.errors import FlopwatchError
from flopwatch.results.grouping import grouped
from flopwatch.results.units import counted
from flopwatch.runner.axes import Case, call_by_name
from flopwatch.runner.workload import Operator
from flopwatch.workloads import gemm

# The length of a random round, as a multiple of the time that making the inputs takes.
_ROUND = {"cpu": 20, "cuda": 150}
_RANDOM_FOR_EACH_EXACT = 32
_FEWEST = 3  # products in a round, so that a majority shows which one is wrong


class ProductTest:
    def __init__(
        self, case: Case, backend: str, operator: Operator, factory: ArrayFactory, bits: Bits
    ) -> None:
        self._case, self._operator, self._factory, self._bits = case, operator, factory, bits
        self._specs = call_by_name(gemm.WORKLOAD.arrays, case)
        self._operand, self._answer = gemm.DTYPES[case["dtype"]]
        self._random = np.random.default_rng()
        self._product_seconds: float | None = None
        self._preparing = 0.0
        self.flops = 2 * case["m"] * case["n"] * case["k"]
        inputs, (answer,) = self._specs
        self.bytes = sum(spec.nbytes for spec in inputs) + 2 * answer.nbytes
        self.backend, self.has_answered = backend, False

    def run(self, seconds: float) -> tuple[Progress, float]:
        """Run an exact and a random round in turn. Also gives a product's time on random data."""
        _settings.apply(_settings.precision(self._operator.library, self._case["dtype"]))
        start, total, on_random = time.perf_counter(), Progress(), Progress()
        data = self._factory.allocate(self._specs)
        expected = self._factory.empty(*self._specs[1][0]).array
        call = self._operator.bind(data)
        while not total.calls or time.perf_counter() - start + 4 * self._preparing < seconds:
            count = self._count(seconds - (time.perf_counter() - start))
            preparing = 0.0
            for exact in (True, False):
                began = time.perf_counter()
                if exact:
                    self._make_exact(data, expected)
                else:
                    self._make_random(data)
                self._bits.collect()
                preparing += (ready := time.perf_counter()) - began
                own = -(-count // _RANDOM_FOR_EACH_EXACT) if exact else count
                done = self._round(call, data, expected, own, start + 2 * seconds, exact=exact)
                total.add(done, ready - start)
            on_random.add(done, 0)
            self._product_seconds = done.elapsed / done.calls
            self._preparing = min(preparing, self._preparing or preparing)  # the first may compile
        total.elapsed = time.perf_counter() - start
        return total, on_random.working / on_random.calls

    def _count(self, left: float) -> int:
        if not self._product_seconds:
            return _FEWEST
        usual = _ROUND[self._factory.device.type] * self._preparing
        length = left if left < 1.5 * usual else usual
        return min(max(_FEWEST, int(length / self._product_seconds)), MOST_COMPARISONS)

    def _make_exact(self, data: Data, expected: Any) -> None:
        """Fill A's rows and B's columns with random ones of a small exact product's."""
        xp, (a, b) = self._factory.xp, data.inputs
        small = exact_product(self._case["dtype"], self._case["k"], self._random)
        rows, columns = (self._random.integers(0, ROWS, side) for side in expected.shape)
        for source, chosen, out in (
            (small.a, rows, a.array),
            (small.b, columns, b.array.T),
            (small.c[:, columns], rows, expected),
        ):
            words = xp.asarray(np.ascontiguousarray(source).view("uint64"))
            words.take(xp.asarray(chosen), axis=0, out=out.view("uint64"))

    def _make_random(self, data: Data) -> None:
        for array in (data.inputs[0].array, data.inputs[1].array.T):
            seed = int(self._random.integers(2**63))
            self._bits.randomize(array, seed, *random_bits(self._operand))

    def _round(
        self,
        call: Callable[[], Any],
        data: Data,
        expected: Any,
        most: int,
        deadline: float,
        *,
        exact: bool,
    ) -> Progress:
        """Repeat one product, and check each answer.

        The deadline is for a device that has become much slower since the last round.
        """
        start, out, count = time.perf_counter(), data.outputs[0].array, 0
        while count < most and (
            count < (1 if exact else _FEWEST) or time.perf_counter() < deadline
        ):
            self._factory.alive()
            value = call()
            answer = self._returned(value, out) if self._operator.returns_answer else out
            self.has_answered = True
            if not (exact or count):
                expected[...] = answer
            self._bits.compare(answer, expected)
            count += 1
        found, checking = self._bits.collect()
        elapsed = time.perf_counter() - start
        wrong, found = (len(found), found) if exact else _by_majority(found, count)
        faults = [
            (elapsed * (each.comparison + 1) / count, self._describe(each, exact=exact))
            for each in found[:MOST_FAULTS]
        ]
        return Progress(count, count * exact, wrong, faults, elapsed, elapsed - checking)

    def _returned(self, value: Any, out: Any) -> Any:
        library = owner(value)
        if library is None or library.device_of(value) != self._factory.device:
            kind = type(value).__name__
            raise FlopwatchError(f"it returned a {kind}, not an array on the device")
        array, dtype = library.export(value)
        if (dtype, array.shape) != (self._answer, out.shape):
            raise FlopwatchError(
                f"it returned {dtype} {array.shape}, not {self._answer} {out.shape}"
            )
        usable = array.flags.c_contiguous and getattr(array.flags, "writeable", True)
        return array if usable else array.copy("C")

    def _describe(self, found: Mismatch, *, exact: bool) -> str:
        kind = numpy_dtype(self._answer)
        bits = np.array([[found.got], [found.expected]], "u8").view(f"u{kind.itemsize}")
        within = int((bits[0] != bits[1]).argmax())
        row, column = divmod(found.word * bits.shape[1] + within, self._case["n"])
        pair = bits[:, within].copy()
        got, expected = pair.view(kind).astype(int if self._answer == "int32" else float).tolist()
        source = "the exact answer" if exact else "other products of the same inputs"
        return (
            f"C[{row}, {column}] is {got}, not {expected}: {flipped_bits(*pair.tolist())}; "
            f"it differs from {source} in {counted(found.elements, 'element')}"
        )


def _by_majority(found: list[Mismatch], count: int) -> tuple[int, list[Mismatch]]:
    """Count a random round's wrong products. If most differ alike from the first, it is wrong."""
    # Of several wrong elements, a GPU gives any one as its example.
    kinds = [each[1:] if each.elements == 1 else each.elements for each in found]
    for usual, _ in Counter(kinds).most_common(1):
        alike = [each for each, kind in zip(found, kinds, strict=True) if kind == usual]
        agreeing = sum(  # two that have different values in one word do not agree
            max(Counter(each.got for each in own).values())
            for own in grouped(alike, lambda each: each.word).values()
        )
        if 2 * agreeing > count:
            values = Counter(each[2:] for each in alike)
            right = max(alike, key=lambda each: values[each[2:]])
            first = right._replace(comparison=0, got=right.expected, expected=right.got)
            return count - agreeing, [first]
    return len(found), found
