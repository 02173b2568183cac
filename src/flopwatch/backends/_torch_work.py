"""The FLOPs and bytes of PyTorch's operators. Importing this imports PyTorch.

Products, convolutions and attention are counted by PyTorch's FLOP counter, which also knows the
formulas that users have registered. The other operators get a fixed count for each element.
"""

# mypy: allow-untyped-calls

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import flop_counter
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from flopwatch.kernels.arrays import reach

# Each pattern matches whole names, without the `_` of in-place forms or the prefix `_foreach_`.
_KINDS = {
    "view": r"(new_)?empty(_like|_strided|_permuted)?|_unsafe_view|unsafe_split\w*|resize(_as)?|set"
    r"|record_stream|_local_scalar_dense|(is|sym|_assert|_has|_use)_\w+|_fused_sdp_choice|lift",
    "fill": r"fill|zero|(new_)?(zeros|ones|full)(_like)?|scalar_tensor|arange|linspace|eye"
    r"|rand(n|int)?(_like)?|random|normal|uniform|bernoulli|exponential",
    "copy": r"clone|_to_copy|copy|lift_fresh_copy|_?(chunk_)?(cat|stack)|repeat|flip|roll|tri[lu]"
    r"|constant_pad_nd|re(flec|plica)tion_pad\w+|(slice|select|diagonal)_(backward|scatter)"
    r"|pixel_(un)?shuffle|_?upsample_nearest\w+|im2col|embedding_dense_backward|_pin_memory",
    "gather": r"embedding|_embedding_bag(_forward_only)?|(_unsafe_)?index|index_select|gather"
    r"|take|masked_select|nll_loss(2d)?_(for|back)ward",
    "scatter": r"_?index_(put(_impl)?|copy|add)|scatter(_add|_reduce)?",
    "product": r"(add|b|badd|addb|_int_|_scaled_)?mm|_addmm_activation|(add)?mv|v?dot",
    "convolution": r"_?convolution(_backward)?",
    "attention": r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?(_backward)?"
    r"|_(flash|efficient)_attention_(for|back)ward",
    "reduction": r"(nan)?sum|mean|prod|a?max|a?min|aminmax|arg(max|min)|all|any|(std|var)(_mean)?"
    r"|(linalg_vector_)?norm|logsumexp|count_nonzero|cum(sum|prod)"
    r"|(mse|huber|smooth_l1)_loss(_backward)?|binary_cross_entropy\w*",
    "resampling": r"\w*(max|avg)_pool\w+|upsample_(\w*linear|bicubic)\dd(_backward)?",
    "recurrent": r"(mkldnn_rnn_layer|_cudnn_rnn)(_backward)?",
    "softmax": r"_(log_|safe_|masked_)?softmax(_backward(_data)?)?",
    "norm": r"(native_(layer|group|batch)|_fused_rms|cudnn_batch|batch)_norm(_backward)?"
    r"|_native_batch_norm_legit\w*|_batch_norm_(with|no)_update",
    "optimizer": r"_fused_(adamw?|sgd|adagrad)",
    "elementwise": r"(elu|glu|hard[a-z]+|leaky_relu|mish|softplus|log_sigmoid|_prelu_kernel)"
    r"(_(for|back)ward)?|native_dropout|floor_divide|complex|polar",
}
_FLOPS_PER_ELEMENT = {"softmax": 5, "norm": 5, "optimizer": 10}
_FLOPS_PER_ELEMENT |= dict.fromkeys(("elementwise", "reduction", "resampling"), 1)
_IGNORE_SELF = r"copy|nll_loss\w+|\w+_pool\w+_backward"  # they read little or nothing of it
_MAY_SHRINK = r"constant_pad_nd|_?upsample_(nearest\w*|\w*linear|bicubic)\dd"
_COUNTED_AS = {"_addmm_activation": "addmm", "_int_mm": "mm", "addbmm": "baddbmm"}


class OperatorWork(NamedTuple):
    kind: str
    """A key of `_KINDS`, or `custom` for an operator with a registered formula."""
    flops: float
    bytes: float
    """The least that it must read and write."""


def count_flops(call: Callable[[], Any]) -> tuple[float, list[str]]:
    """Make the call once. Return its arithmetic, and the operators that could not be counted.

    Compiled code runs eagerly meanwhile, so that its operators are seen.
    """
    # Dynamo would never again compile a function that it has met under a dispatch mode.
    with compiler_stance("force_eager"), _Counter() as counter:
        call()
    return counter.flops, sorted(counter.unknown)


