"""What following a TVMScript function leaves: its buffers, and each store with all that is round it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workbench.arith.expr import ONE, Expr, IndexVar, find, substitute
from workbench.arith.simplify import simplify
from workbench.diagnostics import Diagnostic
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.tensors import Array, listed
from workbench.frontend.tvm.values import Read, Value, flat_index, sized, unflattened


@dataclass(frozen=True, eq=False)
class For:
    """`var` counts from 0. `how` is as `loops.mark` takes it, or None for a serial loop."""

    var: IndexVar
    length: Expr
    how: str | None
    line: int

    @property
    def name(self) -> str:
        return self.var.name.partition("#")[0]


@dataclass(eq=False)
class BlockVar:
    """`var` counts from 0, and `binding` gives it in terms of loops."""

    var: IndexVar
    length: Expr
    binding: Expr
    is_reduction: bool


@dataclass(eq=False)
class Block:
    name: str
    line: int
    vars: list[BlockVar] = field(default_factory=list)
    where: list[Expr] = field(default_factory=list)
    first_read: Buffer | None = None


@dataclass(eq=False, repr=False)
class Buffer(Array):
    """A view of another's data is read and written through `base`."""

    OFFERS = ("shape", "dtype", "data", "name")
    scope: str = "global"
    is_parameter: bool = False
    base: Buffer | None = None
    stores: list[Store] = field(default_factory=list)

    @property
    def data(self) -> Buffer:
        return self.base or self

    def located(self, key: Any) -> tuple[Expr, ...]:
        """The indices into `data`."""
        if any(isinstance(index, slice) for index in listed(key)):
            raise out_of_scope("vector loads and stores")
        indices = self.indices(listed(key))
        if self.base is None or self.base.sizes == self.sizes:
            return indices
        flat = flat_index([*map(Value, indices)], self.sizes)
        return tuple(simplify(index.expr) for index in unflattened(flat, self.base.sizes))

    def item(self, key: Any) -> Value:
        read = Read(self.data, self.located(key), self.dtype, len(self.data.stores))
        return sized(read, self.dtype, *listed(key))


@dataclass(eq=False)
class Store:
    """Its expressions are over its loops and the variables of its innermost block."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    conditions: tuple[Expr, ...]
    loops: tuple[For, ...]
    around: tuple[For, ...]  # with the loops on whose first iteration alone it is made
    block: Block | None
    is_init: bool
    line: int

    @cached_property
    def reads(self) -> list[Read]:
        return find(Read, self.value, *self.indices, *self.conditions)

    def in_loops(self, expr: Expr) -> Expr:
        return substitute(expr, {each.var: each.binding for each in self.block.vars} if self.block else {})

    @property
    def fits_block(self) -> bool:
        """Whether its block's variables say all that it does."""
        if self.block is None:
            return False
        own, indexing = {each.var for each in self.block.vars}, counters(*self.indices)
        reducing = {each.var for each in self.block.vars if each.is_reduction}
        return indexing <= own and counters(self.value) <= indexing | reducing


@dataclass(eq=False)
class Function:
    title: str
    site: tuple[int, ...]
    parameters: list[Buffer | Value] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    never_stored: set[Buffer] = field(default_factory=set)  # these have a store in a loop with no iterations
    blocks: dict[Block, tuple[For, ...]] = field(default_factory=dict)  # with the loops round each
    lengths: dict[IndexVar, Expr] = field(default_factory=dict)
    remarks: list[tuple[int, str]] = field(default_factory=list)
    stopped: Diagnostic | None = None
    is_excerpt: bool = False  # it is lowered code, or a few quoted lines

    def counter(self, name: str, length: Expr) -> IndexVar:
        var = IndexVar(f"{name}#{len(self.lengths)}", length)
        self.lengths[var] = length
        return var


def counters(*exprs: Expr) -> set[IndexVar]:
    """Those that have more than one value."""
    return {var for var in find(IndexVar, *exprs) if var.extent != ONE}
