"""The elements that a stage reads of a producer, as arithmetic on loops alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from workbench.analysis.ranges import ranges
from workbench.arith.expr import ZERO, Call, Const, Expr, Var, all_of, call, conjuncts
from workbench.arith.prover import is_static
from workbench.arith.simplify import simplify
from workbench.ir.op import Load, Mapped, OutOfBoundsMode, clamped
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.lower.plan.indexing import within
from workbench.lower.plan.stage import Stage

_WIDEST = 1 << 32  # of the range of a value from data, beyond which it counts as unbounded
_ARITHMETIC = ("add", "sub", "neg", "mul", "floordiv", "min", "max", "cast")


@dataclass(frozen=True, slots=True)
class Access:
    """`reader` may read `element` wherever `premise` holds. A value from data is a variable of its own."""

    reader: Stage
    load: Load
    element: tuple[Expr, ...]
    premise: Expr


def accesses(state: State, reader: Stage, tensor: Tensor) -> Iterator[Access]:
    binding = reader.sizes.binding
    shape, stored = binding.shape(tensor), binding.stored_shape(tensor)
    for load, guard in _guarded_loads(reader):
        if load.tensor != tensor.id or 0 in shape:
            continue
        element, premises = list(reader.wanted(load, tensor)), [guard]
        for axis, (index, size) in enumerate(zip(element, shape, strict=True)):
            if not is_static(index):
                element[axis] = stand_in(state, reader, load, axis)
            elif isinstance(load.indices[axis], Mapped):
                continue
            elif load.policy is OutOfBoundsMode.CLAMP:
                element[axis] = simplify(clamped(index, Const(size)))
            else:
                premises += within(index, size)
        element = [ZERO if size == 1 else index for index, size in zip(element, stored, strict=True)]
        yield Access(reader, load, tuple(element), simplify(all_of(premises)))


def _guarded_loads(stage: Stage) -> Iterator[tuple[Load, Expr]]:
    """Each load, with what the loops say wherever it is evaluated."""
    pending = [(value, stage.compute_predicate) for value in stage.op.values]
    pending += [(stage.op.epilogue, stage.write_predicate)] if stage.op.epilogue else []
    seen = set[tuple[Expr, Expr]]()
    for expr, guard in pending:  # which grows
        if (expr, guard) in seen:
            continue
        seen.add((expr, guard))
        if isinstance(expr, Load):
            yield expr, guard
        guards = [guard] * len(expr.children)
        if isinstance(expr, Call) and expr.function == "where":
            condition = stage.at_this_point(expr.args[0])
            for side, test in ((1, condition), (2, call("not", condition))):
                guards[side] = all_of([guard, *map(simplify, filter(is_static, conjuncts(test)))])
        pending += zip(expr.children, guards, strict=True)


def stand_in(state: State, reader: Stage, load: Load, axis: int) -> Expr:
    """An index that comes from data, with a variable for each part that does, and kept in bounds."""
    binding, numbers = reader.sizes.binding, count()
    scope, size = ranges(state, binding.values).within(reader.tensor), binding.shape(state[load.tensor])[axis]

    def between(low: int, high: int) -> Expr:
        return Var(f"data{axis}_{next(numbers)}", high - low + 1) + low

    def visit(expr: Expr) -> Expr | None:
        if is_static(here := reader.at_this_point(expr)) and expr.dtype.is_integer:
            return here
        low, high = scope.of(expr)
        is_exact = expr.dtype.is_integer and (low, high) != expr.dtype.limits  # else it may have wrapped
        if isinstance(expr, Call) and expr.function in _ARITHMETIC and is_exact:
            parts = [part for arg in expr.args if arg.dtype.is_integer and (part := visit(arg))]
            if len(parts) == len(expr.args):
                return parts[0] if expr.function == "cast" else call(expr.function, *parts)
        return between(low, high) if 0 <= high - low < _WIDEST else None

    index = visit(load.indices[axis])
    if index is None or not is_static(index):
        low, high = (min(max(end, 0), size - 1) for end in scope.of(load.indices[axis]))
        index = between(min(low, high), high)
    return simplify(clamped(index, Const(size)))
