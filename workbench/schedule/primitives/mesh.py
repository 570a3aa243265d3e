"""Placing a tensor on devices."""

from workbench.ids import TensorId
from workbench.ir.mesh import DeviceMesh
from workbench.ir.state import State
from workbench.ir.step import Step


class SetDeviceMesh(Step):
    """Keep a tensor on these devices. Each holds all of it, apart from its `DID` axes.

    With no devices, the tensor follows its neighbours again.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (8, 6))
    >>> y = f.output(wb.neg(x, name="y"))
    >>> _ = x.set_device_mesh([0, 1]).split(0, 2, inner=False).parallelize(0, "DIDx")
    >>> f.shards().of("y")
    {0: '[0:4, :]', 1: '[4:8, :]'}
    """

    kind = "set_device_mesh"
    tensor: TensorId
    devices: tuple[int, ...]
    shape: tuple[int, ...] | None = None  # by default, the mesh has one dimension

    @classmethod
    def of(cls, tensor: TensorId, mesh: DeviceMesh | None) -> "SetDeviceMesh":
        return cls(tensor, mesh.devices, mesh.shape if mesh.shape[1:] else None) if mesh else cls(tensor, ())

    @property
    def mesh(self) -> DeviceMesh | None:
        if not self.devices and not self.shape:
            return None
        return DeviceMesh(self.devices, self.shape or (len(self.devices),))

    def apply(self, state: State) -> State:
        return state.with_tensors(state[self.tensor].with_storage(mesh=self.mesh))
