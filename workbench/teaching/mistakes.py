"""The mistakes that an exercise recognises: a teacher's own, and the common ones of every schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from workbench.api.fusion import Fusion
from workbench.diagnostics import Error, Kind, listed, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Tensor
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate


@dataclass(frozen=True, slots=True)
class Mistake:
    """A mistake that an exercise recognises. If an attempt fails and `test(f)` is true, it gets this `hint`.

    >>> def start():
    ...     f = wb.Fusion()
    ...     f.output(wb.neg(f.input("x", [8]), name="y"))
    ...     return f
    >>> swapped = wb.Mistake("The factor is the inner extent.", lambda f: f["y"].axis(0).extent == 2)
    >>> pairs = wb.Exercise(
    ...     "Pairs", "Split `y`.", start=start, goals=[wb.goals.loops("y", [4, 2])],
    ...     mistakes=[swapped], solution=lambda f: f["y"].split(0, 2),
    ... )
    >>> f = pairs.start()
    >>> _ = f["y"].split(0, 4)
    >>> pairs.check(f).hint
    'The factor is the inner extent.'
    """

    hint: str
    test: Callable[[Fusion], object]

    def __post_init__(self) -> None:
        if not isinstance(self.hint, str) or not callable(self.test):
            example = """wb.Mistake("Split y first.", lambda f: len(f["y"].loop_domain) == 1)"""
            message = f"A mistake takes a hint and then a function of the fusion, such as {example}."
            raise refusal(Kind.BAD_ARGUMENT, message)

    def is_made_in(self, fusion: Fusion) -> bool:
        """A test that asks for a tensor or an axis which this attempt lacks is false."""
        try:
            return bool(self.test(fusion.copy()))
        except Error:
            return False


def common_mistake(
    attempt: Fusion, start: Fusion, solved: Fusion, score: Callable[[Fusion], int]
) -> str | None:
    """A hint for a step of the usual recipe (propagate, parallelize_like, inline) that the attempt left out.

    A step is suggested only if the worked solution takes it, and if taking it, and the steps after it,
    raises the `score` of a copy of the attempt. So a hint never leads away from a working answer.
    """
    recipe = _steps_of_recipe(solved)
    best, hint = score(attempt), None
    for first in reversed(range(len(recipe))):
        repaired = attempt.copy()
        if said := _try(recipe[first], repaired):
            for later in recipe[first + 1 :]:
                _try(later, repaired)
            if (reached := score(repaired)) > best:
                best, hint = reached, said
    return hint or _scheduled_input(attempt, start)


# Each takes its step on the fusion, and gives a hint if that changed anything.
_Repair = Callable[[Fusion], str | None]


def _steps_of_recipe(solved: Fusion) -> list[_Repair]:
    taken = {type(node.step) for node in solved._history.path()}
    is_used = {
        _propagate: Propagate in taken,
        _parallelize_like: ParallelizeLike in taken,
        _inline: any(tensor.inline_position for tensor in _computed(solved)),
    }
    return [repair for repair, used in is_used.items() if used]


def _try(repair: _Repair, fusion: Fusion) -> str | None:
    with suppress(Error):
        return repair(fusion)
    return None


def _propagate(fusion: Fusion) -> str | None:
    before = _computed(fusion)
    reference = max(reversed(before), key=_transformations, default=None)
    if reference is None or not _transformations(reference):
        return None
    fusion.uninline_all()
    fusion[reference.name].propagate()
    if not (behind := _names(x for x in before if fusion._state[x.id].loop != x.loop)):
        return None
    return (
        f"The loops of {behind} do not match those of {reference.name}. Call propagate() on the reference "
        "tensor after its last split, merge or reorder, and before you parallelize or inline."
    )


def _parallelize_like(fusion: Fusion) -> str | None:
    before = _computed(fusion)
    reference = max(reversed(before), key=lambda tensor: len(_launched(tensor)), default=None)
    if reference is None or not _launched(reference):
        return None
    fusion.parallelize_like(reference.name, types=[kind.value for kind in _launched(reference).values()])
    if not (behind := _names(x for x in before if _launched(fusion._state[x.id]) != _launched(x))):
        return None
    return (
        f"The parallel types of {reference.name} were not copied to {behind}. "
        f'Call f.parallelize_like("{reference.name}") after you parallelize {reference.name}.'
    )


def _inline(fusion: Fusion) -> str | None:
    before = [x for x in _computed(fusion) if x.id not in fusion._state.outputs]
    fusion.inline_most()
    if not (behind := _names(x for x in before if fusion._state[x.id].inline_position > x.inline_position)):
        return None
    return f"You can inline {behind} further. Call f.inline_most() as the last step of the schedule."


def _scheduled_input(attempt: Fusion, start: Fusion) -> str | None:
    """The loops of an input change nothing, unless they are propagated."""
    if any(isinstance(node.step, Propagate) for node in attempt._history.path()):
        return None
    given = {tensor.name for tensor in start._state.live if tensor.is_scheduled}
    inputs = (x for x in attempt._state.live if x.is_input and x.is_scheduled and x.name not in given)
    if not (names := _names(inputs)):
        return None
    return f"Scheduling {names} has no effect, because no loop computes an input. Schedule a computed tensor."


def _computed(fusion: Fusion) -> Sequence[Tensor]:
    return [tensor for tensor in fusion._state.order if not tensor.is_input]


def _transformations(tensor: Tensor) -> int:
    """Roughly how much was done to its loops. The tensor with the most is taken to be the reference."""
    return len(tensor.history(tensor.loop)) or int(tensor.loop != tensor.domains.looped(tensor.logical))


def _launched(tensor: Tensor) -> dict[int, ParallelType]:
    """The block and thread indices on its loops, by position."""
    kinds = enumerate(axis.parallel for axis in tensor.domain(tensor.loop))
    return {place: kind for place, kind in kinds if kind.is_block or kind.is_thread}


def _names(tensors: Iterator[Tensor]) -> str:
    names = [tensor.name for tensor in tensors]
    return listed(names) if names else ""
