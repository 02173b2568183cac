"""Fills in an explanation from a profile, so that its rows add up."""

import functools
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

import torch

from flopwatch.collector import collector_paused
from flopwatch.devices.cpu import thread_count
from flopwatch.devices.device import CPU, Device
from flopwatch.devices.gpu import gpu
from flopwatch.devices.limits import pcie_bandwidth
from flopwatch.errors import InputError, UnavailableError
from flopwatch.explaining import findings
from flopwatch.explaining.events import Profile
from flopwatch.explaining.graphs import name_replayed
from flopwatch.explaining.rows import Roof, make_rows
from flopwatch.explaining.trace import Step, read_steps
from flopwatch.results.explanation import OUTSIDE, Explanation, Row, ranked
from flopwatch.results.statistics import NOISY
from flopwatch.results.timeline import covered
from flopwatch.results.units import counted, duration, percent
from flopwatch.runner import ceilings
from flopwatch.timing.timers import CardTimer

_DISTORTED = 1.2


@collector_paused()  # it would scan the profile's events many times, and free nothing
def add_rows(
    total: Explanation, profile: Profile, bypassed: Profile, owners: Mapping[int, str]
) -> None:
    """Add the rows and findings to an explanation.

    `total` has its `seconds`. `owners` gives a parameter's module by its address.

    `bypassed` is of one call, without the CUDA graphs of torch.compile.
    """
    device, *others = profile.gpus or [CPU]
    steps = read_steps(profile, device, owners)
    _require_work(total.name, steps[-1], device)
    if profile.replays_graphs:
        (launched,) = read_steps(bypassed, device, owners)
        for step in steps:
            name_replayed(step, launched)
    roof, seconds = roof_of(device), total.seconds or 0
    total.device, total.peak_memory = str(device), steps[-1].peak_memory
    groups = make_rows(steps, roof)
    if device.is_gpu:
        spans = (sorted(k[:2] for call in step.calls for k in call.kernels) for step in steps)
        profiled = total.busy_seconds = median(map(covered, spans)) / 1e9
        total.rows, distortion = ranked(row for row, _ in groups), max(1, profiled / seconds)
        total.device_uuid = roof.uuid
    else:
        # The profiler gives the operators' shares, and the clock their sum.
        profiled = sum(row.seconds for row, _ in groups)
        between = min((s.end - s.start) / 1e9 - sum(map(roof.seconds, s.calls)) for s in steps)
        outside = max(0, min(seconds - profiled, between))
        distortion = profiled / (seconds - outside)
        groups = make_rows(steps, roof, 1 / distortion)
        rest = Row(operator=OUTSIDE, calls=1, seconds=outside, bound="unknown work")
        total.rows = ranked([*(row for row, _ in groups), rest])
        total.busy_seconds, total.threads = seconds, torch.get_num_threads()
        if total.threads != thread_count():
            total.note = (
                f"PyTorch uses {counted(total.threads, 'thread')}, and the floors are for "
                f"{thread_count()}; set OMP_NUM_THREADS to have them agree."
            )
    total.findings = findings.find(total, groups, steps, roof)
    if others:
        total.note = f"It also uses {', '.join(others)}, whose work has no rows."
    _add_warnings(
        total, steps, roof, profiled if max(distortion, 1 / distortion) > _DISTORTED else 0
    )


def roof_of(device: Device) -> Roof:
    if device.is_cpu:
        return Roof(device, functools.cache(functools.partial(ceilings.cpu_limits, disturbed=True)))
    timer = CardTimer(device)
    link = pcie_bandwidth(gpu(device.ordinal)) if timer.uuid else None
    cudnn: Any = torch.backends.cudnn  # from 2.9, the older flag raises once the newer is set
    tf32 = cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32
    return Roof(device, functools.cache(timer.limits), link, tf32, timer.uuid)


def _require_work(name: str, step: Step, device: Device) -> None:
    if not any(call.kernels or device.is_cpu for call in step.calls):
        raise InputError(f"{name} runs no PyTorch operator; time it with flopwatch.measure.")
    if device.is_cpu and any(call.on_gpu for call in step.calls):
        raise UnavailableError(
            "PyTorch's profiler recorded none of the GPU's kernels; stop any other profiler, or "
            "call explain in a new process."
        )


def _add_warnings(total: Explanation, steps: Sequence[Step], roof: Roof, distorted: float) -> None:
    """Add the explanation's warnings.

    `distorted` is the operators' time under the profiler, if that is far from the clock's.
    """
    if (total.spread or 0) > NOISY:
        total.warn(
            "noisy",
            f"What the caller waits is known only to ±{percent(total.spread or 0)}: the calls "
            "vary. Use a quieter machine.",
        )
    if roof.device.is_cpu and total.floor_seconds and not ceilings.ceilings():
        total.warn(
            "contended",
            "Other processes were using the CPU while its limits were probed, so the floors may "
            "be too long. Use a quieter machine.",
        )
    if distorted:
        scaled = " The rows are scaled to fit." if roof.device.is_cpu else ""
        total.warn(
            "drift",
            f"Under the profiler the operators alone took {duration(distorted)}, and without it "
            f"the whole call took {duration(total.seconds or 0)}.{scaled}",
        )
    work = [[(c.name, c.count.shape) for c in step.calls if roof.seconds(c)] for step in steps]
    if any(sorted(own) != sorted(work[-1]) for own in work):
        total.warn(
            "changed-arguments",
            "The calls did not all run the same operators on the same shapes. The rows are those "
            "of the last call.",
        )
