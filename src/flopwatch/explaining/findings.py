"""What the figures of an explanation show, in words, each with the time at stake."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from flopwatch.explaining.fusion import Chain, find_chains
from flopwatch.explaining.rows import Group, Roof
from flopwatch.explaining.trace import Call, Step
from flopwatch.results.explanation import Explanation, Finding, floor_text
from flopwatch.results.grouping import grouped
from flopwatch.results.timeline import covered
from flopwatch.results.units import and_more, counted, duration, percent, quantity

_WORTH_SAYING = 0.03  # of what the caller waits
_MUCH_IDLE = 0.2
_SLOWEST_LAUNCH = 200e-6  # of idle time for each kernel; more is spent on something else
_PAUSE = 1e-3  # between two calls to CUDA: no dispatch takes as long
_ROUND_TRIP = 30e-6  # the first launch and the last wait, which a loop would overlap
_CAN_BE_FUSED = {"Adam", "AdamW", "SGD", "Adagrad"}
_FAR_FROM_FLOOR = 0.6
_LONG_CHAIN = 3
_NAMES_SHOWN = 5


def find(
    total: Explanation, groups: Sequence[Group], steps: Sequence[Step], roof: Roof
) -> list[Finding]:
    """The findings that matter, the largest first."""
    found = [*_chains(groups, steps[-1]), *_layout_copies(groups)]
    if roof.device.is_gpu:
        found += [
            *_idle(total, steps),
            *_unaligned(groups),
            *_float32(groups, roof),
            *_uploads(groups),
        ]
    else:
        found += _overhead(total, groups)
    least = _WORTH_SAYING * (total.seconds or 0)
    return sorted((each for each in found if each.seconds >= least), key=lambda each: -each.seconds)


def _where(call: Call) -> str:
    name = call.name.removeprefix("aten::").replace("_local_scalar_dense", "item")
    return f"{name} in {call.place.module}" if call.place.module else name


def _longest(groups: Sequence[Group]) -> str:
    row = max((group.row for group in groups), key=lambda row: row.seconds)
    return " in ".join(filter(None, [row.shape or "a scalar", row.module])) + and_more(
        len(groups) - 1
    )


def _lost_to_waits(step: Step) -> float:
    """Estimate the GPU's idle time that the host could have filled, had it not waited."""
    kernels = sorted(kernel[:2] for call in step.calls for kernel in call.kernels)
    lost = lead = 0
    ends = iter(sorted(step.waits, key=lambda wait: wait.end))
    wait, busy_until = next(ends, None), kernels[0][0] if kernels else 0
    for start, end in kernels:
        while wait and wait.end <= start:
            lead += wait.end - wait.start
            wait = next(ends, None)
        filled = min(lead, max(0, start - busy_until))
        lost, lead, busy_until = lost + filled, lead - filled, max(busy_until, end)
    return lost / 1e9


def _paused(step: Step) -> float:
    """The time of the host's long stretches without a call to CUDA."""
    paused, since = 0, step.start
    for start, end in (*sorted(step.in_cuda), (step.end, step.end)):
        paused += (start - since) * (start - since > _PAUSE * 1e9)
        since = max(since, end)
    return paused / 1e9


def _idle(total: Explanation, steps: Sequence[Step]) -> Iterator[Finding]:
    seconds, idle, step = total.seconds or 0, total.idle_seconds, steps[-1]
    waiting = min(idle, median(map(_lost_to_waits, steps)))
    if step.waits:
        longest = max(step.waits, key=lambda wait: wait.end - wait.start)
        yield Finding(
            code="synchronization",
            seconds=waiting,
            message=f"The host waits for the GPU {counted(len(step.waits), 'time')} within the "
            f"call, longest at {_where(longest.call)}, and the GPU then runs dry. Keep such "
            "values on the GPU, or read them after the call.",
        )
    if idle - waiting - _ROUND_TRIP < _MUCH_IDLE * seconds:
        return
    facts = f"The caller waits {duration(seconds)} for {duration(seconds - idle)} of GPU work"
    facts += f" with a floor of {floor_text(total)}" if total.floor_seconds else ""
    kernels = [kernel for call in step.calls for kernel in call.kernels]
    code, many, idle = "launch-bound", counted(len(kernels), "kernel"), idle - waiting
    if idle > _SLOWEST_LAUNCH * len(kernels) or median(map(_paused, steps)) > idle / 2:
        code, cause = "host-bound", "the host does other work. Overlap that with the GPU's"
    elif len(kernels) > 2 * len({kernel.launch for kernel in kernels}):
        cause = f"a CUDA graph's {many} leave gaps. Fuse them, or use a larger batch"
    else:
        cause = (
            f"the host launches {many}, one every {duration(seconds / len(kernels))}. Use a CUDA "
            'graph, torch.compile(mode="reduce-overhead"), or a larger batch'
        )
    yield Finding(code=code, seconds=idle, message=f"{facts}: {cause}.")


