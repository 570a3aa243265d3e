"""What an exercise can ask of a schedule. Right values are always asked for."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence

from workbench.api.fusion import Fusion
from workbench.diagnostics import Kind, plural, refusal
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
    if not callable(test):
        message = (
            f"The test of {text!r} must be a function of the fusion, such as lambda f: len(f.tensors) < 4."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    return Goal(str(text), lambda attempt: (bool(test(attempt.fusion)), ""))


def loops(tensor: str, extents: Sequence[int]) -> Goal:
    """The loops that compute this tensor, outermost first, have these trip counts."""
    tensor, wanted = _name(tensor), _sizes(extents, "extents", "[16, 4, 64]")

    def judge(attempt: Attempt) -> tuple[bool, str]:
        from workbench.arith.evaluate import evaluate

        own, sizes = attempt.fusion[tensor]._ir, attempt.fusion._call(attempt.inputs).binding.sizes
        found = [evaluate(axis.extent, sizes) for axis in own.domain(own.loop)]
        return found == wanted, "" if found == wanted else f"they are {found}"

    return Goal(f"the loops of {tensor} are {wanted}", judge)


def tiles(tensor: str, shape: Sequence[int]) -> Goal:
    """This matrix is written a tile at a time. The tiles, and the elements of each, may come in any order."""
    tensor, (height, width) = _name(tensor), _sizes(shape, "shape", "(4, 8)", count=2)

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
        from workbench.lower.kernel_ir import If, statements

        count = sum(isinstance(statement, If) for statement in statements(attempt.nest))
        return not count, f"it has {count}" if count else ""

    return Goal("no predicates", judge)


def one_loop_nest() -> Goal:
    """A single outermost loop holds all the work."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        from workbench.lower.kernel_ir import For, statements

        count = sum(any(isinstance(s, For) for s in statements([outer])) for outer in attempt.nest)
        return count <= 1, f"it has {count}"

    return Goal("one loop nest", judge)


def kernels_at_most(count: int) -> Goal:
    _require_limit(count)

    def judge(attempt: Attempt) -> tuple[bool, str]:
        launches = sum(1 for _ in attempt.program.launches())
        return launches <= count, f"it launches {launches}"

    return Goal(f"at most {plural(count, 'kernel')}", judge)


def buffers_at_most(elements: int) -> Goal:
    """Of each intermediate: in one thread if it is local, in one block if it is shared."""
    _require_limit(elements)

    def sizes(attempt: Attempt) -> dict[str, float]:
        by_size = sorted(attempt.intermediates(), key=lambda buffer: buffer.size)
        return {buffer.label or buffer.name: buffer.size for buffer in by_size}

    return _worst_at_most(f"no buffer above {plural(elements, 'element')}", sizes, elements)


def threads_at_least(count: int) -> Goal:
    """In each block of every kernel."""
    _require_limit(count)

    def judge(attempt: Attempt) -> tuple[bool, str]:
        fewest = min((kernel.launch.threads for kernel in attempt.program.kernels), default=0)
        return fewest >= count, f"it has {fewest}"

    return Goal(f"at least {plural(count, 'thread')} in a block", judge)


def blocks_at_least(count: int) -> Goal:
    """In the widest kernel, since a reduction may end in a single block."""
    _require_limit(count)

    def judge(attempt: Attempt) -> tuple[bool, str]:
        most = max((kernel.launch.blocks for kernel in attempt.program.kernels), default=0)
        return most >= count, f"it has {most}"

    return Goal(f"at least {plural(count, 'block')}", judge)


def trips_at_most(count: int) -> Goal:
    """The serial loops round any statement have this many trips in all. A wide access is one statement."""
    _require_limit(count)

    def judge(attempt: Attempt) -> tuple[bool, str]:
        most = attempt.most_trips()
        return most <= count, f"the most is {most:,}"

    return Goal(f"no thread runs a statement more than {'once' if count == 1 else f'{count} times'}", judge)


def vectors_of(width: int, tensors: Sequence[str]) -> Goal:
    """These inputs and outputs are moved at least `width` elements at a time."""
    _require_limit(width)
    names = [_name(x) for x in (tensors if isinstance(tensors, list | tuple) else [tensors])]

    def judge(attempt: Attempt) -> tuple[bool, str]:
        from workbench.lower.kernel_ir import VectorCopy

        copies = [s for s in attempt.statements() if isinstance(s, VectorCopy) and s.width >= width]
        wide = {cell.buffer.label for copy in copies for cell in (copy.source, copy.target)}
        narrow = [name for name in names if attempt.fusion[name].name not in wide]
        return not narrow, f"not so for {', '.join(narrow)}" if narrow else ""

    return Goal(f"{', '.join(names)} moved in vectors of {width}", judge)


def recomputation_at_most(times: float) -> Goal:
    _require_limit(times)
    text = "nothing computed twice" if times == 1 else f"nothing computed over {times:g} times on average"
    return _worst_at_most(text, lambda attempt: attempt.counted("recomputation"), times)


def sectors_at_most(count: float) -> Goal:
    """For each warp's access to global memory. 32 adjacent float32 values take 4."""
    _require_limit(count)
    text = f"at most {count:g} memory sectors for each access of a warp"
    return _worst_at_most(text, lambda attempt: attempt.counted("sectors_per_request"), count)


def bank_conflicts_at_most(count: float = 0) -> Goal:
    _require_limit(count)
    text = f"at most {count:g} bank conflicts for each access" if count else "no bank conflicts"
    return _worst_at_most(text, lambda attempt: attempt.counted("bank_conflicts"), count)


def traffic_at_most(nbytes: int) -> Goal:
    """Bytes loaded from and stored to global memory, by all threads together."""
    _require_limit(nbytes)

    def judge(attempt: Attempt) -> tuple[bool, str]:
        moved = math.fsum(x for way in ("loaded", "stored") for x in attempt.counted(f"bytes_{way}").values())
        return moved <= nbytes, f"it moves {moved:,.0f}"

    return Goal(f"at most {nbytes:,.0f} bytes of global traffic", judge)


def _require_limit(limit: object) -> None:
    if not (isinstance(limit, numbers.Real) and float(limit) >= 0):
        raise refusal(Kind.BAD_ARGUMENT, f"A goal's limit must be a number, 0 or more, not {limit!r:.60}.")


def _name(tensor: object) -> str:
    """A handle would belong to one fusion, and each attempt is another."""
    if not isinstance(tensor, str):
        raise refusal(Kind.BAD_ARGUMENT, f"A goal takes a tensor's name, such as 'y', not {tensor!r:.60}.")
    return tensor


def _sizes(given: object, what: str, example: str, count: int | None = None) -> list[int]:
    if isinstance(given, list | tuple) and count in (None, len(given)):
        sizes = [int(size) for size in given if isinstance(size, numbers.Integral) and int(size) > 0]
        if len(sizes) == len(given):
            return sizes
    raise refusal(Kind.BAD_ARGUMENT, f"A goal's {what} must be like {example}, not {given!r:.60}.")


def _worst_at_most(text: str, measure: Callable[[Attempt], Mapping[str, float]], limit: float) -> Goal:
    def judge(attempt: Attempt) -> tuple[bool, str]:
        name, worst = max(measure(attempt).items(), key=lambda item: item[1], default=("", 0.0))
        return round(worst, 6) <= limit, f"the most is {round(worst, 2):,.10g}, for {name}" if worst else ""

    return Goal(text, judge)
