"""Circular buffers: the loops that each runs ahead along, and the iteration that a load works on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from workbench.analysis.circular_buffer import circular_axes
from workbench.arith.expr import Expr
from workbench.arith.prover import volume
from workbench.arith.simplify import simplify
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CircularBufferOptions, safe_pending
from workbench.ir.state import State
from workbench.lower.binding import dense_strides, offset
from workbench.lower.plan.loop_nest import LoopNest, LoopNode
from workbench.lower.plan.stage import Loop, Stage
from workbench.schedule.primitives.load_store import SingleBuffer, circular_buffer_faults

_WHOLE = ParallelType.VECTORIZE, ParallelType.BULK


@dataclass(frozen=True, slots=True)
class Pipeline:
    """The loops along which some loads run ahead. Iteration `k` of them all is held in slot `k % stages`.

    `nodes` leads from the outermost of those loops, which has the prologue before it, to the innermost.
    """

    nodes: tuple[LoopNode, ...]
    depth: int  # the number of loops outside them
    options: CircularBufferOptions

    @property
    def loops(self) -> list[Loop]:
        return [node.loop for node in self.nodes if not node.loop.parallel.is_launch]

    @property
    def iterations(self) -> int:
        return volume(loop.var for loop in self.loops)

    @property
    def iteration(self) -> Expr:
        """The number of the present iteration."""
        variables = [loop.var for loop in self.loops]
        return offset(variables, dense_strides([var.extent for var in variables]))

    @property
    def slot(self) -> Expr:
        return simplify(self.iteration % self.options.stages)


def pipeline_of(state: State, stage: Stage, nest: LoopNest) -> Pipeline | None:
    """That of a stage with a circular buffer. It refuses one that cannot run ahead.

    >>> f = wb.Fusion()
    >>> t = wb.set(f.input("x", (8, 4)), name="t")
    >>> y = f.output(wb.exp(t))
    >>> f.inline_most()
    >>> _ = t.circular_buffer(2).uninline(0)
    >>> f.check().problems[0].message
    't cannot have this circular buffer: it shares no loop with its consumers, ...'
    """
    tensor = stage.tensor
    if (options := tensor.circular_buffer) is None:
        return None
    if fault := next(circular_buffer_faults(state, tensor, options), None):
        raise Error(fault)
    if not (axes := {axis.id for axis in circular_axes(state, tensor, options)}):
        reason = (
            "every loop that it shares with its consumers is a block, thread or broadcast loop. Inline it "
            "into a serial loop"
        )
        raise cannot_buffer(stage, reason)
    path = nest.paths[stage]
    if not (depths := [depth for depth, node in enumerate(path) if not axes.isdisjoint(node.loop.axes)]):
        return None  # they have one iteration, and the nest leaves them out
    for producer in nest.producers(stage):
        if nest.shared_depth(producer, stage) > depths[0]:
            reason = f"its producer {producer.tensor.name} is computed inside the circular-buffered loop"
            raise cannot_buffer(stage, f"{reason}. Compute that producer further out", producer)
    for consumer in nest.consumers[stage]:
        if nest.shared_depth(stage, consumer) <= depths[-1]:
            reason = f"its consumer {consumer.tensor.name} is outside the circular-buffered loop"
            raise cannot_buffer(stage, f"{reason}. Inline it less deeply", consumer)
    if any(node.loop.parallel in _WHOLE for node in path[: depths[-1] + 1]):
        raise cannot_buffer(
            stage, "it is inlined into a loop that runs as a single instruction. Inline it less deeply"
        )
    if any(node.loop.is_serial and node.loop in stage.attach_loops for node in path[depths[-1] + 1 :]):
        reason = (
            "a slot holds one region, but the tensor computes several regions in each iteration of the "
            "circular-buffered loop"
        )
        raise cannot_buffer(stage, f"{reason}. Compute it outside the unrolled loop")
    return Pipeline(tuple(path[depths[0] : depths[-1] + 1]), depths[0], _in_whole_slots(stage, options))


def _slices(stage: Stage, options: CircularBufferOptions) -> int:
    """How many of nvFuser's slots one iteration fills, if `slice_position` is inside the inline position."""
    loops = stage.loops[stage.tensor.inline_position : options.slice_position or 0]
    return volume(loop.var for loop in loops if loop.is_serial)


def _in_whole_slots(stage: Stage, options: CircularBufferOptions) -> CircularBufferOptions:
    if (slices := _slices(stage, options)) == 1:
        return options
    stages = max(-(-options.stages // slices), 2)
    prefetch = min(-(-options.prefetch // slices), stages - 1)
    return replace(options, stages=stages, prefetch=prefetch, pending=safe_pending(prefetch))


def pipeline_notes(stage: Stage, pipeline: Pipeline) -> Iterator[str]:
    """Where the kernel departs from nvFuser's."""
    name, asked = stage.tensor.name, stage.tensor.circular_buffer
    if asked and asked.warp_specialized:
        shares = ", and registers are not reallocated between warps" if asked.registers else ""
        yield (
            f"{name} is warp-specialized on {asked.warp_specialized}, for which nvFuser adds 128 threads "
            "that only load. In the workbench's kernel, the computing threads also do the loads, using the "
            f"same slots{shares}."
        )
    if asked and (slices := _slices(stage, asked)) > 1:
        yield (
            f"Each iteration loads {slices} of the {asked.stages} stages of {name}, so the workbench's "
            f"kernel combines them into {pipeline.options.stages} larger slots."
        )


def cannot_buffer(stage: Stage, reason: str, *others: Stage) -> Error:
    tensor = stage.tensor
    message = f"{tensor.name} cannot have this circular buffer: {reason}."
    tensors = [tensor.id, *(other.tensor.id for other in others)]
    return refusal(Kind.ILLEGAL_CIRCULAR_BUFFER, message, tensors=tensors, fixes=[SingleBuffer(tensor.id)])
