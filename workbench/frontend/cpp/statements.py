"""Runs through statements, taking the branches and loop trips that the program would."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.cpp.declarations import Declarer
from workbench.frontend.cpp.syntax import Syntax, parse, syntax_error, unreadable_syntax
from workbench.frontend.cpp.values import Array, Closure, Place, Scope, Set, of_fusion
from workbench.frontend.interp.values import Unknown
from workbench.frontend.recording import Recording

MOST_TRIPS = 10_000
DEEPEST_CALL = 20
_INERT = (
    "using_declaration",
    "namespace_alias_definition",
    "static_assert_declaration",
    "alias_declaration",
    "type_definition",
    "struct_specifier",
    "class_specifier",
)
_MUST_PASS = re.compile(r"(?:EXPECT|ASSERT)_NO_(?:THROW|FATAL_FAILURE)\s*\(")
_MUST_THROW = re.compile(r"(?:EXPECT|ASSERT)_(?:ANY_)?THROW\s*\(")
_SKIPS_TEST = re.compile(r"GTEST_SKIP\b")


@dataclass(frozen=True, slots=True)
class Jump:
    """How a statement ended, if not by falling through. With a condition, it may have done either."""

    kind: str
    value: Any = None
    unknown_condition: Unknown | None = None


class Interpreter(Declarer):
    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self._statement: Syntax | None = None
        self._calls = 0

    def note(self, reason: str) -> None:
        self.recording.skip(self._statement.excerpt if self._statement else "", reason)

    def invoke(self, closure: Closure, arguments: Sequence[Any]) -> Any:
        if self._calls >= DEEPEST_CALL:
            raise refusal(Kind.TOO_LARGE, f"Calls nest over {DEEPEST_CALL} deep here. Use a loop instead.")
        self._calls += 1
        try:
            with self.scoped(closure.scope), self.repeating():
                self.bind_parameters(closure.parameters, arguments)
                jump = self.execute(closure.body)
        finally:
            self._calls -= 1
        if jump and jump.unknown_condition:
            return jump.unknown_condition.derived(True)
        return self.converted(jump.value, closure.returns) if jump else None

    def execute(self, node: Syntax) -> Jump | None:
        """Once the fusion is compiled, what is not understood is passed over, as long as no step follows."""
        outer = self._statement, self.recording.line, self.passed_over
        self._statement, self.recording.line, self.passed_over = node, node.line, None
        try:
            jump = self.perform(node)
        except Error as error:
            if not self.is_compiled or error.diagnostic.kind != Kind.NOT_UNDERSTOOD or error is self.unread:
                raise
            self.unread = self.unread or Error(replace(error.diagnostic, line=self.recording.line))
            self.note("It is not understood, but the fusion has been compiled by then.")
            jump = None
        self._statement, self.recording.line, self.passed_over = outer
        return jump

    def in_turn(self, nodes: Iterator[Syntax] | Sequence[Syntax]) -> Jump | None:
        before, possible = self.unknown_condition, None
        try:
            for node in nodes:
                if jump := self.execute(node):
                    possible = _either(possible, jump)
                    if not jump.unknown_condition:
                        break
                    self.unknown_condition = self.unknown_condition or jump.unknown_condition
        finally:
            self.unknown_condition = before
        return possible

    def perform(self, node: Syntax) -> Jump | None:
        self.spend()
        if _MUST_THROW.match(node.opening):  # its statement is expected to change nothing
            self.recording.assertion(node.excerpt, None)
            return None
        if opening := _MUST_PASS.match(node.opening):
            return self._must_pass(node, opening.end())
        if node.is_broken:
            raise syntax_error(node.text)
        match node.kind:
            case "declaration" | "expression_statement":
                return self._simple(node)
            case "compound_statement":
                with self.scoped(self.scope):
                    return self.in_turn(node.children)
            case "if_statement" | "for_statement" | "while_statement" | "do_statement" | "switch_statement":
                with self.scoped(self.scope):
                    return {"if": self._if, "switch": self._switch}.get(node.kind[:-10], self._loop)(node)
            case "for_range_loop":
                return self._for_each(node)
            case "return_statement":
                return Jump("return", self.evaluate(node.children[0]) if node.children else None)
            case "break_statement" | "continue_statement":
                return Jump(node.kind.removesuffix("_statement"))
            case "try_statement":
                return self.execute(node["body"])
            case kind if kind in _INERT:
                return None
        raise unreadable_syntax(node)

    def _must_pass(self, node: Syntax, start: int) -> Jump | None:
        """The macro holds a statement. Only a step is known not to throw, by being taken."""
        before = self.state
        self.in_turn(parse(node.text[start : node.text.rfind(")")] + ";", node.line))
        self.recording.assertion(
            node.excerpt, True if self.state is not before and not self.is_compiled else None
        )
        return None

    def _simple(self, node: Syntax) -> Jump | None:
        before, assertions = self.state, self.recording.assertions_met
        if _SKIPS_TEST.match(node.opening):
            self.note("The test is read whether or not this machine would skip it.")
            return Jump("skip") if self.unknown_condition else None
        if node.kind == "declaration":
            self.declare(node)
        elif node.children:
            self.evaluate(node.children[0])
        if self.passed_over and self.state is before and self.recording.assertions_met == assertions:
            self.note(self.passed_over)
        return None

    @contextmanager
    def scoped(self, outer: Scope) -> Iterator[None]:
        before, self.scope = self.scope, outer.new_child()
        try:
            yield
        finally:
            self.scope = before

    def _condition(self, node: Syntax) -> Any:
        if node.kind != "condition_clause":
            return self.evaluate(node)
        for statement in node["initializer"].children if "initializer" in node.fields else ():
            self.execute(statement)
        if node["value"].kind != "declaration":
            return self.evaluate(node["value"])
        self.declare(node["value"])
        return self.lookup(node["value"]["declarator"].text.strip("*& "))

    def _if(self, node: Syntax) -> Jump | None:
        holds = self.truth(self._condition(node["condition"]))
        otherwise = node["alternative"].children if "alternative" in node.fields else []
        if not isinstance(holds, Unknown):
            return self.in_turn([node["consequence"]] if holds else otherwise)
        return self.perhaps([node["consequence"], *otherwise], holds)

    def perhaps(self, branches: Sequence[Syntax], why: Unknown) -> Jump | None:
        possible = None
        for branch in branches:
            with self.maybe_run(why):
                jump = self.execute(branch)
            if jump and jump.kind != "skip":
                possible = _either(possible, replace(jump, unknown_condition=why))
        return possible

    def _switch(self, node: Syntax) -> Jump | None:
        value, cases = self._condition(node["condition"]), node["body"].children
        if node["body"].is_broken or any(case.kind != "case_statement" or case.is_broken for case in cases):
            raise unreadable_syntax(node)
        labelled = [at for at, case in enumerate(cases) if "value" in case.fields]
        matches = {at: self.operate("==", value, self.evaluate(cases[at]["value"])) for at in labelled}
        starts = [at for at in labelled if matches[at] is True] + [
            at for at in range(len(cases)) if at not in matches
        ]
        unknown = next(
            (match for match in map(self.truth, matches.values()) if isinstance(match, Unknown)), None
        )
        reached = cases if unknown else cases[starts[0] :] if starts else []
        body = [child for case in reached for child in case.children if child.role != "value"]
        jump = self.perhaps(body, unknown) if unknown else self.in_turn(body)
        return None if jump and jump.kind == "break" else jump

    def _loop(self, node: Syntax) -> Jump | None:
        if start := node.fields.get("initializer"):
            self.declare(start) if start.kind == "declaration" else self.evaluate(start)
        return self._repeat(node["body"], self._trips(node))

    def _trips(self, node: Syntax) -> Iterator[Unknown | None]:
        """Yields before each trip: nothing, or why the number of trips is not known."""
        if node.kind == "do_statement":
            yield None
        condition = node.fields.get("condition")
        while holds := self.truth(self._condition(condition)) if condition else True:
            if isinstance(holds, Unknown) and "update" in node.fields:
                with self.maybe_run(holds):
                    self.evaluate(node["update"])
            yield holds if isinstance(holds, Unknown) else None
            if "update" in node.fields:
                self.evaluate(node["update"])

    def _for_each(self, node: Syntax) -> Jump | None:
        with self.scoped(self.scope):
            return self._repeat(node["body"], self._visits(node, self.evaluate(node["right"])))

    def _visits(self, node: Syntax, items: Any) -> Iterator[Unknown | None]:
        """As `_trips`, binding the variable of a loop over a range."""
        if isinstance(items, dict):
            items = [[key, items[key]] for key in Set(items).settled()]
        if isinstance(items, list):
            for at, _ in enumerate(items):
                self.bind(node["declarator"], node["type"].text, Place(items, at))
                yield None
            return
        why = items if isinstance(items, Unknown) else Unknown("the reader cannot list this range")
        each = Array() if isinstance(items, Array) else why.derived(of_fusion(items))
        self.bind(node["declarator"], node["type"].text, Place([each]))
        yield why.derived()

    @contextmanager
    def repeating(self) -> Iterator[None]:
        self.repeats += 1
        try:
            yield
        finally:
            self.repeats -= 1

    def _repeat(self, body: Syntax, trips: Iterator[Unknown | None]) -> Jump | None:
        with self.repeating():
            return self.take_trips(body, trips)

    def take_trips(self, body: Syntax, trips: Iterator[Unknown | None]) -> Jump | None:
        for trip, doubt in enumerate(trips):
            if trip == MOST_TRIPS:
                raise refusal(Kind.TOO_LARGE, f"This loop takes over {MOST_TRIPS:,} trips. Shorten it.")
            jump = None if doubt else self.execute(body)
            if jump and jump.kind == "continue":
                continue
            if doubt := doubt or (jump.unknown_condition if jump else None):
                # The second reading sees what the first made unknown.
                jump = _either(jump, self.perhaps([body, body], doubt))
            if jump or doubt:
                return jump if jump and jump.kind in ("return", "skip") else None
        return None


def _either(earlier: Jump | None, later: Jump | None) -> Jump | None:
    """The further of two jumps, where the earlier one may have been taken."""
    if earlier is None or later is None:
        return earlier or later
    furthest = max(earlier, later, key=lambda jump: ["skip", "continue", "break", "return"].index(jump.kind))
    return replace(furthest, unknown_condition=earlier.unknown_condition)
