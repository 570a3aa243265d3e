"""Steps as calls of the Python API. One that no call stands for is written out and given to `f.apply`."""

from __future__ import annotations

import ast
import itertools
import re
from dataclasses import replace
from typing import Any

from workbench.arith.expr import Const, Expr, Symbol, find
from workbench.export.fields import leaves
from workbench.export.formulas import Speller, literal
from workbench.export.retracing import Trace
from workbench.ir.op import ReduceIndex, TensorId
from workbench.ir.python_syntax import TensorRef, format_parameters, is_variable, reduce_variables, variable
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.transforms import Tail
from workbench.schedule.primitives.define import AddInput, AddScalar, Define, Rename, SetSizes
from workbench.schedule.primitives.inline_position import SetComputeWith, SetInlinePositions
from workbench.schedule.primitives.loops import SplitAxis
from workbench.schedule.primitives.segment import CutCopy
from workbench.schedule.rewrites.rfactor import RFactor

_METHODS = ("full", "iota")  # of the fusion, as they may have no operand to find it by
_SEVERAL_RESULTS = ("welford", "var_mean")


def python_code(trace: Trace) -> str:
    writer = _Writer(trace.state)
    for step, before, after in trace.with_outcomes():
        writer.write(step, before, after)
    notes = [f"# {note}" for note in trace.notes]
    return "\n".join([*sorted(writer.imports), "import workbench as wb", "", *writer.lines, *notes, ""])


class _Writer:
    def __init__(self, final: State) -> None:
        self.lines = ["f = wb.Fusion()"]
        self.imports: set[str] = set()
        tensors = [*final.names, *(gone.name for gone in final.gone.values())]
        self._unbound = set(filter(is_variable, tensors))
        self._taken = set(tensors)
        self._scalars: dict[Symbol, str] = {}
        names = [*tensors, *(x.name for x in final.inputs if isinstance(x, Symbol))]
        stems = ("i" + "_" * length for length in itertools.count())
        self._index = next(
            s for s in stems if not any(re.fullmatch(rf"[irv]{s[1:]}\d+", name) for name in names)
        )

    def write(self, step: Step, before: State, after: State) -> None:
        if isinstance(step, AddScalar):
            self._declare(step)
            return
        if isinstance(step, RFactor) and sum(map(bool, step.names)) > bool(_own_name(step, before)):
            self._write_siblings(step, before)
            return
        call = self._call(step, before, after)
        if call is None:
            if not type(step).__module__.startswith("workbench.schedule"):
                self.imports.add(f"import {type(step).__module__}")
            self.lines.append(f"f.apply({literal(step)})")
            return
        # A tensor that an op made on the way gets its variable when it is first needed.
        for node in ast.walk(ast.parse(call)):
            if isinstance(node, ast.Name) and node.id in self._unbound:
                self._unbound.remove(node.id)
                self.lines.append(f"{node.id} = f[{node.id!r}]")
        targets = [after[tensor].name for tensor in _returned(step, before, after)]
        if targets and self._unbound.issuperset(targets):
            self._unbound.difference_update(targets)
            call = f"{', '.join(targets)} = {call}"
        self.lines.append(call)

    def _write_siblings(self, step: RFactor, state: State) -> None:
        """`rfactor` names one result alone, so all are named afterwards."""
        bare = replace(step, names=())
        self.lines.append(f"f[{state[step.tensor].name!r}].rfactor({list(step.axes)})")
        state = bare.apply(state)
        for tensor, name in zip(state.results, step.names, strict=False):
            if name:
                rename = Rename(tensor, name)
                self.write(rename, state, state := rename.apply(state))

    def _declare(self, step: AddScalar) -> None:
        choices = itertools.chain([step.name], (f"s{number}" for number in itertools.count()))
        name = next(name for name in choices if is_variable(name) and name not in self._taken)
        self._taken.add(name)
        self._scalars[Symbol(step.name, step.dtype)] = name
        self.lines.append(f"{name} = f.scalar({step.name!r}, {step.dtype.value!r})")

    def _call(self, step: Step, before: State, after: State) -> str | None:
        formulas = [x for x in getattr(step, "arguments", ()) if isinstance(x, Expr)]
        spell = Speller(before, self._scalars, self._index, reduce_variables(formulas, self._index))
        match step:
            case Define():
                return self._op(step, before, spell)
            case AddInput() if _contradicts_itself(step):
                return None
            case AddInput():
                shape = ", ".join(self._size(size, spell) for size in step.shape)
                return f"f.input({step.name!r}, [{shape}]{step.options})"
            case SplitAxis():
                factor = self._size(step.factor, spell) + ("" if step.inner else ", inner=False")
                factor += "" if step.tail is Tail.GUARD else f", tail={step.tail.value!r}"
                return f"{variable(before, step.tensor)}.split({step.axis}, {factor})"
            case SetSizes():
                return self._set_sizes(step, before)
            case Rename():
                return f"f[{before[step.tensor].name!r}].rename({step.name!r})"
            case SetInlinePositions() | SetComputeWith() | CutCopy():
                return None
        return _summarised(step, before)

    def _size(self, size: Expr, spell: Speller) -> str:
        is_named = isinstance(size, Symbol) and size == Symbol(size.name) and size not in self._scalars
        return repr(size.name) if isinstance(size, Symbol) and is_named else spell(size).text

    def _set_sizes(self, step: SetSizes, state: State) -> str | None:
        sizes = find(Symbol, *(axis.size for axis in state.axes.values()))
        if not {symbol.name for symbol in (*sizes, *self._scalars)}.issuperset(dict(step.sizes)):
            return None
        return f"f.set_sizes({{{', '.join(f'{name!r}: {literal(value)}' for name, value in step.sizes)}}})"

    def _op(self, step: Define, state: State, spell: Speller) -> str | None:
        def argument(value: Any) -> str:
            if isinstance(value, tuple):
                return f"[{', '.join(map(argument, value))}]"
            if isinstance(value, TensorRef):
                return variable(state, value.id)
            return (
                spell.formula(value) if isinstance(value, Expr) else literal(getattr(value, "value", value))
            )

        arguments = list(map(argument, step.arguments))
        is_found = step.operator in _METHODS or _finds_fusion(step, spell)
        if "original" in dict(step.options) or not (is_found or step.operator == "compute"):
            return None
        if step.operator == "compute":
            if f".{ReduceIndex.__name__}(" in arguments[1]:  # written out, it is not the lambda's own axis
                return None
            rank, formula = len(step.arguments[0]), step.arguments[1]
            indices = format_parameters(rank, formula, lambda size: self._size(size, spell), self._index)
            arguments[1] = f"lambda {indices}: {arguments[1]}"
            arguments += [] if is_found else ["fusion=f"]
        arguments += [f"{key}={argument(value)}" for key, value in step.options]
        if any(step.names):
            is_several = step.operator in _SEVERAL_RESULTS
            arguments.append(f"names={list(step.names)}" if is_several else f"name={step.names[0]!r}")
        return f"{'f' if step.operator in _METHODS else 'wb'}.{step.operator}({', '.join(arguments)})"


