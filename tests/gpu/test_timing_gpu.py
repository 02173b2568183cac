"""What the GPU timers see and survive. benchmarks/timers.py shows how accurate they are."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import flopwatch
from flopwatch.devices.gpu import gpu
from flopwatch.runner.benchmark_files import benchmarks_in
from flopwatch.timing.cupti import tracing

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


@pytest.fixture
def x():
    return torch.randn(1 << 20, device="cuda")


@pytest.fixture(params=["cupti", "events", "host"])
def timer(request, monkeypatch):
    if request.param == "cupti":
        pytest.importorskip("cupti")
    else:
        monkeypatch.setenv("FLOPWATCH_TIMER", request.param)
    return request.param


def measure(*args, **options):
    return flopwatch.measure(*args, budget=0.03, **options)


def test_arguments_are_rotated_and_a_closure_gets_a_flush(x, timer):
    seen = set()
    rotated = measure(lambda v: (seen.add(v.data_ptr()), v * 2)[1], args=(x,), bytes=2 * x.nbytes)
    assert (rotated.device, rotated.backend, rotated.timer) == ("cuda:0", "torch", timer)
    assert (rotated.cache, rotated.eviction) == ("cold", "rotation")
    assert len(seen) > 5
    closure = measure(lambda: x * 2)
    expected = ("warm", None) if timer == "host" else ("cold", "flush")
    assert (closure.device, closure.cache, closure.eviction) == ("cuda:0", *expected)


def test_a_result_carries_its_cards_telemetry_and_limit(x):
    result = measure(torch.neg, args=(x,), bytes=2 * x.nbytes)
    assert result.device_uuid == f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    assert all(clock > 1e8 for clock in result.telemetry["sm_clock"])
    assert result.limit == {
        "ceiling": "memory",
        "peak": gpu(0).bandwidth,
        "share": pytest.approx(result.rate / gpu(0).bandwidth),
    }
    assert result.wall_seconds != result.seconds


def test_a_paused_tracer_records_nothing_and_then_goes_on(x):
    pytest.importorskip("cupti")
    with tracing() as tracer:
        for _ in range(3):
            with tracer.paused():
                x.clone().neg_().sum().item()
            x.neg_()
            torch.cuda.synchronize()
            (record,) = tracer.collect()
            assert "neg" in record.name


def test_kernels_and_copies_on_every_stream_are_counted(x):
    pytest.importorskip("cupti")
    side = torch.cuda.Stream()

    def work():
        with torch.cuda.stream(side):
            x.clone()
        return x.sin()

    kernels = measure(work).kernels
    assert len(kernels) == 2
    assert "memcpy" in {kernel["name"] for kernel in kernels}
    assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)


def test_calls_that_cannot_be_queued_do_not_deadlock(x, timer):
    assert measure(lambda: x.sum().item()).device == "cuda:0"
    small = x[:8]
    assert measure(lambda: [small.neg_() for _ in range(1500)], cache="warm").ok


def test_host_work_is_not_taken_for_the_gpus(x, timer):
    host = x.cpu()
    result = measure(lambda: host.sum())
    assert (result.device, result.timer) == ("cpu", "host")


def test_an_exception_unblocks_the_gpu(x):
    calls = iter(range(10**6))

    def work():
        if next(calls) == 30:
            raise KeyError("mine")
        return x + 1

    with pytest.raises(KeyError, match="mine"):
        flopwatch.measure(work)
    assert measure(work).ok


def test_tf32_offered_as_float32_fails(monkeypatch):
    a, b = torch.randn(2, 512, 512, device="cuda")
    options = {"args": (a, b), "reference": lambda a, b: a.double() @ b.double()}
    assert measure(torch.mm, **options).ok
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert "TF32" in measure(torch.mm, **options).reason
    assert "low-precision" in [w.code for w in measure(torch.mm, rtol=2e-3, **options).warnings]


def test_outputs_and_inplace_leave_the_callers_tensors_alone(x):
    out, before = torch.zeros_like(x), x.clone()
    state = torch.cuda.get_rng_state()
    run = flopwatch.race(
        {
            "whole": lambda v, o: torch.add(v, 1, out=o),
            "half": lambda v, o: o[::2].copy_(v[::2] + 1),
        },
        args=(x, out),
        outputs=[1],
        reference=lambda v, o: v + 1,
        budget=0.03,
    )
    assert [result.status for result in run] == ["ok", "failed"]
    assert measure(lambda v: v.mul_(2), args=(x,), inplace=[0], reference=lambda v: v * 2).ok
    measure(lambda: torch.rand(9, device="cuda"))
    assert torch.equal(x, before)
    assert not out.any()
    assert torch.equal(state, torch.cuda.get_rng_state())


def test_a_look_up_in_a_large_table_gets_a_flush_and_a_change_is_undone():
    table = torch.randn(1 << 24, device="cuda")
    before = table.clone()
    assert measure(lambda t: t[:1000].neg_(), (table,)).ok
    assert torch.equal(table, before)
    assert measure(lambda t: t[:1000] * 2, (table,)).eviction == "flush"


def test_a_cuda_graph(x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.sin().cos()
    assert measure(graph.replay).device == "cuda:0"


def test_cupy_views():
    cupy = pytest.importorskip("cupy")
    view = cupy.asarray(torch.randn(2048, 2048, device="cuda"))[::2, 1:]
    strides = set()
    result = measure(
        lambda v: (strides.add(v.strides), v * 2)[1], args=(view,), reference=lambda v: v + v
    )
    assert (result.status, result.backend, result.device) == ("ok", "cupy", "cuda:0")
    assert strides == {view.strides}


def test_jax_nested_answers(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    v = jax.numpy.linspace(0, 1, 1 << 21)
    result = measure(jax.jit(lambda v: {"y": v * 2}), args=(v,), reference=lambda v: {"y": v + v})
    assert (result.status, result.backend, result.device) == ("ok", "jax", "cuda:0")


def test_tuning_a_triton_kernel_survives_an_illegal_access(x):
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def double(source, to, reach, BLOCK: tl.constexpr):  # noqa: N803
        places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(to + places.to(tl.int64) * reach, 2 * tl.load(source + places))

    def launch(v, out, block):
        double[(len(v) // block,)](v, out, 1 << 24 if block == 256 else 1, BLOCK=block)

    options = {"args": (x, torch.empty_like(x)), "outputs": [1], "reference": lambda v, out: 2 * v}
    assert measure(lambda v, out: launch(v, out, 512), **options).ok
    run = flopwatch.tune(launch, {"block": [128, 256, 1024]}, budget=0.05, **options)
    assert [result.status for result in run] == ["ok", "failed", "ok"], [r.reason for r in run]
    assert run.best.device == "cuda:0"
    assert run.best.telemetry["other_processes"] in {0, None}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_shares_a_process_with_torch_profiler(x, tmp_path):
    pytest.importorskip("cupti")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        assert measure(x.sin).timer == "events"
    assert any("sin" in event.name for event in profile.events())
    after = measure(x.sin)
    after.save(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["results"][0]["timer"] == "cupti"


def test_the_triton_example():
    pytest.importorskip("triton")
    example = Path(__file__).parents[2] / "examples/triton_softmax.py"
    shown = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True)
    for words in ("by rotation", "Ratios are to torch", "best: {'warps'"):
        assert words in shown.stdout
    implementations = benchmarks_in(str(example))[0].implementations
    race = str(flopwatch.race(implementations, (torch.randn(4096, 3000, device="cuda"),)))
    assert "95% interval" in race
    assert "softmax_row" in race
    assert "_ZN" not in race
