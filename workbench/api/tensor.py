"""The handle through which users read and schedule one tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from workbench.api.core import FusionCore
from workbench.api.handle import ids_of
from workbench.api.loading import Loading
from workbench.api.placing import Placing
from workbench.api.staging import Staging
from workbench.api.values import Scalar, expression, fusion_of, plain, scalar_or_number
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import parse_parallel_type, parse_tail
from workbench.ir.step import Step
from workbench.ops.arguments import extent, flag, integers, parse_memory
from workbench.ops.compute import element, shallow
from workbench.schedule.policies.inline import InlineAt
from workbench.schedule.policies.propagate import Propagate
from workbench.schedule.policies.replay_and_inline import ComputeWith, ReplayAndInline
from workbench.schedule.primitives.define import Rename
from workbench.schedule.primitives.inline_position import Uninline
from workbench.schedule.primitives.loops import (
    MergeAxes,
    Parallelize,
    Reorder,
    SetAllocationOrder,
    SetMemory,
    SplitAxis,
)


class Tensor(Staging, Placing, Loading):
    """A tensor of a fusion. It outlives steps and undo. Steps return it, so that they chain."""

    @property
    def dtype(self) -> str:
        return self._ir.dtype.value

    @property
    def shape(self) -> tuple[Any, ...]:
        """Integers, or scalars for symbolic sizes."""
        return tuple(scalar_or_number(self._fusion, size) for size in self._ir.shape)

    @property
    def inline_position(self) -> int:
        return self._ir.inline_position

    def __getitem__(self, indices: Any) -> Scalar:
        """An element, for the formula of `wb.compute`."""
        listed = indices if isinstance(indices, tuple) else (indices,)
        if any(isinstance(index, slice) for index in listed):
            message = f"{self.name}[...] takes one index for each axis. For a range of them, use wb.slice."
            raise refusal(Kind.BAD_ARGUMENT, message)
        return Scalar(
            fusion_of(f"{self.name}[...]", self, listed),
            element(self._ir, [shallow(expression(index)) for index in listed]),
            self,
            listed,
        )

    __iter__ = None  # or Python would iterate by indexing

    def __repr__(self) -> str:
        try:
            tensor = self._ir
        except Error as error:
            return f"<{error}>"
        axes = [
            f"{axis.name}{{{format_extent(axis.extent)}}}"
            + ("" if axis.parallel == "Serial" else f" {axis.parallel}")
            for axis in tensor.domain(tensor.loop)
        ]
        inlined = f" inlined at {tensor.inline_position}" if tensor.inline_position else ""
        return f"{tensor.name}[{', '.join(axes)}]{inlined}"

    def rename(self, name: str) -> Self:
        return self._take(Rename(self._id, name))

    def split(
        self, axis: int, factor: int | str | Scalar, inner: bool = True, *, tail: str = "guard"
    ) -> Self:
        """Split a loop. `factor` is the extent of the inner half, or with `inner=False` of the outer.

        `tail` is `guard`, `shift_inwards` or `round_up`: what the last tile does if it is not whole.
        """
        checked = extent(plain(factor), f"The factor that splits {self.name}", least=1)
        return self._take(
            SplitAxis(self._id, self._axis(axis), checked, flag(inner, "inner"), parse_tail(tail))
        )

    def merge(self, outer: int, inner: int | None = None) -> Self:
        """Make one loop of two; by default of `outer` and the one after it."""
        return self._take(
            MergeAxes(self._id, self._axis(outer), None if inner is None else self._axis(inner))
        )

    def reorder(self, old_to_new: Mapping[int, int] | Sequence[int]) -> Self:
        """Move loops: `{old: new}`, or a list with the new place of each, as in nvFuser."""
        if not isinstance(old_to_new, Mapping):
            old_to_new = dict(enumerate(integers(old_to_new, f"The new places of the axes of {self.name}")))
        moves = tuple((self._axis(old), self._axis(new)) for old, new in old_to_new.items())
        return self._take(Reorder(self._id, moves))

    def parallelize(self, axis: int, parallel: str) -> Self:
        """Run a loop as BIDx, BIDy, BIDz, TIDx, TIDy, TIDz, Vectorize, Unroll, Unswitch or Serial."""
        return self._take(Parallelize(self._id, self._axis(axis), parse_parallel_type(parallel)))

    def set_memory(self, memory: str) -> Self:
        """Keep an intermediate in "local" (registers), "shared" or "global" memory."""
        return self._take(SetMemory(self._id, parse_memory(memory)))

    def set_allocation_order(self, order: Sequence[int]) -> Self:
        """Lay the logical axes, or just those of the array, out in memory in this order, outermost first."""
        tensor, listed = self._ir, integers(order, f"The axes of {self.name}")
        if sorted(listed) == list(range(len(tensor.visible))):  # reductions take no room, so they stay put
            stored = (tensor.visible[place] for place in listed)
            axes = [next(stored) if axis in tensor.visible else axis for axis in tensor.logical]
            listed = tuple(map(tensor.logical.index, axes))
        return self._take(SetAllocationOrder(self._id, listed))

    def propagate(self, position: int = -1, selected: Iterable[Tensor | str] | None = None) -> Self:
        """Give all tensors, or the `selected` ones, this tensor's loops up to `position`."""
        chosen = None if selected is None else ids_of(self._fusion, selected)
        return self._take(Propagate(self._id, self._position(position), chosen))

    def inline_at(self, position: int, best_effort: bool = False, policy: str = "classic") -> Self:
        """Share the first `position` loops with every consumer; -1 is all of them."""
        return self._take(
            InlineAt(self._id, self._position(position), flag(best_effort, "best_effort"), policy)
        )

    def uninline(self, position: int = 0) -> Self:
        """Stop sharing the loops from `position` on, with consumers or with producers."""
        return self._take(Uninline(self._id, self._position(position)))

    def compute_with(self, position: int, best_effort: bool = False) -> Self:
        """Share loops with the first consumer alone, and keep the values for the others."""
        return self._take(ComputeWith(self._id, self._position(position), flag(best_effort, "best_effort")))

    def replay_and_inline(
        self, consumer: Tensor | str, position: int, mode: str = "standard", policy: str = "classic"
    ) -> Self:
        """nvFuser's `computeAt`. The mode is "standard", "best_effort" or "most_inlined"."""
        [host] = ids_of(self._fusion, [consumer])
        return self._take(ReplayAndInline(self._id, host, self._position(position), mode, policy))


def results_of(fusion: FusionCore, step: Step) -> list[Tensor]:
    """Take a step that returns tensors."""
    fusion.apply(step)
    return [Tensor(fusion, tensor) for tensor in fusion._state.results]
