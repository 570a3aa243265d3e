"""The things of Halide's language: Funcs, buffers, reduction domains and pipelines.

Expressions are the IR's own, with Halide's types and the leaves that are defined here. Dimensions are in
Halide's order, innermost first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, Const, Expr, Number, find, walk
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.interp.cpp.values import OfFusion
from workbench.frontend.interp.values import Unknown
from workbench.frontend.limits import LIMITS
from workbench.ir.op import OutOfBoundsMode, Reducer

MOST_INDEX_TERMS = 600


class Origin(NamedTuple):
    """A statement of the text."""

    line: int
    text: str


class Range(NamedTuple):
    min: Expr
    extent: Expr


@dataclass(frozen=True, slots=True)
class Var(Expr):
    """As in Halide, two of one name are the same."""

    name: str
    dtype: DType = DType.INT32


OUTERMOST = Var("__outermost")


@dataclass(frozen=True, slots=True)
class RVar(Expr):
    """One with no domain only names a loop in a schedule."""

    name: str
    domain: RDom | None = None
    dimension: int = 0
    dtype: DType = DType.INT32

    @property
    def range(self) -> Range:
        assert self.domain is not None
        return self.domain.ranges[self.dimension]


@dataclass(eq=False, repr=False)
class RDom(OfFusion):
    name: str
    ranges: list[Range]
    conditions: list[Expr] = field(default_factory=list)
    is_used: bool = False
    names: tuple[str, ...] = ()  # of its RVars, if they began as the loops of another
    extents_from_data: dict[int, Expr] = field(default_factory=dict)  # `ranges` has the most that each may be

    @property
    def vars(self) -> list[RVar]:
        names = self.names or [f"{self.name}.{dimension_letter(at)}" for at in range(len(self.ranges))]
        return [RVar(name, self, at) for at, name in enumerate(names)]

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, repr=False)
class Param(Expr):
    """A scalar input; or, if it `is_size`, a number that the text leaves undefined."""

    dtype: DType
    number: int
    origin: Origin
    name: str = "p"
    is_named: bool = False  # by a variable
    value: Number | None = None
    estimate: Number | None = None
    is_size: bool = False

    def __repr__(self) -> str:
        return f"param{self.number}"


@dataclass(eq=False, repr=False)
class Buffered(OfFusion):
    """What has dimensions. The dictionaries are by dimension."""

    number: int
    origin: Origin
    name: str
    dtype: DType | None = None
    rank: int | None = None
    is_named: bool = False  # by a variable
    mins: dict[int, Expr] = field(default_factory=dict)
    extents: dict[int, Expr] = field(default_factory=dict)
    estimates: dict[int, Range] = field(default_factory=dict)
    wrappers: dict[Func | None, Func] = field(default_factory=dict)  # what each consumer reads in its place

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.number}"


@dataclass(eq=False, repr=False)
class Image(Buffered):
    """An ImageParam, a generator's input or a Buffer. What a Buffer holds is never known."""

    is_buffer: bool = False
    is_array: bool = False  # one of NumPy's, which has other methods than a Buffer
    bound_to: Image | None = None


@dataclass(eq=False)
class Level(OfFusion):
    """A loop of a Func. With no Func it is the root, or with `is_inline` nowhere. A text may set it later."""

    func: Func | None = None
    var: str = ""
    is_inline: bool = False
    stage: int = -1  # which definition of the Func, for `compute_with`

    @property
    def definition(self) -> Definition | None:
        return next(iter(self.func.definitions[self.stage :]), None) if self.func else None


@dataclass(eq=False, repr=False)
class Func(Buffered):
    """If it holds tuples, `dtype` is the type of their first value."""

    args: list[Var] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    is_used: bool = False  # and so closed to updates
    is_helper: bool = False  # made by the library, so never an output unless it is realized
    is_declared: bool = False  # as a generator's output
    factored_from: Func | None = None  # by rfactor
    is_factored: bool = False  # by the step rfactor, so it has loops but no formula
    of_image: Image | None = None
    as_load: Access | None = None  # the same values, where it is a boundary condition that a policy gives
    computed: tuple[Level, Origin] | None = None
    stored: tuple[Level, Origin] | None = None
    memory: tuple[str, Origin] | None = None
    layout: tuple[list[str], Origin] | None = None

    @property
    def is_inline(self) -> bool:
        return self.computed is None or self.computed[0].is_inline


class Assignment(NamedTuple):
    """An update as the text has it."""

    args: tuple[Expr, ...]
    value: Expr
    domain: RDom | None


@dataclass(eq=False, repr=False)
class Definition(OfFusion):
    """A stage: the value of its Func at `func.args` once the stage has run.

    `loops` names the loop along each dimension, or is None there if the stage fixes that coordinate.
    A `Store` has only the loops of its pure dimensions there.
    `order` is all of Halide's loops, innermost first; those of one iteration may not be in the formula.
    """

    func: Func
    index: int
    origin: Origin
    formula: Expr
    loops: list[str | None]
    order: list[str]
    written: Assignment | None = None
    specializations: list[Specialization] = field(default_factory=list)  # with those nested in others

    def __repr__(self) -> str:
        return f"{self.func!r}.{self.index}"


