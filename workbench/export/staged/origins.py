"""Which step gave a tensor each part of its schedule, and what its formula was before others were inlined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from workbench.arith.expr import Symbol
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import TensorId
from workbench.ir.step import Transition
from workbench.ir.tensor import Tensor
from workbench.schedule.rewrites.compute_inline import ComputeInline


class Origins:
    """A step is known by its place in `transitions`. `title` names the compiler that they are written for."""

    def __init__(self, transitions: Sequence[Transition], title: str) -> None:
        self.transitions, self.title, self.state = transitions, title, transitions[-1].after
        self._versions = defaultdict[TensorId, list[tuple[int, Tensor]]](list)
        for step, taken in enumerate(transitions):
            for tensor in taken.after.tensors.changed_since(taken.before.tensors):
                if tensor.id in taken.after:
                    self._versions[tensor.id].append((step, tensor))

    def of(self, tensor: TensorId, aspect: Callable[[Tensor], object] = lambda tensor: None) -> int:
        """The last step that changed this aspect of the tensor, or else the step that made the tensor."""
        (step, last), *earlier = reversed(self._versions[tensor])
        for number, version in earlier:
            if aspect(version) != aspect(last):
                break
            step = number
        return step

    def of_state(self, aspect: Callable[[Transition], bool]) -> int:
        """The last step of which `aspect` holds."""
        return max(step for step, taken in enumerate(self.transitions) if aspect(taken))

    def of_input(self, scalar: Symbol) -> int:
        return self.of_state(lambda taken: scalar not in taken.before.inputs)

    def of_fusing(self, tensor: TensorId) -> int:
        return self.of_state(lambda taken: taken.before.fused.get(tensor) != taken.after.fused.get(tensor))

    def lacking(self, step: int, reason: str) -> Error:
        """The refusal of a step that the compiler cannot express."""
        taken = self.transitions[step]
        message = f"{self.title} cannot express `{taken.summary:.200}`: {reason}."
        return refusal(
            Kind.CANNOT_EXPORT, f'{message} Undo that step, or use f.export("python").', line=taken.line
        )

    def before_inlining(self, with_reductions: bool) -> dict[TensorId, Tensor]:
        """The tensors that `compute_inline` changed or removed, as they were before it.

        The compiler can then do the inlining itself. A tensor is not listed if a later step, such as a cache
        or an rfactor, has rewritten the formula that inlining gave it.
        """
        found: dict[TensorId, Tensor] = {}
        for taken in self.transitions:
            step, before, after = taken.step, taken.before, taken.after
            inlined = before[step.tensor] if isinstance(step, ComputeInline) else None
            if inlined and inlined.op and (with_reductions or not inlined.op.reducer):
                for id_ in (inlined.id, *inlined.consumers):
                    found.setdefault(id_, before[id_])
            else:
                for id_ in [id_ for id_ in found if id_ in before]:
                    if id_ not in after or after[id_].op is not before[id_].op:
                        del found[id_]
        return found
