"""One call of a fusion: its arguments, checked against the inputs, and the arrays of its outputs."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.analysis.sizes import check_sizes, example_sizes, propagate_sizes, size_symbols
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Expr, Number, Symbol, const, walk
from workbench.arith.simplify import linear
from workbench.backends.runtime.arrays import Array, GpuArray, as_array, corner, flat_view, on_host
from workbench.backends.runtime.examples import example_layouts
from workbench.backends.runtime.fitting import check_fits
from workbench.backends.runtime.memory import aligned_empty, require_memory
from workbench.diagnostics import Kind, plural, refusal, shown
from workbench.ir.limits import fits
from workbench.ir.op import BoundsCheck, Load, OutOfBoundsMode, TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding
from workbench.lower.kernel_ir import Buffer, Program, Role
from workbench.lower.pipeline import Lowered, lower
from workbench.ops.arguments import format_shape


@dataclass(frozen=True, eq=False)
class Call:
    state: State
    binding: Binding
    arrays: Mapping[TensorId, Array | GpuArray]
    scalars: Mapping[Symbol, Number]

    def densely(self) -> Call:
        """The same call with each input copied, where need be, into the order that it declares."""
        binding = replace(self.binding, input_strides=())
        arrays = {
            id_: _in_layout(on_host(array), self.state[id_], binding) for id_, array in self.arrays.items()
        }
        return replace(self, binding=binding, arrays=arrays)

    def testing_promises(self) -> Call:
        """The same call with a kernel that fails where a promise is broken. Itself, if it has none."""
        is_changed = _has_promise(self.state)
        return replace(self, binding=replace(self.binding, tests_promises=True)) if is_changed else self

    def host_buffers(self, program: Program) -> list[Array]:
        """A flat array for each of the program's buffers. Those of the inputs are views."""
        require_memory(sum(b.nbytes for b in program.buffers if b.role is not Role.INPUT), "Running this")
        return [
            self.flat_input(buffer)
            if buffer.role is Role.INPUT
            else aligned_empty(buffer.size, buffer.dtype.numpy)
            for buffer in program.buffers
        ]

    def flat_input(self, buffer: Buffer) -> Array:
        assert buffer.tensor is not None
        array = on_host(self.arrays[buffer.tensor])
        # An axis expanded to 0 still has its one cell in the kernel, though the array has none.
        return flat_view(array, buffer.size) if array.size else np.zeros(buffer.size, array.dtype)

    def outputs(self, flat: Mapping[TensorId | None, Array]) -> list[Array]:
        """The results, from the flat buffers of the outputs. None shares memory with another, or an input."""
        results = []
        for place, id_ in enumerate(self.state.outputs):
            tensor = self.state[id_]
            if tensor.is_input:
                stored = corner(on_host(self.arrays[id_]), self.binding.stored_shape(tensor))
                results.append(self.expanded(id_, stored.copy()))
            else:
                cells = flat[id_].copy() if id_ in self.state.outputs[:place] else flat[id_]
                results.append(_shaped(cells, tensor, _layout(self.state, id_, self.binding)))
        return results

    def expanded(self, tensor: TensorId, stored: Array) -> Array:
        return _expanded(stored, self.state[tensor], _layout(self.state, tensor, self.binding).shape)

    def laid_out(self, tensor: TensorId, stored: Array) -> Array:
        """An output's values, with the strides that a kernel would give it."""
        return _in_layout(self.expanded(tensor, stored), self.state[tensor], self.binding)

    def outputs_among(self, program: Program, arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(program.buffers, arrays, strict=True)
        return self.outputs({buffer.tensor: array for buffer, array in pairs if buffer.role is Role.OUTPUT})


@per_state
def _has_promise(state: State) -> bool:
    parts = (part for tensor in state.live if tensor.op for part in walk(*tensor.op.expressions))
    return any(
        isinstance(part, Load | BoundsCheck) and part.policy is OutOfBoundsMode.PROMISE for part in parts
    )


def lower_binding(state: State, binding: Binding) -> tuple[Binding, Lowered]:
    """Lower for the inputs' own strides, or for dense copies if only those can be vectorized."""
    lowered = lower(state, binding)
    if binding.input_strides and any(problem.kind == Kind.ILLEGAL_VECTORIZE for problem in lowered.problems):
        binding = replace(binding, input_strides=())
        lowered = lower(state, binding)
    return binding, lowered


def lower_call(call: Call) -> tuple[Call, Lowered]:
    """As `lower_binding`, with the dense copies made."""
    binding, lowered = lower_binding(call.state, call.binding)
    return call if binding == call.binding else call.densely(), lowered


def example_binding(state: State) -> Binding:
    """The binding of a call with the example inputs."""
    sizes = example_sizes(state)
    check_sizes(state, sizes)
    dense, strided = Binding.of(state, sizes), []
    for id_, layout in example_layouts(state).items():
        strides = tuple(
            stride if n > 1 else 0 for n, stride in zip(layout.shape, layout.strides, strict=True)
        )
        if 0 not in layout.shape and strides != dense.strides(state[id_]):
            strided.append((id_, strides))
    return replace(dense, input_strides=tuple(strided))


def make_call(state: State, inputs: Sequence[Any]) -> Call:
    if len(inputs) != len(state.inputs):
        names = [item.name if isinstance(item, Symbol) else state[item].name for item in state.inputs]
        hint = (
            " Pass them one by one, as in f.run(*arrays)." if inputs and isinstance(inputs[0], list) else ""
        )
        message = (
            f"This fusion takes {plural(len(names), 'input')} ({', '.join(names)}), not {len(inputs)}.{hint}"
        )
        raise refusal(Kind.BAD_INPUT, message)
    arrays: dict[TensorId, Array | GpuArray] = {}
    scalars: dict[Symbol, Number] = {}
    for item, value in zip(state.inputs, inputs, strict=True):
        if isinstance(item, Symbol):
            scalars[item] = _scalar(item, value)
        else:
            arrays[item] = _array(state[item], value)
    integers = tuple((s.name, int(value)) for s, value in scalars.items() if s.dtype.is_integer)
    integers = tuple(pair for pair in integers if pair[0] in size_symbols(state))
    dense = _bind_sizes(state, tuple((id_, array.shape) for id_, array in arrays.items()), integers)
    check_fits(state, dense.sizes, scalars)
    strides = []
    for id_, array in arrays.items():
        if _is_as_declared(array, _layout(state, id_, dense)):
            continue
        if (found := _strides(array, state[id_], dense)) is None:
            arrays[id_] = _in_layout(on_host(array), state[id_], dense)
        elif found != _layout(state, id_, dense).strides:
            strides.append((id_, found))
    return Call(state, replace(dense, input_strides=tuple(strides)) if strides else dense, arrays, scalars)


def _scalar(symbol: Symbol, value: Any) -> Number:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, int | float) or not fits(number, symbol.dtype):
        raise refusal(
            Kind.BAD_INPUT, f"The input {symbol.name} must be one {symbol.dtype}, not {shown(value)}."
        )
    return (
        float(symbol.dtype.numpy.type(number)) if symbol.dtype.is_float else const(number, symbol.dtype).value
    )


