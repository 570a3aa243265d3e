"""What TVM's functions need of the reader that calls them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from workbench.arith.dtypes import DType
from workbench.frontend.tvm.tensors import Loop, Tensor
from workbench.frontend.tvm.values import Value

if TYPE_CHECKING:
    from workbench.frontend.tvm.plan import Plan


class Context(Protocol):
    tensors: list[Tensor]  # all that the text has made so far
    reduce_axes: list[Loop]
    indices: Sequence[Loop]  # of the `compute` whose function is being followed
    plans: list[Plan]
    passage: int  # counts the fences and the lines of prose that have gone by

    @property
    def line(self) -> int: ...

    @property
    def site(self) -> tuple[int, ...]:
        """The lines of the present statement and of the calls that led to it, outermost first."""

    def spend(self, work: int = 1) -> None: ...

    def note(self, reason: str) -> None: ...

    def assume(self, reason: str) -> None: ...

    def require_certain(self) -> None: ...

    def symbol(self, name: str, dtype: DType = DType.INT32) -> Value: ...

    def size(self, given: Any) -> Any:
        """A name that the text leaves undefined becomes a symbolic size."""

    def parameter_names(self, function: Any, count: int) -> Sequence[str]: ...

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any: ...
