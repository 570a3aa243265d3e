"""Bounds inference: a Func has values everywhere, and this finds the box of each stage that is needed."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager

from workbench.analysis.dataflow import reachable
from workbench.arith.dtypes import DType
from workbench.arith.expr import (
    ZERO,
    Call,
    Expr,
    Size,
    Symbol,
    as_int,
    conjuncts,
    const,
    find,
    rewrite,
    substitute,
)
from workbench.arith.interval import Interval, Intervals
from workbench.arith.simplify import simplify
from workbench.diagnostics import Error
from workbench.frontend.halide.language import (
    Access,
    Buffered,
    Definition,
    Func,
    Image,
    Measure,
    Origin,
    Param,
    Pipeline,
    Range,
    Reduction,
    RVar,
    Store,
    Var,
    components,
    invalid,
    is_small,
    is_static,
    steps_of,
)
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.steps.intervals import FuncIntervals, Held, Widener, require_small
from workbench.frontend.interp.values import located, out_of_scope
from workbench.ids import unused_name
from workbench.ir.op import OutOfBoundsMode
from workbench.ops.arguments import extent as checked_extent

Box = list[Interval]
_MONOTONIC = {"add", "sub", "mul", "neg", "floordiv", "min", "max"}
_EXTENTS = ("width", "height", "channels")
_LONGEST_NAME = 60


@contextmanager
def blaming(origin: Origin) -> Iterator[None]:
    """An error in here is at this statement."""
    try:
        yield
    except (Error, RecursionError) as error:
        raise Error(located(error, origin.line)) from None


def tidy(index: Expr) -> Expr:
    return simplify(index) if is_small(index) and is_static(index) else index


def _is_tight(index: Expr, narrowed_vars: Set[Expr]) -> bool:
    """Whether it can be taken to reach the ends of its interval."""
    if not is_small(index) or not is_static(index):
        return False
    parts = [index]
    for part in parts:
        parts += part.children
    used = [part for part in parts if isinstance(part, Var | RVar)]
    is_monotonic = all(part.function in _MONOTONIC for part in parts if isinstance(part, Call))
    return is_monotonic and len(set(used)) == len(used) and narrowed_vars.isdisjoint(used)


def size_named(name: str) -> Expr:
    """A size as the analyses see it, until it is emitted. Halide's sizes are 32-bit."""
    return Size(name, least=0, most=DType.INT32.limits[1])


def with_symbols(expr: Expr) -> Expr:
    return rewrite(expr, lambda part: Symbol(part.name) if isinstance(part, Size) else part)


class Names:
    """A second `blur` is `blur_1`."""

    def __init__(self) -> None:
        self._given: dict[object, str] = {}
        self._taken: set[str] = set()

    def of(self, thing: object, name: str) -> str:
        if thing not in self._given:
            stem = re.sub(r"\W|^(?=\d)|^$", "_", name[:_LONGEST_NAME], flags=re.ASCII)
            stem += "_" * (keyword.iskeyword(stem) and isinstance(thing, Param))
            self._given[thing] = unused_name(stem, self._taken)
            self._taken.add(self._given[thing])
        return self._given[thing]


