"""The body of an op as kernel IR: each load becomes a cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.ir.diagnostics import Diagnostic
from workbench.ir.ops import Load, TensorId
from workbench.ir.scalars import (
    FALSE,
    TRUE,
    Call,
    Expr,
    Symbol,
    Var,
    all_of,
    call,
    conjuncts,
    const,
    substitute,
)
from workbench.ir.simplify import simplify
from workbench.ir.tensors import Tensor
from workbench.lower.indexing import within
from workbench.lower.kernel import Require
from workbench.lower.plan import Plan
from workbench.lower.proof import counterexample, is_static, simplified_if_static, value_at
from workbench.lower.reads import Distance, Read, ReaderIndices
from workbench.lower.sources import find_source
from workbench.lower.stages import Stage


@dataclass
class Findings:
    """What lowering the bodies turned up."""

    problems: list[Diagnostic] = field(default_factory=list)
    distances: dict[tuple[TensorId, Stage], Distance] = field(
        default_factory=dict
    )  # from a tensor to a reader
    failures: list[str] = field(default_factory=list)
    scalars: dict[Symbol, Symbol] = field(default_factory=dict)  # from the user's name to the kernel's


class BodyLowering:
    def __init__(self, plan: Plan, stage: Stage, findings: Findings) -> None:
        self._plan = plan
        self._stage = stage
        self._findings = findings
        self._known = ReaderIndices(stage, plan.space)
        self._done: dict[tuple[Expr, Expr], Expr] = {}
        self.requirements: list[Require] = []

    def lower(self, expr: Expr, guard: Expr) -> Expr:
        """`guard` holds wherever `expr` is evaluated."""
        if (expr, guard) not in self._done:
            self._done[expr, guard] = self._lower(expr, guard)
        return self._done[expr, guard]

    def _lower(self, expr: Expr, guard: Expr) -> Expr:
        if isinstance(expr, Load):
            return self._load(expr, guard)
        if isinstance(expr, Call) and expr.function == "where":
            condition = simplified_if_static(self.lower(expr.args[0], guard))
            if condition in (TRUE, FALSE):
                return self.lower(expr.args[1 if condition == TRUE else 2], guard)
            chosen = self.lower(expr.args[1], all_of([guard, condition]))
            return call(
                "where", condition, chosen, self.lower(expr.args[2], all_of([guard, call("not", condition)]))
            )
        if expr.children:
            return expr.with_children(tuple(self.lower(child, guard) for child in expr.children))
        leaf = self._stage.at_this_point(expr)
        if isinstance(leaf, Symbol):
            if leaf not in self._findings.scalars:
                self._findings.scalars[leaf] = Symbol(self._plan.names.new(leaf.name), leaf.dtype)
            return self._findings.scalars[leaf]
        return leaf

    def _load(self, load: Load, guard: Expr) -> Expr:
        tensor, storage = self._plan.state[load.tensor], self._plan.storage[load.tensor]
        premise = all_of(filter(is_static, conjuncts(guard)))
        element, data = list(self._stage.wanted(load, tensor)), dict[Var, Expr]()
        for axis, (index, size) in enumerate(
            zip(load.indices, self._plan.binding.shape(tensor), strict=True)
        ):
            if not is_static(element[axis]):
                # An index that comes from data may be any: the proof has to hold for each.
                element[axis] = anywhere = Var(f"any{axis}", max(size, 1))
                data[anywhere] = self._checked(self.lower(index, guard), tensor, axis, size, guard)
            elif not load.is_in_step(
                axis, tensor.axes[tensor.visible[axis]].is_broadcast
            ) and not self._is_in_bounds(element, tensor, axis, size, premise):
                return storage.cell(
                    [simplify(substitute(index, data)) if is_static(index) else const(0) for index in element]
                )
        element = [
            const(0) if size == 1 else index
            for index, size in zip(element, storage.buffer.shape, strict=True)
        ]
        if storage.buffer.size == 0:
            return const(0, load.dtype)
        writer = None
        if tensor.id in self._plan.nest.stage_of:  # else it is complete before this kernel starts
            source = find_source(Read(self._plan, self._stage, self._known, tensor, element, premise))
            self._findings.problems += [source.problem] if source.problem else []
            distances, edge = self._findings.distances, (tensor.id, self._stage)
            distances[edge] = max(distances.get(edge, Distance.THREAD), source.distance)
            writer = source.writer
        return substitute(storage.cell(element, writer), data)

    def _checked(self, index: Expr, tensor: Tensor, axis: int, size: int, guard: Expr) -> Expr:
        """An index from data is tested as the kernel runs, and clamped so that the load stays safe."""
        self._findings.failures.append(
            f"{self._stage.tensor.name} read {tensor.name} out of bounds: an index "
            f"along axis {axis} was not in "
            f"0 to {size - 1}. Clamp the index, or guard the load with where."
        )
        holds = all_of(within(index, size))
        for condition in reversed(conjuncts(guard)):
            if condition not in conjuncts(self._stage.work_test):
                holds = call("where", condition, holds, TRUE)
        self.requirements.append(Require(holds, len(self._findings.failures) - 1, self._stage.tensor.id))
        return call("max", call("min", index, size - 1), 0)

    def _is_in_bounds(
        self, element: Sequence[Expr], tensor: Tensor, axis: int, size: int, premise: Expr
    ) -> bool:
        if (point := counterexample(premise, within(element[axis], size))) is None:
            return True
        reader = self._stage.tensor
        at = ", ".join(str(value_at(index, point)) for index in self._stage.element)
        message = (
            f"{reader.name}[{at}] reads {tensor.name} out of bounds: at index "
            f"{value_at(element[axis], point)} "
            f"along axis {axis}, which has {size} elements. Make {reader.name} smaller, or clamp the index."
        )
        self._findings.problems.append(Diagnostic("out-of-bounds", message, (reader.id, tensor.id)))
        return False
