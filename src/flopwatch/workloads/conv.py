"""The forward pass of a ResNet's convolutions, with the channels first or last in memory."""

import functools
import itertools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from flopwatch.backends._base import Backend
from flopwatch.checking.arrays import ArrayFactory, ArraySpec, Data, Specs
from flopwatch.checking.batched import batched_checker
from flopwatch.checking.host import Checker
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import gpu
from flopwatch.devices.work import Work
from flopwatch.errors import InputError, UnavailableError
from flopwatch.runner.axes import Axis, Case, choices, counts
from flopwatch.runner.workload import Function, Implementation, Operator, Workload

_RESNET_50 = [
    "224x224x3-7x7x64/2",
    "56x56x64-3x3x64",
    "56x56x64-1x1x256",
    "28x28x128-3x3x128",
    "14x14x1024-1x1x256",
    "7x7x512-3x3x512",
]
_LAYER = re.compile("NxNxN-NxNxN(?:/N)?".replace("N", "([1-9][0-9]{0,5})"))
_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)  # where the channels go


# ---- The problem


class _Layer(NamedTuple):
    height: int
    width: int
    channels: int
    filter_height: int
    filter_width: int
    filters: int
    stride: int

    @classmethod
    def parse(cls, text: str, flag: str = "layer") -> "_Layer":
        if not (found := _LAYER.fullmatch(text)):
            raise InputError(
                f"{flag}: {text!r} is not a layer; write the image, the filters and any stride, "
                f"as in {_RESNET_50[0]}."
            )
        return cls(*map(int, found.groups("1")))

    @property
    def padding(self) -> tuple[int, int]:
        return self.filter_height // 2, self.filter_width // 2

    @property
    def output(self) -> tuple[int, int]:
        sides = (self.height, self.filter_height), (self.width, self.filter_width)
        height, width = ((side - taps % 2) // self.stride + 1 for side, taps in sides)
        return height, width


def _parse_layers(text: str, flag: str) -> list[str]:
    words = dict.fromkeys(word.strip().lower().removesuffix("/1") for word in text.split(","))
    return [word for word in words if _Layer.parse(word, flag)]


def _arrays(layer: str, layout: str, batch: int, dtype: str) -> Specs:
    """The images and the filters, and the output."""
    it = _Layer.parse(layer)
    shapes = [
        (batch, it.height, it.width, it.channels),
        (it.filters, it.filter_height, it.filter_width, it.channels),
        (batch, *it.output, it.filters),
    ]
    order, stored = _TO_FIRST if layout == "nchw" else range(4), dtype.replace("tf", "float")
    specs = [ArraySpec(tuple(shape[axis] for axis in order), stored) for shape in shapes]
    return specs[:2], specs[2:]


def _work(layer: str, batch: int, dtype: str) -> Work:
    it, ((x, filters), (out,)) = _Layer.parse(layer), _arrays(layer, "nhwc", batch, dtype)
    # A filter that is narrower than its stride skips pixels.
    read = min(1, it.filter_height / it.stride) * min(1, it.filter_width / it.stride)
    flops = 2 * math.prod(out.shape) * math.prod(filters.shape[1:])
    return Work(flops, read * x.nbytes + filters.nbytes + out.nbytes, dtype)


def _checker(data: Data, factory: ArrayFactory, layer: str, layout: str, dtype: str) -> Checker:
    xp, it = factory.xp, _Layer.parse(layer)
    (height, width), (top, left) = it.output, it.padding

    def reference(x: Any, filters: Any) -> tuple[Any, float]:
        """One matrix product for each position within the filter."""
        if layout == "nchw":
            x, filters = x.transpose(_TO_LAST), filters.transpose(_TO_LAST)
        padded = xp.zeros((len(x), it.height + 2 * top, it.width + 2 * left, it.channels))
        padded[:, top : top + it.height, left : left + it.width] = x
        answer = xp.zeros((len(x) * height * width, it.filters))
        for row, column in itertools.product(range(it.filter_height), range(it.filter_width)):
            pixels = padded[:, row :: it.stride, column :: it.stride][:, :height, :width]
            answer += pixels.reshape(-1, it.channels) @ filters[:, row, column].T
        answer = answer.reshape(len(x), height, width, it.filters)
        typical = math.sqrt(filters[0].size)
        return answer.transpose(_TO_FIRST) if layout == "nchw" else answer, typical

    return batched_checker(reference, data, factory, dtype)


def _smaller(batch: int) -> list[Case]:
    return [{"batch": cap} for cap in (1, 8) if cap < batch]


# ---- The libraries


def _require(dtype: str, device: Device) -> None:
    old = device.is_gpu and gpu(device.ordinal).capability < (8, 0)
    if (dtype == "tf32" and device.is_cpu) or (dtype in {"tf32", "bfloat16"} and old):
        raise UnavailableError(f"this {dtype} convolution needs a GPU of compute capability 8.0")


def _torch(library: Backend, layer: str, layout: str, dtype: str, device: Device) -> Operator:
    _require(dtype, device)
    torch, it = library.lib, _Layer.parse(layer)
    convolve = functools.partial(torch.conv2d, stride=it.stride, padding=it.padding)

    def bind(data: Data) -> Callable[[], Any]:
        torch.backends.cudnn.benchmark = True  # it tries its algorithms, as XLA does
        torch.backends.cudnn.allow_tf32 = dtype == "tf32"
        x, filters = map(library.adopt, data.inputs)
        if layout == "nchw":
            return functools.partial(convolve, x, filters)
        x, filters = x.permute(_TO_FIRST), filters.permute(_TO_FIRST)  # channels_last
        return lambda: convolve(x, filters).permute(_TO_LAST)

    return Operator(library, bind, returns_answer=True)


def _jax(library: Backend, layer: str, layout: str, dtype: str, device: Device) -> Function:
    _require(dtype, device)
    jax, it, images = library.lib, _Layer.parse(layer), layout.upper()
    convolve = jax.jit(
        functools.partial(
            jax.lax.conv_general_dilated,
            window_strides=(it.stride, it.stride),
            padding=[(side, side) for side in it.padding],
            dimension_numbers=(images, images.replace("N", "O").replace("C", "I"), images),
        )
    )
    return lambda x, filters, _out: convolve(x, filters)


WORKLOAD = Workload(
    "conv",
    {"torch": Implementation("torch", _torch), "jax": Implementation("jax", _jax)},
    axes={
        "layer": Axis(_RESNET_50, _parse_layers),
        "layout": ["nchw", "nhwc"],
        "batch": counts(lambda device: [128 if device.is_gpu else 4]),
        "dtype": choices(
            ["float32", "tf32", "float16", "bfloat16"],
            lambda device: ["float16" if device.is_gpu else "float32"],
        ),
    },
    arrays=_arrays,
    work=_work,
    checker=_checker,
    baseline="torch",
    checkup=False,
    spare_memory=6,  # the float64 reference, and copies in the other layout
    smaller=_smaller,
)
