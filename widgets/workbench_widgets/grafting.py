"""Adding one history to another, and telling whether one already holds the work in another."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from workbench.ir.history import History, Node
from workbench.schedule.encoding import encode

_known: WeakKeyDictionary[Node, str] = WeakKeyDictionary()


def graft(history: History, other: History) -> None:
    """Add every branch of `other`, and go to its present step. Steps that both start with are shared."""
    shared: dict[str, list[Node]] = {}
    for node, digest in zip(history.nodes[1:], _digests(history), strict=True):
        shared.setdefault(digest, []).append(node)
    history.sources += [source for source in other.sources if source not in history.sources]
    copies = [history.nodes[0]]
    for node, digest in zip(other.nodes[1:], _digests(other), strict=True):
        assert node.parent
        parent = copies[node.parent.id]
        if same := next((own for own in shared.get(digest, []) if own.parent is parent), None):
            shared[digest].remove(same)  # a step that `other` took twice stays two steps
        else:
            history.current, history.paste = parent, history.sources.index(other.sources[node.paste])
        copies.append(same or _append_copy(history, node, copies))
    tip = other.branch()[-1]
    history.goto(copies[tip.id])
    if other.children(tip) or not tip.parent:  # the step after it was deleted, or `other` has no step
        history.end_at(history.current)
    history.goto(copies[other.current.id])
    history.paste = history.sources.index(other.source)
    history.undone = [copies[node.id] for node in other.undone]


def _append_copy(history: History, node: Node, copies: list[Node]) -> Node:
    """`copies` gives the counterpart of each earlier node, as the two histories number them differently."""
    replaces = None if node.replaces is None else copies[node.replaces].id
    twins = tuple((own, copies[first].id, id_) for own, first, id_ in node.twins)
    return history.append(replace(node.transition, twins=twins), replaces, node.report)


def fingerprints(history: History) -> set[str]:
    """One for each step and pasted text. A history holds all the work of another if it has all of these."""
    tip = history.branch()[-1]
    found = {*_digests(history), *(_digest(source) for source in history.sources if source)}
    if (
        history.children(tip) and tip.parent
    ):  # deleting the last step adds no step, but it is work all the same
        found.add(_digest("deleted after", _known[tip]))
    return found


def _digests(history: History) -> list[str]:
    """For each step, a digest of it, of the steps before it, and of the text that they were pasted from."""
    for node in history.nodes[1:]:
        assert node.parent
        if node not in _known:
            before = _known.get(node.parent) or history.sources[node.paste]
            _known[node] = _digest(before, node.step, node.primitives, node.line, node.reason)
    return [_known[node] for node in history.nodes[1:]]


def _digest(*parts: Any) -> str:
    """Of their saved form, which is the same in every process, and in which 0.0 differs from -0.0."""
    return hashlib.sha256(json.dumps(encode(parts)).encode()).hexdigest()[:16]
