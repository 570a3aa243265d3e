"""A script as calls of the Python API.

The code names only what is public. A step that no call stands for is given to `f.apply` in its saved form,
which every later release can read.
"""

from __future__ import annotations

import ast
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from workbench.arith.expr import NARROW, Call, Const, Expr, Symbol, as_expr, cast, find, rewrite
from workbench.arith.printer import LONGEST_REPEAT, format_expr, repeated_parts
from workbench.diagnostics import Error
from workbench.export.retrace import Script, leaves
from workbench.ids import TensorId
from workbench.ir import python_syntax as syntax
from workbench.ir.op import Load, Position, Reduce
from workbench.ir.state import State, per_state
from workbench.ir.step import Transition
from workbench.ops.formulas import FORMULAS, on_scalars, op_of_primitive
from workbench.schedule.encoding import encode
from workbench.schedule.primitives.define import FACTORIES, AddInput, AddScalar, Define, Rename, SetSizes

_OPS_WITH_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "remainder")


class _NoCallError(Exception):
    """No call of the Python API gives exactly this step or expression."""


@dataclass(frozen=True, slots=True, repr=False)
class _Code(Expr):
    """Python text in the place of an expression. The printers write an unknown leaf by its `repr`."""

    text: str

    def __repr__(self) -> str:
        return self.text


class PythonWriter:
    """Each step writes its own call. This adds the variables, the names and the exact formulas.

    >>> f = wb.Fusion()
    >>> x = f.input("x", ("N",))
    >>> y = f.output(wb.compute(x.shape, lambda i: x[x.shape[0] - (i + 1)], name="y"))
    >>> print(f.export())
    import workbench as wb
    <BLANKLINE>
    f = wb.Fusion()
    x = f.input('x', ['N'])
    y = wb.compute([x.shape[0]], lambda i0: x[x.shape[0] - (i0 + 1)], name='y')
    f.output(y)
    <BLANKLINE>
    """

    def __init__(self, script: Script) -> None:
        self._script, final = script, script.state
        self._lines = ["import workbench as wb", "", "f = wb.Fusion()"]
        self._taken = {tensor.name for tensor in final.tensors}
        self._unbound = set(filter(syntax.is_variable, self._taken))  # the tensors with no variable yet
        self._scalars: dict[Symbol, str] = {}
        names = [*self._taken, *(x.name for x in final.inputs if isinstance(x, Symbol))]
        marks = ("_" * length for length in itertools.count())
        self._stem = next(f"i{x}" for x in marks if not any(re.fullmatch(rf"[irv]{x}\d+", n) for n in names))

    def code(self) -> str:
        for taken in self._script.transitions:
            try:
                self._write(taken)
            except _NoCallError:
                self._lines.append(f"f.apply({encode(taken.step)!r})")
        return "\n".join([*self._lines, *(f"# {note}" for note in self._script.notes), ""])

    def _write(self, taken: Transition) -> None:
        step = taken.step
        if isinstance(step, AddScalar):
            choices = itertools.chain([step.name], (f"s{number}" for number in itertools.count()))
            name = next(x for x in choices if syntax.is_variable(x) and x not in self._taken)
            self._taken.add(name)
            self._scalars[Symbol(step.name, step.dtype)] = name
            self._lines.append(f"{name} = f.scalar({step.name!r}, {step.dtype.value!r})")
        elif isinstance(step, Rename):  # its present name may be the variable of another tensor
            self._lines.append(f"f[{taken.before[step.tensor].name!r}].rename({step.name!r})")
        elif step.is_internal or _is_refused_by_api(taken):
            raise _NoCallError
        else:
            self._assign(taken, self._call(taken))

    def _call(self, taken: Transition) -> str:
        step: Any = taken.step
        printer = _FormulaPrinter(taken.before, self._scalars, self._stem)
        if isinstance(step, Define):
            call = _op_call(step, taken.before, printer)
        else:
            fields = {name: _map_leaves(printer.size, value) for name, value in step.fields.items()}
            call = replace(step, **fields).format_call(taken.before)
        given = dict(zip(taken.results, step.fields.get("names", ()), strict=False))
        if not any(names := [given.get(result) for result in _returned(taken)]):
            return call
        option = f"names={names}" if names[1:] else f"name={names[0]!r}"
        return f"{call[:-1]}{'' if call.endswith('()') else ', '}{option})"

    def _assign(self, taken: Transition, call: str) -> None:
        """Write a call. A tensor that an op made on the way gets its variable when it is first needed."""
        for node in ast.walk(ast.parse(call)):
            if isinstance(node, ast.Name) and node.id in self._unbound:
                self._unbound.remove(node.id)
                self._lines.append(f"{node.id} = f[{node.id!r}]")
        results = [taken.after[id_] for id_ in _returned(taken)]
        targets = [x.name for x in results if x.name == self._script.state.tensors[x.id].name]
        if results and len(targets) == len(results) and self._unbound.issuperset(targets):
            self._unbound.difference_update(targets)
            call = f"{', '.join(targets)} = {call}"
        self._lines.append(call)


