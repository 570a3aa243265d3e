"""The ops of the Python API that are not plain pointwise ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench.api.fusion import Fusion
from workbench.api.tensor import Tensor, define_one
from workbench.api.values import (
    Operand,
    Scalar,
    Size,
    cast_value,
    define,
    expression,
    formula_of,
    fusion_if_any,
    plain,
    public_functions,
)
from workbench.arith import expr
from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.evaluate import fold
from workbench.arith.expr import ZERO, Expr, find, substitute
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.op import Position, Reduce, ReduceIndex, Reducer
from workbench.ops.arguments import checked_name, extent, sequence
from workbench.ops.compute import shallow
from workbench.ops.reductions import pairwise_hint, total_type

Axes = int | Sequence[int]
Over = Axes | Scalar | Sequence[Scalar] | None

_NUMBERS = itertools.count()  # of reduce axes, to tell apart those that look alike


def _reduction(
    reducer: str, x: Any, axes: Any, keep_dim: bool, dtype: Any, where: Any, name: str | None
) -> Any:
    if isinstance(x, Tensor) and where is None:
        dtype = None if dtype is None else parse_dtype(dtype).value
        return define_one(reducer, x, axes, name=name, keep_dim=keep_dim, dtype=dtype)
    if isinstance(x, Tensor) or keep_dim or name is not None:
        message = (
            f"{reducer} accepts where= only for a term inside wb.compute, "
            "and accepts keep_dim and name= only for a whole tensor."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    return _reduced(Reducer(reducer), x, axes, dtype, where)


def set(x: Tensor, *, name: str | None = None) -> Tensor:
    """Return a copy of a tensor. The copy can have its own memory type and schedule."""
    return define_one("set", x, name=name)


def cast(x: Operand, dtype: Any, *, name: str | None = None) -> Any:
    """Convert a tensor or a scalar to `dtype`. A Python number becomes a constant of that type."""
    return cast_value(x, dtype, name)


def broadcast(x: Tensor, is_new: Sequence[bool], *, name: str | None = None) -> Tensor:
    """Insert broadcast axes. `is_new` has a flag for each axis of the result, which is True for a new axis.

    >>> wb.broadcast(wb.Fusion().input("x", (8,)), [True, False]).shape
    (1, 8)
    """
    return define_one("broadcast", x, is_new, name=name)


def squeeze(x: Tensor, axes: Axes, squeeze_expanded: bool = False, *, name: str | None = None) -> Tensor:
    """Remove the broadcast axes that `axes` lists. To remove an expanded axis, set `squeeze_expanded`."""
    return define_one("squeeze", x, axes, name=name, squeeze_expanded=squeeze_expanded)


def expand(x: Tensor, shape: Sequence[Size], *, name: str | None = None) -> Tensor:
    """Expand broadcast axes to the sizes in `shape`, without storing more data. -1 keeps a size."""
    return define_one("expand", x, shape, name=name)


def sum(
    x: Operand,
    axes: Over = None,
    keep_dim: bool = False,
    dtype: Any = None,
    *,
    where: Any = None,
    name: str | None = None,
) -> Any:
    """Sum a tensor over some of its axes, or sum a term over reduce axes in a formula.

    Args:
        x: A tensor, or a term in the formula of `compute`.
        axes: For a tensor, the numbers of the axes, which default to all. For a term, the indices that
            `reduce_axis` returned.
        keep_dim: Whether the reduced axes stay in the result, as broadcast axes.
        dtype: The type to sum in. Integers and bools are summed as int64 by default.
        where: In a formula, a condition that selects the terms.
        name: The result's name.

    >>> wb.sum(wb.Fusion().input("x", (8, 64)), 1, name="total")
    total[iS2{8}, rS3{64}]
    """
    return _reduction("sum", x, axes, keep_dim, dtype, where, name)


def prod(
    x: Operand,
    axes: Over = None,
    keep_dim: bool = False,
    dtype: Any = None,
    *,
    where: Any = None,
    name: str | None = None,
) -> Any:
    """Multiply the elements along some axes. The arguments are as for `sum`."""
    return _reduction("prod", x, axes, keep_dim, dtype, where, name)


def max(
    x: Operand, axes: Over = None, keep_dim: bool = False, *, where: Any = None, name: str | None = None
) -> Any:
    """Take the maximum along some axes, with arguments as for `sum`. To compare two values, use `maximum`."""
    return _reduction("max", x, axes, keep_dim, None, where, name)


def min(
    x: Operand, axes: Over = None, keep_dim: bool = False, *, where: Any = None, name: str | None = None
) -> Any:
    """Take the minimum along some axes, with arguments as for `sum`. To compare two values, use `minimum`."""
    return _reduction("min", x, axes, keep_dim, None, where, name)


def mean(x: Tensor, axes: Axes | None = None, keep_dim: bool = False, *, name: str | None = None) -> Tensor:
    """Take the mean of a tensor along some axes. The arguments are as for `sum`."""
    return define_one("mean", x, axes, name=name, keep_dim=keep_dim)


def welford(x: Tensor, axes: Axes | None = None, *, names: Sequence[str] = ()) -> list[Tensor]:
    """Return the mean, the sum of squared deviations and the count along `axes`, as three sibling tensors."""
    return define("welford", x, axes, names=names)


def var_mean(
    x: Tensor,
    axes: Axes | None = None,
    correction: int = 1,
    keep_dim: bool = False,
    *,
    names: Sequence[str] = (),
) -> list[Tensor]:
    """Return the variance and the mean along `axes`, computed in one pass.

    The variance is divided by the number of elements minus `correction`.
    """
    return define("var_mean", x, axes, correction, names=names, keep_dim=keep_dim)


def fused_multiply_sum(x: Tensor, y: Tensor, axes: Axes, *, name: str | None = None) -> Tensor:
    """Compute `sum(x * y, axes)` as a single operation, with no tensor for the products."""
    return define_one("fused_multiply_sum", x, y, axes, name=name)


def matmul(x: Tensor, y: Tensor, *, name: str | None = None) -> Tensor:
    """Multiply matrices as `np.matmul` does. This adds broadcasts and a `fused_multiply_sum`."""
    return define_one("matmul", x, y, name=name)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, name: str | None = None) -> Tensor:
    """Compute `x @ weight.T + bias`."""
    return define_one("linear", x, weight, bias, name=name)


def softmax(x: Tensor, axis: int = -1, *, name: str | None = None) -> Tensor:
    """Compute the softmax of a tensor along one axis."""
    return define_one("softmax", x, axis, name=name)


def rms_norm(
    x: Tensor, weight: Tensor | None = None, eps: Operand = 1e-6, axes: Axes = -1, *, name: str | None = None
) -> Tensor:
    """Compute `x / sqrt(mean(x * x, axes) + eps) * weight`, in the type of `x`.

    `weight` has only the normalized axes.
    """
    return define_one("rms_norm", x, weight, eps, axes, name=name)


def reshape(x: Tensor, shape: Sequence[Size], *, name: str | None = None) -> Tensor:
    """Give a tensor another shape. One size may be -1, and is then computed from the others."""
    return define_one("reshape", x, shape, name=name)


def flatten(x: Tensor, start: int = 0, end: int = -1, *, name: str | None = None) -> Tensor:
    """Reshape the axes from `start` to `end`, inclusive, into a single axis."""
    return define_one("flatten", x, start, end, name=name)


def permute(x: Tensor, order: Sequence[int], *, name: str | None = None) -> Tensor:
    """Permute the axes, so that axis `k` of the result is axis `order[k]` of `x`."""
    return define_one("permute", x, order, name=name)


def transpose(x: Tensor, first: int = -2, second: int = -1, *, name: str | None = None) -> Tensor:
    """Swap two axes, which by default are the last two."""
    return define_one("transpose", x, first, second, name=name)


def pad(x: Tensor, widths: Sequence[Size], value: Operand = 0, *, name: str | None = None) -> Tensor:
    """Pad a tensor with `value`.

    As in nvFuser and PyTorch, `widths` starts with the amounts before and after the last axis, and continues
    with the axis before that.

    >>> wb.pad(wb.Fusion().input("x", (8, 64)), [1, 2]).shape
    (8, 67)
    """
    return define_one("pad", x, widths, value, name=name)


def slice(
    x: Tensor, starts: Sequence[Size], stops: Sequence[Size | None], *, name: str | None = None
) -> Tensor:
    """Take `start:stop` along each axis. Negative and out-of-range bounds follow Python's rules."""
    return define_one("slice", x, starts, stops, name=name)


