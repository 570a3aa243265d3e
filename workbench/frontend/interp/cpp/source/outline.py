"""Cuts C++ into statements by its brackets alone, which works on text that does not parse."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

_ON_ONE_LINE = re.compile(r"""//[^\n]*|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])'""", re.DOTALL)
# `tests/*.cpp` in a sentence opens no comment.
_NOT_CODE = re.compile(
    r"""(?!(?<=\w)/\*\.)/\*.*?(?:\*/|\Z)|R"(\w{0,16})\(.*?(?:\)\1"|\Z)|""" + _ON_ONE_LINE.pattern, re.DOTALL
)
_DEEPEST_NAMESPACE = 8
_DIRECTIVE_LINE = re.compile(
    r"^[ \t]*#[ \t]*(?:if|ifn?def|elif|else|endif|define|undef|include|pragma|error|warning|line)\b[^\n]*",
    re.MULTILINE,
)
_PUNCTUATION = re.compile(r"[;(){}\[\]]")
_WORD = re.compile(r"[^\s;]")
_OPENS_BLOCK = re.compile(r"\{|(?:if|else|for|while|switch|try|namespace|extern)\b")
_CONTINUES = re.compile(r"\s*(?:else|catch)\b")
_WAS_INITIALISER = re.compile(r"[ \t]*[;,.]")
_HEADER = re.compile(
    r"(?:template\s*<[^;{}]*>\s*)?(?:(?:[\w:<>,]++[\s*&]++){1,8}|(?=TEST|TYPED_TEST))"
    r"(?!(?:for|if|while|switch)\b)(?P<name>[\w:]++)\s*+"
    r"\((?:[^;{}]|\{[^;{}]*+\})*?\)[\s\w]*+(?:->[^;{}]*+)?\{"
)


@dataclass(frozen=True)
class Passage:
    """Some code. `bare` is the same with its comments and the insides of its strings blanked."""

    line: int
    text: str
    bare: str

    def cut(self, start: int, end: int | None = None, line: int | None = None) -> Passage:
        line = line or self.line + self.text.count("\n", 0, start)
        return Passage(line, self.text[start:end], self.bare[start:end])

    @cached_property
    def header(self) -> re.Match[str] | None:
        """If it defines a function or a test: all up to the opening brace, with the group `name`."""
        is_block = self.bare.rstrip("; \n").endswith("}") or self.bare.count("{") > self.bare.count("}")
        return None if not is_block or _OPENS_BLOCK.match(self.bare) else _HEADER.match(self.bare, 0, 2000)

    @property
    def body(self) -> Passage:
        """What the braces of a function or a namespace hold. The last may be missing."""
        start = header.end() if (header := self.header) else self.bare.find("{") + 1
        is_closed = self.bare.count("{") == self.bare.count("}")
        return self.cut(start, self.bare.rfind("}") if is_closed else None)


def passage(text: str, line: int) -> Passage:
    return Passage(line, text, _NOT_CODE.sub(_blanked, text))


def _blanked(found: re.Match[str]) -> str:
    if found[0].startswith("/*") and not found[0].endswith("*/"):  # it is never closed, so it hides nothing
        return _ON_ONE_LINE.sub(_blanked, found[0])
    blank = re.sub(r"[^\n]", " ", found[0])
    return blank if found[0].startswith("/") else '"' + blank[1:]


def statements(code: Passage) -> Iterator[Passage]:
    start, end, line = 0, 0, code.line
    while word := _WORD.search(code.bare, end):
        line += code.bare.count("\n", start, word.start())
        start, end = word.start(), _end_of_statement(code.bare, word.start())
        yield code.cut(start, end, line)


def _end_of_statement(bare: str, start: int) -> int:
    depth, is_block = 0, None
    for mark in _PUNCTUATION.finditer(bare, start):
        if mark[0] == "{" and depth == 0 and is_block is None:
            is_block = bool(_OPENS_BLOCK.match(bare, start) or _HEADER.match(bare, start, start + 2000))
        depth += (mark[0] in "({[") - (mark[0] in ")}]")
        ends = mark[0] == ";" or (
            mark[0] == "}" and is_block and not _continues_as_list(bare, start, mark.end())
        )
        if depth < 0 or (depth == 0 and ends and not _CONTINUES.match(bare, mark.end())):
            return mark.end()
    return len(bare)


def top_level(code: Passage, depth: int = 0) -> Iterator[Passage]:
    """The statements and definitions outside functions, those in namespaces included."""
    bare = _DIRECTIVE_LINE.sub(lambda found: " " * len(found[0]), code.bare)
    for item in statements(Passage(code.line, code.text, bare)):
        if re.match(r"namespace\b[^;]*\{", item.bare) and depth < _DEEPEST_NAMESPACE:
            yield from top_level(item.body, depth + 1)
        else:
            yield item


def _continues_as_list(bare: str, start: int, end: int) -> bool:
    """As in `if (wide) shape = {2, 8};`."""
    return bool(_OPENS_BLOCK.match(bare, start) and _WAS_INITIALISER.match(bare, end))


def is_test(name: str) -> bool:
    return name.startswith(("TEST", "TYPED_TEST"))


def split_list(text: str, brackets: str = "()") -> list[str]:
    """The items between the commas that are outside these pairs of brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in brackets[::2]) - (character in brackets[1::2])
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts] if text.strip() else []
