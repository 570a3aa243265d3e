"""Two states side by side, with the difference between their kernels."""

from __future__ import annotations

import difflib
from itertools import zip_longest
from typing import Any

from workbench import Error, Fusion
from workbench.ir.history import History, Node
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench_widgets.highlighting import highlighted
from workbench_widgets.timeline import automatic_title
from workbench_widgets.trying import listing_of


def comparison(fusion: Fusion, mode: str, listing: str, left: int | None, right: int) -> dict[str, Any]:
    """`listing` is loop_nest or source. With no `left`, a likely rival of `right` is chosen."""
    nodes = fusion._history.nodes
    pair = (_rival(fusion._history, nodes[right]) if left is None else nodes[left], nodes[right])
    return {
        "steps": [(node.id, _label(fusion._history, node)) for node in nodes],
        "chosen": [node.id for node in pair],
        "pictures": [_picture(fusion, node, mode) for node in pair],
        "differing": [_differing_tensors(a.state, b.state) for a, b in (pair, pair[::-1])],
        "rows": _side_by_side(*(_kernel(node, listing) for node in pair)),
    }


def _picture(fusion: Fusion, node: Node, mode: str) -> str:
    """Each side may come from another paste, and says so if that one stopped."""
    there = fusion.copy()
    there.goto(node.id)
    return there.svg(mode)


def _label(history: History, node: Node) -> str:
    """Replayed branches end alike, so each is known by the step at which it set off."""
    fork = node
    while fork.parent and len(history.children(fork.parent)) == 1:
        fork = fork.parent
    if node.report and (title := automatic_title(history, node)):
        return title
    return node.summary if fork is node or not fork.parent else f"{node.summary}, after {fork.summary}"


def _differing_tensors(state: State, other: State) -> list[int]:
    """Those with no namesake in `other` that looks the same. Ids cannot be compared across branches."""
    return [t.id for t in state if not (twin := other.named(t.name)) or _look(state, t) != _look(other, twin)]


def _look(state: State, tensor: Tensor) -> tuple[object, ...]:
    loops = [(axis.extent, axis.kind, axis.parallel) for axis in tensor.domain(tensor.loop)]
    made = tensor.op and tensor.op.name, [state[producer].name for producer in tensor.producers], tensor.dtype
    placed = [
        at and (at.position and state[at.consumer].name, at.position)
        for at in (tensor.placement, tensor.stored_at)
    ]
    policies = [(load.policy, load.fill) for load in (tensor.op.loads if tensor.op else ())]
    order = list(tensor.memory_order)
    positions = tensor.inline_position, tensor.compute_with_position
    return loops, made, placed, policies, order, positions, state.memory(tensor)


def _rival(history: History, node: Node) -> Node:
    """The end of the nearest other branch, or else the step before."""
    child = node
    while child.parent:
        if others := [other for other in history.children(child.parent) if other is not child]:
            return history.branch(others[-1])[-1]
        child = child.parent
    return node.parent or node


def _kernel(node: Node, listing: str) -> str:
    try:
        made = listing_of(node.state)
        return (made.source if listing == "source" else repr(made)).rstrip()
    except Error as error:
        return "\n".join(f"# {line}" for line in error.diagnostic.message.splitlines())


def _side_by_side(left: str, right: str) -> list[tuple[bool, Any, Any]]:
    """Whether the row differs, and its line on each side. Indentation is ignored in pairing them."""
    before, after = highlighted(left, "python"), highlighted(right, "python")
    old, new = ([line.strip() for line in text.split("\n")] for text in (left, right))
    rows = []
    for verb, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        for a, b in zip_longest(before[i:i_end], after[j:j_end]):
            rows.append((verb != "equal" or a != b, a, b))
    return rows
