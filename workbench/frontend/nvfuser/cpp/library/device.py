"""What a test asks of its GPU, and tells it. The answers are an H100's, unless they are given as sizes."""

from __future__ import annotations

from typing import Any

from workbench.arith.expr import Symbol
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Record
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import function
from workbench.ir.domain import ParallelType
from workbench.lower.device import H100

_PROPERTIES = {
    "major": H100.capability[0],
    "minor": H100.capability[1],
    "warpSize": H100.warp,
    "multiProcessorCount": H100.multiprocessors,
    "maxThreadsPerBlock": H100.max_threads,
    "maxThreadsPerMultiProcessor": H100.threads_per_multiprocessor,
    "sharedMemPerBlock": H100.shared_bytes,
    "sharedMemPerBlockOptin": H100.shared_bytes_on_request,
    "regsPerBlock": H100.registers,
    "regsPerMultiprocessor": H100.registers,
}
_LAUNCH_SIZES = [f"{kind}Dim.{axis}" for kind in ("grid", "block") for axis in "xyz"]


@function("at::cuda::getCurrentDeviceProperties", "at::cuda::getDeviceProperties")
def properties(c: Context, device: Any = None) -> Record:
    reason = (
        "The device properties are those of an H100. To change one, pass it by name, "
        "as in wb.paste(text, major=8)."
    )
    c.recording.assume("the device", reason)
    fields = {name: c.recording.given(name) or value for name, value in _PROPERTIES.items()}
    limits = {"maxThreadsDim": list(H100.max_block), "maxGridSize": list(H100.max_grid)}
    return Record("cudaDeviceProp", {**fields, **limits})


@function("deviceSMCount", "getNumSMs")
def multiprocessors(c: Context) -> Any:
    return properties(c).fields["multiProcessorCount"]


@function("deviceMajorMinorCheck")
def is_at_least(c: Context, major: int, minor: int = 0) -> bool:
    device = properties(c).fields
    return bool((device["major"], device["minor"]) >= (major, minor))


@function("NamedScalar::getParallelDim")
def launch_size(c: Context, parallel: ParallelType) -> Symbol:
    if not parallel.is_launch:
        raise Mismatch
    return c.inputs.named_size(f"{'grid' if parallel.is_block else 'block'}Dim.{parallel.value[-1]}")


@function("LaunchParams")
def launch_parameters(c: Context, *sizes: Any) -> Record:
    return Record("LaunchParams", dict(zip(_LAUNCH_SIZES, sizes, strict=False)))