def compiler_stance(stance: str) -> contextlib.AbstractContextManager[Any]:
    """`torch.compiler.set_stance`, which PyTorch has from 2.6."""
    return getattr(torch.compiler, "set_stance", contextlib.nullcontext)(stance)


class _Counter(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.flops = 0.0
        self.unknown: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):  # such as flex attention
            self.unknown.add(func.name())
            return func(*args, **kwargs)
        if is_composite(func, next((t.device.type for t in tensors_in(args)), "cpu")):
            with self:  # in inference mode, such operators arrive whole
                return func.decompose(*args, **kwargs)
        out = func(*args, **kwargs)
        if work := operator_work(func, args, kwargs, out):
            self.flops += work.flops
        else:
            self.unknown.add(func._schema.name)
        return out


def is_composite(func: Any, device_type: str) -> bool:
    """Does it only call other operators, as `linear` calls `addmm`?"""
    name, has = func.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    return (
        torch._C._dispatch_has_kernel(name)
        and has(name, "CompositeImplicitAutograd")
        and not has(name, "CUDA" if device_type == "cuda" else "CPU")
        and (func.namespace == "aten" or func.overloadpacket not in flop_counter.flop_registry)
    )


def kind_of(func: Any) -> str | None:
    """What sort of operator it is, or None if its work is unknown."""
    if func.namespace in {"prim", "profiler"}:
        return "view"
    if func.namespace != "aten":
        return "custom" if func.overloadpacket in flop_counter.flop_registry else None
    if func.is_view or torch.Tag.inplace_view in func.tags:
        return "view"
    name = _base_name(func)
    if listed := next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), None):
        return listed
    plain = getattr(torch.ops.aten, name, func.overloadpacket)  # not every form has the tag
    tagged = any(torch.Tag.pointwise in getattr(plain, form).tags for form in plain.overloads())
    return "elementwise" if tagged else None


def operator_work(
    func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any
) -> OperatorWork | None:
    """Count one call that has returned `out`. Only the tensors' shapes and strides are read."""
    if (kind := kind_of(func)) == "view":
        return OperatorWork(kind, 0, 0)
    tensors = tensors_in((args, kwargs, out))
    if not kind or any(t.layout != torch.strided or t.is_nested for t in tensors):
        return None
    names = (argument.name for argument in func._schema.arguments)
    named = dict(zip(names, args, strict=False)) | dict(kwargs)
    flops: float | None
    if kind == "custom":
        flops = flop_counter.flop_registry[func.overloadpacket](*args, **kwargs, out_val=out)
    elif kind == "product":
        flops = _product_flops(_base_name(func), tensors_in(args))
    elif kind == "convolution":
        output = named.get("grad_output", out)
        x, weight = named["input"].shape, named["weight"].shape
        once = flop_counter.conv_flop_count(x, weight, output.shape, named["transposed"])
        # PyTorch's formula for the gradient of the weights overlooks groups.
        flops = once * sum(named.get("output_mask", [True])[:2])
    elif kind == "recurrent":
        return _recurrent_work(_base_name(func), args, named)
    elif kind == "attention":
        flops = _attention_flops(_base_name(func), named)
    else:
        lists = args and isinstance(args[0], list | tuple)
        sizes = [t.numel() for t in (tensors_in(args[0]) if lists else tensors)]
        flops = _FLOPS_PER_ELEMENT.get(kind, 0) * (sum(sizes) if lists else max(sizes, default=0))
    return None if flops is None else OperatorWork(kind, flops, _bytes(func, kind, named, out))


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def bytes_of(tensors: Iterable[torch.Tensor]) -> int:
    """Total the tensors' bytes. A repeated tensor or a broadcast element counts once."""
    return sum(
        min(
            math.prod(size for size, step in zip(t.shape, t.stride(), strict=True) if step),
            reach(t.shape, t.stride())[1] + 1,
        )
        * t.itemsize
        for t in {id(t): t for t in tensors if t.numel()}.values()
    )


def _base_name(func: Any) -> str:
    name: str = func.overloadpacket.__name__
    return name if name.endswith("__") else name.removeprefix("_foreach_").removesuffix("_")


def _product_flops(name: str, operands: list[torch.Tensor]) -> float:
    added = int("add" in name)
    packet = getattr(torch.ops.aten, _COUNTED_AS.get(name, name))
    formula = flop_counter.flop_registry.get(packet)
    if name.endswith(("mv", "dot")):
        flops = 2 * operands[added].numel()
    else:
        assert formula
        flops = formula(*operands[: 4 if name == "_scaled_mm" else added + 2])
    return flops * (4 if operands[0].is_complex() else 1)


