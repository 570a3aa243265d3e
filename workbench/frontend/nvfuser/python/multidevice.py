"""Device meshes, and the helpers of nvFuser's multi-GPU tests. The text is read as device 0 would run it."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import islice, product
from typing import Any

from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.python.values import Array
from workbench.ir.mesh import MOST_DEVICES, DeviceMesh

QUESTION = re.compile(r"(?:multidevice_test|communicator)\.(?:local_)?(size|rank)")
SHARDS = re.compile(r"shard_tensor(?:_1d)?")


def mesh_of(devices: Any) -> DeviceMesh | Unknown:
    """From a list, or from a tensor that `torch.arange` or `torch.tensor` made."""
    shape = None
    if isinstance(devices, Array) and devices.storage and None not in devices.shape:
        layout, storage = devices.layout, devices.storage
        places = product(*map(range, shape := layout.shape)) if layout.storage_size <= len(storage) else ()
        addresses = (sum(at * stride for at, stride in zip(x, layout.strides, strict=True)) for x in places)
        devices = [storage[layout.offset + address] for address in islice(addresses, MOST_DEVICES + 1)]
    if isinstance(devices, list | tuple | range):
        listed = tuple(devices[: MOST_DEVICES + 1])
        if all(type(device) is int for device in listed):
            return DeviceMesh(listed, shape or (len(listed),))
    return (
        devices.derived()
        if isinstance(devices, Unknown)
        else Unknown("the devices of this mesh are not known")
    )


def mesh_attribute(mesh: DeviceMesh, name: str) -> Any:
    """Anything else is a method, such as `shard_tensor`."""
    known = {"size": len(mesh.devices), "shape": list(mesh.shape)}
    return known.get(name) or Unknown("it is a method of a mesh", name=f"mesh.{name}")


def shard_of(whole: Any) -> Any:
    """A run here takes whole tensors, so the whole stands for the shard."""
    return replace(whole, stands_for_shard=True) if isinstance(whole, Array) else whole
