"""The forward pass of a small neural net, eager and compiled. At this size launches dominate."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flopwatch.backends import all_backends
from flopwatch.backends._base import Stored
from flopwatch.checking.bench import Bench, on_host
from flopwatch.checking.bounds import Judgement, Tally, tolerance, wrong
from flopwatch.errors import InputError, UnavailableError
from flopwatch.workloads._base import Contender, Count, Data, Layout, Options, Params, Workload

_WIDTHS, _BATCH, _DTYPE = "784-256-128-10", 64, "float32"


def _layers(params: Params) -> list[tuple[int, int]]:
    return list(itertools.pairwise(map(int, params["widths"].split("-"))))


def _network(layer: Callable[[Any, Any, Any, bool], Any]) -> Callable[..., Any]:
    """A function of the batch and then each layer's weights and biases."""

    def forward(x: Any, *weights: Any) -> Any:
        for at in range(0, len(weights), 2):
            x = layer(x, weights[at], weights[at + 1], at + 2 < len(weights))
        return x

    return forward


class MlpWorkload(Workload):
    name = "mlp"
    options = ("widths", "batch")
    caller_matters = True

    def cases(self, options: Options, device: str) -> list[Params]:  # noqa: ARG002
        text = _WIDTHS if options.widths is None else options.widths
        words = [word.strip() for word in re.split("[-,x]", text)]
        if len(words) < 2 or not all(re.fullmatch("[1-9][0-9]{0,8}", word) for word in words):
            raise InputError(
                f"--widths: {text!r} is not two or more widths above zero; write it like {_WIDTHS}."
            )
        batch = _BATCH if options.batch is None else options.batch
        if batch < 1:
            raise InputError(f"--batch: {batch} is not above zero; give 1 or more.")
        case = {"widths": "-".join(words), "batch": batch, "dtype": _DTYPE}
        return [case | {"mode": mode} for mode in ("eager", "compiled")]

    def backends(self, device: str) -> Sequence[str]:
        return ("numpy" if device == "cpu" else "cupy", "torch", "jax", "tensorflow")

    def suits(self, backend: str, params: Params, device: str) -> bool:
        """Could this backend ever run this case?"""
        compilers = all_backends()[backend].compilers
        return params["mode"] == "eager" or device.partition(":")[0] in compilers

    def layouts(self, params: Params) -> tuple[list[Layout], list[Layout]]:
        layers, batch = _layers(params), params["batch"]
        shapes = [(batch, layers[0][0]), *(s for layer in layers for s in (layer, layer[1:]))]
        return [Layout(shape, _DTYPE) for shape in shapes], [Layout((batch, layers[-1][1]), _DTYPE)]

    def fill(self, params: Params, data: Data, bench: Bench, seed: int) -> None:  # noqa: ARG002
        """He's scale keeps the activations near 1 at any depth."""
        source = np.random.default_rng(seed)
        for position, (array, _) in enumerate(data.inputs):
            bench.alive()
            values = source.standard_normal(array.shape, np.float32)
            if position:
                values *= math.sqrt(2 / len(array)) if array.ndim == 2 else 0.1
            array[...] = bench.xp.asarray(values)

    def count(self, params: Params) -> Count:
        """The products alone: biases and ReLUs add a thousandth at the default widths."""
        flops = 2 * params["batch"] * sum(map(math.prod, _layers(params)))
        elements = sum(math.prod(shape) for part in self.layouts(params) for shape, _ in part)
        return Count(flops, 4 * elements, _DTYPE)

    def contender(self, backend: str, params: Params, device: str) -> Contender:
        if backend not in all_backends():
            raise UnavailableError("mlp takes no function of yours; time it with flopwatch.measure")
        library = all_backends()[backend]
        if not self.suits(backend, params, device):
            raise UnavailableError(
                f"{backend} has no compiled mode on {device}; jax and tensorflow have one"
            )
        library.require(device)
        forward = _network(library.dense())
        prepare: Callable[..., Callable[[], Any]] = functools.partial(functools.partial, forward)
        variant = None
        if params["mode"] == "compiled":
            prepare, variant = library.compile(forward), library.compilers[device.partition(":")[0]]

        def bind(data: Data) -> Callable[[], Any]:
            return prepare(*map(library.adopt, data.inputs))

        return Contender(library, bind, returns_answer=True, variant=variant)

    def judge(
        self,
        params: Params,  # noqa: ARG002
        data: Data,
        bench: Bench,
    ) -> Callable[[Sequence[Stored]], Judgement]:
        def layer(x: Any, w: Any, b: Any, relu: bool) -> Any:
            bench.alive()
            y = x.astype(np.float64) @ w.astype(np.float64) + b
            return y.clip(min=0) if relu else y

        expected = _network(layer)(*(on_host(stored.array) for stored in data.inputs))
        typical = max(float(np.sqrt(np.mean(expected**2))), 0.1)

        def compare(answer: Sequence[Stored]) -> Judgement:
            got = on_host(answer[0].array).astype(np.float64)
            if got.shape != expected.shape:
                return wrong(f"its shape is {got.shape}, not {expected.shape}")
            tally = Tally(np, tolerance(_DTYPE), typical)
            with np.errstate(all="ignore"):
                tally.add(got, expected)
            return tally.judgement(
                _DTYPE,
                lambda miss: f"y{list(miss.index)} is {miss.got:.6g}, not {miss.expected:.6g}",
            )

        return compare

    def smaller(self, params: Params) -> list[Params]:
        widths, batch = [*map(int, params["widths"].split("-"))], params["batch"]
        return [
            params
            | {"widths": "-".join(str(min(w, cap)) for w in widths), "batch": min(batch, cap)}
            for cap in (256, 1024, 2048)
            if cap < max(*widths, batch)
        ]


WORKLOAD = MlpWorkload()
