"""Loop promotion in a picture: the arrows between tensors, and a walk through its five steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from workbench.analysis.promotion.loop_promotion import Promotion
from workbench.diagnostics import plural
from workbench.draw.look import RESULT
from workbench.draw.scene.model import Mark, Walk
from workbench.draw.scene.sizes import short_extent
from workbench.draw.scene.unused import unused
from workbench.draw.style import shortened
from workbench.ids import AxisId, TensorId
from workbench.ir.state import State

_RULES = (
    "A broadcast is promoted to the axis that concretises it, if the two share a loop.",
    "Each split and merge is replayed on its promoted inputs, which creates a new axis if no tensor has "
    "the result.",
    "Each loop is promoted to one axis that covers all the axes that share the loop.",
    "Where only one output of a split is inlined, the splits are replayed on the promotion of that loop.",
    "The loops that step 4 reached get their new promotions, and the others keep those of step 3.",
    "The kernel uses the result of step 5, unless a loop has only one non-broadcast axis, or only a "
    "broadcast.",
)
_COMPARED_WITH = (None, 1, 2, 3, 3, 5)  # step 4 starts afresh, so step 5 follows on from step 3
_OF_LOOPS = (3, 5, RESULT)  # the other axes of a loop group only follow its loops
_MOST_NAMED = 3


def target_text(state: State, promotion: Promotion, target: AxisId) -> str:
    # An axis that promotion had to make is on no card, so its name would lead nowhere.
    name = promotion.axes[target].name if target in state.owners else "new"
    return f"→ {name}{{{shortened(short_extent(state, promotion.axes[target].extent), 28)}}}"


def walk(state: State, promotion: Promotion | None, number: int) -> Walk:
    """Step `number` of promotion, with a mark for each axis that any of the steps promotes."""
    rule = _RULES[number - 1]
    title = "Result" if number == RESULT else f"Step {number}"
    if promotion is None:
        return Walk(title, f"{rule} Here there is no promotion to show.", {}, {})
    result = {axis: promotion.promoted(axis) for axis in state.axes if promotion.is_promoted(axis)}
    idle = {axis for id_ in unused(state) for axis in state[id_].axes}
    stages = [
        {axis: target for axis, target in stage.items() if axis not in idle}
        for stage in (*(step.promotions for step in promotion.steps), result)
    ]
    now, earlier = stages[number - 1], _COMPARED_WITH[number - 1]
    before = stages[earlier - 1] if earlier else {}
    exact = promotion.exact_group
    news = {axis for axis in now if exact(now[axis]) != exact(before.get(axis, axis))}
    texts = {t: target_text(state, promotion, t) for t in {t for stage in stages for t in stage.values()}}
    marks = {}
    for axis in set[AxisId]().union(*stages):
        course = tuple(texts[stage[axis]] if axis in stage else "" for stage in stages)
        marks[axis] = Mark(course[number - 1], course, axis in news)
    loops = {axis for tensor in state if not tensor.is_input for axis in tensor.loop}
    told, nouns = sorted(news, key=lambda axis: (axis not in loops, axis)), ("axis", "axes")
    if number in _OF_LOOPS and news & loops:
        told, nouns = sorted(news & loops), ("loop", "loops")
    found = [f"drops {plural(n, 'promotion')}"] if number != 4 and (n := len(before.keys() - now)) else []
    if told:
        found.append(f"newly promotes {plural(len(told), *nouns)}: {_by_target(state, told, marks)}")
    sentence = f"{rule} Here it {' and '.join(found) or 'changes nothing'}."
    if others := len(news) - len(told):
        sentence += (
            f" It does the same for {plural(others, 'other axis', 'other axes')} in their loop groups."
        )
    if number != RESULT:
        title += f": {promotion.steps[number - 1].title}"
    return Walk(title, sentence, now, marks, stages, told)


def _by_target(state: State, axes: Sequence[AxisId], marks: Mapping[AxisId, Mark]) -> str:
    """Each target once, after the first of the axes that are promoted to it."""
    sources: dict[str, list[AxisId]] = defaultdict(list)
    for axis in axes:
        sources[marks[axis].text].append(axis)
    named = [
        f"{state.axes[first].name} of {state[state.owners[first]].name} "
        f"{f'and {len(others)} more ' if others else ''}{target}"
        for target, (first, *others) in list(sources.items())[:_MOST_NAMED]
    ]
    rest = sum(map(len, list(sources.values())[_MOST_NAMED:]))
    return "; ".join(named) + (f"; and {plural(rest, 'other')}" if rest else "")


def promotion_links(
    state: State, promotion: Promotion, promoted: Mapping[AxisId, AxisId]
) -> Iterator[tuple[TensorId, TensorId]]:
    """Each tensor that has a promoted axis, with each tensor whose axes that one runs as."""
    owners = {target: list(_owners(state, promotion, target)) for target in set(promoted.values())}
    return ((state.owners[axis], owner) for axis, target in promoted.items() for owner in owners[target])


def _owners(state: State, promotion: Promotion, axis: AxisId) -> Iterator[TensorId]:
    """The tensor that has this axis; or, for one that promotion made, those whose axes it was made from."""
    pending = [axis]
    while pending:
        if (axis := pending.pop()) in state.owners:
            yield state.owners[axis]
        else:
            pending += promotion.definitions[axis].inputs
