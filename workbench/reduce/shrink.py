"""Chooses smaller sizes that keep their ratios, and what divides them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from workbench.analysis.sizes import example_sizes
from workbench.arith.evaluate import evaluate
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.history import History
from workbench.ir.state import State
from workbench.lower.binding import Binding
from workbench.lower.pipeline import lower
from workbench.reduce.formulas import HALO
from workbench.reduce.resize import free_sizes, resized, splits

_MOST_SUBSETS = 40
Change = dict[int, int]


def largest(state: State) -> int:
    """The most points in any tensor, counting those that it reduces."""
    return max((math.prod(sizes) for sizes in _extents(state)), default=0)


def shrunk(history: History, elements: int) -> History:
    """Small sizes, and loops of more than one trip, are given up only where nothing else is enough."""
    for least, keeps_loops in ((16, True), (2, True), (2, False)):
        while largest(history.state) > elements:
            wanted = _character(history.state, keeps_loops)
            alike = (h for h in smaller(history, least) if _character(h.state, keeps_loops) == wanted)
            if (found := next(alike, None)) is None:
                break
            history = found
    if (reached := _largest_array(history.state)) > elements:
        message = (
            f"Cannot shrink to {elements:,} elements: its splits, reshapes and formulas need {reached:,}. "
            "Allow that many, or use smaller split factors."
        )
        raise refusal(Kind.CANNOT_SHRINK, message)
    return history


def smaller(history: History, least: int) -> Iterator[History]:
    """Versions in which some sizes are about half, the most even first. None goes below `least`."""
    free = free_sizes(history)
    has_stencils = any(t.op and t.op.name == "compute" for t in history.state)
    bordered, apart = _leaders(free, has_stencils), _leaders(free, False)
    for leaders in [bordered] if bordered == apart else [bordered, apart]:
        yield from _led_by(history, leaders, least)


def _led_by(history: History, leaders: Change, least: int) -> Iterator[History]:
    state, known = history.state, example_sizes(history.state)
    factors = math.prod({evaluate(factor, known) or 1 for _, factor in splits(state)})
    sizes = sorted({size for size in leaders.values() if size >= 2 * least}, reverse=True)
    for subset in islice(_subsets(sizes), _MOST_SUBSETS):
        for change in _changes(subset, least, factors):
            followed = {size: change[lead] + size - lead for size, lead in leaders.items() if lead in change}
            if min(followed.values(), default=0) > 1 and (found := resized(history, followed)):
                yield from (
                    [found] if _total(found.state) < _total(state) and _reads_as(found, history) else []
                )


def _reads_as(small: History, history: History) -> bool:
    """Whether it reads out of bounds only if the original did."""
    return not _is_out_of_bounds(small.state) or _is_out_of_bounds(history.state)


def _is_out_of_bounds(state: State) -> bool:
    if not state.outputs or not any(t.op and t.op.name == "compute" for t in state):
        return False
    sizes = example_sizes(state)
    try:
        problems = lower(state, Binding.of(state, sizes)).problems
    except Error as error:
        problems = (error.diagnostic,)
    return any(problem.kind == Kind.OUT_OF_BOUNDS for problem in problems)


def _leaders(sizes: Sequence[int], has_stencils: bool) -> Change:
    """Sizes that differ by a border keep that difference from the roundest of them."""
    leaders: Change = {}
    for size in sorted(sizes, key=lambda size: -math.gcd(size, 1 << 62)):
        border = HALO if has_stencils else min(HALO, size // 16)
        leaders[size] = next((lead for lead in leaders.values() if abs(lead - size) <= border), size)
    return leaders


def _subsets(sizes: Sequence[int]) -> Iterator[Sequence[int]]:
    for count in dict.fromkeys([len(sizes), len(sizes) - 1, 1, 2]):
        yield from combinations(sizes, count) if count > 0 else ()


def _changes(sizes: Sequence[int], least: int, factors: int) -> Iterator[Change]:
    for prime in (2, 3, 5, 7):
        if all(size % prime == 0 and size // prime >= least for size in sizes):
            yield {size: size // prime for size in sizes}
    # Failing that: about half, with the same remainder by the split factors, or the same in common with them.
    for rule in (_same_remainder, _same_divisors):
        yield {size: new for size in sizes if least <= (new := rule(size, factors)) < size}


def _same_remainder(size: int, factors: int) -> int:
    return size % factors + size // factors // 2 * factors


def _same_divisors(size: int, factors: int) -> int:
    shared = math.gcd(size, factors)
    counts = range(size // shared // 2 or 1, size // shared + 1)
    return next(count * shared for count in counts if math.gcd(count * shared, factors) == shared)


def _largest_array(state: State) -> int:
    """Less than `largest` for a product, whose tiles may keep more terms than any array has elements."""
    sizes = example_sizes(state)
    domains = (tensor.domain(tensor.visible) for tensor in state.live)
    return max((math.prod(evaluate(axis.extent, sizes) or 0 for axis in axes) for axes in domains), default=0)


def _extents(state: State) -> Iterator[list[int]]:
    sizes = example_sizes(state)
    return ([evaluate(axis.extent, sizes) or 0 for axis in t.domain(t.logical)] for t in state.live)


def _total(state: State) -> int:
    sizes = example_sizes(state)
    return sum(evaluate(axis.size, sizes) or 0 for t in state.live for axis in t.domain(t.logical))


def _character(state: State, keeps_loops: bool) -> tuple[object, ...]:
    """What must not change: each axis's kind, which are empty, and which splits divide."""
    sizes = example_sizes(state)
    cuts = [(evaluate(extent, sizes) or 0, evaluate(factor, sizes) or 1) for extent, factor in splits(state)]
    return (
        [[(axis.kind, axis.parallel) for axis in tensor.axes.values()] for tensor in state],
        [[size > 0 for size in extents] for extents in _extents(state)],
        [(extent % factor == 0, keeps_loops and extent > factor) for extent, factor in cuts],
    )
