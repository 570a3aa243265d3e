"""Keeping the long parts that a formula repeats in registers, so that a kernel's text stays short."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.arith.cse import repeated_parts
from workbench.arith.expr import ZERO, Call, Expr, call, conjuncts, const, find
from workbench.arith.prover import is_static
from workbench.ir.op import Load
from workbench.ir.tensor import Memory
from workbench.lower.emit.values import BodyLowering, Findings
from workbench.lower.kernel_ir import Allocate, Body, Buffer, Cell, Statement, Store
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Stage

_LONG = 12  # operations


def lowered_body(
    plan: Plan, stage: Stage, findings: Findings, formulas: Sequence[Expr], guard: Expr
) -> tuple[Body, tuple[Expr, ...]]:
    """The statements that must come first, and the values of the formulas after them."""
    lowering = _SharingLowering(plan, stage, findings, formulas)
    values = tuple(lowering.lower(formula, guard) for formula in formulas)
    return (*lowering.statements, *lowering.requirements), values


class _SharingLowering(BodyLowering):
    def __init__(self, plan: Plan, stage: Stage, findings: Findings, formulas: Sequence[Expr]) -> None:
        super().__init__(plan, stage, findings)
        self.statements: list[Statement] = []
        parts = (part for part in repeated_parts(formulas, _LONG) if find(Load, part))
        self._parts = {part: number for number, part in enumerate(parts)}
        self._kept: dict[Expr, list[tuple[set[Expr], Expr]]] = {part: [] for part in self._parts}
        self._certain: dict[Expr, frozenset[Expr]] = {}

    def _value(self, expr: Expr, guard: Expr) -> Expr:
        if not self._parts:
            return super()._value(expr, guard)
        # What is evaluated whichever way each `where` goes comes first, so that its sides can share it.
        for part in sorted(self._certain_parts(expr), key=self._parts.__getitem__):
            if self._register(part, guard) is None:
                self._keep(part, guard)
        return self._register(expr, guard) or super()._value(expr, guard)

    def _certain_parts(self, expr: Expr) -> frozenset[Expr]:
        if expr not in self._certain:
            inner = [self._certain_parts(child) for child in expr.children]
            if isinstance(expr, Call) and expr.function == "where":
                inner = [inner[0], inner[1] & inner[2]]
            self._certain[expr] = frozenset([expr] if expr in self._parts else []).union(*inner)
        return self._certain[expr]

    def _register(self, part: Expr, guard: Expr) -> Expr | None:
        kept = self._kept.get(part, ())
        return next((value for tests, value in kept if tests.issubset(conjuncts(guard))), None)

    def _keep(self, part: Expr, guard: Expr) -> None:
        value, tensor = self._lower(part, guard), self._stage.tensor
        if not is_static(value):
            for test in reversed([test for test in conjuncts(guard) if test not in conjuncts(self._entry)]):
                value = call("where", test, value, const(0, value.dtype))
            name = self._plan.names.new(f"{tensor.name}_part")
            cell = Cell(Buffer(name, value.dtype, 1, Memory.LOCAL, tensor=tensor.id, label=tensor.name), ZERO)
            self.statements += [
                *self.requirements,
                Allocate(cell.buffer),
                Store((cell,), (value,), tensor.id),
            ]
            self.requirements.clear()
            value = cell
        self._kept[part].append((set(conjuncts(guard)), value))
