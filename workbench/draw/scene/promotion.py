"""Loop promotion in a picture: the arrows between tensors, and a walk through its five steps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from workbench.analysis.promotion.loop_promotion import Promotion
from workbench.diagnostics import plural
from workbench.draw.scene.model import Link, Mark, Walk
from workbench.draw.scene.sizes import short_extent
from workbench.draw.style import shortened, text_width
from workbench.ids import AxisId, TensorId
from workbench.ir.state import State

RESULT = 6  # the place, after the five steps of promotion, of what the kernel uses
_RULES = (
    "A broadcast is promoted to the axis that concretises it, if the two share a loop.",
    "Each split and merge is done again on its promoted inputs; where no tensor has the result, it is new.",
    "Each loop takes one promoted axis that covers all of its members.",
    "Where only a part of a split loop is shared, the splits are done again on that loop's promotion.",
    "The loops that step 4 reached take their promotions, and the others keep those of step 3.",
    "What the kernel uses: step 5, unless a loop has only one real axis, or only a broadcast.",
)
_COMPARED_WITH = (None, 1, 2, 3, 3, 5)  # step 4 starts afresh, so step 5 follows on from step 3
_MOST_NAMED = 2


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
    stages = [*(step.promotions for step in promotion.steps), result]
    now, earlier = stages[number - 1], _COMPARED_WITH[number - 1]
    before = stages[earlier - 1] if earlier else {}
    exact = promotion.exact_group
    news = sorted(axis for axis in now if exact(now[axis]) != exact(before.get(axis, axis)))
    texts = {t: target_text(state, promotion, t) for t in {t for stage in stages for t in stage.values()}}
    marks = {
        axis: Mark(
            texts[now[axis]] if axis in now else "",
            max((texts[stage[axis]] for stage in stages if axis in stage), key=lambda x: text_width(x, 1)),
            axis in news,
        )
        for axis in set[AxisId]().union(*stages)
    }
    named = [f"{state.axes[x].name} of {state[state.owners[x]].name} {marks[x].text}" for x in news]
    dropped = 0 if number == 4 else len(before.keys() - now.keys())
    if number != RESULT:
        title += f": {promotion.steps[number - 1].title}"
    return Walk(title, f"{rule} {_found(named, dropped)}", now, marks)


def _found(named: list[str], dropped: int) -> str:
    parts = [f"drops {plural(dropped, 'promotion')}"] if dropped else []
    if named:
        listed = ", ".join(named[:_MOST_NAMED]) + (", …" if named[_MOST_NAMED:] else "")
        parts.append(f"promotes {plural(len(named), 'axis', 'axes')} anew: {listed}")
    sentence = f"Here it {' and '.join(parts) or 'changes nothing'}"
    return sentence if sentence.endswith("…") else f"{sentence}."


def promotion_links(state: State, promotion: Promotion, promoted: Mapping[AxisId, AxisId]) -> list[Link]:
    """One arrow from a tensor to each tensor whose axes its own run as."""
    ends = ((state.owners[x], owner) for x, to in promoted.items() for owner in _owners(state, promotion, to))
    return [Link(source, target, "promotion") for source, target in dict.fromkeys(ends) if source != target]


def _owners(state: State, promotion: Promotion, axis: AxisId) -> Iterator[TensorId]:
    """The tensor that has this axis; or, for one that promotion made, those whose axes it was made from."""
    pending = [axis]
    while pending:
        if (axis := pending.pop()) in state.owners:
            yield state.owners[axis]
        else:
            pending += promotion.definitions[axis].inputs
