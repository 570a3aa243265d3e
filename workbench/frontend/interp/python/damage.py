"""Finds the first line inside a Python program that cannot be read.

The readers pass over whatever is not Python, as they follow all the code of a thread to find its programs.
Once one program has been read, its steps show which passages of the thread it is made of. A passage is a
run of code with no prose or fence in it.
"""

from __future__ import annotations

import ast
import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise, takewhile

from workbench.diagnostics import Diagnostic, Kind
from workbench.frontend.interp.python.nesting import METHODS, Statement, words_in, words_of
from workbench.frontend.interp.python.parsing import is_python, parse
from workbench.frontend.text import sentences
from workbench.frontend.text.markup import Region
from workbench.frontend.text.sentences import excerpt

_RUNS = re.compile(r"\.(?:\w*execute|realize|compile_\w+|print_loop_nest)\(|\btvm\.(?:build|lower|compile)\(")
_MARKS = re.compile(r"^(?:\W|_|\d+\b|[A-Z][a-z]+: (?=[a-z].*:$))*+|(?:\s*<[-=].*|[\s*_`~]+)$")
_STARTS_AS_CODE = re.compile(r"(?:[\w.]+(?:, ?[\w.]+)* ?[-+*/]?=(?: |$)|(?:def |class |return )?[\w.]+[(\[])")
_ASSIGNS = re.compile(r"(?:^|\w )= .*[^.:?!]$")
_ASSIGNED = re.compile(r"^\W*(?:def |class )?(\w+)(?: ?[-+*/]?= |\(.*\)$)")
_DECORATOR = re.compile(r"@\w+\.\w+")
_MATCH = re.compile(r"(?:match|case) .*:")  # which the readers follow as branches that may be taken

Passage = list[Statement]


def first_damage(
    regions: Sequence[Region], lines: Collection[int], other_programs: Collection[int]
) -> Diagnostic | None:
    """`lines` are those that the program's steps come from. The other programs start at `other_programs`."""
    printed = regions[0].printed
    outermost = list(_hoisted(parse(*regions)))
    if not outermost:
        return None
    extent = _Extent(list(_passages(outermost, printed)), lines, other_programs)
    statement = min(extent.damaged(), key=lambda statement: statement.line, default=None)
    return unreadable(statement) if statement else None


def first_marked_line(regions: Sequence[Region]) -> Statement | None:
    """In a text with no program, the line that may have been the start of one."""
    parts = [part for statement in parse(*regions) for part in statement.parts()]
    pairs = (
        (part, after) for part, after in pairwise(parts) if after.is_code and not after.text.endswith(";")
    )
    for part, after in pairs:
        is_decorator = part.text.endswith("prim_func") and isinstance(after.node, ast.FunctionDef)
        if part.is_misplaced or is_decorator or _looks_like_code(part):
            return part
    return None


def unreadable(statement: Statement) -> Diagnostic:
    return Diagnostic(Kind.SYNTAX_ERROR, _message(statement), line=statement.line)


def _message(statement: Statement) -> str:
    text = excerpt(statement.text)
    if sentences.is_elision(statement.text):
        return f"Some code is omitted here: `{text}`. Fill in the missing code, or delete the line."
    if statement.is_misplaced:
        return (
            f"This line interrupts the indented block around it: `{text}`. Fix its indentation, or delete it."
        )
    advice = "Look for a missing bracket, a wrapped line, or stray markup around the code."
    return f"This is not complete Python: `{text}`. {advice}"


def _hoisted(statements: Sequence[Statement]) -> Iterator[Statement]:
    """The outermost statements, with those under a line such as "for example:", which opens no real block."""
    for statement in statements:
        yield statement
        if statement.node is None:
            yield from _hoisted([*statement.body, *statement.clauses])


def _passages(outermost: Sequence[Statement], printed: Collection[int]) -> Iterator[Passage]:
    prose = set(_prose(outermost, printed))
    for (is_prose, _), run in groupby(outermost, lambda statement: (statement in prose, statement.region)):
        if not is_prose:
            yield list(run)


