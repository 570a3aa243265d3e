"""Chooses smaller sizes that keep their ratios, and what divides them."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice, takewhile

from workbench.analysis.sizes import example_sizes
from workbench.arith.evaluate import evaluate
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.history import Assumption, History
from workbench.ir.state import State
from workbench.lower.binding import Binding
from workbench.lower.pipeline import lower
from workbench.ops.arguments import format_shape
from workbench.reduce.resize import HALO, free_sizes, resized, splits
from workbench.schedule.straighten import straightened

_MOST_SUBSETS = 40


def shrunk_copy(history: History, elements: int) -> History:
    """A history of its own with smaller sizes. That of a pasted text lists them among its assumptions.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (4096, 1024)))).split(0, 8)
    >>> f.shrink(5000)["x"].shape
    (128, 32)
    """
    history = straightened(history)
    small = shrunk(history, elements).copy()
    if small.current is not history.current and (source := history.source):
        before, after = history.state, small.state
        changes = [f"{name} is {n}" for name, n in after.sizes.items() if before.sizes.get(name) != n]
        inputs = (now for now in after if now.is_input and now.shape != before[now.id].shape)
        changes += [f"{now.name} is {format_shape(now)}" for now in inputs]
        note = Assumption(
            1,
            "the sizes",
            f"They were reduced from the original sizes: {', '.join(changes) or 'see the tensor shapes'}.",
        )
        # An assertion that held may depend on the sizes.
        assertions = tuple(replace(a, holds=None) if a.holds else a for a in source.assertions)
        assumptions = (*source.assumptions, note)
        small.source = replace(source.detached(), assertions=assertions, assumptions=assumptions)
    return small


def shrunk(history: History, elements: int) -> History:
    """A version in which no array has more `elements`, and whose schedule divides as the original's does.

    Sizes go below 16, and a split loop is left with a single iteration, only where nothing else is enough.
    """
    for least, keeps_loops in ((16, True), (2, True), (2, False)):
        history = shrink_while(history, elements, least, partial(_is_alike, history, keeps_loops))
    if (reached := max(map(math.prod, _extents(history.state, is_array=True)), default=0)) > elements:
        message = (
            f"Cannot shrink the fusion to {elements:,} elements, because its splits, reshapes and formulas "
            f"need {reached:,}. Allow that many elements, or use smaller split factors."
        )
        raise refusal(Kind.CANNOT_SHRINK, message)
    return history


def shrink_while(
    history: History,
    points: int,
    least: int,
    accepts: Callable[[History], object],
    deadline: float = math.inf,
) -> History:
    """Halve sizes, down to `least`, for as long as the result is accepted and some tensor has more `points`.

    A tensor's points include those that it reduces. `deadline` is a value of `time.monotonic`.
    """
    while max(map(math.prod, _extents(history.state)), default=0) > points and time.monotonic() < deadline:
        candidates = takewhile(lambda _: time.monotonic() < deadline, _smaller(history, least))
        if (found := next(filter(accepts, candidates), None)) is None:
            break
        history = found
    return history


def _smaller(history: History, least: int) -> Iterator[History]:
    """Versions in which some sizes are about half, the most even first. None adds an out-of-bounds read."""
    state, known = history.state, example_sizes(history.state)
    factors = math.prod({evaluate(factor, known) or 1 for _, factor in splits(state)})
    free = free_sizes(history)
    bordered, apart = _leaders(free, _has_stages(state)), _leaders(free, False)
    for leaders in [bordered] if bordered == apart else [bordered, apart]:
        sizes = sorted({size for size in leaders.values() if size >= 2 * least}, reverse=True)
        for change in _changes(sizes, least, factors):
            followed = {size: change[lead] + size - lead for size, lead in leaders.items() if lead in change}
            found = resized(history, followed) if min(followed.values(), default=0) > 1 else None
            is_smaller = found and _total(found.state) < _total(state)
            if found and is_smaller and (not _is_out_of_bounds(found.state) or _is_out_of_bounds(state)):
                yield found


def _has_stages(state: State) -> bool:
    return any(tensor.op and tensor.op.name in ("compute", "update") for tensor in state)


def _is_out_of_bounds(state: State) -> bool:
    if not state.outputs or not _has_stages(state):
        return False
    try:
        problems = lower(state, Binding.of(state, example_sizes(state))).problems
    except Error as error:
        problems = (error.diagnostic,)
    return any(problem.kind == Kind.OUT_OF_BOUNDS for problem in problems)


def _leaders(sizes: Sequence[int], has_stages: bool) -> dict[int, int]:
    """Sizes that differ by a border keep that difference from the roundest of them."""
    leaders: dict[int, int] = {}
    for size in sorted(sizes, key=lambda size: -math.gcd(size, 1 << 62)):
        border = HALO if has_stages else min(HALO, size // 16)
        leaders[size] = next((lead for lead in leaders.values() if abs(lead - size) <= border), size)
    return leaders


def _changes(sizes: Sequence[int], least: int, factors: int) -> Iterator[dict[int, int]]:
    """Ways to halve all the sizes, all but one, one, or two. `factors` is the product of those of splits."""
    counts = [count for count in dict.fromkeys([len(sizes), len(sizes) - 1, 1, 2]) if count > 0]
    subsets = (subset for count in counts for subset in combinations(sizes, count))
    for subset in islice(subsets, _MOST_SUBSETS):
        for prime in (2, 3, 5, 7):
            if all(size % prime == 0 and size // prime >= least for size in subset):
                yield {size: size // prime for size in subset}
        # Failing that: about half, with the same remainder by the factors, or the same in common with them.
        for rule in (_same_remainder, _same_divisors):
            yield {size: new for size in subset if least <= (new := rule(size, factors)) < size}


def _same_remainder(size: int, factors: int) -> int:
    return size % factors + size // factors // 2 * factors


def _same_divisors(size: int, factors: int) -> int:
    shared = math.gcd(size, factors)
    counts = range(size // shared // 2 or 1, size // shared + 1)
    return next(count * shared for count in counts if math.gcd(count * shared, factors) == shared)


def _extents(state: State, is_array: bool = False) -> Iterator[list[int]]:
    """Those of each tensor's logical axes, or of its array's, which lacks the axes that it reduces."""
    sizes = example_sizes(state)
    for tensor in state.live:
        domains = [tensor.visible] if is_array else [tensor.domains.looped(tensor.logical)]
        if tensor.domains.unlooped and not is_array:  # an update copies its array, and then takes its steps
            domains.append(tensor.visible)
        yield from ([evaluate(axis.extent, sizes) or 0 for axis in tensor.domain(ids)] for ids in domains)


def _total(state: State) -> int:
    sizes = example_sizes(state)
    return sum(evaluate(axis.size, sizes) or 0 for t in state.live for axis in t.domain(t.logical))


def _is_alike(original: History, keeps_loops: bool, small: History) -> bool:
    return _character(small.state, keeps_loops) == _character(original.state, keeps_loops)


def _character(state: State, keeps_loops: bool) -> tuple[object, ...]:
    """What must not change: each axis's kind, which are empty, and which splits divide."""
    sizes = example_sizes(state)
    cuts = [(evaluate(extent, sizes) or 0, evaluate(factor, sizes) or 1) for extent, factor in splits(state)]
    return (
        [[(axis.kind, axis.parallel) for axis in tensor.axes.values()] for tensor in state],
        [[size > 0 for size in extents] for extents in _extents(state)],
        [(extent % factor == 0, keeps_loops and extent > factor) for extent, factor in cuts],
    )
