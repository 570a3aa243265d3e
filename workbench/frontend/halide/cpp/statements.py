"""C++ statements round a pipeline. Most fill buffers and check results, and are only skimmed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from workbench.arith.expr import Expr
from workbench.diagnostics import Error, Kind
from workbench.frontend.cpp.statements import Jump
from workbench.frontend.cpp.syntax import Syntax, parse
from workbench.frontend.cpp.values import Closure, Place
from workbench.frontend.halide.cpp.calls import Calls, Overloads
from workbench.frontend.halide.cpp.expressions import is_mutable
from workbench.frontend.halide.language import Origin
from workbench.frontend.halide.library.buffers import ON_DATA
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import flat, is_host_number
from workbench.frontend.interp.values import Unknown

_PLAIN_TRIPS = 3000  # in all, of the loops that cannot bear on a pipeline
_LOOPS = ("for_statement", "while_statement", "do_statement", "for_range_loop")
_OF_HALIDE = re.compile(
    r"\b(?:Func|Var|RDom|Expr|ImageParam|Param|Pipeline|Input|Output|set_min|crop|translate|transpose|slice)\b"
)
_WRITTEN = re.compile(
    r"\b(\w++)(?:\s*+\[[^;=]{0,200}\]|\.\w++)*\s*(?:(?:[-+*/%|&^]|<<|>>)?=(?!=)|\+\+|--)"
    r"|(?:\+\+|--|>>|[(,=]\s*&)\s*(\w+)"
    r"|\b(\w++)\.(?:push_back|emplace\w*|insert|resize|clear|pop_back|erase|data|begin)\b"
)
_LOCAL = re.compile(r"\b(?:int|float|double|size_t|u?int\d+_t)\s+(\w+)")
_ALIAS = re.compile(r"using\s+(\w+)\s*=\s*([^;]{1,200});|typedef\s+([^;]{1,200}?)\s*\b(\w+)\s*;")
_NAMESPACE = re.compile(r"namespace\s+(\w+)\s*=\s*(?:::)?Halide\b")
_ENUM = re.compile(r"enum\s+(?:class\s+|struct\s+)?(\w*)[^{;]*\{([^}]*)\}")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class Reader(Calls):
    def __init__(self, m: Model) -> None:
        super().__init__(m)
        self._plain_trips = 0
        self._loops_cut = 0
        self._early_returns = 0

    def execute(self, node: Syntax) -> Jump | None:
        """A statement that is not understood is passed over, if it mentions nothing of Halide's.

        A broken one may have been meant to do anything, so it stops the paste until a pipeline has been run.
        """
        outer, changes = self.m.origin, self.m.changes
        self.m.origin = Origin(node.line, node.excerpt)
        try:
            jump = super().execute(node)
        except Error as error:
            is_broken = error.diagnostic.kind is Kind.SYNTAX_ERROR and not self.m.pipelines
            if is_broken or self.m.changes != changes or not self._can_pass_over(node):
                line = error.diagnostic.line or self.m.origin.line
                raise Error(replace(error.diagnostic, line=line)) from None
            self.m.origin, jump = Origin(node.line, node.excerpt), None
            self._forget(node, f"the reader does not follow line {node.line}")
            self.m.skip("It is not understood, but does not touch the pipeline.")
        self.m.origin = outer
        return jump

    def _can_pass_over(self, node: Syntax) -> bool:
        may_jump = self.repeats and re.search(r"\b(?:return|break|continue)\b", node.text)
        return (bool(self.m.pipelines) or not (self.is_fragment or may_jump)) and self._is_plain(node)

    def perform(self, node: Syntax) -> Jump | None:
        if node.kind in ("alias_declaration", "type_definition") and (found := _ALIAS.match(node.text)):
            name, template = self.spelled(found[2] or found[3])
            self.aliases[found[1] or found[4]] = f"{name}<{template}>" if template else name
            return None
        if found := _NAMESPACE.match(node.opening):
            self.aliases[found[1]] = "Halide"
            return None
        if node.opening.startswith("enum") and (found := _ENUM.match(_COMMENT.sub("", node.text))):
            self._enumerate(found[1], found[2], node.line)
            return None
        cut = self._loops_cut
        jump = super().perform(node)
        if node.kind in _LOOPS and self._loops_cut > cut:
            self._forget(node, f"the loop on line {node.line} is not followed to its end")
        return jump

    def _enumerate(self, enumeration: str, members: str, line: int) -> None:
        value: Any = -1
        for name, _, stated in (member.partition("=") for member in members.split(",") if member.strip()):
            value = self.operate("+", value, 1)
            for statement in parse(f"return {stated};", line) if stated.strip() else ():
                value = (
                    self.evaluate(statement.children[0]) if statement.children else Unknown("it is damaged")
                )
            self.scope[name.strip()] = self.scope[f"{enumeration}::{name.strip()}"] = Place([value])

    def _texts(self, node: Syntax) -> list[str]:
        """The statement, and the text's functions that it may call."""
        texts, seen = [_COMMENT.sub("", node.text)], set[str]()
        for text in texts:
            for word in set(re.findall(r"\w+", text)) - seen:
                seen.add(word)
                value = self.scope[word].value if word in self.scope else None
                closures = [each for each, _ in value.choices] if isinstance(value, Overloads) else [value]
                texts += [closure.body.text for closure in closures if isinstance(closure, Closure)]
        return texts

    def is_of_halide(self, text: str) -> bool:
        return bool(_OF_HALIDE.search(text))

    def _is_plain(self, node: Syntax) -> bool:
        text = "\n".join(self._texts(node))
        words = set(re.findall(r"\w+", re.sub(r'"[^"\n]*"', "", text)))
        is_shadowed = set(_LOCAL.findall(text))
        values = flat(
            self.scope[word].value if word in self.scope else self.m.undeclared.get(word)
            for word in words - is_shadowed
        )
        return not self.is_of_halide(text) and not any(
            is_mutable(value) or (isinstance(value, Expr) and not is_host_number(value)) for value in values
        )

    def _forget(self, node: Syntax, why: str) -> None:
        """What a statement that was not followed may have written becomes unknown."""
        written = {"".join(found) for text in self._texts(node) for found in _WRITTEN.findall(text)}
        for name in written - set(_LOCAL.findall(node.text)):
            if (place := self.scope.get(name)) and not is_mutable(place.value):
                place.put(self.converted(Unknown(why), place.type))
        for declarator in node.all("declarator") if "type" in node.fields else ():
            for name in re.findall(r"\w+", declarator.text)[:1]:
                self.scope[name] = Place([self.converted(Unknown(why), node["type"].text)])
                self.christen(self.scope[name].value, name)

    def take_trips(self, body: Syntax, trips: Iterator[Unknown | None]) -> Jump | None:
        return super().take_trips(body, self._worth_taking(body, trips))

    def _worth_taking(self, body: Syntax, trips: Iterator[Unknown | None]) -> Iterator[Unknown | None]:
        """One trip is enough of a loop over data, or of one that only runs a pipeline again."""
        is_plain = self._is_plain(body)
        for trip in trips:
            changes, touched, runs = self.m.changes, self.data_touched, self.m.runs
            yield trip
            self._plain_trips += is_plain
            is_over_data = is_plain and (self.data_touched > touched or self._plain_trips > _PLAIN_TRIPS)
            if self.m.changes == changes and (is_over_data or self.m.runs > runs):
                self._loops_cut += 1
                self.m.skip(ON_DATA if is_plain else "Only the first trip that runs the pipeline is read.")
                return

    def perhaps(self, branches: Sequence[Syntax], why: Unknown) -> Jump | None:
        """A check of the results that may return is taken to pass."""
        jump = super().perhaps(branches, why)
        if not jump or jump.kind != "return" or not isinstance(jump.value, int | Unknown | None):
            return jump
        self._early_returns += 1
        self.note("The text may return here. It is read as if it went on.")
        return None

    def invoke(self, closure: Closure, arguments: Sequence[Any]) -> Any:
        before = self._early_returns
        result = super().invoke(closure, arguments)
        is_unsure = self._early_returns > before and isinstance(result, int | float)
        return Unknown("the function may return early") if is_unsure else result
