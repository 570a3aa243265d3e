"""Brings the outputs that overwrite inputs into the caller's own arrays.

Kernels work on a private copy of such an input. So a check, a timing, and a run that fails leave the caller's
array as it was, and that array may have any strides, or overlap another input.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from workbench.backends.runtime.arrays import Array, GpuArray, as_array, on_host
from workbench.backends.runtime.results import is_on_gpu, returned_like
from workbench.diagnostics import Kind, refusal
from workbench.ir.state import State


def require_writable(state: State, arguments: Sequence[Any], may_overlap_others: bool) -> None:
    """Refuse, before anything runs, an array that could not take its update."""
    arrays: dict[str, Array] = {}
    for tensor in (state[alias.input] for alias in state.aliases):
        given = arguments[state.inputs.index(tensor.id)]
        array = as_array(given, tensor.name, tensor.dtype)
        repeats = any(
            size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True)
        )
        if isinstance(array, GpuArray) and not is_on_gpu([given]):
            message = (
                f"This fusion overwrites {tensor.name}. On a GPU, that input must be an array of a library "
                "that has from_dlpack, such as PyTorch or CuPy. Convert it, for example with cupy.asarray."
            )
            raise refusal(Kind.BAD_INPUT, message, tensors=[tensor.id])
        is_writable = array.is_writable if isinstance(array, GpuArray) else array.flags.writeable
        if (
            not hasattr(given, "shape")
            or isinstance(given, np.generic)
            or (0 not in array.shape and (repeats or not is_writable))
        ):
            message = (
                f"This fusion overwrites {tensor.name}, so that input must be a writable array in which no "
                "two elements share memory. Pass a copy, as in np.array(x)."
            )
            raise refusal(Kind.BAD_INPUT, message, tensors=[tensor.id])
        if isinstance(array, np.ndarray):
            arrays[tensor.name] = array
    for (a, first), (b, second) in combinations(arrays.items(), 2):
        if np.shares_memory(first, second):
            message = (
                f"This fusion overwrites both {a} and {b}, but their arrays overlap. Pass a copy of one."
            )
            raise refusal(Kind.BAD_INPUT, message)
    if not may_overlap_others:
        _require_apart(state, arguments, arrays)


def _require_apart(state: State, arguments: Sequence[Any], overwritten: Mapping[str, Array]) -> None:
    for id_, given in zip(state.inputs, arguments, strict=True):
        if not isinstance(id_, int) or (tensor := state[id_]).name in overwritten:
            continue
        array = as_array(given, tensor.name, tensor.dtype)
        for name, other in overwritten.items():
            if isinstance(array, np.ndarray) and np.shares_memory(array, other):
                message = (
                    f"The function updates {name} in place, and {tensor.name} overlaps it. It was traced "
                    "for separate tensors, so the results could differ from PyTorch's. Pass a copy of one."
                )
                raise refusal(Kind.BAD_INPUT, message)


def written_back(state: State, arguments: Sequence[Any], outputs: Sequence[Array | GpuArray]) -> list[Any]:
    """Make the updates, and give what the call returns. An output that was written back is the argument."""
    results = returned_like(arguments, outputs)
    for alias in state.aliases:
        place, tensor = state.outputs.index(alias.output), state[alias.input]
        given, values = arguments[state.inputs.index(tensor.id)], outputs[place]
        array = as_array(given, tensor.name, tensor.dtype)
        if isinstance(array, GpuArray):
            (given.detach() if hasattr(given, "detach") else given)[...] = returned_like([given], [values])[0]
        elif array.size:
            array[...] = on_host(values)
        results[place] = given
    return visible(state, results)


def visible(state: State, outputs: Sequence[Any]) -> list[Any]:
    """The outputs that a call returns."""
    hidden = {state.outputs.index(alias.output) for alias in state.aliases if alias.is_hidden}
    return [output for place, output in enumerate(outputs) if place not in hidden]
