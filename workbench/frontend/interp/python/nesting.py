"""Puts Python's statements into their blocks, and finds the lines that break a block.

Indentation is read loosely, as pasting often bends it. But a block does not end just because one line is
not indented: if the block goes on afterwards, that line is inside it and is marked as misplaced.
"""

from __future__ import annotations

import ast
import keyword
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from workbench.frontend.limits import LIMITS

FUSION_CALL = re.compile(r"\b(\w++)\.(?:ops\.|sched\.|define_[a-z]+\(|add_output\(|from_pytorch\()")

_LONGEST_INTERRUPTION = 40  # lines that are looked through for the rest of a block
METHODS = ("definition", "schedule", "configure", "generate")  # which nvFuser and Halide call
_DEFINITIONS = ast.FunctionDef | ast.ClassDef
_IMPORTS = ast.Import | ast.ImportFrom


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
    stands_apart: bool = False  # a blank line or a fence comes before it
    is_misplaced: bool = False  # it interrupts a block, or its indentation does not say which block it is in

    @property
    def is_code(self) -> bool:
        """Some prose parses, as `Thanks` and `Note: slow` do, but it does nothing."""
        if isinstance(self.node, ast.AnnAssign):
            return self.node.value is not None
        if isinstance(self.node, ast.Expr):
            return "(" in self.text or self.text.startswith(('"', "'"))
        return self.node is not None

    def parts(self) -> Iterator[Statement]:
        """This statement and all those in its blocks, in the order of the text."""
        yield self
        for part in (*self.body, *self.clauses):
            yield from part.parts()

    def mentions(self, pattern: re.Pattern[str], spend: Callable[[], None]) -> bool:
        spend()
        parts = (*self.body, *self.clauses)
        return bool(pattern.search(self.text)) or any(part.mentions(pattern, spend) for part in parts)


def nested(statements: list[Statement]) -> list[Statement]:
    """The outermost statements, each with the others in its `body` and `clauses`."""
    outermost = _Nesting(statements).block(None, 0)
    _mark_lost_indents(outermost, set())
    return outermost


def titled(title: str, outermost: Sequence[Statement], site: Sequence[int]) -> str:
    """A program's title, after the name of the test or the function that makes it.

    `site` has the line of each call that leads to the program, outermost first.
    """
    names = [name for line in site for name in _functions_around(outermost, line) if name not in METHODS]
    name = next((name for name in names if name.startswith("test")), names[0] if names else "")
    return f"{name}, {title}" if name and name not in title else title


def _functions_around(block: Sequence[Statement], line: int) -> Iterator[str]:
    if at := bisect_right(block, line, key=lambda statement: statement.line):
        holder = block[at - 1]
        if isinstance(holder.node, ast.FunctionDef):
            yield holder.node.name
        yield from _functions_around([*holder.body, *holder.clauses], line)


def words_of(statements: Iterable[Statement]) -> set[str]:
    return {word for each in statements for word in words_in(each.text)}


def words_in(text: str) -> set[str]:
    return set(re.findall(r"\b[A-Za-z_]\w*", text)).difference(keyword.kwlist)


class _Nesting:
    def __init__(self, statements: list[Statement]) -> None:
        self._statements, self._at = statements, 0
        self._taken_in = 0  # the statements before this one are known to be inside a block

    def block(self, header: Statement | None, depth: int) -> list[Statement]:
        block: list[Statement] = []
        start = self._at - 1
        while self._at < len(self._statements) and (header is None or self._continues(start, block, depth)):
            statement = self._statements[self._at]
            self._at += 1
            if statement.opens_block and depth >= LIMITS.python_block_depth:
                statement.node = None
            elif statement.opens_block:
                statement.body = self.block(statement, depth + 1)
                if not statement.body and isinstance(statement.node, ast.If | ast.For | ast.While):
                    statement.node = None  # there is no telling which lines it governs
            if statement.clause and block and (block[-1].body or block[-1].opens_block):
                block[-1].clauses.append(statement)
            else:
                statement.node = None if statement.clause else statement.node
                block.append(statement)
        return block

    def _continues(self, start: int, block: list[Statement], depth: int) -> bool:
        """Whether the next statement is in the block whose header is statement number `start`."""
        header, following = self._statements[start], self._statements[self._at]
        if self._at < self._taken_in:
            return True
        if following.region == self._statements[self._at - 1].region:
            if following.indent > header.indent and not _is_outdented(following, header, block):
                matters = (
                    depth > 1
                    or following.opens_block
                    or isinstance(header.node, ast.If | ast.For | ast.While)
                )
                if matters and block and following.indent < block[0].indent:
                    _misplace(following)  # it is indented like no open block
                return True
            if self._builds_on(header):
                if block and block[-1].body and block[-1].indent > following.indent:
                    _misplace(following)  # it may as well be the last line of that inner block
                return True
        rest = self._rest_of_block(start, block) if header.node else None
        if rest is not None:
            self._taken_in = rest + 1
            for statement in self._statements[self._at : max(rest, self._at + 1)]:
                _misplace(statement)
        return rest is not None

    def _builds_on(self, header: Statement) -> bool:
        """Whether the next statement builds on the fusion of `def build(fd):`, however it is indented."""
        ahead = self._statements[self._at : self._at + 4]
        if _parameters(header) != ["fd"] or ahead[0].opens_block:
            return False
        parsed = next((statement for statement in ahead if statement.node), ahead[0])
        calls = [FUSION_CALL.search(each.text) for each in (ahead[0], parsed) if not each.opens_block]
        return any(call and call[1] == "fd" for call in calls)

    def _rest_of_block(self, start: int, block: list[Statement]) -> int | None:
        """Where the block goes on, if only prose, fences or a single statement interrupt it."""
        header, previous = self._statements[start], self._statements[self._at - 1]
        level = max(block[0].indent if block else 0, header.indent + 1)
        ahead = self._statements[self._at : self._at + _LONGEST_INTERRUPTION]
        gap = list(takewhile(lambda statement: not statement.is_code, ahead))
        if not gap and ahead[0].indent <= header.indent and ahead[1:] and ahead[1].region == previous.region:
            gap = ahead[:1] if not ahead[0].opens_block or _is_too_deep(ahead, level) else []
        rest = list(takewhile(lambda statement: statement.indent >= level, ahead[len(gap) :]))
        if not rest or not rest[0].is_code or (block and isinstance(block[-1].node, ast.Return)):
            return None
        is_touching = not any(statement.stands_apart for statement in (*gap, rest[0]))
        return self._at + len(gap) if is_touching or not block or self._goes_on_with(start, rest) else None

    def _goes_on_with(self, start: int, rest: Sequence[Statement]) -> bool:
        """Indented code further down may also be another program, or a quotation from this one."""
        header, so_far = self._statements[start], self._statements[max(start, self._at - 200) : self._at]
        is_method = isinstance(header.node, ast.ClassDef) and isinstance(rest[0].node, ast.FunctionDef)
        if isinstance(rest[0].node, _DEFINITIONS | _IMPORTS) and not is_method:
            return False
        said = {statement.text for statement in so_far}
        new = [statement for statement in rest if statement.is_code and statement.text not in said]
        return not words_of(new).isdisjoint(words_of([header, *so_far]))


