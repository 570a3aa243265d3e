"""The schedule of each stage as directives on named loops, which Halide and TVM both have in some form."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from workbench.analysis.dataflow import reachable, readers
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.sharding import device_axes
from workbench.arith.expr import find
from workbench.diagnostics import listed
from workbench.export.staged.pipeline import Pipeline, Stage, loop_variables
from workbench.ids import AxisId, TensorId
from workbench.ir import transforms
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.op import Load
from workbench.ir.tensor import AttachPoint, Memory, Tensor

_LONGEST_NAME = 24
_PLAIN_TYPES = (ParallelType.SERIAL, ParallelType.VECTORIZE, ParallelType.UNROLL)
# What neither compiler has on a CPU or through its schedule, as the aspect of a tensor and its description.
_LACKED: dict[str, Callable[[Tensor], object]] = {
    "it has no circular buffers of this kind": lambda tensor: tensor.circular_buffer,
    "its schedules cannot choose a copy instruction": lambda tensor: (
        tensor.op_type is not LoadStoreOpType.SET
    ),
    "it has no device meshes": lambda tensor: tensor.mesh,
    "it cannot shard a tensor across devices": lambda tensor: any(device_axes(tensor)),
    "it has no tensor memory": lambda tensor: tensor.memory is Memory.TENSOR,
    "it cannot share loops with only one of a tensor's consumers": lambda t: (
        t.compute_with_position > t.inline_position
    ),
}


@dataclass(frozen=True, slots=True)
class Split:
    step: int
    loop: str
    outer: str
    inner: str
    factor: int
    pieces: int | None  # if the number of pieces was fixed, and `factor` only follows from the whole extent
    tail: transforms.Tail
    divides: bool  # whatever region of the stage is computed


@dataclass(frozen=True, slots=True)
class Fuse:
    step: int
    outer: str
    inner: str
    fused: str


@dataclass(frozen=True, slots=True)
class Reorder:
    step: int
    order: tuple[str, ...]  # all the loops, outermost first


@dataclass(frozen=True, slots=True)
class Mark:
    step: int
    loop: str
    parallel: ParallelType


Directive = Split | Fuse | Reorder | Mark


@dataclass(frozen=True, slots=True)
class Level:
    """The inside of one loop of another stage."""

    step: int
    host: Stage
    loop: str


@dataclass
class Nest:
    """`first` has the loops before any directive: the array's axes, and then the reductions."""

    first: list[str]
    order: list[str]
    names: dict[AxisId, str] = field(default_factory=dict)
    directives: list[Directive] = field(default_factory=list)

    def reorder(self, step: int, order: list[str]) -> None:
        if order != self.order:
            self.directives.append(Reorder(step, tuple(order)))
            self.order = order


