"""The count of PyTorch operators' work, against formulas."""

import pytest

torch = pytest.importorskip("torch")

from flopwatch.backends._torch_work import count_flops, operator_work  # noqa: E402

F, aten = torch.nn.functional, torch.ops.aten


def rand(*shape, grad=False):
    return torch.rand(shape, requires_grad=grad)


def backward_of(output):
    return lambda: output.backward(torch.ones_like(output))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("call", "flops"),
    [
        (lambda: F.linear(rand(2, 3, 5), rand(7, 5), rand(7)), 2 * 6 * 5 * 7),
        (lambda: torch.einsum("bij,bjk->bik", rand(2, 3, 5), rand(2, 5, 7)), 2 * 2 * 3 * 5 * 7),
        (lambda: rand(3, 7).addmm_(rand(3, 5), rand(5, 7)), 2 * 3 * 5 * 7),
        (lambda: rand(3, 5) @ rand(5), 2 * 3 * 5),
        (lambda: rand(5) @ rand(5), 2 * 5),
        (lambda: F.conv2d(rand(2, 4, 8, 8), rand(6, 2, 3, 3), groups=2), 2 * 2 * 36 * 6 * 2 * 9),
        (lambda: rand(3, 1) + rand(5), 15),
        (lambda: F.gelu(rand(3, 5)).abs_(), 30),
        (lambda: rand(3, 5).sum(1), 15),
        (lambda: rand(3, 5).softmax(1), 5 * 15),
        (lambda: F.layer_norm(rand(3, 5), [5]), 5 * 15),
        (lambda: torch._foreach_mul_([rand(3), rand(5)], 2.0), 8),
        (lambda: torch.cat([rand(3, 5).t().contiguous().half()] * 2)[1:].reshape(-1), 0),
        (lambda: F.embedding(torch.tensor([1, 2]), rand(9, 4))[0, 0].item(), 0),
    ],
)
def test_flops_follow_the_formulas(call, flops, mode):
    with mode():
        assert count_flops(call) == (flops, [])


@pytest.mark.parametrize(("causal", "share"), [(False, 1), (True, 0.5)])
def test_attention_forward_and_backward(causal, share):
    q, k, v = rand(2, 4, 16, 8, grad=True), rand(2, 2, 16, 8), rand(2, 2, 16, 8)
    flops = 4 * 2 * 4 * 16 * 16 * 8 * share

    def attend():
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)

    assert count_flops(attend) == (flops, [])
    assert count_flops(backward_of(attend())) == (2.5 * flops, [])


def test_the_backward_pass_of_a_grouped_convolution_is_twice_the_forward():
    output = F.conv2d(rand(2, 4, 8, 8, grad=True), rand(4, 1, 3, 3, grad=True), groups=4)
    assert count_flops(backward_of(output)) == (2 * (2 * output.numel() * 9), [])


def test_unknown_operators_are_named_and_the_call_is_made_once():
    calls, x = [], rand(4, 4)
    counted = count_flops(lambda: calls.append((x.sort(), x.to_sparse() @ x, x @ x)))
    assert counted == (128, ["aten::_to_sparse", "aten::mm", "aten::sort"])
    assert len(calls) == 1


def test_compiled_code_is_counted_and_is_still_compiled_afterwards():
    graphs = []
    compiled = torch.compile(lambda x: (x @ x).relu(), backend=lambda g, _: graphs.append(g) or g)
    assert count_flops(lambda: compiled(rand(4, 4))) == (128 + 16, [])
    compiled(rand(4, 4))
    assert len(graphs) == 1
    assert count_flops(lambda: compiled(rand(4, 4))) == (128 + 16, [])


def test_a_training_step_of_a_compiled_module_is_counted_whole():
    model = torch.compile(torch.nn.Linear(5, 7, bias=False), backend="aot_eager", fullgraph=True)

    def step():
        torch.autograd.grad(model(x), [x, model.weight], torch.ones(3, 7))

    x = rand(3, 5, grad=True)
    step()
    assert count_flops(step) == (3 * (2 * 3 * 5 * 7), [])


X, ROWS = rand(10, 4), torch.tensor([1, 2])


@pytest.mark.parametrize(
    ("func", "args", "moved"),
    [
        (aten.t.default, (X,), 0),
        (aten.mul.Tensor, (X, X), 2 * 160),
        (aten.add.Tensor, (X, rand(4).expand(10, 4)), 2 * 160 + 16),
        (aten.relu_.default, (X,), 2 * 160),
        (aten.copy_.default, (X, rand(10, 4)), 2 * 160),
        (aten.zeros_like.default, (X,), 160),
        (aten.embedding.default, (X, ROWS), 16 + 2 * 32),
        (aten.index_copy_.default, (X, 0, ROWS, rand(2, 4)), 16 + 2 * 32),
        (
            aten.convolution.default,
            (rand(1, 1, 4, 4), rand(1, 1, 1, 1), None, [2, 2], [0, 0], [1, 1], False, [0, 0], 1),
            16 + 4 + 16,
        ),
        (aten.scatter_.src, (X, 0, ROWS[None], rand(10, 4)), 16 + 2 * 8),
        (aten.constant_pad_nd.default, (X, [0, -3]), 2 * 40),
        (aten.tril.default, (X[:4],), 40 + 64),
        (aten.upsample_nearest1d.default, (X[None], [2]), 2 * 80),
        (aten._foreach_add_.List, ([X], [rand(10, 4)]), 3 * 160),
    ],
)
def test_bytes_are_what_must_be_read_and_written(func, args, moved):
    assert operator_work(func, args, {}, func(*args)).bytes == moved


def test_operands_that_are_not_read_are_not_counted():
    args = rand(10, 10), X, X.t()
    out = aten.addmm(*args, beta=0)
    assert operator_work(aten.addmm.default, args, {"beta": 0}, out).bytes == 2 * 160 + 400
    args = rand(1000, 4), ROWS, torch.tensor([0])
    bag = aten._embedding_bag.default
    assert operator_work(bag, args, {}, bag(*args)[0]).bytes == 32 + 16 + 8 + 16


@pytest.mark.parametrize(("window", "flops"), [(None, 4 * 2 * 16 * 16 * 8), (4, None)])
def test_attention_within_a_window_is_not_counted_as_if_it_were_whole(window, flops):
    q = rand(1, 16, 2, 8)
    args = q, q, q, None, None, 16, 16, 0.0, False, False
    work = operator_work(
        aten._flash_attention_forward.default, args, {"window_size_left": window}, q
    )
    assert (work and work.flops) == flops
