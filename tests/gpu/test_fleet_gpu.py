"""The way that several GPUs are measured, with one real card standing in for two."""

import dataclasses
import functools

import pytest

from flopwatch.devices.cpu import allowed_cpus
from flopwatch.devices.gpu import gpu
from flopwatch.devices.placement import cpus_near, showing_only
from flopwatch.runner import scheduler, worker
from flopwatch.runner.array_harness import Settings
from flopwatch.runner.workload_job import WorkloadJob
from flopwatch.workloads import all_workloads

pytestmark = pytest.mark.gpu


def test_a_pinned_worker_that_sees_one_card_measures_it(monkeypatch):
    cards = [gpu(0), dataclasses.replace(gpu(0), index=1)]
    monkeypatch.setattr(scheduler, "find_gpus", lambda: (cards, None))
    monkeypatch.setattr(worker, "showing_only", lambda index: showing_only(0))
    job = functools.partial(
        WorkloadJob,
        catalog=all_workloads,
        workload="gemm",
        case={"m": 512, "n": 512, "k": 512, "op": "NN", "dtype": "float32"},
        names=("flopwatch",),
        settings=Settings(),
    )
    devices = [card.device for card in cards]
    runner = scheduler.Scheduler([job(device=device) for device in devices], in_turn=True)
    runner.execute()
    assert [(r.device, r.reason, r.device_uuid) for r in runner.run] == [
        (device, None, gpu(0).uuid) for device in devices
    ]
    assert set() < set(cpus_near(gpu(0).uuid)) <= set(allowed_cpus())
