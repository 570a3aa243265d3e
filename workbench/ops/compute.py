"""Ops whose loads have computed indices: stages as in TVM and Halide, and gathers by another tensor.

An index that is just a position along an axis of the same size becomes `Mapped`, which ties the two axes
together in the ID graphs:

>>> f = wb.Fusion()
>>> x = f.input("x", (4, 6))
>>> y = wb.compute((4, 5), lambda i, j: x[i, j + 1], name="y")
>>> [type(index).__name__ for index in f._state.named("y").op.loads[0].indices]
['Mapped', 'Call']
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from workbench.arith import expr as arith
from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.evaluate import fold
from workbench.arith.simplify import linear, simplify
from workbench.diagnostics import Kind, plural, refusal
from workbench.ids import AxisId
from workbench.ir import op as ir
from workbench.ir.domain import AxisKind, IterDomain
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import array_axes, extent, integer, with_shape
from workbench.ops.builder import Builder, aligned, array_domain, joined_axis, new_axis, operator
from workbench.ops.normalize_reduction import Tangled, lifted
from workbench.ops.views import broadcast

_ASSOCIATIVE = ("add", "mul", "min", "max", "and", "or", "xor")
_LONGEST_RUN, _DEEPEST = 16, 80


def element(tensor: Tensor, indices: Sequence[arith.Expr]) -> ir.Load:
    if len(indices) != len(tensor.visible):
        needed = plural(len(tensor.visible), "index", "indices")
        message = f"{with_shape(tensor)} needs {needed}, not {len(indices)}."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[tensor.id])
    for index in indices:
        if not index.dtype.is_integer:
            message = f"An index of {tensor.name} must be an integer, not {index.dtype}. Use // or a cast."
            raise refusal(Kind.BAD_DTYPE, message, tensors=[tensor.id])
    return ir.Load(tensor.id, tuple(map(ir.as_index, indices)), tensor.dtype)


def shallow(formula: arith.Expr) -> arith.Expr:
    """The formula with each long run of one operation regrouped in pairs, as a filter's taps are.

    Expressions are walked by recursion, so one that stays too deep is refused.
    """

    @cache
    def visit(expr: arith.Expr, depth: int) -> arith.Expr:
        if depth > _DEEPEST:
            message = (
                f"This formula is nested over {_DEEPEST} levels deep. Compute part of it in a separate stage."
            )
            raise refusal(Kind.TOO_DEEP, message)
        terms = _run_of(expr)
        if not isinstance(expr, arith.Call) or len(terms) <= _LONGEST_RUN:
            return expr.with_children(tuple(visit(child, depth + 1) for child in expr.children))
        terms = [visit(term, depth + len(terms).bit_length()) for term in terms]
        while len(terms) > 1:
            pairs = (terms[k : k + 2] for k in range(0, len(terms), 2))
            terms = [arith.call(expr.function, *pair) if pair[1:] else pair[0] for pair in pairs]
        return terms[0]

    return visit(formula, 0)


def is_deep(formula: arith.Expr) -> bool:
    """Whether walking it by recursion could fail."""
    level = [formula]
    for _ in range(2 * _DEEPEST):
        if not (level := list({id(child): child for expr in level for child in expr.children}.values())):
            return False
    return True


def _run_of(expr: arith.Expr) -> list[arith.Expr]:
    """The terms of `((a + b) + c) + d`, or of a like run of another associative operation."""
    function, terms = expr.function if isinstance(expr, arith.Call) else None, []
    while isinstance(expr, arith.Call) and expr.function == function and function in _ASSOCIATIVE:
        expr, last = expr.args
        terms.append(last)
    return [expr, *reversed(terms)]


@operator
def compute(b: Builder, shape: Any, value: arith.Expr) -> Tensor:
    """`value` is an expression over `Position`s and `element`s, which may hold a `Reduce`."""
    sizes, value = b.sizes(shape), b.checked(arith.as_expr(value))
    if any(not 0 <= position.axis < len(sizes) for position in arith.find(ir.Position, value)):
        raise refusal(Kind.BAD_ARGUMENT, "The formula of compute uses an index of another stage.")
    for load in arith.find(ir.Load, value):
        element(b.state[load.tensor], load.indices)
    for reduction in arith.find(ir.Reduce, value):
        if len(set(reduction.over)) < max(len(reduction.over), 1) or reduction.reducer is ir.Reducer.WELFORD:
            raise refusal(Kind.BAD_ARGUMENT, "A sum, prod, max or min needs reduce axes, each named once.")
    value = arith.rewrite(value, lambda e: _padded(b.state, e, sizes) if isinstance(e, ir.Load) else e)
    try:
        op, over = lifted(value, b.state.next_tensor, len(sizes))
    except Tangled as reason:
        message = f"Cannot compute this formula in one stage: {reason}. Give each reduction its own stage."
        raise refusal(Kind.SEVERAL_REDUCTIONS, message) from None
    if stray := arith.find(ir.ReduceIndex, *op.expressions):
        message = f"The reduce axis {stray[0].name} is used outside a sum, prod, max or min over it."
        raise refusal(Kind.BAD_ARGUMENT, message)
    editor = b.editor(map(new_axis, sizes))
    root = [*editor.axes, *reduction_axes(editor, over)]
    stage = b.add_view(with_mapped(b.state, op, [editor.axes[a].extent for a in root]), editor, root)
    b.state = b.state.with_tensors(replace(stage, is_stage=True))
    return b.state[stage.id]


def reduction_axes(editor: DomainEditor, over: Sequence[ir.ReduceIndex]) -> list[AxisId]:
    extents = [extent(index.extent, f"The extent of {index.name}", None) for index in over]
    return [
        editor.new(fold("max", x, arith.ZERO) if isinstance(x, arith.Const) else x, AxisKind.REDUCTION)
        for x in extents
    ]


def _padded(state: State, load: ir.Load, sizes: Sequence[arith.Expr]) -> arith.Expr:
    """A stage that is read in whole blocks, as `outer * block + inner`, is 0 beyond its edge."""
    source = state[load.tensor]
    if not source.is_stage or load.policy is not ir.OutOfBoundsMode.ERROR:
        return load
    pairs = zip(load.indices, source.shape, strict=True)
    tests = [index < size for index, size in pairs if _overhangs(index, size, sizes)]
    return arith.call("where", arith.all_of(tests), load, arith.const(0, load.dtype)) if tests else load


def _overhangs(index: arith.Expr, size: arith.Expr, sizes: Sequence[arith.Expr]) -> bool:
    form = linear(index)
    digits = sorted((k, atom.axis) for atom, k in form.terms.items() if isinstance(atom, ir.Position))
    if form.constant or not len(digits) == len(form.terms) == 2:
        return False
    (unit, inner), (block, outer) = digits
    is_blocked = (unit, block) == (1, arith.as_int(sizes[inner])) and block > 1
    if not is_blocked or simplify(sizes[outer]) != simplify(arith.call("ceildiv", size, block)):
        return False
    return simplify(size % block) != arith.ZERO


def with_mapped(state: State, op: ir.Op, sizes: Sequence[arith.Expr | None]) -> ir.Op:
    """Map each axis that every load of a tensor indexes by one and the same position, of the same size."""

    def place(index: arith.Expr) -> int | None:
        return index.axis if isinstance(index, ir.Position | ir.Mapped) else None

    agreed: dict[int, list[int | None]] = {}
    for load in op.loads:
        own = list(map(place, load.indices))
        pairs = zip(own, agreed.get(load.tensor, own), strict=True)
        agreed[load.tensor] = [at if at == other and own.count(at) == 1 else None for at, other in pairs]

    def tied(index: arith.Expr, axis: IterDomain, at: int | None) -> arith.Expr:
        if at is None and isinstance(index, ir.Mapped):
            return arith.ZERO if axis.is_broadcast else ir.Position(index.axis)
        return (
            ir.Mapped(at) if at is not None and not axis.is_broadcast and axis.extent == sizes[at] else index
        )

    def rule(expr: arith.Expr) -> arith.Expr:
        if not isinstance(expr, ir.Load):
            return expr
        domain = array_domain(state[expr.tensor])
        return expr.with_children(tuple(map(tied, expr.indices, domain, agreed[expr.tensor])))

    return op.rewritten(rule)


@operator
def full(b: Builder, shape: Any, value: Any, dtype: Any = "float32") -> Tensor:
    sizes, fill = b.sizes(shape), b.stored(value, parse_dtype(dtype))
    root = [new_axis(size, AxisKind.BROADCAST if size == arith.ONE else AxisKind.ITERATION) for size in sizes]
    return b.add(b.op(ir.OpKind.POINTWISE, "full", fill, shape=sizes, value=fill), root)


@operator
def iota(b: Builder, length: Any, start: Any = 0, step: Any = 1, dtype: Any = "int64") -> Tensor:
    result, count = parse_dtype(dtype), extent(length, "The length of iota")
    working = DType.FLOAT64 if result.is_float else DType.INT64
    first, stride = b.stored(start, working), b.stored(step, working)
    span = arith.cast(arith.call("max", arith.cast(count, DType.INT64) - 1, 0), working) * stride
    for number, holder in ((first, result), (span, working), (first + span, result)):
        b.require_fit(number, holder)
    value, root = arith.cast(first + arith.cast(ir.Position(0), working) * stride, result), [new_axis(count)]
    return b.add(b.op(ir.OpKind.POINTWISE, "iota", value, length=count, start=first, step=stride), root)


def array_axis(b: Builder, x: Tensor, axis: Any) -> int:
    return array_axes(b.tensor(x), integer(axis, f"The axis of {b.calling}"), "index")[0]


def index_values(b: Builder, x: Tensor, index: Tensor) -> arith.Expr:
    if not b.tensor(index).dtype.is_integer:
        message = f"The indices of {b.calling} must be integers, and {index.name} is {index.dtype}. Cast it."
        raise refusal(Kind.BAD_DTYPE, message, tensors=[index.id])
    if len(index.visible) != len(x.visible):
        needed = f"{b.calling} needs indices with {plural(len(x.visible), 'axis', 'axes')}"
        message = f"Cannot index {with_shape(x)} by {with_shape(index)}: {needed}. Broadcast them first."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id, index.id])
    return ir.as_index(aligned(index))


@operator
def select(b: Builder, x: Tensor, axis: int, index: Any) -> Tensor:
    """`x` at one index of an axis, which goes."""
    at, chosen = array_axis(b, x, axis), extent(index, "The index of select")
    size = x.shape[at]
    if isinstance(chosen, arith.Const) and isinstance(size, arith.Const) and chosen.value >= size.value:
        message = f"{with_shape(x)} has no index {chosen.value} along axis {at}."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[x.id])
    root = [domain for k, domain in enumerate(array_domain(x)) if k != at]
    indices = (
        *map(ir.Mapped, range(at)),
        arith.cast(chosen, DType.INT64),
        *map(ir.Mapped, range(at, len(root))),
    )
    return b.add(
        b.op(ir.OpKind.COMPUTE, "select", ir.Load(x.id, indices, x.dtype), axis=at, index=chosen), root
    )


@operator
def take_along_axis(b: Builder, x: Tensor, index: Tensor, axis: int) -> Tensor:
    """As NumPy's. Along the other axes the two have the same sizes, or broadcast."""
    at, chosen = array_axis(b, x, axis), index_values(b, x, index)
    rank, both = len(x.visible), [x, index]
    root = [array_domain(index)[k] if k == at else joined_axis(b, both, k, both) for k in range(rank)]
    indices = tuple(chosen if k == at else ir.Mapped(k) for k in range(rank))
    return b.add(b.op(ir.OpKind.COMPUTE, b.calling, ir.Load(x.id, indices, x.dtype), axis=at), root)


@operator
def index_select(b: Builder, x: Tensor, axis: int, index: Tensor) -> Tensor:
    """As NumPy's `take`, with a vector of indices."""
    at = array_axis(b, x, axis)
    if len(b.tensor(index).visible) == 1:
        index = broadcast(b, index, [k != at for k in range(len(x.visible))])
    return take_along_axis(b, x, index, at)


@operator
def gather(b: Builder, x: Tensor, axis: int, index: Tensor) -> Tensor:
    """As PyTorch's: the result has the shape of `index`, which may be smaller than `x` along any axis."""
    at, chosen = array_axis(b, x, axis), index_values(b, x, index)
    indices = tuple(chosen if k == at else ir.Position(k) for k in range(len(x.visible)))
    # Along an expanded axis the indices repeat, but the rows that they pick from do not.
    root = [new_axis(axis.size) if axis.expanded else axis for axis in array_domain(index)]
    return b.add(b.op(ir.OpKind.COMPUTE, "gather", ir.Load(x.id, indices, x.dtype), axis=at), root)
