"""Finds Python's statements in text that may hold prose, traces and damaged lines too."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from workbench.repro.cpp.syntax import LONGEST_STATEMENT
from workbench.repro.markup import Region

DEEPEST_BLOCK = 40
FUSION_CALL = re.compile(r"\b(\w++)\.(?:ops\.|sched\.|define_[a-z]+\(|add_output\(|from_pytorch\()")

_MARGIN = re.compile(r"^(?:\[rank\d+\]: ?|In \[\d+\]: | {3,6}\.\.\.: |\.\.\. (?=[ \w\])]))", re.MULTILINE)
_TRACED = re.compile(r'^([ \t]*File "[^\n]*", line \d+[^\n]*\n)[ \t]+[^\n]*', re.MULTILINE)
_TOKEN = re.compile(
    r'"""[^"]*+(?:"(?!"")[^"]*+)*+"""' r"|'''[^']*+(?:'(?!'')[^']*+)*+'''"
    r'|"(?:[^"\\\n]|\\.){0,2000}+"' r"|'(?:[^'\\\n]|\\.){0,2000}+'"
    r"|#[^\n]*|\\\n|[()\[\]{}\n]"
)  # fmt: skip
_CLAUSE = re.compile(r"(elif|else|except|finally)\b")
_TYPE_PARAMETERS = re.compile(r"^((?:def|class) \w++)\[[\w\s,:]*+\]")  # which Python 3.11 cannot parse
_OPENINGS = {
    "elif": "if 0: pass\n",
    "else": "if 0: pass\n",
    "except": "try: pass\n",
    "finally": "try: pass\n",
}
_DAMAGED_HEADER = re.compile(r"(?:if|elif|for|while|def|class|with|match|case)\b.*(?:[(=<>\[]|\b\w+:$)")
_REREADINGS = 6  # of the whole text, in search of closing brackets


@dataclass(eq=False)
class Statement:
    """`node` is None where the text is not Python. A block is in `body`, not in `node`."""

    line: int
    text: str
    region: int
    indent: int = 0
    node: ast.stmt | None = None
    clause: str | None = None  # elif, else, except or finally
    opens_block: bool = False
    body: list[Statement] = field(default_factory=list)
    clauses: list[Statement] = field(default_factory=list)
    decorators: list[ast.expr] = field(default_factory=list)

    def mentions(self, pattern: re.Pattern[str], spend: Callable[[], None]) -> bool:
        spend()
        parts = (*self.body, *self.clauses)
        return bool(pattern.search(self.text)) or any(part.mentions(pattern, spend) for part in parts)


def parse(region: Region) -> list[Statement]:
    with warnings.catch_warnings(action="ignore"):
        return _Nesting(list(_statements(region))).block(-1, 0)


def _statements(region: Region) -> Iterator[Statement]:
    text = _TRACED.sub(r"\1", _MARGIN.sub("", region.text)) + "\n"
    start, line, allowance = 0, region.line, _REREADINGS * len(text)
    decorators: list[ast.expr] = []
    while start < len(text):
        end = text.index("\n", start)
        first = text[start:end].expandtabs()
        if first.strip() and not first.lstrip().startswith("#"):
            stop = _logical_end(text, start) if allowance > 0 else end
            allowance -= stop - start
            found = _parsed(text[start:stop].strip(), line, region.line)
            end = stop if found else end
            for statement in found or [_damaged(first.strip(), line, region.line)]:
                statement.indent = len(first) - len(first.lstrip())
                if statement.text.startswith("@") and isinstance(statement.node, ast.Expr):
                    decorators.append(statement.node.value)
                else:
                    statement.decorators, decorators = decorators, []
                    yield statement
        line += text.count("\n", start, end) + 1
        start = end + 1


def _logical_end(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start, start + LONGEST_STATEMENT):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "\n" and depth <= 0:
            return token.start()
    return text.index("\n", min(start + LONGEST_STATEMENT, len(text) - 1))


def _damaged(text: str, line: int, region: int) -> Statement:
    return Statement(line, text, region, opens_block=bool(_DAMAGED_HEADER.match(text[:2000])))


def _parsed(text: str, line: int, region: int) -> list[Statement]:
    clause = found[1] if (found := _CLAUSE.match(text)) else None
    code = _OPENINGS.get(clause or "", "") + _TYPE_PARAMETERS.sub(r"\1", text.removeprefix("@"))
    attempts = {code: False}
    if ":" in text:
        attempts[f"{code}\n pass" + "\nfinally: pass" * text.startswith("try")] = True
    if text.startswith("try"):
        attempts[f"{code}\nfinally: pass"] = False
    if "\n" in text and "#" not in text and not clause:
        attempts[code.replace("\n", "")] = False  # as a terminal wraps it, in the middle of a word
    for attempt, opens_block in attempts.items():
        if nodes := _tree(attempt):
            return [
                _statement(node, Statement(line, text, region, clause=clause), opens_block) for node in nodes
            ]
    return []


def _tree(code: str) -> list[ast.stmt]:
    try:
        return ast.parse(code).body if len(code) <= LONGEST_STATEMENT else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _statement(node: ast.stmt, place: Statement, opens_block: bool) -> Statement:
    inline: list[ast.stmt] = getattr(node, "body", [])
    if isinstance(node, ast.If) and place.clause == "elif":
        node = node.orelse[0]
        inline = getattr(node, "body", [])
    elif isinstance(node, ast.If) and place.clause == "else":
        inline = node.orelse
    elif isinstance(node, ast.Try) and place.clause == "finally":
        inline = node.finalbody
    body = (
        [] if opens_block else [Statement(place.line, place.text, place.region, 0, item) for item in inline]
    )
    return Statement(place.line, place.text, place.region, 0, node, place.clause, opens_block, body)


class _Nesting:
    """Indentation is read loosely, as pasting often bends it."""

    def __init__(self, statements: list[Statement]) -> None:
        self._waiting = statements[::-1]

    def block(self, outside: int, depth: int, owner: str | None = None) -> list[Statement]:
        """The statements indented beyond `outside`, and any that go on building the fusion named `owner`."""
        block: list[Statement] = []
        while self._waiting and self._continues(block, outside, owner):
            statement = self._waiting.pop()
            if statement.opens_block and depth >= DEEPEST_BLOCK:
                statement.node = None
            elif statement.opens_block:
                statement.body = self.block(statement.indent, depth + 1, _first_parameter(statement))
                if not statement.body and isinstance(statement.node, ast.If | ast.For | ast.While):
                    statement.node = None  # there is no telling which lines it governs
            if statement.clause and block and (block[-1].body or block[-1].opens_block):
                block[-1].clauses.append(statement)
            else:
                statement.node = None if statement.clause else statement.node
                block.append(statement)
        return block

    def _continues(self, block: list[Statement], outside: int, owner: str | None) -> bool:
        following = self._waiting[-1]
        if owner is not None and not following.opens_block:
            parsed = next((s for s in self._waiting[:-5:-1] if s.node), following)
            if any(
                _builds(statement, owner) for statement in (following, parsed) if not statement.opens_block
            ):
                return True
        # Where only the first line lost its indent, what follows the block is still indented, but less.
        is_outdented = bool(block) and following.indent <= block[0].indent - 3 and outside >= 0
        return following.indent > outside and not (is_outdented and outside == 0 and block[0].indent > 4)


def _builds(statement: Statement, owner: str) -> bool:
    return (found := FUSION_CALL.search(statement.text)) is not None and found[1] == owner


def _first_parameter(statement: Statement) -> str | None:
    node = statement.node
    return "fd" if isinstance(node, ast.FunctionDef) and [a.arg for a in node.args.args] == ["fd"] else None
