"""What an exercise can ask of a schedule: `wb.goals`. Correct values are always required."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import ge, le
from typing import TYPE_CHECKING, TypeVar

from workbench.api.fusion import Fusion
from workbench.diagnostics import Kind, listed, plural, refusal

if TYPE_CHECKING:
    from workbench.teaching.attempt import Attempt


Limit = TypeVar("Limit", bound=float)


@dataclass(frozen=True, slots=True)
class Goal:
    """`judge` says whether an attempt meets the goal, and what it found."""

    text: str
    judge: Callable[[Attempt], tuple[bool, str]]


def that(text: str, test: Callable[[Fusion], object]) -> Goal:
    """A goal of your own. It is met if `test`, which takes the learner's fusion, returns a true value."""
    if not callable(test):
        message = f"The test of {text!r} must be a function of the fusion"
        raise refusal(Kind.BAD_ARGUMENT, f"{message}, such as lambda f: len(f.tensors) < 4.")
    return Goal(str(text), lambda attempt: (bool(test(attempt.fusion)), ""))


def loops(tensor: str, extents: Sequence[int]) -> Goal:
    """The loops that compute this tensor, outermost first, have these trip counts."""
    tensor, wanted = _name(tensor), _sizes(extents, "extents", "[16, 4, 64]")

    def judge(attempt: Attempt) -> tuple[bool, str]:
        found = attempt.loop_extents(tensor)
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
                return False, f"the kernel leaves a tile unfinished, and returns to it at [{row}, {column}]"
            begun.add(tile)
        return True, ""

    return Goal(f"{tensor} is written in tiles of {height} by {width}", judge)


def no_predicates() -> Goal:
    """No loop overruns its tensor, so no statement needs a predicate."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        count = attempt.predicates()
        return not count, f"the kernel has {count}" if count else ""

    return Goal("no predicates", judge)


def one_loop_nest() -> Goal:
    """A single outermost loop holds all the work."""
    return _compared("one loop nest", lambda attempt: attempt.loop_nests(), le, 1, "the schedule has {}")


def kernels_at_most(count: int) -> Goal:
    """The schedule launches at most this many kernels. Two launches of one kernel count as two."""
    text = f"at most {plural(_limit(count), 'kernel')}"
    return _compared(text, lambda attempt: attempt.launches(), le, count, "the schedule launches {}")


def buffers_at_most(elements: int) -> Goal:
    """No intermediate tensor has a larger buffer: per thread if it is local, per block if it is shared."""
    text = f"no buffer is larger than {plural(_limit(elements), 'element')}"
    return _worst_at_most(text, lambda attempt: attempt.buffer_sizes(), elements, "{} has {}")


def threads_at_least(count: int) -> Goal:
    """Every kernel has at least this many threads in each block."""
    text = f"at least {plural(_limit(count), 'thread')} per block"
    return _compared(text, lambda attempt: attempt.fewest_threads(), ge, count, "a block has {}")


def blocks_at_least(count: int) -> Goal:
    """Some kernel has at least this many blocks. Others may have fewer, as a reduction's last one does."""
    text = f"at least {plural(_limit(count), 'block')}"
    return _compared(text, lambda attempt: attempt.most_blocks(), ge, count, "the grid has {}")


def trips_at_most(count: int) -> Goal:
    """No thread runs any statement more often than this. A vectorized access counts as one statement."""
    text = f"no thread runs a statement more than {'once' if _limit(count) == 1 else f'{count} times'}"
    return _compared(text, lambda attempt: attempt.most_trips(), le, count, "the highest count is {:,}")


def vectors_of(width: int, tensors: Sequence[str]) -> Goal:
    """These inputs and outputs are loaded or stored at least `width` elements at a time."""
    width = _limit(width)
    names = [_name(x) for x in (tensors if isinstance(tensors, list | tuple) else [tensors])]

    def judge(attempt: Attempt) -> tuple[bool, str]:
        wide = attempt.vectorized(width)
        narrow = [name for name in names if attempt.fusion[name].name not in wide]
        return not narrow, f"not the case for {listed(narrow)}" if narrow else ""

    return Goal(f"accesses to {listed(names)} are vectorized by {width}", judge)


def recomputation_at_most(times: float) -> Goal:
    """The elements of each tensor are computed at most this often, on average."""
    often = "twice" if _limit(times) == 1 else f"more than {times:g} times on average"
    text = f"no element is computed {often}"
    return _worst_at_most(
        text, lambda attempt: attempt.counted("recomputation"), times, "the average for {} is {}"
    )


def sectors_at_most(count: float) -> Goal:
    """A warp's access to global memory touches at most this many sectors. 32 adjacent floats take 4."""
    text = f"at most {_limit(count):g} memory sectors per warp access"
    return _worst_at_most(text, lambda attempt: attempt.counted("sectors_per_request"), count, "{} takes {}")


def bank_conflicts_at_most(count: float = 0) -> Goal:
    """A warp's access to shared memory has at most this many bank conflicts."""
    text = f"at most {count:g} bank conflicts per access" if _limit(count) else "no bank conflicts"
    return _worst_at_most(text, lambda attempt: attempt.counted("bank_conflicts"), count, "{} has {}")


def traffic_at_most(nbytes: int) -> Goal:
    """All threads together load and store at most this many bytes of global memory."""
    text = f"at most {_limit(nbytes):,.0f} bytes of global memory traffic"
    return _compared(text, lambda attempt: attempt.traffic(), le, nbytes, "the schedule moves {:,.0f}")


def _limit(limit: Limit) -> Limit:
    if not (isinstance(limit, numbers.Real) and float(limit) >= 0):
        raise refusal(Kind.BAD_ARGUMENT, f"A goal's limit must be a number, 0 or more, not {limit!r:.60}.")
    return limit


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


def _compared(
    text: str, measure: Callable[[Attempt], float], holds: Callable[..., bool], limit: float, found: str
) -> Goal:
    """The goal that one number is at most (`le`) or at least (`ge`) a limit. `found` formats the number."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        value = measure(attempt)
        return holds(value, limit), found.format(value)

    return Goal(text, judge)


def _worst_at_most(
    text: str, measure: Callable[[Attempt], Mapping[str, float]], limit: float, found: str
) -> Goal:
    """The goal that no tensor's number is above a limit. `found` formats the worst tensor and its number."""

    def judge(attempt: Attempt) -> tuple[bool, str]:
        name, worst = max(measure(attempt).items(), key=lambda item: item[1], default=("", 0.0))
        return round(worst, 6) <= limit, found.format(name, f"{round(worst, 2):,.10g}") if worst else ""

    return Goal(text, judge)
