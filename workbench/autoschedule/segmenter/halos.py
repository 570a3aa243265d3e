"""Reads of a small neighbourhood: a tile of the reader then needs a slightly larger tile of the producer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from workbench.arith.expr import Call, Expr, walk
from workbench.arith.simplify import linear
from workbench.autoschedule.segmenter.iteration_space import Dim, Dims
from workbench.ir.op import Mapped, Position, TensorId
from workbench.ir.tensor import Tensor

_WIDEST_HALO = 8


def halo(
    tensor: Tensor, readers: Sequence[Tensor], dims_of: Mapping[TensorId, Dims]
) -> tuple[Dims, frozenset[Dim]] | None:
    """The tensor's dimensions, and those along which its readers need neighbours. None if it is not so."""
    found: list[list[tuple[Dim | None, int]]] = [[] for _ in tensor.visible]
    for reader in readers:
        assert reader.op
        if reader.op.reducer or reader.root != reader.logical:
            return None
        for load in (load for load in reader.op.loads if load.tensor == tensor.id):
            for seen, index in zip(found, load.indices, strict=True):
                if (shift := _shift(index)) is None:
                    return None
                seen.append((dims_of[reader.id][shift[0]], shift[1]))
    dims = tuple(seen[0][0] for seen in found)
    widths = [max(offset for _, offset in seen) - min(offset for _, offset in seen) for seen in found]
    is_regular = len(set(dims) - {None}) == len(dims) and all(len(dict(seen)) == 1 for seen in found)
    if not is_regular or max(widths, default=0) > _WIDEST_HALO:
        return None
    return dims, frozenset(dim for dim, width in zip(dims, widths, strict=True) if width and dim is not None)


def _shift(index: Expr) -> tuple[int, int] | None:
    """The axis and the constant of `position + constant`, clamped or not."""
    while isinstance(index, Call) and index.function in ("min", "max"):
        moving = [arg for arg in index.args if any(isinstance(x, Position | Mapped) for x in walk(arg))]
        if len(moving) != 1:
            return None
        [index] = moving
    form = linear(index)
    match list(form.terms.items()):
        case [(Position(axis) | Mapped(axis), 1)]:
            return axis, form.constant
    return None
