"""Whether the iterations of a loop keep out of each other's way."""

from __future__ import annotations

from collections.abc import Collection

from workbench.arith.expr import Expr, Var
from workbench.arith.simplify import Linear, linear
from workbench.backends.cpu.facts import accesses, allocated_in, buffers_written, cells_in, variables
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Buffer, For, statements

# For each buffer, where an iteration's own cells start. None if two iterations may touch the same cell.
Ownership = dict[Buffer, Linear | None]


def is_independent(loop: For) -> bool:
    """Whether no iteration touches a cell that another writes."""
    changed = buffers_written(loop.body) - allocated_in(loop.body)
    if loop.parallel is ParallelType.VECTORIZE:  # which vouches for indices that are too involved to prove
        changed = {buffer for buffer in changed if buffer.memory is Memory.LOCAL}
    owners = ownership(loop)
    return all(owners[buffer] is not None for buffer in changed)


def ownership(loop: For) -> Ownership:
    inner = {statement.var for statement in statements(loop.body) if isinstance(statement, For)}
    owners: Ownership = {}
    for cell, _ in accesses(loop.body):
        own = _own_start(cell.index, loop.var, inner)
        owners[cell.buffer] = own if owners.get(cell.buffer, own) == own else None
    return owners


def _own_start(index: Expr, var: Var, inner: Collection[Var]) -> Linear | None:
    """The index without the inner loops' terms, if those cannot lead it to another iteration's cells."""
    whole = linear(index)
    step = abs(whole.terms.get(var, 0))
    if not step or cells_in(index) or any(atom != var and var in variables(atom) for atom in whole.terms):
        return None
    moving = Linear({atom: k for atom, k in whole.terms.items() if not variables(atom).isdisjoint(inner)})
    low, high = moving.divide(step * var.extent)[1].bounds()
    return whole - moving if low >= 0 and high < step else None
