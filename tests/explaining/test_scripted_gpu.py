"""A GPU's explanation: the host's events are real, and the GPU's are scripted beside them."""

import csv
import dataclasses
import io
import itertools
import re
import time

import pytest

import flopwatch
from flopwatch.cli import app
from flopwatch.devices.gpu import Gpu
from flopwatch.devices.limits import gpu_limits
from flopwatch.report.tables.explanation import row_label
from flopwatch.results.explanation import Row, floor_text
from flopwatch.workloads.gemm import DTYPES
from flopwatch.workloads.shapes import parse_entries

torch = pytest.importorskip("torch")

from torch._C._profiler import _RecordFunctionFast  # noqa: E402
from torch.autograd import DeviceType  # noqa: E402

from flopwatch.explaining import breakdown, events, modules  # noqa: E402
from flopwatch.explaining.rows import Roof  # noqa: E402

H100 = Gpu(0, "NVIDIA H100 80GB HBM3", "GPU-0", (9, 0), 132, 80 * 10**9, 50 * 10**6, 1.98e9, 3e12)
US, MS = 1e-6, 1e-3


class Event:
    """What the profiler lists for a kernel, or for a call to CUDA."""

    def __init__(self, name, start, end, correlation, linked, *, gpu=None, annotation=False):
        facts = {
            "name": name,
            "start_ns": start,
            "end_ns": end,
            "duration_ns": end - start,
            "correlation_id": correlation,
            "linked_correlation_id": linked,
            "device_type": DeviceType.CPU if gpu is None else DeviceType.CUDA,
            "device_index": gpu,
            "is_user_annotation": annotation,
        }
        vars(self).update({key: lambda value=value: value for key, value in facts.items()})


@pytest.fixture
def explain(monkeypatch):
    """Explain a function on an H100, given the seconds of what each event of a name launches.

    A launch is a kernel's seconds; or a list of names and seconds, in which `gap` leaves the GPU
    idle and `wait` blocks the host. Under `pause` is the time before the host first calls CUDA.
    """
    monkeypatch.setattr(
        breakdown, "roof_of", lambda device: Roof(device, lambda p: gpu_limits(H100, p), 50e9, True)
    )

    def profile(function, times, launches):
        with modules.ModuleNames(function).marked():
            real = events.record(function, lambda: None, times)
        added, numbers, clock = [], itertools.count(1), 0
        for event in sorted(real.on_host, key=lambda event: event.start_ns()):
            start, linked, number = event.start_ns(), event.correlation_id(), next(numbers)
            launch = "cudaLaunchKernel"
            if event.name() == events.STEP:
                clock, launch = max(clock, start) + 10**10, "cudaGraphLaunch"
                added.append(Event("a range", clock, clock + 10**9, 0, 0, gpu=0, annotation=True))
                added.append(Event("[memory]", start, start, 0, 0, gpu=0))
                # However slow this machine is, the host pauses only for as long as is scripted.
                resumed = start + round(launches.get("pause", 0) * 1e9)
                added.append(Event("cudaEventQuery", resumed, event.end_ns(), 0, 0))
            script = launches.get(event.name(), [])
            for name, length in script if isinstance(script, list) else [("kernel", script)]:
                end = clock + round(length * 1e9)
                if name == "wait":
                    added.append(Event("cudaStreamSynchronize", start, clock, number, linked))
                elif name != "gap":
                    added.append(Event(launch, start, start, number, linked))
                    added.append(Event(name, clock, end, number, linked, gpu=0))
                clock = end
        return events.Profile(real._tree, real.on_host + added)

    def run(function, seconds, launches, bypassed=None):
        total = flopwatch.Explanation(
            name=function.__name__, kind="explanation", seconds=seconds, first_call_seconds=1.0
        )
        trial = profile(*bypassed) if bypassed else profile(function, 1, launches)
        breakdown.add_rows(total, profile(function, 2, launches), trial, {})
        return total

    return run


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def findings(total):
    return {finding.code: pytest.approx(finding.seconds, rel=0.01) for finding in total.findings}


def peak(precision):
    return gpu_limits(H100, precision).arithmetic


A, SMALL = meta(8192, 8192), meta(1024, 1024)
PRODUCT, PASS = 2 * 8192**3 / peak("bfloat16"), 2 * A.nbytes / 3e12


def wasteful():
    return (A @ A).t().clone()


def lean():
    return A @ A