def _is_outdented(following: Statement, header: Statement, block: list[Statement]) -> bool:
    """Where only the first line lost its indent, what follows its block is still indented, but less."""
    return bool(block) and header.indent == 0 and block[0].indent > max(4, following.indent + 2)


def _is_too_deep(ahead: Sequence[Statement], level: int) -> bool:
    """Whether the first of these is a header whose block is indented as if the header stood at `level`."""
    below = [each.indent for each in takewhile(lambda each: each.indent >= level, ahead[1:])]
    is_nested = bool(below) and below[0] > level and not isinstance(ahead[0].node, _DEFINITIONS)
    return is_nested and (level in below or level - ahead[0].indent >= 4)


def _misplace(statement: Statement) -> None:
    statement.node, statement.is_misplaced = None, True


def _parameters(statement: Statement) -> list[str]:
    node = statement.node
    return [parameter.arg for parameter in node.args.args] if isinstance(node, ast.FunctionDef) else []


def _mark_lost_indents(block: list[Statement], outer: set[str]) -> None:
    """Mark each statement that stands just after a function or a class, but makes sense only inside it."""
    known = outer | _bound(block)
    for statement, following in pairwise(block):
        if statement.region == following.region and _belongs_in(following, statement, known):
            _misplace(following)
    for statement in block:
        if isinstance(statement.node, _DEFINITIONS):
            _mark_lost_indents(statement.body, known | set(_parameters(statement)))


def _belongs_in(following: Statement, definition: Statement, known: set[str]) -> bool:
    if not definition.body or not following.is_code or following.node is None:
        return False
    if isinstance(definition.node, ast.ClassDef) and isinstance(following.node, ast.FunctionDef):
        is_method = following.node.name in METHODS or _parameters(following)[:1] == ["self"]
        return is_method and any(part.indent > definition.body[0].indent for part in following.body[:1])
    if isinstance(definition.node, ast.ClassDef):
        return _belongs_in(following, definition.body[-1], known)
    if not isinstance(definition.node, ast.FunctionDef) or isinstance(definition.body[-1].node, ast.Return):
        return False
    if isinstance(following.node, _DEFINITIONS) or definition.node.name in words_in(following.text):
        return False
    if isinstance(following.node, ast.Return) and following.indent == 0:
        return True
    local = {*_parameters(definition), *_bound(definition.body)} - known
    nodes = [node for part in following.parts() for node in _nodes(part)]
    local -= {node.arg for node in nodes if isinstance(node, ast.arg)}
    local -= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if following.stands_apart:  # it may use the name of a parameter for a size that it leaves undefined
        nodes = [node.value for node in nodes if isinstance(node, ast.Attribute | ast.Subscript)]
    return any(isinstance(node, ast.Name) and node.id in local for node in nodes)


def _nodes(statement: Statement) -> Iterable[ast.AST]:
    return ast.walk(statement.node) if statement.node else ()


def _bound(block: Sequence[Statement]) -> set[str]:
    """The names that these statements assign, outside the functions and classes that they define."""
    names = set()
    for statement in block:
        if isinstance(statement.node, _DEFINITIONS):
            names.add(statement.node.name)
            continue
        for node in _nodes(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.alias):
                names.add(node.asname or node.name.partition(".")[0])
        names |= _bound([*statement.body, *statement.clauses])
    return names
