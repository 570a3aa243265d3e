"""The fusion's inputs: their order, their symbols, and the example values that the text gives them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from workbench.analysis.dataflow import reachable
from workbench.analysis.sharding import whole_shape
from workbench.arith.dtypes import DType
from workbench.arith.expr import Number, Symbol, as_int, const
from workbench.diagnostics import Kind, refusal
from workbench.frontend.nvfuser.cpp import computed_inputs
from workbench.frontend.nvfuser.cpp.values import Array, FreeScalar
from workbench.frontend.recording import Recording
from workbench.ids import TensorId
from workbench.ir.step import Step
from workbench.ir.strides import ArrayLayout
from workbench.ops.arguments import extent
from workbench.schedule.primitives.define import AddScalar, OrderInputs, SetSizes


class Inputs:
    def __init__(self, recording: Recording, take: Callable[[Step], object]) -> None:
        self.added: list[TensorId | Symbol] = []  # in the order of the addInput calls
        self._arrays: list[Array] = []  # every one that the text makes afresh
        self._array_line = 0  # of the last of those
        self._layouts: dict[TensorId, ArrayLayout] = {}
        self._recording = recording
        self._take = take
        self._scalars: dict[FreeScalar, Symbol] = {}
        self.symbols: dict[str, Symbol] = {}
        self._numbers = count()
        self._is_bound = False
        self._replaced: set[TensorId] = set()  # the inputs that the text computes, with all that they read

    def copy(self) -> Inputs:
        """For a copy of the fusion, whose own run may give other example values."""
        twin = Inputs(self._recording, self._take)
        twin.added, twin.symbols, twin._scalars = list(self.added), dict(self.symbols), dict(self._scalars)
        twin._arrays, twin._replaced = list(self._arrays), set(self._replaced)
        return twin

    def new_size(self) -> Symbol:
        return self.new_symbol(None, DType.INT64)

    def named_size(self, name: str) -> Symbol:
        return self.symbols.setdefault(name, Symbol(name))

    def symbol(self, scalar: FreeScalar) -> Symbol:
        if scalar not in self._scalars:
            symbol = self.new_symbol(scalar.name, scalar.dtype)
            self._take(AddScalar(symbol.name, symbol.dtype))
            self._scalars[scalar] = symbol
        return self._scalars[scalar]

    def new_symbol(self, name: str | None, dtype: DType) -> Symbol:
        while name is None or name in self.symbols:
            name = f"{'d' if dtype.is_float else 'i'}{next(self._numbers)}"
        return self.symbols.setdefault(name, Symbol(name, dtype))

    def made(self, array: Array) -> Array:
        self._arrays.append(array)
        self._array_line = self._recording.line
        return array

    def follow_view(self, array: Array, view: Array) -> None:
        """In `auto t0 = at::randn({8, 5}).t()` it is the view that may stand for an input."""
        if self._array_line == self._recording.line and self._arrays[-1] is array:
            self._arrays[-1] = view

    def change_in_place(self, array: Array, view: Array) -> None:
        self._arrays = [view if each is array else each for each in self._arrays]

    def add(self, given: TensorId | Symbol) -> None:
        if given not in self._recording.state.inputs and not isinstance(given, Symbol):
            self._replaced |= set(reachable([given], lambda id_: self._recording.state[id_].producers))
            self._take(computed_inputs.declaration(self._recording, given, self.new_size))
        if given not in self._recording.state.inputs or given in self.added:
            reason = "is an input already" if given in self.added else "is a size of a tensor"
            raise refusal(Kind.BAD_INPUT, f"This value {reason}, so it cannot be added as an input.")
        self.added.append(given)

    def put_in_order(self) -> None:
        """Those that were never added come last."""
        places = {given: place for place, given in enumerate(self._recording.state.inputs)}
        order = [places.pop(given) for given in self.added] + list(places.values())
        if order != sorted(order):
            self._recording.take(OrderInputs(tuple(order)))

    def bind(self, arguments: Sequence[Any]) -> str | None:
        """Take example values from the arguments of the first run. Say why, if some could not be."""
        if self._is_bound:
            return None
        self.put_in_order()
        self._is_bound = True
        arguments = list(map(self._whole, self._recording.state.inputs, arguments))
        if not self._take_examples(self._recording.state.inputs, arguments) or len(arguments) < len(
            self.added
        ):
            return (
                "Some arguments are unknown or do not match the fusion's inputs, so those inputs get "
                "example sizes and contiguous strides."
            )
        return None

    def _whole(self, given: TensorId | Symbol, value: Any) -> Any:
        """nvFuser is passed one device's shard of an input, and a run here takes all of it."""
        if isinstance(given, Symbol) or not isinstance(value, Array) or value.stands_for_shard:
            return value
        tensor = self._recording.state[given]
        if not tensor.mesh or value.shape is None or len(value.shape) != len(tensor.shape):
            return value
        layout = value.view.layout.resized(whole_shape(tensor, value.shape))
        return Array(layout.shape, layout.strides, layout.offset)

    def _take_examples(self, inputs: Sequence[TensorId | Symbol], values: Sequence[Any]) -> bool:
        """Take the sizes and the layouts that are known, and say whether all were."""
        pairs: list[tuple[str | None, Number | None]] = []
        for given, value in zip(inputs, values, strict=False):
            pairs += self._pairs(given, value)
            if not isinstance(given, Symbol) and self._fits(given, value):
                self._layouts[given] = value.view.layout
        self._set({name: value for name, value in pairs if name and value is not None})
        return all(map(self._fits, inputs, values))

    def _fits(self, given: TensorId | Symbol, value: Any) -> bool:
        return all(number is not None for _, number in self._pairs(given, value))

    def bind_launch(self, sizes: Mapping[str, Any]) -> None:
        """Take the sizes of the grid and the block that the schedule splits by."""
        unset = self.symbols.keys() - self._recording.state.sizes.keys()
        self._set({name: n for name, n in sizes.items() if name in unset and isinstance(n, int) and n > 0})

    def _pairs(self, given: TensorId | Symbol, value: Any) -> Iterator[tuple[str | None, Number | None]]:
        if isinstance(given, Symbol):
            is_known = isinstance(value, int) or (isinstance(value, float) and given.dtype.is_float)
            yield given.name, const(value, given.dtype).value if is_known else None
            return
        shape = self._recording.state[given].shape
        if not isinstance(value, Array) or value.shape is None or len(value.shape) != len(shape):
            yield None, None
            return
        for size, length in zip(shape, value.shape, strict=True):
            if isinstance(size, Symbol):
                yield size.name, length
            elif as_int(size) not in (1, length):
                yield None, None

    def finish(self) -> None:
        """With no run in the text, its arrays stand for the inputs, in order, if their ranks agree."""
        if self._replaced:
            now = computed_inputs.declare_plainly(self._recording, self._replaced.difference(self.added))
            self.added = [
                x if isinstance(x, Symbol) else now[x]
                for x in self.added
                if isinstance(x, Symbol) or x in now
            ]
            self._layouts = {now[x]: layout for x, layout in self._layouts.items() if x in now}
        self.put_in_order()
        tensors = [given for given in self._recording.state.inputs if not isinstance(given, Symbol)]
        are_enough = len(self._arrays) >= len(tensors)
        if not self._is_bound and are_enough and all(map(self._fits, tensors, self._arrays)):
            self._take_examples(tensors, self._arrays)
        for tensor, layout in self._layouts.items():
            self._recording.set_layout(tensor, layout)
        given = {symbol: self._recording.given(name) for name, symbol in self.symbols.items()}
        self._set({s.name: self._checked(s, value) for s, value in given.items() if value is not None})

    def _checked(self, symbol: Symbol, value: Number) -> Number:
        if symbol in self._recording.state.inputs and (symbol.dtype.is_float or isinstance(value, int)):
            return const(value, symbol.dtype).value
        extent(value, f"The size {symbol.name}")
        return value

    def _set(self, sizes: dict[str, Number]) -> None:
        if sizes:
            self._recording.take(SetSizes(tuple(sizes.items())))
