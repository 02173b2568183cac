"""`explain` with the real profiler. No test depends on a time, beyond a factor of 50."""

import gc
import os
import random
import runpy
import sys
import types
from collections import Counter

import numpy as np
import pytest

import flopwatch
from flopwatch import InputError, UnavailableError
from flopwatch.backends import _settings, all_backends
from flopwatch.devices.cpu import thread_count
from flopwatch.explaining import explain as explain_module
from flopwatch.runner import ceilings

torch = pytest.importorskip("torch")

from flopwatch.explaining import findings  # noqa: E402

nn, F, aten = torch.nn, torch.nn.functional, torch.ops.aten


def rows_of(fn, *args):
    """The rows with any work, by operator."""
    rows = flopwatch.explain(fn, args).by("operator").rows
    return {row.operator.removeprefix("aten::"): row for row in rows if row.bytes != 0}


def counts(rows):
    return {name: (row.flops, row.bytes) for name, row in rows.items() if not name.startswith("(")}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(1000, 16)
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), nn.GELU()) for _ in range(3))
        self.head = nn.Linear(16, 10, bias=False)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


def test_a_training_step_has_its_modules_phases_and_counts():
    model, tokens = Model(), torch.arange(8)
    optimizer = torch.optim.SGD(model.parameters(), foreach=True)

    def step(batch):
        optimizer.zero_grad()
        model(batch).square().sum().backward()
        optimizer.step()

    total = flopwatch.explain(step, args=(tokens,))
    found = {(r.operator, r.shape, r.module, r.phase): (r.calls, r.flops) for r in total.rows}
    layer, head = 2 * 8 * 16 * 16, 2 * 8 * 16 * 10
    weights = sum(each.numel() for each in model.parameters())
    assert (
        found.items()
        >= {
            ("aten::addmm", "8x16x16:NT", "layers.*.0", "forward"): (3, 3 * layer),
            ("aten::mm", "8x16x16:NN", "layers.*.0", "backward"): (3, 3 * layer),
            ("aten::mm", "16x16x8:TN", "layers.*.0", "backward"): (3, 3 * layer),
            ("aten::gelu_backward", "8x16", "layers.*.1", "backward"): (3, 3 * 8 * 16),
            ("aten::mm", "8x10x16:NT", "head", "forward"): (1, head),
            ("aten::mm", "10x16x8:TN", "head", "backward"): (1, head),
            ("aten::_foreach_add_", "8 tensors", "", "optimizer"): (1, weights),
        }.items()
    )
    (lookup,) = (row for row in total.rows if row.operator == "aten::embedding")
    assert lookup.bytes == 8 * 8 + 2 * 8 * 16 * 4
    assert {(r.bytes, r.bound) for r in total.rows if r.operator == "aten::t"} == {(0, "latency")}

    assert (total.device, total.busy_seconds) == ("cpu", total.seconds)
    for view in (total, total.by("module"), total.by("operator", "phase")):
        assert sum(row.seconds for row in view.rows) == pytest.approx(total.seconds)
        assert view.floor_seconds == pytest.approx(total.floor_seconds)
    assert {row.phase for row in total.by("phase").rows} == {"forward", "backward", "optimizer", ""}
    assert "changed-arguments" not in {warning.code for warning in total.warnings}


def test_floors_come_from_the_limit_that_binds():
    a, b = torch.rand(256, 256), torch.rand(256, 256)
    rows = rows_of(lambda: (a @ b).relu())
    assert rows["mm"].floor_seconds == pytest.approx(2 * 256**3 / 1e14)
    assert rows["relu"].floor_seconds == pytest.approx(2 * a.nbytes / 1e13)


def test_counts_depend_on_more_than_shapes():
    q, image, filters = torch.rand(1, 2, 16, 8), torch.rand(1, 2, 8, 8), torch.rand(4, 2, 3, 3)
    table, wanted = torch.rand(100, 4), torch.tensor([1, 2])

    def several():
        F.scaled_dot_product_attention(q, q, q, is_causal=True)
        F.conv2d(image, filters, stride=2)
        return table[wanted], table * table, table.half(), torch.zeros(5)

    assert counts(rows_of(several)) == {
        "_scaled_dot_product_flash_attention_for_cpu": (2 * 2 * 16 * 16 * 8, 2 * q.nbytes + 128),
        "convolution": (2 * 36 * 18, image.nbytes + filters.nbytes + 4 * 36),
        "index": (0, 2 * 32),
        "mul": (400, 2 * 1600),
        "_to_copy": (0, 1600 + 800),
        "zeros": (0, 20),
    }


