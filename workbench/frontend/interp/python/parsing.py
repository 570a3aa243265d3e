"""Finds Python's statements in text that may hold prose, traces and damaged lines too."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

from workbench.frontend.interp.python.nesting import Statement, nested
from workbench.frontend.limits import LIMITS
from workbench.frontend.text.markup import Region

_MARGIN = re.compile(
    r"^(?:\[rank\d+\]: ?|In \[\d+\]: | {3,6}\.\.\.: |\.\.\. (?=[ \])]|[\w, ]+[.(\[=])"
    r"|%time(?:it)? (?:-\w ?\d* )*)",
    re.MULTILINE,
)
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
_ARROW = re.compile(r"<-(?:-| [A-Za-z])")
_TYPE = re.compile(  # how a real annotation starts, as in `int`, `list[int]`, `T.Buffer(…)` and `hl.Func`
    r"""["']|[A-Z][a-z]|[A-Z]\w*\.|[\w.]+\.(?:[A-Z]|\w+$)"""
    r"|(?:u?int|b?float|bool|str|bytes|list|tuple|dict|set|range|type|object|any|ndarray|dtype)\d*\b"
)
_REREADINGS = 6  # of the whole text, in search of closing brackets


def parse(*regions: Region) -> list[Statement]:
    """The outermost statements of these regions."""
    return nested(list(_decorated(statement for region in regions for statement in _statements(region))))


def is_python(text: str) -> bool:
    """Whether the text is one whole statement, or the header of a block."""
    return bool(text and _parsed(text, 1, 1))


def _statements(region: Region) -> Iterator[Statement]:
    text = _TRACED.sub(r"\1", _MARGIN.sub("", region.text)) + "\n"
    start, line, allowance = 0, region.line, _REREADINGS * len(text)
    stands_apart = True
    while start < len(text):
        end = text.index("\n", start)
        first = text[start:end].expandtabs()
        if not first.strip():
            stands_apart = True
        elif not first.lstrip().startswith("#"):
            stop = _logical_end(text, start) if allowance > 0 else end
            allowance -= stop - start
            found = _parsed(text[start:stop].strip(), line, region.line)
            end = stop if found else end
            for statement in found or [_damaged(first.strip(), line, region.line)]:
                statement.indent = len(first) - len(first.lstrip())
                statement.stands_apart, stands_apart = stands_apart, False
                yield statement
        line += text.count("\n", start, end) + 1
        start = end + 1


def _decorated(found: Iterable[Statement]) -> Iterator[Statement]:
    """Give each decorator to its function or class. One that has none is not Python."""
    waiting: list[Statement] = []  # decorators, and the lines that interrupt them
    for statement in found:
        if _is_decorator(statement) or (waiting and "." in waiting[0].text and not statement.is_code):
            waiting.append(statement)
            continue
        if waiting and isinstance(statement.node, ast.FunctionDef | ast.ClassDef):
            nodes = [each.node for each in waiting if _is_decorator(each)]
            statement.decorators = [node.value for node in nodes if isinstance(node, ast.Expr)]
            statement.stands_apart, indent = waiting[0].stands_apart, waiting[0].indent
            waiting = [each for each in waiting if not _is_decorator(each)]
            statement.is_misplaced = bool(waiting) or statement.indent < indent
        yield from (replace(each, node=None) for each in waiting)
        waiting = []
        yield statement
    yield from (replace(each, node=None) for each in waiting)


def _is_decorator(statement: Statement) -> bool:
    return statement.text.startswith("@") and isinstance(statement.node, ast.Expr)


def _logical_end(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start, start + LIMITS.statement_characters):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "\n" and depth <= 0:
            return token.start()
    return text.index("\n", min(start + LIMITS.statement_characters, len(text) - 1))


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
    if text.startswith("print ") and "(" not in text[6:7]:
        attempts[f"print({text[6:]}\n)"] = False  # Python 2
    for attempt, opens_block in attempts.items():
        if (nodes := _tree(attempt)) and not _is_accidental(nodes[0], text):
            return [
                _statement(node, Statement(line, text, region, clause=clause), opens_block) for node in nodes
            ]
    return []


def _is_accidental(node: ast.stmt, text: str) -> bool:
    """Python parses `- sch.unroll(i)`, `fix: sch.unroll(i)` and `n = 4 <-- here`, but only by accident."""
    if text[0] in "+-*~":
        return not (
            isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and text[1] != " "
        )
    if isinstance(node, ast.AnnAssign):
        annotation = text.partition(":")[2].partition("=")[0].strip()
        is_label = (text[0].isupper() and text[1].islower()) or not _TYPE.match(annotation)
        return isinstance(node.target, ast.Name) and is_label and (node.value is not None or "(" in text)
    if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "op", None), ast.MatMult):
        return not re.search(r"\w @ \w", text)  # a decorator behind a mark
    return "<-" in text and bool(_ARROW.search(_TOKEN.sub(" ", text)))


def _tree(code: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code).body if len(code) <= LIMITS.statement_characters else []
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
