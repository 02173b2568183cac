"""The way that several GPUs are measured, with one real card standing in for two."""

import pytest

from flopwatch.devices.cpu import allowed_cpus
from flopwatch.devices.gpu import gpu
from flopwatch.devices.placement import cpus_near
from flopwatch.runner import meet
from flopwatch.runner.heat import Heat, Settings

pytestmark = pytest.mark.gpu


def test_a_pinned_worker_that_sees_one_card_measures_it(monkeypatch):
    monkeypatch.setattr(meet, "gpu", lambda index: gpu(0))
    params = {"m": 512, "n": 512, "k": 512, "op": "NN", "dtype": "float32"}
    devices = ["cuda:0", "cuda:1"]
    held = meet.Meet(
        [Heat("gemm", params, device, ("flopwatch",), Settings()) for device in devices],
        in_turn=True,
    )
    held.hold()
    assert [(r.device, r.reason, r.device_uuid) for r in held.run] == [
        (device, None, gpu(0).uuid) for device in devices
    ]
    assert set() < set(cpus_near(gpu(0).uuid)) <= set(allowed_cpus())
