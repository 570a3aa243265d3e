"""The kernel IR: what lowering makes and every back end takes, with the functions that walk and rewrite it.

All sizes are integers, since kernels are specialised to the shapes of a call. Indices are simplified
expressions over `Var`s, with no names for their parts, so that a back end sees how each depends on a thread.
A module that builds many kinds of statement imports this one as `kir`, which is nvFuser's name for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import TypeVar

from workbench.arith.dtypes import DType
from workbench.arith.expr import TRUE, ZERO, Call, E, Expr, Symbol, Var, find, rewrite, substitute
from workbench.diagnostics import Diagnostic, Error, Kind, plural
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CacheOp
from workbench.ir.op import Reducer
from workbench.ir.step import Step
from workbench.ir.tensor import Memory
from workbench.lower.binding import unravel
from workbench.lower.device import H100

WARP = H100.warp  # threads
WIDEST_ACCESS = H100.vector_bytes  # bytes
RECORD_WORDS = 4  # int64s: a flag that the first thread to fail takes, then the fields of its `Witness`
BLOCK_TYPES = (ParallelType.BIDX, ParallelType.BIDY, ParallelType.BIDZ)
THREAD_TYPES = (ParallelType.TIDX, ParallelType.TIDY, ParallelType.TIDZ)
LAUNCH_NAMES = dict(zip((*BLOCK_TYPES, *THREAD_TYPES), ("bx", "by", "bz", "tx", "ty", "tz"), strict=True))


class Role(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    TEMPORARY = "temporary"


@dataclass(frozen=True, slots=True)
class Buffer:
    """A flat array: one for the program if global, for each block if shared, for each thread if local.

    `name` is an ASCII identifier, unique in the program. `label` is the user's name, for messages only.
    """

    name: str
    dtype: DType
    size: int
    memory: Memory
    role: Role = Role.TEMPORARY
    tensor: TensorId | None = None
    label: str = ""
    shape: tuple[int, ...] = ()  # of the tensor that `element`s index, with 1 for a broadcast
    updated_by: TensorId | None = None  # for an input, the output that the kernels store in its cells

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_read_only(self) -> bool:
        return self.role is Role.INPUT and self.updated_by is None


@dataclass(frozen=True, slots=True)
class Cell(Expr):
    """`buffer[index]`: a load where it stands in an expression.

    `element` is the row-major number, in `buffer.shape`, of the element that the cell should hold here.
    Only the checker evaluates it. It is None for partial results.
    """

    buffer: Buffer
    index: Expr
    element: Expr | None = None

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.buffer.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.index,) if self.element is None else (self.index, self.element)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Cell(self.buffer, *children)


@dataclass(frozen=True, slots=True)
class Allocate:
    """A local or shared buffer's life starts here, with undefined contents, and ends with this body."""

    buffer: Buffer


@dataclass(frozen=True, slots=True)
class Store:
    """Compute all the values, then write each to its cell. Only siblings have more than one."""

    cells: tuple[Cell, ...]
    values: tuple[Expr, ...]
    tensor: TensorId  # the one whose computation this is part of

    @property
    def running_sums(self) -> list[Expr]:
        """The values that add a term to their own cell. No other sum may be fused with a product."""
        pairs = zip(self.cells, self.values, strict=True)
        return [x for cell, x in pairs if isinstance(x, Call) and x.function == "add" and x.args[0] == cell]


@dataclass(frozen=True, slots=True)
class If:
    """Every thread of a block takes the same side, if there is a `Barrier` or `AllReduce` inside."""

    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True)
class For:
    """A loop of `var` over its extent.

    A Vectorize loop's iterations are independent. A loop with a block or thread type stands only in the nest
    that is shown to people: `Kernel.body` has none.
    """

    var: Var
    body: Body
    parallel: ParallelType = ParallelType.SERIAL
    axes: tuple[AxisId, ...] = ()  # the loop axes that share it
    role: str = ""  # "prologue" or "main loop", around a circular buffer; it is only shown

    @property
    def is_vectorized(self) -> bool:
        return self.parallel is ParallelType.VECTORIZE


