import gc
import random
import time

import pytest

from flopwatch import InputError
from flopwatch.kernels import arrays, matmul, release_scratch, scratch
from flopwatch.kernels.gemm import choice
from flopwatch.kernels.gemm.layout import Product
from flopwatch.kernels.gemm.matmul import multiply

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

DTYPES = ["float16", "bfloat16", "float32"]
# Rounding to 16 bits alone gives 2.1e-4 and 1.7e-3.
BOUNDS = {torch.float16: 4e-4, torch.bfloat16: 3e-3, torch.float32: 1e-6}


@pytest.fixture(params=["default", "mma", "fma"])
def path(request, monkeypatch):
    if request.param == "fma" and request.node.callspec.params.get("dtype", "float32") != "float32":
        pytest.skip("only float32 has a path without tensor cores")
    if request.param != "default":
        monkeypatch.setenv("FLOPWATCH_GEMM", request.param)
        monkeypatch.setattr("flopwatch.kernels.gemm.matmul.prepared", {})


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def matrix(rows, columns, dtype, letter="N"):
    shape = (rows, columns) if letter == "N" else (columns, rows)
    stored = torch.randn(shape, device="cuda").to(getattr(torch, dtype))
    return stored if letter == "N" else stored.T


def error(out, a, b):
    expected = a.double() @ b.double()
    return ((out.double() - expected).norm() / expected.norm()).item()


def assert_right(out, a, b, what=""):
    expected, bound = a.double() @ b.double(), BOUNDS[a.dtype]
    allowed = 2 * bound * (expected.abs() + 2 * a.shape[1] ** 0.5)
    assert out.shape == expected.shape
    assert ((out.double() - expected).abs() <= allowed).all(), what


@pytest.mark.parametrize("op", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [
        (3, 3400, 1096),
        (1603, 13, 521),
        (24, 1000, 712),
        (1203, 35, 521),
        (136, 520, 1096),
        (2100, 1416, 200),
        (2100, 1413, 200),
        (21, 136, 9000),
        (330, 1400, 2100),
    ],
)
def test_every_variant(shape, dtype, op, path):
    m, n, k = shape
    a, b, out = matrix(m, k, dtype, op[0]), matrix(k, n, dtype, op[1]), matrix(m, n, dtype)
    product = Product.of(*(arrays.view(each, "") for each in (a, b, out)))
    variants = choice.available(product, 0)
    choice.build_ahead(product, 0, variants)
    for variant in variants:
        multiply(a, b, out.fill_(torch.nan), variant)
        assert_right(out, a, b, variant.name)
        assert error(out, a, b) < BOUNDS[a.dtype], variant.name
        assert torch.equal(out, multiply(a, b, None, variant)), variant.name


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "step"), [(1416, 1), (1412, 1), (1414, 1), (1416, 2)])
def test_every_width_of_store(n, step, dtype):
    a, b = matrix(2100, 200, dtype), matrix(200, n, dtype, "T")
    whole = matrix(2100, n * step, dtype)
    out = whole[:, ::step]
    product = Product.of(*(arrays.view(each, "") for each in (a, b, out)))
    variants = choice.available(product, 0)
    assert "persistent" in {variant.strategy for variant in variants}
    choice.build_ahead(product, 0, variants)
    for variant in variants:
        whole.fill_(torch.nan)
        assert_right(multiply(a, b, out, variant), a, b, variant.name)
        assert whole.isnan().sum() == whole.numel() - out.numel(), variant.name


