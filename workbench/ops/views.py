"""Ops that reorder, trim, pad or join axes. The logical domain is a transform of the root."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, ZERO, Const, Expr, all_of, as_int, call
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.domain import AxisId
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import OpKind, Position
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import array_axes, extent, format_shape, sequence
from workbench.ops.builder import Builder, aligned, array_domain, clone, operator
from workbench.ops.pointwise import joined_axis, scalar, set_

_LONGEST_CHAIN = 16


@operator
def permute(b: Builder, x: Tensor, order: Any) -> Tensor:
    axes = array_axes(b.tensor(x), order, "permute")
    if len(axes) != len(x.visible):
        message = f"Cannot permute {x.name} {format_shape(x)} by {list(axes)}: list each of its axes once."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id])
    editor = b.editor()
    root = [clone(editor, axis) for axis in array_domain(x)]
    return b.add(OpKind.SET, "permute", aligned(x), editor, root, [root[axis] for axis in axes], order=axes)


@operator
def transpose(b: Builder, x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    [i], [j] = (array_axes(b.tensor(x), [axis], "transpose") for axis in (first, second))
    return permute(b, x, [{i: j, j: i}.get(axis, axis) for axis in range(len(x.visible))])


def _resized(
    b: Builder, x: Tensor, changes: Sequence[tuple[Expr, Expr]]
) -> tuple[DomainEditor, list[AxisId], list[AxisId]]:
    """The root and logical domains of `x` with each axis grown by (left, right)."""
    editor = b.editor()
    root = [clone(editor, axis) for axis in array_domain(x)]
    logical = [
        axis if change == (ZERO, ZERO) else editor.resize(axis, *change)
        for axis, change in zip(root, changes, strict=True)
    ]
    for position, axis in enumerate(logical):
        if (as_int(editor.axes[axis].extent) or 0) < 0:
            message = (
                f"Cannot {b.calling} {x.name} {format_shape(x)}: axis {position} would have a negative size."
            )
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id])
    return editor, root, logical


@operator
def pad(b: Builder, x: Tensor, widths: Any, value: Any = 0) -> Tensor:
    """The widths start at the last axis. Negative ones trim."""
    amounts = [extent(width, "Each width of pad", None) for width in sequence(widths, "The widths of pad")]
    rank = len(b.tensor(x).visible)
    if len(amounts) % 2 or len(amounts) > 2 * rank:
        message = (
            f"Cannot pad {x.name} {format_shape(x)} with {plural(len(amounts), 'width')}: "
            "give a pair for the last axis, then for the one before it, and so on."
        )
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id])
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    editor, root, logical = _resized(b, x, [(ZERO, ZERO)] * (rank - len(pairs)) + pairs[::-1])
    if root == logical:
        return set_(b, x)
    padded = [axis for axis in range(rank) if root[axis] != logical[axis]]
    inside = all_of(test for axis in padded for test in (Position(axis) >= 0, Position(axis) < x.shape[axis]))
    fill = b.stored(scalar(b, value), x.dtype)
    body = call("where", inside, aligned(x), fill)
    return b.add(OpKind.PAD, "pad", body, editor, root, logical, widths=tuple(amounts), value=fill)


def _bound(given: Any, size: Expr, default: Expr) -> Expr:
    """An end of a slice by Python's rules: from the back if negative, and never beyond the axis."""
    if given is None:
        return default
    end = extent(given, "Each bound of slice", None)
    if end in (ZERO, size):
        return end
    known = as_int(end)
    if known is None:  # it may turn out to be of either sign
        end = end + size * fold("min", fold("max", -end, ZERO), ONE)
    elif known < 0:
        return fold("max", fold("add", size, end), ZERO)
    return fold("min", size, end if known else fold("max", end, ZERO))


def _symbolic_length(size: Expr, first: Any, last: Any) -> Expr | None:
    """A slice's length with the size named only once, so that slices of slices stay short."""
    start, stop = (bound.value if isinstance(bound, Const) else bound for bound in (first or 0, last))
    if isinstance(size, Const) or not isinstance(start, int) or not isinstance(stop, int | None):
        return None
    if start < 0 and stop is not None and stop >= 0:
        return None
    length = fold("min", size, Const(-start)) if start < 0 else size
    length = fold("min", length, Const(stop)) if stop is not None and stop >= 0 else length
    dropped = max(start, 0) - min(stop or 0, 0)
    return fold("max", length - dropped, ZERO) if dropped else length


@operator
def slice_(b: Builder, x: Tensor, starts: Any, stops: Any) -> Tensor:
    starts, stops = sequence(starts, "The starts of slice"), sequence(stops, "The stops of slice")
    if not len(starts) == len(stops) == len(b.tensor(x).visible):
        message = f"Cannot slice {x.name} {format_shape(x)}: give one start and one stop for each axis."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id])
    changes = []
    for size, first, last in zip(x.shape, starts, stops, strict=True):
        start, stop = _bound(first, size, ZERO), _bound(last, size, size)
        stop = stop if start == ZERO or stop == size else fold("max", start, stop)
        changes.append((fold("sub", ZERO, start), ZERO if stop == size else fold("sub", stop, size)))
    editor, root, logical = _resized(b, x, changes)
    for axis, size, first, last in zip(logical, x.shape, starts, stops, strict=True):
        if axis not in root and (length := _symbolic_length(size, first, last)):
            editor.update(axis, extent=length)
    if root == logical:
        return set_(b, x)
    return b.add(OpKind.SLICE, "slice", aligned(x), editor, root, logical, starts=starts, stops=stops)


@operator
def cat(b: Builder, tensors: Any, axis: int = 0) -> Tensor:
    """Each part is padded to the whole length, and the result picks among them."""
    parts = [b.tensor(part) for part in sequence(tensors, "The tensors of cat")]
    if not parts:
        raise refusal(Kind.BAD_ARGUMENT, "cat needs at least one tensor.")
    first, rank = parts[0], len(parts[0].visible)
    [along] = array_axes(first, [axis], "join along")
    for part in parts:
        if (part.dtype, len(part.visible)) != (first.dtype, rank):
            message = (
                f"Cannot cat {first.name} ({first.dtype} {format_shape(first)}) and {part.name} "
                f"({part.dtype} {format_shape(part)}): they need one dtype and one number of axes."
            )
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[first.id, part.id])
    if len(parts) == 1:
        return set_(b, first)
    sizes = [part.shape[along] for part in parts]
    padded = [
        pad(b, part, [0, 0] * (rank - 1 - along) + [_total(sizes[:k]), _total(sizes[k + 1 :])])
        for k, part in enumerate(parts)
    ]

    def picked(start: int, stop: int) -> Expr:
        """A few parts are tried in turn. Many are halved, so that the formula stays shallow."""
        if stop - start == 1:
            return aligned(padded[start])
        cut = start + 1 if stop - start <= _LONGEST_CHAIN else (start + stop) // 2
        return call("where", Position(along) < _total(sizes[:cut]), picked(start, cut), picked(cut, stop))

    editor = b.editor()
    root = [joined_axis(b, editor, padded, position, parts) for position in range(rank)]
    return b.add(OpKind.CAT, "cat", picked(0, len(parts)), editor, root, axis=along)


def _total(sizes: Sequence[Expr]) -> Expr:
    return reduce(lambda a, c: fold("add", a, c), sizes) if sizes else ZERO
