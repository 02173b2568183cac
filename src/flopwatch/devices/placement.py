"""Giving each of several GPUs a process of its own: which card it sees, and where it runs."""

import ctypes
import os

from flopwatch.devices.cpu import allowed_cpus
from flopwatch.devices.nvml import nvml

_WORD_BITS = 8 * ctypes.sizeof(ctypes.c_ulong)


def cpus_near(uuid: str) -> list[int]:
    """Our CPUs on the card's own socket; all of ours if none is there, or NVML cannot say."""
    allowed = allowed_cpus()
    handle = nvml().ask("DeviceGetHandleByUUID", uuid)
    words = max(allowed[-1], os.cpu_count() or 1) // _WORD_BITS + 1
    mask = None if handle is None else nvml().ask("DeviceGetCpuAffinity", handle, words)
    if mask is None:
        return allowed
    return [n for n in allowed if mask[n // _WORD_BITS] >> n % _WORD_BITS & 1] or allowed


def showing_only(index: int) -> dict[str, str]:
    """The environment in which our card `index` is the only one, and so is `cuda:0`."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[index].strip() if visible else str(index)}
