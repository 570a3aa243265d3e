"""Which tensors share a card: those that would be drawn alike, and those of a kernel that is closed."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from workbench.ids import TensorId

Key = TypeVar("Key", bound=Hashable)
Edge = tuple[TensorId, TensorId]
Fold = tuple[TensorId, ...]  # producers first; its card goes by the last one's id


def runs(looks: Mapping[TensorId, Hashable], edges: Sequence[Edge]) -> list[Fold]:
    """Fold tensors that look the same, without making a cycle. Both arguments list producers first.

    Each path out of a tensor passes some number of changes of look. Tensors are folded if they agree on their
    look and on the largest such number, so no path leaves a fold and comes back to it. The same is then
    done for the paths into the folds. Branches that run side by side fold together.

    >>> runs(dict(enumerate("aabaa")), [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)])
    [(0, 1), (2,), (3, 4)]
    """
    numbers: dict[Hashable, int] = {}
    kinds = {tensor: numbers.setdefault(look, len(numbers)) for tensor, look in looks.items()}
    below = _changes(kinds, [(target, source) for source, target in reversed(edges)])
    folds = grouped({tensor: (kind, below[tensor]) for tensor, kind in kinds.items()}, edges)
    card = cards_of(folds)
    place = {fold[-1]: number for number, fold in enumerate(folds)}
    between = sorted({(card[a], card[b]) for a, b in edges}, key=lambda edge: place[edge[1]])
    above = _changes(kinds, between)
    return grouped({tensor: (kind, above[card[tensor]]) for tensor, kind in kinds.items()}, edges)


def _changes(kinds: Mapping[TensorId, int], edges: Iterable[Edge]) -> dict[TensorId, int]:
    """The most changes of kind on a path to each tensor. An edge comes after all that lead to its source."""
    most = dict.fromkeys(kinds, 0)
    for source, target in edges:
        most[target] = max(most[target], most[source] + (kinds[source] != kinds[target]))
    return most


def grouped(keys: Mapping[TensorId, Key], edges: Iterable[Edge]) -> list[Fold]:
    """The tensors that have each key, with each fold after those that it reads."""
    members: dict[Key, list[TensorId]] = defaultdict(list)
    for tensor, key in keys.items():
        members[key].append(tensor)
    if len(members) == len(keys):
        return [(tensor,) for tensor in keys]
    sorter = graphlib.TopologicalSorter[Key](dict.fromkeys(members, ()))
    for source, target in edges:
        if keys[source] != keys[target]:
            sorter.add(keys[target], keys[source])
    return [tuple(members[key]) for key in sorter.static_order()]


def cards_of(folds: Iterable[Fold]) -> dict[TensorId, TensorId]:
    """The id of the card that each tensor is on."""
    return {tensor: fold[-1] for fold in folds for tensor in fold}