def _prose(outermost: Sequence[Statement], printed: Collection[int]) -> Iterator[Statement]:
    """The sentences and the program output. After damaged code, the rest of its paragraph is neither."""
    runs = [list(run) for _, run in groupby(outermost, lambda statement: statement.is_code)]
    for at, run in enumerate(runs):
        if run[0].is_code:
            continue
        before, after = runs[at - 1][-1] if at else None, runs[at + 1][0] if runs[at + 1 :] else None
        is_enclosed = _is_enclosed(before, run, after)
        is_output = is_in_code = False
        for statement in run:
            text = statement.text
            is_output = bool(sentences.OUTPUT.match(text)) or (is_output and not statement.stands_apart)
            is_in_code = (
                (is_in_code and not statement.stands_apart)
                or _looks_like_code(statement)
                or (statement is run[0] and _is_wrapped(before, statement))
                or (statement is run[-1] and _leads_into(after, statement, before is not None))
            )
            if statement.is_misplaced:
                continue
            is_sentence = not is_in_code and (not is_enclosed or sentences.is_full_sentence(text))
            if is_sentence or is_output or statement.line in printed:
                yield statement


def _is_enclosed(before: Statement | None, run: Sequence[Statement], after: Statement | None) -> bool:
    """Whether these lines stand in the middle of a paragraph of code, where no program ends or starts."""
    if before is None or after is None or any(statement.stands_apart for statement in (*run, after)):
        return False
    starts = isinstance(after.node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
    return not starts and not _RUNS.search(before.text)


def _is_wrapped(before: Statement | None, statement: Statement) -> bool:
    """Whether the line goes on from the statement just above it, with more code or with its end, as `* 2`."""
    if before is None or statement.stands_apart or statement.node is not None:
        return False
    if sentences.ends_in_code(statement.text):
        return True
    last = list(before.parts())[-1]
    starts_with_word = statement.text[0].isalpha() and not statement.text.startswith("if ")
    return not starts_with_word and is_python(f"{last.text} {statement.text}")


def _leads_into(after: Statement | None, statement: Statement, follows_code: bool) -> bool:
    """Whether the line holds an assignment or is like `then sch.unroll(i)`, with code directly below it."""
    if after is None or after.stands_apart or sentences.is_result(statement.text):
        return False
    is_step = follows_code and statement.text[0].islower() and sentences.ends_in_code(statement.text)
    return is_step or bool(_ASSIGNS.search(statement.text[:2000]))


def _unmarked(statement: Statement) -> str:
    return _MARKS.sub("", sentences.shortened(statement.text))


def _is_marked_statement(statement: Statement) -> bool:
    text = _unmarked(statement)
    return bool(re.search(r"\w[(\[]|=|^(?:for|if|else|while|class) ?.*:$", text)) and is_python(text)


def _looks_like_code(statement: Statement) -> bool:
    if sentences.is_elision(statement.text):
        return True
    if statement.node is not None or sentences.is_result(statement.text):
        return False
    if _DECORATOR.search(statement.text) and not sentences.is_full_sentence(statement.text):
        return True
    if sentences.has_code(statement.text):
        return sentences.is_marked_code(statement.text) or _is_marked_statement(statement)
    is_cut = _STARTS_AS_CODE.match(_unmarked(statement)) and not statement.text.endswith((".", "?"))
    return bool(is_cut) or _is_marked_statement(statement)


class _Extent:
    """How far one program reaches in a thread."""

    def __init__(self, passages: list[Passage], lines: Collection[int], others: Collection[int]) -> None:
        self._passages = passages
        outermost = [statement for passage in passages for statement in passage]
        starts = [statement.line for statement in outermost]
        self._own, self._foreign = (
            {outermost[at] for line in group if (at := bisect_right(starts, line) - 1) >= 0}
            for group in (lines, others)
        )
        self._foreign -= self._own
        own_passages = [passage for passage in passages if not self._own.isdisjoint(passage)]
        code = [part for passage in own_passages for each in passage for part in each.parts() if part.is_code]
        self._words = words_of(code)
        self._called = {statement.text.partition("(")[0] for statement in code}  # for their effects
        self._first, self._last = min(lines), max(lines)
        parts = (part for statement in outermost for part in statement.parts())
        runs = (part.line for part in parts if part.is_code and _RUNS.search(part.text))
        self._run = next((line for line in runs if line >= self._last), None)
        self._next_program = min((line for line in others if line > self._last), default=None)

    def damaged(self) -> Iterator[Statement]:
        for passage in self._passages:
            is_own = not self._own.isdisjoint(passage)
            for statement in passage:
                is_helper = getattr(statement.node, "name", None) in self._words
                if statement.is_code and statement not in self._foreign and (is_own or is_helper):
                    yield from filter(self._matters, self._damaged_in(statement))
            unread = [at for at, statement in enumerate(passage) if _is_unread(statement)]
            if is_own:
                code = [each.line for each in passage if each.is_code and not _is_import(each)]
                inside = (passage[at] for at in unread if self._is_inside(passage, at, code))
                yield from filter(self._matters, inside)
            elif self._foreign.isdisjoint(passage):
                yield from filter(self._continues, (passage[at] for at in unread))

    def _damaged_in(self, statement: Statement) -> Iterator[Statement]:
        for part in statement.parts():
            if part.is_misplaced or (part.node is None and not _MATCH.fullmatch(part.text)):
                yield part
            elif not self._is_stub(part):
                yield from (inner for inner in part.body if inner.node and sentences.is_elision(inner.text))

    def _is_stub(self, statement: Statement) -> bool:
        """Whether it may be `def reference(x): ...`, whose missing body can take no step."""
        if len(statement.body) != 1 or not isinstance(statement.node, ast.FunctionDef | ast.ClassDef):
            return statement.clause == "except"
        name = statement.node.name
        return name not in METHODS and name not in self._called

    def _is_inside(self, passage: Passage, at: int, code: Sequence[int]) -> bool:
        """For an outermost line of one of the program's passages, whose statements are on lines `code`."""
        statement = passage[at]
        follows_code = bool(code) and code[0] < statement.line
        if sentences.is_elision(statement.text) and (follows_code or statement.line > self._first):
            return True
        if statement.is_misplaced or self._is_about_program(statement):
            return True
        if _is_marked_statement(statement) and not words_in(statement.text).isdisjoint(self._words):
            return True
        assigned = _ASSIGNED.search(sentences.shortened(statement.text))
        if (assigned and assigned[1] in self._words) or statement.text.endswith(("= [", "= (")):
            return True
        if not follows_code:
            paragraph = takewhile(lambda each: not each.stands_apart, passage[at + 1 : at + 50])
            first = next((each for each in paragraph if each.is_code), None)
            return first is not None and not _is_import(first)
        end = self._run if self._run and self._run <= code[-1] else self._last
        return statement.line < end or (not statement.stands_apart and passage[at - 1].is_code)

    def _matters(self, statement: Statement) -> bool:
        """After the program has been run, only a line that could be another step does."""
        return self._run is None or statement.line < self._run or self._is_about_program(statement)

    def _continues(self, statement: Statement) -> bool:
        """Whether a line beyond a sentence or a fence would have been read as more of the program."""
        end = min(filter(None, (self._run, self._next_program)), default=statement.line + 1)
        return self._first < statement.line < end and self._is_about_program(statement)

    def _is_about_program(self, statement: Statement) -> bool:
        text = sentences.shortened(statement.text)
        if not sentences.has_code(text) or text.endswith(("{", ";")):
            return False
        is_statement = sentences.METHOD_CALL.search(text) or _is_marked_statement(statement)
        return bool(is_statement) and not words_in(text).isdisjoint(self._words)


def _is_unread(statement: Statement) -> bool:
    return statement.node is None or sentences.is_elision(statement.text)


def _is_import(statement: Statement) -> bool:
    return isinstance(statement.node, ast.Import | ast.ImportFrom)