def _recurrent_work(name: str, args: Sequence[Any], named: Mapping[str, Any]) -> OperatorWork:
    """Count a recurrent layer, which applies each matrix to each token and reads it once."""
    x, weights = args[0], args[1] if "cudnn" in name else args[1:3]
    matrices = [weight for weight in weights if weight.ndim == 2]
    tokens = math.prod(x.shape[:-1])
    passes = 2 if name.endswith("backward") and named.get("output_mask", [True])[-1] else 1
    states = tokens * (named.get("proj_size") or named["hidden_size"]) * x.itemsize
    flops = passes * 2 * tokens * sum(matrix.numel() for matrix in matrices)
    return OperatorWork("recurrent", flops, passes * bytes_of([x, *matrices]) + states)


def _attention_flops(name: str, named: Mapping[str, Any]) -> float | None:
    q, k, v = (named[role].shape for role in ("query", "key", "value"))
    if not name.startswith("_scaled"):  # these have the sequence before the heads
        varied = ("cum_seq_q", "cu_seqlens_q", "seqused_k", "seqlen_k", "window_size")
        if any(named.get(key) is not None for key in varied) or named.get(
            "window_size_left"
        ) not in (None, -1):
            return None  # it attends to fewer keys than its shapes say
        q, k, v = ((shape[0], shape[2], shape[1], shape[3]) for shape in (q, k, v))
    k, v = ((*q[:2], *shape[2:]) for shape in (k, v))  # heads may share keys and values
    if name.endswith("backward"):
        flops = flop_counter.sdpa_backward_flop_count((*q[:3], v[3]), q, k, v)
    else:
        flops = flop_counter.sdpa_flop_count(q, k, v)
    if not flops or not (named.get("is_causal") or named.get("custom_mask_type")):
        return float(flops)
    triangle = min(q[2], k[2]) ** 2 / 2 / (q[2] * k[2])
    # The diagonal starts at the top left, except in the GPU's flash attention.
    from_the_end = named.get("custom_mask_type") == 2 or ("flash" in name and "cpu" not in name)
    return float(flops * (triangle if (q[2] <= k[2]) != from_the_end else 1 - triangle))


def _bytes(func: Any, kind: str, named: Mapping[str, Any], out: Any) -> int:
    schema, name = func._schema, _base_name(func)
    mutated = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    unread = {a.name for a in schema.arguments if a.is_out}
    if kind == "optimizer":
        mutated.remove("grads")
    written = bytes_of(tensors_in(([named.get(key) for key in mutated], out)))
    if kind == "fill":
        return written
    if re.fullmatch(_IGNORE_SELF, name) or (kind == "product" and named.get("beta") == 0):
        unread.add("self")
    read = tensors_in([value for key, value in named.items() if key not in unread])
    if name.endswith("convolution") and not named["transposed"]:
        # A filter that is narrower than its stride skips pixels.
        pairs = zip(named["weight"].shape[2:], named["stride"], strict=False)
        share = math.prod(min(1, size / stride) for size, stride in pairs)
        return int(share * bytes_of(read[:1])) + bytes_of(read[1:]) + written
    if (used := _elements_used(name, kind, named, out)) is not None:
        first = min(bytes_of(read[:1]), used * read[0].itemsize)
        return first + bytes_of(read[1:]) + written
    if kind == "scatter" and "self" in mutated:
        # `scatter` takes an element for each index, however large its source is.
        changed = named["index"] if name.startswith("scatter") else read[-1]
        size = changed.numel() * read[0].itemsize
        unused = max(0, bytes_of(tensors_in(named.get("src"))) - size)
        return bytes_of(read[1:]) - unused + min(size, written)
    return bytes_of(read) + written


def _elements_used(name: str, kind: str, named: Mapping[str, Any], out: Any) -> int | None:
    """How many elements an operator needs of its first tensor, if that may not be all."""
    if name.startswith("_embedding_bag"):
        return int(named["indices"].numel() * named["weight"].shape[1])
    if name in {"tril", "triu"} and not named.get("diagonal"):
        *batch, rows, columns = named["self"].shape
        side = min(rows, columns)
        return int(math.prod(batch) * side * (side + 1) // 2)
    picks = (kind == "gather" and "nll_loss" not in name) or re.fullmatch(_MAY_SHRINK, name)
    return sum(t.numel() for t in tensors_in(out)) if picks and out is not None else None
