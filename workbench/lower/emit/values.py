"""Lower the body of an op to kernel IR: each load becomes a cell, with its bounds check and its proof."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from workbench.analysis.ranges import Site, ranges
from workbench.arith import prover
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
from workbench.diagnostics import Diagnostic, Kind
from workbench.ids import TensorId
from workbench.ir.op import BoundsCheck, Current, Load, OutOfBoundsMode, clamped
from workbench.ir.tensor import Tensor
from workbench.lower.binding import dense_strides, offset
from workbench.lower.emit.dependence import Read, SyncScope
from workbench.lower.emit.in_place import idle_types
from workbench.lower.emit.sync_analysis import find_writer
from workbench.lower.kernel_ir import Allocate, Cell, Failure, Require, Statement, Store
from workbench.lower.plan.indexing import KnownIndices, within
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Stage
from workbench.lower.regions.bounds_inference import stand_in
from workbench.schedule.primitives.define import OutOfBounds, choices, computed_axes

_LONGEST_REPEAT = 12  # operations in a part that is computed again at each use
_SAFE_POLICIES = OutOfBoundsMode.CLAMP, OutOfBoundsMode.FILL


@dataclass
class Findings:
    """What lowering the bodies turned up."""

    problems: list[Diagnostic] = field(default_factory=list)
    sync_scopes: dict[tuple[TensorId, Stage], SyncScope] = field(default_factory=dict)  # by tensor and reader
    failures: list[Failure] = field(default_factory=list)
    scalars: dict[Symbol, Symbol] = field(default_factory=dict)  # from the user's name to the kernel's
    old_reads: list[Read] = field(default_factory=list)  # of inputs that an output overwrites


def _reads(expr: Expr) -> bool:
    return bool(find(Load, expr) or find(Current, expr))


class BodyLowering:
    """Lowers some formulas of a stage, which are evaluated wherever `guard` holds.

    The result is `values`, and the `statements` that must run first. Those test the indices that come from
    data, and keep in a register each long part that is used more than once.

    With `is_step`, the formulas are those of one step of an update.
    """

    def __init__(
        self,
        plan: Plan,
        stage: Stage,
        findings: Findings,
        formulas: Sequence[Expr],
        guard: Expr,
        is_step: bool = False,
    ) -> None:
        self._plan, self._stage, self._findings, self._entry = plan, stage, findings, guard
        self._is_step, tensor = is_step, stage.tensor
        # The axes by which a failure says where it happened.
        self._point = tensor.domain(tensor.domains.looped(tensor.logical) if is_step else tensor.visible)
        self._known = KnownIndices(plan.space, {} if stage.attach_loops else stage.indices)
        parts = (part for part in repeated_parts(formulas, _LONGEST_REPEAT) if _reads(part))
        self._parts = {part: number for number, part in enumerate(parts)}
        self._kept: dict[Expr, list[tuple[set[Expr], Expr]]] = {}  # each part's values, by their guards
        self._certain: dict[Expr, frozenset[Expr]] = {}
        self._done: dict[tuple[Expr, Expr], Expr] = {}
        self.statements: list[Statement] = []
        self.values = tuple(self._value(formula, guard) for formula in formulas)

    def target(self, target: Current) -> list[Expr] | None:
        """The element that a step stores, if there is one. An index from data is kept in a register."""
        element = self._own_element(target, self._entry, writes=True)
        return element and [x if prover.is_static(x) else self._register(x, "index") for x in element]

    def _register(self, value: Expr, suffix: str) -> Cell:
        id_ = self._stage.tensor.id
        cell = Cell(self._plan.names.temporary(self._plan.storage[id_].buffer, suffix, value.dtype), ZERO)
        self.statements += [Allocate(cell.buffer), Store((cell,), (value,), id_)]
        return cell

    def _value(self, expr: Expr, guard: Expr) -> Expr:
        # What is evaluated whichever way each `where` goes comes first, so that its sides can share it.
        for part in sorted(self._certain_parts(expr), key=self._parts.__getitem__) if self._parts else ():
            if self._kept_value(part, guard) is None:
                self._keep(part, guard)
        if kept := self._kept_value(expr, guard):
            return kept
        if (expr, guard) not in self._done:
            self._done[expr, guard] = self._lower(expr, guard)
        return self._done[expr, guard]

    def _certain_parts(self, expr: Expr) -> frozenset[Expr]:
        if expr not in self._certain:
            inner = [self._certain_parts(child) for child in expr.children]
            if isinstance(expr, Call) and expr.function == "where":
                inner = [inner[0], inner[1] & inner[2]]
            self._certain[expr] = frozenset([expr] if expr in self._parts else []).union(*inner)
        return self._certain[expr]

    def _kept_value(self, part: Expr, guard: Expr) -> Expr | None:
        kept = self._kept.get(part, ())
        return next((value for tests, value in kept if tests.issubset(conjuncts(guard))), None)

    def _keep(self, part: Expr, guard: Expr) -> None:
        if not prover.is_static(value := self._lower(part, guard)):
            value = self._register(self._only_under(guard, value, const(0, value.dtype)), "part")
        self._kept.setdefault(part, []).append((set(conjuncts(guard)), value))

    def _only_under(self, guard: Expr, value: Expr, otherwise: Expr) -> Expr:
        """The value for a statement that runs first, where the conditions of no `where` protect it."""
        for test in reversed([test for test in conjuncts(guard) if test not in conjuncts(self._entry)]):
            value = call("where", test, value, otherwise)
        return value

    def _lower(self, expr: Expr, guard: Expr) -> Expr:
        if isinstance(expr, Load):
            return self._load(expr, guard)
        if isinstance(expr, Current):
            element, storage = (
                self._own_element(expr, guard),
                self._plan.storage[self._stage.op.outputs[expr.output]],
            )
            return const(0, expr.dtype) if element is None else storage.cell_at(element)
        if isinstance(expr, BoundsCheck):
            return self._checked(expr, guard)
        if isinstance(expr, Call) and expr.function == "where":
            condition = prover.simplified_if_static(self._value(expr.args[0], guard))
            if condition in (TRUE, FALSE):
                return self._value(expr.args[1 if condition == TRUE else 2], guard)
            chosen = self._value(expr.args[1], all_of([guard, condition]))
            other = self._value(expr.args[2], all_of([guard, call("not", condition)]))
            return call("where", condition, chosen, other)
        if expr.children:
            return expr.with_children(tuple(self._value(child, guard) for child in expr.children))
        leaf = self._stage.in_loop_indices(expr)
        if isinstance(leaf, Symbol):
            if leaf not in self._findings.scalars:
                self._findings.scalars[leaf] = Symbol(self._plan.names.new(leaf.name), leaf.dtype)
            return self._findings.scalars[leaf]
        return leaf

    def _own_element(self, read: Current, guard: Expr, writes: bool = False) -> list[Expr] | None:
        """The indices of an access to the update's own result, which are in range even if a test fails."""
        tensor, element = self._stage.tensors[read.output], list(self._stage.element)
        for axis, size in enumerate(self._plan.binding.shape(tensor)):
            if tensor.visible[axis] in tensor.constrained:
                index = prover.simplified_if_static(self._value(read.indices[axis], guard))
                site = Site(read, read.indices[axis], tensor.name, axis, size)
                if (bounded := self._bounded(site, index, guard, writes)) is None:
                    return None
                element[axis] = bounded[0] if bounded[1] == TRUE else clamped(index, Const(size))
        return element

    def _checked(self, read: BoundsCheck, guard: Expr) -> Expr:
        size = self._plan.binding.evaluate(read.size)
        site = Site(read, read.index, read.label, read.axis, size, read.policy)
        bounded = self._bounded(site, prover.simplified_if_static(self._value(read.index, guard)), guard)
        if read.fill is None or bounded is None or bounded[1] == TRUE:
            return self._value(read.value, guard)
        if not site.size or bounded[1] == FALSE:
            return read.fill
        return call("where", bounded[1], self._value(read.value, all_of([guard, bounded[1]])), read.fill)

    def _load(self, load: Load, guard: Expr) -> Expr:
        tensor, binding = self._plan.state[load.tensor], self._plan.binding
        storage, shape = self._plan.storage[load.tensor], binding.shape(tensor)
        element, data, inside = list(self._stage.element_read(load, tensor)), dict[Var, Expr](), list[Expr]()
        premises = list(filter(prover.is_static, conjuncts(guard)))
        for axis in computed_axes(self._plan.state, load):
            site = Site(load, load.indices[axis], tensor.name, axis, shape[axis], load.policy)
            index = element[axis] if prover.is_static(element[axis]) else self._value(site.index, guard)
            if (bounded := self._bounded(site, index, guard)) is None:
                return storage.cell([x if prover.is_static(x) else ZERO for x in element])
            element[axis], test = bounded
            inside.append(test)
            # An index from data may be any, so a variable stands for it: the proof has to hold for each.
            if not prover.is_static(element[axis]):
                anywhere = Var(f"any{axis}", max(site.size, 1))
                data[anywhere], element[axis] = element[axis], anywhere
            premises += within(element[axis], site.size)
            if tensor.placement and element[axis] in data:  # its region holds only what the data can reach
                reached = stand_in(self._plan.state, self._stage, load, axis)
                premises.append(call("eq", element[axis], reached))
        otherwise = load.fill or const(0, load.dtype)
        if storage.buffer.size == 0 or 0 in shape or all_of(inside) == FALSE:
            return otherwise
        element = [ZERO if size == 1 else x for x, size in zip(element, storage.buffer.shape, strict=True)]
        is_computed_here = tensor.id in self._plan.nest.stage_of
        writer = self._writer(tensor, element, all_of(premises)) if is_computed_here else None
        cell = substitute(storage.cell(element, writer), data)
        if tensor.is_input and (alias := self._plan.state.alias_of(tensor.id)):
            new = self._plan.state[alias.output]
            read = Read(self._plan, self._stage, self._known, new, element, all_of(premises))
            self._findings.old_reads.append(read)
            # A thread whose value nobody uses reads nothing, since that read would race with the write.
            inside += [call("eq", self._plan.launch.var(p), 0) for p in idle_types(self._plan, self._stage)]
        return cell if all_of(inside) == TRUE else call("where", all_of(inside), cell, otherwise)

    def _writer(self, tensor: Tensor, element: Sequence[Expr], premise: Expr) -> Mapping[Var, Expr]:
        read = Read(self._plan, self._stage, self._known, tensor, element, premise)
        writer, scope, problem = find_writer(read)
        self._findings.problems += [problem] if problem else []
        scopes, edge = self._findings.sync_scopes, (tensor.id, self._stage)
        scopes[edge] = max(scopes.get(edge, scope), scope)
        return writer

    def _bounded(
        self, site: Site, index: Expr, guard: Expr, writes: bool = False
    ) -> tuple[Expr, Expr] | None:
        """The index to read at and the predicate of the read, or None if it is sure to be out of bounds."""
        tests, premise = within(index, site.size), all_of(filter(prover.is_static, conjuncts(guard)))
        if prover.is_static(index) and not prover.unproven(premise, tests):
            return index, TRUE
        found = ranges(self._plan.state, self._plan.binding.values)
        if found.is_in_range(self._stage.tensor, site.read, site.axis, site.size):
            return index, TRUE
        test, nearest = prover.simplified_if_static(all_of(tests)), clamped(index, Const(site.size))
        if site.policy is OutOfBoundsMode.FILL:
            return index, test
        if site.policy is OutOfBoundsMode.CLAMP and site.size:
            return prover.simplified_if_static(nearest), TRUE
        if prover.is_static(index):
            # A witness heeds only the part of the guard that bears on the index; the rest may never hold.
            if prover.counterexample(premise, tests) is None or prover.is_never(premise):
                return index, TRUE
            if prover.is_static(guard):
                self._findings.problems.append(
                    self._refusal(site, index, prover.witness(premise, tests), writes)
                )
                return None
        failures, failure = self._findings.failures, self._failure(site, writes)
        holds = self._only_under(guard, test, TRUE)
        element = offset([self._stage.logical[axis.id] for axis in self._point], dense_strides(failure.shape))
        tensor = self._stage.tensor.id
        self.statements.append(Require(holds, len(failures), tensor, index, element, failure.is_trusted))
        failures.append(failure)
        if failure.is_trusted:
            return index, TRUE
        return (index, test) if prover.is_static(index) else (nearest, TRUE)

    def _failure(self, site: Site, writes: bool) -> Failure:
        reader, read, binding = self._stage.tensor, site.read, self._plan.binding
        tensors = (reader.id, read.tensor) if isinstance(read, Load) else (reader.id,)
        if isinstance(read, Load):
            fixes = tuple(OutOfBounds(reader.id, policy, read.tensor) for policy in _SAFE_POLICIES)
        else:
            fixes = (
                () if isinstance(read, Current) else choices(self._plan.state, reader, read, _SAFE_POLICIES)
            )
        is_promise = site.policy is OutOfBoundsMode.PROMISE
        shape = tuple(binding.evaluate(axis.size) for axis in self._point)
        access, is_trusted = (
            (reader.name, shape, site.label, site.axis, site.size),
            is_promise and not binding.tests_promises,
        )
        return Failure(*access, is_promise, tensors, fixes, is_trusted, self._is_step, writes)

    def _refusal(self, site: Site, index: Expr, point: prover.Point, writes: bool) -> Diagnostic:
        failure = self._failure(site, writes)
        position = [prover.value_at(self._stage.logical[axis.id], point) for axis in self._point]
        message = failure.describe(prover.value_at(index, point), position)
        message += " Reduce the number of steps" if self._is_step else f" Make {failure.reader} smaller"
        message += ", or clamp the index."
        if (as_int(site.index) or 0) < 0:
            message += " A negative index does not count from the end."
        return Diagnostic(Kind.OUT_OF_BOUNDS, message, failure.tensors, fixes=failure.fixes)