@dataclass(frozen=True, slots=True)
class VectorCopy:
    """Copy `width` adjacent cells in one access on each side that is not local.

    Both indices are multiples of `width`, and all of it is 16 bytes at most. `lane` counts the cells in the
    `element`s; the indices do not use it. An asynchronous copy lands at any time up to an `AsyncWait`.
    """

    target: Cell
    source: Cell
    lane: Var
    tensor: TensorId
    cache_op: CacheOp | None = None  # only an asynchronous copy has one

    @property
    def is_asynchronous(self) -> bool:
        """It no longer is once its buffer has been moved to global memory."""
        return self.cache_op is not None and self.target.buffer.memory is Memory.SHARED

    @property
    def width(self) -> int:
        return self.lane.extent

    def as_loop(self) -> For:
        target, source = (replace(cell, index=cell.index + self.lane) for cell in (self.target, self.source))
        return For(self.lane, (Store((target,), (source,), self.tensor),), ParallelType.VECTORIZE)


@dataclass(frozen=True, slots=True)
class AsyncCommit:
    """Make a group of the asynchronous copies that this thread has issued since its last one."""


@dataclass(frozen=True, slots=True)
class AsyncWait:
    """Wait for all but the newest `pending` of this thread's groups. Others see them after a `Barrier`."""

    pending: int


@dataclass(frozen=True, slots=True)
class Barrier:
    """Wait for the block's other threads, and see what they wrote."""


@dataclass(frozen=True, slots=True)
class AllReduce:
    """Combine local `cells` over the threads that differ only along `over`. All of them get the result.

    It is no barrier for other memory.
    """

    cells: tuple[Cell, ...]
    reducer: Reducer
    over: tuple[ParallelType, ...]
    tensor: TensorId


@dataclass(frozen=True, slots=True)
class GridSync:
    """Wait for all blocks. Lowering cuts the kernel here, so no back end sees one."""


@dataclass(frozen=True, slots=True)
class Require:
    """Fail the run with `Program.failures[failure]` unless the condition holds.

    Only then are `index` and `element` evaluated, for the `Witness`. The thread goes on, since the accesses
    that follow are kept in bounds anyway. Those after a promise are not, so only the checker tests one.
    """

    condition: Expr
    failure: int
    tensor: TensorId
    index: Expr = ZERO
    element: Expr = ZERO
    is_promise: bool = False


Sync = AsyncCommit | AsyncWait | Barrier | AllReduce | GridSync
Statement = Allocate | Store | If | For | VectorCopy | Require | Sync
Body = tuple[Statement, ...]
S = TypeVar("S", bound=Statement)


@dataclass(frozen=True, slots=True)
class Witness:
    """The `Require` that failed first, by its number, with the values of its `index` and `element`."""

    failure: int
    index: int
    element: int


def witness_in(record: Sequence[int]) -> Witness | None:
    return Witness(*map(int, record[1:RECORD_WORDS])) if record[0] else None


