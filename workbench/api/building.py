"""The part of `Fusion` that declares inputs and outputs, and finds tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.analysis.recomputation import Inlined, inlined_tensors
from workbench.analysis.sizes import example_sizes
from workbench.api.core import FusionCore
from workbench.api.tensor import Tensor, results_of
from workbench.api.values import Operand, Scalar, define, plain
from workbench.arith.dtypes import parse_dtype
from workbench.arith.expr import Symbol, as_int, find
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.strides import ArrayLayout
from workbench.ops.arguments import checked_name, extent, integer, integers, sequence
from workbench.schedule.primitives.define import AddInput, AddOutput, AddScalar, OrderInputs, SetSizes

Size = int | str | Scalar


class Building(FusionCore):
    def input(
        self,
        name: str,
        shape: Sequence[Size],
        dtype: Any = "float32",
        order: Sequence[int] | None = None,
        *,
        expanded: Sequence[int] = (),
        contiguity: bool | Sequence[bool | None] | None = None,
        strides: Sequence[int] | None = None,
        strides_at: Sequence[int] | None = None,
        offset: int = 0,
    ) -> Tensor:
        """Declare an input. A size of 1 is a broadcast axis, and a string is a symbolic size.

        `order` lists the axes as they lie in memory, outermost first. `expanded` lists axes of stride 0.
        `contiguity` is nvFuser's: a flag for each axis in that order, or one for all.
        The example array has `strides` and a storage `offset`, in elements, when its shape is `strides_at`.
        """
        name, offset = checked_name(name), integer(offset, "The offset")
        sizes = tuple(
            extent(plain(size), f"Each size of {name}") for size in sequence(shape, f"The shape of {name}")
        )
        step = AddInput(
            name,
            sizes,
            parse_dtype(dtype),
            None if order is None else integers(order, f"The axes in the order of {name}"),
            integers(expanded, f"The expanded axes of {name}"),
            _contiguity(contiguity, len(sizes), name),
        )
        if strides is not None:
            step = _with_strides(step, strides, strides_at, offset)
        elif strides_at is not None or offset != 0:
            raise refusal(
                Kind.BAD_STRIDES, f"`strides_at` and `offset` describe `strides`. Give {name} those too."
            )
        return results_of(self, step)[0]

    def scalar(self, name: str, dtype: Any = "float64") -> Scalar:
        """Declare a number that each call passes, in its place among the inputs."""
        self.apply(AddScalar(checked_name(name), parse_dtype(dtype)))
        return Scalar(self, Symbol(name, parse_dtype(dtype)))

    def full(
        self, shape: Sequence[Size], value: Operand, dtype: Any = "float32", *, name: str | None = None
    ) -> Tensor:
        """A tensor with one value throughout."""
        return define("full", shape, value, parse_dtype(dtype).value, names=[name], fusion=self)[0]

    def iota(
        self,
        length: Size,
        start: Operand = 0,
        step: Operand = 1,
        dtype: Any = "int64",
        *,
        name: str | None = None,
    ) -> Tensor:
        """`start`, `start + step`, and so on."""
        return define("iota", length, start, step, parse_dtype(dtype).value, names=[name], fusion=self)[0]

    def output(self, tensor: Tensor) -> Tensor:
        """Mark a tensor as the next output, and return it."""
        self.apply(AddOutput(self._id_of(tensor)))
        return self[tensor] if isinstance(tensor, str) else tensor

    def order_inputs(self, order: Sequence[int]) -> None:
        """Change the order in which a call passes the inputs: list their present places."""
        self.apply(OrderInputs(integers(order, "The places of the inputs")))

    def set_sizes(self, sizes: Mapping[str, float] | None = None, /, **more: float) -> None:
        """Give symbolic sizes and scalar inputs the values that `example_inputs` and `describe` use."""
        scalars = {symbol.name for symbol in self._state.inputs if isinstance(symbol, Symbol)}
        known = scalars | {
            symbol.name for axis in self._state.axes.values() for symbol in find(Symbol, axis.size)
        }
        if not isinstance(sizes, Mapping | None):
            raise refusal(
                Kind.BAD_ARGUMENT, f"set_sizes needs sizes by name, as in N=128, not {shown(sizes)}."
            )
        given = {**(sizes or {}), **more}
        for name, value in given.items():
            if name not in known:
                message = f"There is no size or scalar {shown(name)}. Use one of {sorted(known)}."
                raise refusal(Kind.NO_SUCH_SIZE, message)
            if name not in scalars or not isinstance(plain(value), int | float):
                extent(integer(value, f"The size {name}"), f"The size {name}")
        self.apply(SetSizes(plain(list(given.items()))))

    def __getitem__(self, name: str) -> Tensor:
        """The tensor of this name."""
        if not isinstance(name, str) or (tensor := self._state.named(name)) is None:
            for id_, gone in self._state.gone.items():
                if gone.name == name:
                    self._state[id_]  # which refuses, with the reason
            names = ", ".join(self._state.names) or "none yet"
            raise refusal(Kind.NO_SUCH_TENSOR, f"There is no tensor named {shown(name)}. There are: {names}.")
        return Tensor(self, tensor.id)

    @property
    def tensors(self) -> list[Tensor]:
        """Every tensor, producers first."""
        return [Tensor(self, tensor.id) for tensor in self._state.order]

    def inlined(self) -> list[Inlined]:
        """What `compute_inline` did away with, and how often each is evaluated at the example sizes."""
        return list(inlined_tensors(self._state, example_sizes(self._state)).values())

    @property
    def inputs(self) -> list[Tensor | Scalar]:
        return [Scalar(self, x) if isinstance(x, Symbol) else Tensor(self, x) for x in self._state.inputs]

    @property
    def outputs(self) -> list[Tensor]:
        return [Tensor(self, tensor) for tensor in self._state.outputs]

    def _id_of(self, tensor: Tensor | str) -> TensorId:
        """Wherever a method takes a tensor, its name will do."""
        if isinstance(tensor, str):
            tensor = self[tensor]
        if not isinstance(tensor, Tensor):
            raise refusal(Kind.BAD_ARGUMENT, f"A tensor or its name is needed, not {shown(tensor)}.")
        if tensor._fusion is not self:
            raise refusal(
                Kind.OTHER_FUSION, f"{tensor.name} belongs to another fusion. Use f[{tensor.name!r}]."
            )
        return tensor._id


def _contiguity(given: Any, rank: int, name: str) -> tuple[bool, ...] | None:
    """None, which nvFuser writes for a broadcast axis, counts as true."""
    if given is None or isinstance(given, bool):
        return None if given is None else (given,) * rank
    flags = sequence(given, f"The contiguity of {name}")
    if not all(isinstance(flag, bool | None) for flag in flags):
        raise refusal(Kind.BAD_STRIDES, f"Each flag in the contiguity of {name} must be True, False or None.")
    return tuple(flag is not False for flag in flags)


def _with_strides(step: AddInput, strides: Any, strides_at: Any, offset: int) -> AddInput:
    """With no contiguity given, that and the order follow from the strides."""
    shape = tuple(map(as_int, step.shape)) if strides_at is None else strides_at
    if strides_at is None and None in shape:
        message = f"{step.name} has a symbolic size, so say which shape has these strides: strides_at=[5, 8]."
        raise refusal(Kind.BAD_STRIDES, message)
    layout = ArrayLayout(
        integers(shape, f"The sizes in strides_at of {step.name}"),
        integers(strides, f"The strides of {step.name}"),
        offset,
    )
    step = replace(step, strides=layout.strides, strides_at=layout.shape, offset=layout.offset)
    tensor = step.apply(State())[0]
    if step.contiguity is None:
        order = step.order or layout.order
        is_plain = step.order is None and order == tuple(sorted(order))
        step = replace(
            step, order=None if is_plain else order, contiguity=layout.contiguity(order, step.expanded)
        )
        tensor = step.apply(State())[0]
    if contradiction := tensor.contradiction(layout):
        raise refusal(Kind.BAD_STRIDES, f"{contradiction} Change the declaration or the strides.")
    return step
