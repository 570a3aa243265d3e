"""The body of an op as kernel IR: each load becomes a cell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from workbench.analysis.ranges import Site, ranges
from workbench.arith.expr import (
    FALSE,
    TRUE,
    ZERO,
    Call,
    Const,
    Expr,
    Symbol,
    Var,
    all_of,
    as_int,
    call,
    conjuncts,
    const,
    find,
    substitute,
)
from workbench.arith.printer import repeated_parts
from workbench.arith.prover import (
    Point,
    counterexample,
    is_never,
    is_static,
    simplified_if_static,
    unproven,
    value_at,
    witness,
)
from workbench.diagnostics import Diagnostic, Kind, plural
from workbench.ir.op import BoundsCheck, Load, OutOfBoundsMode, TensorId, clamped
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.binding import dense_strides, offset
from workbench.lower.emit.dependence import Read, ReaderIndices, SyncScope
from workbench.lower.emit.sync_analysis import find_source
from workbench.lower.kernel_ir import Allocate, Body, Buffer, Cell, Failure, Require, Statement, Store
from workbench.lower.plan.indexing import within
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Stage
from workbench.lower.regions.bounds_inference import stand_in
from workbench.schedule.primitives.define import OutOfBounds, choices, computed_axes


@dataclass
class Findings:
    """What lowering the bodies turned up."""

    problems: list[Diagnostic] = field(default_factory=list)
    sync_scopes: dict[tuple[TensorId, Stage], SyncScope] = field(
        default_factory=dict
    )  # from a tensor to a reader
    failures: list[Failure] = field(default_factory=list)
    scalars: dict[Symbol, Symbol] = field(default_factory=dict)  # from the user's name to the kernel's


class BodyLowering:
    def __init__(self, plan: Plan, stage: Stage, findings: Findings) -> None:
        self._plan = plan
        self._stage = stage
        self._findings = findings
        self._known = ReaderIndices(stage, plan.space)
        self._done: dict[tuple[Expr, Expr], Expr] = {}
        self._entry: Expr = TRUE
        self.requirements: list[Require] = []

    def lower(self, expr: Expr, guard: Expr) -> Expr:
        """`guard` holds wherever `expr`, and the `requirements` that it adds, are evaluated."""
        self._entry = guard
        return self._value(expr, guard)

    def _value(self, expr: Expr, guard: Expr) -> Expr:
        if (expr, guard) not in self._done:
            self._done[expr, guard] = self._lower(expr, guard)
        return self._done[expr, guard]

    def _lower(self, expr: Expr, guard: Expr) -> Expr:
        if isinstance(expr, Load):
            return self._load(expr, guard)
        if isinstance(expr, BoundsCheck):
            return self._checked(expr, guard)
        if isinstance(expr, Call) and expr.function == "where":
            condition = simplified_if_static(self._value(expr.args[0], guard))
            if condition in (TRUE, FALSE):
                return self._value(expr.args[1 if condition == TRUE else 2], guard)
            chosen = self._value(expr.args[1], all_of([guard, condition]))
            return call(
                "where", condition, chosen, self._value(expr.args[2], all_of([guard, call("not", condition)]))
            )
        if expr.children:
            return expr.with_children(tuple(self._value(child, guard) for child in expr.children))
        leaf = self._stage.in_loop_indices(expr)
        if isinstance(leaf, Symbol):
            if leaf not in self._findings.scalars:
                self._findings.scalars[leaf] = Symbol(self._plan.names.new(leaf.name), leaf.dtype)
            return self._findings.scalars[leaf]
        return leaf

    def _checked(self, read: BoundsCheck, guard: Expr) -> Expr:
        site = Site(
            read, read.index, read.label, read.axis, self._plan.binding.evaluate(read.size), read.policy
        )
        bounded = self._bounded(site, simplified_if_static(self._value(read.index, guard)), guard)
        if read.fill is None or bounded is None or bounded[1] == TRUE:
            return self._value(read.value, guard)
        if not site.size or bounded[1] == FALSE:
            return read.fill
        return call("where", bounded[1], self._value(read.value, all_of([guard, bounded[1]])), read.fill)

    def _load(self, load: Load, guard: Expr) -> Expr:
        tensor, binding = self._plan.state[load.tensor], self._plan.binding
        storage, shape = self._plan.storage[load.tensor], binding.shape(tensor)
        element, data, inside = list(self._stage.element_read(load, tensor)), dict[Var, Expr](), list[Expr]()
        premises = list(filter(is_static, conjuncts(guard)))
        for axis in computed_axes(self._plan.state, load):
            site = Site(load, load.indices[axis], tensor.name, axis, shape[axis], load.policy)
            index = element[axis] if is_static(element[axis]) else self._value(site.index, guard)
            if (bounded := self._bounded(site, index, guard)) is None:
                return storage.cell([x if is_static(x) else ZERO for x in element])
            index, test = bounded
            inside.append(test)
            element[axis] = self._for_proof(site, index, data)
            premises += within(element[axis], site.size)
            if tensor.placement and element[axis] in data:  # its region holds only what the data can reach
                premises.append(
                    call("eq", element[axis], stand_in(self._plan.state, self._stage, load, axis))
                )
        otherwise = load.fill or const(0, load.dtype)
        if storage.buffer.size == 0 or 0 in shape or all_of(inside) == FALSE:
            return otherwise
        element = [ZERO if size == 1 else x for x, size in zip(element, storage.buffer.shape, strict=True)]
        writer = self._writer(tensor, element, premises) if tensor.id in self._plan.nest.stage_of else None
        cell = substitute(storage.cell(element, writer), data)
        return cell if all_of(inside) == TRUE else call("where", all_of(inside), cell, otherwise)

    def _writer(
        self, tensor: Tensor, element: Sequence[Expr], premises: Sequence[Expr]
    ) -> Mapping[Var, Expr]:
        premise = all_of(premises)
        source = find_source(Read(self._plan, self._stage, self._known, tensor, element, premise))
        self._findings.problems += [source.problem] if source.problem else []
        sync_scopes, edge = self._findings.sync_scopes, (tensor.id, self._stage)
        sync_scopes[edge] = max(sync_scopes.get(edge, SyncScope.THREAD), source.scope)
        return source.writer

    def _for_proof(self, site: Site, index: Expr, data: dict[Var, Expr]) -> Expr:
        """An index from data may be any, so a variable stands for it: the proof has to hold for each."""
        if is_static(index):
            return index
        anywhere = Var(f"any{site.axis}", max(site.size, 1))
        data[anywhere] = index
        return anywhere

    def _bounded(self, site: Site, index: Expr, guard: Expr) -> tuple[Expr, Expr] | None:
        """The index to read at, and the test that the read stands under. None for a sure fault."""
        tests, premise = within(index, site.size), all_of(filter(is_static, conjuncts(guard)))
        if is_static(index) and not unproven(premise, tests):
            return index, TRUE
        found = ranges(self._plan.state, self._plan.binding.values)
        if found.is_in_range(self._stage.tensor, site.read, site.axis, site.size):
            return index, TRUE
        test, nearest = simplified_if_static(all_of(tests)), clamped(index, Const(site.size))
        if site.policy is OutOfBoundsMode.FILL:
            return index, test
        if site.policy is OutOfBoundsMode.CLAMP and site.size:
            return simplified_if_static(nearest), TRUE
        if is_static(index):
            # A witness heeds only the part of the guard that bears on the index; the rest may never hold.
            if counterexample(premise, tests) is None or is_never(premise):
                return index, TRUE
            if is_static(guard):
                self._findings.problems.append(self._refusal(site, index, witness(premise, tests)))
                return None
        self._require(site, index, test, guard)
        if self._is_trusted(site):
            return index, TRUE
        return (index, test) if is_static(index) else (nearest, TRUE)

    def _require(self, site: Site, index: Expr, holds: Expr, guard: Expr) -> None:
        stage, failure = self._stage, self._failure(site)
        for condition in reversed(conjuncts(guard)):
            if condition not in conjuncts(self._entry):
                holds = call("where", condition, holds, TRUE)
        element = offset(stage.element, dense_strides(failure.shape))
        number = len(self._findings.failures)
        self._findings.failures.append(failure)
        self.requirements.append(Require(holds, number, stage.tensor.id, index, element, failure.is_trusted))

    def _failure(self, site: Site) -> Failure:
        reader, sources = self._stage.tensor, [site.read.tensor] if isinstance(site.read, Load) else []
        fixes = tuple(
            OutOfBounds(reader.id, p, of)
            for of in sources
            for p in (OutOfBoundsMode.CLAMP, OutOfBoundsMode.FILL)
        )
        if isinstance(site.read, BoundsCheck):
            fixes = choices(
                self._plan.state, reader, site.read, (OutOfBoundsMode.CLAMP, OutOfBoundsMode.FILL)
            )
        shape, is_promise = self._plan.binding.shape(reader), site.policy is OutOfBoundsMode.PROMISE
        read = reader.name, shape, site.label, site.axis, site.size
        return Failure(*read, is_promise, (reader.id, *sources), fixes, self._is_trusted(site))

    def _is_trusted(self, site: Site) -> bool:
        return site.policy is OutOfBoundsMode.PROMISE and not self._plan.binding.tests_promises

    def _refusal(self, site: Site, index: Expr, point: Point) -> Diagnostic:
        reader, failure = self._stage.tensor, self._failure(site)
        at = ", ".join(str(value_at(part, point)) for part in self._stage.element)
        message = (
            f"{reader.name}[{at}] reads {site.label} out of bounds: at index {value_at(index, point)} along "
            f"axis {site.axis}, which has {plural(site.size, 'element')}. "
            f"Make {reader.name} smaller, or clamp the index."
            + " A negative index does not count from the end."
            * ((as_int(site.index) or 0) < 0)
        )
        return Diagnostic(Kind.OUT_OF_BOUNDS, message, failure.tensors, fixes=failure.fixes)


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
