"""One call of a fusion: its arguments, checked against the inputs, and the arrays of its outputs."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.analysis.sizes import check_sizes, example_sizes, propagate_sizes, size_symbols
from workbench.arith.evaluate import evaluate, evaluate_at
from workbench.arith.expr import Expr, Number, Symbol, Var, const, walk
from workbench.arith.simplify import linear
from workbench.backends.runtime.arrays import Array, GpuArray, as_array, corner, flat_view, on_host
from workbench.backends.runtime.examples import example_layouts
from workbench.backends.runtime.fitting import check_fits
from workbench.backends.runtime.memory import aligned_empty, require_buffers, require_memory
from workbench.diagnostics import Kind, plural, refusal, shown
from workbench.ids import TensorId
from workbench.ir.addressing import Addressing
from workbench.ir.limits import fits
from workbench.ir.op import BoundsCheck, Load, OutOfBoundsMode
from workbench.ir.state import State, per_state
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding
from workbench.lower.kernel_ir import WIDEST_ACCESS, Buffer, Program, Role
from workbench.lower.pipeline import Lowered, lower
from workbench.ops.arguments import format_shape


@dataclass(frozen=True)
class Layout:
    """How a tensor's array lies in global memory. `stored` is its shape with 1 along each expanded axis.

    With a `packing`, the kernel's buffer lies otherwise, and the elements are copied between the two.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    stored: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None if nothing is stored
    nbytes: int
    packing: Addressing | None = None

    @cached_property
    def addresses(self) -> Array:
        """The cell of the kernel's buffer that holds each element."""
        assert self.packing
        require_memory(math.prod(self.stored) * 32, f"The addresses of {self.name}")
        element = [Var(f"axis{place}", size) for place, size in enumerate(self.stored)]
        points: dict[Expr, Any] = dict(zip(element, np.ix_(*map(np.arange, self.stored)), strict=True))
        return np.broadcast_to(evaluate_at(self.packing.address(element), points), self.stored)

    def packed(self, values: Array, size: int) -> Array:
        """The kernel's buffer of `size` cells for an input."""
        require_memory(size * self.dtype.itemsize, f"A copy of {self.name} in its allocation domain")
        cells = aligned_empty(size, self.dtype)
        cells[...] = 0
        cells[self.addresses] = corner(values, self.stored)
        return cells

    def view(self, memory: Array, offset: int = 0, is_copied: bool = False) -> Array:
        """The array whose buffer starts at `offset` in the bytes of `memory`, or a copy of it."""
        if self.packing:
            size = (memory.nbytes - offset) // self.dtype.itemsize
            return self.copy_of(np.ndarray(size, self.dtype, memory, offset)[self.addresses])
        return self._strided(memory, offset, is_copied)

    def _strided(self, memory: Array, offset: int = 0, is_copied: bool = False) -> Array:
        array: Array = np.ndarray(self.stored, self.dtype, memory, offset, self.strides)
        array = array.copy("K") if is_copied else array
        if self.stored == self.shape:
            return array
        if math.prod(self.shape) * array.itemsize > sys.maxsize:
            message = (
                f"{self.name} {list(self.shape)} is too large for NumPy, even though its expanded axes take "
                "no memory."
            )
            raise refusal(Kind.OUT_OF_MEMORY, f"{message} Expand it to a smaller shape.")
        return np.broadcast_to(array, self.shape)

    def copy_of(self, values: Array | GpuArray) -> Array:
        """A new array in this layout."""
        require_memory(self.nbytes, f"A dense copy of {self.name}")
        memory = np.empty(self.nbytes, np.uint8)
        np.ndarray(self.stored, self.dtype, memory, 0, self.strides)[...] = corner(
            on_host(values), self.stored
        )
        return self._strided(memory)


@per_state
def layout_of(state: State, id_: TensorId, binding: Binding) -> Layout:
    tensor = state[id_]
    dtype, nbytes = tensor.dtype.numpy, binding.footprint(tensor) * tensor.dtype.itemsize
    strides = tuple(stride * dtype.itemsize for stride in binding.strides(tensor)) if nbytes else None
    shapes = binding.shape(tensor), binding.stored_shape(tensor)
    return Layout(tensor.name, dtype, *shapes, strides, nbytes, binding.packing(tensor))


