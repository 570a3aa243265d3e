"""The loop domain that makes one tensor's outer loops like a neighbour's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.analysis.inlining.best_effort_replay import (
    Match,
    Pairing,
    Side,
    ancestry,
    descendants,
    recipes,
)
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import AxisId
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Resize, Transform


class Replay(NamedTuple):
    """The transforms to add, the new loop domain, and how many of its axes follow the model."""

    transforms: tuple[Transform, ...]
    loop: tuple[AxisId, ...]
    position: int


def replay_producer(pair: Pairing, position: int, next_axis: AxisId) -> Replay:
    """Give the producer the first `position` loops of the consumer."""
    model, tensor = pair.consumer, pair.producer
    wanted = model.loop[:position]
    lacking = set(model.root) - {c for _, c in pair.pairs}
    replayer = _Replayer(model, tensor, next_axis, pair.following_consumer(wanted))
    return replayer.run(wanted, lacking, tensor.logical)


def replay_consumer(pair: Pairing, position: int, next_axis: AxisId) -> Replay:
    """Give the consumer the first `position` loops of the producer, less its reductions."""
    model, tensor = pair.producer, pair.consumer
    wanted = [axis for axis in model.loop[:position] if not model.axes[axis].is_reduction]
    lacking = set(model.logical) - {p for p, _ in pair.pairs}
    replayer = _Replayer(model, tensor, next_axis, pair.following_producer(wanted))
    return replayer.run(wanted, lacking, tensor.root)


def replay_sibling(model: Tensor, tensor: Tensor, next_axis: AxisId) -> Replay:
    """Give a tensor all the loops of another with a root of the same form."""
    editor = DomainEditor(next_axis, tensor)
    ours, theirs = {recipe: axis for axis, recipe in recipes(tensor).items()}, recipes(model)
    for transform in model.history(model.loop):
        if theirs[transform.outputs[0]] not in ours:
            made = editor.replay(transform, tuple(ours[theirs[axis]] for axis in transform.inputs))
            ours.update(zip((theirs[axis] for axis in transform.outputs), made, strict=True))
    loop = tuple(ours[theirs[axis]] for axis in model.loop)
    return Replay(tuple(editor.transforms[len(tensor.transforms) :]), loop, len(loop))


def clash_message(model: Tensor, tensor: Tensor, axis: AxisId) -> str:
    op = tensor.op.name if tensor.op else "input"
    return (
        f"{tensor.name} ({op}) must transform {tensor.axes[axis].name} in its own way to get its logical "
        f"domain, and the loops of {model.name} do something else with that axis"
    )


class _Replayer:
    def __init__(self, model: Tensor, tensor: Tensor, next_axis: AxisId, match: Match) -> None:
        self.model, self.tensor, self.match = model, tensor, match
        self.editor = DomainEditor(next_axis, tensor)
        self.copies = {ours: theirs for ours, theirs in match.pairs.items() if theirs in match.ends}
        self.ends = dict.fromkeys(self.copies.values())

    def run(self, wanted: Sequence[AxisId], lacking: set[AxisId], start: Sequence[AxisId]) -> Replay:
        self._require_no_clash(self.match)
        for transform in self.model.history(wanted):
            self._copy(transform)
        excused = descendants(self.model, lacking)
        if lost := [axis for axis in wanted if axis not in self.copies and axis not in excused]:
            name = self.model.axes[lost[0]].name
            raise self._refusal(f"its axes give nothing that corresponds to {name}")
        outer = [self.copies[axis] for axis in wanted if axis in self.copies]
        rest = self._rest(outer, start)
        # Loops that the model has too come first, then those that the tensor had, then the odd ends.
        preferred = [*(self.copies.get(axis) for axis in self.model.loop), *self.tensor.loop, *rest]
        inner = dict.fromkeys(axis for axis in preferred if axis is not None and axis in rest)
        added = tuple(self.editor.transforms[len(self.tensor.transforms) :])
        return Replay(added, (*outer, *inner), len(outer))

    def _copy(self, transform: Transform) -> None:
        inputs = tuple(self.copies[axis] for axis in transform.inputs if axis in self.copies)
        if not inputs:
            return
        absent = [axis for axis in transform.inputs if axis not in self.copies]
        if absent or isinstance(transform, Resize):
            if all(self.model.axes[axis].is_broadcast for axis in absent):
                self.copies[transform.outputs[0]] = inputs[0]
            return
        kinds = {self.editor.axes[axis].is_reduction for axis in inputs}
        if isinstance(transform, Merge) and len(kinds) > 1:
            raise self._refusal("that would merge a reduction with an axis that is not one")
        made = self.editor.replay(transform, inputs)
        self.copies.update(zip(transform.outputs, made, strict=True))
        for axis in inputs:
            del self.ends[axis]
        self.ends.update(dict.fromkeys(made))

    def _rest(self, outer: Sequence[AxisId], start: Sequence[AxisId]) -> dict[AxisId, None]:
        """The axes that the outer loops leave, with as many of their old transforms as still apply."""
        tensor = self.tensor
        touched = ancestry(self.editor.finish(tensor, self.ends), self.ends)
        untouched = [axis for axis in reversed(start) if axis not in touched]
        free: Iterable[AxisId] = (*untouched, *self.match.offcuts(), *self.ends)
        side = Side(tensor)
        resumed = Match(side, side, tensor.loop, [(axis, axis) for axis in free if axis not in outer])
        self._require_no_clash(resumed)
        return resumed.ends

    def _require_no_clash(self, match: Match) -> None:
        if match.clash is not None:
            raise self._refusal(clash_message(self.model, self.tensor, match.clash))

    def _refusal(self, reason: str) -> Error:
        message = (
            f"Cannot give {self.tensor.name} the loops of {self.model.name}: {reason}. "
            f"Propagate from {self.tensor.name} instead, or leave it out with `selected`."
        )
        return refusal(Kind.CANNOT_REPLAY, message, tensors=[self.tensor.id, self.model.id])
