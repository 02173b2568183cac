"""Collectives of `torch.distributed`, with nccl-tests' sizes and bus bandwidth.

The arrays, their values and the check are those of one rank, in PyTorch's tensors. Values are
small whole numbers, so every sum is exact.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flopwatch.backends._base import Backend, Buffer
from flopwatch.checking.arrays import ArraySpec, Data, Specs
from flopwatch.checking.bounds import CheckResult, wrong
from flopwatch.checking.host import Checker
from flopwatch.devices.cpu import thread_count
from flopwatch.devices.device import Device
from flopwatch.devices.work import Work
from flopwatch.runner.axes import Axis, counts
from flopwatch.runner.workload import Implementation, Workload
from flopwatch.workloads._collective_harness import CollectiveHarness
from flopwatch.workloads._ranks import launched

_REDUCE, _GATHER, _SCATTER, _EXCHANGE = "all-reduce", "all-gather", "reduce-scatter", "all-to-all"
_SIZES = {"cpu": [2**12, 2**18, 2**24], "cuda": [2**16, 2**22, 2**28, 2**31]}
_PERIOD = 4093  # a prime, so that the ranks' parts of an array differ
_MOST_RANKS = 4096  # beyond which float32 might round a sum


def _part(size: int, ranks: int) -> int:
    """The elements in each rank's part of the whole array: a multiple of 16 bytes."""
    return 4 * max(1, size // (16 * ranks))


def _arrays(operation: str, size: int, ranks: int) -> Specs:
    part, whole = (ArraySpec((n * _part(size, ranks),), "float32") for n in (1, ranks))
    return [part if operation == _GATHER else whole], [part if operation == _SCATTER else whole]


def _work(operation: str, size: int, ranks: int) -> Work:
    """Count the bytes that the busiest link must carry, which for one rank is nothing."""
    carried = 4 * _part(size, ranks) * (ranks - 1) * (2 if operation == _REDUCE else 1)
    return Work(items=(carried, "B/s") if carried else None)


def _common(tensor: Any, seed: int) -> Any:
    """The values to which each rank adds its own number, to make its input."""
    period = tensor.new_tensor(np.random.default_rng(seed).integers(1, 1000, _PERIOD))
    return period.repeat(-(-len(tensor) // _PERIOD))[: len(tensor)]


def _fill(data: Data, rank: int, seed: int) -> None:
    tensor = data.inputs[0].array
    tensor.copy_(_common(tensor, seed)).add_(rank)


def _checker(data: Data, operation: str, ranks: int, rank: int, seed: int) -> Checker:
    expected = _common(data.inputs[0].array, seed)
    if operation in {_SCATTER, _EXCHANGE}:
        expected = expected.view(ranks, -1)[rank]
    if operation in {_REDUCE, _SCATTER}:
        expected = expected.mul_(ranks).add_(ranks * (ranks - 1) // 2)
    else:
        expected = (expected + expected.new_tensor(range(ranks))[:, None]).view(-1)

    def check(answer: Sequence[Buffer]) -> CheckResult:
        if not (differs := (got := answer[0].array) != expected).any():
            return CheckResult(0.0)
        place = int(differs.byte().argmax())
        return wrong(
            f"element {place} is {got[place].item():.9g}, not {expected[place].item():.9g}"
        )

    return check


def _torch(library: Backend, operation: str) -> Callable[..., Any]:
    """Make the collective's function of input, output and `async_op`. All-reduce is in place."""
    calls = library.lib.distributed
    if operation == _REDUCE:
        return lambda _given, out, async_op: calls.all_reduce(out, async_op=async_op)
    new, old = {  # PyTorch 2.13 renames two of them
        _GATHER: ("all_gather_single", "all_gather_into_tensor"),
        _SCATTER: ("reduce_scatter_single", "reduce_scatter_tensor"),
        _EXCHANGE: ("all_to_all_single", "all_to_all_single"),
    }[operation]
    function = getattr(calls, new if hasattr(calls, new) else old)
    return lambda given, out, async_op: function(out, given, async_op=async_op)


def _places(device: Device, devices: Sequence[Device]) -> list[dict[str, Any]]:
    """The chosen GPUs make one group, which is listed under the first of them."""
    gpus = [each for each in devices if each.is_gpu]
    if device.is_gpu and device != gpus[0]:
        return []
    if launch := launched():
        return [{"nodes": launch.nodes}]
    return [{"gpus": ",".join(str(each.ordinal) for each in gpus)} if device.is_gpu else {}]


def _usual_ranks(device: Device, devices: Sequence[Device]) -> list[int]:
    if launch := launched():
        return [launch.ranks]
    return [sum(d.is_gpu for d in devices) if device.is_gpu else min(max(thread_count(), 2), 4)]


def _has_peers(device: Device, devices: Sequence[Device]) -> bool:
    return device.is_gpu and sum(each.is_gpu for each in devices) > 1


WORKLOAD = Workload(
    "collective",
    {"torch": Implementation("torch", _torch)},
    axes={
        "operation": [_REDUCE, _GATHER, _SCATTER, _EXCHANGE],
        "size": counts(lambda device: _SIZES[device.type]),
        "ranks": counts(_usual_ranks, most=_MOST_RANKS),
        "place": Axis(_places, parse=None),
    },
    arrays=_arrays,
    work=_work,
    fill=_fill,
    checker=_checker,
    harness=CollectiveHarness,
    checkup=_has_peers,
    needs_every_gpu=lambda: True,
)