def _array(tensor: Tensor, value: Any) -> Array | GpuArray:
    array = as_array(value, tensor.name, tensor.dtype)
    if array.dtype != tensor.dtype.numpy:
        message = (
            f"The input {tensor.name} is declared {tensor.dtype}, but the array is {array.dtype}. "
            f"Convert it with .astype({tensor.dtype.value!r}), or declare another dtype."
        )
        raise refusal(Kind.BAD_INPUT, message, tensors=[tensor.id])
    return array


def _solved(declared: Expr, size: int, known: Mapping[str, Number]) -> dict[str, Number]:
    """The one unknown symbol of a size such as `n + 2` or `4 * m`."""
    form = linear(declared)
    match list(form.terms.items()):
        case [(Symbol(name=name), step)] if name not in known and size >= form.constant and step > 0:
            return {name: (size - form.constant) // step}
    return {}


@per_state
def _bind_sizes(
    state: State, shapes: tuple[tuple[TensorId, tuple[int, ...]], ...], integers: tuple[tuple[str, int], ...]
) -> Binding:
    sizes: dict[str, Number] = dict(integers)
    for id_, shape in shapes:
        for declared, size in zip(state[id_].shape, shape, strict=False):
            if isinstance(declared, Symbol):
                sizes.setdefault(declared.name, size)
    for id_, shape in shapes:
        for declared, size in zip(state[id_].shape, shape, strict=False):
            sizes |= _solved(declared, size, sizes)
    sizes = {**state.sizes, **propagate_sizes(state, sizes)}
    for id_, shape in shapes:
        tensor = state[id_]
        expected = tuple(evaluate(size, sizes) for size in tensor.shape)
        if shape != expected:
            here = f", here {list(expected)}" if len(shape) == len(expected) and None not in expected else ""
            here = "" if here.endswith(format_shape(tensor)) else here
            message = (
                f"The input {tensor.name} is declared {format_shape(tensor)}{here}, but "
                f"the array is {list(shape)}."
            )
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[id_])
    check_sizes(state, sizes)
    return Binding.of(state, sizes)