def test_autocast_has_its_casts_apart_and_its_products_in_their_own_dtype():
    a, b = torch.rand(8, 16), torch.rand(16, 4)
    rows = rows_of(torch.autocast("cpu")(torch.mm), a, b)
    assert counts(rows) == {"mm": (1024, 2 * (128 + 64 + 32)), "_to_copy": (0, 6 * (128 + 64))}
    assert (rows["mm"].dtype, rows["mm"].bound) == ("bfloat16", "unknown limit")


def test_vmap_has_its_batch_counted():
    rows = rows_of(torch.vmap(lambda a: (a @ a.T).sin()), torch.rand(3, 4, 5))
    assert {name: row.flops for name, row in rows.items() if row.flops} == {"bmm": 480, "sin": 48}
    assert rows_of(torch.vmap(nn.Linear(5, 2)), torch.rand(3, 4, 5))["mm"].flops == 2 * 12 * 5 * 2


def test_unknown_work_has_no_floor_and_says_so():
    @torch.library.custom_op("flopwatch_tests::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy((x @ x).numpy() * 2)

    x = torch.rand(8, 8)
    total = flopwatch.explain(lambda: (x.sort(), twice(x), x.to_sparse() @ x))
    unknown = {row.operator for row in total.rows if row.floor_seconds is None}
    assert unknown >= {"aten::sort", "flopwatch_tests::twice", "aten::mm"}
    assert sum(row.flops or 0 for row in total.rows) == 2 * 8**3  # the product within twice
    assert "its work cannot be counted" in str(total)


def test_without_ceilings_there_are_counts_and_no_floors(monkeypatch):
    monkeypatch.setattr(ceilings, "ceilings", dict)
    monkeypatch.setattr(ceilings, "_disturbed", {})
    total = flopwatch.explain(torch.exp, (torch.rand(10),))
    assert total.floor_seconds is None
    assert {row.bytes for row in total.rows} == {80, None}
    assert "a C compiler" in str(total)

    ceilings._disturbed[thread_count()] = {"memory": 1e13}
    total = flopwatch.explain(torch.exp, (torch.rand(10),))
    assert total.floor_seconds == 80 / 1e13
    assert "contended" in {warning.code for warning in total.warnings}


@pytest.mark.parametrize(
    ("kind", "remedy"), [(torch.optim.Adam, "fused=True"), (torch.optim.RMSprop, "Compile")]
)
def test_only_an_optimizer_that_can_be_fused_is_told_to(monkeypatch, kind, remedy):
    monkeypatch.setattr(findings, "_WORTH_SAYING", 0)
    weight = nn.Parameter(torch.rand(100, 100))
    weight.grad = torch.rand(100, 100)
    found = flopwatch.explain(kind([weight]).step).findings
    assert [remedy in each.message for each in found if each.code == "unfused"] == [True]


def test_counts_where_an_argument_is_not_recorded():
    x, mask = torch.rand(10, 10), torch.rand(10, 10) > 0.5

    def several():
        x[mask] = 0
        return x.div(x, rounding_mode="floor")

    found = counts(rows_of(several))
    assert (found["div"], found["index_put_"]) == ((100, 800), (None, None))


@pytest.mark.parametrize("bias", [True, False])
def test_a_recurrent_layer_is_counted(bias):
    model, x = nn.LSTM(8, 16, 2, bias=bias), torch.rand(5, 3, 8, requires_grad=True)
    total = flopwatch.explain(lambda: model(x)[0].sum().backward())
    forward = 2 * 15 * 4 * 16 * (8 + 3 * 16)
    flops = sum(
        row.flops or 0 for row in total.rows if "rnn" in row.operator or "mm" in row.operator
    )
    assert flops == pytest.approx(3 * forward, rel=0.1 * (not torch.backends.mkldnn.is_available()))


def test_compiled_kernels_on_a_cpu_have_rows_and_are_put_back(monkeypatch, tmp_path):
    """The module is as Inductor writes one, which would take it half a minute."""
    from torch._inductor.codecache import PyCodeCache

    source = """
cpp_fused_gelu_0 = (len, '''auto tmp0 = Vectorized<float>::loadu(in_out_ptr0 + x0);
''')[0]
cpp_fused_zeros_1 = (len, '''tmp0.store(in_out_ptr0 + x0);
''')[0]
cpp_fused_embedding_2 = len
"""
    (file := tmp_path / "wrapper.py").write_text(source)
    module, x = types.SimpleNamespace(**runpy.run_path(str(file))), torch.rand(100)
    monkeypatch.setattr(PyCodeCache, "modules", [module])

    def compiled():
        with torch.autograd.profiler.record_function("Torch-Compiled Region: 0/0"):
            return [kernel(x) for name, kernel in vars(module).items() if "fused" in name]

    assert counts(rows_of(compiled)) == {
        "cpp_fused_gelu_0": (None, 800),
        "cpp_fused_zeros_1": (None, 400),
        "cpp_fused_embedding_2": (None, None),
    }
    assert module.cpp_fused_gelu_0 is len


def test_the_profiler_prints_nothing_and_the_function_still_can(capfd):
    x, calls = torch.ones(1), []
    flopwatch.explain(lambda: calls.append((x.neg_(), os.write(2, b"@"))))
    printed = capfd.readouterr().err
    assert (printed.count("@"), "profiler_start" in printed) == (len(calls), False)


@pytest.mark.parametrize(
    ("waste", "first", "code"),
    [
        (lambda x: x.t().contiguous(), {"clone"}, "copies"),
        (lambda x: ((x * 2).sin() + 1).exp(), {"mul", "sin", "add", "exp"}, "unfused"),
    ],
)
def test_a_planted_waste_comes_first(waste, first, code):
    x, weight = torch.rand(1500, 1500), torch.rand(4, 4)
    total = flopwatch.explain(lambda: waste(x)[:4, :4] @ weight)
    assert total.rows[0].operator.removeprefix("aten::") in first
    assert code in [finding.code for finding in total.findings]
    assert 1 <= total.peak_memory / x.nbytes < 2.01


def test_compiled_code_is_not_compiled_again_and_its_weights_name_its_modules():
    graphs = []
    model = torch.compile(Model(), backend=lambda graph, _: graphs.append(graph) or graph.forward)
    total = flopwatch.explain(torch.no_grad()(lambda tokens: model(tokens)), (torch.arange(8),))
    assert len(graphs) == 1
    assert {row.module for row in total.rows if "mm" in row.operator} == {"layers.*.0", "head"}


def test_a_module_that_the_model_does_not_hold_is_named_after_its_caller():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.unregistered = [nn.Tanh()]

        def forward(self, x):
            return self.unregistered[0](x) + nn.Tanh()(x)

    total = flopwatch.explain(nn.Sequential(Block(), Block()), (torch.ones(4),))
    assert [(r.module, r.calls) for r in total.rows if "tanh" in r.operator] == [("*.Tanh", 4)]


def test_calls_that_differ_are_marked():
    grown = [torch.rand(1)]
    total = flopwatch.explain(lambda: grown.append(torch.cat([grown[-1], grown[0]])))
    assert "changed-arguments" in {warning.code for warning in total.warnings}
    assert sum(row.bytes or 0 for row in total.rows) == 2 * grown[-1].nbytes


@pytest.mark.parametrize(("seconds", "calls"), [(0.001, 27), (0.25, 11), (10, 10)])
def test_how_often_the_function_is_called_and_that_the_profiler_is_not_timed(
    monkeypatch, seconds, calls
):
    profiled = []

    def timed(call, _wait):
        call()
        return seconds * (1 + profiled[-1])

    def function():
        profiled.append(torch.autograd._profiler_enabled())
        return torch.ones(1)

    monkeypatch.setattr(explain_module, "_timed", timed)
    assert flopwatch.explain(function).seconds == seconds
    assert Counter(profiled) == {False: calls - 4, True: 4}


@pytest.mark.parametrize("fails_at", [None, 26])
def test_the_process_is_left_as_it_was(monkeypatch, fails_at):
    def state():
        hooks = [dict(h) for n, h in vars(nn.modules.module).items() if n.startswith("_global_f")]
        flags = torch.autograd._profiler_enabled(), gc.isenabled(), sys.getprofile()
        return hooks, flags, _settings.current(), random.getstate(), torch.get_rng_state().tolist()

    class Counting(nn.Dropout):
        calls = 0

        def forward(self, x):
            self.calls += 1
            if self.calls == fails_at:
                raise KeyError("mine")
            return super().forward(x) * random.random()

    monkeypatch.setattr(explain_module, "_TIMING_SECONDS", 1e9)
    before, x = state(), torch.ones(4)
    if fails_at:
        with pytest.raises(KeyError, match="mine"):
            flopwatch.explain(Counting(), (x,))
    else:
        assert {row.module for row in flopwatch.explain(Counting(), (x,)).rows} == {"Counting", ""}
    assert state() == before
    assert flopwatch.measure(x.exp, budget=0.01).ok


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones, (3,)), "ones runs no PyTorch operator; time it with flopwatch.measure"),
        ((torch.ones(3),), "pass the function itself"),
        ((torch.exp, torch.ones(3)), "pass a tuple"),
        ((torch.exp, (), [1]), "give a dict"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        flopwatch.explain(*arguments)


def test_without_pytorch_or_within_its_profiler(monkeypatch):
    with torch.autograd.profiler.profile(), pytest.raises(UnavailableError, match="already"):
        flopwatch.explain(print)

    def profiling():
        with torch.autograd.profiler.profile(use_kineto=True):
            torch.ones(1)

    with pytest.raises(InputError, match="The function runs PyTorch's profiler"):
        flopwatch.explain(profiling)
    backend = all_backends()["torch"]
    monkeypatch.delitem(vars(backend), "lib", raising=False)
    monkeypatch.setattr(type(backend), "installed", False)
    with pytest.raises(UnavailableError, match="torch is not installed; install"):
        flopwatch.explain(print)


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta", requires_grad=dtype.is_floating_point)


def test_the_operators_that_only_a_gpu_runs_are_counted():
    """On the meta device, the profiler records them as it does on a GPU."""
    q, k, kv = meta(2, 4, 64, 8), meta(2, 4, 64, 8), meta(2, 2, 64, 8)
    image, scale = meta(2, 4, 8, 8), meta(4, dtype=torch.float32)
    state = [[meta(10).detach() for _ in range(40)] for _ in range(4)]
    steps = [meta(dtype=torch.float32).detach()] * 40
    adam = {"lr": 1.0, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0.0, "eps": 1.0}

    def step():
        outputs = [
            aten._scaled_dot_product_flash_attention(q, kv, kv, 0.0, True),
            aten._scaled_dot_product_cudnn_attention(q, kv, kv, None, True, 0.0, True),
            aten._scaled_dot_product_efficient_attention(q, k, k, None, True, 0.0, True),
        ]
        for output, *_ in outputs:
            torch.autograd.grad(output, q, torch.empty_like(output))
        with torch.no_grad():
            aten.cudnn_batch_norm(image, scale, scale, None, None, True, 0.1, 1e-5)
            aten._fused_adamw_(*state, [], steps, **adam, amsgrad=False, maximize=False)
            torch.mm(q[0, 0], k[0, 0].t(), out=meta(64, 64).detach())

    rows, causal = rows_of(step), 2 * 2 * 4 * 64 * 64 * 8
    for kernel in ("flash", "cudnn", "efficient"):
        assert rows[f"_scaled_dot_product_{kernel}_attention"].flops == causal
        assert rows[f"_scaled_dot_product_{kernel}_attention_backward"].flops == 2.5 * causal
    assert rows["cudnn_batch_norm"].bytes == pytest.approx(2 * image.nbytes, rel=0.05)
    assert rows["_fused_adamw_"].bytes == pytest.approx(7 * 40 * 20, rel=0.01)
    assert (rows["mm"].shape, rows["mm"].bytes) == ("64x64x8:NT", 2 * (2 * 512 + 4096))
