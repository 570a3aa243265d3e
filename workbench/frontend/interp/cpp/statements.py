"""Runs through statements, taking the branches and loop iterations that the program would."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from workbench.frontend.interp.cpp import assertions, declarations, functions
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.source.syntax import Syntax, syntax_error, unreadable_syntax
from workbench.frontend.interp.cpp.values import Data, Jump, Place, entries, further, item, of_fusion
from workbench.frontend.interp.values import Unknown, too_large
from workbench.frontend.limits import LIMITS

LOOPS = ("for_statement", "while_statement", "do_statement", "for_range_loop")
_SKIPS_TEST = re.compile(r"GTEST_SKIP\b")


def perform(cpp: Interpreter, node: Syntax) -> Jump | None:
    cpp.spend()
    if assertions.is_on_statement(node):
        assertions.record_statement(cpp, node)
        return None
    if node.is_broken:
        raise syntax_error(node.text)
    match node.kind:
        case "declaration" | "expression_statement":
            return _simple(cpp, node)
        case "return_statement":
            return Jump("return", cpp.evaluate(node.children[0]) if node.children else None)
        case "break_statement" | "continue_statement":
            return Jump(node.kind.removesuffix("_statement"))
        case "try_statement":
            return cpp.execute(node["body"])
        case kind if kind in _BLOCKS:
            with cpp.scoped(cpp.scope):
                return _BLOCKS[kind](cpp, node)
        case "alias_declaration" | "type_definition" | "namespace_alias_definition":
            declarations.alias(cpp, node)
        case "enum_specifier":
            declarations.enumerate_(cpp, node)
        case "struct_specifier" | "class_specifier":
            functions.define_class(cpp, node)
        case kind if kind not in ("using_declaration", "static_assert_declaration"):
            raise unreadable_syntax(node)
    return None


def _simple(cpp: Interpreter, node: Syntax) -> Jump | None:
    before = cpp.recording.step_count, cpp.recording.assertions_met
    if _SKIPS_TEST.match(node.opening):
        cpp.note("The workbench reads the test even if gtest would skip it on this machine.")
        return Jump("skip") if cpp.unknown_condition else None
    if node.kind == "declaration":
        declarations.declare(cpp, node)
    elif node.children:
        cpp.evaluate(node.children[0])
    if cpp.passed_over and before == (cpp.recording.step_count, cpp.recording.assertions_met):
        cpp.note(cpp.passed_over)
    return None


def _condition(cpp: Interpreter, node: Syntax) -> Any:
    if node.kind != "condition_clause":
        return cpp.evaluate(node)
    for statement in node["initializer"].children if "initializer" in node.fields else ():
        cpp.execute(statement)
    if node["value"].kind != "declaration":
        return cpp.evaluate(node["value"])
    declarations.declare(cpp, node["value"])
    return cpp.lookup(node["value"]["declarator"].text.strip("*& "))


def _if(cpp: Interpreter, node: Syntax) -> Jump | None:
    holds = cpp.dialect.truth(_condition(cpp, node["condition"]))
    otherwise = node["alternative"].children if "alternative" in node.fields else []
    if not isinstance(holds, Unknown):
        return cpp.in_turn([node["consequence"]] if holds else otherwise)
    return cpp.dialect.perhaps([node["consequence"], *otherwise], holds)


def perhaps(cpp: Interpreter, branches: Sequence[Syntax], why: Unknown) -> Jump | None:
    possible = None
    for branch in branches:
        with cpp.maybe_run(why):
            jump = cpp.execute(branch)
        if jump and jump.kind != "skip":
            possible = further(possible, replace(jump, condition=why))
    return possible


def _switch(cpp: Interpreter, node: Syntax) -> Jump | None:
    dialect, value, cases = cpp.dialect, _condition(cpp, node["condition"]), node["body"].children
    if node["body"].is_broken or any(case.kind != "case_statement" or case.is_broken for case in cases):
        raise unreadable_syntax(node)
    labels = {at: cpp.evaluate(case["value"]) for at, case in enumerate(cases) if "value" in case.fields}
    matches = {at: dialect.truth(dialect.operate("==", value, label)) for at, label in labels.items()}
    starts = [at for at in matches if matches[at]] + [at for at in range(len(cases)) if at not in matches]
    unknown = next((match for match in matches.values() if isinstance(match, Unknown)), None)
    reached = cases if unknown else cases[starts[0] :] if starts else []
    body = [child for case in reached for child in case.children if child.role != "value"]
    jump = dialect.perhaps(body, unknown) if unknown else cpp.in_turn(body)
    return None if jump and jump.kind == "break" else jump


def _loop(cpp: Interpreter, node: Syntax) -> Jump | None:
    if start := node.fields.get("initializer"):
        declarations.declare(cpp, start) if start.kind == "declaration" else cpp.evaluate(start)
    body = node["body"]
    iterations = (
        _visits(cpp, node, cpp.evaluate(node["right"])) if "right" in node.fields else _iterations(cpp, node)
    )
    with cpp.budget.repeating():
        for iteration, why in enumerate(cpp.dialect.iterations(body, iterations)):
            if iteration == LIMITS.loop_trips:
                raise too_large(
                    f"This loop runs for over {LIMITS.loop_trips:,} iterations. Reduce its trip count."
                )
            jump = None if why else cpp.execute(body)
            if jump and jump.kind == "continue":
                continue
            if why := why or (jump.condition if jump else None):
                # The second reading sees what the first made unknown.
                jump = further(jump, cpp.dialect.perhaps([body, body], why))
            if jump or why:
                return jump if jump and jump.kind in ("return", "skip") else None
    return None


def _iterations(cpp: Interpreter, node: Syntax) -> Iterator[Unknown | None]:
    """Yields before each iteration: nothing, or why the trip count is not known."""
    if node.kind == "do_statement":
        yield None
    condition = node.fields.get("condition")
    while holds := cpp.dialect.truth(_condition(cpp, condition)) if condition else True:
        if isinstance(holds, Unknown) and "update" in node.fields:
            with cpp.maybe_run(holds):
                cpp.evaluate(node["update"])
        yield holds if isinstance(holds, Unknown) else None
        if "update" in node.fields:
            cpp.evaluate(node["update"])


def _visits(cpp: Interpreter, node: Syntax, items: Any) -> Iterator[Unknown | None]:
    """As `_iterations`, binding the variable of a loop over a range."""
    if isinstance(items, dict):
        items = entries(items)
    if isinstance(items, list):
        for at, _ in enumerate(items):
            declarations.bind(cpp, node["declarator"], node["type"].text, item(items, at))
            yield None
        return
    why = items if isinstance(items, Unknown) else Unknown("the workbench cannot iterate over this range")
    each = type(items)() if isinstance(items, Data) else why.derived(of_fusion(items))
    declarations.bind(cpp, node["declarator"], node["type"].text, Place([each]))
    yield why.derived()


_BLOCKS: dict[str, Callable[[Interpreter, Syntax], Jump | None]] = {
    "compound_statement": lambda cpp, node: cpp.in_turn(node.children),
    "if_statement": _if,
    "switch_statement": _switch,
    **dict.fromkeys(LOOPS, _loop),
}
