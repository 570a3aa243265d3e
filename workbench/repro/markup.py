"""Takes off what editors, mail and Markdown put round code. Every line keeps its number."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass
from functools import cached_property

_PLAIN = str.maketrans(
    {
        **dict.fromkeys("\u201c\u201d\u201e", '"'),
        **dict.fromkeys("\u2018\u2019", "'"),
        **dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u202f\u3000\f\v", " "),
        **dict.fromkeys("\u2212\u2010\u2011\u2013", "-"),
        **dict.fromkeys("\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\x1a", ""),
    }
)
_QUOTATION = re.compile(r"(?: {0,3}>)+ ?")
_LEFT_OPERAND = re.compile(r" {0,8}= (?:[a-zT]?\d|-\d|double\(|float\()")
_FENCE = re.compile(r"\s*(?:```+|~~~+)[ \t]*([\w.+#-]*)\s*|\s*</?(?:pre|code|details)>\s*")
_PRE = re.compile(r"^\s*+<pre\b[^<>]{0,200}>(?:<code\b[^<>]{0,200}>)?|(?:</code>)?</pre>(?:</details>)?")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_GUTTER = re.compile(r" {0,8}(\d{1,6})(?: ?[|:]|\s|$)")
_LOG = re.compile(
    r"(?:\d{4}-\d\d-\d\dT[\d:.]{8,20}Z ?|\[(?:rank|default)\d+\]: ?|\[\d+,\d+\]<std(?:out|err)>: ?"
    r"|(?:ERROR|WARNING|INFO|DEBUG)(?: +nvfuser\S{0,80} |:nvfuser\w*:)"
    r"|\((?:gdb|cuda-gdb|lldb|Pdb)\) |E(?=   |$))+"
)
_PROMPT = re.compile(r"(?:> ?)*? {0,8}(?:(>>>|In \[\d+\]:)|\.\.\.:?)(?: |$)")
_HUNK = re.compile(r"@@ -\d.*@@|diff --git |\+\+\+ \S")


@dataclass(frozen=True)
class Region:
    """The text between two fences, which may be code or prose: pasted fences often do not balance."""

    line: int
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


def regions(text: str) -> list[Region]:
    text = _COLOUR.sub("", text.translate(_PLAIN).encode(errors="replace").decode())
    if "->" not in text and re.search(
        r"-&gt;|\(&amp;|=&quot;|\(&(?:quot|#39|#x27);", text
    ):  # the source of a web page
        text = re.sub(r"&(?:lt|gt|amp|quot|#39|#x27);", lambda entity: html.unescape(entity[0]), text)
    lines = [_unlogged(line) for line in _unquoted(_unprompted(re.split(r"\r{0,2}\n|\r", text)))]
    fences = [at for at, line in enumerate(lines) if _FENCE.fullmatch(line)]
    return [
        Region(before + 2, "\n".join(map(_unticked, _patched(_unnumbered(lines[before + 1 : after])))))
        for before, after in zip([-1, *fences], [*fences, len(lines)], strict=True)
        if after > before + 1
    ]


def _unlogged(line: str) -> str:
    return line[found.end() :] if (found := _LOG.match(line)) else line


def _unprompted(lines: list[str]) -> list[str]:
    """`...` is a prompt only where it continues one; elsewhere it stands for code that was left out."""
    plain, is_open = [], False
    for line in lines:
        prompt = _PROMPT.match(line, 0, 60)
        is_open = bool(prompt and (prompt[1] or is_open))
        plain.append(line[prompt.end() :] if prompt and is_open else line)
    return plain


def _unquoted(lines: list[str]) -> list[str]:
    """A `>` that continues an unquoted bracket or a statement of a dump is an operator, or half an arrow."""
    plain, continues, is_comparing = [], False, False
    for line in lines:
        quotation = None if continues else _QUOTATION.match(line)
        plain.append(line[quotation.end() :] if quotation else line)
        is_open = line.count("(") > line.count(")") and line.startswith((" ", "\t"))
        is_comparing = bool(_LEFT_OPERAND.match(line) or (is_comparing and line.strip())) and ";" not in line
        continues = not quotation and (is_open or is_comparing or bool(re.search(r"[\w})] -$", line[-3:])))
    return plain


def _patched(lines: list[str]) -> list[str]:
    """A diff, as the text that it leads to. Its margin stays, as a space, so that Python keeps its blocks."""
    added = any(line[:1] == "+" and line.rstrip().endswith(tuple(";{}:)],")) for line in lines)
    has_margin = added and all(line[:1] in ("", " ", "+", "-") for line in lines)
    if not has_margin and not any(_HUNK.match(line) for line in lines):
        return lines
    return [
        "" if _HUNK.match(line) or line.startswith(("-", "index ")) else re.sub(r"^\+", " ", line)
        for line in lines
    ]


def _unticked(line: str) -> str:
    """Backticks and HTML tags that share their line with the code."""
    if "<pre" in line or "</pre>" in line:
        line = _PRE.sub("", line)
    if found := re.fullmatch(r"\s*+`([^`]*[;{}] ?)`\s*", line):
        return found[1]
    return (
        re.sub(r"^\s*+```(?:(?:cpp|c\+\+|cuda) )?|```$", "", line, flags=re.IGNORECASE)
        if "```" in line
        else line
    )


def _unnumbered(lines: list[str]) -> list[str]:
    """A listing whose every line starts with the next number."""
    gutters = [_GUTTER.match(line) for line in lines if line.strip()]
    numbers = [int(gutter[1]) for gutter in gutters if gutter]
    if len(gutters) < 3 or not numbers or numbers != list(range(numbers[0], numbers[0] + len(gutters))):
        return lines
    return [line[gutter.end() :] if (gutter := _GUTTER.match(line)) else line for line in lines]
