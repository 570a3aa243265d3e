"""Checks a kernel that is quoted without its fusion, for races and bad accesses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from workbench.arith.dtypes import DType, converted
from workbench.arith.expr import const, find
from workbench.audit.arguments import unmodelled, workspace
from workbench.audit.pairing import Dim3, launch_of
from workbench.audit.running import diagnostic, never_written, reporting_stops, unchecked
from workbench.backends.check import Report
from workbench.backends.lockstep import Machine
from workbench.backends.runtime.arrays import Array, flat_view
from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Kind, listed, one_of, plural, refusal, shown
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.cuda import (
    Argument,
    Parameter,
    QuotedKernel,
    TensorArgument,
    kernels_in,
    translate,
)
from workbench.frontend.nvfuser.cuda.values import Unknown
from workbench.frontend.nvfuser.dump import launch_sizes
from workbench.ir.limits import refusing_deep_recursion
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor import Memory
from workbench.lower import thread_ir as tir
from workbench.lower.kernel_ir import Buffer, Cell, Launch, Role


@refusing_deep_recursion()
def check_alone(text: str, given: Mapping[str, Any], grid: Dim3, block: Dim3, pick: int) -> Report:
    if not isinstance(text, str) or len(text) > LIMITS.log_characters:
        message = f"check_cuda needs CUDA source as a string of at most {LIMITS.log_characters:,} characters."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if not (kernels := kernels_in(text)):
        raise refusal(
            Kind.NO_PROGRAM,
            "The text contains no nvFuser kernel. Include the whole kernel, starting at `__global__ void`.",
        )
    if not isinstance(pick, Integral) or not 0 <= pick < len(kernels):
        message = (
            f"There is no kernel for pick={shown(pick)}. "
            f"The text has {plural(len(kernels), 'kernel')}, numbered from 0."
        )
        raise refusal(Kind.NO_SUCH_PROGRAM, message)
    report = Report(names_lines=True)
    with reporting_stops(report):
        launch = launch_of(kernels[pick], launch_sizes(text) if len(kernels) == 1 else {}, grid, block)
        kernel, flat, arrays = _prepared(kernels[pick], given, launch)
        machine = Machine(kernel, flat)
        report.problems += map(diagnostic, [*machine.run(), *never_written(machine)])
        report.notes += unchecked(kernels[pick], machine)
        if both := [x.name for x in kernel.buffers if x.role is Role.TEMPORARY and x.name in arrays]:
            report.caveat = (
                f"The kernel both writes and reads {listed(both)}, which is how a work buffer is used, so "
                "it was not checked that every element there gets a defined value."
            )
        report.outputs = [arrays[x.name] for x in kernel.buffers if x.role is Role.OUTPUT]
    return report


def _prepared(
    quoted: QuotedKernel, given: Mapping[str, Any], launch: Launch
) -> tuple[tir.ThreadKernel, dict[str, Array], dict[str, Array]]:
    """The kernel, and its tensors both flat and in their shapes. What it only writes is an output."""
    for name in given:
        one_of(name, [x.name for x in quoted.parameters], "parameter", Kind.BAD_ARGUMENT)
    arguments, flat, arrays = dict[str, Argument](), dict[str, Array](), dict[str, Array]()
    for parameter in quoted.parameters:
        name, dtype = parameter.name, parameter.dtype
        if dtype is None:
            arguments[name] = unmodelled(parameter)
        elif parameter.rank is None:
            arguments[name] = _scalar(name, dtype, given.get(name))
        elif name not in given and parameter.rank:
            arguments[name] = workspace(name, dtype)
        else:
            array = arrays[name] = _array(parameter, dtype, given.get(name, ()))
            strides = tuple(stride // dtype.itemsize for stride in array.strides)
            size = ArrayLayout(array.shape, strides).storage_size
            arguments[name] = TensorArgument(
                Buffer(name, dtype, size, Memory.GLOBAL, label=name), array.shape, strides
            )
            flat[name] = flat_view(array, size)
    statements = list(tir.statements(translate(quoted, arguments, launch).body))
    written = {cell.buffer.name for x in statements for cell in tir.written(x)}
    read = {cell.buffer.name for x in statements for cell in find(Cell, *tir.computed(x))}
    if missing := [name for name in arguments if name in read ^ written and name not in arrays]:
        message = (
            f"The text does not give the shape of {listed(missing)}. Pass a shape, "
            f"as in {missing[0]}=(128, 64), or an array."
        )
        raise refusal(Kind.UNKNOWN_SIZE, message, line=quoted.line)
    for name, argument in arguments.items():
        if isinstance(argument, TensorArgument) and name in arrays:
            role = Role.INPUT if name not in written else Role.TEMPORARY if name in read else Role.OUTPUT
            arguments[name] = replace(argument, buffer=replace(argument.buffer, role=role))
            if role is not Role.INPUT:
                arrays[name] = np.zeros(arrays[name].shape, arrays[name].dtype)
                if arrays[name].size != argument.buffer.size:
                    message = (
                        f"The kernel writes {name}, so {name} cannot be a strided view. "
                        "Pass its shape instead."
                    )
                    raise refusal(Kind.BAD_INPUT, message)
                flat[name] = arrays[name].reshape(-1)
    return translate(quoted, arguments, launch), flat, arrays


def _scalar(name: str, dtype: DType, value: object) -> Argument:
    if value is None:
        message = f"The text does not give the value of the parameter {name}. Pass it, as in {name}=1."
        return Unknown(message, Kind.UNKNOWN_SIZE)
    if not isinstance(value, Real if dtype.is_float else Integral):
        raise refusal(Kind.BAD_INPUT, f"{name} must be a single {dtype} value, not {shown(value)}.")
    return const(float(value) if dtype.is_float else int(value), dtype)  # type: ignore[call-overload]


def _array(parameter: Parameter, dtype: DType, value: Any) -> Array:
    """A shape gets random values, or for integers zeros, which are safe as indices."""
    name, rank = parameter.name, parameter.rank
    if isinstance(value, np.ndarray):
        if (value.dtype, value.ndim) != (dtype.numpy, rank):
            message = (
                f"{name} must be an array of {dtype} with rank {rank}, not {shown(value)} of {value.dtype}."
            )
            raise refusal(Kind.BAD_INPUT, message)
        is_plain = all(stride >= 0 and stride % dtype.itemsize == 0 for stride in value.strides)
        return value if is_plain else value.copy()
    shape = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(shape) != rank or not all(isinstance(size, Integral) and int(size) >= 0 for size in shape):
        message = f"{name} must be an array or a shape of rank {rank}, not {shown(value)}."
        raise refusal(Kind.BAD_INPUT, message)
    require_memory(16 * ArrayLayout.dense(shape).storage_size, f"The values of {name}")
    if dtype.is_integer:
        return np.zeros(shape, dtype.numpy)
    values = np.random.default_rng(list(name.encode())).standard_normal(shape)
    return converted(values if dtype.is_float else values > 0, dtype)
