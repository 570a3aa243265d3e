"""What every part of `Tensor` stands on: which tensor it is, as the history moves."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self, cast

from workbench.api.core import FusionCore
from workbench.api.values import Value
from workbench.diagnostics import Kind, refusal
from workbench.ir import tensor as ir
from workbench.ir.op import TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import Step
from workbench.ops.arguments import integer, sequence

if TYPE_CHECKING:
    from workbench.api.building import Building
    from workbench.api.tensor import Tensor


class TensorHandle(Value):
    _fusion: FusionCore

    def __init__(self, fusion: FusionCore, tensor: TensorId) -> None:
        self._fusion = fusion
        self._tensor = tensor
        self._seen = fusion._history.current  # a node at which the id is known to mean this tensor

    def __reduce__(self) -> tuple[Any, ...]:
        """A fusion is pickled in its saved form, so a handle finds its place there by the step's number."""
        return _handle_at, (type(self), self._fusion, self._seen.id, self._tensor)

    @property
    def _ir(self) -> ir.Tensor:
        history = self._fusion._history
        here = history.current
        if self._seen not in (here, here.parent):
            if (found := history.find(self._identity())) is None:
                name = self._seen.state.tensors[self._tensor].name
                raise refusal(
                    Kind.TENSOR_GONE,
                    f"{name} is gone: the step that made it was undone. Redo it, or define it again.",
                )
            self._tensor = found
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

    def _made_by(self, step: Step) -> list[Self]:
        """Take a step that returns tensors."""
        self._fusion.apply(step)
        return [type(self)(self._fusion, tensor) for tensor in self._fusion._state.results]

    @property
    def name(self) -> str:
        return self._ir.name

    def _is_same(self, other: Self) -> bool:
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[int, TensorId]:
        origin = self._fusion._history.origin(self._seen, self._tensor)
        assert origin
        return origin

    def _position(self, position: Any) -> int:
        return integer(position, f"A position in {self.name}")

    def _axis(self, axis: Any) -> int:
        return integer(axis, f"An axis of {self.name}")


def _handle_at(kind: type[TensorHandle], fusion: FusionCore, step: int, tensor: TensorId) -> TensorHandle:
    handle = kind(fusion, tensor)
    handle._seen = fusion._history.nodes[step]
    return handle


def ids_of(fusion: FusionCore, tensors: Iterable[Tensor | str]) -> tuple[TensorId, ...]:
    """The ids of a list of this fusion's tensors, or of their names."""
    if isinstance(tensors, TensorHandle):
        raise refusal(Kind.BAD_ARGUMENT, f"A list of tensors is needed. Use [{tensors.name}].")
    return tuple(cast("Building", fusion)._id_of(tensor) for tensor in sequence(tensors, "The tensors"))
