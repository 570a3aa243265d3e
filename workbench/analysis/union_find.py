"""Disjoint sets, for the ID graphs and for anything else that sorts things into groups."""

from collections import deque
from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class UnionFind(Generic[K]):
    """Disjoint sets of keys. `root` gives the key that stands for each key's set, and `members` that set.

    A union relabels the smaller set, so `root` is always up to date and a find is one look-up.

    >>> sets = UnionFind("abcd")
    >>> sets.keep_apart("ad", "ends")
    >>> sets.unite("abcd")
    >>> ["".join(members) for members in sets.members.values()]
    ['abc', 'd']
    """

    def __init__(self, keys: Iterable[K] = ()) -> None:
        self.root: dict[K, K] = {}
        self.members: dict[K, deque[K]] = {}
        self._labels: dict[K, set[Hashable]] = {}
        self.add(keys)

    def add(self, keys: Iterable[K]) -> None:
        for key in keys:
            self.root[key], self.members[key] = key, deque((key,))

    def keep_apart(self, keys: Iterable[K], label: Hashable) -> None:
        """From now on, refuse any union that would join the sets of two keys with this label."""
        for key in keys:
            self._labels.setdefault(self.root[key], set()).add(label)

    def unite(self, keys: Iterable[K]) -> None:
        """Make one set of all these keys."""
        for a, b in pairwise(keys):
            self.union(a, b)

    def union(self, a: K, b: K) -> tuple[K, K] | None:
        """The surviving root and the absorbed one, if two sets became one. The members of `a` go first."""
        kept, gone, labels = self.root[a], self.root[b], self._labels
        if kept == gone or (kept in labels and not labels[kept].isdisjoint(labels.get(gone, ()))):
            return None
        first, second = self.members[kept], self.members[gone]
        if len(first) < len(second):
            kept, gone = gone, kept
            second.extendleft(reversed(first))
        else:
            first.extend(second)
        for key in self.members.pop(gone):
            self.root[key] = kept
        if gone in labels:
            labels.setdefault(kept, set()).update(labels.pop(gone))
        return kept, gone
