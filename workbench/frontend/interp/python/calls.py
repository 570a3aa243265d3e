"""Calls of the text's own functions and classes, and of Python's."""

from __future__ import annotations

import ast
from functools import reduce
from typing import Any

from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.interpreter import Interpreter
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import (
    Bound,
    Class,
    Distinct,
    Function,
    Instance,
    Jump,
    Member,
    Overlong,
    Scope,
    Super,
    last_name,
    spoil,
)
from workbench.frontend.interp.values import Unknown, too_large
from workbench.frontend.limits import LIMITS

_BINARY = {"add": ast.Add(), "sub": ast.Sub(), "mul": ast.Mult(), "and_": ast.BitAnd(), "or_": ast.BitOr()}
_COMPARING = ("get", "index", "count", "sort", "remove", "add", "setdefault")  # which need known items
_TYPES: dict[str | None, type] = {kind.__name__: kind for kind in (int, float, bool, str, list, tuple, dict)}


def define_function(py: Interpreter, parameters: ast.arguments, body: list[Statement]) -> Function:
    positional = [*parameters.posonlyargs, *parameters.args][::-1]
    pairs = [
        *zip(positional, parameters.defaults[::-1], strict=False),
        *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
    ]
    defaults = {parameter.arg: py.evaluate(value) for parameter, value in pairs if value}
    scope = py.scope.parent if py.scope.is_class and py.scope.parent else py.scope
    made = Function(py.here, parameters, body, scope, defaults)
    if not py.scope.is_class:
        py.declared.append(made)
    return made


