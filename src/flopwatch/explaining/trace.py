"""Reads from a profile which operators each step ran, in which module, and for how long."""

# mypy: allow-untyped-calls

import functools
import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch._C._profiler import _TensorMetadata

from flopwatch.backends._torch_work import is_composite, kind_of
from flopwatch.devices.device import Device
from flopwatch.explaining import inductor, modules
from flopwatch.explaining.counting import (
    ARITHMETIC,
    Count,
    Tensor,
    count_operator,
    find_operator,
)
from flopwatch.explaining.events import STEP, Node, Profile

_BACKWARD = "autograd::engine::evaluate_function"
_CUDA_CALL = re.compile("cu(da)?[A-Z]")
_COMPILED_GRAPH = "## Call CompiledFxGraph"
_BATCHED = {"aten::matmul", "aten::bmm"}
_WAITS = {"cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize"}
_QUANTIZED = {torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4}
_VIEW = Count("view", 0, 0)
_kind_of = functools.lru_cache(4096)(kind_of)
_is_composite = functools.lru_cache(4096)(is_composite)


class Kernel(NamedTuple):
    """A kernel, copy or fill on the GPU. Times here are in nanoseconds."""

    start: int
    end: int
    name: str
    launch: int
    """The same for all kernels of one launch of a graph."""


class Place(NamedTuple):
    phase: str = "forward"
    module: str = ""
    optimizer: str = ""
    """Its class."""


@dataclass
class Call:
    """One call of an operator, or one kernel that belongs to none."""

    name: str
    place: Place
    start: int
    host_time: int = 0
    count: Count = field(default_factory=Count)
    tf32: bool = False
    inputs: list[tuple[int, int]] = field(default_factory=list)
    """The address of each tensor's storage, and the tensor's identity."""
    outputs: dict[int, int] = field(default_factory=dict)
    """The size of what it has allocated and kept, by address."""
    kernels: list[Kernel] = field(default_factory=list)
    on_gpu: bool = False
    """Does it compute with a GPU's tensor?"""

    @property
    def kernel_time(self) -> int:
        return sum(kernel.end - kernel.start for kernel in self.kernels)

    @property
    def transfer(self) -> bool:
        """Is it a copy between the host and the GPU?"""
        crossing = (
            kernel.name.startswith(("Memcpy HtoD", "Memcpy DtoH")) for kernel in self.kernels
        )
        return self.count.kind == "copy" and any(crossing)


class Wait(NamedTuple):
    start: int
    end: int
    call: Call


@dataclass
class Step:
    """One call of the user's function."""

    start: int
    end: int
    calls: list[Call] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    in_cuda: list[tuple[int, int]] = field(default_factory=list)
    """The start and end of each of the host's calls to CUDA."""
    allocations: list[tuple[int, int]] = field(default_factory=list)
    """Their times and sizes, which are negative for what is freed."""

    @property
    def peak_memory(self) -> int:
        return max(itertools.accumulate((size for _, size in sorted(self.allocations)), initial=0))


def read_steps(profile: Profile, device: Device, owners: Mapping[int, str]) -> list[Step]:
    """Read each step's calls from a profile.

    `owners` gives a parameter's module by its address, for operators outside any marked one.
    """
    reader = _Reader(profile, device, owners)
    for node in profile.roots:
        reader.visit(node, Place())
    if device.is_gpu:
        reader.add_kernels(profile)
    for step in reader.steps:
        step.calls.sort(key=lambda call: call.start)
    return reader.steps


