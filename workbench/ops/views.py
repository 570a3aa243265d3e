"""Ops that add, remove, stretch, reorder, trim, pad or join axes.

The logical domain of a permute, a pad or a slice is a transform of its root domain.

>>> x = wb.Fusion().input("x", (4, 6))
>>> wb.pad(wb.transpose(x), [1, 2]).shape, wb.cat([x, x]).shape
((6, 7), (8, 6))
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.arith.evaluate import fold, fold_all
from workbench.arith.expr import ONE, ZERO, Const, Expr, all_of, as_int, call
from workbench.arith.printer import format_extent
from workbench.diagnostics import Kind, plural, refusal, shown
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Load, Mapped, OpKind, Position
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import array_axes, extent, format_shape, mismatch, sequence, with_shape
from workbench.ops.builder import Builder, aligned, array_domain, joined_axis, new_axis, operator

_Widths = tuple[Expr, Expr]
_UNCHANGED: _Widths = ZERO, ZERO
_LONGEST_CHAIN = 16


@operator
def broadcast(b: Builder, x: Tensor, is_new: Any) -> Tensor:
    flags = sequence(is_new, "The flags of broadcast")
    if not all(isinstance(flag, bool | np.bool_) for flag in flags):
        message = f"broadcast needs True for each new axis and False for each old one, not {shown(flags)}."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[b.tensor(x).id])
    kept = [position for position, flag in enumerate(flags) if not flag]
    if len(kept) != len(b.tensor(x).visible):
        needed = f"it needs one False for each of its {plural(len(x.visible), 'axis', 'axes')}"
        raise mismatch("broadcast", x, f" by {shown(flags)}: {needed}, and there are {len(kept)}")
    if len(kept) == len(flags):
        return x
    old, load = iter(array_domain(x)), Load(x.id, tuple(map(Mapped, kept)), x.dtype)
    root = [new_axis(ONE, AxisKind.BROADCAST) if flag else next(old) for flag in flags]
    return b.add(b.op(OpKind.BROADCAST, "broadcast", load, is_new=tuple(map(bool, flags))), root)


@operator
def squeeze(b: Builder, x: Tensor, axes: Any, squeeze_expanded: bool = False) -> Tensor:
    removed = array_axes(b.tensor(x), axes, "squeeze")
    root, indices = [], []
    for position, axis in enumerate(array_domain(x)):
        if position not in removed:
            root.append(axis)
        elif not axis.is_broadcast or (axis.expanded and not squeeze_expanded):
            message = (
                f"Cannot squeeze axis {position} of {with_shape(x)}: "
                "only a broadcast of size 1 can be removed. Reduce or slice it instead."
            )
            raise refusal(Kind.NOT_A_BROADCAST, message, tensors=[x.id], axes=[axis.id])
        indices.append(ZERO if position in removed else Mapped(len(root) - 1))
    kind = OpKind.SQUEEZE if removed else OpKind.SET
    return b.add(b.op(kind, kind.value, Load(x.id, tuple(indices), x.dtype), axes=removed), root)


@operator
def expand(b: Builder, x: Tensor, shape: Any) -> Tensor:
    """A size of -1 leaves its axis alone. Missing axes are added on the left."""
    sizes, root = b.sizes(shape, least=-1), []
    if (added := len(sizes) - len(b.tensor(x).visible)) < 0:
        raise mismatch("expand", x, " to fewer axes. Give a size, or -1, for each axis")
    source = broadcast(b, x, [position < added for position in range(len(sizes))])
    for position, (axis, size) in enumerate(zip(array_domain(source), sizes, strict=True)):
        if size in (Const(-1), axis.size):
            root.append(axis)
        elif axis.is_broadcast and not axis.expanded:
            root.append(new_axis(ONE, AxisKind.BROADCAST, expanded=size))
        elif isinstance(size, Const) and isinstance(axis.size, Const):
            message = (
                f"Cannot expand axis {position} of {with_shape(x)} to {format_extent(size)}: only a "
                "broadcast of size 1 can be expanded. Give the axis's current size, or -1."
            )
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id], axes=[axis.id])
        else:
            root.append(new_axis(ONE, axis.kind, expanded=size) if axis.expanded else new_axis(size))
    return b.add(b.op(OpKind.EXPAND, "expand", aligned(source), shape=sizes), root)


@operator
def permute(b: Builder, x: Tensor, order: Any) -> Tensor:
    axes = array_axes(b.tensor(x), order, "permute")
    if len(axes) != len(x.visible):
        raise mismatch("permute", x, f" by {list(axes)}: list each of its axes once")
    editor = b.editor(array_domain(x))
    root = list(editor.axes)
    return b.add_view(b.op(OpKind.SET, "permute", aligned(x), order=axes), editor, [root[k] for k in axes])


@operator
def transpose(b: Builder, x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    [i], [j] = (array_axes(b.tensor(x), [axis], "transpose") for axis in (first, second))
    return permute(b, x, [{i: j, j: i}.get(axis, axis) for axis in range(len(x.visible))])


def _resized(b: Builder, x: Tensor, changes: Sequence[_Widths]) -> tuple[DomainEditor, list[AxisId]]:
    """The logical domain of a copy of `x` in which each axis grows by (left, right)."""
    editor, logical = b.editor(array_domain(x)), list[AxisId]()
    for axis, change in zip(list(editor.axes), changes, strict=True):
        logical.append(axis if change == _UNCHANGED else editor.resize(axis, *change))
        if (as_int(editor.axes[logical[-1]].extent) or 0) < 0:
            raise mismatch(b.calling, x, f": axis {len(logical) - 1} would have a negative size")
    return editor, logical


@operator
def pad(b: Builder, x: Tensor, widths: Any, value: Any = 0) -> Tensor:
    """The widths start at the last axis. Negative ones trim."""
    amounts = [extent(width, "Each width of pad", None) for width in sequence(widths, "The widths of pad")]
    rank = len(b.tensor(x).visible)
    if len(amounts) % 2 or len(amounts) > 2 * rank:
        advice = "give a pair for the last axis, then for the one before it, and so on"
        raise mismatch("pad", x, f" with {plural(len(amounts), 'width')}: {advice}")
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    changes = [_UNCHANGED] * (rank - len(pairs)) + pairs[::-1]
    editor, logical = _resized(b, x, changes)
    if not (padded := [axis for axis, change in enumerate(changes) if change != _UNCHANGED]):
        return b.copy(x)
    inside = all_of(test for axis in padded for test in (Position(axis) >= 0, Position(axis) < x.shape[axis]))
    fill = b.stored(value, x.dtype)
    op = b.op(OpKind.PAD, "pad", call("where", inside, aligned(x), fill), widths=tuple(amounts), value=fill)
    return b.add_view(op, editor, logical)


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
        raise mismatch("slice", x, ": give one start and one stop for each axis")
    changes = []
    for size, first, last in zip(x.shape, starts, stops, strict=True):
        start, stop = _bound(first, size, ZERO), _bound(last, size, size)
        stop = stop if start == ZERO or stop == size else fold("max", start, stop)
        changes.append((fold("sub", ZERO, start), ZERO if stop == size else fold("sub", stop, size)))
    editor, logical = _resized(b, x, changes)
    for axis, change, size, first, last in zip(logical, changes, x.shape, starts, stops, strict=True):
        if change != _UNCHANGED and (length := _symbolic_length(size, first, last)):
            editor.update(axis, extent=length)
    op = b.op(OpKind.SLICE, "slice", aligned(x), starts=starts, stops=stops)
    return b.add_view(op, editor, logical) if editor.transforms else b.copy(x)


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
                f"({part.dtype} {format_shape(part)}): they need the same dtype and the same number of axes."
            )
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[first.id, part.id])
    if len(parts) == 1:
        return b.copy(first)
    sizes, inner = [part.shape[along] for part in parts], [0, 0] * (rank - 1 - along)
    padded = [
        pad(b, part, [*inner, fold_all("add", sizes[:k]), fold_all("add", sizes[k + 1 :])])
        for k, part in enumerate(parts)
    ]

    def picked(start: int, stop: int) -> Expr:
        """A few parts are tried in turn. Many are halved, so that the formula stays shallow."""
        if stop - start == 1:
            return aligned(padded[start])
        cut = start + 1 if stop - start <= _LONGEST_CHAIN else (start + stop) // 2
        is_before = Position(along) < fold_all("add", sizes[:cut])
        return call("where", is_before, picked(start, cut), picked(cut, stop))

    root = [joined_axis(b, padded, position, parts) for position in range(rank)]
    return b.add(b.op(OpKind.CAT, "cat", picked(0, len(parts)), axis=along), root)
