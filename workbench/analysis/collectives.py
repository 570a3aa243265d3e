"""Where data must move between devices, and with which collective, under nvFuser's names.

>>> f = wb.Fusion()
>>> x = f.input("x", (2, 6))
>>> y = f.output(wb.sum(x, 0, name="y"))
>>> _ = x.set_device_mesh([0, 1]).parallelize(0, "DIDx")
>>> [found] = collectives(Shardings(f._state, {}))
>>> found.sentence(f._state)
'Allreduce along DIDx for y: each device reduces its own shard, and every device receives ...'
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from workbench.analysis.dataflow import in_use
from workbench.analysis.sharding import ShardedAxis, Shardings, is_distributed
from workbench.analysis.sizes import example_sizes
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.mesh import DEVICE_TYPES, DeviceMesh
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor


class CollectiveType(StrEnum):
    BROADCAST = "Broadcast"
    SCATTER = "Scatter"
    GATHER = "Gather"
    ALLGATHER = "Allgather"
    SEND_RECV = "SendRecv"
    ALL_TO_ALL = "AllToAll"
    REDUCE = "Reduce"
    ALLREDUCE = "Allreduce"
    REDUCE_SCATTER = "ReduceScatter"


_PARTIAL = "each device reduces its own shard"
_REASONS = {
    CollectiveType.BROADCAST: "{consumer} is on other devices, so one device sends all of {producer} to them",
    CollectiveType.SCATTER: (
        "{consumer} is sharded and {producer} is not, so one device sends a shard to each device"
    ),
    CollectiveType.GATHER: "{producer} is sharded, and the devices of {consumer} need all of it",
    CollectiveType.ALLGATHER: "{producer} is sharded, and each device needs all of it",
    CollectiveType.SEND_RECV: (
        "both are sharded the same way on different devices, so each shard is sent to one other device"
    ),
    CollectiveType.ALL_TO_ALL: (
        "the two are sharded differently, so each device sends a piece to every other device"
    ),
    CollectiveType.REDUCE: f"{_PARTIAL}, and the combined result goes to the devices of {{consumer}}",
    CollectiveType.ALLREDUCE: f"{_PARTIAL}, and every device receives the combined result",
    CollectiveType.REDUCE_SCATTER: f"{_PARTIAL}, and receives one shard of the combined result",
}


@dataclass(frozen=True, slots=True)
class Collective:
    """It moves `producer` for `consumer`. If they are one tensor, it combines that one's partial results."""

    type: CollectiveType
    along: ParallelType
    producer: TensorId
    consumer: TensorId
    senders: DeviceMesh
    receivers: DeviceMesh

    @property
    def teams(self) -> list[tuple[int, ...]]:
        """The sets of devices that take part together."""
        if self.senders == self.receivers:
            return self.senders.teams(self.along)
        return [tuple(dict.fromkeys((*self.senders.devices, *self.receivers.devices)))]

    def sentence(self, state: State) -> str:
        producer, consumer = state[self.producer].name, state[self.consumer].name
        where = f"for {consumer}" if producer == consumer else f"from {producer} to {consumer}"
        moved = "the combined result" if self.producer == self.consumer else producer
        reason = _REASONS[self.type].format(producer=moved, consumer=consumer)
        return f"{self.type} along {self.along} {where}: {reason}."


def collectives(shardings: Shardings) -> list[Collective]:
    """In the order of the ops that need them."""
    ops = (x for x in in_use(shardings.state) if x.op and x.id == x.op.outputs[0])
    return [
        found for tensor in ops for parallel in DEVICE_TYPES for found in _for_op(shardings, tensor, parallel)
    ]


@per_state
def example_collectives(state: State) -> Mapping[TensorId, list[Collective]]:
    """Those that each tensor needs at the example sizes."""
    found: dict[TensorId, list[Collective]] = {}
    for each in collectives(Shardings(state, example_sizes(state))) if is_distributed(state) else ():
        found.setdefault(each.consumer, []).append(each)
    return found


def _for_op(shardings: Shardings, tensor: Tensor, parallel: ParallelType) -> Iterator[Collective]:
    """Each operand is brought to where the op runs. A reduction over devices then combines its results."""
    own = shardings[tensor.id]
    if own.mesh is None:
        return
    terms, result = _sharded_terms(shardings, tensor, parallel), own.axes.get(parallel)
    mesh, work = terms or (own.mesh, result)
    for producer in tensor.producers:
        senders = shardings[producer].mesh
        if senders and (type_ := _move(shardings, shardings.state[producer], tensor, parallel, mesh, work)):
            yield Collective(type_, parallel, producer, tensor.id, senders, mesh)
    if not terms:
        return
    types = [CollectiveType.ALLREDUCE]
    is_at_once = parallel in own.reduced or _is_only_reduced_across(shardings, tensor, terms[1])
    if result:
        types = [CollectiveType.REDUCE_SCATTER] if is_at_once else [*types, CollectiveType.SCATTER]
    elif mesh != own.mesh:
        types = [CollectiveType.REDUCE] if is_at_once else [*types, CollectiveType.BROADCAST]
    for type_ in types:
        receivers = mesh if type_ is CollectiveType.ALLREDUCE else own.mesh
        yield Collective(type_, parallel, tensor.id, tensor.id, mesh, receivers)


def _is_only_reduced_across(shardings: Shardings, tensor: Tensor, terms: ShardedAxis) -> bool:
    """Otherwise nvFuser first finishes the reduction where its operand is, unless its own axis is `DID`."""
    return len(tensor.logical) == len(tensor.visible) + 1 and shardings.extent(terms.axis) == terms.count


def _sharded_terms(
    shardings: Shardings, tensor: Tensor, parallel: ParallelType
) -> tuple[DeviceMesh, ShardedAxis] | None:
    """The devices among which a reduction's terms are divided, and how, if they are."""
    own, state = shardings[tensor.id], shardings.state
    chosen = own.reduced.get(parallel)
    if not chosen and parallel in own.axes and len(tensor.producers) > 1:
        return None  # as in a matmul that gathers one operand, to compute its own rows whole
    for producer in tensor.producers:
        theirs = shardings[producer]
        sharded = theirs.axes.get(parallel)
        sharded = sharded and shardings.to_consumer(sharded, state[producer], tensor)
        if theirs.mesh and sharded and state.axes[sharded.axis].is_reduction and chosen in (None, sharded):
            return theirs.mesh, sharded
    return (own.mesh, chosen) if own.mesh and chosen else None


def _move(
    shardings: Shardings,
    producer: Tensor,
    consumer: Tensor,
    parallel: ParallelType,
    mesh: DeviceMesh,
    work: ShardedAxis | None,
) -> CollectiveType | None:
    """What brings an operand to an op that runs on `mesh`, divided as `work` says."""
    theirs = shardings[producer.id]
    held, needed = theirs.axes.get(parallel), work and shardings.to_producer(work, producer, consumer)
    is_same_mesh = theirs.mesh == mesh
    if held and needed:
        if held != needed and not held.count == needed.count == 1:
            return CollectiveType.ALL_TO_ALL
        return None if is_same_mesh else CollectiveType.SEND_RECV
    if held:
        return CollectiveType.ALLGATHER if is_same_mesh else CollectiveType.GATHER
    if needed:
        return CollectiveType.SCATTER
    has_dimension = any(each and each.size(parallel) for each in (theirs.mesh, mesh))
    return CollectiveType.BROADCAST if has_dimension and not is_same_mesh else None
