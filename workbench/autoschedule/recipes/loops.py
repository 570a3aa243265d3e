"""One tensor's loops by name. A name that the tensor lacks is passed over, so one recipe fits any rank."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from workbench.arith.expr import ONE, Expr, as_expr
from workbench.autoschedule.segmenter.iteration_space import Dim
from workbench.ir.domain import ParallelType
from workbench.ir.op import TensorId
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.loops import MergeAxes, Parallelize, Reorder, SplitAxis

Label = str | Dim


class Loops:
    """At first each loop is called by its dimension. Broadcasts have no name, and drift innermost."""

    def __init__(self, draft: ScheduleBuilder, tensor: TensorId, labels: Iterable[Label | None]) -> None:
        self._draft, self.tensor = draft, tensor
        self.labels = list(labels)
        self.bindings: list[tuple[Label, ParallelType, str]] = []

    def order(self, labels: Iterable[Label], reason: str) -> None:
        """These first, and then the others."""
        first = [self.labels.index(label) for label in labels if label in self.labels]
        places = [*first, *(old for old in range(len(self.labels)) if old not in first)]
        if moves := tuple(sorted((old, new) for new, old in enumerate(places) if old != new)):
            self._draft.do(Reorder(self.tensor, moves), reason)
            self.labels = [self.labels[old] for old in places]

    def merge(self, labels: Iterable[Label], name: str, reason: str) -> None:
        first, *others = [label for label in labels if label in self.labels] or [name]
        for label in others:
            outer, inner = self.labels.index(first), self.labels.index(label)
            self._draft.do(MergeAxes(self.tensor, outer, None if inner == outer + 1 else inner), reason)
            self.labels[min(outer, inner)] = first
            del self.labels[max(outer, inner)]
        self.labels = [name if label == first else label for label in self.labels]

    def group(self, reason: str, **groups: Sequence[Dim]) -> None:
        """Make one loop of each group of dimensions, in the order given."""
        self.order((dim for dims in groups.values() for dim in dims), reason)
        for name, dims in groups.items():
            self.merge(
                dims, name, f"One loop for the {name.replace('_', ' ')}, however the axes divide them."
            )

    def split(self, label: Label, factor: int | Expr, name: str, reason: str, *, inner: bool = True) -> None:
        """The half that has `factor` iterations takes the new name. A factor of 1 makes no loop."""
        if label in self.labels and as_expr(factor) != ONE:
            at = self.labels.index(label)
            self._draft.do(SplitAxis(self.tensor, at, as_expr(factor), inner), reason)
            self.labels.insert(at + inner, name)

    def rename(self, **names: str) -> None:
        self.labels = [names.get(x, x) if isinstance(x, str) else x for x in self.labels]

    def bind(self, label: Label, parallel: ParallelType, reason: str) -> None:
        """It takes effect once the loops have been propagated."""
        self.bindings.append((label, parallel, reason))

    def parallelize(self) -> bool:
        """Whether any loop was bound."""
        bound = [binding for binding in self.bindings if binding[0] in self.labels]
        for label, parallel, reason in bound:
            self._draft.do(Parallelize(self.tensor, self.labels.index(label), parallel), reason)
        return bool(bound)

    def depth(self, *labels: Label) -> int:
        """The position just inside the last of these."""
        return max((self.labels.index(label) + 1 for label in labels if label in self.labels), default=0)
