"""What a dump says, as data. An axis keeps its printed number as its id; one with no number is negative."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from workbench.arith.expr import ONE, Expr, Number, Symbol
from workbench.diagnostics import Diagnostic
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain, ParallelType
from workbench.ir.load_store import CircularBufferOptions, LoadStoreOpType
from workbench.ir.mesh import DeviceMesh
from workbench.ir.strides import ArrayLayout
from workbench.ir.transforms import Transform

Axes = tuple[IterDomain, ...]


@dataclass(frozen=True, slots=True)
class View:
    """A tensor as it is printed: by its loops."""

    name: str
    line: int
    memory: str | None
    dtype: str | None
    loop: Axes
    inline_position: int = 0
    compute_with: int = 0
    unmodelled: str | None = None
    producer_position: int = 0
    marks: Mapping[AxisId, str] = field(default_factory=dict)  # what only nvFuser keeps: `n`, `_p` and `_c`
    # Only the workbench prints these. A point is a consumer and a position among its loops.
    is_at_root: bool = False
    placed_at: tuple[str, int] | None = None
    stored_at: tuple[str, int] | None = None
    circular_buffer: CircularBufferOptions | None = None
    mesh: DeviceMesh | None = None

    @property
    def number(self) -> int:
        return int(self.name[1:])

    @property
    def is_scheduled(self) -> bool:
        is_inlined = bool(self.inline_position or self.compute_with)
        return is_inlined or any(a.parallel is not ParallelType.SERIAL for a in self.loop)


@dataclass(frozen=True, slots=True)
class Apply:
    """A call or an operator. An argument is a view, an expression, an axis, a word or a tuple."""

    name: str
    arguments: tuple[Any, ...]
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Statement:
    line: int
    outputs: tuple[View, ...]
    call: Apply
    group: int | None = None  # the same for all the reductions of one `GroupedReductionOp`

    @property
    def is_set(self) -> bool:
        """Whether it is a copy with no permutation, such as a scheduler's cache."""
        return self.call.name in list(LoadStoreOpType)

    @property
    def operands(self) -> list[View]:
        return [x for x in (*self.call.arguments, *self.call.options.values()) if isinstance(x, View)]


@dataclass(frozen=True, slots=True)
class Domains:
    """`transforms`, in order, lead from `root` through `logical` to `loop`."""

    root: Axes
    logical: Axes
    loop: Axes
    transforms: tuple[Transform, ...] = ()
    allocation: Axes | None = None
    contiguity: str | None = None  # a letter for each axis in memory order: t, f, or n for a broadcast
    axes: Mapping[AxisId, IterDomain] = field(default_factory=dict)  # those of the listed transforms

    @staticmethod
    def plain(axes: Axes) -> Domains:
        """Those of a tensor whose loops are its axes."""
        return Domains(axes, axes, axes)

    @staticmethod
    def of_scatter(loop: Axes, at: int, whole: IterDomain) -> Domains:
        """Its loops are those of its indices, so they do not show the `whole` axis that it scatters along."""
        logical = (*loop[:at], whole, *loop[at + 1 :])
        return Domains(logical, logical, loop).with_scatter_steps()

    @property
    def visible(self) -> Axes:
        return tuple(axis for axis in self.logical if not axis.is_reduction)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(ONE if axis.is_broadcast and not axis.expanded else axis.size for axis in self.visible)

    def between(self, start: Iterable[IterDomain], end: Iterable[IterDomain]) -> list[Transform]:
        known = set(ids(start))
        wanted, found = set(ids(end)) - known, []
        for transform in reversed(self.transforms):
            if not wanted.isdisjoint(transform.outputs):
                found.append(transform)
                wanted.update(axis for axis in transform.inputs if axis not in known)
        return found[::-1]

    def with_scatter_steps(self) -> Domains:
        """nvFuser loops over a scatter's indices with axes that no transform ties to its logical domain.

        Here each of them is a reduction axis in that domain, after the logical axis that it stands in for.
        """
        looped, made = self.ancestors(self.loop), {axis for each in self.transforms for axis in each.outputs}
        known = {**self.axes, **{axis.id: axis for axis in self.loop}}
        steps = sorted(looped - made - set(ids(self.logical)))
        if len(steps) != sum(axis.id not in looped for axis in self.logical):
            return self
        logical: list[IterDomain] = []
        for axis in self.logical:
            logical.append(axis)
            logical += [] if axis.id in looped else [replace(known[steps.pop(0)], kind=AxisKind.REDUCTION)]
        allocation = tuple(logical) if self.allocation == self.logical else self.allocation
        return replace(self, root=tuple(logical), logical=tuple(logical), allocation=allocation)

    def ancestors(self, axes: Iterable[IterDomain]) -> set[AxisId]:
        """The axes themselves, and all that they were made from."""
        axes = tuple(axes)
        return {*ids(axes), *(axis for transform in self.between((), axes) for axis in transform.inputs)}


@dataclass
class Dump:
    """`inputs` and `outputs` are None where it lists none. All before `failure` was understood."""

    line: int
    inputs: list[View | Symbol] | None = None
    outputs: list[View] | None = None
    statements: list[Statement] = field(default_factory=list)
    domains: dict[str, Domains] = field(default_factory=dict)
    arguments: list[ArrayLayout] = field(default_factory=list)  # if a log lists them; strides may be empty
    scalars: dict[str, Expr] = field(default_factory=dict)  # those that its statements define
    sizes: dict[str, Number] = field(default_factory=dict)  # the example values that `Fusion.ir` lists
    aliases: list[tuple[int, int, bool]] = field(default_factory=list)  # output, input, and if it is hidden
    passed_over: dict[int, str] = field(default_factory=dict)  # the lines that are no part of it
    failure: Diagnostic | None = None
    is_segment: bool = False

    @cached_property
    def makers(self) -> dict[str, Statement]:
        """The statement that computes each tensor, once all have been parsed."""
        return {view.name: statement for statement in self.statements for view in statement.outputs}

    @property
    def input_views(self) -> list[View]:
        return [item for item in self.inputs or () if isinstance(item, View)]

    def views(self) -> Iterator[View]:
        yield from self.input_views
        for statement in self.statements:
            yield from (*statement.operands, *statement.outputs)

    def sources(self) -> list[View]:
        """The tensors that are listed as inputs, or read and never computed."""
        found = {view.name: view for view in self.input_views}
        for view in self.views():
            if view.name not in self.makers:
                found.setdefault(view.name, view)
        return list(found.values())

    def sinks(self) -> list[View]:
        """The results of statements of which nothing is read."""
        read = {view.name for statement in self.statements for view in statement.operands}
        unread = (s for s in self.statements if read.isdisjoint(view.name for view in s.outputs))
        return [view for statement in unread for view in statement.outputs]


def ids(axes: Iterable[IterDomain]) -> list[AxisId]:
    return [axis.id for axis in axes]
