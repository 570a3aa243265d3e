"""Scans, scatters and sorts. A sort here is always stable and in order, which nvFuser's options allow."""

from __future__ import annotations

from workbench.arith.expr import Const, Expr
from workbench.frontend.interp.cpp.values import Enumerator, Record
from workbench.frontend.interp.values import not_understood
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.ops import Operand, is_neutral, stored
from workbench.frontend.nvfuser.cpp.overloads import function
from workbench.frontend.nvfuser.table_entries import plain
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.spellings import REDUCERS, SCANS


def _combiner(op: Enumerator) -> str:
    if (name := op.name.lower()) not in SCANS:
        raise not_understood(f"The workbench cannot combine values by {op.name}. Use Add, Mul, Max or Min.")
    return name


def scan_by(c: Context, x: TensorRef, axis: int, combine: str, start: Expr | None = None) -> TensorRef:
    if start and not (isinstance(start, Const) and is_neutral(REDUCERS[combine], start.value, c[x].dtype)):
        raise not_understood("A scan with a custom initial value is not modelled. Omit the initial value.")
    return c.define("scan", x, axis, combine) if c[x].visible else c.define("set", x)


@function("scan")
def scan(c: Context, x: TensorRef, axis: int, op: Enumerator, start: Expr | None = None) -> TensorRef:
    return scan_by(c, x, axis, _combiner(op), start)


@function("prefixSum", "cumsum")
def prefix_sum(c: Context, x: TensorRef, axis: int) -> TensorRef:
    return scan_by(c, x, axis, "add")


@function("scatter")
def scatter(
    c: Context, x: TensorRef, axis: int, index: TensorRef, source: Operand, op: Enumerator | None = None
) -> TensorRef:
    value = source if isinstance(source, TensorRef) else plain(stored(source, c[x].dtype))
    return c.define("scatter", x, axis, index, value, **({"combine": _combiner(op)} if op else {}))


@function("argsort")
def argsort(c: Context, x: TensorRef, axis: int, descending: bool = False, stable: bool = False) -> TensorRef:
    return c.define("argsort", x, axis, descending)


@function("topk")
def topk(
    c: Context,
    x: TensorRef,
    k: Expr,
    axis: int = -1,
    largest: bool = True,
    is_sorted: bool = False,
    maybe_symbolic: bool = True,
) -> Record:
    values, indices = c.define_several("topk", x, plain(k), axis, largest)
    return Record("TopKResult", {"values": values, "indices": indices})