def cat(tensors: Sequence[Tensor], axis: int = 0, *, name: str | None = None) -> Tensor:
    """Concatenate tensors along an axis."""
    return define_one("cat", tensors, axis, name=name)


def select(x: Tensor, axis: int, index: Size, *, name: str | None = None) -> Tensor:
    """Take the elements at `index` along an axis. The result does not have that axis."""
    return define_one("select", x, axis, index, name=name)


def index_select(x: Tensor, axis: int, index: Tensor, *, name: str | None = None) -> Tensor:
    """Take the positions along an axis that the 1-D tensor `index` lists, like `torch.index_select`.

    An index that is out of bounds makes the run fail.
    """
    return define_one("index_select", x, axis, index, name=name)


def gather(x: Tensor, axis: int, index: Tensor, *, name: str | None = None) -> Tensor:
    """Gather elements along an axis, like `torch.gather`. The result has the shape of `index`."""
    return define_one("gather", x, axis, index, name=name)


def take_along_axis(x: Tensor, index: Tensor, axis: int, *, name: str | None = None) -> Tensor:
    """Gather elements like `np.take_along_axis`, except that a negative index makes the run fail."""
    return define_one("take_along_axis", x, index, axis, name=name)


def compute(
    shape: Sequence[Size],
    formula: Callable[..., Operand],
    *,
    name: str | None = None,
    fusion: Fusion | None = None,
) -> Tensor:
    """Define a tensor by a formula over its indices, like `te.compute` or a Halide Func.

    Such a tensor is called a stage. It is a kernel of its own until you place it or inline it.

    Args:
        shape: The size of each axis.
        formula: A function that takes an index for each axis, and returns the element at those indices.
        name: The stage's name.
        fusion: The fusion to add it to. This is needed only if the formula reads no tensor.

    >>> f = wb.Fusion()
    >>> x = f.input("x", [4])
    >>> _ = f.output(wb.compute([3], lambda i: x[i] + x[i + 1]))
    >>> f.run([1, 2, 3, 4], backend="reference")
    [array([3., 5., 7.], dtype=float32)]
    """
    sizes = sequence(shape, "The shape of compute")
    value = formula_of("compute", formula, len(sizes))
    owner = fusion_if_any("compute", value, sizes) or fusion
    if not isinstance(owner, Fusion):
        message = "This formula reads no tensor, so its fusion is unknown. Pass the fusion"
        raise refusal(Kind.BAD_ARGUMENT, f"{message}: wb.compute(shape, formula, fusion=f).")
    if fusion is not None and fusion is not owner:
        raise refusal(Kind.OTHER_FUSION, "The formula of compute reads a different fusion than `fusion=`.")
    return define_one("compute", sizes, _renumbered(shallow(expression(value))), name=name, fusion=owner)


