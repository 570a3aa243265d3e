"""The part of `Tensor` whose steps add, remove or rewrite stages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

from workbench.fusion.handle import TensorHandle, ids_of
from workbench.ir.ops import TensorId
from workbench.schedule.arguments import integers
from workbench.schedule.caching import CacheAfter, CacheBefore, CacheFork
from workbench.schedule.rfactor import RFactor

Readers = Iterable[Any] | None  # tensors, or their names


class Staging(TensorHandle):
    def cache_before(self, *, name: str | None = None) -> Self:
        """Compute into a new tensor, which is returned, and make this one a copy of it."""
        return self._made_by(CacheBefore(self._id, (name,)))[0]

    def cache_after(self, readers: Readers = None, *, name: str | None = None) -> Self:
        """Make a copy, which is returned, and have the consumers, or just `readers`, read that."""
        return self._made_by(CacheAfter(self._id, (name,), self._readers(readers)))[0]

    def cache_fork(self, *, name: str | None = None) -> Self:
        """Make a copy, which is returned, the output in place of this tensor."""
        return self._made_by(CacheFork(self._id, (name,)))[0]

    def rfactor(self, axes: int | Sequence[int], *, name: str | None = None) -> Self:
        """Reduce these loops in a new tensor, which is returned, and the rest in this one.

        Siblings, such as the three results of `welford`, are factored too.
        """
        op = self._ir.op
        place = op.outputs.index(self._id) if op else 0
        step = RFactor(self._id, integers(axes, f"The axes of {self.name}"), (*[None] * place, name))
        return self._made_by(step)[place]

    def _readers(self, readers: Readers) -> tuple[TensorId, ...] | None:
        return None if readers is None else ids_of(self._fusion, readers)
