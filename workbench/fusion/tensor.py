"""The handle through which users read and schedule one tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

from workbench.fusion.core import FusionCore
from workbench.fusion.values import Scalar, Value, expression, fusion_of, plain, scalar_or_number
from workbench.ir import tensors as ir
from workbench.ir.axes import parse_parallel_type
from workbench.ir.diagnostics import Error, refusal
from workbench.ir.history import Node
from workbench.ir.ops import TensorId
from workbench.ir.printing import format_extent
from workbench.ir.step import Step
from workbench.schedule.arguments import TensorRef, extent, integer, integers
from workbench.schedule.define import Rename
from workbench.schedule.operators.compute import element
from workbench.schedule.transforms import (
    MergeAxes,
    Parallelize,
    Reorder,
    SetAllocationOrder,
    SetMemory,
    SplitAxis,
)


def _birth(node: Node, tensor: TensorId) -> Node | None:
    """The step, on the way to `node`, that made this tensor. Other branches give its id to other tensors."""
    if tensor >= len(node.state.tensors):
        return None
    while node.parent and tensor < len(node.parent.state.tensors):
        node = node.parent
    return node


class Tensor(Value):
    """A tensor of a fusion. It outlives steps and undo. Steps return it, so that they chain."""

    _fusion: FusionCore

    def __init__(self, fusion: FusionCore, tensor: TensorId) -> None:
        self._fusion = fusion
        self._tensor = tensor
        self._seen = fusion._history.current  # a node at which the id is known to mean this tensor

    @property
    def _ir(self) -> ir.Tensor:
        here = self._fusion._history.current
        is_here = self._seen in (here, here.parent) or _birth(here, self._tensor) is _birth(
            self._seen, self._tensor
        )
        if not is_here:
            name = self._seen.state[self._tensor].name
            raise refusal(
                "tensor-gone",
                f"{name} is gone: the step that made it was undone. Redo it, or define it again.",
            )
        self._seen = here
        return here.state[self._tensor]

    @property
    def _id(self) -> TensorId:
        return self._ir.id

    def _argument(self) -> TensorRef:
        return TensorRef(self._id)

    def _take(self, step: Step) -> Self:
        self._fusion.apply(step)
        return self

    @property
    def name(self) -> str:
        return self._ir.name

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
        return Scalar(
            fusion_of(f"{self.name}[...]", self, listed),
            element(self._ir, [expression(index) for index in listed]),
        )

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self.name} is one tensor, not a list")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return self._tensor

    def _identity(self) -> tuple[TensorId, Node | None]:
        return self._tensor, _birth(self._seen, self._tensor)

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

    def split(self, axis: int, factor: int | str | Scalar, inner: bool = True) -> Self:
        """Split a loop. `factor` is the extent of the inner half, or with `inner=False` of the outer."""
        checked = extent(plain(factor), f"The factor that splits {self.name}", least=1)
        return self._take(SplitAxis(self._id, self._axis(axis), checked, bool(inner)))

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
        if str(memory).lower() not in list(ir.Memory):
            raise refusal(
                "unknown-memory", f"There is no memory {memory!r}. Use one of {', '.join(ir.Memory)}."
            )
        return self._take(SetMemory(self._id, ir.Memory(memory.lower())))

    def set_allocation_order(self, order: Sequence[int]) -> Self:
        """Lay the logical axes out in memory in this order, outermost first."""
        return self._take(SetAllocationOrder(self._id, integers(order, f"The axes of {self.name}")))

    def _axis(self, axis: Any) -> int:
        return integer(axis, f"An axis of {self.name}")


def results_of(fusion: FusionCore, step: Step) -> list[Tensor]:
    """Take a step that returns tensors."""
    fusion.apply(step)
    return [Tensor(fusion, tensor) for tensor in fusion._state.results]