class Sizes:
    """`chosen` holds what has been assumed for a min or an extent. Until then an open extent is a symbol."""

    def __init__(self, m: Model, pipeline: Pipeline, names: Names, chosen: dict[Measure, Expr]) -> None:
        self.m, self.pipeline, self.names, self.chosen = m, pipeline, names, chosen
        self.outputs = pipeline.outputs
        self.symbols: dict[str, Measure | Param] = {}  # all that have been met
        self.asked: set[Measure] = set()  # by the text
        self.widener = Widener(self._asked)
        self._following: set[Measure] = set()

    def number(self, size: Expr) -> Expr:
        """A size of the text, over constants and symbols."""
        low, high = FuncIntervals({}, {}).of(self.widener.index(size))
        if low is None or low != high:
            raise out_of_scope("a size that is computed by this kind of expression")
        return low

    def along(self, owner: Buffered, dimension: int) -> Range:
        return Range(*(self.measured(Measure(owner, dimension, is_extent)) for is_extent in (False, True)))

    def bound_buffer(self, image: Buffered) -> Image | None:
        return self.pipeline.buffers.get(image, image.bound_to) if isinstance(image, Image) else None

    def name_of(self, measure: Measure) -> str:
        at = measure.dimension
        ending = _EXTENTS[at] if at < len(_EXTENTS) else f"extent_{at}"
        return self.names.of(measure, f"{self.names.of(measure.owner, measure.owner.name)}_{ending}")

    def _asked(self, leaf: Measure | Param) -> Expr:
        if isinstance(leaf, Measure):
            self.asked.add(leaf)
            return self.measured(leaf)
        if leaf in self.pipeline.fixed:
            return self.pipeline.fixed[leaf]
        self.symbols[name := self.names.of(leaf, leaf.name)] = leaf
        return size_named(name) if leaf.is_size else Symbol(name, leaf.dtype)

    def measured(self, measure: Measure) -> Expr:
        if measure in self.chosen:
            return self.chosen[measure]
        if isinstance(measure.owner, Func) and measure.owner not in self.outputs:
            raise invalid(
                f"{measure.owner.name} is not an output, so it has no buffer whose size could be queried."
            )
        if measure not in self._following and (stated := self._stated(measure)) is not None:
            self._following.add(measure)
            known = self.number(stated)
            self._following.remove(measure)
            return known
        if not measure.is_extent:
            return ZERO
        self.symbols[name := self.name_of(measure)] = measure
        return size_named(name)

    def _stated(self, measure: Measure) -> Expr | None:
        owner, at = measure.owner, measure.dimension
        if isinstance(owner, Func) and self.pipeline.regions:
            return self.pipeline.regions[self.outputs.index(owner)][at][measure.is_extent]
        if (constraint := (owner.extents if measure.is_extent else owner.mins).get(at)) is not None:
            return constraint
        if isinstance(owner, Image):
            return self._stated_for_image(owner, measure)
        if measure.is_extent and (given := self.m.recording.given(self.name_of(measure))) is not None:
            return const(as_int(checked_extent(given, f"The size {self.name_of(measure)}")) or 0, DType.INT64)
        return owner.estimates[at][measure.is_extent] if at in owner.estimates else None

    def _stated_for_image(self, image: Image, measure: Measure) -> Expr | None:
        at = measure.dimension
        if image.is_buffer:
            takers = [x for x in self.m.inputs if isinstance(x, Image) and self.bound_buffer(x) is image]
            return Measure(takers[0], at, True) if takers and measure.is_extent else None
        buffer = self.bound_buffer(image)
        if not measure.is_extent:
            estimate = image.estimates.get(at)
            return buffer.mins.get(at) if buffer else estimate.min if estimate else None
        stated = buffer.extents.get(at) if buffer else None
        return stated if isinstance(stated, Param) else None