class Schedule:
    """Raises the refusal of the first step that it finds and that neither compiler can express.

    If it `is_for_cpu`, loops over threads are serial, and shared memory is local.
    """

    def __init__(self, pipeline: Pipeline, is_for_cpu: bool) -> None:
        self._is_for_cpu = is_for_cpu
        self.pipeline, self.state, self.origins = pipeline, pipeline.state, pipeline.origins
        self.stages = [stage for stage in pipeline.stages if stage.inlined_by is None]
        self.with_loops = {
            id_: s for s in self.stages if s.tensor for id_ in (s.tensor.id, *s.tensor.siblings)
        }
        self._require_plain_buffers()
        self.nests = {stage: self._nest(stage) for stage in self.stages}
        self.computed = {stage: level for stage in self.stages if (level := self._placement(stage))}
        marks = [each for nest in self.nests.values() for each in nest.directives if isinstance(each, Mark)]
        self.has_threads = any(mark.parallel.is_thread for mark in marks)

    def level(self, step: int, point: AttachPoint) -> Level:
        host = self.with_loops[point.consumer]
        return Level(step, host, self.nests[host].names[self.state[point.consumer].loop[point.position - 1]])

    def memory(self, stage: Stage) -> tuple[int, Memory] | None:
        """The memory that was chosen for an intermediate, or shared memory where its threads need that."""
        tensor = stage.placed_as
        if tensor is None or tensor.id in self.state.output_ids:
            return None
        memory = tensor.storage.memory or self.state.memory(tensor)
        memory = Memory.LOCAL if self._is_for_cpu and memory is Memory.SHARED else memory
        if tensor.is_memory_chosen or (self.has_threads and stage in self.computed):
            return self.origins.of(tensor.id, lambda each: each.storage.memory), memory
        return None

    def _require_plain_buffers(self) -> None:
        for group in self.state.reduction_groups:
            names = listed([self.state[id_].name for id_ in group])
            self.pipeline.notes.append(
                f"{self.origins.title} cannot group reductions, so {names} each have their own loop nest."
            )
        for tensor in self.state.live:
            for reason, aspect in _LACKED.items():
                if aspect(tensor):
                    raise self.origins.lacking(self.origins.of(tensor.id, aspect), reason)
            if tensor.provenance.specialized_for:
                self.pipeline.notes.append(
                    f"{tensor.name} has only the schedule of the specialization that was pasted."
                )
            if not has_own_layout(tensor):
                continue
            step = self.origins.of(tensor.id, lambda each: each.allocation)
            if tensor.id in self.state.output_ids or (tensor.is_input and step != self.origins.of(tensor.id)):
                message = "the exported script supports only row-major inputs and outputs"
                raise self.origins.lacking(step, message)
            if tensor.is_input:
                self.pipeline.notes.append(f"{tensor.name} is passed as a row-major array.")

    def _nest(self, stage: Stage) -> Nest:
        if (tensor := stage.tensor) is None:
            return Nest([x.name for x in stage.indices], [x.name for x in stage.indices])
        variables = loop_variables(tensor, self.pipeline)
        names = {axis: variables[axis].name for axis in tensor.domains.looped(variables)}
        nest = Nest([*names.values()], [*names.values()], names)
        moved = self.origins.of(tensor.id, lambda each: each.loop)
        undone, done = tensor.domains.route(tensor.loop)
        if undone:
            raise self.origins.lacking(moved, f"the loops of {tensor.name} are not derived from its own axes")
        for transform in done:
            self._follow(nest, tensor, transform)
        own = [nest.names[axis] for axis in tensor.loop[tensor.inline_position :]]
        nest.reorder(moved, [*(name for name in nest.order if name not in own), *own])
        nest.directives += self._marks(nest, tensor)
        return nest

    def _follow(self, nest: Nest, tensor: Tensor, transform: transforms.Transform) -> None:
        """An inlined tensor gets directives for its inner loops alone. Its region stands for the others."""
        step = self.origins.of(tensor.id, lambda each: transform in each.transforms)
        if not isinstance(transform, transforms.Split | transforms.Merge):
            raise self.origins.lacking(step, "its loops can only be split, fused and reordered")
        sharing = [_sharing(tensor, axis) for axis in transform.outputs]
        if isinstance(transform, transforms.Split) and sharing[0] == {True}:
            nest.names[transform.inner] = nest.names[transform.outer] = nest.names[transform.source]
        elif sharing[-1] == {True} and isinstance(transform, transforms.Merge):
            nest.names[transform.merged] = nest.names[transform.inner]
        elif True in sharing[-1]:
            reason = (
                f"the region of {tensor.name} that is computed inside the shared loops is not rectangular"
            )
            raise self.origins.lacking(self.origins.of(tensor.id, lambda each: each.location), reason)
        elif isinstance(transform, transforms.Split):
            self._split(nest, step, tensor, transform)
        else:
            outer, inner = nest.names[transform.outer], nest.names[transform.inner]
            order = [name for name in nest.order if name != inner]
            order.insert(order.index(outer) + 1, inner)
            nest.reorder(step, order)
            fused = nest.names[transform.merged] = _loop_name(nest, f"{outer}_{inner}")
            nest.order = [fused if name == outer else name for name in order if name != inner]
            nest.directives.append(Fuse(step, outer, inner, fused))

    def _split(self, nest: Nest, step: int, tensor: Tensor, split: transforms.Split) -> None:
        loop = nest.names[split.source]
        outer = nest.names[split.outer] = _loop_name(nest, f"{loop}_o")
        inner = nest.names[split.inner] = _loop_name(nest, f"{loop}_i")
        whole, pieces, factor = (
            self.pipeline.size(tensor.axes[x].extent) for x in (split.source, *split.outputs)
        )
        fixed = None if split.factor_is_inner or tensor.is_inlined else pieces
        divides = pieces * factor == whole and tensor.placement is None
        nest.directives.append(Split(step, loop, outer, inner, factor, fixed, split.tail, divides))
        nest.order = [new for name in nest.order for new in ((outer, inner) if name == loop else (name,))]

    def _marks(self, nest: Nest, tensor: Tensor) -> Iterator[Mark]:
        for axis in tensor.loop[tensor.inline_position :]:
            owner = self._marked_owner(axis)
            parallel = owner[0].axes[owner[1]].parallel
            if parallel.is_thread and self._is_for_cpu:
                self.pipeline.notes.append(
                    "The target is a CPU, so the loops that were bound to threads are serial."
                )
            elif parallel is not ParallelType.SERIAL:
                yield self._mark(nest.names[axis], parallel, *owner)

    def _mark(self, loop: str, parallel: ParallelType, tensor: Tensor, axis: AxisId) -> Mark:
        step = self.origins.of(tensor.id, lambda each: axis in each.axes and each.axes[axis].parallel)
        if not (parallel.is_launch or parallel in _PLAIN_TYPES):
            raise self.origins.lacking(step, f"it has no equivalent of the parallel type {parallel}")
        return Mark(step, loop, parallel)

    def _marked_owner(self, axis: AxisId) -> tuple[Tensor, AxisId]:
        """A loop that inlined tensors share is parallel if any of their axes is."""
        axes = [axis]
        if any(tensor.is_inlined for tensor in self.state.live):
            graph = id_graph(self.state, Mode.LOOP)
            axes += graph.members(graph.group(axis))
        marked = next((x for x in axes if self.state.axes[x].parallel is not ParallelType.SERIAL), axis)
        return self.state[self.state.owners[marked]], marked

    def _placement(self, stage: Stage) -> Level | None:
        if (tensor := stage.placed_as) is None or not (tensor.placement or tensor.is_inlined):
            return None
        step = self.origins.of(tensor.id, lambda each: each.location)
        if tensor.id in self.state.output_ids:
            raise self.origins.lacking(step, f"the output {tensor.name} must be computed at root")
        level = self.level(step, tensor.placement or self._shared_point(step, tensor))
        if not self._read_outside_loops(level.host).isdisjoint(stage.results):
            reason = f"{tensor.name} is computed inside a reduction's loops, but is also read outside them"
            raise self.origins.lacking(step, reason)
        return level

    def _shared_point(self, step: int, tensor: Tensor) -> AttachPoint:
        """Where an inlined tensor is computed: in the consumer that runs the last loop that it shares."""
        graph, last = id_graph(self.state, Mode.LOOP), tensor.loop[tensor.inline_position - 1]
        users = reachable([tensor.id], lambda id_: readers(self.state, self.state[id_]))
        points = {
            self.with_loops[user.id]: AttachPoint(user.id, position)
            for user in map(self.state.__getitem__, users)
            for position, axis in enumerate(user.loop, 1)
            if position > user.inline_position and graph.mapped(axis, last)
        }
        if len(points) != 1:
            raise self.origins.lacking(step, f"{tensor.name} can be computed in the loops of only one stage")
        return next(iter(points.values()))

    def _read_outside_loops(self, host: Stage) -> set[TensorId]:
        """What the start of a reduction or its epilogue needs. Those have plain loops of their own."""
        formulas = {id_: (*s.values, *s.before_loops) for s in self.pipeline.stages for id_ in s.results}
        epilogues = (s for s in self.stages if s.placed_as is host.placed_as and s.tensor is None)
        outside = find(Load, *host.before_loops, *(stage.values[0] for stage in epilogues))
        first = [load.tensor for load in outside if load.tensor not in host.results]
        return set(reachable(first, lambda id_: (x.tensor for x in find(Load, *formulas.get(id_, ())))))


def has_own_layout(tensor: Tensor) -> bool:
    """Whether its elements lie otherwise than in a row-major array."""
    stored = [axis for axis in tensor.visible if not tensor.axes[axis].is_broadcast]
    return tensor.domains.is_allocation_transformed or stored != [x for x in tensor.in_memory if x in stored]


def _sharing(tensor: Tensor, axis: AxisId) -> set[bool]:
    """For each loop that is made from the axis, whether the tensor shares it with its consumers."""
    made = {axis}
    for transform in tensor.history(tensor.loop):
        if not made.isdisjoint(transform.inputs):
            made.update(transform.outputs)
    return {place < tensor.inline_position for place, loop in enumerate(tensor.loop) if loop in made}


def _loop_name(nest: Nest, wanted: str) -> str:
    """It starts as its source's name does, which tells a reduction loop from the others."""
    is_fit = len(wanted) <= _LONGEST_NAME and wanted not in nest.names.values()
    return wanted if is_fit else f"{wanted.partition('_')[0]}_{len(nest.names)}"
