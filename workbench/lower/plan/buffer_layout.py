"""Lay out a buffer in shared memory or registers in its tensor's allocation order.

Such a buffer has a cell for each iteration of the loops that are inside its allocation. The order names
logical axes, so each loop is traced back to the axis that it steps along. For `t[8, 16]` in the order [1, 0]:

    split(1, 4)   loops (i, o, k)   cell (o * 4 + k) * 8 + i
    merge(0)      loops (j,)        cell j % 16 * 8 + j // 16

Whatever the transforms, two iterations never share a cell.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import assert_never

from workbench.analysis.dataflow import readers
from workbench.analysis.inlining.best_effort_replay import pairing
from workbench.arith.expr import Expr, Var
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split
from workbench.lower.plan.axis_space import Extents


@dataclass(frozen=True, slots=True)
class Dimension:
    """One dimension of a buffer: `index` runs below `extent`, and each step moves `stride` along an axis."""

    index: Expr
    extent: int
    stride: int = 1


Layout = list[Dimension]  # outermost first


def buffer_layout(
    tensor: Tensor, loops: Mapping[AxisId, Var], extents: Extents, transposed: Merge | None = None
) -> tuple[Layout, bool]:
    """The buffer's dimensions, and whether every loop follows an axis of the order.

    `loops` has the variable of each loop axis that the buffer spans, outermost first. The two axes of a
    `transposed` merge change places.
    """
    along = {axis: [Dimension(var, var.extent)] for axis, var in loops.items()}
    # A cache copies the order of its source. That says nothing of its tiles, so those follow its loops.
    order, is_exact = tensor.allocation, True
    if transposed:
        order = transposed.inner, transposed.outer
    elif order is None or not (tensor.domains.is_allocation_chosen or along.keys() <= set(order)):
        return [dimension for [dimension] in along.values()], True
    for transform in reversed(tensor.history(loops, since=(*tensor.logical, *order))):
        match transform:
            case Split(source, outer, inner):
                tiles = [replace(each, stride=each.stride * extents[inner]) for each in along.pop(outer, [])]
                along[source] = [*tiles, *along.pop(inner, [])]
            case Merge(outer, inner, merged):
                runs = _coalesced(along.pop(merged, []))
                along[outer], along[inner], is_box = _unmerged(runs, extents[inner], extents[merged])
                is_exact &= is_box or transform is transposed or _keeps_order(tensor, transform)
            case Resize(source, resized):
                along[source] = along.pop(resized, [])
            case Additional():
                pass  # it is in no order, so it goes outermost
            case _:
                assert_never(transform)
    foreign = [axis for axis in along if axis not in order and along[axis]]
    return [each for axis in (*foreign, *order) for each in along.get(axis, [])], is_exact and not foreign


def transposed_tile(state: State, tensor: Tensor) -> Merge | None:
    """The merge of a tile's two sides that a consumer makes the other way round, to copy it out in vectors.

    nvFuser lays such a tile out for its reader, unless it is written in vectors too or was given an order.
    """

    def is_vectorized(each: Tensor) -> bool:
        return any(axis.parallel is ParallelType.VECTORIZE for axis in each.domain(each.loop))

    if tensor.domains.is_allocation_chosen or is_vectorized(tensor):
        return None
    own = tensor.history(tensor.loop[tensor.inline_position :], since=tensor.logical)
    for consumer in filter(is_vectorized, (state[id_] for id_ in readers(state, tensor))):
        ours = pairing(state, tensor.id, consumer.id).following_consumer(consumer.loop).pairs
        merges = (made for made in consumer.transforms if isinstance(made, Merge))
        reversed_ = {(ours.get(merge.inner), ours.get(merge.outer)) for merge in merges}
        for merge in own:
            if isinstance(merge, Merge) and merge.inputs in reversed_:
                return merge
    return None


def _coalesced(dimensions: Layout) -> Layout:
    """Neighbours with no gap between them become one, as the two parts of a split do."""
    joined: Layout = []
    for inner in dimensions:
        if joined and (outer := joined[-1]).stride == inner.stride * inner.extent:
            index = outer.index * inner.extent + inner.index
            joined[-1] = Dimension(index, outer.extent * inner.extent, inner.stride)
        else:
            joined.append(inner)
    return joined


def _unmerged(dimensions: Layout, width: int, total: int) -> tuple[Layout, Layout, bool]:
    """Share the dimensions of a merged axis between its rows and its columns, of which there are `width`.

    The flag says whether they make a box. A run of 24 elements in rows of 16 does not, and stays as it is.
    """
    rows, columns, is_box = [], [], True
    for each in dimensions:
        span = each.stride * each.extent
        if each.stride % width == 0:
            rows.append(replace(each, stride=each.stride // width))
        elif width % each.stride == 0 and span > width and (span % width == 0 or span >= total):
            in_row = width // each.stride
            rows.append(Dimension(each.index // in_row, -(-each.extent // in_row)))
            columns.append(Dimension(each.index % in_row, in_row, each.stride))
        else:
            columns.append(each)
            is_box &= width % span == 0 or width == total
    return rows, columns, is_box


def _keeps_order(tensor: Tensor, merge: Merge) -> bool:
    """Whether the logical axes that go into a merge are next to each other in memory, in the same order."""
    sources = {axis: [axis] for axis in tensor.logical}
    for transform in tensor.history([merge.merged], since=tensor.logical):
        made_of = [axis for source in transform.inputs for axis in sources.get(source, [])]
        sources.update(dict.fromkeys(transform.outputs, made_of))
    order = [axis for axis in tensor.in_memory if not tensor.axes[axis].is_broadcast]
    places = [order.index(axis) for axis in dict.fromkeys(sources[merge.merged]) if axis in order]
    return all(after == before + 1 for before, after in pairwise(places))
