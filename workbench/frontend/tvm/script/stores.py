"""What following a TVMScript function leaves: its buffers, and each store with all that is round it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Expr, IndexVar, find
from workbench.arith.simplify import simplify
from workbench.diagnostics import Diagnostic, Kind, plural, refusal
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.values import Modelled, Read, Value, index_of, shown, sized


@dataclass(frozen=True, eq=False)
class For:
    """`var` counts from 0. `how` is as `loops.mark` takes it, or None for a serial loop."""

    var: IndexVar
    length: Expr
    how: str | None
    line: int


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
class Buffer(Modelled):
    """A view of another's data is read and written through `base`."""

    OFFERS = ("shape", "dtype", "data", "name")
    sizes: tuple[Expr, ...]
    dtype: DType
    line: int
    scope: str = "global"
    name: str = ""
    is_parameter: bool = False
    base: Buffer | None = None
    stores: list[Store] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"{self.name}@{self.line}"

    @property
    def shape(self) -> list[Any]:
        return [shown(size) for size in self.sizes]

    @property
    def data(self) -> Buffer:
        return self.base or self

    def located(self, key: Any) -> tuple[Expr, ...]:
        """The indices into `data`."""
        given = list(key) if isinstance(key, tuple | list) else [key]
        if any(isinstance(index, slice) for index in given):
            raise out_of_scope("vector loads and stores")
        if len(given) != len(self.sizes):
            wanted = plural(len(self.sizes), "index", "indices")
            raise refusal(Kind.SHAPE_MISMATCH, f"{self.name} needs {wanted}, not {len(given)}.")
        indices = tuple(map(index_of, given))
        if self.base is None or self.base.sizes == self.sizes:
            return indices
        flat: Expr = ZERO
        for index, size in zip(indices, self.sizes, strict=True):
            flat = flat * size + index
        found: list[Expr] = []
        for size in self.base.sizes[:0:-1]:
            flat, found = flat // size, [simplify(flat % size), *found]
        return (simplify(flat), *found)[: len(self.base.sizes)]

    def item(self, key: Any) -> Value:
        read = Read(self.data, self.located(key), self.dtype, len(self.data.stores))
        return sized(read, self.dtype, *(key if isinstance(key, tuple) else [key]))


@dataclass(eq=False)
class Store:
    """Its expressions are over its loops and the variables of its innermost block."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    conditions: tuple[Expr, ...]
    loops: tuple[For, ...]
    around: tuple[For, ...]  # with the loops on whose first trip alone it is made
    block: Block | None
    is_init: bool
    line: int

    @cached_property
    def reads(self) -> list[Read]:
        return find(Read, self.value, *self.indices, *self.conditions)


@dataclass(eq=False)
class Function:
    name: str
    site: tuple[int, ...]
    parameters: list[Buffer | Value] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    never_stored: set[Buffer] = field(default_factory=set)  # these have a store in a loop with no trips
    blocks: dict[Block, tuple[For, ...]] = field(default_factory=dict)  # with the loops round each
    lengths: dict[IndexVar, Expr] = field(default_factory=dict)
    remarks: list[tuple[int, str]] = field(default_factory=list)
    stopped: Diagnostic | None = None
    is_excerpt: bool = False  # it is lowered code, or a few quoted lines

    def counter(self, name: str, length: Expr) -> IndexVar:
        var = IndexVar(f"{name}#{len(self.lengths)}", length)
        self.lengths[var] = length
        return var
