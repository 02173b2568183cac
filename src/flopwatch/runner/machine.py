"""The `machine` block of a result file."""

import contextlib
import dataclasses
import importlib.metadata
import os
import platform
from collections.abc import Sequence
from typing import Any

import psutil
import threadpoolctl

from flopwatch.backends import all_backends
from flopwatch.devices.cpu import cpu
from flopwatch.devices.gpu import Gpu
from flopwatch.devices.nvml import nvml

_OTHER_LIBRARIES = (
    "triton cuda-core cuda-bindings cupti-python nvidia-cublas nvidia-cublas-cu12 "
    "nvidia-cuda-nvrtc nvidia-cuda-nvrtc-cu12"
)


def describe_machine(cards: Sequence[Gpu]) -> dict[str, Any]:
    """This imports no framework, so it lists only the thread pools that are already loaded."""
    processor = {
        "device": "cpu",
        **dataclasses.asdict(cpu()),
        "extensions": list(cpu().extensions),
        "memory": psutil.virtual_memory().total,
        "blas": thread_pools(),
    }
    node = os.environ.get("SLURMD_NODENAME")  # which need not be the host's name
    return {
        "host": platform.node(),
        **({"node": node} if node else {}),
        "system": f"{platform.system()} {platform.release()}",
        "devices": [processor, *map(_describe_gpu, cards)],
        "libraries": _libraries(),
    }


def thread_pools() -> list[dict[str, Any]]:
    return [
        {"name": pool["internal_api"], "version": pool["version"], "threads": pool["num_threads"]}
        for pool in threadpoolctl.threadpool_info()
    ]


def _describe_gpu(card: Gpu) -> dict[str, Any]:
    return {
        "device": card.label,
        **nvml().sensor(card.uuid).describe(),
        "name": card.name,
        "uuid": card.uuid,
        "memory": card.memory,
        "compute_capability": "{}.{}".format(*card.capability),
        "sms": card.sms,
        "l2": card.l2,
        "bandwidth": card.bandwidth,
    }


def _libraries() -> dict[str, str]:
    versions = {name: backend.version() for name, backend in all_backends().items()}
    for name in _OTHER_LIBRARIES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return {"python": platform.python_version()} | {k: v for k, v in versions.items() if v}
