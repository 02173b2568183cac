"""A pytest-benchmark suite that never waits for the GPU, on kernels of known length."""

import pytest

import flopwatch

pytestmark = pytest.mark.gpu

SUITE = """
    import pytest
    from flopwatch.kernels.probes import probes

    def test_call(benchmark):
        benchmark(probes(0).spin, 500e-6)

    def test_pedantic(benchmark):
        calls = []
        def work():
            calls.append(probes(0).spin(2e-3))
        benchmark.pedantic(work, setup=lambda: probes(0).spin(5e-3), rounds=9, warmup_rounds=1)
        assert len(calls) == 10

    def test_fixture(flopwatch):
        flopwatch.measure(probes(0).spin, (500e-6,))

    def test_cpu_call(benchmark):
        benchmark(int)

    def test_cpu_pedantic(benchmark):
        benchmark.pedantic(int, rounds=101)
"""


def test_gpu_work_is_timed_and_cpu_work_is_not_charged_for_it(pytester):
    pytester.makepyfile(SUITE)
    done = pytester.runpytest_subprocess(
        "--flopwatch", "--flopwatch-repeat=2", "--flopwatch-out=out.json"
    )
    assert done.ret == 0
    run = flopwatch.load(pytester.path / "out.json")
    call, pedantic, fixture, *_ = run
    assert [result.device for result in run] == ["cuda:0"] * 3 + ["cpu"] * 2
    assert [len(result.repeats) for result in run] == [2] * 5
    assert "cuda:0" in {device["device"] for device in run.machine["devices"]}
    for result in (call, fixture):
        assert result.timer in {"cupti", "events"}
        assert result.seconds > 490e-6  # the kernel cannot end sooner
    assert pedantic.timer == "host"
    assert pedantic.seconds >= 2e-3
