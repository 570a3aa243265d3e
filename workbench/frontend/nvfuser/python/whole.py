"""Reads a whole text: its statements, then the functions and classes that it defines but never calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from workbench.frontend.interp.python.calls import call_test, instantiate
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import Class, Function
from workbench.frontend.nvfuser.python.dialect import Script
from workbench.frontend.nvfuser.python.values import Definition, takes_definition
from workbench.frontend.text.signs import FUSION_DEFINITION

_NAMES_INPUT = re.compile(r"(\w+) = \w+\.define_tensor\(")
_NAMES_TENSOR = re.compile(r"(\w+) = \w+\.(?:define_tensor\(|ops\.)")
_MAKES_DEFINITION = re.compile(r"\bFusionDefinition\(")


def read_whole(script: Script, statements: Sequence[Statement]) -> None:
    py = script.py
    with py.reading(statements[0]):
        for at, statement in enumerate(statements):
            _start_another_fusion(py.scope.names, statements, at)
            py.follow_outermost(statement)
        # Those that make their own definition go first, as they may call the others.
        for pattern in (_MAKES_DEFINITION, FUSION_DEFINITION):
            for declared in py.declared:  # which grows, as functions define more
                py.unknown_condition = None
                if not declared.was_called and declared.source.mentions(pattern, py.spend):
                    py.at(declared.source)
                    _call_unused(script, declared)
        script.is_over = False
        for definition in script.instances:
            script.define(definition)


def _start_another_fusion(names: dict[str, Any], statements: Sequence[Statement], at: int) -> None:
    """Bare statements that declare inputs start a new fusion, if the last one has its outputs.

    They stand in a new fence, or after a sentence and give a new input to a name that has a value already.
    They are more of the same fusion if they also read one of its tensors.
    """
    following, region = statements[at : at + 200], statements[at].region
    if at and statements[at - 1].region == region:
        code = () if statements[at - 1].is_code else takewhile(lambda each: each.is_code, following)
        if not any((found := _NAMES_INPUT.match(each.text)) and found[1] in names for each in code):
            return
    if not _reads_earlier_tensor(statements[max(at - 200, 0) : at], following):
        for name in [name for name, x in names.items() if isinstance(x, Definition) and x.has_output]:
            if any(each.region == region and f"{name}.define_tensor(" in each.text for each in following):
                del names[name]


def _reads_earlier_tensor(before: Sequence[Statement], following: Sequence[Statement]) -> bool:
    """Whether they do so before their first output, and before they declare any input again."""
    earlier = {found[1] for statement in before if (found := _NAMES_TENSOR.match(statement.text))}
    for statement in (part for each in following for part in each.parts()):
        if statement.node is None or not statement.is_code:
            continue
        declared = _NAMES_INPUT.match(statement.text)
        if isinstance(statement.node, ast.FunctionDef) or (declared and declared[1] in earlier):
            return False
        names = [node for node in ast.walk(statement.node) if isinstance(node, ast.Name)]
        if any(name.id in earlier and isinstance(name.ctx, ast.Load) for name in names):
            return True
        earlier -= {name.id for name in names}
        if ".add_output(" in statement.text:
            break
    return False


def _call_unused(script: Script, declared: Function | Class) -> None:
    py = script.py
    if isinstance(declared, Function):
        _call_test(script, declared, [Definition()] if takes_definition(declared) else [])
    elif isinstance(instance := instantiate(py, declared, [], {}), Definition):
        script.define(instance)
    else:
        for member in declared.members.values():
            if isinstance(member, Function) and not member.was_called:
                py.at(member.source)
                if member.source.mentions(FUSION_DEFINITION, py.spend):
                    _call_test(script, member, [instance])


def _call_test(script: Script, function: Function, arguments: list[Any]) -> None:
    """Once the test that builds the fusion has returned, what other tests do and assert is not about it."""
    earlier = script.target
    call_test(script.py, function, arguments)
    script.is_over |= script.target is not earlier