class _Reader:
    def __init__(self, profile: Profile, device: Device, owners: Mapping[int, str]) -> None:
        self._device, self._owners = device, owners
        marks = (event for event in profile.on_host if event.name() == STEP)
        self.steps = [Step(*span) for span in sorted((m.start_ns(), m.end_ns()) for m in marks)]
        self._calls: dict[int, Call] = {}
        self._places: dict[int, Place] = {}
        """These two are by the id of an event: one within a call, or one outside any."""
        self._forward: dict[tuple[int, int], str] = {}
        """The module that made each autograd node, by thread and sequence number."""
        self._count_operator = functools.cache(count_operator)
        self._count_kernel = functools.cache(inductor.count_kernel)

    def _step_at(self, time: int) -> Step:
        return next((step for step in self.steps[::-1] if step.start <= time), self.steps[0])

    # ---- The host

    def visit(self, node: Node, place: Place) -> None:
        """Find the outermost operators that do their own work."""
        if not node.details:
            self._note_allocation(node)
            return
        place, func = self._place_of(node, place), _operator(node)
        if not self._hands_on(node, func) if func else inductor.KERNEL.match(node.name):
            self._add_call(node, func, place)
            return
        self._places[node.event.correlation_id] = place
        for child in node.children:
            self.visit(child, place)
        compiled = node.name.startswith(_COMPILED_GRAPH)
        unknown = func and not (_kind_of(func) or _is_composite(func, self._device.type))
        if self._device.is_cpu and (compiled or unknown):
            own = node.end - node.start - sum(child.end - child.start for child in node.children)
            call = Call("(compiled code)" if compiled else node.name, place, node.start, own)
            self._step_at(node.start).calls.append(call)

    def _place_of(self, node: Node, place: Place) -> Place:
        name, details = node.name, node.details
        if name.startswith(modules.MARK):
            # An optimizer may call the model, and a backward pass recomputes checkpoints.
            phase = "forward" if place.phase == "optimizer" else place.phase
            return Place(phase, name.removeprefix(modules.MARK))
        if name.startswith("Optimizer."):
            return Place("optimizer", optimizer=name.partition("#")[2].partition(".")[0])
        if name.startswith(_BACKWARD):
            origin = details.fwd_thread_id(), details.sequence_nr()
            return Place("backward", self._forward.get(origin, ""))
        if details.sequence_nr() >= 0 and not details.fwd_thread_id():
            # Operators that make no node have the next one's number, so the last of them counts.
            self._forward[details.start_thread_id(), details.sequence_nr()] = place.module
        return place

    def _hands_on(self, node: Node, func: Any) -> bool:
        """Is its work better told by the operators that it calls?"""
        if _is_composite(func, self._device.type):
            return True
        names = [child.name for child in node.children]
        if "PythonSubclass" in names or "PythonDispatchMode" in names:
            return True
        if node.name in names and "aten::to" in names[: names.index(node.name)]:
            return True  # autocast, which casts and calls it again
        same = _BATCHED if _kind_of(func) == "product" else {node.name}
        if any(n.name in same and _elements(n) > _elements(node) for n in node.descendants()):
            return True  # vmap, which calls it again with the batch that it hides
        inner = filter(None, map(_operator, node.descendants()))
        return not _kind_of(func) and any(_kind_of(each) in ARITHMETIC for each in inner)

    def _add_call(self, node: Node, func: Any, place: Place) -> None:
        call = Call(node.name, place, node.start, node.end - node.start, _VIEW)
        if not func or _kind_of(func) != "view":
            fields = node.event.extra_fields
            inputs = _inputs(fields.inputs, node.details.concrete_inputs(), call)
            call.tf32 = fields.allow_tf32_cublas
            if func:
                call.count = self._count_operator(func, inputs)
            else:
                file = node.details.kwinputs().get("kernel_file", "")
                call.count = self._count_kernel(node.name, inputs, file)
        if not place.module and place.phase != "optimizer":
            owners = {self._owners.get(address, "") for address, _ in call.inputs} - {""}
            call.place = place._replace(module=owners.pop() if len(owners) == 1 else "")
        for inner in (node, *node.descendants()):
            if inner.details:
                self._calls[inner.event.correlation_id] = call
            elif block := self._note_allocation(inner):
                call.outputs.pop(block.ptr, None)
                call.outputs |= {block.ptr: block.alloc_size} if block.alloc_size > 0 else {}
        if call.count.kind == "gather" and call.count.bytes is None and call.outputs:
            # The indices of `x[i]` are not recorded. It reads as much as it writes.
            call.count = call.count._replace(flops=0, bytes=2 * sum(call.outputs.values()))
        self._step_at(call.start).calls.append(call)

    def _note_allocation(self, node: Node) -> Any:
        block = node.event.extra_fields
        if str(block.device) != self._device:
            return None
        self._step_at(node.start).allocations.append((node.start, block.alloc_size))
        return block

    # ---- The GPU

    def add_kernels(self, profile: Profile) -> None:
        """Give each kernel to the operator that launched it, or else a call of its own."""
        runtime = [event for event in profile.on_host if _CUDA_CALL.match(event.name())]
        launches = {event.correlation_id(): event.start_ns() for event in runtime}
        for event in profile.kernels:
            if event.device_index() == self._device.ordinal:
                kernel = Kernel(
                    event.start_ns(), event.end_ns(), event.name(), event.correlation_id()
                )
                if not (call := self._calls.get(event.linked_correlation_id())):
                    call = self._unowned(event, launches.get(kernel.launch, kernel.start))
                    self._step_at(call.start).calls.append(call)
                call.kernels.append(kernel)
        for event in runtime:
            start, step = event.start_ns(), self._step_at(event.start_ns())
            if not step.start <= start < step.end:
                continue
            step.in_cuda.append((start, event.end_ns()))
            if event.name() in _WAITS:
                call = self._calls.get(event.linked_correlation_id()) or self._unowned(event, start)
                # A copy to pageable memory does its waiting before it synchronizes.
                step.waits.append(Wait(call.start, event.end_ns(), call))

    def _unowned(self, event: Any, start: int) -> Call:
        return Call(event.name(), self._places.get(event.linked_correlation_id(), Place()), start)


def _elements(node: Node) -> int:
    return sum(math.prod(shape) for shape in node.details.shapes() if shape)


def _operator(node: Node) -> Any:
    return node.details and find_operator(node.name, node.details.overload_name())


def _inputs(recorded: list[Any], concrete: list[Any], call: Call) -> tuple[Any, ...]:
    """Join the profiler's two lists of arguments into a key. `call` gets the tensors' addresses."""
    numbers: dict[int, int] = {}

    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(convert, value))
        if not isinstance(value, _TensorMetadata):
            return value
        identity = value.impl_ptr or 0
        call.inputs.append((value.storage_data_ptr or 0, identity))
        call.on_gpu |= value.device.type == "cuda" and all(value.sizes)
        dense = value.layout == torch.strided and value.dtype not in _QUANTIZED
        number = numbers.setdefault(identity, len(numbers))
        return Tensor(tuple(value.sizes), tuple(value.strides), value.dtype, number, dense)

    pairs = itertools.zip_longest(recorded, concrete)
    return tuple(convert(value if value is not None else other) for value, other in pairs)
