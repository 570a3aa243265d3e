"""A text's own classes, which hold the Funcs of a pipeline and have methods to schedule them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.frontend.cpp.outline import Passage, statements
from workbench.frontend.cpp.syntax import Syntax, parse
from workbench.frontend.cpp.values import Braces, OfFusion, Place, Scope
from workbench.frontend.halide.cpp.functions import define_functions, is_statement, parsed, templated_closure
from workbench.frontend.halide.cpp.statements import Reader
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.values import not_understood

CLASS = re.compile(r"(?:class|struct)\s+(\w+)\s*\{")  # one with no base


@dataclass(eq=False)
class Instance(OfFusion):
    scope: Scope


class ClassReader(Reader):
    def __init__(self, m: Model) -> None:
        super().__init__(m)
        self._classes: dict[str, tuple[Passage, Scope]] = {}

    def define_classes(self, items: Sequence[Passage]) -> None:
        for item in items:
            if (found := CLASS.match(item.bare)) and re.search(r"\bFunc\b", item.bare):
                self._classes[found[1]] = item.body, self.scope

    def declare_members(self, members: Sequence[Passage]) -> Instance:
        """In the present scope, which becomes the object's."""
        self.scope["this"] = Place([made := Instance(self.scope)])
        define_functions(self, members)
        self.in_turn(parsed(self, filter(is_statement, members)))
        return made

    def is_type(self, name: str) -> bool:
        return name in self._classes or super().is_type(name)

    def is_of_halide(self, text: str) -> bool:
        return not self._classes.keys().isdisjoint(re.findall(r"\w+", text)) or super().is_of_halide(text)

    def converted(self, value: Any, type_: str) -> Any:
        if self.spelled(type_)[0] not in self._classes:
            return super().converted(value, type_)
        return self.constructed(type_, value) if isinstance(value, Braces) else value

    def constructed(self, type_: str, arguments: Sequence[Any]) -> Any:
        if (name := self.spelled(type_)[0]) not in self._classes:
            return super().constructed(type_, arguments)
        body, outer = self._classes[name]
        constructors = list(_constructors(name, body))
        members = list(statements(_without(body, [span for span, _ in constructors])))
        with self.scoped(outer), self.repeating():
            made = self.declare_members(members)
            if constructors or arguments:
                self._construct(name, [text for _, text in constructors], arguments)
        return made

    def _construct(self, name: str, constructors: Sequence[Passage], arguments: Sequence[Any]) -> None:
        choices = {templated_closure(self, _as_function(text))[0]: text for text in constructors}
        fitting = [closure for closure in choices if closure.takes(len(arguments))]
        if len(fitting) != 1:
            raise not_understood(f"Cannot tell which constructor of {name} this calls. Give it just one.")
        members, [closure] = self.scope, fitting
        with self.scoped(members):
            self.bind_parameters(closure.parameters, arguments)
            for member, given in _initializers(choices[closure]):
                if place := members.get(member):
                    values = self.arguments(given)
                    place.put(self.constructed(place.type, values))
                    self.christen(place.value, member)
            self.execute(closure.body)

    def evaluate(self, node: Syntax) -> Any:
        if node.kind == "this":
            return self.lookup("this")
        if node.kind == "call_expression" and (callee := node["function"]).kind == "field_expression":
            held = self.scope.get(callee["argument"].text)
            if held and isinstance(held.value, Instance):
                return self.call_value(self.evaluate(callee), node, "")
        return super().evaluate(node)

    def place(self, node: Syntax) -> Place:
        is_method = node.kind == "call_expression" and node["function"].kind == "field_expression"
        held = self.scope.get(node["function"]["argument"].text) if is_method else None
        if held and isinstance(held.value, Instance):
            return Place([self.evaluate(node)])
        return super().place(node)

    def field(self, owner: Any, name: str) -> Place:
        if isinstance(owner, Instance):
            return owner.scope.get(name) or Place([self.lookup(name)])
        return super().field(owner, name)


def _constructors(name: str, body: Passage) -> Iterator[tuple[range, Passage]]:
    start = re.compile(rf"(?:explicit\s+)?(?<![~\w])({name})\s*\([^;{{}}]*?\)\s*(?::[^;]*?[)}}]\s*)?\{{")
    for found in start.finditer(body.bare):
        if body.bare.count("{", 0, found.start()) == body.bare.count("}", 0, found.start()):
            block = next(statements(body.cut(found.end() - 1)))
            end = found.end() - 1 + len(block.text)
            yield range(found.start(), end), body.cut(found.start(1), end)


def _without(body: Passage, spans: Sequence[range]) -> Passage:
    text, bare = body.text, body.bare
    for span in spans:
        blank = re.sub(r"[^\n]", " ", text[span.start : span.stop])
        text, bare = (each[: span.start] + blank + each[span.stop :] for each in (text, bare))
    return Passage(body.line, text, bare)


def _parts(constructor: Passage) -> tuple[int, int]:
    """Where its initializers start, and where its body does."""
    found = re.match(r"\w+\s*\([^;{}]*?\)\s*(:[^;]*?[)}]\s*)?\{", constructor.bare)
    assert found
    return found.span(1) if found[1] else (found.end() - 1,) * 2


def _as_function(constructor: Passage) -> Passage:
    plain = _without(constructor, [range(*_parts(constructor))])
    return Passage(plain.line, f"void {plain.text}", f"void {plain.bare}")


def _initializers(constructor: Passage) -> Iterator[tuple[str, Syntax]]:
    listed = constructor.cut(*_parts(constructor))
    for statement in parse(f"f({listed.text[1:]});", listed.line):
        for each in statement.children[0]["arguments"].children if not statement.is_broken else [statement]:
            if each.kind not in ("call_expression", "compound_literal_expression"):
                raise not_understood(
                    f"The reader does not know the initializer `{each.excerpt}`. Assign the member."
                )
            yield each.children[0].text, each.children[-1]
