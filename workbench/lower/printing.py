"""Kernel IR as text for people."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.ir.axes import ParallelType
from workbench.ir.printing import format_expr
from workbench.ir.scalars import Expr
from workbench.lower.kernel import (
    Allocate,
    AllReduce,
    Barrier,
    Body,
    Cell,
    For,
    GridSync,
    If,
    Require,
    Store,
    VectorCopy,
)


def format_body(body: Body) -> str:
    return "\n".join(_lines(body))


def loop_header(loop: For) -> str:
    kind = "" if loop.parallel is ParallelType.SERIAL else f"  # {loop.parallel}"
    return f"for {loop.var.name} in range({loop.var.extent}):{kind}"


def _text(*exprs: Expr) -> str:
    def spell(expr: Expr) -> str | None:
        return f"{expr.buffer.name}[{_text(expr.index)}]" if isinstance(expr, Cell) else None

    return ", ".join(format_expr(expr, spell) for expr in exprs)


def _indented(body: Body) -> Iterator[str]:
    return (f"  {line}" for line in _lines(body))


def _lines(body: Body) -> Iterator[str]:
    for statement in body:
        match statement:
            case Allocate(buffer):
                yield f"{buffer.name} = {buffer.memory} {buffer.dtype}[{buffer.size}]"
            case Store(cells, values):
                yield f"{_text(*cells)} = {_text(*values)}"
            case VectorCopy(target, source):
                yield f"{_text(target)} = {_text(source)}  # {statement.width} at once"
            case For(_, inner):
                yield loop_header(statement)
                yield from _indented(inner)
            case If(condition, inner, otherwise):
                yield f"if {_text(condition)}:"
                yield from _indented(inner)
                yield from ("else:", *_indented(otherwise)) if otherwise else ()
            case AllReduce(cells, reducer, over):
                yield f"{_text(*cells)} = {reducer} over {', '.join(over)}"
            case Require(condition):
                yield f"require {_text(condition)}"
            case Barrier():
                yield "sync block"
            case GridSync():
                yield "sync grid"
