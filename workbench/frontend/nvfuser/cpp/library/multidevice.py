"""Device meshes, and the helpers of nvFuser's multi-GPU tests. The text is read as device 0 would run it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from workbench.analysis.collectives import example_collectives
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.values import check_length
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library import runs
from workbench.frontend.nvfuser.cpp.library.graphs import OpRef
from workbench.frontend.nvfuser.cpp.overloads import FUNCTIONS, METHODS, function, method
from workbench.frontend.nvfuser.cpp.values import Array, Executor, TheFusion
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.mesh import DeviceMesh
from workbench.ir.python_syntax import TensorRef
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.mesh import SetDeviceMesh

DEVICE_COUNT, USUAL_DEVICE_COUNT = "num_devices", 2
ON_DEVICE_COUNT = (
    "The code is read as device 0 of {count}. For another number of devices, use wb.paste(text, {name}=…)."
)


class Communicator:
    """The `communicator_` of a test."""


def device_count(c: Context) -> int:
    count = int(c.recording.given(DEVICE_COUNT) or USUAL_DEVICE_COUNT)
    c.recording.assume("the devices", ON_DEVICE_COUNT.format(count=count, name=DEVICE_COUNT))
    return count


@function("Communicator::getInstance")
def communicator(c: Context) -> Communicator:
    return Communicator()


METHODS.table(
    Communicator,
    {
        "size local_size": lambda c, _: device_count(c),
        "deviceId local_rank": lambda c, _: 0,
        "is_available": lambda c, _: True,
        "device": lambda c, _: Array(),
        "barrier": lambda c, _: None,
    },
)


@function("DeviceMesh")
def mesh(c: Context, devices: list[int], shape: list[int] | None = None) -> DeviceMesh:
    return DeviceMesh(tuple(devices), tuple(shape or [len(devices)]))


@function("DeviceMesh")
def mesh_in_braces(c: Context, *devices: int) -> DeviceMesh | None:
    return mesh(c, list(devices)) if devices else None


@function("DeviceMesh")
def same_mesh(c: Context, given: DeviceMesh) -> DeviceMesh:
    return given


@function("DeviceMesh::createForNumDevices", "DeviceMesh::createForShape")
def mesh_of_shape(c: Context, shape: int | list[int]) -> DeviceMesh:
    shape = [shape] if isinstance(shape, int) else shape
    return mesh(c, list(range(check_length(math.prod(shape)))), shape)


METHODS.table(
    DeviceMesh,
    {
        "size": lambda c, given: len(given.devices),
        "rank": lambda c, given: len(given.shape),
        "shape": lambda c, given: list(given.shape),
        "vector": lambda c, given: list(given.devices),
        "maxDeviceId": lambda c, given: max(given.devices),
    },
)


@method("size")
def size_along(c: Context, given: DeviceMesh, along: ParallelType | int) -> int:
    sizes: dict[Any, int] = dict(zip(given.types, given.shape, strict=True)) | dict(enumerate(given.shape))
    if along not in sizes:
        raise refusal(Kind.BAD_MESH, f"{given} has no dimension {along}. Use a mesh with more dimensions.")
    return sizes[along]


@method("has")
def has_device(c: Context, given: DeviceMesh, device: int) -> bool:
    return device in given.devices


@method("setDeviceMesh")
def set_mesh(c: Context, tv: TensorRef, given: DeviceMesh | list[int] | None) -> None:
    if isinstance(given, list):
        given = mesh_in_braces(c, *given)
    c.take(SetDeviceMesh.of(tv.id, given))


METHODS.table(Tensor, {"getDeviceMesh": lambda c, t: t.mesh, "hasDeviceMesh": lambda c, t: bool(t.mesh)})
METHODS.table(IterDomain, {"isDeviceDim": lambda c, axis: axis.parallel.is_device})
FUNCTIONS.table(TheFusion, {"SKIP_IF_NOT_ENOUGH_DEVICES": lambda c, _: None})


@function("assertIsCompiledToHostIrContainer")
def assert_compiled(c: Context, executor: Executor) -> None:
    c.note("It inspects nvFuser's host program, which is not built here. f.shards() lists the collectives.")


@function("isResharding")
def is_resharding(c: Context, made: OpRef) -> bool:
    """nvFuser answers for a tensor with no mesh as it stands, where the workbench infers one."""
    if not all(c.state[id_].mesh for id_ in (*made.op.producers, *made.op.outputs)):
        raise Mismatch
    return made.op.outputs[0] in example_collectives(c.state)


@function("shardTensor", "shardTensor1D")
def shard(c: Context, whole: Array, *how: Any) -> Array:
    return replace(whole, stands_for_shard=True)


@function("MultiDeviceExecutor")
def executor(c: Context, fusion: TheFusion, *options: Any) -> Executor:
    c.note(
        "nvFuser would schedule each device's part automatically at this point. The workbench shows only "
        "the schedule that the text sets."
    )
    return Executor()


@method("runWithInput")
def run(c: Context, executor: Executor, arguments: Any) -> Array:
    return runs.run(c, executor, arguments)