@dataclass(frozen=True, eq=False)
class Call:
    """Arguments that suit the inputs of `state`, with the sizes and strides that they give it."""

    state: State
    binding: Binding
    arrays: Mapping[TensorId, Array | GpuArray]
    scalars: Mapping[Symbol, Number]

    def testing_promises(self) -> Call:
        """The same call with a kernel that fails where a promise is broken. Itself, if it has none."""
        is_changed = _has_promise(self.state)
        return replace(self, binding=replace(self.binding, tests_promises=True)) if is_changed else self

    @property
    def starts(self) -> dict[TensorId, int]:
        """How many elements each input begins past an address that is aligned for any vector."""
        arrays = self.arrays.items()
        addresses = {id_: x.address if isinstance(x, GpuArray) else x.ctypes.data for id_, x in arrays}
        return {id_: addresses[id_] % WIDEST_ACCESS // x.dtype.itemsize for id_, x in arrays}

    def host_buffers(self, program: Program) -> list[Array]:
        """A flat array for each of the program's buffers. Those of the inputs are views."""
        needs = {buffer: buffer.nbytes for buffer in program.buffers if buffer.role is not Role.INPUT}
        require_buffers(needs, "Running this schedule")
        return [
            self.flat_input(b) if b.role is Role.INPUT else aligned_empty(b.size, b.dtype.numpy)
            for b in program.buffers
        ]

    def is_packed(self, tensor: TensorId) -> bool:
        """Whether the kernel cannot read an input's array in place, because of its allocation domain."""
        return layout_of(self.state, tensor, self.binding).packing is not None

    def flat_input(self, buffer: Buffer) -> Array:
        assert buffer.tensor is not None
        array = on_host(self.arrays[buffer.tensor])
        if self.is_packed(buffer.tensor):
            return layout_of(self.state, buffer.tensor, self.binding).packed(array, buffer.size)
        if buffer.updated_by is not None and array.size:  # a check or a timing must leave the caller's alone
            return np.array(flat_view(array, buffer.size))
        # An axis expanded to 0 still has its one cell in the kernel, though the array has none.
        return flat_view(array, buffer.size) if array.size else np.zeros(buffer.size, array.dtype)

    def output_buffers(self, program: Program) -> Iterator[tuple[int, Layout, bool]]:
        """For each output: the place of its buffer, its layout, and whether it has to be copied from there.

        No output may share memory with an input or with another output.
        """
        places = {b.tensor: place for place, b in enumerate(program.buffers) if b.role is not Role.TEMPORARY}
        places |= {b.updated_by: place for place, b in enumerate(program.buffers) if b.updated_by is not None}
        for number, id_ in enumerate(self.state.outputs):
            is_shared = id_ in self.arrays or id_ in self.state.outputs[:number]
            yield places[id_], layout_of(self.state, id_, self.binding), is_shared

    def outputs(self, program: Program, buffers: Sequence[Array] | Mapping[int, Array]) -> list[Array]:
        """The results, from the flat arrays of the program's buffers."""
        found = self.output_buffers(program)
        return [
            layout.view(buffers[place].view(np.uint8), 0, is_shared) for place, layout, is_shared in found
        ]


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
    strided = () if binding == call.binding else dict(call.binding.input_strides)
    copies = {id_: layout_of(call.state, id_, binding).copy_of(call.arrays[id_]) for id_ in strided}
    return replace(call, binding=binding, arrays={**call.arrays, **copies}), lowered


def example_binding(state: State) -> Binding:
    """The binding of a call with the example inputs."""
    layouts, strided = example_layouts(state), []
    dense = Binding.of(state, example_sizes(state))
    for id_, layout in layouts.items():
        if state.alias_of(id_):
            continue
        if 0 not in layout.shape and (strides := _used_strides(layout)) != dense.strides(state[id_]):
            strided.append((id_, strides))
    return replace(dense, input_strides=tuple(strided))


def make_call(state: State, inputs: Sequence[Any]) -> Call:
    """Check the arguments, and bind the symbolic sizes. Only an array that no kernel can read is copied.

    >>> f = wb.Fusion()
    >>> _ = f.output(-f.input("x", ("M", "N")))
    >>> binding = make_call(f._state, [np.zeros((4, 6), np.float32)[:, ::2]]).binding
    >>> binding.sizes, binding.input_strides
    ({'M': 4, 'N': 3}, ((0, (6, 2)),))
    """
    if len(inputs) != len(state.inputs):
        names = [item.name if isinstance(item, Symbol) else state[item].name for item in state.inputs]
        message = f"This fusion takes {plural(len(names), 'input')} ({', '.join(names)}), not {len(inputs)}."
        if inputs and isinstance(inputs[0], list):
            message += " Pass them one by one, as in f.run(*arrays)."
        raise refusal(Kind.BAD_INPUT, message)
    given = list(zip(state.inputs, inputs, strict=True))
    arrays = {item: _array(state[item], value) for item, value in given if not isinstance(item, Symbol)}
    scalars = {item: _scalar(item, value) for item, value in given if isinstance(item, Symbol)}
    sizes = size_symbols(state)
    integers = tuple((s.name, int(n)) for s, n in scalars.items() if s.dtype.is_integer and s.name in sizes)
    dense = _bind_sizes(state, tuple((id_, array.shape) for id_, array in arrays.items()), integers)
    check_fits(state, dense.sizes, scalars)
    strided = []
    for id_, array in arrays.items():
        layout, strides, itemsize = layout_of(state, id_, dense), _used_strides(array), array.dtype.itemsize
        is_aligned = isinstance(array, GpuArray) or array.flags.aligned
        if 0 in array.shape or (is_aligned and strides == layout.strides):
            continue
        _require_expanded(state[id_], strides)
        is_readable = is_aligned and all(stride >= 0 and stride % itemsize == 0 for stride in strides)
        if is_readable and not state.alias_of(id_):  # one that is updated lies as its output does
            strided.append((id_, tuple(stride // itemsize for stride in strides)))
        else:
            arrays[id_] = layout.copy_of(array)
    return Call(state, replace(dense, input_strides=tuple(strided)) if strided else dense, arrays, scalars)


def _used_strides(array: Array | GpuArray | ArrayLayout) -> tuple[int, ...]:
    """With 0 for an axis of one element, as in a binding."""
    return tuple([stride if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True)])


def _require_expanded(tensor: Tensor, strides: Sequence[int]) -> None:
    for position, axis in enumerate(tensor.domain(tensor.visible)):
        if axis.is_broadcast and strides[position]:
            message = (
                f"Axis {position} of the input {tensor.name} is declared expanded, so it must have stride 0. "
                "Make the array with np.broadcast_to."
            )
            raise refusal(Kind.BAD_INPUT, message, tensors=[tensor.id], axes=[axis.id])


def _scalar(symbol: Symbol, value: Any) -> Number:
    number, dtype = value.item() if getattr(value, "ndim", None) == 0 else value, symbol.dtype
    if not isinstance(number, int | float) or not fits(number, dtype):
        raise refusal(
            Kind.BAD_INPUT, f"The input {symbol.name} must be a single {dtype}, not {shown(value)}."
        )
    return float(dtype.numpy.type(number)) if dtype.is_float else const(number, dtype).value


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
    axes = [pair for id_, shape in shapes for pair in zip(state[id_].shape, shape, strict=False)]
    # A size that is a bare symbol says the most, so those go first.
    for declared, size in sorted(axes, key=lambda pair: not isinstance(pair[0], Symbol)):
        sizes |= _solved(declared, size, sizes)
    sizes = {**state.sizes, **propagate_sizes(state, sizes)}
    for id_, shape in shapes:
        tensor = state[id_]
        expected = tuple(evaluate(size, sizes) for size in tensor.shape)
        if shape != expected:
            here = f", here {list(expected)}" if len(shape) == len(expected) and None not in expected else ""
            here = "" if here.endswith(format_shape(tensor)) else here
            message = f"The input {tensor.name} is declared {format_shape(tensor)}{here}, but the array is"
            raise refusal(Kind.SHAPE_MISMATCH, f"{message} {list(shape)}.", tensors=[id_])
    check_sizes(state, sizes)
    return Binding.of(state, sizes)