def _op_call(step: Define, state: State, printer: _FormulaPrinter) -> str:
    """An op finds its fusion by an operand. `compute` can also be told, and some are the fusion's own."""
    formulas = (x for x in leaves(step.arguments) if isinstance(x, Expr))
    finds_fusion = step.tensor_ids() or find(Symbol, *formulas)
    if step.operator == "compute":
        shape, formula = step.arguments
        sizes = syntax.format_argument(state, _map_leaves(printer.argument, shape))
        stage = printer.stage(len(shape), rewrite(as_expr(formula), _cast_folded))
        return f"wb.compute({sizes}, {stage}{'' if finds_fusion else ', fusion=f'})"
    if step.operator == "update":
        options = [f"{name}={bool(value)}" for name, value in step.options]
        return f"wb.update({', '.join([*printer.update(*step.arguments), *options])})"
    if "original" in dict(step.options) or not (finds_fusion or step.operator in FACTORIES):
        raise _NoCallError
    arguments, options = _map_leaves(printer.argument, (step.arguments, step.options))
    return Define(step.operator, arguments, options).format_call(state)


def _returned(taken: Transition) -> tuple[TensorId, ...]:
    """The tensors that the step's call gives back. Of the siblings that an rfactor makes, it gives one."""
    results, subject = taken.results, taken.step.subject
    if results[1:] and subject is not None:
        return (results[taken.before.op_outputs(subject).index(subject)],)
    return results


def _is_refused_by_api(taken: Transition) -> bool:
    """Whether a paste or a saved file holds the step with arguments that its call does not accept."""
    step, state = taken.step, taken.after
    if isinstance(step, AddInput):
        tensor = state[taken.results[0]]
        return bool(tensor.given_layout and tensor.contradiction(tensor.given_layout))
    if isinstance(step, SetSizes):
        symbols = [*find(Symbol, *(axis.size for axis in state.axes.values())), *state.inputs]
        return not {x.name for x in symbols if isinstance(x, Symbol)}.issuperset(dict(step.sizes))
    return False


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    return tuple(_map_leaves(function, x) for x in value) if isinstance(value, tuple) else function(value)


@per_state
def size_sources(state: State) -> dict[Expr, tuple[TensorId, int]]:
    """For each symbolic size, the first tensor that has it, and along which axis."""
    sources: dict[Expr, tuple[TensorId, int]] = {}
    for tensor in state:
        for axis, size in enumerate(tensor.shape):
            if not isinstance(size, Const):
                sources.setdefault(size, (tensor.id, axis))
    return sources


