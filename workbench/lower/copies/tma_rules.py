"""The rules of TMA: for its loops, for its tensor map, and for its tile in shared memory.

nvFuser does not check the last kind, and its kernel for a schedule that breaks them gives wrong values.

>>> f = wb.Fusion()
>>> y = f.output(wb.neg(f.input("x", (1024,)), name="y"))
>>> t = f["x"].cache_after(op_type="CpAsyncBulkTensorTile", name="t").set_memory("shared")
>>> _ = t.split(0, 512).parallelize(1, "Bulk")
>>> f.kernel().problems[0].message
'TMA cannot load t: its box has 512 elements along iB4{512}, and the limit is 256. ...'
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import ZERO, Expr, Symbol, Var, call, find, substitute
from workbench.arith.prover import all_points, counterexample, value_at
from workbench.arith.simplify import simplify
from workbench.diagnostics import Diagnostic, Error, Kind, listed
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.tensor import Memory
from workbench.ir.transforms import Split
from workbench.lower import kernel_ir as kir
from workbench.lower.binding import dense_strides, offset
from workbench.lower.copies.tma_domain import LARGEST_BOX, UNIT_BYTES, TensorMap, tensor_map, tma_refusal
from workbench.lower.emit.copies import bulk_loops
from workbench.lower.emit.values import BodyLowering, Findings
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Loop, Stage
from workbench.lower.queries import MOST_SHARED_BYTES

_MOST_DIMENSIONS, _LARGEST_STEP = 5, 8
_LINE_BYTES = 128  # a tile starts at a multiple of this in shared memory, and swizzles work on such lines
_DTYPES = DType.FLOAT64, DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, DType.INT64, DType.INT32
_SWIZZLES = 32, 64, 128
_NOT_FOR_TMA = ParallelType.VECTORIZE, ParallelType.GROUP
_Fault = tuple[str, tuple[AxisId, ...]]  # the reason, and the axes to blame


def tma_problems(plan: Plan, stage: Stage) -> list[Diagnostic]:
    """The broken rules of a TMA copy between global and shared memory. Each kind presumes the ones before."""
    faults = list(_loop_faults(plan, stage))
    if not faults and 0 not in plan.binding.shape(stage.tensor):
        try:
            found = tensor_map(plan.state, stage)
        except Error as error:
            return [error.diagnostic]
        is_tiled = stage.tensor.op_type is LoadStoreOpType.TENSOR_TILE
        faults = [
            *(_tiled_faults(plan, found) if is_tiled else _run_faults(plan, found)),
            *_misaligned(found),
        ]
        faults = faults or list(_shared_faults(plan, stage, found))
    return [tma_refusal(plan.state, stage.tensor, reason, *axes).diagnostic for reason, axes in faults]


def misaligned_tile(plan: Plan, stage: Stage) -> Diagnostic | None:
    """For a copy with no `tma_problems`. nvFuser lowers such a tile, and our own kernel has its right values.

    So this is a note, and no refusal, although the instruction would fault on a GPU.
    """
    if 0 in plan.binding.shape(stage.tensor):
        return None
    found, bulk = tensor_map(plan.state, stage), bulk_loops(plan.state, stage)
    start = _at_corner(_shared_cell(plan, stage, found), bulk) * found.in_shared.dtype.itemsize
    unit = _LINE_BYTES if stage.tensor.op_type is LoadStoreOpType.TENSOR_TILE else UNIT_BYTES
    point = counterexample(_at_corner(stage.compute_predicate, bulk), [call("eq", start % unit, 0)])
    if point is None:
        return None
    message = (
        "Expect a misaligned address error from nvFuser's kernel, because nvFuser does not check this: a "
        f"tile starts {value_at(start, point)} bytes into {found.in_shared.name}, and TMA needs a multiple "
        f"of {unit}. Use tiles whose size is a multiple of that, or keep only one tile in the buffer at a "
        "time."
    )
    return Diagnostic(Kind.MISALIGNED, message, (found.in_shared.id,), tuple(loop.axes[0] for loop in bulk))


def _loop_faults(plan: Plan, stage: Stage) -> Iterator[_Fault]:
    tensor, bulk = stage.tensor, []
    if tensor.placement:
        yield (
            (
                "it is placed by compute_at, and the workbench does not model a TMA box for such a region. "
                "Split it, and inline it instead"
            ),
            (),
        )
    for position, (axis, loop) in enumerate(zip(tensor.domain(tensor.loop), stage.loops, strict=True)):
        bulk += [axis.id] * (loop.parallel is ParallelType.BULK)
        if loop.parallel is ParallelType.BULK and axis.is_broadcast:
            yield (
                f"axis {position} is a broadcast, and only an iteration axis can be Bulk. Make it Serial",
                (axis.id,),
            )
        elif axis.parallel in _NOT_FOR_TMA:
            yield (
                (f"axis {position} is {axis.parallel}. Make it Bulk, so that one TMA instruction copies it"),
                (axis.id,),
            )
    if tensor.op_type is LoadStoreOpType.BULK and len(bulk) != 1:
        advice = "Merge them, or use CpAsyncBulkTensorTile" if bulk else "Make its innermost axis Bulk"
        yield f"CpAsyncBulk needs exactly one Bulk axis, and it has {len(bulk)}. {advice}", tuple(bulk)
    elif tensor.op_type is LoadStoreOpType.BULK:
        for split in tensor.history(bulk):
            if isinstance(split, Split) and split.overruns(stage.sizes):
                size, name = stage.sizes[split.source], tensor.axes[split.source].spelled()
                reason = (
                    f"CpAsyncBulk has no bounds check, and the split of {name} does not divide its {size} "
                    "elements. Use a factor that divides them, or use CpAsyncBulkTensorTile"
                )
                yield reason, (split.source, split.inner)
    elif not bulk:
        yield "none of its axes is Bulk, so a tile would be one element. Make the axes of the tile Bulk", ()
    yield from _unelectable(plan, stage)


def _unelectable(plan: Plan, stage: Stage) -> Iterator[_Fault]:
    """Unless it knows that a block is narrower than a warp, nvFuser elects one thread of the first warp."""
    width, state = plan.launch.block[0], plan.state
    is_elected = all(loop.parallel is not ParallelType.TIDX for loop in stage.loops)
    if is_elected and width < kir.WARP and state.memory(stage.tensor) is Memory.SHARED:
        loops = (
            loop for each in plan.nest.stages for loop in each.loops if loop.parallel is ParallelType.TIDX
        )
        if axes := [x for loop in loops for x in loop.axes[:1] if find(Symbol, state.axes[x].extent)]:
            reason = (
                f"one thread of a full warp is elected to issue the copy, but TIDx has only {width} threads "
                "in this call"
            )
            yield f"{reason}. Give TIDx a constant extent, or at least {kir.WARP} threads", (axes[0],)


def _spelled(plan: Plan, axes: tuple[AxisId, ...]) -> str:
    return listed(plan.state.axes[axis].spelled() for axis in axes)


def _tiled_faults(plan: Plan, found: TensorMap) -> Iterator[_Fault]:
    """The limits of `cuTensorMapEncodeTiled`."""
    array, dimensions = found.in_global, found.dimensions
    if array.dtype not in _DTYPES:
        yield f"nvFuser has no tensor map for {array.dtype}. Use one of {', '.join(_DTYPES)}", ()
    if len(dimensions) > _MOST_DIMENSIONS:
        reason = (
            f"the tensor map of {array.name} would have {len(dimensions)} dimensions, and the limit is "
            f"{_MOST_DIMENSIONS}"
        )
        yield f"{reason}. Merge contiguous axes before making boxes", tuple(x.axes[0] for x in dimensions)
    for each in dimensions:
        if each.box > LARGEST_BOX:
            reason = (
                f"its box has {each.box} elements along {_spelled(plan, each.box_axes)}, and the limit is"
            )
            yield f"{reason} {LARGEST_BOX}. Split that axis, and make only the inner axis Bulk", each.box_axes
        if each.step > _LARGEST_STEP:
            reason = f"its tile takes one element in {each.step} of {_spelled(plan, each.box_axes)}"
            yield (
                f"{reason}, and the largest element stride is {_LARGEST_STEP}. Use a smaller split factor",
                each.box_axes,
            )
    for outer, inner in pairwise(dimensions):
        if outer.stride < inner.size * inner.stride:
            reason = (
                f"the rows of {array.name} along {_spelled(plan, outer.axes)} overlap, or are out of order"
            )
            yield f"{reason}. Pass an array whose order in memory matches the declared order", outer.axes
    row = dimensions[-1].box * array.dtype.itemsize
    if found.swizzle_bytes and (found.swizzle_bytes not in _SWIZZLES or row != found.swizzle_bytes):
        reason = (
            f"the allocation domain of {found.in_shared.name} asks for a swizzle of {found.swizzle_bytes} "
            f"bytes, and the rows of its box have {row} bytes. The two must be equal, and must be 32, 64 or "
            "128"
        )
        yield reason, dimensions[-1].box_axes


def _run_faults(plan: Plan, found: TensorMap) -> Iterator[_Fault]:
    if apart := [axis for each in found.dimensions[:-1] if each.tile > 1 for axis in each.box_axes]:
        reason = (
            f"CpAsyncBulk copies adjacent elements, and those along {_spelled(plan, tuple(apart))} are not"
        )
        yield f"{reason} adjacent in {found.in_global.name}. Use CpAsyncBulkTensorTile", tuple(apart)


def _misaligned(found: TensorMap) -> Iterator[_Fault]:
    array, (*outer, innermost) = found.in_global, found.dimensions
    itemsize, unit = array.dtype.itemsize, f"a multiple of {UNIT_BYTES}"
    advice = f"a multiple of {max(UNIT_BYTES // itemsize, 1)} elements"
    if (row := innermost.box * itemsize) % UNIT_BYTES:
        reason = f"the innermost dimension of its box has {row} bytes, which must be {unit}"
        yield (
            f"{reason}. Give the box {advice} along the innermost axis of {array.name}, in a Bulk loop",
            innermost.box_axes or innermost.axes,
        )
    for each in [each for each in outer if each.stride * itemsize % UNIT_BYTES][-1:]:
        reason = f"the rows of {array.name} are {each.stride * itemsize} bytes apart, which must be {unit}"
        yield f"{reason}. Pad them to {advice}, or merge them before making boxes", each.axes
    if array.given_layout and (start := array.given_layout.offset * itemsize % UNIT_BYTES):
        yield f"{array.name} starts {start} bytes past {unit}. Give it an offset of {advice}", ()


def _shared_faults(plan: Plan, stage: Stage, found: TensorMap) -> Iterator[_Fault]:
    """TMA keeps a tile in one piece, in the order of the global tensor. The tensor's cells must agree."""
    shared = found.in_shared
    storage, tiles = plan.storage[shared.id], [each.tile for each in found.dimensions]
    if storage.buffer.nbytes > MOST_SHARED_BYTES:
        return  # which lowering refuses
    bulk, cell = bulk_loops(plan.state, stage), _shared_cell(plan, stage, found)
    start, is_real = (_at_corner(each, bulk) for each in (cell, stage.compute_predicate))
    axes = tuple(loop.axes[0] for loop in bulk)
    layout = (
        f"Give {shared.name} a loop domain or an allocation domain whose innermost axes are those of the tile"
    )
    if counterexample(is_real, [start + math.prod(tiles) <= storage.buffer.size]) is not None:
        yield f"{shared.name} is not made of whole tiles of {math.prod(tiles)} elements. {layout}", axes
    elif stray := _stray_element(stage, found, cell - start, [loop.var for loop in bulk]):
        element, ours, theirs = stray
        how = f"with a swizzle of {found.swizzle_bytes} bytes" if found.swizzle_bytes else "contiguously"
        reason = (
            f"TMA stores a tile {how}, in the order of {found.in_global.name}, which puts "
            f"{shared.name}{element} at offset {theirs}. The schedule expects it at offset {ours}. {layout}"
        )
        yield reason, axes


