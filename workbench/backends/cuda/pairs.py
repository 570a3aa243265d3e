"""Computes on 16-bit floats two at a time, with the GPU's packed arithmetic and conversions.

A pair is two adjacent elements in one 32-bit register, the first in its low half. Kernel IR spells a bfloat16
product as `bfloat16(float32(a) * float32(b))`, which rounds twice, and `mul.rn.bf16x2` rounds once. The two
agree for every sum, difference and product, because a float32 has at least 2p + 2 bits where the narrow type
has p. So each op still rounds as it does on the other back ends.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from workbench.arith.dtypes import DType, converted
from workbench.arith.expr import ZERO, Call, Const, Expr, Var, find, rewrite, walk
from workbench.arith.prover import is_static
from workbench.arith.simplify import bounds, linear, simplify
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower import queries

PAIR = DType.UINT32
_LONGEST = 32  # iterations; the compiler unrolls such a loop, which keeps its pairs in registers
_MOST_INNER_LOOPS = 3  # numba's time grows as the square of the number of loops


@dataclass(frozen=True, slots=True)
class Packed(Expr):
    """A call of one of the prelude's helpers for pairs, such as `mul_bfloat16x2`."""

    helper: str
    args: tuple[Expr, ...]
    dtype: DType = PAIR

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Packed(self.helper, children, self.dtype)


@dataclass(frozen=True, slots=True)
class PairCell(kir.Cell):
    """A cell of a local array of 16-bit floats together with the next one."""

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return PAIR

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return PairCell(self.buffer, *children)


def pair_halves(kernel: kir.Kernel) -> kir.Kernel:
    """Take two iterations at once in each short innermost loop that rounds to 16 bits.

    What has no packed form, such as float32 arithmetic, runs in an inner loop over the two elements.
    """

    def pair(statement: kir.Statement) -> kir.Statement:
        return (
            _Pairing(statement).loop() if isinstance(statement, kir.For) and _suits(statement) else statement
        )

    return replace(kernel, body=kir.transform(kernel.body, pair))


def _suits(loop: kir.For) -> bool:
    inside = list(kir.statements(loop.body))
    return (
        loop.var.extent in range(2, _LONGEST + 1, 2)
        and all(isinstance(statement, kir.Allocate | kir.Store | kir.If) for statement in inside)
        and any(buffer.dtype.is_half for buffer in queries.buffers_written(loop.body))
    )


def is_in_local_array(cell: kir.Cell) -> bool:
    """Whether it is safe to read wherever it stands, even if a predicate around it is false."""
    low, high = bounds(cell.index) if is_static(cell.index) else (-1, 0)
    return cell.buffer.memory is Memory.LOCAL and low >= 0 and max(high, 1) < cell.buffer.size


def _computes(value: Expr) -> bool:
    """Whether a pair comes from a packed instruction, and is not merely moved."""
    return any(packed.helper != "pair" for packed in find(Packed, value))


