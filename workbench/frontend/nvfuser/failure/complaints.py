"""Finds the line of a thread that says that its program fails, where no exception says so."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

from workbench.frontend.text.markup import Region
from workbench.ir.failure import Failure

_LONGEST = 400  # characters of a line that are looked at

CRASH = re.compile(
    r"(?:.{0,80}?\d )?\s*+(?:Fatal Python error: )?"
    r"(?:Segmentation fault|Aborted|Bus error|Floating point exception)(?: +\(core dumped\).*|: \d+|\s*)$"
)
_TOOL_OUTPUT = re.compile(
    r"\s*+(?:Mismatched elements|Tensor-likes are not|\[ +FAILED +\]|FAILED \S+::|Unhandled exception"
    r"|=+ +(?:Invalid __\w+__|Error: Race|Barrier error))"
)
_TROUBLE = re.compile(
    r"\b(?:wrong|incorrect(?:ly)?|mismatch(?:e[sd])?|miscompil\w+|garbage|fail(?:s|ed|ing|ures?)?"
    r"|crash(?:e[sd]|ing)?|segfault\w*|segmentation fault|core dump\w*|hang(?:s|ing)?|deadlock\w*"
    r"|never (?:finishes|returns|ends)|errors?|illegal memory access|misaligned address|NaNs"
    r"|(?:do(?:es)?(?: not|n't)|no longer) (?:match|work|compile)\w*|asserts? (?:when|in|on)"
    r"|hits? (?:the|an|this) assert\w*|broken|(?:results|values|outputs) differ)\b(?![.(_]\w)",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"(?:\b(?:no|not|without|never)|n't)(?: \w+){0,2} $", re.IGNORECASE)
_BETWEEN_SENTENCES = re.compile(r"(?<=[.?!]) +(?=[A-Z])")
_YES_OR_NO = re.compile(r"\W*+(?:Is|Are|Was|Were|Do|Does|Did|Should|Would|Will)\b(?!.*\bwhy\b).*\?\s*")
_COMMENT = re.compile(r"(?:^|\s)(?://|# |/\*)(.*)")
_STRING = re.compile(r""""[^"]*"|(?<!\w)'[^']*'""")
_CODE = re.compile(
    r"\s*+(?:[\w.:<>\[\], *&]+ [-+*/]?= |[\w.:>-]+\(|[\"'(<]|#\w|(?:assert|raise|return|import|from|except) )"
    r"|.*(?:[;{}(]|\):)\s*$"
)


def first_complaint(parts: Iterable[Region], logged: Container[int]) -> Failure | None:
    """A tool's own words are preferred to a sentence. The `logged` lines are a compiler's, not a person's.

    >>> text = "No error at 8.\\nerror = abs(a - b)\\ncheck()  # row 3 is wrong"
    >>> first_complaint([Region(1, text)], ()).line
    3
    """
    lines = [(number, line[:_LONGEST]) for part in parts for number, line in enumerate(part.lines, part.line)]
    printed = (each for each in lines if _TOOL_OUTPUT.match(each[1]) or CRASH.match(each[1]))
    said = ((number, words) for number, line in lines if number not in logged and (words := _trouble(line)))
    found = next(printed, None) or next(said, None)
    return Failure(found[0], found[1].strip()) if found else None


def _trouble(line: str) -> str | None:
    """The sentence or the comment on this line, if it speaks of a failure."""
    if not _TROUBLE.search(line):
        return None
    if comment := _COMMENT.search(_STRING.sub("", line)):
        line = comment[1]
    elif _CODE.match(line):
        return None
    return next(filter(_states_trouble, _BETWEEN_SENTENCES.split(line)), None)


def _states_trouble(sentence: str) -> bool:
    """A question such as "Is this an error?" only asks, but "Why does it hang?" says that it does."""
    if _YES_OR_NO.fullmatch(sentence):
        return False
    return any(not _DENIAL.search(sentence, 0, word.start()) for word in _TROUBLE.finditer(sentence))