def apply(py: Interpreter, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
    match callee:
        case Function() if callee.is_wrapped:
            wrapper = Unknown(
                f"the function on line {callee.source.line} is wrapped by a decorator that the text defines"
            )
            return py.dialect.apply(wrapper, arguments, options)
        case Super():
            return callee
        case Function():
            return invoke(py, callee, arguments, options)
        case Bound():
            return apply(py, callee.function, [*callee.arguments, *arguments], callee.options | options)
        case Instance() if "__call__" in callee.members:
            return apply(py, member_of(py, callee, "__call__"), arguments, options)
        case Class():
            return instantiate(py, callee, arguments, options)
        case Member(owner=list() | tuple() | dict() | str()):
            return _on_container(py, callee.owner, callee.name, arguments, options)
        case Unknown() if last_name(callee) in standard.WRITERS:
            py.spoil_aliases(callee)
    return py.dialect.call_named(getattr(callee, "name", None) or "….a call", arguments, options)


def hand_over(py: Interpreter, path: str, given: list[Any]) -> None:
    """A function that the text does not define may call those that it is given, any number of times.

    So one that can get at the program is read as code that may not run, in which a step stops the paste.
    """
    if "raises" in path.lower():  # what must fail is expected to change nothing
        return
    why = Unknown(f"the text does not say when {path.removeprefix('….')} calls the function that it is given")
    for callback in (x for x in py.within_reach(given) if isinstance(x, Function | Bound)):
        if any(map(py.dialect.is_of_program, py.within_reach(callback, through_functions=True))):
            with py.maybe_run(why):
                py.dialect.apply(callback, [], {"**": why})


def invoke(py: Interpreter, function: Function, arguments: list[Any], options: dict[str, Any]) -> Any:
    if len(py.stack) > LIMITS.call_depth:
        raise too_large(
            f"Function calls are nested more than {LIMITS.call_depth} deep here. Inline some of them."
        )
    function.was_called = True
    outer, condition, depth = py.scope, py.unknown_condition, len(py.stack)
    py.scope = Scope(function.scope, _parameters(py, function, arguments, options))
    if function.inherited and arguments:
        methods = ((name, x) for name, x in function.inherited.items() if isinstance(x, Function))
        py.scope.names["super"] = Super({name: Bound(x, (arguments[0],)) for name, x in methods})
    yielded = py.scope.names["yield"] = [] if function.is_generator else None  # it is read as a list
    py.stack.append(function.source)
    result, raised = None, None
    try:
        py.follow(function.body)
    except Jump as jump:
        raised = jump if jump.kind is ast.Raise else None
        result = Unknown(f"line {py.here.line} raises an exception") if raised else jump.value
    if py.unknown_condition and py.unknown_condition is not condition:
        result = py.one_of(py.unknown_condition, result)
    del py.stack[depth:]
    py.scope, py.unknown_condition = outer, condition
    py.at(py.here)
    if raised and py.tries:
        raise raised
    return result if yielded is None or isinstance(result, Unknown) else yielded


def member_of(py: Interpreter, owner: Instance | Class, name: str) -> Any:
    """What an instance has from its class, or a class from its body."""
    member = owner.members[name]
    if not isinstance(member, Function) or member.is_marked("staticmethod"):
        return member
    if isinstance(owner, Class):
        return Bound(member, (owner,)) if member.is_marked("classmethod") else member
    if member.is_marked("property", "cached_property"):
        return invoke(py, member, [owner], {})
    return Bound(member, (owner,))


def _parameters(
    py: Interpreter, function: Function, given: list[Any], options: dict[str, Any]
) -> dict[str, Any]:
    """One that the call leaves out is a name that the text does not define."""
    spec = function.parameters
    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    names = [*positional, *(parameter.arg for parameter in spec.kwonlyargs)]
    values = {} if "**" in options else dict(function.defaults)
    values |= dict(zip(positional, given, strict=False))
    values |= {key: value for key, value in options.items() if key in names}
    values |= {name: py.undefined_value(name, options.get("**")) for name in names if name not in values}
    if spec.vararg:
        values[spec.vararg.arg] = options.get("**", tuple(given[len(positional) :]))
    if spec.kwarg:
        values[spec.kwarg.arg] = {key: value for key, value in options.items() if key not in names}
    return values


def call_test(py: Interpreter, function: Function, arguments: list[Any]) -> Any:
    """Call a function that the text never calls, as pytest would. It is read for its first case."""
    case: dict[str, Any] = {}
    for decorator in function.source.decorators:
        match decorator:
            case ast.Call(ast.Attribute(attr="parametrize"), [names, cases, *_]):
                case |= _first_case(py, py.evaluate(names), py.evaluate(cases))
    return invoke(py, function, arguments, case)


def _first_case(py: Interpreter, names: Any, cases: Any) -> dict[str, Any]:
    keys = names.replace(",", " ").split() if isinstance(names, str) else names
    if not isinstance(keys, list | tuple) or not isinstance(cases, list | tuple | range) or not cases:
        return {}
    values = [cases[0]] if len(keys) == 1 else cases[0]
    pairs = zip(keys, values if isinstance(values, list | tuple) else (), strict=False)
    if case := {key: value for key, value in pairs if isinstance(key, str) and py.given(key) is None}:
        py.dialect.assume(f"The test is parametrized, and only the first value of {', '.join(case)} is used.")
    return case


def instantiate(py: Interpreter, made: Class, arguments: list[Any], options: dict[str, Any]) -> Instance:
    made.was_called = True
    instance = py.dialect.new_instance(made)
    if isinstance(start := made.members.get("__init__"), Function):
        invoke(py, start, [instance, *arguments], options)
    elif made.fields:
        given = dict(zip(made.fields, arguments, strict=False)) | options
        instance.attributes |= dict.fromkeys(made.fields, options["**"]) if "**" in options else given
        if isinstance(finish := made.members.get("__post_init__"), Function):
            invoke(py, finish, [instance], {})
    return instance


def _on_container(
    py: Interpreter, held: Any, name: str, arguments: list[Any], options: dict[str, Any]
) -> Any:
    before = py.looked_through(held, arguments) if name != "append" else []
    compares = name in _COMPARING or (name == "pop" and isinstance(held, dict))
    compared = [list(held), arguments[:1]] if compares else []
    odd = next((x.derived() for x in py.looked_through(*compared) if isinstance(x, Unknown)), None)
    if name in standard.READERS:
        return odd or py.attempt(standard.READERS[name], held, *arguments, **options)
    result = py.unknown_condition or odd or py.unknown_here()
    if name in standard.WRITERS and not py.unknown_condition and not odd:
        result = py.attempt(standard.WRITERS[name], held, *arguments, **options)
        if name in ("pop", "setdefault") and any(result is x for x in before):
            return result  # an item that is unknown, and no failure
    if isinstance(result, Unknown):
        spoil(held, result)
    return result


def call_builtin(py: Interpreter, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    name, builtin = path.rpartition(".")[2], standard.builtin_name(path)
    if builtin in standard.ON_CONTAINERS:
        if builtin != "len":
            py.looked_through(arguments)
        return py.attempt(standard.ON_CONTAINERS[builtin], *arguments, **options)
    items = py.looked_through(arguments, options)
    if builtin in standard.ON_NUMBERS and all(map(standard.is_plain, items)):
        operation = standard.ON_NUMBERS.get(path.replace("np.", "numpy."), standard.ON_NUMBERS[builtin])
        return py.attempt(operation, *arguments, **options)
    match builtin or path, *arguments:
        case "sum", terms, *start if (
            path == "sum" and not options and isinstance(terms := py.listed(terms), list)
        ):
            return _fold(py, py.dialect.named("operator.add"), [*(start[:1] or [0]), *terms])
        case "reduce" | "functools.reduce", callee, terms, *start if not options:
            if isinstance(terms := py.listed(terms), list) and (start or terms):
                return _fold(py, callee, [*start[:1], *terms])
        case "isinstance", value, kinds:
            return py.dialect.is_instance(value, kinds)
        case "getattr", owner, str(attribute):
            return py.dialect.attribute(owner, attribute)
        case "setattr", owner, str(attribute), value:
            return py.dialect.set_attribute(owner, attribute, value)
        case "map" | "filter", callee, list() | tuple() | range() as values:
            return _mapped(py, builtin, callee, values[: LIMITS.container_items + 1])
        case "complex", *_:
            return 1j
        case _, left, right if path.startswith("operator.") and name in _BINARY:
            return py.dialect.operate(_BINARY[name], left, right)
        case _, Function() as function, *first if name == "partial":
            return Bound(function, tuple(first), options)
    return py.dialect.foreign(path, arguments, options)


def _fold(py: Interpreter, callee: Any, items: list[Any]) -> Any:
    py.spend(len(items))
    return reduce(lambda a, b: py.dialect.apply(callee, [a, b], {}), items)


def _mapped(py: Interpreter, how: str, callee: Any, items: Any) -> Any:
    if len(items) > LIMITS.container_items:
        raise Overlong
    py.spend(len(items))
    results = [py.dialect.apply(callee, [item], {}) for item in items]
    if how == "map":
        return results
    if not all(isinstance(result, bool) for result in results):
        return py.unknown_here()
    return [item for item, is_kept in zip(items, results, strict=True) if is_kept]


def is_instance(py: Interpreter, value: Any, kinds: Any) -> bool | Unknown:
    """Known for Python's own values and types."""
    names = [getattr(kind, "name", None) for kind in (kinds if isinstance(kinds, tuple) else [kinds])]
    types = tuple(_TYPES[name] for name in names if name in _TYPES)
    if isinstance(value, types) and not isinstance(value, Distinct):
        return True
    return False if len(types) == len(names) and not isinstance(value, Unknown) else py.unknown_here()
