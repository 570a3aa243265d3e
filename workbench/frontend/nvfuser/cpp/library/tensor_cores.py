"""The calls that lay tiles out for tensor cores, for tensor memory and for TMA's swizzles.

Each is a fixed list of splits, merges and reorders, so a text that has them can be drawn and stepped through.
"""

from __future__ import annotations

import re
from typing import Any

from workbench.arith.expr import as_int, const
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Enumerator
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library import abstract_tensors, domains
from workbench.frontend.nvfuser.cpp.library.graphs import OpRef
from workbench.frontend.nvfuser.cpp.overloads import function, method
from workbench.frontend.nvfuser.cpp.values import AxisRef, TheFusion
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.op import OpKind
from workbench.ir.python_syntax import TensorRef
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.copies.tma_domain import UNIT_BYTES
from workbench.lower.kernel_ir import WARP
from workbench.schedule.primitives.domains import SwizzleAxes
from workbench.schedule.primitives.loops import MergeAxes, Parallelize, Reorder, SplitAxis

_CORE = 8  # the rows of a core matrix, each of which has `UNIT_BYTES`
_SWIZZLE_BYTES = {"None": UNIT_BYTES, "B32": 32, "B64": 64, "B128": 128}
_SWIZZLER = "mma_utils::MmaSwizzler::"


class _Loops:
    """Takes steps on one tensor. They chain."""

    def __init__(self, c: Context, tv: TensorRef) -> None:
        self._c, self._tv = c, tv

    def split(self, axis: int, factor: int, inner: bool = True) -> _Loops:
        self._c.take(SplitAxis(self._tv.id, axis, const(factor), inner))
        return self

    def merge(self, axis: int) -> _Loops:
        self._c.take(MergeAxes(self._tv.id, axis))
        return self

    def reorder(self, moves: dict[int, int]) -> _Loops:
        self._c.take(Reorder(self._tv.id, tuple(moves.items())))
        return self

    def swizzle(self, x: int, y: int) -> _Loops:
        self._c.take(SwizzleAxes(self._tv.id, x, y))
        return self

    def parallelize(self, axis: int, parallel: ParallelType) -> _Loops:
        self._c.take(Parallelize(self._tv.id, axis, parallel))
        return self

    def allocate_as_loops(self) -> None:
        loops = [AxisRef(self._tv.id, axis) for axis in self._c[self._tv].loop]
        domains.set_allocation(self._c, self._tv, loops, True)

    def extent(self, axis: int) -> int:
        tensor = self._c[self._tv]
        if (extent := as_int(tensor.axes[tensor.loop[tensor.loop_index(axis)]].extent)) is None:
            message = f"Axis {axis} of {tensor.name} needs a constant extent here. Split it into tiles first."
            raise refusal(Kind.EXTENT_NOT_CONSTANT, message, tensors=[tensor.id])
        return extent


def _is_mma(tensor: Tensor) -> bool:
    return tensor.op is not None and tensor.op.kind is OpKind.REDUCTION and len(tensor.op.loads) == 2


@function("ir_utils::getOpsOfType")
def mma_ops(c: Context, fusion: TheFusion, *, template: str) -> list[OpRef]:
    if template != "MmaOp":
        raise Mismatch
    return [OpRef(tensor.op) for tensor in c.state.live if tensor.op and _is_mma(tensor)]


@method("setMacro")
def set_macro(c: Context, mma: OpRef, macro: Any) -> None:
    c.note("It chooses a tensor-core instruction, which does not affect the loops.")


@method("setTMemDimSepPos")
def set_lanes_and_columns(c: Context, tv: TensorRef, position: int) -> None:
    c.note("It divides a tensor memory allocation into lanes and columns, which does not affect the loops.")


@function("getM", "getN", "getK")
def macro_size(c: Context, macro: Enumerator, *, name: str) -> int:
    if not (found := re.fullmatch(r"\w+?_(?P<M>\d+)_(?P<N>\d+)_(?P<K>\d+)", macro.name)):
        raise Mismatch
    return int(found[name[-1]])


