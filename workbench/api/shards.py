"""What `Fusion.shards` gives."""

from __future__ import annotations

from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from workbench.analysis.collectives import collectives
from workbench.analysis.names import find_tensor
from workbench.analysis.sharding import Place, Shardings, is_distributed
from workbench.diagnostics import Error, Kind, refusal
from workbench.draw.svg.shards import shards_svg
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding
from workbench.lower.sharding_rules import axis_problems, collective_problems

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Shards:
    """Each device's shard of each tensor, and the collectives between devices. A notebook draws it.

    Attributes:
        problems: A `Diagnostic` for each collective that nvFuser cannot generate.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (8, 6))
    >>> y = f.output(wb.sum(x, 0, name="y"))
    >>> _ = x.set_device_mesh([0, 1]).split(0, 2, inner=False).parallelize(0, "DIDx")
    >>> f.shards()
    x: device 0 has [0:4, :], device 1 has [4:8, :]
    Allreduce along DIDx for y: each device reduces its own shard, and every device receives the combined
    result.
    y: whole on DeviceMesh{0 1}
    """

    def __init__(self, state: State, binding: Binding) -> None:
        if not is_distributed(state):
            raise refusal(
                Kind.BAD_ARGUMENT, "No tensor is on a mesh of devices. Call set_device_mesh on a tensor."
            )
        self._state, self._binding, self._found = state, binding, Shardings(state, binding.sizes)
        if faults := axis_problems(self._found):
            raise Error(faults[0])
        self._collectives = collectives(self._found)
        self.problems = list(collective_problems(state, self._collectives))

    def of(self, tensor: str) -> dict[int, str]:
        """Return each device's shard of a tensor, written as a slice, in a dict by device number."""
        found = self._tensor(tensor)
        return {device: self._found.shard_text(found, at) for device, at in self._found.places(found).items()}

    def cut(self, tensor: str, whole: Any) -> dict[int, NDArray[Any]]:
        """Cut the array `whole` into the shards that nvFuser takes or returns on each device."""
        found, array = self._tensor(tensor), np.asarray(whole)
        if array.shape != (shape := self._binding.shape(found)):
            message = f"{found.name} has the shape {list(shape)}, and this array has {list(array.shape)}."
            raise refusal(Kind.SHAPE_MISMATCH, f"{message} Pass the unsharded array.", tensors=[found.id])

        def shard(place: Place) -> NDArray[Any]:
            part = array
            for axis in dict.fromkeys(each.axis for each in self._found[found.id].axes.values()):
                held = np.fromiter(chain.from_iterable(self._found.runs(found, axis, place)), np.int64)
                part = part.take(held, found.visible.index(axis))
            return part

        return {device: shard(place) for device, place in self._found.places(found).items()}

    @cached_property
    def tensors(self) -> pd.DataFrame:
        """A table of each tensor's mesh, whether it was `inferred`, its sharded axes and its shard shape."""
        rows = []
        for tensor in self._state.live:
            sharding, shape = self._found[tensor.id], self._binding.shape(tensor)
            axes = {parallel.value: tensor.visible.index(x.axis) for parallel, x in sharding.axes.items()}
            local = list(shape)
            for parallel, sharded in sharding.axes.items():
                local[axes[parallel]] //= sharded.count
            mesh = sharding.mesh and sharding.mesh.nested()
            rows.append((tensor.name, mesh, not tensor.mesh, axes, shape, tuple(local)))
        columns = ["tensor", "mesh", "inferred", "sharded_axes", "shape", "shard_shape"]
        return pd.DataFrame(rows, columns=columns).set_index("tensor")

    @cached_property
    def collectives(self) -> pd.DataFrame:
        """A table of the collectives in execution order.

        A collective that combines partial results has the same tensor as its producer and its consumer.
        """
        state = self._state
        rows = [
            (x.type.value, x.along.value, state[x.producer].name, state[x.consumer].name, x.teams)
            for x in self._collectives
        ]
        return pd.DataFrame(rows, columns=["type", "along", "producer", "consumer", "teams"])

    def svg(self) -> str:
        """Return the picture as SVG text."""
        return shards_svg(self._found, self._collectives, [each.message for each in self.problems])

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        lines = []
        for tensor in self._state.live:
            lines += [each.sentence(self._state) for each in self._collectives if each.consumer == tensor.id]
            sharding, held = self._found[tensor.id], list(self.of(tensor.name).items())
            if sharding.axes:
                parts = [f"device {device} has {shard}" for device, shard in held[:4]] + ["…"] * bool(
                    held[4:]
                )
                lines.append(f"{tensor.name}: {', '.join(parts)}")
            elif sharding.mesh:
                lines.append(f"{tensor.name}: whole on {sharding.mesh}")
        return "\n".join([*lines, *(each.message for each in self.problems)])

    def _tensor(self, name: str) -> Tensor:
        tensor = self._state[find_tensor(self._state, getattr(name, "name", name))]
        if tensor not in self._state.live:
            message = f"{tensor.name} is on no device: no output needs it. Make it one with f.output."
            raise refusal(Kind.NOT_COMPUTED, message, tensors=[tensor.id])
        return tensor
