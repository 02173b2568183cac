"""`explain` on a GPU. benchmarks/explain.py does the same for whole models."""

import pytest

import flopwatch

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::UserWarning")]
nn, F = torch.nn, torch.nn.functional


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def codes(total):
    return [finding.code for finding in total.findings]


def test_it_agrees_with_measure_before_and_after():
    x = randn(8192, 8192)
    before = flopwatch.measure(x.sin, budget=0.05)
    total = flopwatch.explain(x.sin)
    after = flopwatch.measure(x.sin, budget=0.05)
    (row,) = total.rows
    assert (total.device, row.operator, row.bytes, row.bound) == (
        "cuda:0",
        "aten::sin",
        2 * x.nbytes,
        "memory",
    )
    assert 0.3 < row.floor_seconds / row.seconds < 1
    assert total.busy_seconds == pytest.approx(before.seconds, rel=0.1)
    assert after.seconds == pytest.approx(before.seconds, rel=0.1)
    assert (after.timer, total.peak_memory) == (before.timer, pytest.approx(x.nbytes, rel=0.02))


def test_a_training_step_is_counted_and_its_backward_pass_has_modules():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.project = nn.RMSNorm(1024), nn.Linear(1024, 1024)

        def forward(self, x):
            q = self.project(self.norm(x)).unflatten(-1, (8, 128)).transpose(1, 2)
            return F.scaled_dot_product_attention(q, q, q, is_causal=True)

    model, x = Model().cuda(), randn(4, 2048, 1024, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(x).square().mean()
        loss.backward()
        optimizer.step()

    total = flopwatch.explain(step)
    print(total)
    assert [(row.operator, row.bound) for row in total.rows if row.floor_seconds is None] == []
    assert sum(row.seconds for row in total.rows) == pytest.approx(total.busy_seconds, rel=0.05)
    formula = 3 * 2 * 8192 * 1024**2 + 3.5 * 2 * 4 * 2048**2 * 1024
    assert sum(row.flops for row in total.rows) == pytest.approx(formula, rel=0.02)
    products = {(r.module, r.phase, r.dtype) for r in total.rows if r.operator.endswith("mm")}
    assert products == {("project", phase, "bfloat16") for phase in ("forward", "backward")}
    assert "optimizer" in {row.phase for row in total.rows}


def test_each_planted_fault_is_found():
    a, odd, tiny = randn(4096, 4096), randn(4096, 4095), randn(8)
    wide, on_host = a.float(), torch.ones(2**24)

    def waiting():
        for _ in range(5):
            (a[:2048] @ a)[0, 0].item()

    planted = {
        "launch-bound": lambda: [tiny + 1 for _ in range(200)],
        "synchronization": waiting,
        "unaligned": lambda: odd @ odd.t(),
        "float32": lambda: wide @ wide,
        "unfused": lambda: ((wide * 2).sin() + 1).exp(),
        "host-copies": on_host.cuda,
        "copies": lambda: wide.t().contiguous(),
    }
    found = {code: codes(flopwatch.explain(function)) for code, function in planted.items()}
    assert {code: own for code, own in found.items() if code not in own} == {}
    large = randn(8192, 8192)
    assert codes(flopwatch.explain(lambda: large @ large)) == []


def test_a_cuda_graph_has_a_row_for_each_kernel():
    x, graph = randn(4096, 4096), torch.cuda.CUDAGraph()
    x.sin().cos()
    with torch.cuda.graph(graph):
        x.sin().cos()
    rows = flopwatch.explain(graph.replay).rows
    assert sorted(("sin_kernel" in row.operator, row.calls, row.bytes) for row in rows) == [
        (False, 1, None),
        (True, 1, None),
    ]


@pytest.mark.parametrize("graphs", [False, True])
def test_compiled_kernels_have_floors_and_graphs_are_replayed_afterwards(graphs):
    pytest.importorskip("triton")
    x, weight = randn(8192, 4096), randn(2048, 4096)
    options = {"compile_threads": 1, "triton.cudagraphs": graphs}
    compiled = torch.compile(lambda: (x @ weight.t() * 2).relu() + 1, options=options)
    for _ in range(2):
        total = flopwatch.explain(compiled)
        print(total)
        rows = {row.operator[:10]: row for row in total.rows}
        assert (rows["triton_poi"].bytes, rows["aten::mm"].flops) == (2**26, 2**37)
        assert sum(row.seconds for row in total.rows) == pytest.approx(total.busy_seconds, rel=0.05)
        assert total.floor_seconds > 0.3 * total.busy_seconds
    torch.testing.assert_close(compiled(), (x @ weight.t() * 2).relu() + 1)
    with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True) as profile:
        compiled()
    assert any("GraphLaunch" in event.name for event in profile.function_events) == graphs


def test_a_template_has_a_floor():
    pytest.importorskip("triton")
    x, weight = randn(2, 2048, 4096), randn(2048, 4096)
    options = {
        "compile_threads": 1,
        "max_autotune_gemm": True,
        "max_autotune_gemm_backends": "TRITON",
        "test_configs.max_mm_configs": 1,
    }
    total = flopwatch.explain(torch.compile(lambda: F.linear(x, weight), options=options))
    print(total)
    (row,) = total.rows
    assert (row.operator[:10], row.flops, row.bound) == ("triton_tem", 2**36, "arithmetic")


def test_a_kernel_of_our_own_has_a_row_beside_the_operators():
    a, b, out = randn(4096, 4096), randn(4096, 4096), randn(4096, 4096)
    total = flopwatch.explain(lambda: flopwatch.kernels.matmul(a, b, out).sin())
    print(total)
    assert [row.bytes for row in total.rows if row.operator == "aten::sin"] == [2 * out.nbytes]
    assert total.rows[0].bound == "unknown work"
    assert sum(row.seconds for row in total.rows) == pytest.approx(total.busy_seconds, rel=0.05)