def test_a_needless_copy_ranks_above_a_longer_product_near_its_floor(explain):
    total = explain(wasteful, 1.2 * MS, {"aten::mm": 1.05 * PRODUCT, "aten::clone": 1.1 * PASS})
    clone, product = total.rows
    assert (clone.operator, clone.bound, clone.gain_seconds) == (
        "aten::clone",
        "memory",
        clone.seconds,
    )
    assert (product.bound, product.floor_seconds) == ("arithmetic", pytest.approx(PRODUCT))
    assert product.gain_seconds == pytest.approx(0.05 * PRODUCT, rel=1e-3)
    assert (total.device, total.busy_seconds) == (
        "cuda:0",
        pytest.approx(clone.seconds + product.seconds),
    )
    assert total.idle_seconds == pytest.approx(1.2 * MS - total.busy_seconds)
    assert findings(total) == {"copies": 1.1 * PASS}


def test_a_chain_at_its_floors_could_win_what_fusing_saves(explain, monkeypatch):
    """The addresses are real, so these tensors are the CPU's."""
    read_steps = breakdown.read_steps

    def with_the_cpus_memory(profile, device, owners):
        kind = type("Either", (type(device),), {"__ne__": lambda *_: False})
        return read_steps(profile, kind(device), owners)

    monkeypatch.setattr(breakdown, "read_steps", with_the_cpus_memory)
    x = torch.rand(1000, 1000)
    each = 2 * x.nbytes / 3e12
    launches = dict.fromkeys(["aten::sin", "aten::cos", "aten::exp", "aten::neg"], each)

    def kept_for_later():
        first = x.sin()
        return first.cos().exp().neg(), first.sort()

    total = explain(lambda: x.sin().cos().exp().neg(), 4 * each, launches)
    assert findings(total) == {"unfused": 3 * each}
    assert sum(row.gain_seconds for row in total.rows) == pytest.approx(3 * each, rel=0.01)
    assert total.peak_memory == 2 * x.nbytes
    assert findings(explain(kept_for_later, 4 * each, launches)) == {"unfused": 2.5 * each}

    def unrelated():
        return x.sin(), x.cos(), x.exp(), x.neg()

    assert findings(explain(unrelated, 4 * each, launches)) == {}
    one_is_slow = explain(
        lambda: x.sin().cos().exp(), 12 * each, launches | {"aten::cos": 10 * each}
    )
    assert findings(one_is_slow) == {"unfused": 2 * each}


def test_a_decode_step_opens_with_its_idle_time(explain):
    token, weight = meta(1, 2048), meta(3150, 2048)
    total = explain(
        lambda: [token @ weight.t() for _ in range(200)], 23 * MS, {"aten::mm": 10 * US}
    )
    assert findings(total) == {"launch-bound": 21 * MS}
    opening = " ".join(str(total).partition("could be won")[0].split())
    assert "waits 23.0 ms for 2.00 ms of GPU work with a floor of 861 µs" in opening
    assert "200 kernels, one every 115 µs" in opening


def test_other_work_on_the_host_is_not_called_launching(explain):
    assert findings(explain(lean, 10 * MS, {"aten::mm": 2 * MS})) == {"host-bound": 8 * MS}

    def prepared():
        time.sleep(0.01)
        return [SMALL @ SMALL for _ in range(100)]

    total = explain(prepared, 12 * MS, {"pause": 10 * MS, "aten::mm": 10 * US})
    assert findings(total) == {"host-bound": 11 * MS}


def test_the_wait_for_one_short_kernel_is_no_finding(explain):
    assert findings(explain(lambda: SMALL @ SMALL, 40 * US, {"aten::mm": 20 * US})) == {}


def test_a_product_too_small_to_gain_is_not_called_unaligned(explain):
    x, head = meta(8, 64), meta(10, 64)
    assert findings(explain(lambda: x @ head.t(), 5 * US, {"aten::mm": 5 * US})) == {}


@pytest.mark.parametrize(("after", "found"), [(2 * MS, {"synchronization": 0.5 * MS}), ([], {})])
def test_a_wait_counts_only_if_the_gpu_runs_dry_after_it(explain, after, found):
    flag = torch.ones(())
    launches = {"aten::mm": 2 * MS, "aten::item": [], "aten::bmm": after}
    launches["aten::_local_scalar_dense"] = [("wait", 0), ("gap", 0.5 * MS)]
    seconds = 4.5 * MS if after else 2.2 * MS
    total = explain(lambda: (A @ A, flag.item(), A[None] @ A[None]), seconds, launches)
    assert findings(total) == found
    assert all("1 time within the call, longest at item" in f.message for f in total.findings)


