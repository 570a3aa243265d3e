"""The devices that hold a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.domain import ParallelType

DEVICE_TYPES = (ParallelType.DIDX, ParallelType.DIDY, ParallelType.DIDZ)
MOST_DEVICES = 4096


@dataclass(frozen=True, slots=True)
class DeviceMesh:
    """Devices in an array of this `shape`, listed row by row. `DIDx` runs along the last dimension.

    >>> mesh = DeviceMesh((0, 1, 2, 3, 4, 5), (2, 3))
    >>> print(mesh, mesh.size(ParallelType.DIDX), mesh.size(ParallelType.DIDY))
    DeviceMesh{{0 1 2}{3 4 5}} 3 2
    >>> mesh.teams(ParallelType.DIDY)
    [(0, 3), (1, 4), (2, 5)]
    """

    devices: tuple[int, ...]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        count = len(self.devices)
        if not 0 < count <= MOST_DEVICES:
            reason = f"a mesh has 1 to {MOST_DEVICES} devices"
        elif min(self.devices) < 0 or len(set(self.devices)) < count:
            reason = "each device must be a non-negative number, and must be listed once"
        elif not 0 < len(self.shape) <= len(DEVICE_TYPES):
            reason = f"it has {len(self.shape)} dimensions. Give 1 to 3, for DIDx, DIDy and DIDz"
        elif min(self.shape) < 1 or math.prod(self.shape) != count:
            reason = (
                f"the devices do not fill the shape {list(self.shape)}. Give one device for each position"
            )
        else:
            return
        raise refusal(Kind.BAD_MESH, f"Cannot make a mesh of {shown(list(self.devices))}: {reason}.")

    @property
    def types(self) -> tuple[ParallelType, ...]:
        """The parallel type of each dimension, outermost first."""
        return DEVICE_TYPES[: len(self.shape)][::-1]

    def size(self, parallel: ParallelType) -> int | None:
        """The number of devices along one dimension, or None if the mesh lacks it."""
        return dict(zip(self.types, self.shape, strict=True)).get(parallel)

    def places(self) -> Iterator[tuple[int, dict[ParallelType, int]]]:
        """Each device, with its index along each dimension."""
        for device, place in zip(self.devices, product(*map(range, self.shape)), strict=True):
            yield device, dict(zip(self.types, place, strict=True))

    def teams(self, parallel: ParallelType) -> list[tuple[int, ...]]:
        """The sets of devices that differ only along one dimension."""
        teams: dict[tuple[int, ...], list[int]] = {}
        for device, place in self.places():
            teams.setdefault(tuple(at for type_, at in place.items() if type_ is not parallel), []).append(
                device
            )
        return list(map(tuple, teams.values()))

    def nested(self) -> list[Any]:
        """The devices as nested lists."""
        rows: list[Any] = list(self.devices)
        for length in self.shape[:0:-1]:
            rows = [rows[start : start + length] for start in range(0, len(rows), length)]
        return rows

    def __str__(self) -> str:
        """As nvFuser prints it."""
        listed = str(self.nested()).replace("], ", "]").replace(",", "")
        return f"DeviceMesh{listed.replace('[', '{').replace(']', '}')}"