def _overhead(total: Explanation, groups: Sequence[Group]) -> Iterator[Finding]:
    seconds = total.seconds or 0
    outside = seconds - sum(group.row.seconds for group in groups)
    if outside >= _MUCH_IDLE * seconds:
        calls = counted(sum(group.row.calls for group in groups), "operator")
        yield Finding(
            code="host-bound",
            seconds=outside,
            message=f"{percent(outside / seconds)} of the time passes outside the {calls}, in "
            "Python, in dispatch or in other libraries. Use fewer and larger operators, or a "
            "Python profiler.",
        )


def _unaligned(groups: Sequence[Group]) -> Iterator[Finding]:
    slow = [
        group
        for group in groups
        if not group.calls[0].count.aligned
        and group.row.bound != "latency"
        and group.row.dtype not in {"float32", "float64"}
        and (group.row.floor_seconds or math.inf) < _FAR_FROM_FLOOR * group.row.seconds
    ]
    if slow:
        yield Finding(
            code="unaligned",
            seconds=sum(group.row.gain_seconds or 0 for group in slow),
            message=f"Products whose rows are no multiple of 16 bytes miss the fastest kernels: "
            f"{_longest(slow)}. Pad their sizes to a multiple of 16, or better of 64.",
        )


def _float32(groups: Sequence[Group], roof: Roof) -> Iterator[Finding]:
    plain = [g for g in groups if g.row.dtype == "float32" and g.row.bound == "arithmetic"]
    if plain and (tensor_cores := roof.limits("tf32").arithmetic):
        bandwidth = roof.limits(None).bandwidth or math.inf
        at_stake = 0.0
        for row, _ in plain:  # at the same share of the new floor
            floor = max((row.flops or 0) / tensor_cores, (row.bytes or 0) / bandwidth)
            at_stake += row.seconds * (1 - floor / (row.floor_seconds or floor))
        yield Finding(
            code="float32",
            seconds=at_stake,
            message=f"float32 products run off the tensor cores: {_longest(plain)}. If three "
            'digits will do, allow TF32 with torch.set_float32_matmul_precision("high") and '
            "cudnn.allow_tf32, or use bfloat16.",
        )


def _uploads(groups: Sequence[Group]) -> Iterator[Finding]:
    calls = [call for group in groups for call in group.calls]
    copies = [kernel for call in calls for kernel in call.kernels if "Memcpy HtoD" in kernel.name]
    others = [
        kernel[:2] for call in calls for kernel in call.kernels if "Memcpy" not in kernel.name
    ]
    if copies:  # what overlaps with kernels costs nothing
        spans = sorted([*others, *(kernel[:2] for kernel in copies)])
        pageable = any("Pageable" in kernel.name for kernel in copies)
        yield Finding(
            code="host-copies",
            seconds=(covered(spans) - covered(sorted(others))) / 1e9,
            message=f"The GPU waits for {counted(len(copies), 'transfer')} from the host"
            f"{', out of pageable memory' * pageable}. Keep the data on the GPU, or copy it ahead "
            "from pinned memory, with non_blocking=True on another stream.",
        )


def _chains(groups: Sequence[Group], step: Step) -> Iterator[Finding]:
    times = {id(call): row.seconds / row.calls for row, calls in groups for call in calls}

    def saving(chain: Chain) -> float:
        """The slowest may be bound by its arithmetic, which fusing does not save."""
        own = [times.get(id(call), 0) for call in chain.calls]
        return sum(own) - max(sum(own) * chain.remaining, *own)

    long = (chain for chain in find_chains(step.calls) if len(chain.calls) >= _LONG_CHAIN)
    for optimizer, chains in grouped(long, lambda c: c.calls[0].place.phase == "optimizer").items():
        calls = max(chains, key=saving).calls
        names = [*dict.fromkeys(call.name.removeprefix("aten::") for call in calls)]
        module = Counter(call.place.module for call in calls).most_common(1)[0][0]
        example = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        remedy = (
            "Give it fused=True"
            if calls[0].place.optimizer in _CAN_BE_FUSED
            else "Compile its step"
        )
        yield Finding(
            code="unfused",
            seconds=sum(map(saving, chains)),
            message=f"The optimizer's operators ({example}) pass their results through memory. "
            f"{remedy}."
            if optimizer
            else f"Elementwise operators pass their results through memory, in "
            f"{counted(len(chains), 'run')}. The costliest has {len(calls)} ({example})"
            f"{f' in {module}' * bool(module)}. Fuse them, as torch.compile does.",
        )


def _layout_copies(groups: Sequence[Group]) -> Iterator[Finding]:
    if clones := [group for group in groups if group.row.operator == "aten::clone"]:
        moved = quantity(sum(row.bytes or 0 for row, _ in clones), "B")
        yield Finding(
            code="copies",
            seconds=sum(row.seconds for row, _ in clones),
            message=f"clone, contiguous or reshape moves {moved} and changes no value: "
            f"{_longest(clones)}. See if a view or another layout would do.",
        )
