"""The fusion that a script builds, and the example values that the script gives its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from workbench.analysis.sharding import whole_shape
from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate, is_extent
from workbench.arith.expr import Const, Expr, Number, Symbol, const
from workbench.diagnostics import Kind, refusal
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.python.sizes import integer_value
from workbench.frontend.nvfuser.python.transcript import Transcript
from workbench.frontend.nvfuser.python.values import Array
from workbench.frontend.recording import Recording
from workbench.frontend.text.sentences import excerpt
from workbench.ids import TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.strides import ArrayLayout
from workbench.ops.arguments import extent
from workbench.schedule.primitives.define import AddInput, AddScalar, SetSizes


class NeedsSizes(Exception):
    """What an op makes depends on the sizes of the call, so the inputs must take those as fixed."""


class Building(Context):
    """`arguments` are those of the script's first run. With `fixes_sizes`, inputs take their shapes."""

    def __init__(
        self, recording: Recording, arguments: Sequence[Any], fixes_sizes: bool, learnt: Mapping[str, Number]
    ) -> None:
        super().__init__(recording)
        self.variable: str | None = None  # that it assigns to
        self.examples: dict[str, Number] = {}
        self.slice_ends: dict[str, int] = {}  # the furthest along each symbolic size
        self.needs_sizes = False
        self.transcript: Transcript | None = None  # of its calls, if the real nvFuser is to get them
        self._learnt = learnt  # from an earlier reading
        self._arguments = list(arguments)
        self._fixes_sizes = fixes_sizes
        self._layouts: dict[TensorId, ArrayLayout] = {}
        self._per_device: set[TensorId] = set()  # the inputs whose arguments are one device's shards, if any

    def assume(self, reason: str) -> None:
        self.recording.assume(excerpt(self.text), reason)

    def add_tensor(self, shape: Sequence[Expr | None], like: Array | None, **declared: Any) -> TensorRef:
        """A size of None is symbolic. `like` gives the example where the script's run does not."""
        given = self._next_argument()
        arrays = [a for a in (given, like) if isinstance(a, Array) and len(a.shape) == len(shape)]
        lengths = arrays[0].shape if arrays else (None,) * len(shape)
        if self._learnt and not arrays and None in shape:
            self.assume(
                "The script does not create this input, "
                "so the workbench chose sizes that are valid for its ops."
            )
        elif self._arguments and not (arrays and all(map(_fits, shape, lengths))):
            self.assume(
                "The argument that the script passes for this input is unknown or does not match it, so "
                "the declared shape is used."
            )
        sizes = tuple(map(self._size, shape, lengths))
        if arrays and any(a is None and isinstance(b, Const) for a, b in zip(shape, sizes, strict=True)):
            self.assume(
                "Its sizes are fixed at those that the script passes, "
                "because the result of an op depends on them."
            )
        [tensor] = self.take(AddInput(None, sizes, **declared))
        if arrays:
            self._layouts[tensor.id] = arrays[0].layout
        if arrays and not arrays[0].stands_for_shard:
            self._per_device.add(tensor.id)
        return tensor

    def add_scalar(self, dtype: DType) -> Symbol:
        given, symbol = self._next_argument(), self.inputs.new_symbol(self.variable, dtype)
        self.take(AddScalar(symbol.name, dtype))
        self._give(symbol, given)
        return symbol

    def add_vector(self, length: int) -> list[Symbol]:
        at = len(self.state.inputs)
        if at < len(self._arguments) and isinstance(self._arguments[at], list | tuple):
            self._arguments[at : at + 1] = self._arguments[at]
        self.assume("The vector is passed as one integer for each of its items.")
        return [self.add_scalar(DType.INT64) for _ in range(length)]

    def open_size(self, name: str) -> Symbol:
        self.assume(f"The text does not define {name}, so it is assumed to be a symbolic size.")
        return self.inputs.named_size(name)

    def learn(self, tensor: TensorRef, shape: Sequence[int]) -> None:
        """Take example values from a call that states a tensor's shape."""
        for size, length in zip(self[tensor].shape, shape, strict=False):
            if isinstance(size, Symbol) and size.name not in self.examples:
                self._give(size, length)

    def settled(self, size: Expr) -> Expr:
        """A size of an op, as a number if it is one, or if sizes are fixed."""
        if (known := integer_value(size, {})) is not None:
            return Const(known)
        known = integer_value(size, self.examples)
        if known is None or (is_extent(size) and not self._fixes_sizes):
            return size
        if not self._fixes_sizes:
            raise NeedsSizes
        self.assume("A size that comes from a scalar input is fixed at the value that the script passes.")
        return Const(known)

    def require_sizes(self, *sizes: Expr) -> None:
        """Say that the op at hand needs these as numbers, if the script has any for them."""
        is_open = any(not isinstance(size, Const) for size in sizes)
        if not self._fixes_sizes and is_open and all(evaluate(x, self.examples) is not None for x in sizes):
            raise NeedsSizes

    def finish(self) -> None:
        for tensor, layout in self._layouts.items():
            self.recording.set_layout(tensor, self._whole(tensor, layout))
        for name, symbol in self.inputs.symbols.items():
            self._give(symbol, self.recording.given(name))
        if self.examples:
            self.recording.take(SetSizes(tuple(self.examples.items())))

    def _whole(self, id_: TensorId, layout: ArrayLayout) -> ArrayLayout:
        """nvFuser is passed one device's shard of an input, and a run here takes all of it."""
        if id_ not in self._per_device or not (tensor := self.state[id_]).mesh:
            return layout
        shape = whole_shape(tensor, layout.shape)
        for size, length in zip(tensor.shape, shape, strict=True):
            if isinstance(size, Symbol) and size.name in self.examples:
                self._give(size, length)
        return layout.resized(shape)

    def _next_argument(self) -> Any:
        at = len(self.state.inputs)
        return self._arguments[at] if at < len(self._arguments) else None

    def _size(self, declared: Expr | None, length: int | None) -> Expr:
        if declared is not None:
            return declared
        symbol = self.inputs.new_size()
        self._give(symbol, self._learnt.get(symbol.name, length))
        if not self._fixes_sizes or symbol.name not in self.examples:
            return symbol
        del self.inputs.symbols[symbol.name]
        return const(self.examples.pop(symbol.name))

    def _give(self, symbol: Symbol, value: Any) -> None:
        """What the user gives for a symbol goes before what the script does."""
        chosen = self.recording.given(symbol.name)
        value = value if chosen is None else chosen
        if isinstance(value, float) and not symbol.dtype.is_float:
            if chosen is not None:
                raise refusal(Kind.BAD_ARGUMENT, f"{symbol.name} must be an integer, not {value}.")
        elif isinstance(value, int | float):
            if symbol not in self.state.inputs:
                extent(value, f"The size {symbol.name}")
            self.examples[symbol.name] = const(value, symbol.dtype).value


def _fits(declared: Expr | None, length: int | None) -> bool:
    return not isinstance(declared, Const) or length in (None, declared.value)