@dataclass(frozen=True, slots=True)
class Failure:
    """A read that may be out of bounds, with what is needed to report it.

    `reader`, a tensor of this `shape`, reads `source` along `axis`, which has `size` elements.
    """

    reader: str
    shape: tuple[int, ...]
    source: str
    axis: int
    size: int
    is_promise: bool = False
    tensors: tuple[TensorId, ...] = ()
    fixes: tuple[Step, ...] = ()
    is_trusted: bool = False  # only the checker tests it
    is_step: bool = False  # `shape` is then that of the loops of an update, and not of its array
    writes: bool = False

    def at(self, index: int, element: int) -> Diagnostic:
        """The error for a read at `index`, while the element with this row-major number was computed."""
        if self.is_promise:
            advice = (
                'The "promise" policy assumes that this never happens, so the kernel is not safe to run. '
                'Use the policy "error",'
            )
        else:
            advice = "Correct the index, guard the load with where, or use the policy"
        advice += ' "clamp" or "fill".'
        if self.is_step and self.source == self.reader:
            advice = "Correct or clamp the index, or skip such steps with where=."
        message = f"{self.describe(index, unravel(element, self.shape))} {advice}"
        kind = Kind.BROKEN_PROMISE if self.is_promise else Kind.OUT_OF_BOUNDS
        return Diagnostic(kind, message, self.tensors, fixes=self.fixes)

    def describe(self, index: int, position: list[int]) -> str:
        return (
            f"{self.reader}{' at step ' * self.is_step}{position} "
            f"{'writes' if self.writes else 'reads'} {self.source} out of bounds: "
            f"at index {index} along axis {self.axis}, which has {plural(self.size, 'element')}."
        )


@dataclass(frozen=True, slots=True)
class Launch:
    """The sizes of the grid and of a block, as (x, y, z)."""

    grid: tuple[int, int, int] = (1, 1, 1)
    block: tuple[int, int, int] = (1, 1, 1)

    def var(self, parallel: ParallelType) -> Var:
        """The block or thread index of this type."""
        extents = dict(zip(LAUNCH_NAMES, (*self.grid, *self.block), strict=True))
        return Var(LAUNCH_NAMES[parallel], extents[parallel])

    @property
    def block_vars(self) -> list[Var]:
        return list(map(self.var, BLOCK_TYPES))

    @property
    def thread_vars(self) -> list[Var]:
        return list(map(self.var, THREAD_TYPES))

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        """The number of threads in one block."""
        return math.prod(self.block)


@dataclass(frozen=True, slots=True)
class Kernel:
    """What each thread runs. `counters` are the variables of the `Repeat`s around it, outermost first."""

    name: str
    launch: Launch
    body: Body
    counters: tuple[Var, ...] = ()


@dataclass(frozen=True, slots=True)
class Repeat:
    """A loop on the host: what is left of a serial loop with a grid sync inside."""

    var: Var
    body: HostBody


HostBody = tuple[Kernel | Repeat, ...]


@dataclass(frozen=True, slots=True)
class Program:
    """Kernels, run one after another over the same global buffers and scalars."""

    body: HostBody
    buffers: tuple[Buffer, ...]  # the global ones: inputs, then outputs, then temporaries
    scalars: tuple[Symbol, ...] = ()  # passed at each launch; their names are identifiers
    failures: tuple[Failure, ...] = ()

    def raise_if_failed(self, witness: Witness | None) -> None:
        if witness:
            raise Error(self.failures[witness.failure].at(witness.index, witness.element))

    def map_kernels(self, change: Callable[[Kernel], Kernel | Repeat | None]) -> Program:
        """Replace each kernel, in order. One for which `change` returns None is dropped."""

        def visit(items: HostBody) -> HostBody:
            changed = (change(x) if isinstance(x, Kernel) else Repeat(x.var, visit(x.body)) for x in items)
            return tuple(filter(None, changed))

        return replace(self, body=visit(self.body))

    def without_promises(self) -> Program:
        """The program with no tests of promises, as every back end but the checker runs it."""

        def trust(statement: Statement) -> Statement | Body:
            return () if isinstance(statement, Require) and statement.is_promise else statement

        if not any(failure.is_trusted for failure in self.failures):
            return self
        return self.map_kernels(lambda kernel: replace(kernel, body=transform(kernel.body, trust)))

    @property
    def can_fail(self) -> bool:
        return not all(failure.is_trusted for failure in self.failures)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        def inside(items: HostBody) -> Iterator[Kernel]:
            for item in items:
                yield from [item] if isinstance(item, Kernel) else inside(item.body)

        return tuple(inside(self.body))

    def launches(self) -> Iterator[tuple[Kernel, tuple[int, ...]]]:
        """Each launch in order, with the values of its kernel's counters."""
        return _launches(self.body, ())