@dataclass(eq=False)
class Specialization(OfFusion):
    """Another schedule of a stage, for where `condition` holds. That is None if the reader cannot know it.

    It starts as the schedule of its `parent`, or the general one, after the directives in `inherited`.
    """

    stage: Definition
    parent: Specialization | None
    condition: Expr | None
    origin: Origin
    inherited: int  # how many of the parent's own directives came before it


@dataclass(frozen=True, slots=True, eq=False)
class Directive:
    """A change to a stage's loops, which it names in the order of Halide's own method.

    The `kind` is split, fuse, reorder, rename or rfactor. Or it says how one loop runs: serial, parallel,
    vectorize, unroll, block, thread, lane, or compute_with.
    """

    stage: Definition
    origin: Origin
    kind: str
    loops: tuple[str, ...]
    factor: Expr = ONE
    tail: str = "Auto"
    made: Func | None = None  # by rfactor
    partner: Level | None = None  # of compute_with
    branch: Specialization | None = None


@dataclass(frozen=True, slots=True)
class Compound(Expr):
    """A node of Halide's own that has operands."""

    args: tuple[Expr, ...]
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, args=children)


@dataclass(frozen=True, slots=True)
class Access(Compound):
    """An element, at the coordinates `args`. An update reads the definition before it."""

    source: Func | Image | Definition
    policy: OutOfBoundsMode = OutOfBoundsMode.ERROR
    fill: Const | None = None
    component: int = 0  # which value of a tuple


@dataclass(frozen=True, slots=True)
class Measure(Expr):
    """The first coordinate or the extent of a buffer, which later statements may yet fix."""

    owner: Buffered
    dimension: int
    is_extent: bool
    dtype: DType = DType.INT32


class Promise(Compound):
    """`unsafe_promise_clamped`, of a value and its two limits."""


class Values(Compound):
    """A tuple, as the formula of a stage."""


@dataclass(frozen=True, slots=True)
class Reduction(Compound):
    """Of one term. `over` is innermost first."""

    over: tuple[RVar, ...]
    reducer: Reducer


@dataclass(frozen=True, slots=True)
class Store(Compound):
    """An update that goes step by step, with `args` as in `if condition: target = value`, the target first.

    The target is an element of the definition before, and a read of that sees the steps so far.
    """

    over: tuple[RVar, ...]

    @property
    def start(self) -> Definition:
        [start] = {read.source for read in components(self.args[0]) if isinstance(read, Access)}
        assert isinstance(start, Definition)
        return start

    @property
    def place(self) -> tuple[Expr, ...]:
        return components(self.args[0])[0].children


@dataclass(frozen=True, slots=True)
class Undefined(Expr):
    dtype: DType


@dataclass(frozen=True, slots=True)
class Element(OfFusion):
    """`f(x, y)`, which may yet be assigned to."""

    source: Func | Image
    args: tuple[Any, ...]
    component: int | None = None  # as in `f(x, y)[1]`


@dataclass(frozen=True, slots=True)
class Datum(Unknown):
    """An element of a Buffer as the C++ or Python program reads it."""

    element: Element | None = None


@dataclass(frozen=True, slots=True)
class Dimension(OfFusion):
    owner: Buffered
    index: int


@dataclass(eq=False)
class Pipeline(OfFusion):
    """Outputs, and what the text's last use of them says."""

    outputs: tuple[Func, ...]
    regions: list[list[Range]] | None = None
    inputs: list[Image | Param] | None = None  # as an argument list has them
    origin: Origin | None = None
    values: dict[Param, Number | None] = field(default_factory=dict)
    buffers: dict[Image, Image | None] = field(default_factory=dict)
    fixed: dict[Param, Const] = field(default_factory=dict)  # those that are not inputs after all
    funcs_before: int = 0  # how many Funcs the text had made by then


def together(values: Sequence[Expr]) -> Expr:
    return Values(tuple(values), values[0].dtype) if values[1:] else values[0]


def components(formula: Expr) -> tuple[Expr, ...]:
    """The values of a tuple, or the one value of anything else."""
    if isinstance(formula, Store):
        return components(formula.args[1])
    return formula.args if isinstance(formula, Values) else (formula,)


def steps_of(*formulas: Expr) -> list[RVar]:
    """The RVars that the formulas loop over, innermost first."""
    return [var for part in walk(*formulas) if isinstance(part, Reduction | Store) for var in part.over]


def dimension_letter(dimension: int) -> str:
    return "xyzw"[dimension] if dimension < 4 else str(dimension)


def is_small(expr: Expr, most: int = MOST_INDEX_TERMS) -> bool:
    """Shared parts count each time."""
    pending = [expr]
    for part in islice(pending, most):
        pending += part.children
    return len(pending) <= most


def is_static(expr: Expr) -> bool:
    return not find(Access, expr)


def checked_rank(rank: int | None) -> int | None:
    if rank is not None and not 0 <= rank <= LIMITS.halide_dimensions:
        raise invalid(f"A Func or a buffer has 0 to {LIMITS.halide_dimensions} dimensions, not {rank}.")
    return rank


def invalid(message: str) -> Error:
    """What Halide refuses too."""
    return refusal(Kind.INVALID_HALIDE, message)
