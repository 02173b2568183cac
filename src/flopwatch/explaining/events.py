"""Runs a function under PyTorch's profiler, and sorts what that records."""

# mypy: allow-untyped-calls

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch._C._autograd import DeviceType, _profiler_enabled
from torch._C._profiler import _EventType, _ExperimentalConfig, _RecordFunctionFast

from flopwatch.devices.device import Device
from flopwatch.errors import InputError, UnavailableError

STEP = "flopwatch step"
_ALLOCATIONS = {"[memory]", "[OutOfMemory]"}  # these have the device of their memory
_COMPILED_REGIONS = ("Torch-Compiled Region", "TorchDynamo Cache Lookup")


@dataclass(slots=True)
class Node:
    """An operator, a marked range or an allocation on the host. Times are in nanoseconds."""

    name: str
    start: int
    end: int
    event: Any
    """From the profiler's tree, which has tensors' strides and addresses."""
    details: Any = None
    """From its list, which has the other arguments. None for an allocation."""
    children: list["Node"] = field(default_factory=list)

    def descendants(self) -> Iterator["Node"]:
        for child in self.children:
            yield child
            yield from child.descendants()


class Profile:
    """The records of some calls, each of which is a node named `STEP`."""

    def __init__(self, tree: Sequence[Any], events: Iterable[Any]) -> None:
        self._tree = tree
        self.on_host: list[Any] = []
        self.kernels: list[Any] = []
        """With the GPU's copies and fills."""
        for event in events:
            if event.device_type() == DeviceType.CPU:
                self.on_host.append(event)
            elif not (event.is_user_annotation() or event.name() in _ALLOCATIONS):
                self.kernels.append(event)

    @property
    def is_compiled(self) -> bool:
        return any(event.name().startswith(_COMPILED_REGIONS) for event in self.on_host)

    @property
    def replays_graphs(self) -> bool:
        return any("GraphLaunch" in event.name() for event in self.on_host)

    @property
    def gpus(self) -> list[Device]:
        """The GPUs that did any work, the busiest first."""
        busy: Counter[int] = Counter()
        for event in self.kernels:
            busy[event.device_index()] += event.duration_ns()
        return [Device.cuda(index) for index, _ in busy.most_common()]

    @cached_property
    def roots(self) -> list[Node]:
        """Nest each thread's events anew: the profiler's own tree has CUDA's events among them."""
        details = {(event.correlation_id(), event.name()): event for event in self.on_host}
        threads: dict[int, list[Node]] = defaultdict(list)
        events = [*self._tree]
        for event in events:
            events += event.children
            tag, name = event.tag, event.name
            own = details.get((event.correlation_id, name)) if tag == _EventType.TorchOp else None
            if tag == _EventType.Allocation or (own and not own.is_async()):
                node = Node(name, event.start_time_ns, event.end_time_ns, event, own)
                threads[event.start_tid].append(node)
        roots: list[Node] = []
        for nodes in threads.values():
            stack: list[Node] = []
            for node in sorted(nodes, key=lambda node: (node.start, -node.end)):
                while stack and stack[-1].end < node.end:
                    stack.pop()
                (stack[-1].children if stack else roots).append(node)
                stack += [node] if node.details else []
        return sorted(roots, key=lambda node: node.start)


def record(call: Callable[[], Any], wait: Callable[[], None], times: int) -> Profile:
    try:
        config = _ExperimentalConfig(capture_overload_names=True)
    except TypeError:
        raise UnavailableError("explain needs a newer profiler; upgrade PyTorch.") from None
    profiler = torch.autograd.profiler.profile(
        use_device="cuda" if torch.cuda.is_initialized() else None,
        use_kineto=True,
        record_shapes=True,
        profile_memory=True,
        experimental_config=config,
    )
    with _quietly():
        profiler.__enter__()
    try:
        for _ in range(times):
            with _RecordFunctionFast(STEP):
                call()
            wait()
            if not _profiler_enabled():
                raise InputError("The function runs PyTorch's profiler; explain it without that.")
    finally:
        if _profiler_enabled():
            with _quietly():
                profiler.__exit__(None, None, None)
    results: Any = profiler.kineto_results
    return Profile(results.experimental_event_tree(), results.events())


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Discard what the profiler's library logs. Its own setting for that could not be undone."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
