"""Hold a sharded fusion to nvFuser's rules, and say how our kernels stand in for its devices.

>>> f = wb.Fusion()
>>> y = f.output(wb.neg(f.input("x", (8,)), name="y")).set_device_mesh([0, 1]).parallelize(0, "DIDx")
>>> f.kernel().problems[0].message
'Axis 0 of y cannot be DIDx: it has 8 iterations, and its mesh has 2 devices along DIDx. ...'
"""

from collections.abc import Iterator, Sequence

from workbench.analysis.collectives import Collective, CollectiveType, collectives
from workbench.analysis.sharding import Shardings, device_axes, is_distributed, splits_to
from workbench.diagnostics import Diagnostic, Kind, listed, plural
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.mesh import MOST_DEVICES
from workbench.ir.state import State
from workbench.ir.step import Step, working
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.primitives.mesh import SetDeviceMesh

_SIMULATED = (
    "All devices are simulated on one device: each DID axis is a loop over the devices, and each tensor is "
    "stored whole, so a collective is an ordinary read or reduction. See f.shards()."
)
_WITHIN_A_MESH = CollectiveType.ALL_TO_ALL, CollectiveType.REDUCE_SCATTER


def sharding_findings(state: State, binding: Binding) -> tuple[list[Diagnostic], list[str]]:
    """The problems, and the notes."""
    if not is_distributed(state):
        return [], []
    shardings = Shardings(state, binding.sizes)
    if problems := axis_problems(shardings):
        return problems, [_SIMULATED]
    needed = collectives(shardings)
    return list(collective_problems(state, needed)), [_SIMULATED, *(each.sentence(state) for each in needed)]


def axis_problems(shardings: Shardings) -> list[Diagnostic]:
    """The `DID` axes that give no device a definite shard."""
    state, problems = shardings.state, []
    for tensor in state.live:
        for axis in device_axes(tensor):
            if reason := _obstacle(shardings, tensor, axis):
                position = tensor.loop.index(axis.id)
                fixes: list[Step] = [Parallelize(tensor.id, position, ParallelType.SERIAL)]
                if not shardings[tensor.id].mesh and 0 < shardings.extent(axis.id) <= MOST_DEVICES:
                    fixes.insert(0, SetDeviceMesh(tensor.id, tuple(range(shardings.extent(axis.id)))))
                message = f"Axis {position} of {tensor.name} cannot be {axis.parallel}: {reason}."
                offered = tuple(working(state, fixes))
                problems.append(
                    Diagnostic(Kind.ILLEGAL_SHARDING, message, (tensor.id,), (axis.id,), fixes=offered)
                )
    return problems


def _obstacle(shardings: Shardings, tensor: Tensor, axis: IterDomain) -> str | None:
    mesh, parallel, extent = shardings[tensor.id].mesh, axis.parallel, shardings.extent(axis.id)
    if mesh is None:
        return "neither it nor a neighbouring tensor has a device mesh. Use set_device_mesh"
    if (count := mesh.size(parallel)) is None:
        return f"its mesh, {mesh}, has only {listed(mesh.types[::-1])}. Give the mesh another dimension"
    first = next(x for x in device_axes(tensor) if (x.parallel, x.kind) == (parallel, axis.kind))
    if first.id != axis.id:
        return (
            f"axis {tensor.loop.index(first.id)} is {parallel} too. Shard one axis along each mesh dimension"
        )
    if (splits := splits_to(tensor, axis.id)) is None:
        return "it is not a logical axis, nor split from one. Shard the axis before merging or resizing it"
    if extent != count:
        return (
            f"it has {plural(extent, 'iteration')}, and its mesh has {plural(count, 'device')} along "
            f"{parallel}. Split it with the factor {count} and inner=False, and shard the outer axis"
        )
    if uneven := next((split for split in splits if not shardings.divides(split)), None):
        whole, factor = (shardings.extent(x) for x in (uneven.source, uneven.outputs[uneven.factor_is_inner]))
        return f"{factor} does not divide {whole}, so the shards would differ in size. Pad the tensor first"
    return None


def collective_problems(state: State, needed: Sequence[Collective]) -> Iterator[Diagnostic]:
    """The collectives that nvFuser cannot make. It makes at most one for each read."""
    firsts: dict[tuple[int, int], Collective] = {}
    for each in needed:
        producer, consumer = state[each.producer], state[each.consumer]
        read = consumer.producers[0] if each.producer == each.consumer else each.producer
        first = firsts.setdefault((read, each.consumer), each)
        if consumer.siblings:
            reason = "its op has several results. Reshard a copy of the operand first"
        elif first.along is not each.along:
            reason = (
                f"it also needs {first.type} along {first.along}, and one op changes the sharding along one "
                "mesh dimension at most. Put a copy in between, with cache_before"
            )
        elif each.type in _WITHIN_A_MESH and each.senders != each.receivers:
            reason = (
                f"that collective works within one mesh, but {each.senders} is not {each.receivers}. Add a "
                "copy with wb.set that moves the data between the meshes"
            )
        else:
            continue
        message = (
            f"nvFuser cannot generate the {each.type} along {each.along} that {consumer.name} needs: "
            f"{reason}."
        )
        yield Diagnostic(Kind.ILLEGAL_SHARDING, message, tuple(dict.fromkeys((consumer.id, producer.id))))
