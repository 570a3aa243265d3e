"""What an exercise can ask of a schedule. Right values are always asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from workbench.fusion.fusion import Fusion
from workbench.ir.diagnostics import plural
from workbench.teaching.attempt import Attempt, Goal

__all__ = [
    "bank_conflicts_at_most",
    "blocks_at_least",
    "buffers_at_most",
    "kernels_at_most",
    "loops",
    "no_predicates",
    "one_loop_nest",
    "recomputation_at_most",
    "sectors_at_most",
    "that",
    "threads_at_least",
    "tiles",
    "traffic_at_most",
    "trips_at_most",
    "vectors_of",
]


def that(text: str, test: Callable[[Fusion], object]) -> Goal:
    """Any other goal: `test` takes the learner's fusion."""
    return Goal(text, lambda attempt: (bool(test(attempt.fusion)), ""))


def loops(tensor: str, extents: Sequence[int]) -> Goal:
    """The loops that compute this tensor, outermost first, have these trip counts."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        from workbench.ir.extents import evaluate

        own, sizes = attempt.fusion[tensor]._ir, attempt.fusion._call(attempt.inputs).binding.sizes
        found = [evaluate(axis.extent, sizes) for axis in own.domain(own.loop)]
        return found == list(extents), f"they are {found}"

    return Goal(f"the loops of {tensor} are {list(extents)}", judge)


def tiles(tensor: str, shape: Sequence[int]) -> Goal:
    """This matrix is written a tile at a time. The tiles, and the elements of each, may come in any order."""
    height, width = shape

    def judge(attempt: Attempt) -> tuple[bool, str]:
        places = attempt.writes(tensor)
        begun: set[tuple[int, int]] = set()
        for before, (row, column) in zip([None, *places], places, strict=False):
            tile = row // height, column // width
            if before and tile in begun and tile != (before[0] // height, before[1] // width):
                return False, f"it leaves a tile unfinished, and comes back to it at [{row}, {column}]"
            begun.add(tile)
        return True, ""

    return Goal(f"{tensor} written in tiles of {height} by {width}", judge)


def no_predicates() -> Goal:
    """No loop overruns its tensor, so no statement needs a guard."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        from workbench.lower.kernel import If, statements

        count = sum(isinstance(statement, If) for statement in statements(attempt.nest))
        return not count, f"it has {count}" if count else ""

    return Goal("no predicates", judge)


def one_loop_nest() -> Goal:
    """A single outermost loop holds all the work."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        from workbench.lower.kernel import For, statements

        count = sum(any(isinstance(s, For) for s in statements([outer])) for outer in attempt.nest)
        return count <= 1, f"it has {count}"

    return Goal("one loop nest", judge)


def kernels_at_most(count: int) -> Goal:
    def judge(attempt: Attempt) -> tuple[bool, str]:
        launches = sum(1 for _ in attempt.program.launches())
        return launches <= count, f"it launches {launches}"

    return Goal(f"at most {plural(count, 'kernel')}", judge)


def buffers_at_most(elements: int) -> Goal:
    """Of each intermediate: in one thread if it is local, in one block if it is shared."""

    def sizes(attempt: Attempt) -> dict[str, float]:
        by_size = sorted(attempt.intermediates(), key=lambda buffer: buffer.size)
        return {buffer.label or buffer.name: buffer.size for buffer in by_size}

    return _worst_at_most(f"no buffer above {plural(elements, 'element')}", sizes, elements)


def threads_at_least(count: int) -> Goal:
    """In each block of every kernel."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        fewest = min((kernel.launch.threads for kernel in attempt.program.kernels), default=0)
        return fewest >= count, f"it has {fewest}"

    return Goal(f"at least {plural(count, 'thread')} in a block", judge)


def blocks_at_least(count: int) -> Goal:
    """In the widest kernel, since a reduction may end in a single block."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        most = max((kernel.launch.blocks for kernel in attempt.program.kernels), default=0)
        return most >= count, f"it has {most}"

    return Goal(f"at least {plural(count, 'block')}", judge)


def trips_at_most(count: int) -> Goal:
    """The serial loops round any statement have this many trips in all. A wide access is one statement."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        most = attempt.most_trips()
        return most <= count, f"the most is {most:,}"

    return Goal(f"no thread runs a statement more than {'once' if count == 1 else f'{count} times'}", judge)


def vectors_of(width: int, tensors: Sequence[str]) -> Goal:
    """These inputs and outputs are moved at least `width` elements at a time."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        from workbench.lower.kernel import VectorCopy

        copies = [s for s in attempt.statements() if isinstance(s, VectorCopy) and s.width >= width]
        wide = {cell.buffer.label for copy in copies for cell in (copy.source, copy.target)}
        narrow = [name for name in tensors if name not in wide]
        return not narrow, f"not so for {', '.join(narrow)}" if narrow else ""

    return Goal(f"{', '.join(tensors)} moved in vectors of {width}", judge)


def recomputation_at_most(times: float) -> Goal:
    text = "nothing computed twice" if times == 1 else f"nothing computed over {times:g} times on average"
    return _worst_at_most(text, lambda attempt: attempt.counted("recomputation"), times)


def sectors_at_most(count: float) -> Goal:
    """For each warp's access to global memory. 32 adjacent float32 values take 4."""
    text = f"at most {count:g} memory sectors for each access of a warp"
    return _worst_at_most(text, lambda attempt: attempt.counted("sectors_per_request"), count)


def bank_conflicts_at_most(count: float = 0) -> Goal:
    text = f"at most {count:g} bank conflicts for each access" if count else "no bank conflicts"
    return _worst_at_most(text, lambda attempt: attempt.counted("bank_conflicts"), count)


def traffic_at_most(nbytes: int) -> Goal:
    """Bytes loaded from and stored to global memory, by all threads together."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        moved = math.fsum(x for way in ("loaded", "stored") for x in attempt.counted(f"bytes_{way}").values())
        return moved <= nbytes, f"it moves {moved:,.0f}"

    return Goal(f"at most {nbytes:,} bytes of global traffic", judge)


def _worst_at_most(text: str, measure: Callable[[Attempt], Mapping[str, float]], limit: float) -> Goal:
    def judge(attempt: Attempt) -> tuple[bool, str]:
        name, worst = max(measure(attempt).items(), key=lambda item: item[1], default=("", 0.0))
        return round(worst, 6) <= limit, f"the most is {round(worst, 2):,.10g}, for {name}" if worst else ""

    return Goal(text, judge)
