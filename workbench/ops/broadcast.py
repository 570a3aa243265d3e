"""Ops that add, remove or stretch broadcast axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.arith.expr import ONE, ZERO, Const
from workbench.arith.printer import format_extent
from workbench.diagnostics import Kind, plural, refusal, shown
from workbench.ir.domain import AxisKind
from workbench.ir.op import Load, Mapped, OpKind
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import array_axes, extent, format_shape, sequence
from workbench.ops.builder import Builder, aligned, array_domain, clone, operator


@operator
def broadcast(b: Builder, x: Tensor, is_new: Any) -> Tensor:
    flags = sequence(is_new, "The flags of broadcast")
    if not all(isinstance(flag, bool | np.bool_) for flag in flags):
        message = f"broadcast needs True for each new axis and False for each old one, not {shown(flags)}."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[b.tensor(x).id])
    kept = [position for position, flag in enumerate(flags) if not flag]
    if len(kept) != len(b.tensor(x).visible):
        message = (
            f"Cannot broadcast {x.name} {format_shape(x)} by {shown(flags)}: it needs one False for each "
            f"of its {plural(len(x.visible), 'axis', 'axes')}, and there are {len(kept)}."
        )
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id])
    if len(kept) == len(flags):
        return x
    editor, old = b.editor(), iter(array_domain(x))
    root = [editor.new(ONE, AxisKind.BROADCAST) if flag else clone(editor, next(old)) for flag in flags]
    load = Load(x.id, tuple(map(Mapped, kept)), x.dtype)
    return b.add(OpKind.BROADCAST, "broadcast", load, editor, root, is_new=tuple(map(bool, flags)))


@operator
def squeeze(b: Builder, x: Tensor, axes: Any, squeeze_expanded: bool = False) -> Tensor:
    removed = array_axes(b.tensor(x), axes, "squeeze")
    editor, root, indices = b.editor(), [], []
    for position, axis in enumerate(array_domain(x)):
        if position not in removed:
            root.append(clone(editor, axis))
        elif not axis.is_broadcast or (axis.expanded and not squeeze_expanded):
            message = (
                f"Cannot squeeze axis {position} of {x.name} {format_shape(x)}: "
                "only a broadcast of size 1 can be removed. Reduce or slice it instead."
            )
            raise refusal(Kind.NOT_A_BROADCAST, message, tensors=[x.id], axes=[axis.id])
        indices.append(ZERO if position in removed else Mapped(len(root) - 1))
    kind = OpKind.SQUEEZE if removed else OpKind.SET
    return b.add(kind, kind.value, Load(x.id, tuple(indices), x.dtype), editor, root, axes=removed)


@operator
def expand(b: Builder, x: Tensor, shape: Any) -> Tensor:
    """A size of -1 leaves its axis alone. Missing axes are added on the left."""
    sizes = [extent(size, "Each size of expand", least=-1) for size in sequence(shape, "The shape of expand")]
    added = len(sizes) - len(b.tensor(x).visible)
    if added < 0:
        message = f"Cannot expand {x.name} {format_shape(x)} to fewer axes. Give each a size, or -1."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id])
    source = broadcast(b, x, [position < added for position in range(len(sizes))])
    editor, root = b.editor(), []
    for position, (axis, size) in enumerate(zip(array_domain(source), sizes, strict=True)):
        if size in (Const(-1), axis.size):
            root.append(clone(editor, axis))
        elif axis.is_broadcast and not axis.expanded:
            root.append(editor.new(ONE, AxisKind.BROADCAST, expanded=size))
        elif isinstance(size, Const) and isinstance(axis.size, Const):
            message = (
                f"Cannot expand axis {position} of {x.name} {format_shape(x)} to {format_extent(size)}: "
                "only a broadcast of size 1 can grow. Give its own size, or -1."
            )
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id], axes=[axis.id])
        else:
            root.append(editor.new(ONE, axis.kind, expanded=size) if axis.expanded else editor.new(size))
    return b.add(OpKind.EXPAND, "expand", aligned(source), editor, root, shape=tuple(sizes))
