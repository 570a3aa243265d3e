"""Ops that make a tensor from nothing, change its shape, or index it."""

from __future__ import annotations

from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate, fold
from workbench.arith.expr import ONE, ZERO, Const, Expr, Symbol, as_int
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.values import not_understood
from workbench.frontend.nvfuser.cpp.library.ops import stored
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.library.overloads import entry, few
from workbench.frontend.nvfuser.table_entries import plain
from workbench.ir.python_syntax import TensorRef
from workbench.ir.transforms import Resize
from workbench.ir_text.rows import Size
from workbench.ops.arguments import array_axes, format_shape
from workbench.ops.reductions import count


def _concretised(c: Building, made: TensorRef) -> TensorRef:
    """nvFuser makes an axis a broadcast if, at the sizes of the call, an op leaves it one element."""
    c.require_sizes(*(size for size in c[made].shape if evaluate(size, c.examples) in (0, 1)))
    return made


@entry("ops.size", "Tensor.size")
def size_of(c: Building, arg: TensorRef, dim: int) -> Expr:
    return c[arg].shape[array_axes(c[arg], [dim], "take the size of")[0]]


@entry("ops.at")
def item_of(c: Building, arg: list[Expr], index: int) -> Expr:
    if not -len(arg) <= index < len(arg):
        raise refusal(Kind.BAD_ARGUMENT, f"A vector of {plural(len(arg), 'item')} has no item {index}.")
    return arg[index]


@entry("ops.full")
def full(c: Building, shape: list[Size], fill_value: Expr, dtype: DType) -> TensorRef:
    return _concretised(c, c.define("full", plain(shape), plain(stored(fill_value, dtype)), dtype.value))


@entry("ops.full")
def printed_full(c: Building, fill_value: Expr, shape: list[Size], dtype: DType) -> TensorRef:
    return full(c, shape, fill_value, dtype)


@entry("ops.iota")
def iota(
    c: Building, length: Size, start: Expr | None = None, step: Expr | None = None, dtype: DType = DType.INT64
) -> TensorRef:
    if length == ONE:  # which is a broadcast
        return full(c, [length], start or ZERO, dtype)
    first, stride = stored(start or ZERO, dtype), stored(step or ONE, dtype)
    return _concretised(c, c.define("iota", *plain([length, first, stride]), dtype.value))


@entry("ops.broadcast_in_dim")
def broadcast_in_dim(c: Building, arg: TensorRef, shape: list[Size], broadcast_dims: list[int]) -> TensorRef:
    """`broadcast_dims` are the places, in the result, of the operand's own axes."""
    kept = [axis + len(shape) * (axis < 0) for axis in broadcast_dims]
    if len(kept) != len(c[arg].visible) or kept != sorted(set(kept) & set(range(len(shape)))):
        message = (
            f"Cannot broadcast {c[arg].name} {format_shape(c[arg])} with broadcast_dims={broadcast_dims}. "
            "List one position for each of its axes, in increasing order, "
            f"among the {len(shape)} axes of the result."
        )
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[arg.id])
    is_new = [axis not in kept for axis in range(len(shape))]
    return c.define("expand", c.define("broadcast", arg, is_new) if any(is_new) else arg, plain(shape))


@entry("ops.squeeze")
def squeeze(c: Building, arg: TensorRef, dims: list[int], squeeze_expanded: bool = False) -> TensorRef:
    return c.define("squeeze", arg, dims, **({"squeeze_expanded": True} if squeeze_expanded else {}))


@entry("ops.squeeze")
def older_squeeze(c: Building, arg: TensorRef, original_shape: list[int], dims: list[int]) -> TensorRef:
    c.learn(arg, original_shape)
    return squeeze(c, arg, dims)


@entry("ops.reshape", "ops.view")
def reshape(c: Building, arg: TensorRef, new_shape: list[Size]) -> TensorRef:
    if all(isinstance(size, Const) and size.value >= 0 for size in new_shape):
        c.require_sizes(*c[arg].shape)
    return _concretised(c, c.define("reshape", arg, plain(new_shape)))


@entry("ops.reshape", "ops.view")
def older_reshape(c: Building, arg: TensorRef, original_shape: list[int], new_shape: list[int]) -> TensorRef:
    c.learn(arg, original_shape)
    c.require_sizes(*c[arg].shape)
    is_stated = plain(list(c[arg].shape)) == original_shape
    return c.define("reshape", arg, new_shape, **({} if is_stated else {"original": tuple(original_shape)}))