def _launches(items: HostBody, counters: tuple[int, ...]) -> Iterator[tuple[Kernel, tuple[int, ...]]]:
    for item in items:
        if isinstance(item, Kernel):
            yield item, counters
        else:
            for counter in range(item.var.extent):
                yield from _launches(item.body, (*counters, counter))


def guarded(condition: Expr, body: Body) -> Body:
    """The body under a predicate, with no `If` where none is needed."""
    return body if condition == TRUE or not body else (If(condition, body),)


def statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, nested ones too, in the order written."""
    for statement in body:
        yield statement
        if isinstance(statement, For | If):
            yield from statements(statement.body)
        if isinstance(statement, If):
            yield from statements(statement.otherwise)


def find_statements(kind: type[S], body: Iterable[Statement]) -> list[S]:
    return [statement for statement in statements(body) if isinstance(statement, kind)]


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """The statement's own expressions, not those of its body."""
    match statement:
        case Store(cells, values):
            return *cells, *values
        case If(condition):
            return (condition,)
        case Require(condition, index=index, element=element):
            return condition, index, element
        case VectorCopy(target, source):
            return target, source
        case AllReduce(cells):
            return cells
    return ()


def written(statement: Statement) -> tuple[Cell, ...]:
    if isinstance(statement, Store | AllReduce):
        return statement.cells
    return (statement.target,) if isinstance(statement, VectorCopy) else ()


def read(statement: Statement) -> list[Cell]:
    if isinstance(statement, Store):
        return find(Cell, *statement.values, *(cell.index for cell in statement.cells))
    if isinstance(statement, VectorCopy):
        return find(Cell, statement.source, statement.target.index)
    return find(Cell, *expressions(statement))


def map_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if isinstance(statement, If):
        return If(statement.condition, change(statement.body), change(statement.otherwise))
    return replace(statement, body=change(statement.body)) if isinstance(statement, For) else statement


def transform(body: Body, rule: Callable[[Statement], Statement | Body]) -> Body:
    """Apply `rule` to every statement, inner ones first. It returns one statement, or any number of them."""
    result: list[Statement] = []
    for statement in body:
        new = rule(map_bodies(statement, partial(transform, rule=rule)))
        result += new if isinstance(new, tuple) else [new]
    return tuple(result)


def replace_outermost(body: Body, suits: Callable[[For], bool], change: Callable[[For], Body]) -> Body:
    """Replace each loop that suits, and look no further inside it."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, For) and suits(statement):
            result += change(statement)
        else:
            result.append(map_bodies(statement, partial(replace_outermost, suits=suits, change=change)))
    return tuple(result)


def rewrite_expressions(body: Body, rule: Callable[[Expr], Expr]) -> Body:
    """Apply `rule` to every subexpression of every statement, children first."""
    return map_expressions(body, partial(rewrite, rule=rule))


def substitute_in(body: Body, replacements: Mapping[E, Expr]) -> Body:
    return map_expressions(body, lambda expr: substitute(expr, replacements))


def map_expressions(body: Body, change: Callable[[Expr], Expr]) -> Body:
    """Change each expression of each statement, nested ones too. A cell that is written must stay a cell."""

    def cell(old: Cell) -> Cell:
        new = change(old)
        assert isinstance(new, Cell)
        return new

    def own(statement: Statement) -> Statement:
        match statement:
            case Store(cells, values):
                return replace(statement, cells=tuple(map(cell, cells)), values=tuple(map(change, values)))
            case If(condition):
                return replace(statement, condition=change(condition))
            case Require(condition, index=index, element=element):
                condition, index, element = map(change, (condition, index, element))
                return replace(statement, condition=condition, index=index, element=element)
            case VectorCopy(target, source):
                return replace(statement, target=cell(target), source=cell(source))
            case AllReduce(cells):
                return replace(statement, cells=tuple(map(cell, cells)))
        return statement

    return transform(body, own)
