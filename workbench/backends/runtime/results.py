"""Hands outputs back through DLPack, in the library and on the device of the inputs."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.backends.cuda import toolkit
from workbench.backends.runtime.arrays import DLPACK_GPU, Array, GpuArray


def is_on_gpu(arguments: Sequence[Any]) -> bool:
    """Whether the outputs of a call with these arguments belong on a GPU."""
    model = _model(arguments)
    return model is not None and model.__dlpack_device__()[0] in DLPACK_GPU


def returned_like(arguments: Sequence[Any], outputs: Sequence[Array | GpuArray]) -> list[Any]:
    """The outputs as arrays of the first argument's library that is not NumPy, if there is one."""
    if (model := _model(arguments)) is None:
        return list(outputs)
    return [_in_library(_library(model), _on_gpu(x) if is_on_gpu([model]) else x) for x in outputs]


def _model(arguments: Sequence[Any]) -> Any:
    """The first array of a library that takes DLPack. An argument may be a tuple or a dict of arrays."""
    for argument in arguments:
        if isinstance(argument, tuple | list | dict):
            items = list(argument.values()) if isinstance(argument, dict) else argument
            argument = _model(items[:1])
        is_foreign = hasattr(argument, "__dlpack_device__") and not isinstance(argument, np.ndarray)
        if is_foreign and hasattr(_library(argument), "from_dlpack"):
            return argument
    return None


def _library(array: Any) -> Any:
    """The array API's namespace. PyTorch has none, so there it is the package of the array's base class."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    base = [kind for kind in type(array).__mro__ if "__dlpack_device__" in vars(kind)] or [type(array)]
    return sys.modules.get(base[-1].__module__.partition(".")[0])


def _on_gpu(output: Array | GpuArray) -> GpuArray:
    if isinstance(output, GpuArray):
        return output
    dense = output.copy("C")
    memory = toolkit.upload(dense.reshape(-1).view(np.uint8) if dense.size else np.zeros(1, np.uint8))
    return GpuArray(toolkit.address(memory), dense.shape, dense.strides, dense.dtype, memory)


def _in_library(library: Any, output: Array | GpuArray) -> Any:
    """NumPy's DLPack lacks the types of ml-dtypes, such as bfloat16, so those travel as integers."""
    dtype = output.dtype
    carrier = np.dtype(f"i{dtype.itemsize}") if dtype.type.__module__ == "ml_dtypes" else dtype
    if isinstance(output, GpuArray):
        array = library.from_dlpack(toolkit.with_dlpack(replace(output, dtype=carrier)))
    else:
        array = library.from_dlpack(np.require(output, requirements="W").view(carrier))
    return array if carrier == dtype else array.view(getattr(library, dtype.name, dtype))
