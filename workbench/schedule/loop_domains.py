"""Giving tensors a reference's loops straight from the ID graph, with no path of ops in between."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.analysis.graphs import IdGraph, Mode, id_graph
from workbench.analysis.matching import Match, Side, ancestry
from workbench.ir.axes import AxisId, Resize, Transform
from workbench.ir.diagnostics import Error, refusal
from workbench.ir.editing import DomainEditor
from workbench.ir.ops import TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Recorder, Step
from workbench.ir.tensors import Tensor
from workbench.schedule.arguments import variable
from workbench.schedule.loops import SetLoops
from workbench.schedule.spelling import options, tensor_list


@dataclass(frozen=True, slots=True)
class ScheduleLoopDomainsLike(Composite):
    """Each tensor's loops start with those before `position` in the reference, made from its own axes.

    A broadcast stays a broadcast, and a loop for which a tensor has no axis is left out.
    """

    kind = "schedule_loop_domains_like"
    tensors: tuple[TensorId, ...]
    reference: TensorId
    position: int = -1

    def expand(self, state: State) -> list[Step]:
        reference, recorder = state[self.reference], Recorder(state)
        wanted = reference.loop[: reference.loop_boundary(self.position)]
        routes = _Routes(state, id_graph(state, Mode.BROADCAST), wanted)
        for tensor in (state[id_] for id_ in dict.fromkeys(self.tensors)):
            if not tensor.is_input and tensor.id != reference.id:
                step = _Builder(routes, reference, tensor, recorder.state.next_axis).loops(wanted)
                if step.loop != tensor.loop:
                    recorder.do(step)
        return recorder.steps

    def summary(self, state: State) -> str:
        given = [variable(state, self.reference), *options(position=(self.position, -1))]
        return f"f.schedule_loop_domains_like({tensor_list(state, self.tensors)}, {', '.join(given)})"


class _Routes:
    """Every transform in the fusion that leads to the wanted loops, earliest first."""

    def __init__(self, state: State, graph: IdGraph, wanted: tuple[AxisId, ...]) -> None:
        self.group = graph.group
        self.views = [transform for tensor in state.order for transform in tensor.history(tensor.logical)]
        needed = set(map(graph.group, wanted))
        found: dict[Transform, None] = {}
        for tensor in reversed(state.order):
            own = tensor.transforms if wanted and wanted[0] in tensor.axes else tensor.history(tensor.logical)
            for transform in reversed(own):
                if not needed.isdisjoint(map(graph.group, transform.outputs)):
                    needed.update(map(graph.group, transform.inputs))
                    found[transform] = None
        self.transforms: list[Transform] = list(reversed(found))

    def behind(self, axes: tuple[AxisId, ...]) -> set[int]:
        """The groups from which reshapes, pads and slices have made these axes."""
        own = set(map(self.group, axes))
        found = set(own)
        for transform in reversed(self.views):
            if not found.isdisjoint(map(self.group, transform.outputs)):
                found.update(map(self.group, transform.inputs))
        return found - own


class _Builder:
    def __init__(self, routes: _Routes, reference: Tensor, tensor: Tensor, next_axis: AxisId) -> None:
        self.routes, self.reference, self.tensor = routes, reference, tensor
        self.editor = DomainEditor(next_axis, tensor)
        self.ends = {routes.group(axis): axis for axis in tensor.logical}

    def loops(self, wanted: tuple[AxisId, ...]) -> SetLoops:
        tensor, group = self.tensor, self.routes.group
        for transform in self.routes.transforms:
            self._follow(transform)
        outer = [self.ends[group(axis)] for axis in wanted if group(axis) in self.ends]
        unmet = [axis for axis in wanted if group(axis) not in self.ends]
        sources = ancestry(self.reference, unmet, since=self.reference.logical)
        if not self.routes.behind(tensor.logical).isdisjoint(map(group, sources)):
            raise self._refusal("that would undo a reshape, pad or slice")
        side, free = Side(tensor), [axis for axis in self.ends.values() if axis not in outer]
        rest = Match(side, side, tensor.loop, [(axis, axis) for axis in free]).ends
        inner = dict.fromkeys(axis for axis in (*tensor.loop, *rest) if axis in rest)
        return SetLoops(tensor.id, tuple(self.editor.transforms[len(tensor.transforms) :]), (*outer, *inner))

    def _follow(self, transform: Transform) -> None:
        groups = [self.routes.group(axis) for axis in transform.inputs]
        inputs = tuple(self.ends.pop(group) for group in groups if group in self.ends)
        if not inputs:
            return
        if isinstance(transform, Resize):
            raise self._refusal("that would run it over a padded or sliced axis")
        if len({self.editor.axes[axis].is_reduction for axis in inputs}) > 1:
            raise self._refusal("that would merge a reduction with an axis that is not one")
        # A merge with an axis that the tensor lacks is forwarded, as propagation does it.
        made = inputs if len(inputs) < len(groups) else self._made(transform, inputs)
        self.ends.update(zip(map(self.routes.group, transform.outputs), made, strict=True))

    def _made(self, transform: Transform, inputs: tuple[AxisId, ...]) -> tuple[AxisId, ...]:
        for own in self.tensor.transforms:
            if (own.signature, own.inputs) == (transform.signature, inputs):
                return own.outputs
        return self.editor.replay(transform, inputs)

    def _refusal(self, reason: str) -> Error:
        message = (
            f"Cannot give {self.tensor.name} the loops of {self.reference.name}: {reason}. Loops here are "
            "splits and merges of a tensor's logical axes. Leave it out, or choose a later reference."
        )
        return refusal("cannot-replay", message, tensors=[self.tensor.id, self.reference.id])
