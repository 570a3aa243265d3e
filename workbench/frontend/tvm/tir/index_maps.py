"""Index maps, which TVM writes as functions of indices, as splits and merges of axes or of loops.

`lambda i, j: (j // 4, i, j % 4)` splits `j` by 4, and puts `i` between the halves. A map is kept as its
results, which are expressions over the `Position`s of a tensor's root axes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, ZERO, Call, Expr, IndexVar, find, substitute
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.python.values import last_name
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm import loops
from workbench.frontend.tvm.context import Context
from workbench.frontend.tvm.library import HELPERS
from workbench.frontend.tvm.schedule import Block, TvmSchedule
from workbench.frontend.tvm.script.digits import Piece, decompose
from workbench.frontend.tvm.te.compute import highest, parameter_names
from workbench.frontend.tvm.tensors import Loop, listed
from workbench.frontend.tvm.tir.placement import block_order, restart
from workbench.frontend.tvm.values import Value, index_of
from workbench.ids import AxisId
from workbench.ir.op import Position
from workbench.schedule.primitives.domains import MergeIds, SetAllocationDomain, SplitId

Axis = TypeVar("Axis")
IndexMap = tuple[Expr, ...]


@HELPERS.entry("IndexMap.from_func")
def from_func(context: Context, mapping_function: Any, *others: Any, **options: Any) -> Any:
    return mapping_function


def composed(context: Context, function: Any, first: IndexMap) -> IndexMap:
    """The text's function, applied to the results of an earlier map."""
    parameter_names(function, len(first))
    results = listed(context.apply(function, *map(Value, first)))
    return tuple(index_of(x) for x in results if last_name(x) != "AXIS_SEPARATOR")


def layout_of(sch: TvmSchedule, stage: Block) -> IndexMap:
    """The indices of the stage's buffer, as TVM has it."""
    return stage.layout or tuple(map(Position, range(len(sch.tensor(stage).visible))))


def variables_of(sch: TvmSchedule, block: Block) -> IndexMap:
    """The variables of the block, as TVM has it."""
    return tuple(index for index, _ in block.variables) or tuple(map(Position, block_order(sch, block)))


def _length(index: Expr) -> Expr:
    if isinstance(index, Call) and index.function == "mod":
        return index.args[1]
    return simplify((highest(index) or ZERO) + 1)


def _regrouped(
    indices: IndexMap,
    axes: Sequence[tuple[Axis, Expr]],
    split: Callable[[Axis, Expr], Sequence[Axis]],
    merge: Callable[[Axis, Axis], Axis],
) -> list[Axis | None]:
    """Make an axis for each index, from axes of these lengths. An index that is always 0 gets None."""
    counters = [IndexVar(f"axis{at}", length) for at, (_, length) in enumerate(axes)]
    places = {Position(at): ZERO if var.extent == ONE else var for at, var in enumerate(counters)}
    results = [simplify(substitute(index, places)) for index in indices]
    if any(var.extent != ONE and var not in find(IndexVar, *results) for var in counters):
        message = "This index map sends several elements to the same location. Use every index in its result."
        raise refusal(Kind.BAD_ARGUMENT, message)
    digits = decompose([Piece(index, ZERO, _length(index)) for index in results])
    unknown = out_of_scope("an index map that does more than split, merge and reorder axes")
    if digits is None or not digits.is_plain or any(piece.made != ZERO for piece in digits.fixed):
        raise unknown
    made = {piece: axes[counters.index(var)] for var, piece in digits.leaves.items()}
    for transform in reversed(digits.transforms):  # these lead from the results back to the axes
        parts = [made[piece] for piece in transform.outputs if piece in made]
        if len(transform.inputs) == 2 and parts:
            [(axis, length)], factor = parts, transform.inputs[1].length
            halves = zip(split(axis, factor), (fold("ceildiv", length, factor), factor), strict=True)
            made |= zip(transform.inputs, halves, strict=True)
        elif len(parts) == 2 and parts[1][1] == transform.outputs[1].length:
            (outer, rows), (inner, columns) = parts
            made[transform.inputs[0]] = merge(outer, inner), fold("mul", rows, columns)
        else:
            raise unknown
    return [made[piece][0] if piece in made else None for piece in digits.roots]


def lay_out(sch: TvmSchedule, stage: Block, indices: IndexMap) -> list[Expr]:
    """Give a stage the allocation domain that has an axis for each index. Returns the shape of that."""
    tensor = sch.tensor(stage)

    def taken(step: SplitId | MergeIds) -> list[AxisId]:
        first = sch.state.next_axis
        sch.do(step)
        return [AxisId(axis) for axis in range(first, sch.state.next_axis)]

    made = _regrouped(
        indices,
        list(zip(tensor.visible, tensor.shape, strict=True)),
        lambda axis, factor: taken(SplitId(tensor.id, axis, factor)),
        lambda outer, inner: taken(MergeIds(tensor.id, outer, inner))[0],
    )
    units = [axis for axis, size in zip(tensor.visible, tensor.shape, strict=True) if size == ONE]
    reductions = [axis for axis in tensor.logical if axis not in tensor.visible]
    sch.do(SetAllocationDomain(tensor.id, (*units, *(x for x in made if x is not None), *reductions)))
    stage.layout = indices
    return [ONE if axis is None else sch.tensor(stage).axes[axis].extent for axis in made]


def loop_over(sch: TvmSchedule, block: Block, indices: IndexMap) -> None:
    """Give a block a loop for each index, in the place of all that it had."""
    restart(sch, block)
    units = [loop for loop in block.loops if loop.length == ONE]
    made = _regrouped(
        indices,
        [(loop, loop.length) for loop in block.loops],
        lambda loop, factor: loops.split(sch, [block], loop, factor, True),
        lambda outer, inner: loops.merge(sch, block, outer, inner),
    )
    shown: list[Loop] = []
    for index, loop in zip(indices, made, strict=True):
        own = next((x for x in units if x.is_reduction == _is_reduced(sch, block, index)), None)
        if loop is None and own:
            units.remove(own)
        shown.append(loop or own or block.add_unit_loop(0))
    for unit in units:
        unit.is_hidden = True
    first, last = ([x for x in units if x.is_reduction == kind] for kind in (False, True))
    sch.reorder(block, [*first, *shown, *last])
    block.variables, block.lost_loops = tuple(zip(indices, shown, strict=True)), None
    places = [index.axis for index in indices if isinstance(index, Position)]
    block.block_order = tuple(dict.fromkeys([*places, *range(len(sch.tensor(block).logical))]))


def _is_reduced(sch: TvmSchedule, block: Block, index: Expr) -> bool:
    return any(position.axis >= len(sch.tensor(block).visible) for position in find(Position, index))