@entry("ops.pad")
def pad(c: Building, arg: TensorRef, pad_widths: list[Size], value: Expr | None = None) -> TensorRef:
    fill = [] if value is None else [plain(stored(value, c[arg].dtype))]
    return _concretised(c, c.define("pad", arg, plain(pad_widths), *fill))


@entry("ops.cat")
def cat(c: Building, tensors: list[TensorRef], dim: int = 0, manual_padding: bool = False) -> TensorRef:
    few(len(tensors))
    if manual_padding:
        tensors = _unpadded(c, tensors, dim)
    return _concretised(c, c.define("cat", tensors, dim))


def _unpadded(c: Building, parts: list[TensorRef], dim: int) -> list[TensorRef]:
    """What the parts of a cat were before the script padded each to its place."""
    sources, before = [], 0
    for part in (c[part] for part in parts):
        cut = part.definitions.get(part.logical[array_axes(part, [dim], "join along")[0]])
        if (
            not isinstance(cut, Resize)
            or len(part.transforms) > 1
            or evaluate(cut.left, c.examples) != before
        ):
            raise not_understood(
                "cat with manual_padding is modelled only when the pads place the inputs next to each "
                "other, with no gap or overlap."
            )
        sources.append(TensorRef(part.producers[0]))
        before += evaluate(part.axes[cut.source].size, c.examples) or 0
    if any(evaluate(c[part].shape[dim], c.examples) != before for part in parts):
        raise not_understood(
            "cat with manual_padding needs each input to be padded to the full length of the result."
        )
    return sources


@entry("ops.slice")
def slice_(
    c: Building,
    arg: TensorRef,
    start_indices: list[Size],
    end_indices: list[Size],
    strides: list[int] | None = None,
    manual_normalization: bool = False,
) -> TensorRef:
    if strides is not None and (len(strides) != len(start_indices) or min(strides, default=1) < 1):
        raise refusal(
            Kind.BAD_ARGUMENT, f"A slice needs a stride of at least 1 for each axis, not {strides}."
        )
    for size, end in zip(c[arg].shape, end_indices, strict=False):
        if isinstance(size, Symbol) and (known := as_int(end)) is not None and 0 < known < 2**31 - 1:
            c.slice_ends[size.name] = max(c.slice_ends.get(size.name, 0), known)
    result = _concretised(c, c.define("slice", arg, plain(start_indices), plain(end_indices)))
    for axis, stride in enumerate(strides or ()):
        if stride > 1:
            c.assume(
                "nvFuser rejects a slice with a stride other than 1. "
                "The workbench reads it as an index_select."
            )
            length = Size(fold("ceildiv", c[result].shape[axis], Const(stride)))
            result = c.define("index_select", result, axis, iota(c, length, ZERO, Const(stride)))
    return result


@entry("ops.index_select")
def index_select(c: Building, arg: TensorRef, index: TensorRef, dim: int) -> TensorRef:
    rows = index if c[index].visible else c.define("broadcast", index, [True] * len(c[arg].visible))
    return c.define("index_select", arg, dim, rows)


@entry("ops.embedding_fwd")
def embedding(
    c: Building,
    arg: TensorRef,
    weight: TensorRef,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: Any = None,
    scale_grad_by_freq: Any = None,
    sparse: Any = None,
) -> TensorRef:
    """The rows of `weight` that `arg` lists. But for `max_norm`, the options bear only on gradients."""
    if max_norm is not None:
        raise not_understood(
            "embedding_fwd with max_norm, which rescales its weight in place, is not modelled."
        )
    shape = c[arg].shape
    if len(shape) == 1:
        return c.define("index_select", weight, 0, arg)
    listed = c.define("reshape", arg, [plain(count(c[arg], range(len(shape))))])
    return c.define(
        "reshape", c.define("index_select", weight, 0, listed), plain([*shape, *c[weight].shape[1:]])
    )


@entry("ops.triu")
def triu(c: Building, arg: TensorRef, diagonal: int = 0) -> TensorRef:
    rows, columns = (Size(c[arg].shape[at]) for at in array_axes(c[arg], [-2, -1], "take the triangle over"))
    first_kept = c.define("broadcast", iota(c, rows, Const(diagonal)), [False, True])
    return c.define("where", c.define("le", first_kept, iota(c, columns)), arg, False)
