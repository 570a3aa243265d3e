"""The arguments of steps, written as the Python that a user would type."""

from __future__ import annotations

import keyword
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

from workbench.arith.expr import NARROW, TRUE, ZERO, Call, Const, Expr, Symbol, as_expr, call, find
from workbench.arith.printer import LONGEST_REPEAT, format_expr, repeated_parts
from workbench.arith.simplify import simplify
from workbench.ids import TensorId
from workbench.ir import op as ir
from workbench.ir.state import State


@dataclass(frozen=True, slots=True)
class TensorRef:
    """A tensor among the arguments of a step."""

    id: TensorId


def is_variable(name: str) -> bool:
    """Whether Python code can hold a value under this name, beside the names that steps use."""
    is_reserved = keyword.iskeyword(name) or name in ("f", "wb", "float") or name.startswith("__")
    return name.isidentifier() and name.isascii() and not is_reserved


def handle(name: str) -> str:
    """How a message refers to a tensor in a call that the user may paste: `f['t1']`."""
    return f"f[{name!r}]"


def variable(state: State, tensor: TensorId) -> str:
    """How a script refers to a tensor, which an earlier line has assigned to a variable if it can."""
    name = state[tensor].name
    return name if is_variable(name) else handle(name)


def format_load(state: State, load: ir.Load, indices: str) -> str:
    if load.policy is ir.OutOfBoundsMode.ERROR:
        return f"{variable(state, load.tensor)}[{indices or '()'}]"
    fill = "" if load.fill is None else f", value={format_argument(state, load.fill)}"
    return f"{variable(state, load.tensor)}.load([{indices}], {load.policy.value!r}{fill})"


def format_reduction(reduction: ir.Reduce, term: str, axes: Sequence[str]) -> str:
    widens = reduction.reducer in ("sum", "prod") and not reduction.dtype.is_float
    dtype = f", dtype={reduction.dtype.value!r}" if widens and reduction.dtype != "int64" else ""
    over = axes[0] if len(axes) == 1 else f"[{', '.join(axes)}]"
    return f"wb.{reduction.reducer}({term}, {over}{dtype})"


def reduce_variables(formulas: Sequence[Expr], stem: str = "i") -> dict[ir.ReduceIndex, str]:
    """The variable that holds each reduce axis of some formulas. `stem` is that of their positions."""
    return {index: f"r{stem[1:]}{number}" for number, index in enumerate(find(ir.ReduceIndex, *formulas))}


def format_parameters(rank: int, formula: Any, size: Callable[[Expr], str], stem: str = "i") -> str:
    """Those of a stage's lambda. Its reduce axes are declared as their defaults."""
    parameters = [f"{stem}{axis}" for axis in range(rank)]
    formulas = formula if isinstance(formula, tuple) else [as_expr(formula)]
    for index, name in reduce_variables(formulas, stem).items():
        is_clipped = isinstance(index.extent, Call) and index.extent == call("max", index.extent.args[0], 0)
        stop = simplify(index.start + (index.extent.children[0] if is_clipped else index.extent))
        span = size(index.extent) if index.start == ZERO else f"({size(index.start)}, {size(stop)})"
        parameters.append(f"{name}=wb.reduce_axis({span}, name={index.name!r})")
    return ", ".join(parameters)


def format_update(
    state: State,
    starts: Sequence[TensorRef],
    over: tuple[Expr, ...],
    indices: Sequence[Expr],
    values: Sequence[Expr],
    condition: Expr = TRUE,
    spell: Callable[[Expr], str] | None = None,
    stem: str = "i",
) -> list[str]:
    """The arguments of `wb.update`. `spell` writes a formula, whose reduce axes are numbered as in `over`."""
    text = spell or partial(format_argument, state, over=over)

    def one_or_list(texts: Sequence[str]) -> str:
        return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"

    parts = [f"[{', '.join(map(text, indices))}]", one_or_list(list(map(text, values)))]
    parts += [f"over={one_or_list(list(map(text, over)))}"] if over else []
    parts += [] if condition == TRUE else [f"where={text(condition)}"]
    parameters = format_parameters(len(indices), over, text, stem)
    tensors = one_or_list([variable(state, start.id) for start in starts])
    return [tensors, f"lambda {parameters}: wb.store({', '.join(parts)})"]


def format_argument(state: State, value: Any, over: Sequence[Expr] = ()) -> str:
    """An argument of a step, as Python. Its reduce axes are numbered from those of `over`."""

    long = repeated_parts([value], LONGEST_REPEAT) if isinstance(value, Expr) else {}

    def leaf(expr: Expr) -> str | None:
        if expr in long:
            return "..."
        if isinstance(expr, ir.Position | ir.Mapped):
            return f"i{expr.axis}"
        if isinstance(expr, ir.Load):
            indices = ", ".join(format_expr(index, leaf) for index in expr.indices)
            return format_load(state, expr, indices)
        if isinstance(expr, ir.ReduceIndex):
            return reduce_variables([*over, value])[expr]
        if isinstance(expr, ir.Reduce):
            return format_reduction(expr, format_expr(expr.term, leaf), [str(leaf(k)) for k in expr.over])
        if isinstance(expr, Call) and expr.function == NARROW:
            return format_expr(expr.args[0], leaf, above=6)
        if isinstance(expr, ir.BoundsCheck):
            return format_expr(expr.value, leaf, above=6)
        return "total" if isinstance(expr, ir.Reduced) else None

    if isinstance(value, TensorRef):
        return variable(state, value.id)
    if isinstance(value, Const | Enum):
        return format_argument(state, value.value)
    if isinstance(value, Symbol) and value not in state.inputs:
        return repr(value.name)
    if isinstance(value, Expr):
        return format_expr(value, leaf)
    if isinstance(value, tuple):
        return f"[{', '.join(format_argument(state, item) for item in value)}]"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