def _contradicts_itself(step: AddInput) -> bool:
    """A paste keeps strides that contradict the declaration, which `f.input` refuses."""
    tensor = step.apply(State()).tensors[0]
    return bool(tensor.given_layout and tensor.contradiction(tensor.given_layout))


def _finds_fusion(step: Define, spell: Speller) -> bool:
    """Whether an operand, as it is spelt, tells the op which fusion it belongs to."""
    operands = list(leaves(step.arguments))
    formulas = [spell(x) for x in operands if isinstance(x, Expr) and not isinstance(x, Const)]
    return any(isinstance(x, TensorRef) for x in operands) or any(code.is_bound for code in formulas)


def _returned(step: Any, before: State, after: State) -> tuple[TensorId, ...]:
    """The new tensors that the step's call gives back, if they have their last names."""
    if isinstance(step, AddInput | Define):
        return after.results if min(after.results) >= len(before.tensors) else ()
    return (after.results[_place(step, before)],) if hasattr(step, "names") else ()


def _place(step: Any, state: State) -> int:
    """An rfactor makes siblings, and returns the one that matches its tensor."""
    op = state[step.tensor].op
    return op.outputs.index(step.tensor) if op and len(step.names) > 1 else 0


def _own_name(step: RFactor, state: State) -> str | None:
    return dict(enumerate(step.names)).get(_place(step, state))


def _summarised(step: Step, before: State) -> str | None:
    statements = ast.parse(step.summary(before)).body
    if len(statements) != 1 or not isinstance(statements[0], ast.Assign | ast.Expr):
        return None
    call = ast.unparse(statements[0].value)
    if not any(names := list(getattr(step, "names", ()))):
        return call
    return f"{call[:-1]}{'' if call.endswith('()') else ', '}name={names[_place(step, before)]!r})"
