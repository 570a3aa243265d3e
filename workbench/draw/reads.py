"""What is written on an arrow of computed indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench.analysis.ranges import ranges
from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const, Expr, Symbol, find
from workbench.draw.figures import example_binding
from workbench.draw.formulas import broken, spelled
from workbench.draw.notes import Note
from workbench.ir.op import Load, OpKind, OutOfBoundsMode, TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.out_of_bounds import computed_axes

_LONGEST, _MOST_LISTED = 44, 3
_OUTCOMES = {
    OutOfBoundsMode.ERROR: "error if out of bounds",
    OutOfBoundsMode.CLAMP: "clamped if out of bounds",
    OutOfBoundsMode.FILL: "filled with {} if out of bounds",
    OutOfBoundsMode.PROMISE: "promised to be in bounds",
}


def indexed_loads(state: State, reader: Tensor, producer: TensorId | None = None) -> list[Load]:
    """Those whose indices are worth spelling out. A view's are told by its transforms."""
    op = reader.op
    if op is None or op.kind not in (OpKind.COMPUTE, OpKind.POINTWISE, OpKind.REDUCTION):
        return []
    loads = [load for load in op.loads if producer in (None, load.tensor)]
    is_stage = op.kind is OpKind.COMPUTE  # where a constant index, even 0, is the author's own
    return loads if any(computed_axes(state, x) if is_stage else x.is_computed for x in loads) else []


def is_indirect(load: Load) -> bool:
    return bool(find(Load, *load.indices))


def label_of(state: State, reader: Tensor, loads: Sequence[Load]) -> tuple[Note, ...]:
    """The indices at which `reader` loads one tensor; then, for those that may stray, what happens."""
    patterns = _patterns(state, reader, list({load.indices: load for load in loads}.values()))
    remarks = dict.fromkeys(note for load in loads for note in _remarks(state, reader, load))
    return (
        *(Note(line, "ink") for text in patterns for line in broken(text, _LONGEST, 2)),
        *list(remarks)[:_MOST_LISTED],
    )


def _patterns(state: State, reader: Tensor, reads: Sequence[Load]) -> list[str]:
    if reads[1:] and (joint := _joined_each([load.indices for load in reads])):
        return [f"{len(reads)} reads: {spelled(state, reader, reads[0].with_children(joint))}"]
    listed = reads if len(reads) <= _MOST_LISTED else reads[: _MOST_LISTED - 1]
    rest = [f"and {len(reads) - len(listed)} more reads"] if listed != reads else []
    return [*(spelled(state, reader, load) for load in listed), *rest]


def _joined_each(rows: Sequence[tuple[Expr, ...]]) -> tuple[Expr, ...] | None:
    """One row for all, if they differ only in constant offsets, as the taps of a stencil do."""
    found = []
    for column in zip(*rows, strict=True):
        if (joint := _joined(column)) is None:
            return None
        found.append(joint)
    return tuple(found)


def _joined(exprs: Sequence[Expr]) -> Expr | None:
    if len(set(exprs)) == 1:
        return exprs[0]
    bases, offsets = zip(*map(_shifted, exprs), strict=True)
    if len(set(bases)) == 1:
        low, high = min(offsets), max(offsets)
        is_run = len(set(offsets)) == high - low + 1 > 2
        taps = f"{low}..{high}" if is_run else ", ".join(map(str, sorted(set(offsets))))
        spread = Symbol(f"{{{taps}}}", DType.INT64)
        return spread if bases[0] is None else Call("add", (bases[0], spread), DType.INT64)
    first = exprs[0]
    if isinstance(first, Call) and all(isinstance(e, Call) and e.function == first.function for e in exprs):
        args = _joined_each([expr.children for expr in exprs])
        return (args and Call(first.function, args, first.dtype)) or None
    return None


def _shifted(expr: Expr) -> tuple[Expr | None, int]:
    """The expression as a base, which a constant lacks, plus an offset."""
    match expr:
        case Const(int(value)):
            return None, value
        case Call("add" | "sub" as function, (base, Const(int(value)))):
            inner, offset = _shifted(base)
            return inner, offset + (value if function == "add" else -value)
    return expr, 0


def _remarks(state: State, reader: Tensor, load: Load) -> Iterator[Note]:
    outcome = _OUTCOMES[load.policy].format(load.fill and spelled(state, reader, load.fill))
    if not is_indirect(load):
        yield from [] if load.policy is OutOfBoundsMode.ERROR else [Note(outcome)]
    elif (is_bounded := _is_bounded(state, reader, load)) is None:
        yield Note(f"from data: {outcome}")
    elif is_bounded:
        yield Note("from data, and always in bounds")
    else:
        yield Note(f"unbounded: {outcome}", "warning")


def _is_bounded(state: State, reader: Tensor, load: Load) -> bool | None:
    """None where there are no sizes to tell by."""
    if (binding := example_binding(state)) is None or reader not in state.live:
        return None
    found, shape = ranges(state, binding.values), binding.shape(state[load.tensor])
    axes = (axis for axis, index in enumerate(load.indices) if find(Load, index))
    return all(found.is_in_range(reader, load, axis, shape[axis]) for axis in axes)
