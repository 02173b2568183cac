"""Running a problem's file and a solution's, as KernelBench does. Only workers call this."""

import io
import linecache
import re
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flopwatch.backends import all_backends
from flopwatch.checking import trees
from flopwatch.devices.device import Device
from flopwatch.errors import FlopwatchError, describe
from flopwatch.runner.arguments import seed_generators

_WEIGHTS_SEED = 42
_DEFINITIONS = ("Model", "get_inputs", "get_init_inputs")


class Source(NamedTuple):
    """A file as it was when the run began."""

    path: Path
    text: str


class Problem:
    def __init__(self, source: Source, device: Device, dtype: str | None) -> None:
        """With `dtype`, floating-point inputs and weights are converted to it."""
        self._torch = all_backends()["torch"].lib
        self._source, self._device = source, str(device)
        self._dtype = dtype and getattr(self._torch, dtype)
        self._names = _run_file(source, "flopwatch_problem", {})
        if missing := [name for name in _DEFINITIONS if not callable(self._names.get(name))]:
            raise FlopwatchError(
                f"{source.path.name} has no {missing[0]}; a problem, which is named first, "
                "defines Model, get_inputs and get_init_inputs"
            )

    def inputs(self, seed: int) -> tuple[Any, ...]:
        seed_generators(seed)
        made = self._names["get_inputs"]()
        return self._placed(made if isinstance(made, list | tuple) else [made])

    def model(self) -> Any:
        return self._build(self._names["Model"])

    def solution(self, source: Source) -> Any:
        """Load and build a solution's model.

        Its file starts with its own copy of the problem's names. A problem solves itself.
        """
        if source.text == self._source.text and "ModelNew" not in self._names:
            return self.model()
        copy = _run_file(self._source, "flopwatch_problem_copy", {})
        inherited = {k: v for k, v in copy.items() if not re.match("__|ModelNew$", k)}
        names = _run_file(source, "flopwatch_solution", inherited)
        if not callable(names.get("ModelNew")):
            raise FlopwatchError(f"{source.path.name} has no ModelNew; give its class that name")
        return self._build(names["ModelNew"])

    def _build(self, kind: Callable[..., Any]) -> Any:
        """Build a model on the CPU from one seed, so that the same layers get the same weights."""
        seed_generators(_WEIGHTS_SEED)
        arguments = self._placed(self._names["get_init_inputs"]() or ())
        seed_generators(_WEIGHTS_SEED)
        model = kind(*arguments)
        is_module = isinstance(model, self._torch.nn.Module)
        return model.to(device=self._device, dtype=self._dtype) if is_module else model

    def _placed(self, arguments: Any) -> tuple[Any, ...]:
        def place(leaf: Any) -> Any:
            if not isinstance(leaf, self._torch.Tensor):
                return leaf
            return leaf.to(self._device, self._dtype if leaf.is_floating_point() else None)

        return tuple(trees.mapped(list(arguments), place))


def missing_weight(model: Any, solution: Any) -> str | None:
    """Name a parameter of the model's whose shape the solution has too, but not its values."""
    if not all(hasattr(each, "named_parameters") for each in (model, solution)):
        return None
    for name, weight in model.named_parameters():
        alike = [each for each in solution.parameters() if each.shape == weight.shape]
        if alike and not any(each.to(weight).equal(weight) for each in alike):
            return str(name)
    return None


def _run_file(source: Source, name: str, names: Mapping[str, Any]) -> dict[str, Any]:
    """Run a file as a module whose source `inspect` finds, since Triton reads kernels that way."""
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(names, __file__=str(source.path))
    lines = io.StringIO(source.text, newline=None).readlines()
    linecache.cache[str(source.path)] = len(source.text), None, lines, str(source.path)
    sys.path.insert(0, str(source.path.parent))
    try:
        exec(compile(source.text, source.path, "exec"), vars(module))
    except (Exception, SystemExit) as error:  # noqa: BLE001
        frames = traceback.walk_tb(error.__traceback__)
        own = [line for frame, line in frames if frame.f_globals is vars(module)]
        place = f"{source.path.name}, line {own[-1]}," if own else source.path.name
        # A compiler's own message comes after long command lines.
        compiler = re.search(r"[^\s/]+: (fatal )?error:? .{,300}", str(error))
        cause = compiler[0] if compiler else describe(error)
        raise FlopwatchError(f"{place} does not load: {cause}") from None
    return vars(module)
