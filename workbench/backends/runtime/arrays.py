"""Users' arrays, wherever they live, seen without a copy."""

import ctypes
import math
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from workbench.arith.dtypes import FLOAT8, DType
from workbench.backends.cuda.toolkit import borrow, download, view_dlpack
from workbench.diagnostics import Kind, refusal

Array = NDArray[Any]
DLPACK_GPU = (2, 13)  # device memory and managed memory


@dataclass(frozen=True, slots=True)
class GpuArray:
    """Memory on a GPU that `owner` keeps alive. Strides count bytes, as NumPy's do."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object
    device: int | None = None  # the GPU's number, if its library says
    is_writable: bool = True

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        memory = {"data": (self.address, False), "shape": self.shape, "strides": self.strides}
        return {**memory, "typestr": self.dtype.str, "version": 3}


def as_array(value: Any, name: str, dtype: DType) -> Array | GpuArray:
    """A NumPy array, or anything with DLPack or the CUDA array interface. Lists become `dtype`."""
    if isinstance(value, np.ndarray | np.generic):
        if np.ma.isMaskedArray(value):
            message = f"The input {name} is masked, and a kernel would ignore the mask. Fill it first."
            raise refusal(Kind.BAD_INPUT, message)
        return np.asarray(value)
    extension = None
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        # Neither protocol carries a tensor that needs a gradient, and NumPy's side of them lacks some types.
        extension = next((x for x in (DType.BFLOAT16, *FLOAT8) if value.dtype is getattr(torch, x)), None)
        value = value.detach().resolve_neg()  # DLPack would drop a negation that PyTorch has only noted
        value = value.view(getattr(torch, f"int{8 * extension.itemsize}")) if extension else value
    try:
        array = _through_protocol(value, dtype)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise refusal(Kind.BAD_INPUT, f"The input {name} is not an array of {dtype}: {error}") from error
    if extension is None:
        return array
    return (
        replace(array, dtype=extension.numpy) if isinstance(array, GpuArray) else array.view(extension.numpy)
    )


def _through_protocol(value: Any, dtype: DType) -> Array | GpuArray:
    if interface := getattr(value, "__cuda_array_interface__", None):
        typestr = interface["typestr"]  # "V2" for bfloat16, which only the object's own dtype names
        found = np.dtype(getattr(value, "dtype", None) if "V" in typestr else typestr)
        address, is_read_only = interface["data"]
        array = _gpu_array(address, interface["shape"], interface.get("strides"), found, value)
        return replace(array, device=_device_of(value), is_writable=not is_read_only)
    if hasattr(value, "__dlpack_device__"):
        if value.__dlpack_device__()[0] not in DLPACK_GPU:
            return np.from_dlpack(value)
        view = view_dlpack(value)
        # CuPy hands a negative stride over as if it were unsigned, so the product wraps around.
        strides = view.strides and [ctypes.c_int64(n * view.dtype.itemsize).value for n in view.strides]
        array = _gpu_array(view.ptr, view.shape, strides, view.dtype, (value, view))
        return replace(array, device=_device_of(value), is_writable=not view.readonly)
    if hasattr(value, "__array__"):
        return np.asarray(value)
    items = np.asarray(value)
    if items.dtype.kind not in ("bif" if dtype.is_float else "bi") and items.size:
        raise ValueError(f"it is {value!r:.60}")
    return np.array(value, dtype.numpy)


def _device_of(value: Any) -> int | None:
    """Managed memory belongs to no one GPU."""
    kind, number = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (None, 0)
    return int(number) if kind == DLPACK_GPU[0] else None


def _gpu_array(address: int, shape: Any, strides: Any, dtype: np.dtype[Any], owner: object) -> GpuArray:
    dense = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return GpuArray(address, tuple(shape), tuple(strides or dense), dtype, owner)


def on_host(array: Array | GpuArray) -> Array:
    """The array itself, or a copy with the same strides of one that is on a GPU."""
    if not isinstance(array, GpuArray):
        return array
    if 0 in array.shape:
        return np.empty(array.shape, array.dtype)
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    before, after = -sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    size = before + after + array.dtype.itemsize
    raw = download(borrow(array.address - before, size, "uint8", array.owner, array.device))
    return np.ndarray(array.shape, array.dtype, raw, before, array.strides)


def corner(array: Array, shape: Sequence[int]) -> Array:
    """The view of this shape that starts at the first element."""
    return np.asarray(array[tuple(map(slice, shape))])


def flat_view(array: Array, size: int) -> Array:
    """The `size` cells from the array's first element on."""
    if array.flags.c_contiguous:
        return array.reshape(-1)
    # NumPy cannot restride its extension types, so those go as integers.
    words = array.view(f"u{array.itemsize}")
    return as_strided(words, (size,), (array.itemsize,), writeable=False).view(array.dtype)


def signature(arguments: Sequence[Any]) -> Hashable:
    """All about the arguments of a call that decides its kernel and its scalars.

    It is None unless they are plain NumPy arrays and numbers.

    >>> signature([np.zeros(4), 2.0]) == signature([np.ones(4), 2.0]) != signature([np.ones(8)[::2], 2.0])
    True
    """
    parts: list[Hashable] = []
    for value in arguments:
        if type(value) is np.ndarray:
            parts += value.shape, value.strides, value.dtype, value.flags.aligned
        elif type(value) in (bool, int, float):
            parts.append(repr(value))  # which tells 0.0 from -0.0
        elif isinstance(value, np.generic):
            parts += value.dtype, value.tobytes()
        else:
            return None
    return tuple(parts)