@pytest.mark.parametrize(
    ("n", "slowdown", "found"), [(8191, 4, True), (8191, 1.2, False), (8184, 4, False)]
)
def test_unaligned_products_are_named_if_they_are_slow(explain, n, slowdown, found):
    b, floor = meta(n, 8192), PRODUCT * n / 8192
    total = explain(lambda: A @ b.t(), slowdown * floor, {"aten::mm": slowdown * floor})
    assert findings(total) == ({"unaligned": 3 * floor} if found else {})


@pytest.mark.parametrize(("setting", "dtype"), [("highest", "float32"), ("high", "tf32")])
def test_float32_products_off_the_tensor_cores(explain, setting, dtype):
    a, seconds = A.float(), 1.25 * 2 * 8192**3 / peak(dtype)
    torch.set_float32_matmul_precision(setting)
    try:
        total = explain(lambda: a @ a, seconds, {"aten::mm": seconds})
    finally:
        torch.set_float32_matmul_precision("highest")
    assert (total.rows[0].dtype, total.floor_seconds) == (dtype, pytest.approx(seconds / 1.25))
    saved = seconds * (1 - peak("float32") / peak("tf32"))
    assert findings(total) == ({"float32": saved} if dtype == "float32" else {})


def test_a_copy_from_the_host_is_bound_by_the_link(explain):
    batch = torch.empty(10**6)
    launches = {"aten::_to_copy": [("Memcpy HtoD (Pageable -> Device)", 400 * US)]}
    total = explain(lambda: batch.to("meta"), 400 * US, launches)
    assert (total.rows[0].bound, total.floor_seconds) == ("link", pytest.approx(80 * US))
    assert findings(total) == {"host-copies": 400 * US}
    assert "pageable" in total.findings[0].message


@pytest.mark.parametrize(
    ("x", "share", "bound"),
    [
        (SMALL, 0.5, "in cache"),
        (A, 0.5, "beats the limit"),
        (A, 2, "memory"),
        (meta(4), 1e6, "latency"),
        (meta(4), 1e8, "memory"),
    ],
)
def test_a_row_says_why_it_beats_its_floor(explain, x, share, bound):
    floor = 2 * x.nbytes / 3e12
    total = explain(lambda: x.exp(), share * floor, {"aten::exp": share * floor})
    (row,) = total.rows
    assert row.bound == bound
    assert row.floor_seconds == (None if bound == "beats the limit" else pytest.approx(floor))
    assert (row.gain_seconds == 0) == (share < 1)
    assert (f'"{bound}": the row' in str(total)) == (bound != "memory")


def test_compiled_custom_and_graphed_kernels_have_rows(explain):
    table, tokens, out = meta(32000, 2048), meta(4096, dtype=torch.int64), meta(4096, 2048)

    class Custom(torch.nn.Module):
        def forward(self):
            with _RecordFunctionFast(
                "triton_poi_fused_embedding_0", (tokens, table, out, out.numel())
            ):
                pass
            with _RecordFunctionFast("triton_tem_fused_mm_1", (A, A, A)):
                pass

    custom = Custom()
    launches = {
        "triton_poi_fused_embedding_0": 20 * US,
        "triton_tem_fused_mm_1": 2 * MS,
        modules.MARK + "Custom": [("my_kernel", 5 * US)],
        events.STEP: [("void at::native::replayed<4>(int)", 2 * US)] * 500,
    }
    total = explain(lambda: custom(), 4 * MS, launches)
    assert {(row.operator, row.module, row.calls, row.bytes) for row in total.rows} == {
        ("triton_poi_fused_embedding_0", "Custom", 1, tokens.nbytes + 2 * out.nbytes),
        ("triton_tem_fused_mm_1", "Custom", 1, 3 * A.nbytes),
        ("my_kernel", "Custom", 1, None),
        ("void at::native::replayed<4>(int)", "", 500, None),
    }
    assert sum(row.seconds for row in total.rows) == pytest.approx(total.busy_seconds)
    assert "a CUDA graph's 503 kernels leave gaps" in total.findings[0].message
    assert "\nreplayed<4>(int) " in str(total)
    assert floor_text(total).endswith(" for 67% of it")
    assert f"with a floor of {floor_text(total)}:" in total.findings[0].message

    by_module = total.by("module")
    assert [(row.operator, row.module) for row in by_module.rows] == [("", ""), ("", "Custom")]
    assert by_module.floored_share == pytest.approx(total.floored_share)
    assert "\n(none) " in str(by_module)
    assert [row.bound for row in total.by("phase").rows] == ["arithmetic"]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (
            "void at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<"
            "at::native::BinaryFunctor<c10::BFloat16, c10::BFloat16, c10::BFloat16, "
            "at::native::binary_internal::MulFunctor<float> > >(at::TensorIteratorBase&)",
            "MulFunctor<float>",
        ),
        (
            "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, "
            "at::native::MeanOps<float, float, float, float>, unsigned int, float, 4, 4> >()",
            "MeanOps<float",
        ),
        ("triton_red_fused__to_copy__unsafe_view_add_mean_mul_pow_12", "triton_red_.*…_12$"),
    ],
)
def test_long_names_keep_what_tells_kernels_apart(name, shown):
    assert re.match(shown, row_label(Row(operator=name, calls=1, seconds=1)))


