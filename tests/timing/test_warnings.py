import dataclasses

import pytest

from flopwatch.devices.gpu import Gpu
from flopwatch.devices.limits import gpu_limits
from flopwatch.results.result import Result
from flopwatch.timing.rates import Work, add_rates
from flopwatch.timing.warnings import Conditions, add_warnings

H100 = Gpu(0, "H100", "GPU-1", (9, 0), 132, 80 * 2**30, 50 * 2**20, 1.98e9, 3.352e12)
STEADY = {"sm_clock": [1.98e9] * 6, "throttle": [], "other_processes": 0}


def judged(work=Work(bytes=3e9), card=H100, facts=None, **changes):  # noqa: B008
    clean = {
        "seconds": 1e-3,
        "interval": [0.999e-3, 1.001e-3],
        "turns": [1e-3] * 30,
        "wall_seconds": 1.03e-3,
    }
    result = Result(
        name="x", **{**clean, "cache": "cold", "timer": "cupti", "telemetry": STEADY, **changes}
    )
    limits = gpu_limits(card, work.precision)
    add_rates(result, work, limits)
    add_warnings(result, Conditions(limits, top_clock=card.clock, **(facts or {})))
    return result


@pytest.mark.parametrize(
    ("case", "codes"),
    [
        ({}, []),
        ({"interval": [0.9e-3, 1.1e-3]}, ["noisy"]),
        ({"turns": [1e-3 + i * 1e-5 for i in range(30)]}, ["drift"]),
        ({"turns": [1e-3, 1.3e-3, 0.9e-3] * 10}, []),
        # flashinfer-ai/flashinfer#2899: a clock that falls is noticed.
        ({"telemetry": STEADY | {"sm_clock": [1.98e9] * 3 + [1.5e9] * 3}}, ["drift"]),
        # NVIDIA/nvbench#231: throttled throughout, it still has a result.
        ({"telemetry": STEADY | {"sm_clock": [1.2e9] * 6, "throttle": ["heat"]}}, ["throttled"]),
        ({"telemetry": STEADY | {"throttle": ["power cap"]}}, []),
        ({"telemetry": {"sm_clock": [None] * 3, "throttle": None, "other_processes": None}}, []),
        ({"wall_seconds": 3e-3}, ["launch-bound"]),
        ({"wall_seconds": 3e-3, "facts": {"warn_launch_bound": False}}, []),
        ({"work": Work(bytes=1e7), "cache": "warm"}, ["cache-resident"]),
        ({"work": Work(bytes=1e7)}, []),
        # NVIDIA/nvbench#270: a rate above the peak is flagged.
        ({"work": Work(bytes=4e9)}, ["above-peak"]),
        ({"work": Work(flops=1e11, precision="float32")}, ["above-peak"]),
        ({"work": Work(flops=1e11, precision="tf32x3")}, []),
        ({"work": Work(flops=2.5e11, precision="tf32x3")}, ["above-peak"]),
        ({"work": Work(flops=2.5e11, precision="fp16x3")}, []),
        ({"work": Work(flops=1e15)}, ["above-peak"]),
        ({"telemetry": STEADY | {"other_processes": 2}}, ["contended"]),
        ({"facts": {"contention": 0.4}}, ["contended"]),
        ({"facts": {"uncertainty": 1e-4}}, ["coarse-timer"]),
    ],
)
def test_each_doubt_has_its_warning(case, codes):
    result = judged(**case)
    assert [warning.code for warning in result.warnings] == codes
    assert result.ok
    assert result.rate


def test_busy_cores_put_ratios_in_doubt_too():
    (warning,) = judged(facts={"contention": 0.4}).warnings
    assert "40% of the time" in warning.message
    assert "ratios may be wrong" in warning.message


def test_the_ceiling_that_binds_is_named():
    skinny = judged(Work(flops=1e10, bytes=3e9, precision="float16")).limit
    square = judged(Work(flops=7e11, bytes=1e8, precision="float16")).limit
    assert (skinny["ceiling"], skinny["share"]) == ("memory", pytest.approx(3 / 3.352))
    assert (square["ceiling"], square["peak"]) == ("arithmetic", pytest.approx(1070e12, rel=1e-3))


def test_an_unknown_card_gives_no_share():
    future = dataclasses.replace(H100, capability=(42, 0))
    assert judged(Work(flops=1e10, bytes=1e6, precision="float16"), future).limit is None
