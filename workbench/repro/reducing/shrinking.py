"""Chooses smaller sizes that keep their ratios, and what divides them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from workbench.analysis.sizes import example_sizes
from workbench.ir.diagnostics import refusal
from workbench.ir.extents import evaluate
from workbench.ir.history import History
from workbench.ir.state import State
from workbench.repro.reducing.resizing import HALO, free_sizes, resized, splits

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
    if (reached := largest(history.state)) > elements:
        message = (
            f"Cannot shrink to {elements:,} elements: its splits, reshapes and formulas need {reached:,}. "
            "Allow that many, or use smaller split factors."
        )
        raise refusal("cannot-shrink", message)
    return history


def smaller(history: History, least: int) -> Iterator[History]:
    """Versions in which some sizes are about half, the most even first. None goes below `least`."""
    sizes, before = [size for size in free_sizes(history) if size >= 2 * least], _total(history.state)
    known = example_sizes(history.state)
    factors = math.prod({evaluate(factor, known) or 1 for _, factor in splits(history.state)})
    for subset in islice(_subsets(sizes), _MOST_SUBSETS):
        for change in _changes(subset, least, factors):
            if (found := resized(history, change)) and _total(found.state) < before:
                yield found


def _subsets(sizes: Sequence[int]) -> Iterator[Sequence[int]]:
    for count in dict.fromkeys([len(sizes), len(sizes) - 1, 1, 2]):
        yield from combinations(sizes, count) if count > 0 else ()


def _changes(sizes: Sequence[int], least: int, factors: int) -> Iterator[Change]:
    for prime in (2, 3, 5, 7):
        if all(size % prime == 0 and size // prime >= least for size in sizes):
            yield {size: size // prime for size in sizes}
    # Failing that: about half, with the same factors in common with the splits.
    change: Change = {}
    for size in sorted(sizes, key=lambda size: -math.gcd(size, factors * 1024)):
        shared = math.gcd(size, factors * factors * 2)
        count = size // shared // 2 or 1
        while math.gcd(count * shared, factors * factors * 2) != shared:
            count += 1
        near = [other for other in change if abs(other - size) <= HALO < size // 8]
        change[size] = change[near[0]] + size - near[0] if near else count * shared
    if change := {size: new for size, new in change.items() if least <= new < size}:
        yield change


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
