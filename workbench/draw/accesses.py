"""The places in a program that read or write one tensor, and when each runs if all threads keep in step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.arith.expr import Call, Const, Expr, Var, call
from workbench.ir.op import TensorId
from workbench.lower.kernel_ir import (
    Cell,
    For,
    If,
    Kernel,
    Program,
    Repeat,
    Statement,
    Store,
    VectorCopy,
    read,
    statements,
)


@dataclass(frozen=True, slots=True)
class Place:
    """A statement runs at moment `start`, plus `index * period` for each loop round it, if `tests` hold."""

    kernel: Kernel | None = None
    start: int = 0
    loops: tuple[tuple[Var, int], ...] = ()  # outermost first, each with its period
    tests: tuple[Expr, ...] = ()

    def under(self, test: Expr) -> Place:
        return replace(self, tests=(*self.tests, test))


@dataclass(frozen=True, slots=True)
class Access:
    cell: Cell
    writes: bool
    computing: TensorId
    place: Place
    lanes: tuple[Var, ...] = ()  # of a vector, which moves at one moment


def accesses_of(program: Program, tensor: TensorId) -> list[Access]:
    """A reduction's updates are writes. Clearing its total, and reading that to add to it, are left out."""
    stores = [s for kernel in program.kernels for s in statements(kernel.body) if isinstance(s, Store)]
    totals = {cell.buffer for s in stores for cell in s.cells if cell in read(s)}
    found = []
    for statement, place in _placed(program.body, Place()):
        if isinstance(statement, VectorCopy):
            lanes, [store] = (statement.lane,), statement.as_loop().body
        else:
            lanes, store = (), statement  # type: ignore[assignment]
        assert isinstance(store, Store)
        if store.cells[0].buffer in totals and all(isinstance(value, Const) for value in store.values):
            continue
        loads = [pair for pair in _loads(store.values, place) if pair[0] not in store.cells]
        found += [Access(cell, False, store.tensor, where, lanes) for cell, where in dict.fromkeys(loads)]
        found += [Access(cell, True, store.tensor, place, lanes) for cell in store.cells]
    return [access for access in found if access.cell.buffer.tensor == tensor]


def _duration(items: Sequence[Statement | Kernel | Repeat]) -> int:
    total = 0
    for item in items:
        match item:
            case For(var, body) | Repeat(var, body):
                total += var.extent * _duration(body)
            case If(_, body, otherwise):
                total += _duration(body) + _duration(otherwise)
            case Kernel():
                total += _duration(item.body)
            case Store() | VectorCopy():
                total += 1
    return total


def _placed(
    items: Sequence[Statement | Kernel | Repeat], at: Place
) -> Iterator[tuple[Store | VectorCopy, Place]]:
    for item in items:
        match item:
            case For(var, body) | Repeat(var, body):
                yield from _placed(body, replace(at, loops=(*at.loops, (var, _duration(body)))))
            case If(condition, body, otherwise):
                yield from _placed(body, at.under(condition))
                later = replace(at, start=at.start + _duration(body))
                yield from _placed(otherwise, later.under(call("not", condition)))
            case Kernel():
                yield from _placed(item.body, replace(at, kernel=item))
            case Store() | VectorCopy():
                yield item, at
        at = replace(at, start=at.start + _duration([item]))


def _loads(exprs: Sequence[Expr], at: Place) -> Iterator[tuple[Cell, Place]]:
    """Only the chosen side of a `where` is read."""
    for expr in exprs:
        if isinstance(expr, Cell):
            yield from [(expr, at), *_loads([expr.index], at)]
        elif isinstance(expr, Call) and expr.function == "where":
            condition, then, otherwise = expr.args
            yield from _loads([condition], at)
            yield from _loads([then], at.under(condition))
            yield from _loads([otherwise], at.under(call("not", condition)))
        else:
            yield from _loads(expr.children, at)
