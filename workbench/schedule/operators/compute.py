"""Ops given by a formula over the indices of their elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from workbench.ir.axes import AxisKind
from workbench.ir.diagnostics import plural, refusal
from workbench.ir.dtypes import DType, parse_dtype
from workbench.ir.ops import Load, Mapped, OpKind, Position
from workbench.ir.scalars import ONE, Call, Expr, as_expr, call, cast, find, rewrite
from workbench.ir.state import State
from workbench.ir.tensors import Tensor
from workbench.schedule.arguments import extent, format_shape, sequence
from workbench.schedule.operators.builder import Builder, array_domain, operator
from workbench.schedule.operators.pointwise import scalar

_ASSOCIATIVE = ("add", "mul", "min", "max", "and", "or", "xor")
_LONGEST_RUN, _DEEPEST = 16, 80


def element(tensor: Tensor, indices: Sequence[Expr]) -> Load:
    if len(indices) != len(tensor.visible):
        message = (
            f"{tensor.name} {format_shape(tensor)} needs {plural(len(tensor.visible), 'index', 'indices')}, "
            f"not {len(indices)}."
        )
        raise refusal("shape-mismatch", message, tensors=[tensor.id])
    for index in indices:
        if not index.dtype.is_integer:
            message = f"An index of {tensor.name} must be an integer, not {index.dtype}. Use // or a cast."
            raise refusal("bad-dtype", message, tensors=[tensor.id])
    return Load(tensor.id, tuple(cast(index, DType.INT64) for index in indices), tensor.dtype)


def shallow(formula: Expr) -> Expr:
    """The formula with each long run of one operation regrouped in pairs, as a filter's taps are.

    Expressions are walked by recursion, so one that stays too deep is refused.
    """

    @cache
    def visit(expr: Expr, depth: int) -> Expr:
        if depth > _DEEPEST:
            raise refusal(
                "too-deep",
                f"This formula nests over {_DEEPEST} deep. Compute part of it in a stage of its own.",
            )
        terms = _run_of(expr)
        if not isinstance(expr, Call) or len(terms) <= _LONGEST_RUN:
            return expr.with_children(tuple(visit(child, depth + 1) for child in expr.children))
        terms = [visit(term, depth + len(terms).bit_length()) for term in terms]
        while len(terms) > 1:
            pairs = (terms[k : k + 2] for k in range(0, len(terms), 2))
            terms = [call(expr.function, *pair) if pair[1:] else pair[0] for pair in pairs]
        return terms[0]

    return visit(formula, 0)


def _run_of(expr: Expr) -> list[Expr]:
    """The terms of `((a + b) + c) + d`, or of a like run of another associative operation."""
    function, terms = expr.function if isinstance(expr, Call) else None, []
    while isinstance(expr, Call) and expr.function == function and function in _ASSOCIATIVE:
        expr, last = expr.args
        terms.append(last)
    return [expr, *reversed(terms)]


def _sizes(b: Builder, shape: Any) -> list[Expr]:
    return [
        extent(size, f"Each size of {b.calling}") for size in sequence(shape, f"The shape of {b.calling}")
    ]


@operator
def compute(b: Builder, shape: Any, value: Expr) -> Tensor:
    """`value` is an expression over `Position`s and `element`s."""
    sizes, value = _sizes(b, shape), as_expr(value)
    if any(not 0 <= position.axis < len(sizes) for position in find(Position, value)):
        raise refusal("bad-argument", "The formula of compute uses an index of another stage.")
    loads = [element(b.state[load.tensor], load.indices) for load in find(Load, value)]
    editor = b.editor()
    root = [editor.new(size) for size in sizes]
    value = rewrite(value, lambda e: _with_mapped(b.state, e, loads, sizes) if isinstance(e, Load) else e)
    return b.add(OpKind.COMPUTE, "compute", value, editor, root)


def _with_mapped(state: State, load: Load, loads: Sequence[Load], sizes: Sequence[Expr]) -> Expr:
    """Map an axis that every load of this tensor indexes by one and the same position, of the same size."""
    indices = list(load.indices)
    for axis, (index, domain) in enumerate(zip(load.indices, array_domain(state[load.tensor]), strict=True)):
        if (
            isinstance(index, Position)
            and not domain.is_broadcast
            and domain.extent == sizes[index.axis]
            and all(
                other.indices[axis] == index and other.indices.count(index) == 1
                for other in loads
                if other.tensor == load.tensor
            )
        ):
            indices[axis] = Mapped(index.axis)
    return load.with_children(tuple(indices))


@operator
def full(b: Builder, shape: Any, value: Any, dtype: Any = "float32") -> Tensor:
    editor = b.editor()
    root = [
        editor.new(size, AxisKind.BROADCAST if size == ONE else AxisKind.ITERATION)
        for size in _sizes(b, shape)
    ]
    return b.add(OpKind.POINTWISE, "full", cast(scalar(b, value), parse_dtype(dtype)), editor, root)


@operator
def iota(b: Builder, length: Any, start: Any = 0, step: Any = 1, dtype: Any = "int64") -> Tensor:
    result, editor = parse_dtype(dtype), b.editor()
    working = DType.FLOAT64 if result.is_float else DType.INT64
    value = cast(scalar(b, start), working) + cast(Position(0), working) * cast(scalar(b, step), working)
    root = [editor.new(extent(length, "The length of iota"))]
    return b.add(OpKind.POINTWISE, "iota", cast(value, result), editor, root)
