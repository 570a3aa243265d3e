"""nvFuser's tools for giving many tensors one loop domain across slices, pads and reshapes, as for RoPE."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

from workbench.analysis.dataflow import downstream, in_use, reachable, upstream
from workbench.analysis.id_model.congruence import grouped, scopes, uses_of
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.diagnostics import Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize, Transform
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.propagate import ScheduleLoopDomainsLike
from workbench.schedule.primitives.loops import SetLoops


class Direction(StrEnum):
    EITHER = "either"  # forward where that is possible, and else backward
    FORWARD = "forward"
    BACKWARD = "backward"


class ScheduleLoopDomainsBy(Composite):
    """Replay, in turn, the transform that makes each of `ids` on the loops of each tensor.

    Forward, its outputs replace loops that are exactly mapped to its inputs. Backward, it is undone.
    A tensor that has no such loops is left alone.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (10,)), name="t")
    >>> y = f.output(wb.slice(t, [2], [8], name="y"))
    >>> f.schedule_loop_domains_by([t], [y.axis(0)])
    >>> t
    t[iS4{6}]
    """

    kind = "schedule_loop_domains_by"
    tensors: tuple[TensorId, ...]
    ids: tuple[AxisId, ...]
    direction: Direction = Direction.EITHER

    def expand(self, state: State) -> Sequence[Step]:
        builder = ScheduleBuilder(state)
        for transform in dict.fromkeys(_definition(state, axis) for axis in self.ids):
            before = builder.state
            for tensor in (before[id_] for id_ in dict.fromkeys(self.tensors)):
                if step := self._replayed(before, tensor, transform, builder.state.next_axis):
                    builder.do(step)
        return builder.primitives

    def _replayed(self, state: State, tensor: Tensor, transform: Transform, first: AxisId) -> SetLoops | None:
        group = id_graph(state, Mode.EXACT).group
        loops = {group(axis): axis for axis in tensor.loop}
        for is_forward in (True, False):
            given = transform.inputs if is_forward else transform.outputs
            is_allowed = self.direction is not (Direction.BACKWARD if is_forward else Direction.FORWARD)
            if is_allowed and state.axes.keys() >= set(given) and loops.keys() >= set(map(group, given)):
                old = tuple(loops[group(axis)] for axis in given)
                return _stepped(state, DomainEditor(first, tensor), tensor, transform, old, is_forward)
        return None


def _definition(state: State, axis: AxisId) -> Transform:
    owner = state[state.owners[axis]] if axis in state.owners else None
    if owner is None or not (made := owner.definitions.get(axis)) or not made.inputs:
        name = f"{owner.axes[axis].name} of {owner.name}" if owner else "that axis"
        message = (
            f"No transform produces {name}. Name an axis that is the output of a split, merge, resize or "
            "swizzle."
        )
        raise refusal(Kind.CANNOT_REPLAY, message, tensors=[owner.id] if owner else [])
    return made


def _stepped(
    state: State,
    editor: DomainEditor,
    tensor: Tensor,
    model: Transform,
    old: tuple[AxisId, ...],
    is_forward: bool,
) -> SetLoops:
    """The step that takes the loops `old` through a transform like `model`, which the tensor may have."""
    alike = (each for each in tensor.transforms if each.signature == model.signature)
    like, twins = model.outputs if is_forward else model.inputs, tuple[tuple[AxisId, AxisId], ...]()
    group = id_graph(state, Mode.EXACT).group
    for own in alike:
        given, new = (own.inputs, own.outputs) if is_forward else (own.outputs, own.inputs)
        if given == old and list(map(group, new)) == list(map(group, like)):
            break
    else:
        inner = state.axes[model.inputs[-1]].extent
        new = editor.replay(model, old) if is_forward else editor.undo(model, old, inner)
        if isinstance(model, Resize) or not is_forward:  # inlining matches those only through the ID graphs
            twins = tuple(zip(new, like, strict=True))
    loop, at = [axis for axis in tensor.loop if axis not in old], min(map(tensor.loop.index, old))
    added = tuple(editor.transforms[len(tensor.transforms) :])
    return SetLoops(tensor.id, added, (*loop[:at], *new, *loop[at:]), twins)


class PropagateResizeToInputs(Composite):
    """Make all that a slice or a pad is computed from run over its resized axes.

    Nothing else may read the elements that a slice cuts off, or lowering refuses the schedule.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 64)), name="t")
    >>> half = f.output(wb.slice(t, [0, 32], [8, 64], name="half"))
    >>> _ = half.propagate_resize_to_inputs()
    >>> [axis.extent for axis in t.loop_domain]
    [8, 32]
    """

    kind = "propagate_resize_to_inputs"
    tensor: TensorId

    def expand(self, state: State) -> Sequence[Step]:
        tensor, builder = state[self.tensor], ScheduleBuilder(state)
        if tensor.op is None or tensor.op.kind not in (OpKind.SLICE, OpKind.PAD):
            message = (
                f"{tensor.name} is neither a slice nor a pad, so it has no resize. Choose the output of a "
                "slice or a pad."
            )
            raise refusal(Kind.CANNOT_REPLAY, message, tensors=[tensor.id])
        operand = tensor.producers[0]
        feeding = upstream(state, operand)
        before = tuple(each.id for each in state.order if each.id in feeding and not each.is_input)
        resized = tuple(axis for axis in tensor.logical if isinstance(tensor.definitions.get(axis), Resize))
        builder.do(ScheduleLoopDomainsLike(before, operand, update_only=True))
        builder.do(ScheduleLoopDomainsBy(before, resized, Direction.FORWARD))
        return builder.primitives


class CancelReshapes(Composite):
    """Undo, in the loops, each reshape that is computed from `tensor`, so that they follow its axes.

    A reshaped axis that is later sliced, padded or reduced stays. With `skip_innermost`, so does the last.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (4, 6))
    >>> y = f.output(wb.exp(wb.reshape(x, (24,)), name="y"))
    >>> _ = x.cancel_reshapes()
    >>> [axis.extent for axis in y.loop_domain]
    [4, 6]
    """

    kind = "cancel_reshapes"
    tensor: TensorId
    skip_innermost: bool = False

    def expand(self, state: State) -> Sequence[Step]:
        builder, later = ScheduleBuilder(state), downstream(state, state[self.tensor].id)
        for view in reversed(in_use(state)):
            if view.id in later - {self.tensor} and view.op and view.op.kind is OpKind.RESHAPE:
                readers = downstream(state, view.id)
                tensors = tuple(each.id for each in in_use(state) if each.id in readers)
                made = tuple(transform.outputs[0] for transform in self._cancellable(state, view))
                builder.do(ScheduleLoopDomainsBy(tensors, made, Direction.BACKWARD))
        return builder.primitives

    def _cancellable(self, state: State, view: Tensor) -> Iterator[Transform]:
        """The transforms of a reshape that no later op needs, last first."""
        group = id_graph(state, Mode.EXACT).group
        edges = grouped(scopes(state)[0].edges, group)
        uses, needed = (
            uses_of(edges),
            {edge.inputs[0] for edge in edges if isinstance(edge.transform, Resize)},
        )
        needed |= {group(x.id) for each in in_use(state) for x in each.axes.values() if x.is_reduction}

        def made_from(source: AxisId) -> list[AxisId]:
            return [output for edge in uses.get(source, ()) for output in edge.outputs]

        free = {axis for axis in view.logical if needed.isdisjoint(reachable([group(axis)], made_from))}
        kept = view.history(view.logical[-1:]) if self.skip_innermost else ()
        for transform in reversed(view.history(view.logical)):
            if transform not in kept and free.issuperset(transform.outputs):
                free.update(transform.inputs)
                yield transform