def _at_corner(expr: Expr, bulk: list[Loop]) -> Expr:
    return simplify(substitute(expr, dict.fromkeys((loop.var for loop in bulk), ZERO)))


def _shared_cell(plan: Plan, stage: Stage, found: TensorMap) -> Expr:
    if found.is_load:
        return plan.storage[found.in_shared.id].cell(stage.element).index
    [value] = BodyLowering(plan, stage, Findings(), stage.op.values, stage.compute_predicate).values
    return find(kir.Cell, value)[0].index


def _stray_element(
    stage: Stage, found: TensorMap, cell: Expr, variables: list[Var]
) -> tuple[list[int], int, int] | None:
    """An element of the first tile that is not where TMA has it, with the schedule's offset and TMA's."""
    itemsize, dimensions = found.in_shared.dtype.itemsize, found.dimensions
    place = offset([each.within for each in dimensions], dense_strides([each.tile for each in dimensions]))
    element = stage.element if found.is_load else stage.element_read(stage.op.loads[0], found.in_shared)
    exprs = stage.compute_predicate, cell, place, *element
    for points in all_points(variables):
        values = dict.fromkeys(find(Var, *exprs), np.zeros_like(points[variables[0]])) | points
        is_real, ours, theirs, *indices = np.broadcast_arrays(*(evaluate_at(each, values) for each in exprs))
        lines = theirs * itemsize // _LINE_BYTES % max(found.swizzle_bytes // UNIT_BYTES, 1)
        theirs = theirs ^ lines * (UNIT_BYTES // itemsize)
        for at in np.flatnonzero(is_real & (ours != theirs))[:1]:
            return [int(index.flat[at]) for index in indices], int(ours.flat[at]), int(theirs.flat[at])
    return None
