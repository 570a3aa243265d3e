"""The part of `Tensor` whose steps add, remove or rewrite stages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

from workbench.api.handle import TensorHandle, ids_of
from workbench.api.values import plain
from workbench.diagnostics import Kind, refusal
from workbench.ir.domain import parse_parallel_type
from workbench.ir.op import TensorId
from workbench.ops.arguments import extent, flag, integer, integers, parse_memory, sequence
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.primitives.tiling import Fuse, Tile
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork
from workbench.schedule.rewrites.cache_stage import CacheRead, CacheWrite
from workbench.schedule.rewrites.compute_inline import ComputeInline, ReverseComputeInline
from workbench.schedule.rewrites.rfactor import RFactor
from workbench.schedule.rewrites.rfactor_stage import FactorStage

Readers = Iterable[Any] | None  # tensors, or their names


class Staging(TensorHandle):
    def compute_inline(self) -> None:
        """Write the formula into the consumers, which inherit any reduction axes. This is then gone."""
        self._take(ComputeInline(self._id))

    def reverse_compute_inline(self, producer: Any = None) -> Self:
        """Take over the formula and the loops of a producer that is read element by element."""
        chosen = None if producer is None else ids_of(self._fusion, [producer])[0]
        return self._take(ReverseComputeInline(self._id, chosen))

    def cache_read(self, memory: str, readers: Readers = None, *, name: str | None = None) -> Self:
        """Return a new stage that copies this tensor into `memory`, for its consumers or just `readers`."""
        return self._made_by(CacheRead(self._id, parse_memory(memory), self._readers(readers), (name,)))[0]

    def cache_write(self, memory: str, *, keep_loops: bool = False, name: str | None = None) -> Self:
        """Compute into a stage in `memory`, which is returned, and make this tensor a copy of it.

        The stage's axes are this tensor's loops, as in TVM. With `keep_loops` it has the same axes and loops.
        """
        step = CacheWrite(self._id, parse_memory(memory), (name,), flag(keep_loops, "keep_loops"))
        return self._made_by(step)[0]

    def cache_before(self, *, name: str | None = None) -> Self:
        """Compute into a new tensor, which is returned, and make this one a copy of it."""
        return self._made_by(CacheBefore(self._id, (name,)))[0]

    def cache_after(self, readers: Readers = None, *, name: str | None = None) -> Self:
        """Make a copy, which is returned, and have the consumers, or just `readers`, read that."""
        return self._made_by(CacheAfter(self._id, (name,), self._readers(readers)))[0]

    def cache_fork(self, *, name: str | None = None) -> Self:
        """Make a copy, which is returned, the output in place of this tensor."""
        return self._made_by(CacheFork(self._id, (name,)))[0]

    def rfactor(
        self,
        axes: int | Sequence[int] | None = None,
        *,
        keep: int | Sequence[int] | None = None,
        factor_axis: int = 0,
        keep_loops: bool = True,
        name: str | None = None,
    ) -> Self:
        """Reduce the loops in `axes` in a new tensor, which is returned, and the rest in this one.

        Siblings, such as the three results of `welford`, are factored too. TVM and Halide name the rest
        instead: the loops in `keep` become axes of a new stage, from `factor_axis` on.
        """
        at, keep_loops = integer(factor_axis, "factor_axis"), flag(keep_loops, "keep_loops")
        if (axes is None) == (keep is None) or (keep is None and (at or not keep_loops)):
            message = (
                "rfactor needs either the axes to reduce first, as in nvFuser, or keep= with those to "
                "reduce last, as in TVM and Halide. factor_axis and keep_loops go with keep."
            )
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[self._id])
        if keep is not None:
            kept = integers(keep, f"The axes of {self.name}")
            return self._made_by(FactorStage(self._id, kept, at, (name,), keep_loops))[0]
        op = self._ir.op
        place = op.outputs.index(self._id) if op else 0
        step = RFactor(self._id, integers(axes, f"The axes of {self.name}"), (*[None] * place, name))
        return self._made_by(step)[place]

    def tile(self, axes: Sequence[int], factors: Sequence[Any]) -> Self:
        """Split each of these loops, and put all the outer halves before all the inner ones."""
        what = f"factor that tiles {self.name}"
        sizes = tuple(
            extent(size, f"Each {what}", least=1) for size in sequence(plain(factors), "The factors")
        )
        return self._take(Tile(self._id, integers(axes, f"The axes of {self.name}"), sizes))

    def fuse(self, *axes: int) -> Self:
        """Make one loop of these, listed outermost first."""
        return self._take(Fuse(self._id, tuple(map(self._axis, axes))))

    def bind(self, axis: int, index: str) -> Self:
        """Run a loop across blocks or threads: "blockIdx.x" or "BIDx", "threadIdx.y" or "TIDy", and so on."""
        if not (parallel := parse_parallel_type(index)).is_launch:
            message = (
                f"bind needs a block or thread index, such as 'threadIdx.x'. For {parallel}, use parallelize."
            )
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[self._id])
        return self._take(Parallelize(self._id, self._axis(axis), parallel))

    def _readers(self, readers: Readers) -> tuple[TensorId, ...] | None:
        return None if readers is None else ids_of(self._fusion, readers)