def _is_as_declared(array: Array | GpuArray, layout: _Layout) -> bool:
    """A quick test for the usual case."""
    if isinstance(array, GpuArray) or not array.flags.aligned:
        return False
    return array.strides == tuple([stride * array.itemsize for stride in layout.strides])


def _strides(array: Array | GpuArray, tensor: Tensor, dense: Binding) -> tuple[int, ...] | None:
    """In elements, or None where a kernel cannot read the array as it lies."""
    if 0 in array.shape:
        return dense.strides(tensor)
    itemsize = array.dtype.itemsize
    strides = [stride if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True)]
    for position, axis in enumerate(tensor.domain(tensor.visible)):
        if axis.is_broadcast and strides[position]:
            message = (
                f"Axis {position} of the input {tensor.name} is declared expanded, so it must have stride 0. "
                "Make the array with np.broadcast_to."
            )
            raise refusal(Kind.BAD_INPUT, message, tensors=[tensor.id], axes=[axis.id])
    is_aligned = isinstance(array, GpuArray) or array.flags.aligned
    if not is_aligned or any(stride < 0 or stride % itemsize for stride in strides):
        return None
    return tuple(stride // itemsize for stride in strides)


@dataclass(frozen=True, slots=True)
class _Layout:
    shape: tuple[int, ...]
    stored: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: Tensor, binding: Binding) -> _Layout:
        return _Layout(binding.shape(tensor), binding.stored_shape(tensor), binding.strides(tensor))


@per_state
def _layout(state: State, tensor: TensorId, binding: Binding) -> _Layout:
    return _Layout.of(state[tensor], binding)


def _shaped(cells: Array, tensor: Tensor, layout: _Layout) -> Array:
    strides = [stride * cells.itemsize for stride in layout.strides] if cells.size else None
    array: Array = np.ndarray(layout.stored, cells.dtype, cells.view(np.uint8), 0, strides)
    return _expanded(array, tensor, layout.shape)


def _expanded(array: Array, tensor: Tensor, shape: tuple[int, ...]) -> Array:
    if math.prod(shape) * array.itemsize > sys.maxsize:
        message = (
            f"{tensor.name} {list(shape)} is too large for NumPy, even with nothing stored. Expand it less."
        )
        raise refusal(Kind.OUT_OF_MEMORY, message, tensors=[tensor.id])
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _in_layout(array: Array, tensor: Tensor, binding: Binding) -> Array:
    if 0 in array.shape or _strides(array, tensor, binding) == binding.strides(tensor):
        return array
    require_memory(binding.footprint(tensor) * array.itemsize, f"A dense copy of {tensor.name}")
    cells, stored = np.empty(binding.footprint(tensor), array.dtype), binding.stored_shape(tensor)
    strides = [stride * cells.itemsize for stride in binding.strides(tensor)]
    np.ndarray(stored, cells.dtype, cells.view(np.uint8), 0, strides)[...] = corner(array, stored)
    return _shaped(cells, tensor, _Layout.of(tensor, binding))
