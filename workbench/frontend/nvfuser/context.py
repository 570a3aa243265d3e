"""One nvFuser fusion while a text in C++ or in Python builds it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from workbench.analysis.id_model.mapping_rules import is_lookup
from workbench.arith.expr import Expr
from workbench.diagnostics import Error
from workbench.frontend.interp.budget import Budget
from workbench.frontend.interp.values import Reachability, check_size, not_understood, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.cpp.inputs import Inputs
from workbench.frontend.nvfuser.cpp.values import AxisRef
from workbench.frontend.recording import Recording
from workbench.frontend.text.sentences import excerpt
from workbench.ir.domain import IterDomain
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.ir_text.rows import frozen
from workbench.schedule.policies.inline import ComputeWith, InlineAt
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate
from workbench.schedule.primitives.define import Define
from workbench.schedule.primitives.mesh import SetDeviceMesh

_STEP_WORK = 40
_VISIT_WORK = 5  # for each tensor that a propagation or an inlining policy visits, besides its axes


class Context(Reachability):
    def __init__(self, recording: Recording, budget: Budget | None = None) -> None:
        self.recording = recording
        self.budget = budget or Budget()
        self.spend = self.budget.spend
        self.inputs = Inputs(recording, self.take)
        self.text = ""  # of the present statement
        self.is_compiled = False
        self.has_meshes = False
        self.unread: Error | None = None  # a call that was skipped, and so bars further steps
        self.passed_over: str | None = None  # why the present statement is skipped, if it takes no step
        self.folded: dict[int, Expr] = {}  # by identity, the constants that nvFuser would keep as arithmetic
        self._composites: set[Step] = set()
        self._composite_lines: set[int] = set()

    def note(self, reason: str) -> None:
        """List the present statement as skipped, in whole or in part."""
        self.recording.skip(excerpt(self.text), reason)

    @property
    def state(self) -> State:
        return self.recording.state

    def __getitem__(self, tensor: TensorRef) -> Tensor:
        return self.state[tensor.id]

    def owner(self, axis: AxisRef) -> Tensor:
        """A cache may have taken the axis over."""
        if axis.id in self.state[axis.tensor].axes:
            return self.state[axis.tensor]
        if axis.id not in self.state.owners:
            raise not_understood(
                "This IterDomain no longer exists, because a later step replaced it. "
                "Get the axis from its tensor again."
            )
        return self.state[self.state.owners[axis.id]]

    def domain(self, axis: AxisRef) -> IterDomain:
        return self.owner(axis).axes[axis.id]

    def resolved(self, value: Any, wanted: Any) -> Any:
        """An entry that only looks may ask for the `Tensor` or the `IterDomain` that a handle stands for."""
        if wanted is Tensor and isinstance(value, TensorRef):
            return self[value]
        return self.domain(value) if wanted is IterDomain and isinstance(value, AxisRef) else value

    def _spend_on_composite(self, step: Composite) -> None:
        """It may visit every tensor. Repeating one is the mark of a loop that will not end."""
        known = len(self.state.tensors)
        self.spend(known * 20 if step in self._composites else known // 4)
        if self.recording.line in self._composite_lines and not isinstance(step, InlineAt | ComputeWith):
            visited = getattr(step, "selected", None) or self.state.ids_from(0)
            self.spend(sum(_VISIT_WORK + len(self.state[id_].axes) for id_ in visited), is_repeated=True)
        self._composites.add(step)
        self._composite_lines.add(self.recording.line)

    def take(self, step: Step) -> list[TensorRef]:
        if self.unread:
            raise self.unread
        self.require_certain()
        known = len(self.state.tensors)
        self.spend(_STEP_WORK)
        if isinstance(step, Propagate | ParallelizeLike) and any(map(is_lookup, self.state)):
            step = replace(step, over_indexed=True)
        self.has_meshes |= isinstance(step, SetDeviceMesh)
        if self.budget.repeats and not isinstance(step, Define):
            self.spend(known // 2)
        if isinstance(step, Composite):
            self._spend_on_composite(step)
        if (changed := step.subject) is not None:
            _check_axes(len(self.state[changed].axes))
        results = self.recording.take(step)
        for tensor in (self.state[made] for made in self.state.ids_from(known)):
            _check_axes(len(tensor.axes))
            check_size(*tensor.shape)
            self.spend(len(tensor.axes))
        return [TensorRef(tensor) for tensor in results]

    def define(self, operator: str, *arguments: Any, **options: Any) -> TensorRef:
        return self.define_several(operator, *arguments, **options)[0]

    def define_several(self, operator: str, *arguments: Any, **options: Any) -> list[TensorRef]:
        return self.take(Define(operator, frozen(arguments), tuple(options.items())))


def _check_axes(count: int) -> None:
    if count > LIMITS.iter_domains:
        raise too_large(f"A tensor here has over {LIMITS.iter_domains} IterDomains. Use fewer transforms.")
