"""A tensor's op as its author wrote it, with the names of its root axes for indices.

The formula goes on the tensor's card, and the indices of its loads go on the arrows that lead to the card.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, count

from workbench.analysis.ranges import ranges
from workbench.arith.dtypes import DType
from workbench.arith.expr import TRUE, ZERO, Call, Const, Expr, Symbol, find
from workbench.arith.printer import format_expr, format_extent
from workbench.draw.scene.model import Link, Note
from workbench.draw.scene.sizes import example_binding
from workbench.draw.style import shortened
from workbench.ids import TensorId
from workbench.ir.op import (
    BoundsCheck,
    Current,
    Load,
    Mapped,
    Op,
    OpKind,
    OutOfBoundsMode,
    Position,
    Reduced,
    Scan,
    Sort,
)
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.define import computed_axes

# Inlining shares subexpressions, so the whole text can be exponentially longer than the op.
_MOST_PARTS = 240
_TIGHTEST = 6
_BREAKS = {"over": 0, ",": 1, "or": 2, "and": 2, "+": 3, "-": 3, "*": 4, "/": 4}
_LONGEST_FORMULA = 30
_LONGEST, _MOST_LISTED = 44, 3
_OUTCOMES = {
    OutOfBoundsMode.ERROR: "error if out of bounds",
    OutOfBoundsMode.CLAMP: "clamped if out of bounds",
    OutOfBoundsMode.FILL: "filled with {} if out of bounds",
    OutOfBoundsMode.PROMISE: "promised to be in bounds",
}


def format_index(state: State, reader: str, index: Expr) -> str:
    """An index of one of the loads of the tensor named `reader`, as text."""
    tensor = state.named(reader)
    assert tensor
    return _format(state, tensor, _as_written(index))


def _body(state: State, tensor: Tensor) -> str:
    """The right-hand side of the tensor's formula."""
    assert tensor.op
    op = tensor.op
    whole = Reduced(tensor.dtype) if op.reducer else op.values[op.outputs.index(tensor.id)]
    return _format(state, tensor, op.epilogue or whole)


def equation(state: State, tensor: Tensor) -> str:
    """The formula with its indices, as it is written under the name of a stage; or "" if it needs none.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (9,))
    >>> y = wb.compute((8,), lambda i: x[i] + x[i + 1])
    >>> equation(y._fusion._state, y._ir)
    '[iS1] = x[iS1] + x[iS1 + 1]'
    """
    op = tensor.op
    if op and op.ordered:
        return _ordered(state, tensor, op)
    if op is None or not (op.kind is OpKind.COMPUTE or op.epilogue or _indexed_loads(state, tensor)):
        return ""
    indices = ", ".join(axis.name for axis in tensor.domain(tensor.root) if not axis.is_reduction)
    return f"{f'[{indices}] ' if indices else ''}= {_body(state, tensor)}"


def _ordered(state: State, tensor: Tensor, op: Op) -> str:
    """What an update, a scan or a sort does, with the axes that it constrains."""
    if (update := op.update) is None:
        how = f"running {op.ordered.reducer}" if isinstance(op.ordered, Scan) else "sorted"
        order = ", descending," if isinstance(op.ordered, Sort) and op.ordered.descending else ""
        return f"{how}{order} along {tensor.axes[tensor.constrained[0]].name}"
    at = ", ".join(_format(state, tensor, _as_written(index)) for index in update.target.indices)
    steps = ", ".join(axis.name for axis in tensor.domain(tensor.root) if axis.is_reduction)
    parts = [f"then [{at}] = {_format(state, tensor, update.values[op.outputs.index(tensor.id)])}"]
    parts += [f"if {_format(state, tensor, update.condition)}"] * (update.condition != TRUE)
    parts += [f"over {steps}{' in order' * update.is_ordered}"] * bool(steps)
    return " ".join(parts)


