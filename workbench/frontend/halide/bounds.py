"""Bounds inference: a Func has values everywhere, and this finds the box of each stage that is needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import replace

from workbench.arith.expr import ZERO, Call, Expr, conjuncts, const, find
from workbench.arith.interval import Interval, Intervals
from workbench.arith.simplify import simplify
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.halide.intervals import FuncIntervals, is_small, require_small
from workbench.frontend.halide.language import Access, Definition, Func, Image, Origin, Reduction, RVar, Var
from workbench.frontend.halide.sizes import Sizes
from workbench.frontend.halide.stages import is_static
from workbench.ir.op import OutOfBoundsMode

Box = list[Interval]
_MONOTONIC = {"add", "sub", "mul", "neg", "floordiv", "min", "max"}


@contextmanager
def blaming(origin: Origin) -> Iterator[None]:
    """An error in here is at this statement."""
    try:
        yield
    except RecursionError:
        raise refusal(
            Kind.TOO_LARGE, "This statement nests too deeply. Split it up.", line=origin.line
        ) from None
    except Error as error:
        raise Error(replace(error.diagnostic, line=error.diagnostic.line or origin.line)) from None


def tidy(index: Expr) -> Expr:
    return simplify(index) if is_small(index) and is_static(index) else index


def _is_tight(index: Expr, doubtful: Set[Expr]) -> bool:
    """Whether it can be taken to reach the ends of its interval."""
    if not is_small(index) or not is_static(index):
        return False
    parts = [index]
    for part in parts:
        parts += part.children
    used = [part for part in parts if isinstance(part, Var | RVar)]
    is_monotonic = all(part.function in _MONOTONIC for part in parts if isinstance(part, Call))
    return is_monotonic and len(set(used)) == len(used) and doubtful.isdisjoint(used)


class Bounds:
    """`boxes` has an entry for each stage and image that is read. A load with a policy asks for no box."""

    def __init__(self, stages: Mapping[Definition, Expr], sizes: Sizes) -> None:
        self.sizes = sizes
        self.formulas: dict[Definition, Expr] = {}
        self.boxes: dict[Definition | Image, Box] = {}
        self.edged: dict[Definition | Image, Box] = {}  # what is read through a policy
        self.loose: set[tuple[object, int]] = set()  # dimensions of boxes that may hold more than is read
        self._held: dict[object, Interval] = {}
        for stage, formula in stages.items():
            with blaming(stage.origin):
                self.formulas[stage] = formula = sizes.widener.value(formula)
                if formula.dtype.is_integer:
                    self._held[stage] = FuncIntervals({}, self._held).of(formula)
        for stage in reversed(self.formulas):
            with blaming(stage.origin):
                self._settle(stage)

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
        if any(interval.is_empty for interval in box):
            return
        index = self.sizes.widener.index
        scope = {index(var): interval for var, interval in zip(func.args, box, strict=True)}
        scope |= {index(var): self.span(var) for each in find(Reduction, formula) for var in each.over}
        self._visit(formula, FuncIntervals(scope, self._held))
        self._find_loose(stage)

    def _find_loose(self, stage: Definition) -> None:
        """A test of a coordinate may keep a load from the edge in a way that intervals do not show."""
        formula, index = self.formulas[stage], self.sizes.widener.index
        tests = [each.args[0] for each in find(Call, formula) if each.function == "where"]
        doubtful = {index(var) for at, var in enumerate(stage.func.args) if (stage, at) in self.loose}
        for test in (part for each in tests for part in conjuncts(each) if is_static(part)):
            doubtful.update(find(Var, test), find(RVar, test))
        for read in find(Access, formula):
            places = enumerate(map(tidy, read.args))
            self.loose.update((read.source, at) for at, place in places if not _is_tight(place, doubtful))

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
        pending, seen = [(formula, values)], set()
        while pending:
            expr, values = item = pending.pop()
            is_idle = isinstance(expr, Reduction) and any(self.span(var).is_empty for var in expr.over)
            if item in seen or is_idle:
                continue
            seen.add(item)
            children = expr.children
            if isinstance(expr, Access):
                self._require(expr, [values.of(tidy(index)) for index in expr.args])
            elif isinstance(expr, Call) and expr.function == "where":
                test, chosen, other = expr.args
                children = test, other
                if not is_static(chosen) and (narrowed := values.assume(test)):
                    pending.append((chosen, narrowed))
            pending += [(child, values) for child in children]

    def _require(self, read: Access, box: Box) -> None:
        assert not isinstance(read.source, Func)
        known = self.boxes if read.policy is OutOfBoundsMode.ERROR else self.edged
        if read.source in known:
            box = [require_small(old.union(new)) for old, new in zip(known[read.source], box, strict=True)]
        known[read.source] = box
