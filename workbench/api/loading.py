"""The part of `Tensor` that says what happens where an index is out of bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from workbench.api.handle import TensorHandle, ids_of
from workbench.api.values import Scalar, expression, fusion_of, plain
from workbench.arith.dtypes import DType
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.fitting import fits
from workbench.ir.op import parse_policy, with_policy
from workbench.ops.arguments import integer
from workbench.ops.compute import element, shallow
from workbench.schedule.primitives.out_of_bounds import OutOfBounds

if TYPE_CHECKING:
    from workbench.api.tensor import Tensor


class Loading(TensorHandle):
    def load(self, indices: Any, out_of_bounds: str = "error", *, value: float = 0) -> Scalar:
        """`x[i, j]` with a policy, as in `x.load([i - 1, j], "fill", value=0)`."""
        listed = tuple(indices) if isinstance(indices, list | tuple) else (indices,)
        load = element(self._ir, [shallow(expression(index)) for index in listed])
        fusion = fusion_of(f"{self.name}.load", self, listed)
        return Scalar(fusion, with_policy(load, out_of_bounds, _number(value, load.dtype)), self, listed)

    def out_of_bounds(
        self, policy: str, of: Tensor | str | None = None, *, value: float = 0, load: int | None = None
    ) -> Self:
        """Choose what this tensor's loads do where a computed index is out of bounds.

        "error" fails the run, "clamp" reads the nearest element, "fill" gives `value` and reads nothing, and
        "promise" leaves the test to `f.check()`. `of` picks the loads of one tensor, and `load` one of those.
        """
        source = None if of is None else ids_of(self._fusion, [of])[0]
        reads = self._ir.op.loads if self._ir.op else ()
        dtypes = {read.dtype for read in reads if read.is_computed and source in (None, read.tensor)}
        number = None if load is None else integer(load, "The number of a load")
        return self._take(
            OutOfBounds(self._id, parse_policy(policy), source, _number(value, *dtypes), number)
        )


def _number(value: Any, *dtypes: DType) -> float:
    if not isinstance(number := plain(value), int | float):
        message = f"The fill value must be a number, not {shown(value)}."
        raise refusal(Kind.BAD_ARGUMENT, f"{message} For any other, guard the load with where.")
    if dtypes and not any(fits(number, dtype) for dtype in dtypes):
        message = f"The fill value {shown(number)} does not fit in {dtypes[0]}, the type of the tensor."
        raise refusal(Kind.BAD_DTYPE, message)
    return number
