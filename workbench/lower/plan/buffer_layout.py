"""Lay out a buffer in shared memory or registers in its tensor's allocation order.

Such a buffer has a cell for each iteration of the loops that are inside its allocation. The order names
logical axes, so each loop is traced back to the axis that it steps along. For `t[8, 16]` in the order [1, 0]:

    split(1, 4)   loops (i, o, k)   cell (o * 4 + k) * 8 + i
    merge(0)      loops (j,)        cell j % 16 * 8 + j // 16

An allocation domain that has splits, merges, resizes or swizzles of its own gives a dimension for each of
its axes instead. Whatever the transforms, two iterations never share a cell.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, assert_never

import numpy as np

from workbench.analysis.dataflow import readers
from workbench.analysis.inlining.best_effort_replay import pairing
from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import TRUE, ZERO, Expr, Var, all_of, conjuncts, substitute
from workbench.arith.prover import variables_of, volume
from workbench.arith.simplify import simplify
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle
from workbench.lower.plan.axis_space import Extents
from workbench.lower.plan.stage import Stage

_MOST_CELLS = 1 << 20  # several times any shared memory; each is tried, to prove that no two are the same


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
    if tensor.domains.is_allocation_transformed and not along.keys() <= set(order or ()):
        order = tensor.in_memory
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
            case Swizzle(x, y, out_x, out_y):
                along[x], along[y], is_exact = along.pop(out_x, []), along.pop(out_y, []), False
            case Additional():
                pass  # it is in no order, so it goes outermost
            case _:
                assert_never(transform)
    foreign = [axis for axis in along if axis not in order and along[axis]]
    return [each for axis in (*foreign, *order) for each in along.get(axis, [])], is_exact and not foreign


def has_own_path(tensor: Tensor, loops: Collection[AxisId]) -> bool:
    """Whether these loops are further from a chosen allocation domain than `buffer_layout` can follow."""
    if not tensor.domains.is_allocation_chosen or set(loops) <= set(tensor.allocation_domain):
        return False
    is_swizzled = any(isinstance(transform, Swizzle) for transform in tensor.history(loops))
    return tensor.domains.is_allocation_transformed or is_swizzled


def allocated_layout(
    stage: Stage, tensor: Tensor, spanned: Collection[Var], is_guarded: bool
) -> Layout | None:
    """A dimension for each allocation axis that the `spanned` loops move along, if they fill a box of them.

    A cell depends on those loops alone, so a thread meets the same cells in each iteration of the others.
    Unless stores are sure to be guarded, even the iterations beyond the edge need cells of their own.
    """
    if stage.region or volume(spanned) > _MOST_CELLS:
        return None
    addressing = stage.sizes.binding.addressing(tensor)
    known = dict(zip(tensor.logical, map(stage.logical.__getitem__, stage.tensor.logical), strict=True))
    known |= {node.axis: index.value for node, index in stage.indices.items() if node.axis in tensor.axes}
    grid = np.ix_(*(np.arange(var.extent) for var in spanned))
    points: dict[Expr, Any] = dict(zip(spanned, grid, strict=True))
    layout = []
    for axis, index in addressing.indices(known).items():
        outer = dict.fromkeys(variables_of(index).difference(spanned), ZERO)
        within = simplify(substitute(index, outer))
        if not outer:
            layout.append(Dimension(index, max(stage.sizes.binding.evaluate(addressing.extent(axis)), 1)))
        elif not variables_of(simplify(index - within)).isdisjoint(spanned):
            return None
        else:
            values = np.unique(evaluate_at(within, points))
            first, step = int(values[0]), int(np.gcd.reduce(np.diff(values))) or 1
            if values[-1] - first != (len(values) - 1) * step:
                return None
            layout.append(Dimension(simplify((within - first) // step), len(values)))
    tests = (test for test in conjuncts(stage.write_predicate) if variables_of(test) <= set(spanned))
    return layout if _is_one_to_one(layout, points, all_of(tests) if is_guarded else TRUE) else None


def _is_one_to_one(layout: Layout, points: dict[Expr, Any], guard: Expr) -> bool:
    """Whether the points that pass the guard each have a cell of their own."""
    formulas = (guard, *(dimension.index for dimension in layout))
    passes, *arrays = np.broadcast_arrays(*(evaluate_at(x, points) for x in formulas), *points.values())
    cells = np.zeros(np.count_nonzero(passes), np.int64)
    for dimension, indices in zip(layout, (array[passes] for array in arrays), strict=False):
        if ((indices < 0) | (indices >= dimension.extent)).any():
            return False
        cells = cells * dimension.extent + indices
    return len(np.unique(cells)) == len(cells)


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
