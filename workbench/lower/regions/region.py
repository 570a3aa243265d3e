"""The region of an attached stage: the box that holds all that one outer iteration reads of it.

`analysis/regions.py` proposes where a span may start, and the prover measures its exact extent under the
reads' predicates. If the buffer outlives an iteration, the region is a sliding window. An element is then
old if it was in the window of an earlier iteration, since by induction it was computed by then.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from workbench.analysis.regions import interior, reach
from workbench.arith.expr import FALSE, TRUE, ZERO, Call, Const, Expr, Var, all_of, call, find, substitute
from workbench.arith.primitives import hull
from workbench.arith.prover import counterexample, extremes, sampled_extremes, variables_of
from workbench.arith.simplify import Linear, linear, simplify
from workbench.ir.op import Position

Reads = Sequence[tuple[Expr, Expr]]  # indices along one axis, each with the premise under which it is read
_MOST_STARTS = 6


@dataclass(frozen=True, slots=True)
class Span:
    """`extent` elements from `start`, which depends on the fixed loops alone.

    It may overhang: only the elements from `first` to `last` are ever computed.
    """

    start: Expr
    extent: int
    first: int
    last: int

    def holds(self, index: Expr) -> Expr:
        """The condition that an index is in the span."""
        offset = index - self.start
        return all_of([offset >= 0, offset < self.extent, self.clips(index)])

    def clips(self, index: Expr) -> Expr:
        """The condition that an index is not in the part of the span that overhangs."""
        return all_of([index >= self.first, index < self.last + 1]) if self.extent else FALSE

    def each(self) -> tuple[Expr, Expr]:
        """An index that runs over the span, with the premise that it does not overhang."""
        index = simplify(self.start + Var("offset", max(self.extent, 1)))
        return index, self.clips(index)


EMPTY = Span(ZERO, 0, 0, -1)


@dataclass(frozen=True, slots=True)
class BufferDim:
    """One axis of a buffer: `size` cells, from the element `origin`, or as a ring if there is none."""

    origin: Expr | None
    size: int

    def place(self, index: Expr) -> Expr:
        return index % self.size if self.origin is None else index - self.origin


@dataclass(frozen=True, slots=True)
class Region:
    """A span for each visible axis. In its predicates, `Position(k)` is an element's index along axis `k`."""

    spans: tuple[Span, ...]
    dims: tuple[BufferDim, ...]
    is_needed: Expr = TRUE  # narrows the box, in the iterations that read less
    is_new: Expr = TRUE  # else an earlier iteration left it in the buffer
    kept_across: tuple[Var, ...] = ()  # the loops inside the buffer's allocation
    warm_up: tuple[Var, ...] = ()  # loops whose first iteration computes more than the others

    @property
    def slides(self) -> bool:
        return self.is_new != TRUE

    def holds(self, element: Sequence[Expr]) -> Expr:
        """Whether the element is in the buffer, once the stage has run in this iteration."""
        box = (span.holds(index) for span, index in zip(self.spans, element, strict=True))
        return all_of([*box, _at(self.is_needed, element)])

    def computes(self, element: Sequence[Expr]) -> Expr:
        """Whether this iteration computes an element of the box."""
        clips = (span.clips(index) for span, index in zip(self.spans, element, strict=True))
        return all_of([*clips, _at(self.is_needed, element), _at(self.is_new, element)])


def _at(test: Expr, element: Sequence[Expr]) -> Expr:
    return substitute(test, {Position(axis): index for axis, index in enumerate(element)})


def span(reads: Reads, fixed: Collection[Var], size: int) -> Span:
    """The span of all the reads of an axis of `size` elements, as the loops that are not `fixed` run.

    >>> from workbench.arith.printer import format_expr
    >>> tile, i = Var("tile", 4), Var("i", 8)
    >>> found = span([(tile * 8 + i, TRUE), (tile * 8 + i + 2, TRUE)], [tile], 34)
    >>> format_expr(found.start), found.extent
    ('tile * 8', 10)
    """
    reads = list(dict.fromkeys(reads))
    low, high = hull(extremes(*read) for read in reads)
    if (first := max(low, 0)) > (last := min(high, size - 1)):
        return EMPTY
    static = Span(Const(int(first)), int(last - first + 1), int(first), int(last))

    def width(start: Expr) -> float:
        low, high = hull(sampled_extremes(index - start, premise) for index, premise in reads)
        return high - low + 1

    start = min(_starts(reads, fixed), key=width, default=None)
    if start is None or width(start) >= static.extent:
        return static
    low, high = offsets(reads, start)
    if not 0 < high - low + 1 < static.extent:
        return static
    return Span(simplify(start + int(low)), int(high - low + 1), static.first, static.last)


def offsets(reads: Reads, start: Expr) -> tuple[float, float]:
    """How far from `start` the reads can be."""
    return hull(extremes(index - start, premise) for index, premise in reads)


def _starts(reads: Reads, fixed: Collection[Var]) -> list[Expr]:
    """The expressions that a span might start at, less a constant, with the plainest first."""
    indices = [index for index, _ in reads if not variables_of(index).isdisjoint(fixed)]
    found: list[Expr] = []
    for forms in (map(interior, indices), (interior(x, keeps_shifts=True) for x in indices), indices):
        edges = (reach(index, fixed).low for index in forms)
        lowest = _outermost([end for end in edges if end], "min")
        found += [Linear(linear(end).terms).expr() for end in lowest[:_MOST_STARTS]]
    return [start for start in dict.fromkeys(found) if variables_of(start)]