class Bounds:
    """`boxes` has an entry for each stage and image that is read. A load with a policy asks for no box."""

    def __init__(self, stages: Mapping[Definition, Expr], sizes: Sizes) -> None:
        self.sizes = sizes
        self.formulas: dict[Definition, Expr] = {}
        self.boxes: dict[Definition | Image, Box] = {}
        self.needed: dict[Definition, Box] = {}  # of each Func's last stage, whose own box may be larger
        self.edged: dict[Definition | Image, Box] = {}  # what is read through a policy
        self.loose: set[tuple[object, int]] = set()  # dimensions of boxes that may hold more than is read
        self.stored: dict[tuple[Func, int], Expr] = {}  # the last coordinate that a Func's steps reach
        self._held: dict[object, Held] = {}
        for stage, formula in stages.items():
            with blaming(stage.origin):
                self.formulas[stage] = formula = sizes.widener.value(formula)
                for at, value in enumerate(() if isinstance(formula, Store) else components(formula)):
                    if value.dtype.is_integer:
                        self._held[stage, at] = self._holding(stage, value)
        for stage in reversed(self.formulas):
            with blaming(stage.origin):
                self._settle(stage)

    def _holding(self, stage: Definition, value: Expr) -> Held:
        """As in Halide, an inlined Func such as `x + y` is bounded by where it is read."""
        anywhere, args = (
            FuncIntervals({}, self._held).of(value),
            list(map(self.sizes.widener.index, stage.func.args)),
        )
        if None not in anywhere or not (stage.func.is_inline and is_static(value) and is_small(value)):
            return anywhere
        return lambda place: substitute(value, dict(zip(args, place, strict=True)))

    def is_bounded(self, stage: Definition) -> bool:
        return all(end is not None for interval in self.boxes[stage] for end in interval)

    def span(self, var: RVar) -> Interval:
        first, extent = map(self.sizes.number, var.range)
        return Interval(first, simplify(first + extent - 1))

    def _settle(self, stage: Definition) -> None:
        func, formula = stage.func, self.formulas[stage]
        box = self.boxes.setdefault(stage, [Interval(ZERO, const(-1)) for _ in func.args])
        if stage is func.definitions[-1]:
            box[:] = [self._fixed(func, at, interval) for at, interval in enumerate(box)]
            self.needed[stage] = list(box)
        if any(interval.is_empty for interval in box):
            self.boxes.update({formula.start: list(box)} if isinstance(formula, Store) else {})
            return
        index = self.sizes.widener.index
        scope = {index(var): interval for var, interval in zip(func.args, box, strict=True)}
        scope |= {index(var): self.span(var) for var in steps_of(formula)}
        self._visit(formula, FuncIntervals(scope, self._held))
        self._find_loose(stage)
        if isinstance(formula, Store):
            self._grow(stage, formula)

    def _grow(self, stage: Definition, store: Store) -> None:
        """An update's buffer holds all that its steps store and read, though less may be needed afterwards.

        Where nothing bounds an index, the box stays as it is, and a run checks the index.
        """
        box, func = self.boxes[stage], stage.func
        for at, reached in enumerate(self.boxes.get(store.start, ())):
            if store.place[at] != self.sizes.widener.index(func.args[at]):
                ends = (end or own for end, own in zip(reached, box[at], strict=True))
                box[at] = require_small(box[at].union(Interval(*ends)))
                self.stored.update({(func, at): reached.high} if reached.high else {})
        self.boxes[store.start] = list(box)

    def _find_loose(self, stage: Definition) -> None:
        """A test of a coordinate may keep a load from the edge in a way that intervals do not show."""
        formula, index = self.formulas[stage], self.sizes.widener.index
        tests = [each.args[0] for each in find(Call, formula) if each.function == "where"]
        narrowed_vars = {index(var) for at, var in enumerate(stage.func.args) if (stage, at) in self.loose}
        for test in (part for each in tests for part in conjuncts(each) if is_static(part)):
            narrowed_vars.update(find(Var, test), find(RVar, test))
        for read in find(Access, formula):
            places = enumerate(map(tidy, read.args))
            self.loose.update(
                (read.source, at) for at, place in places if not _is_tight(place, narrowed_vars)
            )

    def _fixed(self, func: Func, at: int, needed: Interval) -> Interval:
        """An output has the size that it is given, and so has a dimension with a `bound`."""
        first: Expr | None
        if func in self.sizes.outputs:
            first, extent = self.sizes.along(func, at)
        else:
            first = self.sizes.number(func.mins[at]) if at in func.mins else needed.low
            if at not in func.extents or first is None:
                return Interval(first, needed.high)
            extent = self.sizes.number(func.extents[at])
        return Interval(first, simplify(first + extent - 1))

    def _visit(self, formula: Expr, values: Intervals) -> None:
        for expr, here in reachable([(formula, values)], lambda item: self._evaluated(*item)):
            if isinstance(expr, Access):
                self._require(expr, [here.of(tidy(index)) for index in expr.args])

    def _evaluated(self, expr: Expr, values: Intervals) -> list[tuple[Expr, Intervals]]:
        """The operands that are evaluated. A mask narrows the intervals of what it lets through."""
        match expr:
            case Reduction(over=over) | Store(over=over) if any(self.span(var).is_empty for var in over):
                return []
            case Store((target, value, condition)):
                narrowed = values.assume(condition)
                return [(condition, values), *((part, narrowed) for part in (target, value) if narrowed)]
            case Call("where", (test, chosen, other)):
                narrowed = None if is_static(chosen) else values.assume(test)
                return [(test, values), (other, values), *([(chosen, narrowed)] if narrowed else [])]
        return [(child, values) for child in expr.children]

    def _require(self, read: Access, box: Box) -> None:
        assert not isinstance(read.source, Func)
        known = self.boxes if read.policy is OutOfBoundsMode.ERROR else self.edged
        if read.source in known:
            box = [require_small(old.union(new)) for old, new in zip(known[read.source], box, strict=True)]
        known[read.source] = box