def wrap_formula(text: str, longest: int, most: int) -> list[str]:
    """Break a formula into at most `most` lines, each ending where few brackets are open."""
    depths = list(accumulate((letter in "([{") - (letter in ")]}") for letter in text))
    lines, start = list[str](), 0
    while len(text) - start > longest and len(lines) < most - 1:
        spaces = [at for at in range(start + longest // 3, start + longest + 1) if text[at] == " "]
        end = min(spaces, key=lambda at: (depths[at], _awkwardness(text, at), -at), default=start + longest)
        lines.append(text[start:end])
        start = end + (text[end] == " ")
    return [*lines, shortened(text[start:], longest)]


def _awkwardness(text: str, space: int) -> int:
    """A line ends after a comma, or before the operator that binds least."""
    after = text[space + 1 : space + 6].partition(" ")[0]
    return _BREAKS.get("," if text[space - 1] == "," else after, len(_BREAKS))


def _format(state: State, tensor: Tensor, whole: Expr) -> str:
    """A part of the tensor's op, as text."""
    assert tensor.op
    op, parts = tensor.op, count(1)

    def text(expr: Expr, above: int = 0) -> str:
        return format_expr(expr, special, above)

    def special(expr: Expr) -> str | None:
        if next(parts) > _MOST_PARTS:
            return "…"
        match expr:
            case BoundsCheck(value):
                return text(value, _TIGHTEST)
            case Position(axis) | Mapped(axis):
                return tensor.axes[tensor.root[axis]].name
            case Load(producer, indices):
                is_indexed = indices and (op.kind is OpKind.COMPUTE or op.update or expr.is_computed)
                name = shortened(state[producer].name, 32)
                return f"{name}[{', '.join(text(_as_written(x)) for x in indices)}]" if is_indexed else name
            case Current(output, indices):
                name = shortened(state[op.outputs[output]].name, 32)
                return f"{name}[{', '.join(text(_as_written(x)) for x in indices)}]"
            case Reduced():
                axes = [axis.name for axis in tensor.domain(tensor.root) if axis.is_reduction]
                over = f" over {', '.join(axes)}" if axes else ""
                return f"{op.reducer}({text(op.values[0])}{over})"
            case Const(float(value)):
                return repr(float(f"{value:.6g}"))
            case Call("neg", (inner,)):
                return f"-{text(inner, _TIGHTEST)}"
            case Call("max", (Call("min", (value, high)), Const() as low)) | Call(
                "min", (Call("max", (value, Const() as low)), high)
            ) if _is_ordered(low, high, expr.function):
                return f"clamp({', '.join(map(text, [value, low, high]))})"
        return None

    return text(whole)


def _is_ordered(low: Const, high: Expr, outer: str) -> bool:
    """Whether the two ways to clamp agree. Where they might not, `clamp` stands for the usual one alone."""
    return low.value <= high.value if isinstance(high, Const) else outer == "max"


def _as_written(index: Expr) -> Expr:
    """Without the widening that every index is given."""
    is_widened = isinstance(index, Call) and index.function == "cast" and index.args[0].dtype.is_integer
    return index.children[0] if is_widened else index


def formula(state: State, tensor: Tensor) -> str:
    """What follows the name in the title. Empty for an input."""
    op = tensor.op
    if op is None:
        return ""
    if "offset" in (given := op.attributes):
        first, second, seed, offset = (
            _format(state, tensor, x or ZERO) for x in (*given["parameters"], given["seed"], given["offset"])
        )
        return f"{op.name}({first}, {second}; seed {seed}, offset {offset})"
    if op.name == "iota" and "step" in given:
        options = [
            f"{key}={_format(state, tensor, given[key])}"
            for key, default in (("start", 0), ("step", 1))
            if not (isinstance(given[key], Const) and given[key].value == default)
        ]
        return f"iota({', '.join([format_extent(tensor.shape[0]), *options])})"
    if op.kind is OpKind.POINTWISE and len(text := _body(state, tensor)) <= _LONGEST_FORMULA:
        is_bare = isinstance(op.values[0], Load) or not op.producers
        return f"{op.name}({text})" if is_bare else text
    return f"{op.name}({', '.join(state[producer].name for producer in op.producers)})"


def _indexed_loads(state: State, reader: Tensor, producer: TensorId | None = None) -> list[Load]:
    """The loads whose indices are worth writing out. A view's transforms already show its indices."""
    op = reader.op
    if op is None or op.kind not in (OpKind.COMPUTE, OpKind.POINTWISE, OpKind.REDUCTION, OpKind.ORDERED):
        return []
    written = find(Load, *op.update.expressions) if op.update else op.loads
    loads = [load for load in written if producer in (None, load.tensor)]
    is_stage = op.kind is OpKind.COMPUTE  # where a constant index, even 0, is the author's own
    return loads if any(computed_axes(state, x) if is_stage else x.is_computed for x in loads) else []


def flow(state: State, producer: TensorId, reader: Tensor) -> Link:
    """The arrow from a tensor to one that reads it, with the indices and what happens out of bounds.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (10,))
    >>> y = wb.compute((8,), lambda i: x[i] + x[i + 1] + x[i + 2])
    >>> [note.text for note in flow(f._state, x._id, y._ir).label]
    ['3 reads: x[iS1 + {0..2}]']
    """
    if not (loads := _indexed_loads(state, reader, producer)):
        return Link(producer, reader.id, "flow")
    patterns = _patterns(state, reader, list({load.indices: load for load in loads}.values()))
    remarks = dict.fromkeys(note for load in loads for note in _remarks(state, reader, load))
    label = [Note(line, "ink") for text in patterns for line in wrap_formula(text, _LONGEST, 2)]
    kind = "indirect" if any(find(Load, *load.indices) for load in loads) else "computed"
    return Link(producer, reader.id, kind, (*label, *list(remarks)[:_MOST_LISTED]))


def _patterns(state: State, reader: Tensor, reads: Sequence[Load]) -> list[str]:
    if reads[1:] and (joint := _joined_each([load.indices for load in reads])):
        return [f"{len(reads)} reads: {_format(state, reader, reads[0].with_children(joint))}"]
    listed = reads if len(reads) <= _MOST_LISTED else reads[: _MOST_LISTED - 1]
    rest = [f"and {len(reads) - len(listed)} more reads"] if listed != reads else []
    return [*(_format(state, reader, load) for load in listed), *rest]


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
    outcome = _OUTCOMES[load.policy].format(load.fill and _format(state, reader, load.fill))
    if not find(Load, *load.indices):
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
