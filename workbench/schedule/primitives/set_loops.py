"""The step that replaces a loop domain whole: what propagation comes down to."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import zip_longest
from typing import assert_never

from workbench.analysis.inlining.best_effort_replay import recipes
from workbench.analysis.sizes import example_sizes
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Expr
from workbench.arith.printer import format_extent
from workbench.arith.simplify import bounds
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import AxisId, IterDomain
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import TensorId
from workbench.ir.python_syntax import variable
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Resize, Split, Transform
from workbench.ops.arguments import extent
from workbench.schedule.primitives.inline_position import shared_loops
from workbench.schedule.primitives.loops import require_free


@dataclass(frozen=True, slots=True)
class SetLoops(Step):
    """Add `transforms`, whose outputs take the next free ids, and run the tensor over `loop`.

    Each of `twins` pairs a new axis with an old one, of any tensor, that has the same index and extent.
    """

    kind = "set_loops"
    is_internal = True
    tensor: TensorId
    transforms: tuple[Transform, ...]
    loop: tuple[AxisId, ...]
    twins: tuple[tuple[AxisId, AxisId], ...] = ()

    def apply(self, state: State) -> State:
        old = state[self.tensor]
        editor = DomainEditor(state.next_axis, old)
        for transform in self.transforms:
            if (
                not _fits(editor, transform)
                or editor.replay(transform, transform.inputs) != transform.outputs
            ):
                raise _malformed(old, "a transform does not fit its axes")
        for axis, twin in self.twins:
            if axis in old.axes or axis not in editor.axes or not _same_size(state, editor.axes[axis], twin):
                raise _malformed(old, "an axis does not have the extent of the one that it stands for")
            editor.update(axis, twin=twin)
        new = editor.finish(old, self.loop)
        if not new.domains.is_domain(new.loop):
            raise _malformed(old, "they would not cover each of its elements once")
        if shared := shared_loops(state, old):
            before, after = recipes(old), recipes(new)
            for place, (was, now) in enumerate(zip_longest(old.loop[:shared], new.loop[:shared])):
                if before.get(was) != after.get(now):
                    require_free(state, old, place, "replace")
        return state.with_tensors(new)

    def summary(self, state: State) -> str:
        tensor = self.apply(state)[self.tensor]
        loops = ", ".join(format_extent(axis.extent) for axis in tensor.domain(tensor.loop))
        return f"# {variable(state, self.tensor)} loops over [{loops}]"


def _fits(editor: DomainEditor, transform: Transform) -> bool:
    if not editor.axes.keys() >= set(transform.inputs):
        return False
    reductions = [editor.axes[axis].is_reduction for axis in transform.inputs]
    match transform:
        case Split(factor=factor):
            extent(factor, "The factor of a split", least=1)
            return True
        case Merge():
            return all(reductions) or not any(reductions)
        case Resize(left=left, right=right):
            return not any(reductions) and only_grows(left, right)
        case _:
            assert_never(transform)


def only_grows(left: Expr, right: Expr) -> bool:
    """Loops may overrun an axis, but must not fall short of it."""
    return bounds(left)[0] >= 0 and bounds(right)[0] >= 0


def _same_size(state: State, axis: IterDomain, twin: AxisId) -> bool:
    sizes = example_sizes(state)
    return twin in state.axes and evaluate(axis.extent, sizes) == evaluate(state.axes[twin].extent, sizes)


def _malformed(tensor: Tensor, reason: str) -> Error:
    message = f"Cannot give {tensor.name} those loops: {reason}. Split, merge and reorder it directly."
    return refusal(Kind.BAD_LOOPS, message, tensors=[tensor.id])
