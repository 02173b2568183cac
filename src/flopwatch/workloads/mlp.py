"""The forward pass of a small neural net, eager and compiled. At this size launches dominate."""

import functools
import itertools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from flopwatch.backends._base import Backend
from flopwatch.backends.jittor import evaluated
from flopwatch.checking.arrays import ArrayFactory, ArraySpec, Data, Specs
from flopwatch.checking.host import host_reference
from flopwatch.devices.device import Device
from flopwatch.devices.work import Work
from flopwatch.errors import InputError, UnavailableError
from flopwatch.runner.axes import Axis, Case
from flopwatch.runner.workload import Function, Implementation, Operator, Workload

Layer = Callable[[Any, Any, Any, Any, bool], Any]
"""A function of the library, x, w, b and `relu`. It returns x w + b, cut off at zero if asked."""
Compile = Callable[[Any, Function], Callable[..., Callable[[], Any]]]
"""From the library and the network to a function that binds the compiled network to arrays."""

_WIDTHS = "784-256-128-10"


# ---- The problem


def _parse_widths(text: str, flag: str) -> list[str]:
    """Parse `--widths`. It gives one network, so commas may separate its widths."""
    networks = []
    for item in [text] if flag == "--widths" else text.split(","):
        words = [word.strip() for word in re.split("[-,x]", item)]
        if len(words) < 2 or not all(re.fullmatch("[1-9][0-9]{0,8}", word) for word in words):
            raise InputError(
                f"{flag}: {item!r} is not two or more widths above zero; write it like {_WIDTHS}."
            )
        networks.append("-".join(words))
    return [*dict.fromkeys(networks)]


def _layers(widths: str) -> list[tuple[int, int]]:
    return list(itertools.pairwise(map(int, widths.split("-"))))


def _arrays(widths: str, batch: int, dtype: str) -> Specs:
    """The batch, and then each layer's weights and biases."""
    layers = _layers(widths)
    shapes = [(batch, layers[0][0]), *(shape for layer in layers for shape in (layer, layer[1:]))]
    return [ArraySpec(shape, dtype) for shape in shapes], [ArraySpec((batch, layers[-1][1]), dtype)]


def _fill(data: Data, factory: ArrayFactory, seed: int) -> None:
    """Fill the inputs. He initialization keeps the activations near 1 at any depth."""
    source = np.random.default_rng(seed)
    for position, (array, _) in enumerate(data.inputs):
        factory.alive()
        values = source.standard_normal(array.shape, np.float32)
        if position:
            values *= math.sqrt(2 / len(array)) if array.ndim == 2 else 0.1
        array[...] = factory.xp.asarray(values)


def _work(widths: str, batch: int, dtype: str) -> Work:
    """Count the products alone: biases and ReLUs add a thousandth at the default widths."""
    size = sum(spec.nbytes for part in _arrays(widths, batch, dtype) for spec in part)
    return Work(2 * batch * sum(map(math.prod, _layers(widths))), size, dtype)


def _smaller(widths: str, batch: int) -> list[Case]:
    sizes = [*map(int, widths.split("-"))]
    return [
        {"widths": "-".join(str(min(size, cap)) for size in sizes), "batch": min(batch, cap)}
        for cap in (256, 1024, 2048)
        if cap < max(*sizes, batch)
    ]


def _network(layer: Layer, lib: Any) -> Function:
    def forward(x: Any, *weights: Any) -> Any:
        for at in range(0, len(weights), 2):
            x = layer(lib, x, weights[at], weights[at + 1], at + 2 < len(weights))
        return x

    return forward


# ---- The libraries


def _numpy_layer(xp: Any, x: Any, w: Any, b: Any, relu: bool) -> Any:
    y = x.dot(w)
    y += b
    return xp.maximum(y, 0, out=y) if relu else y


def _torch_layer(torch: Any, x: Any, w: Any, b: Any, relu: bool) -> Any:
    return torch.addmm(b, x, w).relu_() if relu else torch.addmm(b, x, w)


def _jax_layer(jax: Any, x: Any, w: Any, b: Any, relu: bool) -> Any:
    return jax.numpy.maximum(x @ w + b, 0) if relu else x @ w + b


def _tensorflow_layer(tf: Any, x: Any, w: Any, b: Any, relu: bool) -> Any:
    y = tf.nn.bias_add(tf.matmul(x, w), b)
    return tf.nn.relu(y) if relu else y


def _jittor_layer(jt: Any, x: Any, w: Any, b: Any, relu: bool) -> Any:
    y = jt.matmul(x, w) + b
    return jt.nn.relu(y) if relu else evaluated(y)  # the last layer has no ReLU


def _binder(function: Function) -> Callable[..., Callable[[], Any]]:
    return lambda *arrays: functools.partial(function, *arrays)


def _cuda_graph(torch: Any, network: Function) -> Callable[..., Callable[[], Any]]:
    """Capture the forward pass in a CUDA graph.

    `torch.cuda.graph` would collect garbage and empty the allocator for each capture.
    """
    cuda = torch.cuda
    stream = cuda.Stream()

    def capture(*arrays: Any) -> Callable[[], Any]:
        graph = cuda.CUDAGraph()
        cuda.synchronize()
        with cuda.stream(stream):
            network(*arrays)
            graph.capture_begin()
            try:
                answer = network(*arrays)
            finally:
                graph.capture_end()
        cuda.synchronize()
        graph.replay()  # the first launch uploads the graph
        answer.fill_(np.nan)

        def replay(_kept_alive: object = arrays) -> Any:
            graph.replay()
            return answer

        return replay

    return capture


_COMPILERS: dict[str, Compile] = {
    "CUDA graph": _cuda_graph,
    "jax.jit": lambda jax, network: _binder(jax.jit(network)),
    "tf.function": lambda tf, network: _binder(tf.function(network, autograph=False)),
}


def _implementation(
    name: str, layer: Layer, compiler: str | None = None, *, default: bool = True
) -> Implementation:
    def supports(mode: str, device: Device) -> bool:
        return mode == "eager" or (device.is_gpu if compiler == "CUDA graph" else bool(compiler))

    def build(library: Backend, mode: str, device: Device) -> Operator:
        if not supports(mode, device):
            raise UnavailableError(
                f"{name} has no compiled mode on {device}; jax and tensorflow have one"
            )
        network, variant = _network(layer, library.lib), None if mode == "eager" else compiler
        bind = _COMPILERS[variant](library.lib, network) if variant else _binder(network)
        return Operator(
            library,
            lambda data: bind(*map(library.adopt, data.inputs)),
            returns_answer=True,
            variant=variant,
        )

    return Implementation(name, build, default=default and supports)


WORKLOAD = Workload(
    "mlp",
    {
        "numpy": _implementation("numpy", _numpy_layer),
        "cupy": _implementation("cupy", _numpy_layer),
        "torch": _implementation("torch", _torch_layer, "CUDA graph"),
        "jax": _implementation("jax", _jax_layer, "jax.jit"),
        "tensorflow": _implementation("tensorflow", _tensorflow_layer, "tf.function"),
        "jittor": _implementation("jittor", _jittor_layer, default=False),
    },
    axes={
        "widths": Axis([_WIDTHS], _parse_widths),
        "batch": [64],
        "dtype": Axis(["float32"], parse=None),
        "mode": ["eager", "compiled"],
    },
    arrays=_arrays,
    work=_work,
    fill=_fill,
    checker=host_reference(_network(_numpy_layer, np), least_scale=0.1),
    spare_memory=2,  # the reference's float64 weights
    warn_launch_bound=True,
    smaller=_smaller,
)