def test_replayed_kernels_have_the_work_that_they_had_without_the_graph(explain):
    def launched():
        return A @ A, A.sin(), SMALL @ SMALL, A.cos(), A.exp()

    product = [("Memset (Device)", US), ("gemm", US), ("reduce", US)]
    launches = {"aten::mm": product, **{f"aten::{op}": [(op, US)] for op in ("sin", "cos", "exp")}}
    replay = [("memset32", US), ("gemm", 2 * MS), ("reduce", MS), ("sin", 200 * US)]
    replay += [("gemm", 20 * US), ("reduce", 10 * US), ("cos", US), ("cos", US), ("other", US)]
    total = explain(lambda: None, 4 * MS, {events.STEP: replay}, (launched, 1, launches))
    assert {(row.operator, round(row.seconds / US), row.flops) for row in total.rows} == {
        ("aten::mm", 3000, 2 * 8192**3),
        ("aten::mm", 30, 2 * 1024**3),
        ("aten::sin", 200, A.numel()),
        ("cos", 2, None),  # there is no telling which of the two is the operator's
        ("memset32", 1, None),
        ("other", 1, None),
    }
    assert total.floor_seconds == pytest.approx(PRODUCT * (1 + 8**-3) + PASS)


@pytest.mark.parametrize(("code", "passes"), [("tl.load(in_out_ptr0 + x)", 2), ("0.0", 1)])
def test_a_compiled_kernel_that_works_in_place_reads_and_writes(explain, tmp_path, code, passes):
    (file := tmp_path / "kernel.py").write_text(f"tl.store(in_out_ptr0 + x, {code})")

    def kernel():
        with _RecordFunctionFast("triton_poi_fused_0", (A, A.numel()), {"kernel_file": str(file)}):
            pass

    assert explain(kernel, MS, {"triton_poi_fused_0": MS}).rows[0].bytes == passes * A.nbytes


@pytest.mark.parametrize(
    ("name", "shapes", "flops", "elements"),
    [
        ("tem_fused_mm_t_0", [(2, 8, 32), (64, 32), (16, 64)], 2 * 16 * 64 * 32, 3584),
        ("tem_fused_addmm_relu_0", [(64,), (16, 32), (32, 64), (16, 64)], 2 * 16 * 64 * 32, 3584),
        ("tem_fused_mm_0", [(16, 64), (16, 32), (64, 32)], 2 * 16 * 64 * 32, 3584),
        ("tem_fused_mm_0", [(16, 96), (64, 32), (16, 64)], None, None),  # a slice of the first
        ("tem_fused_bmm_mm_0", [(8, 8), (8, 8), (8, 8)], None, None),
        ("tem_fused_flex_attention_0", [(8, 8), (8, 8), (8, 8)], None, None),
        ("for_fused_0", [(8, 8), (4,), (8, 8), (4,)], None, 136),
    ],
)
def test_templates_are_counted_if_their_arguments_fit(explain, name, shapes, flops, elements):
    def kernel():
        with _RecordFunctionFast(f"triton_{name}", tuple(meta(*shape) for shape in shapes)):
            pass

    (row,) = explain(kernel, MS, {f"triton_{name}": MS}).rows
    assert (row.flops, row.bytes) == (flops, elements and 2 * elements)


