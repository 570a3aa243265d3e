"""The rules that reduce an ATen op with no translation to other ops: PyTorch's, and a few of our own.

Ours are for ops that PyTorch has no rule for, or a rule whose ops cannot be translated or fused.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from workbench.pytorch.aten import TRANSLATIONS

aten = torch.ops.aten


def decompositions() -> dict[Any, Any]:
    """Our rules, then those of `torch.export`, then PyTorch's others."""
    others = {op: rule for op, rule in decomposition_table.items() if isinstance(op, torch._ops.OpOverload)}
    ours = {getattr(aten, name).default: rule for name, rule in _RULES.items()}
    table = others | torch.export.default_decompositions().materialize() | ours
    kept = {op: rule for op, rule in table.items() if str(op.overloadpacket) not in TRANSLATIONS}
    # The older overloads take `unbiased` where the one that is translated takes `correction`.
    return kept | {op: table[op] for op in (aten.var_mean.default, aten.var_mean.dim)}


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _in_groups(x: Tensor, groups: int) -> Tensor:
    """With the channels split into groups. No axes are merged, so a channels-last `x` is not transposed."""
    return _widened(x.unflatten(1, (groups, -1)))


def _per_channel(parameter: Tensor, like: Tensor) -> Tensor:
    return _widened(parameter.view(like.shape[1], -1, *[1] * (like.ndim - 3)))


def _group_norm(x: Tensor, weight: Any, bias: Any, *sizes_and_eps: Any) -> tuple[Tensor, ...]:
    *_, groups, eps = sizes_and_eps
    grouped = _in_groups(x, groups)
    variance, mean = torch.var_mean(grouped, list(range(2, grouped.ndim)), correction=0, keepdim=True)
    rstd = torch.rsqrt(variance + eps)
    out = (grouped - mean) * rstd
    out = out if weight is None else out * _per_channel(weight, grouped)
    out = out if bias is None else out + _per_channel(bias, grouped)
    return out.to(x.dtype).flatten(1, 2), mean.flatten(1).to(x.dtype), rstd.flatten(1).to(x.dtype)


def _group_norm_backward(
    gradient: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *more: Any
) -> Any:
    *_, groups, wanted = more
    gradient, grouped = _in_groups(gradient, groups), _in_groups(x, groups)
    within, across = list(range(2, grouped.ndim)), [0, *range(3, grouped.ndim)]
    mean, rstd = (_widened(each[(..., *[None] * len(within))]) for each in (mean, rstd))
    normed = (grouped - mean) * rstd
    scaled = gradient if weight is None else gradient * _per_channel(weight, grouped)
    of_x = (scaled - scaled.mean(within, True) - normed * (scaled * normed).mean(within, True)) * rstd
    learned = x.dtype if weight is None else weight.dtype
    results = (
        of_x.to(x.dtype).flatten(1, 2),
        *(terms.sum(across).to(learned).flatten() for terms in (gradient * normed, gradient)),
    )
    return tuple(result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True))


def _shrink_backward(gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return torch.where(x.abs() <= threshold, 0, gradient)


def _rrelu(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Any:
    """Only in training are the slopes random."""
    return (
        NotImplemented
        if training
        else (torch.nn.functional.leaky_relu(x, (lower + upper) / 2), noise.clone())
    )


def _replication_pad_backward(gradient: Tensor, x: Tensor, widths: Sequence[Any]) -> Tensor:
    total = _widened(gradient)
    for axis, before in zip(reversed(range(x.ndim)), widths[::2], strict=False):
        sources = (torch.arange(total.shape[axis], device=x.device) - before).clamp(0, x.shape[axis] - 1)
        zeros = total.new_zeros(*total.shape[:axis], *x.shape[axis:])
        total = zeros.index_add(axis, sources, total)
    return total.to(x.dtype)


def _weight_norm_backward(
    gradient: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, ...]:
    direction = _widened(v) / norms
    others = [axis for axis in range(v.ndim) if axis != dim]
    of_g = (gradient * direction).sum(others, keepdim=True) if others else gradient * direction
    return ((gradient - direction * of_g) * (g / norms)).to(v.dtype), of_g.to(g.dtype)


def _trilinear(a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Tensor:
    """A sum of products of three tensors, each of which first gets new axes. `nn.Bilinear` uses it."""
    product: Any = 1
    for x, added in zip((a, b, c), axes, strict=False):
        product = (
            product
            * _widened(x)[tuple(None if k in added else slice(None) for k in range(x.ndim + len(added)))]
        )
    return product.sum(axes[3]).to(a.dtype)


def _distances(x: Tensor, y: Tensor, p: float, compute_mode: Any) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, dim=-1)


def _ignoring_nan(pick: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    return pick(torch.where(x.isnan(), y, x), torch.where(y.isnan(), x, y))


_RULES: dict[str, Callable[..., Any]] = {
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    **dict.fromkeys(("hardshrink_backward", "softshrink_backward"), _shrink_backward),
    "rrelu_with_noise_functional": _rrelu,
    **{f"replication_pad{rank}d_backward": _replication_pad_backward for rank in (1, 2, 3)},
    "_weight_norm_interface_backward": _weight_norm_backward,
    "_trilinear": _trilinear,
    "_cdist_forward": _distances,
    "fmax": partial(_ignoring_nan, torch.maximum),
    "fmin": partial(_ignoring_nan, torch.minimum),
}
