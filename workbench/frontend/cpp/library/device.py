"""What a test asks of its GPU, and tells it. The answers are an H100's, unless they are given as sizes."""

from __future__ import annotations

from typing import Any

from workbench.arith.expr import Symbol
from workbench.frontend.cpp.context import Context
from workbench.frontend.cpp.overloads import Mismatch, function
from workbench.frontend.cpp.values import Record
from workbench.ir.domain import ParallelType

_PROPERTIES = {
    "major": 9,
    "minor": 0,
    "warpSize": 32,
    "multiProcessorCount": 132,
    "maxThreadsPerBlock": 1024,
    "maxThreadsPerMultiProcessor": 2048,
    "sharedMemPerBlock": 48 * 1024,
    "sharedMemPerBlockOptin": 227 * 1024,
    "regsPerBlock": 64 * 1024,
    "regsPerMultiprocessor": 64 * 1024,
}
_LAUNCH_SIZES = [f"{kind}Dim.{axis}" for kind in ("grid", "block") for axis in "xyz"]


@function("at::cuda::getCurrentDeviceProperties", "at::cuda::getDeviceProperties")
def properties(c: Context, device: Any = None) -> Record:
    c.recording.assume("the device", "Its properties are an H100's. Give one as a size to change it.")
    fields = {name: c.recording.given(name) or value for name, value in _PROPERTIES.items()}
    limits = {"maxThreadsDim": [1024, 1024, 64], "maxGridSize": [2**31 - 1, 65535, 65535]}
    return Record("cudaDeviceProp", {**fields, **limits})


@function("deviceSMCount", "getNumSMs")
def multiprocessors(c: Context) -> Any:
    return properties(c).fields["multiProcessorCount"]


@function("NamedScalar::getParallelDim")
def launch_size(c: Context, parallel: ParallelType) -> Symbol:
    if not parallel.is_launch:
        raise Mismatch
    return c.inputs.named_size(f"{'grid' if parallel.is_block else 'block'}Dim.{parallel.value[-1]}")


@function("LaunchParams")
def launch_parameters(c: Context, *sizes: Any) -> Record:
    return Record("LaunchParams", dict(zip(_LAUNCH_SIZES, sizes, strict=False)))