@function("getBytesFromSwizzle")
def swizzle_bytes(c: Context, swizzle: Enumerator) -> int:
    if swizzle.enumeration != "MmaInputSmemSwizzle" or swizzle.name not in _SWIZZLE_BYTES:
        raise Mismatch
    return _SWIZZLE_BYTES[swizzle.name]


@function("matmul_utils::moveInnerBroadcastLeft")
def move_broadcasts_left(c: Context, tv: TensorRef, count: int = 3) -> None:
    tensor = c[tv]
    places = range(tensor.loop_index(-count), len(tensor.loop))
    order = sorted(places, key=lambda place: not tensor.axes[tensor.loop[place]].is_broadcast)
    _Loops(c, tv).reorder(dict(zip(order, places, strict=True)))


# Tiles in shared memory


@method("swizzleTMABox")
def swizzle_box(c: Context, tv: TensorRef, swizzle: Enumerator) -> None:
    units = swizzle_bytes(c, swizzle) // UNIT_BYTES
    loops = _Loops(c, tv).split(-2, _CORE).split(-2, _CORE // units)
    loops.split(-1, UNIT_BYTES // c[tv].dtype.itemsize).swizzle(-4, -2)


def _make_boxes(c: Context, tv: TensorRef, swizzle: Enumerator) -> None:
    """With no swizzle a box is a core matrix. With one, it has all the rows, and the swizzle's width."""
    if (width := swizzle_bytes(c, swizzle)) == UNIT_BYTES:
        _Loops(c, tv).split(-2, _CORE).split(-1, _CORE).reorder({-2: -3})
    else:
        _Loops(c, tv).split(-1, width // c[tv].dtype.itemsize).reorder({-2: -3})
        swizzle_box(c, tv, swizzle)


@function(_SWIZZLER + "parallelizeAsBulkSkippingFirstIDs")
def make_bulk(c: Context, tv: TensorRef, first: int) -> None:
    for axis in range(max(first, 0), len(c[tv].loop)):
        _Loops(c, tv).parallelize(axis, ParallelType.BULK)


@method("applyMmaSwizzleForTMALoad")
@function(_SWIZZLER + "scheduleTMALoadForMma")
def schedule_tma_load(c: Context, tv: TensorRef, swizzle: Enumerator) -> None:
    first = len(c[tv].loop) - (swizzle.name != "None")
    _make_boxes(c, tv, swizzle)
    make_bulk(c, tv, first)
    _Loops(c, tv).allocate_as_loops()


@function("mma_utils::scheduleTMAStoreForMmaOutput")
def schedule_tma_store(c: Context, tv: TensorRef, swizzle: Enumerator) -> None:
    """It is called for the tile in shared memory, and again for the tensor that TMA stores."""
    first = len(c[tv].loop) - 2 + (swizzle.name != "None")
    _make_boxes(c, tv, swizzle)
    if c.state.memory(c[tv]) is Memory.SHARED:
        _Loops(c, tv).allocate_as_loops()
    else:
        make_bulk(c, tv, first)


@method("applyMmaSwizzle")
@function(_SWIZZLER + "scheduleOperandRead")
def schedule_shared_operand(c: Context, tv: TensorRef, swizzle: Enumerator) -> None:
    units = swizzle_bytes(c, swizzle) // UNIT_BYTES
    loops = _Loops(c, tv).split(-2, _CORE).split(-1, _CORE)
    if units == 1:
        loops.reorder({-2: -3})
    else:
        loops.split(-2, units).split(-4, _CORE // units).swizzle(-5, -2).reorder({-3: -5})
    loops.allocate_as_loops()


# Fragments in registers


@function(_SWIZZLER + "scheduleOperandRead")
def schedule_fragment(c: Context, tv: TensorRef, operand: Enumerator) -> None:
    if operand.enumeration != "MmaOperand":
        raise Mismatch
    loops = _Loops(c, tv).split(-2, _CORE).split(-1, 2).split(-2, 4)
    if operand.name == "A":
        loops.split(-5, 2)
    loops.reorder({-4: -5, -5: -2, -2: -4})
    if operand.name == "B" and loops.extent(-2) > 1:
        loops.reorder({-2: -3})
    if c[tv].op_type is LoadStoreOpType.LD_MATRIX or any(_is_mma(c.state[x]) for x in c[tv].consumers):
        loops.allocate_as_loops()


@method("applyMmaSwizzle")
def schedule_register_operand(c: Context, tv: TensorRef, operand: Enumerator) -> None:
    schedule_fragment(c, tv, operand)
    if c[tv].op_type is LoadStoreOpType.LD_MATRIX:
        schedule_ld_matrix(c, tv, operand)


@function(_SWIZZLER + "scheduleLdMatrix")
def schedule_ld_matrix(c: Context, tv: TensorRef, operand: Enumerator) -> None:
    """Each thread of a warp gives the address of one row of a core matrix."""
    is_transposed = _is_transposed(c, c[tv])
    loops = _Loops(c, tv).reorder({-2: -4, -3: -5}).merge(-2)
    if is_transposed:
        loops.reorder({-2: -1})
    loops.merge(-4).merge(-3)
    if operand.name == "A":
        loops.merge(-3)
    if 0 < (rows := loops.extent(-2)) < WARP:
        loops.split(-1, WARP // rows, inner=False).reorder({-2: -3}).merge(-3)
    loops.parallelize(-2, ParallelType.TIDX).parallelize(-1, ParallelType.VECTORIZE)


def _is_transposed(c: Context, copy: Tensor) -> bool:
    """Whether the innermost axis of a copy comes from another than the innermost of what it reads."""
    if not (copy.producers and copy.allocation_domain):
        raise Mismatch
    axis, source = copy.allocation_domain[-1], c.state[copy.producers[0]]
    while axis not in copy.root:
        axis = copy.definitions[axis].inputs[-1]
    innermost = source.allocation_domain[-1:]
    return not source.op_type.is_tma and (source.visible[copy.root.index(axis)],) != innermost


@function(_SWIZZLER + "scheduleMmaOutputAllocation")
def accumulator_layout(c: Context, axes: list[AxisRef]) -> list[Any]:
    """An `AbstractTensor` that ends in the thread, the columns, the rows, a pair, and any reduction."""
    if len(axes) < 2:
        raise Mismatch
    tensor, is_reduced = list[Any](axes), c.domain(axes[-1]).is_reduction
    rows = len(axes) - 2 - is_reduced
    for axis, factor in ((rows, _CORE), (rows, 2), (rows + 3, _CORE), (rows + 4, 2)):
        abstract_tensors.split(c, tensor, axis, const(factor))
    abstract_tensors.reorder(c, tensor, [(rows + 1, rows + 4), (rows + 4, rows + 2)])
    for _ in range(2):
        abstract_tensors.merge(c, tensor, rows)
    abstract_tensors.parallelize(c, tensor, rows, ParallelType.TIDX)
    if is_reduced:
        abstract_tensors.split(c, tensor, -1, const(2))
        abstract_tensors.split(c, tensor, -2, const(4))
        for axis in range(rows + 1, len(tensor)):
            abstract_tensors.parallelize(c, tensor, axis, ParallelType.MMA)
    return tensor


@function("mma_utils::scheduleLdStMatrixForMmaOutput")
def schedule_st_matrix(c: Context, tv: TensorRef, rows: int, columns: int) -> None:
    if (rows, columns) == (16, 16):
        _Loops(c, tv).split(-3, 2).reorder({-4: -5}).merge(-3).merge(-2)
    elif (rows, columns) == (16, 8):
        _Loops(c, tv).reorder({-3: -4}).merge(-2)
    else:
        message = f"stmatrix takes a tile of 16 by 16 or 16 by 8, not {rows} by {columns}."
        raise refusal(Kind.BAD_ARGUMENT, message)
