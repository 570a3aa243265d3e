"""What a kernel is passed: each tensor's sizes and strides as nvFuser sees them, and the scalars."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Expr, Number, Symbol, cast, const, find, substitute
from workbench.audit.pairing import Pair
from workbench.diagnostics import Kind, refusal
from workbench.frontend.nvfuser.cuda import Argument, Parameter, TensorArgument
from workbench.frontend.nvfuser.cuda.values import Unknown
from workbench.ids import TensorId
from workbench.ir.op import Load
from workbench.ir.state import State
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor import Memory, Tensor
from workbench.lower import thread_ir as tir
from workbench.lower.binding import Binding
from workbench.lower.kernel_ir import Buffer, Role


def arguments_of(
    state: State, binding: Binding, scalars: Mapping[Symbol, Number], pair: Pair
) -> dict[str, Argument]:
    assert pair.kernel
    arguments: dict[str, Argument] = {}
    numbers = [x.name for x in pair.kernel.parameters if x.rank is None]
    formulas = dict(zip(numbers, pair.scalars, strict=False)) if len(numbers) >= len(pair.scalars) else {}
    for parameter in pair.kernel.parameters:
        name, tensor = parameter.name, pair.tensors.get(parameter.name)
        if parameter.dtype is None:
            arguments[name] = unmodelled(parameter)
        elif parameter.rank is None:
            arguments[name] = _scalar(name, parameter.dtype, formulas.get(name), binding, scalars)
        elif tensor is None:
            arguments[name] = workspace(name, parameter.dtype)
        elif tensor.dtype != parameter.dtype:
            message = (
                f"The kernel declares {name} as {parameter.dtype}, but the fusion's {tensor.name} is "
                f"{tensor.dtype}. Check that the kernel was generated for this fusion."
            )
            raise refusal(Kind.BAD_DTYPE, message, tensors=[tensor.id], line=pair.kernel.line)
        else:
            arguments[name] = _tensor(name, tensor, binding, pair)
    passed = {x.buffer.tensor for x in arguments.values() if isinstance(x, TensorArgument)}
    if missing := [id_ for id_ in pair.segment.outputs if id_ not in passed]:
        message = (
            f"This kernel has no parameter for {state[missing[0]].name}, which is an output of its segment. "
            "Check that the kernel was generated for this fusion."
        )
        raise refusal(Kind.NOT_UNDERSTOOD, message, tensors=missing, line=pair.kernel.line)
    return arguments


def aliases(state: State, pair: Pair, kernel: tir.ThreadKernel) -> list[TensorId]:
    """The outputs that no statement stores and that only view an input or a stored output.

    nvFuser passes these to the kernel anyway, and makes them on the host.
    """

    def viewed(id_: TensorId) -> Iterator[TensorId]:
        yield id_
        while id_ in pair.segment.tensors and (op := state[id_].op) and isinstance(op.expressions[0], Load):
            if len(op.expressions) > 1 or any(x.is_reduction for x in state[id_].domain(state[id_].logical)):
                return
            yield (id_ := op.expressions[0].tensor)

    stored = {cell.buffer.tensor for x in tir.statements(kernel.body) for cell in tir.written(x)}
    outputs = pair.segment.outputs
    bases = {*pair.segment.inputs, *(base for id_ in outputs if id_ in stored for base in viewed(id_))}
    return [id_ for id_ in outputs if id_ not in stored and not bases.isdisjoint(viewed(id_))]


def unmodelled(parameter: Parameter) -> Unknown:
    return Unknown(
        f"The workbench does not support the type of the parameter {parameter.name}, "
        "so it cannot run this kernel."
    )


def workspace(name: str, dtype: DType) -> TensorArgument:
    return TensorArgument(Buffer(name, dtype, tir.UNKNOWN_SIZE, Memory.GLOBAL, label=name))


def _scalar(
    name: str, dtype: DType, formula: Expr | None, binding: Binding, scalars: Mapping[Symbol, Number]
) -> Argument:
    if formula is not None:
        given = {**binding.sizes, **{symbol.name: value for symbol, value in scalars.items()}}
        symbols = find(Symbol, formula)
        if all(symbol.name in given for symbol in symbols) and not find(Load, formula):
            return cast(substitute(formula, {x: const(given[x.name], x.dtype) for x in symbols}), dtype)
    message = (
        f"The text does not say what value is passed for the kernel's parameter {name}. To supply one, use "
        f"wb.check_cuda(text, {name}=...)."
    )
    return Unknown(message, Kind.UNKNOWN_SIZE)


def _tensor(name: str, tensor: Tensor, binding: Binding, pair: Pair) -> TensorArgument:
    role = Role.OUTPUT if tensor.id in pair.segment.outputs else Role.TEMPORARY
    role = role if tensor.id in pair.segment.tensors else Role.INPUT
    shape, stored = binding.shape(tensor), binding.stored_shape(tensor)
    buffer = Buffer(
        name, tensor.dtype, binding.footprint(tensor), Memory.GLOBAL, role, tensor.id, name, stored
    )
    if tensor.domains.is_allocation_transformed:
        addressing = binding.addressing(tensor)
        listed = (axis for axis in tensor.domain(tensor.allocation_domain) if not axis.is_reduction)
        steps = tuple(binding.evaluate(addressing.strides.get(axis.id, ZERO)) for axis in listed)
        return TensorArgument(replace(buffer, size=binding.evaluate(addressing.size)), shape, steps)
    strides, axes, step = list(binding.strides(tensor)), tensor.domain(tensor.visible), 1
    order = [tensor.visible.index(axis) for axis in tensor.in_memory if axis in tensor.visible]
    for place in reversed(order):
        # An axis of one element has stride 0 in a binding, but nvFuser may merge others into it.
        if not axes[place].is_broadcast:
            strides[place] = strides[place] if shape[place] > 1 else step
            step = strides[place] * shape[place]
    return TensorArgument(buffer, shape, tuple(strides[place] for place in order))


def is_as_declared(tensor: Tensor, binding: Binding) -> bool:
    """Whether an input has the contiguity that its kernels were compiled for."""
    if tensor.domains.is_allocation_transformed:  # its kernel gets a dense copy
        return False
    return tensor.contradiction(ArrayLayout(binding.shape(tensor), binding.strides(tensor))) is None
