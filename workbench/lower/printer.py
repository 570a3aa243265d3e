"""Kernel IR as text for people."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from workbench.arith.expr import Expr, Var, find, rewrite
from workbench.arith.printer import format_expr, repeated_parts
from workbench.diagnostics import plural
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.lower import kernel_ir as kir

_LONGEST_REPEAT = 30  # operations


@dataclass(frozen=True, slots=True)
class Line:
    """A line of a listing, with the statement that it is written for, and the expressions that it shows."""

    text: str
    statement: kir.Statement | None = None
    exprs: tuple[Expr, ...] = ()

    def indented(self, by: str) -> Line:
        return replace(self, text=by + self.text)

    @property
    def variables(self) -> set[str]:
        """The names of the loop indices that the line uses or declares."""
        return {var.name for var in find(Var, *_as_printed(self.exprs))}

    @property
    def tensors(self) -> set[TensorId]:
        """The tensors that the line's statement computes, with all that is nested in it."""
        inside = kir.statements([self.statement] if self.statement else [])
        return {
            s.tensor
            for s in inside
            if isinstance(s, kir.Store | kir.VectorCopy | kir.AllReduce | kir.Require)
        }


def line_for(statement: kir.Statement, text: str) -> Line:
    own = (statement.var,) if isinstance(statement, kir.For) else kir.expressions(statement)
    return Line(text, statement, (*own, statement.lane) if isinstance(statement, kir.VectorCopy) else own)


def joined(lines: Iterable[Line]) -> str:
    return "\n".join(line.text for line in lines)


def format_body(body: kir.Body) -> str:
    return joined(body_lines(body))


def body_lines(body: kir.Body, indent: str = "") -> Iterator[Line]:
    for statement in body:
        # A long part that is repeated gets a line of its own. Written out each time, it could fill pages.
        names: dict[Expr, str] = {}
        for part in repeated_parts(_as_printed(kir.expressions(statement)), _LONGEST_REPEAT):
            yield Line(f"{indent}part{len(names)} = {_format(names, part)}", statement, (part,))
            names[part] = f"part{len(names)}"
        yield line_for(statement, indent + _first_line(statement, partial(_format, names)))
        if isinstance(statement, kir.For | kir.If):
            yield from body_lines(statement.body, indent + "  ")
        if isinstance(statement, kir.If) and statement.otherwise:
            yield Line(f"{indent}else:")
            yield from body_lines(statement.otherwise, indent + "  ")


def loop_header(loop: kir.For) -> str:
    kind = ", ".join(word for word in (loop.parallel, loop.role) if word not in ("", ParallelType.SERIAL))
    return f"for {loop.var.name} in range({loop.var.extent}):{kind and f'  # {kind}'}"


def _as_printed(exprs: Iterable[Expr]) -> list[Expr]:
    """The expressions without each cell's `element`, which only the checker uses."""
    return [rewrite(e, lambda x: replace(x, element=None) if isinstance(x, kir.Cell) else x) for e in exprs]


def _format(names: Mapping[Expr, str], *exprs: Expr) -> str:
    def leaf(expr: Expr) -> str | None:
        if isinstance(expr, kir.Cell):
            return f"{expr.buffer.name}[{format_expr(expr.index, leaf)}]"
        return names.get(expr)

    return ", ".join(format_expr(expr, leaf) for expr in exprs)


def _first_line(statement: kir.Statement, text: Callable[..., str]) -> str:
    match statement:
        case kir.Allocate(buffer):
            return f"{buffer.name} = {buffer.memory} {buffer.dtype}[{buffer.size}]"
        case kir.Store(cells, values):
            return f"{text(*cells)} = {text(*values)}"
        case kir.VectorCopy(target, source):
            how = ", asynchronously" * statement.is_asynchronous
            return f"{text(target)} = {text(source)}  # {statement.width} at once{how}"
        case kir.AsyncCommit():
            return "commit"
        case kir.AsyncWait(pending):
            return f"wait until {plural(pending, 'group is', 'groups are')} pending"
        case kir.For():
            return loop_header(statement)
        case kir.If(condition):
            return f"if {text(condition)}:"
        case kir.AllReduce(cells, reducer, over):
            return f"{text(*cells)} = {reducer} over {', '.join(over)}"
        case kir.Require(condition):
            return f"{'promise' if statement.is_promise else 'require'} {text(condition)}"
        case kir.Barrier():
            return "sync block"
        case kir.GridSync():
            return "sync grid"