class _FormulaPrinter:
    """Writes the expressions of one step as Python that builds exactly the same expressions.

    `scalars` holds the variables of the scalar inputs, and `stem` starts the names of a stage's indices.
    """

    def __init__(self, state: State, scalars: Mapping[Symbol, str], stem: str) -> None:
        self._state, self._stem = state, stem
        self._variables: dict[Expr, str] = dict(scalars.items())

    def argument(self, value: Any) -> Any:
        """A value among a step's fields, as code if its `repr` would not rebuild it."""
        if isinstance(value, float) and not math.isfinite(value):
            return _Code(f"float('{value}')")
        if not isinstance(value, Expr) or (_is_number(value) and value.dtype.is_integer):
            return value
        bindings = []  # each long part that is used again gets a variable
        for number, part in enumerate(repeated_parts([value], LONGEST_REPEAT)):
            bindings.append(f"v{self._stem[1:]}{number} := {self._text(part)}")
            self._variables[part] = f"v{self._stem[1:]}{number}"
        return _Code(f"({', '.join(bindings)}, {self._text(value)})[-1]" if bindings else self._text(value))

    def size(self, value: Any) -> Any:
        """Like `argument`, where the API takes the name of a symbolic size."""
        is_name = isinstance(value, Symbol) and value == Symbol(value.name) and value not in self._variables
        return _Code(repr(value.name)) if is_name else self.argument(value)

    def stage(self, rank: int, formula: Expr) -> Expr:
        """The lambda that `wb.compute` takes."""
        self._variables.update(syntax.reduce_variables([formula], self._stem).items())
        indices = syntax.format_parameters(rank, formula, lambda x: format_expr(self.size(x)), self._stem)
        return _Code(f"lambda {indices}: {format_expr(self.argument(formula))}")

    def update(self, starts: Sequence[syntax.TensorRef], over: tuple[Expr, ...], *parts: Any) -> list[str]:
        """The tensors and the lambda that `wb.update` takes."""

        def spell(formula: Any) -> str:
            return format_expr(as_expr(self.argument(rewrite(as_expr(formula), _cast_folded))))

        self._variables.update(syntax.reduce_variables(over, self._stem).items())
        indices, values, condition = parts
        return syntax.format_update(self._state, starts, over, indices, values, condition, spell, self._stem)

    def _text(self, expr: Expr) -> str:
        return format_expr(self._printable(expr))

    def _printable(self, expr: Expr) -> Expr:
        """The expression with code in the place of each part that is not one of Python's operators."""
        if expr in self._variables:
            return _Code(self._variables[expr])
        match expr:
            case Const(value=value):
                number = syntax.format_argument(self._state, value)
                return _Code(number) if _is_number(expr) else self._cast(as_expr(value), expr)
            case Position():
                return _Code(f"{self._stem}{expr.axis}")
            case Load():
                return _Code(syntax.format_load(self._state, expr, ", ".join(map(self._text, expr.indices))))
            case Reduce():
                term, over = self._text(expr.term), list(map(self._text, expr.over))
                return _Code(syntax.format_reduction(expr, term, over))
            case _ if source := size_sources(self._state).get(expr):
                return _Code(f"{syntax.variable(self._state, source[0])}.shape[{source[1]}]")
            case Call(function="cast"):
                return self._cast(_unchecked(expr.args[0]), expr)
            case Call():
                return self._printable(expr.args[0]) if expr.function == NARROW else self._op(expr)
        raise _NoCallError

    def _cast(self, operand: Expr, result: Expr) -> Expr:
        if cast(operand, result.dtype) != result:
            raise _NoCallError
        return _Code(f"wb.cast({self._text(operand)}, {result.dtype.value!r})")

    def _op(self, call: Call) -> Expr:
        """Constants are written as plain numbers if the op then gives them the same types."""
        name = op_of_primitive(call.function)
        name = "truediv" if name == "div" and call.dtype.is_float else name
        exact = list(map(_unchecked, call.args))
        for operands in ([as_expr(x.value) if isinstance(x, Const) else x for x in exact], exact):
            with suppress(Error):
                if name not in FORMULAS or on_scalars(name, operands) != call:
                    continue
                codes = list(map(self._printable, operands))
                if all(map(_is_number, operands)):  # Python would compute it at once
                    codes[0] = self._cast(operands[0], operands[0])
                if name in _OPS_WITH_OPERATORS:
                    return call.with_children(tuple(codes))
                return _Code(f"wb.{name}({', '.join(map(format_expr, codes))})")
        raise _NoCallError


def _cast_folded(expr: Expr) -> Expr:
    """A reader may leave a cast around a constant. No call builds that, since `wb.cast` folds it."""
    return cast(expr.args[0], expr.dtype) if isinstance(expr, Call) and expr.function == "cast" else expr


def _is_number(expr: Expr) -> bool:
    """Whether it is a constant of the type that Python gives its value."""
    return isinstance(expr, Const) and as_expr(expr.value) == expr


def _unchecked(expr: Expr) -> Expr:
    """An operand without its checked cast, which the op around it puts back."""
    return expr.args[0] if isinstance(expr, Call) and expr.function == NARROW else expr