def cut(rng, rows, columns, dtype):
    """A view with an offset, padding, a step or a transpose, and the NaN-filled array around it."""
    transposed = rng.random() < 0.5
    if transposed:
        rows, columns = columns, rows
    top, left, step = rng.choice([0, 1]), rng.choice([0, 0, 1, 3, 8]), rng.choice([1, 1, 1, 2])
    shape = (top + rows + 1, left + columns * step + rng.choice([0, 0, 1, 8]))
    whole = torch.full(shape, torch.nan, device="cuda", dtype=getattr(torch, dtype))
    view = whole[top : top + rows, left : left + columns * step : step].normal_()
    return view.T if transposed else view, whole


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_size_and_view(dtype, path):
    rng = random.Random(dtype)
    sizes = [0, 1, 1, 2, 7, 16, 31, 64, 65, 127, 128, 257, 1009, 2048]
    for _ in range(60):
        m, n, k = rng.choices(sizes, k=3)
        (a, _), (b, _), (out, whole) = (cut(rng, *s, dtype) for s in ((m, k), (k, n), (m, n)))
        assert matmul(a, b, out) is out
        assert_right(out, a, b, (m, n, k, a.stride(), b.stride(), out.stride()))
        assert whole.isnan().sum() == whole.numel() - m * n


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [8, 70])
def test_broadcast_inputs(dtype, rows):
    a, b = matrix(1, 300, dtype).expand(rows, 300), matrix(300, 1, dtype).expand(300, 90)
    assert_right(matmul(a, b), a, b)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        (16, 1760, 1760),
        (128, 4096, 4096),
        (8457, 35, 2048),
        (2048, 2048, 2048),
        (512, 512, 64),
        (256, 256, 65536),
        (1, 8192, 32768),
        (4, 1024, 65536),
        (64, 8448, 16384),
    ],
)
def test_float32_is_as_accurate_as_cublas(shape, positive, path):
    m, n, k = shape
    a, b = matrix(m, k, "float32"), matrix(k, n, "float32")
    if positive:
        a, b = a.abs(), b.abs()
    assert error(matmul(a, b), a, b) <= max(2 * error(a @ b, a, b), 3e-7)


@pytest.mark.parametrize("rows", [4, 16, 200])
@pytest.mark.parametrize("axis", ["rows", "columns", "k"])
def test_float32_keeps_its_range(axis, rows, path):
    if axis == "columns":  # a column is judged as a whole, so it must not be short
        a, b = matrix(300, 1024, "float32"), matrix(1024, rows, "float32")
    else:
        a, b = matrix(rows, 1024, "float32"), matrix(1024, 300, "float32")
    if axis == "rows":
        a *= torch.logspace(-15, 15, rows, device="cuda")[:, None]
    elif axis == "columns":
        b *= torch.logspace(-15, 15, rows, device="cuda")
    else:
        a *= (scale := torch.logspace(-15, 15, 1024, device="cuda"))
        b /= scale[:, None]
    expected, along = a.double() @ b.double(), 0 if axis == "columns" else 1
    ours, theirs = (
        (c - expected).norm(dim=along) / expected.norm(dim=along) for c in (matmul(a, b), a @ b)
    )
    assert ours.max() <= max(2 * theirs.max(), 3e-7)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(4, 900, 1000), (12, 901, 999), (24, 900, 1000), (1500, 1500, 200), (21, 136, 40000)]
)
def test_infinities_and_nans_are_where_cublas_has_them(shape, dtype, path):
    m, n, k = shape
    a, b = matrix(m, k, dtype), matrix(k, n, dtype)
    a[3, 5], a[1, 100], b[9, 11], b[5, 20] = torch.inf, torch.nan, -torch.inf, 0
    ours, theirs = matmul(a, b), a @ b
    for kind in (torch.isnan, torch.isposinf, torch.isneginf):
        assert torch.equal(kind(ours), kind(theirs))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_output_past_two_billion_elements(dtype):
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB of free GPU memory")
    a, b = matrix(47000, 64, dtype), matrix(64, 47001, dtype)
    out = matmul(a, b)
    for rows in (slice(0, 200), slice(-200, None)):
        assert_right(out[rows], a[rows], b)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("k", [777, 77777])
