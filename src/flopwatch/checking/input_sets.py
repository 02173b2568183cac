"""The sets of inputs on which users' functions are checked, each with what is expected for it."""

import functools
from collections.abc import Callable, Iterator, Sequence

from flopwatch.checking.arguments import Arguments, arrays_in
from flopwatch.checking.bounds import tolerance
from flopwatch.checking.expectation import Criteria, Expectation, Run
from flopwatch.checking.variations import rotated, scaled, variations

SCALE = 0.8125  # keeps signs, order, symmetry, zeros and the range from 0 to 1
_MORE_SEEDS = {2: 0.382, 3: 0.854}  # without `remake`, the values are rotated by these shares
_SMALL_BYTES = 2**24
_CONSTANT = (
    "The reference gives the same answer for every input that was tried, so a function that "
    "ignores its inputs would pass too. Use setup to make inputs that change the answer."
)
_UNVARIED = (
    "thorough=True found no dense floating-point array among the arguments, so it tried no other "
    "inputs. Make integers, tables and sparse arrays in setup, and pass floats as arguments."
)


class InputSets:
    """The sets of inputs, each made on first use with the original's shapes and dtypes."""

    def __init__(
        self,
        original: Arguments,
        remake: Callable[[int], Arguments | None] | None,
        outputs: Sequence[int],
        criteria: Criteria,
        run: Run,
    ) -> None:
        self._original, self._remake, self.criteria, self._run = original, remake, criteria, run
        filled = {id(array) for _, array in arrays_in([original.args[i] for i in outputs])}
        self._arrays = [each for each in original.arrays() if id(each[1]) not in filled]
        self._outputs = original.places(outputs)
        self.first = self._expecting(original)
        self._kept: dict[str, Expectation] = {}
        self.thorough_doubt: str | None = None

    def _expecting(self, inputs: Arguments, *, lenient: bool = False) -> Expectation:
        bounds = self.criteria.bounds._replace(lenient=lenient)
        return Expectation(inputs, self.criteria._replace(bounds=bounds), self._run)

    @functools.cached_property
    def remade(self) -> Arguments | None:
        return self._remake(1) if self._remake else None

    @functools.cached_property
    def second(self) -> Expectation:
        if self.remade is not None:
            return self._expecting(self.remade)
        return self._expecting(self._original.with_floats(scaled(SCALE)))

    @functools.cached_property
    def shuffled(self) -> Expectation:
        return self._expecting(self._original.with_floats(rotated(0.618)))

    def unseen(self, seed: int) -> Arguments | None:
        """Values that no call has had. None if more would change, since that may compile anew."""
        if self._remake is None:
            return self._original.with_floats(scaled(SCALE ** (1 + 1 / seed)))
        if (made := self._remake(seed)) is None:
            return None
        same_plain = not made.arrays() or repr(made.others()) == repr(self._original.others())
        return made if same_plain else None

    @functools.cached_property
    def ignores_scale(self) -> bool:
        """Would the first answer pass for the second inputs too?"""
        return self.second.agrees_with(self.first)

    @property
    def _has_floats(self) -> bool:
        floats = any(tolerance(backend.dtype_of(array)) for backend, array in self._arrays)
        return floats or bool(self._original.float_lists())

    @functools.cached_property
    def doubt(self) -> str | None:
        """Why the first two sets prove nothing: their answers are the same, or only zeros."""
        if not self.ignores_scale:
            return None
        if self._has_floats:
            constant = self.shuffled.is_defined() and self.first.agrees_with(self.shuffled)
        else:
            remade = self.remade
            varied = remade is not None and remade.differences(self._original) - self._outputs
            constant = bool(varied) or self.first.is_zero()
        return _CONSTANT if constant else None

    def more(self) -> Iterator[tuple[str, Expectation]]:
        """Each further set on which the reference works and is finite, with its description.

        Afterwards `thorough_doubt` says if they have proved nothing either.
        """
        unvaried = self.remade is None and not self._has_floats
        self.thorough_doubt = _UNVARIED if unvaried else self.doubt
        # Small ones are kept, since a search checks many functions.
        small = sum(b.footprint(array)[1] for b, array in self._original.arrays()) < _SMALL_BYTES
        for description, make, lenient in self._recipes():
            if not (each := self._kept.get(description)):
                if (inputs := make()) is None:
                    continue
                each = self._expecting(inputs, lenient=lenient)
                self._kept |= {description: each} if small else {}
            if each.is_defined() and each.overflows() <= self.first.overflows():
                if self.thorough_doubt and not self.first.agrees_with(each):
                    self.thorough_doubt = None
                yield description, each

    def _recipes(self) -> Iterator[tuple[str, Callable[[], Arguments | None], bool]]:
        changed = self._original.with_floats
        for seed, share in _MORE_SEEDS.items():
            if self._remake and self.remade is not None:
                yield f"the inputs of seed {seed}", functools.partial(self._remake, seed), False
            elif self._has_floats:
                description = f"the inputs' values moved along by {share:.0%}"
                yield description, functools.partial(changed, rotated(share)), False
        for description, change, lenient in variations(self._arrays) if self._has_floats else ():
            yield f"the inputs {description}", functools.partial(changed, change), lenient