class _Pairing:
    """One loop. Its `variables` are the single registers that live for one iteration."""

    def __init__(self, loop: kir.For) -> None:
        self._loop = loop
        self._body = [statement for statement in loop.body if not isinstance(statement, kir.Allocate)]
        self._allocated = [statement.buffer for statement in loop.body if isinstance(statement, kir.Allocate)]
        self._variables = {b for b in self._allocated if b.size == 1 and b.memory is Memory.LOCAL}
        self._written = queries.buffers_written(loop.body)
        self._turn, self._half = Var(loop.var.name, loop.var.extent // 2), Var("half", 2)
        self._definitions = self._movable_definitions()

    def loop(self) -> kir.For:
        """The loop over pairs, or the old loop if that would be wrong or gain nothing."""
        body = self._regrouped()
        values = (store.values[0] for store in body if isinstance(store, kir.Store))
        inner_loops = sum(isinstance(statement, kir.For) for statement in body)
        if not any(map(_computes, values)) or inner_loops > _MOST_INNER_LOOPS or not self._may_regroup(body):
            return self._loop
        return replace(self._loop, var=self._turn, body=self._with_fewer_arrays(body), role="in pairs")

    def _movable_definitions(self) -> dict[kir.Buffer, Expr]:
        """The variables, other than 16-bit floats, that a later statement may replace with their formulas."""
        everything = list(kir.statements(self._body))
        writes = Counter(cell.buffer for statement in everything for cell in kir.written(statement))
        parts = walk(
            *(value for store in kir.find_statements(kir.Store, self._body) for value in store.values)
        )
        uses = Counter(child for part in parts for child in part.children)
        found: dict[kir.Buffer, Expr] = {}
        overwritten: set[kir.Buffer] = set()
        for statement in reversed(self._body):
            overwritten |= queries.buffers_written((statement,))
            match statement:
                case kir.Store((cell,), (value,)) if (
                    cell.buffer in self._variables and writes[cell.buffer] == 1
                ):
                    is_cheap = isinstance(value, kir.Cell) or (
                        isinstance(value, Call) and value.function == "cast"
                    )
                    is_stable = overwritten.isdisjoint(read.buffer for read in queries.cells_in(value))
                    if not cell.dtype.is_half and is_stable and (is_cheap or uses[cell] <= 1):
                        found[cell.buffer] = value
        return found

    def _regrouped(self) -> kir.Body:
        """Each statement on pairs, or else in an inner loop. One that is no longer read is dropped."""
        kept: list[tuple[bool, kir.Statement]] = []
        read: set[str] = set()
        read_as_pairs: set[str] = set()
        for statement in reversed(self._body):
            written = queries.buffers_written((statement,))
            if written <= self._variables and read.isdisjoint(buffer.name for buffer in written):
                continue
            packed = self._packed_store(statement, read_as_pairs)
            [new] = (packed,) if packed else kir.map_expressions((statement,), self._in_inner_loop)
            cells = [cell for inner in kir.statements([new]) for cell in kir.read(inner)]
            read |= {cell.buffer.name for cell in cells}
            read_as_pairs |= {cell.buffer.name for cell in cells if isinstance(cell, PairCell)}
            kept.append((packed is not None, new))
        body: list[kir.Statement] = []
        for is_packed, run in groupby(reversed(kept), key=lambda item: item[0]):
            statements = tuple(statement for _, statement in run)
            body += statements if is_packed else [kir.For(self._half, statements)]
        return tuple(body)

    def _may_regroup(self, body: kir.Body) -> bool:
        """Both iterations run a part before the next, so parts may share only an iteration's own cells."""
        parts = Counter(buffer for part in body for buffer in queries.buffers_in((part,)))
        for buffer in self._written - self._variables:
            cells = {
                replace(cell, element=None)
                for cell, _ in queries.accesses(self._loop.body)
                if cell.buffer == buffer
            }
            is_own = len(cells) == 1 and self._is_adjacent(*cells) and buffer not in self._allocated
            in_pairs = any(isinstance(part, kir.Store) and part.cells[0].buffer == buffer for part in body)
            if not is_own and (parts[buffer] > 1 or in_pairs):
                return False
        return True

    def _with_fewer_arrays(self, body: kir.Body) -> kir.Body:
        """A variable needs an array of two only if it passes from one element at a time to both at once."""
        users: dict[str, set[int | None]] = {buffer.name: set() for buffer in self._variables}
        for place, part in enumerate(body):
            for cell, loops in queries.accesses((part,)):
                user = None if isinstance(cell, PairCell) else place if loops else -1
                users.get(cell.buffer.name, set()).add(user)

        def narrowed(expr: Expr) -> Expr:
            if (
                not isinstance(expr, kir.Cell)
                or len(found := users.get(expr.buffer.name, ())) != 1
                or -1 in found
            ):
                return expr
            return kir.Cell(replace(expr.buffer, size=1, dtype=expr.dtype), ZERO)

        body = kir.rewrite_expressions(body, narrowed)
        names = {buffer.name for buffer in self._allocated}
        return *(kir.Allocate(buffer) for buffer in queries.buffers_in(body) if buffer.name in names), *body

    def _is_adjacent(self, cell: kir.Cell) -> bool:
        """Whether the next iteration has the next cell."""
        var = self._loop.var
        return is_static(cell.index) and queries.terms_with(linear(cell.index), [var]).terms == {var: 1}

    def _at(self, expr: Expr, half: Expr) -> Expr:
        """The expression for one element of the pair."""

        def rule(part: Expr) -> Expr:
            if type(part) is not kir.Cell:
                return self._turn * 2 + half if part == self._loop.var else part
            if part.buffer in self._variables:
                return kir.Cell(replace(part.buffer, size=2), half)
            return kir.Cell(part.buffer, simplify(part.index) if is_static(part.index) else part.index)

        return rewrite(expr, rule)

    def _in_inner_loop(self, expr: Expr) -> Expr:
        """A bfloat16 is widened straight from its pair, which takes half the instructions."""

        def unpacked(part: Expr) -> Expr:
            match part:
                case Call("cast", (kir.Cell(buffer) as cell,), DType.FLOAT32) if cell.dtype is DType.BFLOAT16:
                    if buffer not in self._written and is_in_local_array(cell) and self._is_adjacent(cell):
                        return Packed("from_bfloat16x2", (self._as_pair(cell), self._half), DType.FLOAT32)
            return part

        return self._at(rewrite(expr, unpacked), self._half)

    def _both(self, helper: str, expr: Expr) -> Packed:
        return Packed(helper, (self._at(expr, ZERO), self._at(expr, Const(1))))

    def _pair_cell(self, cell: kir.Cell) -> PairCell | None:
        if cell.buffer.memory is not Memory.LOCAL or not (
            cell.buffer in self._variables or self._is_adjacent(cell)
        ):
            return None
        return self._as_pair(cell)

    def _as_pair(self, cell: kir.Cell) -> PairCell:
        first = self._at(cell, ZERO)
        assert isinstance(first, kir.Cell)
        return PairCell(first.buffer, first.index)

    def _packed_store(self, statement: kir.Statement, read_as_pairs: set[str]) -> kir.Store | None:
        match statement:
            case kir.Store((cell,), (value,)) if cell.dtype.is_half and (target := self._pair_cell(cell)):
                pair = self._packed(value)
                is_joined = isinstance(pair, Packed) and pair.helper == "pair"
                is_wanted = cell.buffer not in self._variables or cell.buffer.name in read_as_pairs
                if _computes(pair) or (is_wanted and not is_joined):
                    return replace(statement, cells=(target,), values=(pair,))
        return None

    def _packed(self, value: Expr) -> Expr:
        """The pair of a 16-bit value."""
        dtype = value.dtype
        if pair := self._exact(value, dtype):
            return pair
        match value:
            case Call("cast", (wide,)) if wide.dtype is DType.FLOAT32:
                formula = self._defined(wide)
                if isinstance(formula, Call) and formula.function in ("add", "sub", "mul"):
                    a, b = (self._exact(arg, dtype) for arg in formula.args)
                    if a and b:
                        return Packed(f"{formula.function}_{dtype}x2", (a, b))
                return self._exact(wide, dtype) or self._both(f"to_{dtype}x2", wide)
        return self._both("pair", value)

    def _defined(self, value: Expr) -> Expr:
        while isinstance(value, kir.Cell) and value.buffer in self._definitions:
            value = self._definitions[value.buffer]
        return value

    def _common_test(self, condition: Expr) -> Expr | None:
        """The condition as one test of indices, if both elements of a pair are sure to agree on it."""

        @cache
        def written_out(part: Expr) -> Expr:
            formula = self._defined(part)
            return part if formula is part or part.dtype.is_float else rewrite(formula, written_out)

        if not is_static(test := rewrite(condition, written_out)):
            return None
        first, second = (simplify(self._at(test, Const(half))) for half in (0, 1))
        return first if first == second else None

    def _exact(self, value: Expr, dtype: DType) -> Expr | None:
        """The pair of a value that is sure to fit `dtype` without rounding, if there is a way to pack it."""
        match value := self._defined(value):
            case Const(number) | Call("cast", (Const(number, DType.INT64),)):
                wide = float(converted(number, value.dtype))
                if str(wide) == "0.0":
                    return Const(0, PAIR)
                if float(converted(wide, dtype)) == wide:
                    return self._both(f"to_{dtype}x2", Const(wide, DType.FLOAT32))
            case kir.Cell() if value.dtype is dtype:
                return self._pair_cell(value)
            case Call("cast", (narrow,), DType.FLOAT32) if narrow.dtype is dtype:
                return self._packed(narrow)
            case Call("neg" | "abs" as function, (operand,)) if pair := self._exact(operand, dtype):
                return Packed(f"{function}_pair", (pair,))
            case Call("where", (condition, *sides)) if test := self._common_test(condition):
                a, b = (self._packed(x) if x.dtype is dtype else self._exact(x, dtype) for x in sides)
                return Call("where", (test, a, b), PAIR) if a and b else None
        return None