def test_runs_on_the_current_stream_and_in_a_graph(k, dtype, path):
    a, b = matrix(333, k, dtype), matrix(k, 91, dtype)  # unaligned, so it needs scratch
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # the very first call of this layout
        out = matmul(a, b)
    for _ in range(2):
        a.normal_()
        graph.replay()
        assert_right(out, a, b)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("m", "n"), [(8, 1024), (100, 1024), (77, 1001), (4096, 128), (2048, 2048)]
)
def test_each_call_in_a_graph_waits_for_the_one_before(m, n, dtype):
    """They overlap and share scratch, and each reads the last result and overwrites its input."""
    start, weight = matrix(m, n, dtype), matrix(n, n, dtype) / n**0.5
    pair = [torch.empty_like(start), torch.empty_like(start)]

    def chain(after_each):
        pair[0].copy_(start)
        for step in range(6):
            matmul(pair[step % 2], weight, pair[1 - step % 2])
            after_each()

    chain(torch.cuda.synchronize)
    expected, graph = pair[0].clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        chain(lambda: None)
    for _ in range(20):
        graph.replay()
        assert torch.equal(pair[0], expected)


def test_graphs_own_their_scratch_until_they_are_gone():
    gc.collect()
    release_scratch()
    before = len(scratch._buffers)
    inputs = [(matrix(333, 777, "float16"), matrix(777, 91, "float16")) for _ in range(2)]
    graphs, outs = [torch.cuda.CUDAGraph() for _ in inputs], []
    for graph, (a, b) in zip(graphs, inputs, strict=True):
        with torch.cuda.graph(graph):
            outs.append([matmul(a, b) for _ in range(3)][-1])
    release_scratch()
    assert len(scratch._buffers) == before + 2
    streams = [torch.cuda.Stream() for _ in graphs]
    for _ in range(20):
        for graph, stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
    torch.cuda.synchronize()
    for out, (a, b) in zip(outs, inputs, strict=True):
        assert_right(out, a, b)
    del graph, graphs
    for _ in range(500):  # the driver lets go on a thread of its own
        release_scratch()
        if len(scratch._buffers) == before:
            break
        time.sleep(0.01)
    assert len(scratch._buffers) == before


@pytest.mark.parametrize(("m", "n", "k"), [(700, 1100, 900), (21, 136, 40000), (2048, 2048, 1024)])
def test_two_streams_at_once(m, n, k):
    inputs = [(matrix(m, k, "float32"), matrix(k, n, "float32")) for _ in range(2)]
    streams, outs = [torch.cuda.Stream() for _ in inputs], []
    torch.cuda.synchronize()
    for _ in range(20):
        for stream, (a, b) in zip(streams, inputs, strict=True):
            with torch.cuda.stream(stream):
                outs.append(matmul(a + 0, b))
    release_scratch()
    for index, out in enumerate(outs):
        assert_right(out, *inputs[index % 2])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("rows", [2, 130])
def test_cupy_arrays_on_their_stream_with_negative_strides(dtype, rows):
    cupy = pytest.importorskip("cupy")
    a, b = matrix(rows, 500, dtype), matrix(500, 260, dtype)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        left, right = cupy.asarray(a)[::-1], cupy.asarray(b)[:, ::-1]
        out = matmul(left, right)
        stream.begin_capture()
        matmul(left, right, out)
        graph = stream.end_capture()
        out.fill(0)
        graph.launch(stream)
        stream.synchronize()
    assert_right(torch.from_dlpack(out).flip(0, 1), a, b)


def test_mistakes_are_named():
    a = matrix(64, 128, "float16")
    left, right = a[:, :64], a[:, 64:]
    for arguments, words in [
        ((a, a), r"\(m, k\) and \(k, n\)"),
        ((a, a.T.float()), "convert all"),
        ((a.cpu(), a.T), "move it to a GPU"),
        ((left, left, left), "overlaps an input"),
        ((left, left, a), "pass one of that shape"),
    ]:
        with pytest.raises(InputError, match=words):
            matmul(*arguments)
    assert_right(matmul(left, left, right), left, left)  # interleaved, but not overlapping