@pytest.fixture
def pair(explain, tmp_path):
    old = explain(wasteful, 2 * MS, {"aten::mm": 1.5 * MS, "aten::clone": 0.4 * MS})
    new = explain(lean, 1.6 * MS, {"aten::mm": 1.51 * MS})
    return old, new, old.save(tmp_path / "old.json"), new.save(tmp_path / "new.json")


def run_cli(*words):
    from typer.testing import CliRunner

    done = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def test_it_is_saved_loaded_and_reported(pair):
    old, _, file, _ = pair
    (loaded,) = flopwatch.load(file)
    assert isinstance(loaded, flopwatch.Explanation)
    assert (loaded.rows, loaded.findings, loaded.extra) == (old.rows, old.findings, {})
    assert "<td>mm 8192x8192x8192:NN</td>" in loaded._repr_html_()
    assert "| mm 8192x8192x8192:NN |" in run_cli("report", file, "--format", "markdown")
    page = run_cli("report", file, "--format", "html")
    for words in (
        "wasteful takes 2.00 ms",
        "wasteful: time and floor",
        "under the roofline",
        "memory: 3.00 TB/s",
        "at stake",
    ):
        assert words in page


def test_its_charts_are_pictures_too(pair, tmp_path):
    run_cli("report", pair[2], "--plots", tmp_path / "plots")
    names = {path.name for path in (tmp_path / "plots").iterdir()}
    assert names == {"wasteful-floors.png", "wasteful-roofline.png"}


def test_its_csv_has_each_row(pair):
    lines = csv.DictReader(io.StringIO(run_cli("report", pair[2], "--format", "csv")))
    assert [(line["seconds"], line["row.operator"], line["row.seconds"]) for line in lines] == [
        ("0.002", "aten::mm", "0.0015"),
        ("0.002", "aten::clone", "0.0004"),
    ]


def test_names_stay_text_on_the_page(pair, tmp_path):
    old = pair[0]
    old.rows = [dataclasses.replace(row, operator="<b>$x^$", module="<i>") for row in old.rows]
    page = run_cli("report", old.save(tmp_path / "r.json"), "--format", "html")
    assert "time and floor" in page
    assert "<b>$" not in page
    assert "&lt;i&gt;" in page


def test_a_damaged_row_is_named(pair):
    file = pair[2]
    file.write_text(file.read_text().replace('"calls": 1,', '"calls": "one",', 1))
    with pytest.raises(flopwatch.InputError, match=r"results\[0\].explanation.rows\[0\].calls is"):
        flopwatch.load(file)


@pytest.mark.parametrize("form", ["table", "markdown", "html"])
def test_compare_shows_which_operators_changed(pair, form):
    old, new, *files = pair
    assert [case.verdict for case in flopwatch.compare(old, new)] != ["vanished", "appeared"]
    operators = run_cli("compare", *files, "--format", form).rpartition("most in")[2]
    assert "clone" in operators
    assert "-400 " in operators
    assert "1.51 ms" not in operators.partition("GPU")[0]


def test_its_products_are_a_shapes_file(explain, tmp_path):
    x, weight = meta(16, 64), meta(32, 64)
    launches = {"aten::mm": US, "aten::mv": 2 * US, "aten::bmm": US}
    total = explain(
        lambda: (x @ weight.t(), weight @ x[0], x[None] @ weight.t()[None]), MS, launches
    )
    entries, _ = parse_entries(str(total.save_shapes(tmp_path / "shapes.csv")), dtypes=True)
    assert [(str(shape), dtype) for shape, dtype, _ in entries] == [
        ("32x1x64:NN", "bfloat16"),
        ("16x32x64:NT", "bfloat16"),
    ]
    product = total.rows[0]
    total.rows = [dataclasses.replace(product, dtype=d) for d in (*DTYPES, "int64", "complex64")]
    entries, _ = parse_entries(str(total.save_shapes(tmp_path / "shapes.csv")), dtypes=True)
    assert [dtype for _, dtype, _ in entries] == [*DTYPES]
    with pytest.raises(flopwatch.InputError, match="no unbatched matrix product"):
        explain(lambda: x.exp(), MS, {"aten::exp": US}).save_shapes(tmp_path / "none.csv")
    with pytest.raises(flopwatch.InputError, match="give any of operator, module, phase"):
        total.by("layer")
