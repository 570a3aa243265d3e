"""An immutable sequence whose versions share most of their storage."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Generic, TypeVar

T = TypeVar("T")
_CHUNK = 64


@dataclass(frozen=True, slots=True)
class PersistentList(Generic[T]):
    """A history keeps every state, so a step must not copy all the tensors."""

    chunks: tuple[tuple[T, ...], ...] = ()

    def __len__(self) -> int:
        return (len(self.chunks) - 1) * _CHUNK + len(self.chunks[-1]) if self.chunks else 0

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.chunks)

    def __getitem__(self, index: int) -> T:
        return self.chunks[index // _CHUNK][index % _CHUNK]

    def find(self, item: T) -> int | None:
        for number, chunk in enumerate(self.chunks):
            if item in chunk:
                return number * _CHUNK + chunk.index(item)
        return None

    def changed_since(self, earlier: PersistentList[T]) -> Iterator[T]:
        """The items that were replaced or appended. Chunks that the two versions share are not looked at."""
        for chunk, old in zip_longest(self.chunks, earlier.chunks, fillvalue=()):
            if chunk is not old:
                yield from (item for at, item in enumerate(chunk) if at >= len(old) or item is not old[at])

    def put(self, index: int, item: T) -> PersistentList[T]:
        """Replace an item, or append one if `index` is the length."""
        number, offset = divmod(index, _CHUNK)
        old = self.chunks[number] if number < len(self.chunks) else ()
        new = (*old[:offset], item, *old[offset + 1 :])
        return PersistentList((*self.chunks[:number], new, *self.chunks[number + 1 :]))