def reduce_axis(span: Any, name: str = "k") -> Scalar:
    """Return an index to reduce over in a formula, like `te.reduce_axis` or a Halide RVar.

    `span` is an extent, for a range that starts at 0, or a pair `(start, stop)`.

    >>> x, k = wb.Fusion().input("x", (8, 64)), wb.reduce_axis(64)
    >>> wb.compute([8], lambda i: wb.sum(x[i, k], k), name="total")
    total[iS2{8}, rS3{64}]
    """
    ends = plain(span if isinstance(span, tuple | list) else (0, span))
    if len(ends) != 2:
        raise refusal(Kind.BAD_ARGUMENT, f"reduce_axis needs an extent or (start, stop), not {shown(span)}.")
    if find(Position, *(end for end in ends if isinstance(end, Expr))):
        message = (
            f"The bounds of {name} cannot depend on an index. Use the widest range, and mask with where=."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    start, stop = (extent(end, f"Each end of {checked_name(name)}", None) for end in ends)
    length = stop if start == ZERO else fold("max", simplify(stop - start), ZERO)
    return Scalar(fusion_if_any("reduce_axis", span), ReduceIndex(name, start, length, next(_NUMBERS)))


def _reduced(reducer: Reducer, term: Any, axes: Any, dtype: Any, where: Any) -> Scalar:
    listed = list(axes) if isinstance(axes, list | tuple) else [axes]
    over = tuple(k._expr for k in listed if isinstance(k, Scalar) and isinstance(k._expr, ReduceIndex))
    if not over or len(over) < len(listed):
        message = f"{reducer} needs a tensor, or a term and axes from wb.reduce_axis: {reducer}(x[i, k], k)."
        raise refusal(Kind.BAD_ARGUMENT, message + pairwise_hint(reducer))
    value = shallow(expression(term))
    reduction = Reduce(reducer, expr.cast(value, total_type(reducer, value.dtype, dtype)), over)
    if where is not None:
        if (condition := shallow(expression(where))).dtype is not DType.BOOL:
            raise refusal(Kind.BAD_DTYPE, f"where= must be bool, not {condition.dtype}. Compare it with 0.")
        reduction = reduction.where(condition)
    return Scalar(fusion_if_any(reducer, term, listed, where), reduction, term, where)


def _renumbered(formula: Expr) -> Expr:
    """Its reduce axes numbered from 0, so that a step does not depend on what was built before it."""
    indices = find(ReduceIndex, formula)
    return substitute(formula, {index: replace(index, number=k) for k, index in enumerate(indices)})


def sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    dropout_p: Operand | None = None,
    is_causal: bool | Scalar = False,
    scale: Operand | None = None,
    seed: Operand | None = None,
    names: Sequence[str] = (),
) -> list[Tensor]:
    """Return scaled dot-product attention over the last two axes, and the log-sum-exp of each row.

    The operation forms a segment of its own.

    Args:
        query: The queries.
        key: The keys.
        value: The values.
        bias: A tensor that is added to the scores.
        mask: A bool tensor that is True where a key takes part.
        dropout_p: The probability of dropping an attention weight.
        is_causal: Whether to apply a causal mask.
        scale: The factor on the scores. The default is `1 / sqrt(query.shape[-1])`.
        seed: The seed of the dropout. Give each layer a different one.
        names: The names of the two results.
    """
    options: dict[str, Any] = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale, "seed": seed}
    return define("sdpa", query, key, value, names=names, bias=bias, mask=mask, **options)


def sdpa_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    *,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    dropout_p: Operand | None = None,
    is_causal: bool | Scalar = False,
    scale: Operand | None = None,
    seed: Operand | None = None,
    names: Sequence[str] = (),
) -> list[Tensor]:
    """Return the gradients of the query, the key and the value of an `sdpa`.

    `gradient` is the gradient of its output. Pass the two results of that `sdpa`, and the same options.
    """
    options: dict[str, Any] = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale, "seed": seed}
    tensors = gradient, query, key, value, output, logsumexp
    return define("sdpa_backward", *tensors, names=names, bias=bias, mask=mask, **options)


if not TYPE_CHECKING:  # type checkers cannot read a computed list
    __all__ = public_functions(globals())