def _outermost(edges: Sequence[Expr], function: str) -> list[Expr]:
    """The edges, without those that another is always beyond."""
    kept: list[Expr] = []
    for end in dict.fromkeys(edges):
        if not any(simplify(call(function, other, end)) == other for other in kept):
            kept = [other for other in kept if simplify(call(function, other, end)) != end] + [end]
    return kept


def narrowing_predicates(
    axis: int, box: Span, reads: Reads, fixed: Collection[Var], warm_up: Iterable[Var]
) -> Iterator[Expr]:
    """Tests that leave out the part of the span that some iterations do not read."""
    index, (each, is_computed) = Position(axis), box.each()
    if any(part.function == "floordiv" for part in find(Call, *(read for read, _ in reads))):
        ends = [reach(read, fixed).high for read, _ in reads]
        highest = _outermost([end for end in ends if end], "max")
        if all(ends) and 0 < len(highest) <= _MOST_STARTS:
            end = reduce(lambda a, b: call("max", a, b), highest)
            yield from [index <= end] if counterexample(is_computed, [each <= end]) is not None else []
    for var in warm_up:
        low, high = offsets([(read, all_of([premise, var >= 1])) for read, premise in reads], box.start)
        if low > high:
            yield call("eq", var, 0)
        elif low > 0 or high < box.extent - 1:
            offset = index - box.start
            later = all_of([offset >= int(max(low, 0)), offset <= int(min(high, box.extent))])
            yield call("or", call("eq", var, 0), later)


def slide(
    spans: Sequence[Span], loops: Sequence[Var], fixed: Collection[Var]
) -> tuple[Region, dict[Var, str]]:
    """The region of a stage whose buffer is outside these serial loops, which are among the `fixed`.

    With it comes the reason for each loop along which the window cannot slide.

    A window of three rows that moves by one needs a ring of four, and computes one row at a time:

    >>> from workbench.arith.printer import format_expr
    >>> y = Var("y", 16)
    >>> region, obstacles = slide([Span(y, 3, 0, 17)], [y], [y])
    >>> region.dims
    (BufferDim(origin=None, size=4),)
    >>> format_expr(region.is_new, lambda part: "row" if part == Position(0) else None)
    'y == 0 or 3 <= row - (y - 1)'
    """
    tests: dict[Var, list[Expr]] = {}
    obstacles: dict[Var, str] = {}
    for depth, var in enumerate(loops):
        moved = [axis for axis, box in enumerate(spans) if var in variables_of(box.start)]
        if not moved:
            tests[var] = [call("eq", var, 0)]
        elif len(moved) > 1:
            if any(spans[axis].extent > 1 for axis in moved):
                obstacles[var] = f"it moves along axes {moved[0]} and {moved[1]} at once"
        elif _changes_direction(_steps(spans[moved[0]].start, var, {})):
            obstacles[var] = f"it moves back and forth along axis {moved[0]}"
        elif found := list(_is_new(moved[0], spans[moved[0]], var, loops[depth + 1 :])):
            tests[var] = found
    scope = loops[loops.index(next(iter(tests))) :] if tests else ()
    dims = tuple(_buffer_dim(box, scope, fixed) for box in spans)
    is_new = all_of(test for found in tests.values() for test in found)
    return Region(tuple(spans), dims, TRUE, is_new, kept_across=tuple(loops), warm_up=tuple(tests)), obstacles


def _before(start: Expr, var: Var, inner: dict[Var, Expr]) -> Expr:
    return simplify(substitute(start, {var: var - 1, **inner}))


def _at_their_ends(loops: Sequence[Var]) -> dict[Var, Expr]:
    return {var: Const(var.extent - 1) for var in loops}


def _steps(start: Expr, var: Var, inner: dict[Var, Expr]) -> tuple[float, float]:
    """How far the window has moved since the last iteration of `var`, with the inner loops at `inner`."""
    return extremes(start - _before(start, var, inner), var >= 1)


def _changes_direction(*steps: tuple[float, float]) -> bool:
    return any(low < 0 for low, _ in steps) and any(high > 0 for _, high in steps)


def _is_new(axis: int, box: Span, var: Var, inner: Sequence[Var]) -> Iterator[Expr]:
    """The tests that an element is outside the last window, here and at the end of the inner loops."""
    ends = _at_their_ends([loop for loop in inner if loop in variables_of(box.start)])
    for then in ({}, ends) if ends else ({},):
        low, high = _steps(box.start, var, then)
        if low < box.extent and high > -box.extent:
            offset = Position(axis) - _before(box.start, var, then)
            sides = [*([offset >= box.extent] if high > 0 else []), *([offset < 0] if low < 0 else [])]
            yield reduce(lambda a, b: call("or", a, b), sides, call("eq", var, 0))


def _buffer_dim(box: Span, scope: Sequence[Var], fixed: Collection[Var]) -> BufferDim:
    """A ring will do if the window only goes one way: it then holds an element from first use to last."""
    if variables_of(box.start).isdisjoint(scope):
        return BufferDim(box.start, max(box.extent, 1))
    swept = span([box.each()], [var for var in fixed if var not in scope], box.last + 1)
    steps = []
    for depth, var in enumerate(scope):
        inner = scope[depth + 1 :]
        afresh = substitute(box.start, dict.fromkeys(inner, ZERO))
        steps.append(extremes(afresh - _before(box.start, var, _at_their_ends(inner)), var >= 1))
    ring = 1 << (box.extent - 1).bit_length()  # a power of two, so that the remainder is a mask
    is_ring = ring < swept.extent and not _changes_direction(*steps)
    return BufferDim(None, ring) if is_ring else BufferDim(swept.start, swept.extent)
