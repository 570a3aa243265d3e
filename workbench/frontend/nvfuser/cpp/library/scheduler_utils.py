"""The helpers of nvFuser's schedulers that hand-written schedules borrow."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.frontend.interp.values import not_understood
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import function
from workbench.frontend.nvfuser.cpp.values import TheFusion
from workbench.ir.domain import ParallelType
from workbench.ir.op import OpKind
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.schedule.primitives.loops import MergeAxes, Reorder, SetMemory
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork


def _is_read_out_of_line(producer: Tensor, consumer: Tensor) -> bool:
    """Whether an element of the consumer needs the producer's at another position."""
    if consumer.op is None:
        return False
    is_indexed = any(load.tensor == producer.id and load.is_computed for load in consumer.op.loads)
    return is_indexed or consumer.op.kind in (OpKind.PAD, OpKind.SLICE)


@function("scheduler_utils::cacheInputs")
def cache_inputs(c: Context, fusion: TheFusion, unroll: bool) -> list[Any]:
    """Pairs of a cache and the number of its input. What is padded, sliced or indexed is read directly."""
    caches = []
    for number, given in enumerate(c.inputs.added if unroll else ()):
        if not isinstance(given, int) or not (tensor := c.state[given]).loop:
            continue
        direct = [_is_read_out_of_line(tensor, c.state[consumer]) for consumer in tensor.consumers]
        if any(direct) and not all(direct):
            raise not_understood(
                f"cacheInputs would cache {tensor.name} for only some of its uses, which is not modelled."
            )
        if not all(direct):
            caches.append([*c.take(CacheAfter(given)), number])
    return caches


@function("scheduler_utils::cacheAndForkOutputs")
def cache_outputs(c: Context, fusion: TheFusion, unroll: bool) -> list[Any]:
    caches = []
    for number in range(len(c.state.outputs)):
        output = TensorRef(c.state.outputs[number])
        if c[output].is_input:
            continue
        if c[output].consumers:
            [output] = c.take(CacheFork(output.id))
        if unroll:
            caches.append([*c.take(CacheBefore(output.id)), number])
    return caches


@function("scheduler_utils::clearMemorySpace")
def clear_memory(c: Context, fusion: TheFusion) -> None:
    for tensor in c.state.live:
        is_global = tensor.is_input or tensor.id in c.state.output_ids
        if not is_global and tensor.memory is not Memory.LOCAL:
            c.take(SetMemory(tensor.id, Memory.LOCAL))


@function("scheduler_utils::prepareForMemoryTypePromotion")
def prepare_promotion(c: Context, fusion: TheFusion) -> None:
    """Give what is padded, sliced or indexed a copy, whose memory can be promoted by itself."""
    state = c.state
    for producer in state.live:
        readers = tuple(id_ for id_ in producer.consumers if _is_read_out_of_line(producer, state[id_]))
        if readers and state.memory(producer) is not Memory.GLOBAL:
            c.take(CacheAfter(producer.id, (), None if readers == producer.consumers else readers))


@function("scheduler_utils::promoteProducerMemoryTypes")
def promote_memory(c: Context, fusion: TheFusion, input_caches: list[Any]) -> None:
    """Move what is padded, sliced or indexed to memory that the threads which read it can see."""
    if input_caches:
        raise not_understood(
            "promoteProducerMemoryTypes is modelled only when there are no input caches. "
            "Use setMemoryType instead."
        )
    state = c.state
    for producer in state.live:
        crossed = list(_crossed(state, producer))
        wanted = Memory.GLOBAL if any(parallel.is_block for parallel in crossed) else Memory.SHARED
        if crossed and state.memory(producer) not in (Memory.GLOBAL, wanted):
            c.take(SetMemory(producer.id, wanted))


def _crossed(state: State, producer: Tensor) -> Iterator[ParallelType]:
    """The blocks and threads across which such a read moves the producer's elements."""
    for consumer in (state[id_] for id_ in producer.consumers):
        if _is_read_out_of_line(producer, consumer):
            exact = id_graph(state, Mode.EXACT)
            readers = {(exact.group(axis.id), axis.parallel) for axis in consumer.domain(consumer.loop)}
            for axis in producer.domain(producer.loop[producer.inline_position :]):
                if axis.parallel.is_launch and (exact.group(axis.id), axis.parallel) not in readers:
                    yield axis.parallel


@function("scheduler_utils::mergeReduction", "scheduler_utils::mergeNonReduction")
def merge_kind(c: Context, tv: TensorRef, *, name: str) -> int:
    """Make the first loop of all reductions, or of all the others. Returns how many there were."""
    wanted = "Non" not in name
    places = [at for at, axis in enumerate(c[tv].domain(c[tv].loop)) if axis.is_reduction == wanted]
    for outer, inner in reversed(list(pairwise(places))):
        c.take(MergeAxes(tv.id, outer, inner))
    if places and places[0]:
        c.take(Reorder(tv.id, ((places[0], 0),)))
    return len(places)
