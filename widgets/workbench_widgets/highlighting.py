"""Code as lines of `[style, text]` pairs. The browser makes text nodes of them, so no code becomes markup."""

from __future__ import annotations

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String

Line = list[list[str]]

_STYLES = (
    (Comment, "comment"),
    (Keyword, "keyword"),
    (String, "string"),
    (Number, "number"),
    (Name.Decorator, "meta"),
)


def highlighted(code: str, language: str) -> list[Line]:
    """A line for each of `code.split("\\n")`, which is how readers count them."""
    lines: list[Line] = [[]]
    for _, token, text in get_lexer_by_name(language).get_tokens_unprocessed(code + "\n"):
        style = next((style for kind, style in _STYLES if token[: len(kind)] == kind), "")
        for number, piece in enumerate(text.replace("\r", "").split("\n")):
            if number:
                lines.append([])
            if lines[-1] and lines[-1][-1][0] == style:
                lines[-1][-1][1] += piece
            elif piece:
                lines[-1].append([style, piece])
    return lines[:-1]
