"""Takes off what editors, mail and Markdown put around code. Every line keeps its number."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from workbench.frontend.text.sentences import shortened

_PLAIN = str.maketrans(
    {
        **dict.fromkeys("\u201c\u201d\u201e", '"'),
        **dict.fromkeys("\u2018\u2019", "'"),
        **dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u202f\u3000\f\v", " "),
        **dict.fromkeys("\u2212\u2010\u2011\u2013", "-"),
        **dict.fromkeys("\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\x1a", ""),
    }
)
_QUOTATION = re.compile(r" {0,3}> ?")
_DEEPEST_QUOTATION = 20
_LEFT_OPERAND = re.compile(r" {0,8}= (?:[a-zT]?\d|-\d|double\(|float\()")
_FENCE = re.compile(r"\s*(?:```+|~~~+)[ \t]*([\w.+#-]*)\s*|\s*</?(?:pre|code|details)>\s*")
_PRE = re.compile(r"^\s*+<pre\b[^<>]{0,200}>(?:<code\b[^<>]{0,200}>)?|(?:</code>)?</pre>(?:</details>)?")
_EMPHASIS = re.compile(r"(\s*+)(\*\*|__?)([^\s*].*[;{}:,)\]]|@\w+\.[\w.]+)\2 ?")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_GUTTER = re.compile(r" {0,8}(\d{1,6})(?: ?[|:]|[.)](?= |$)|\s|$)")
_LONGEST_WRAP = 4  # lines from one number of a listing to the next
_LOG = re.compile(
    r"(?:\d{4}-\d\d-\d\dT[\d:.]{8,20}Z ?|\[(?:rank|default)\d+\]: ?|\[\d+,\d+\]<std(?:out|err)>: ?"
    r"|(?:ERROR|WARNING|INFO|DEBUG)(?: +nvfuser\S{0,80} |:nvfuser\w*:)"
    r"|\((?:gdb|cuda-gdb|lldb|Pdb)\) )+"
)
_PYTEST = re.compile(r"E(?:   |$)")
_PROMPT = re.compile(r"(?:> ?)*? {0,8}(?:(>>>|In \[\d+\]:)|\.\.\.:?)(?: |$)")
_HUNK = re.compile(r"@@ -\d.*@@")
_FILE_HEADER = re.compile(r"diff --git |\+\+\+ \S|index [0-9a-f]+\.\.[0-9a-f]")
_STRING_OR_COMMENT = re.compile(r'"[^"]*"|/\*.*?\*/|(?:^|\s)#.*|//.*;.*|(?:^\s*|\s\s|(?<=;) ?)//.*')
_OPENS_STATEMENT = re.compile(
    r"\s*(?:[\w:<>*&.,\[\]]+ ){0,3}[\w.:>*&-]+(?:[(\[]| ?[-+*/]?= )|\s*(?:return|if) "
)


@dataclass(frozen=True)
class Region:
    """The text between two fences, which may be code or prose: pasted fences often do not balance."""

    line: int
    text: str
    printed: frozenset[int] = frozenset()  # the lines that an interactive session printed between its prompts

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def without(self, gone: set[int]) -> Region:
        """The region with an empty line in the place of each line that has one of these numbers."""
        kept = ("" if line in gone else text for line, text in enumerate(self.lines, self.line))
        return replace(self, text="\n".join(kept)) if gone else self


def regions(text: str) -> list[Region]:
    text = _COLOUR.sub("", text.translate(_PLAIN).encode(errors="replace").decode())
    if "->" not in text and re.search(
        r"-&gt;|\(&amp;|=&quot;|\(&(?:quot|#39|#x27);", text
    ):  # the source of a web page
        text = re.sub(r"&(?:lt|gt|amp|quot|#39|#x27);", lambda entity: html.unescape(entity[0]), text)
    lines, printed = _unprompted(re.split(r"\r{0,2}\n|\r", text))
    lines = _unlogged(_unquoted(lines))
    fences = [at for at, line in enumerate(lines) if _FENCE.fullmatch(line)]
    found = []
    for before, after in pairwise([-1, *fences, len(lines)]):
        if after > before + 1:
            is_diff = before >= 0 and lines[before].rstrip().endswith(("diff", "patch"))
            plain = map(_unticked, _patched(_unnumbered(lines[before + 1 : after]), is_diff))
            found.append(Region(before + 2, "\n".join(plain), printed))
    return found


def _unlogged(lines: list[str]) -> list[str]:
    """pytest puts `E` before each line of an error. A lone `E   = A + B` assigns to a variable."""
    lines = [line[found.end() :] if (found := _LOG.match(line)) else line for line in lines]
    marked = {at for at, line in enumerate(lines) if _PYTEST.match(line)}
    assigning = {at for at in marked - {at + 1 for at in marked} if lines[at][1:].lstrip().startswith("= ")}
    return [line[1:] if at in marked and at not in assigning else line for at, line in enumerate(lines)]


def _unprompted(lines: list[str]) -> tuple[list[str], frozenset[int]]:
    """The lines without their prompts, and the numbers of those that the session printed.

    `...` is a prompt only where it continues one; elsewhere it stands for code that was left out.
    """
    plain, is_open, printed = [], False, set[int]()
    since_prompt = None
    for number, line in enumerate(lines, 1):
        prompt = _PROMPT.match(line, 0, 60)
        is_open = bool(prompt and (prompt[1] or is_open))
        plain.append(line[prompt.end() :] if prompt and is_open else line)
        if is_open:
            printed.update(range(since_prompt or number, number))
            since_prompt = number + 1
        elif _FENCE.fullmatch(line):
            since_prompt = None
    return plain, frozenset(printed)


class _OpenStatement:
    """Follows lines of code, to tell whether a `>`, `+` or `-` that starts the next one is an operator."""

    def __init__(self, needs_semicolon: bool) -> None:
        self._needs_semicolon = needs_semicolon
        self.is_open, self._brackets, self._last = False, 0, ""

    @property
    def takes_operator(self) -> bool:
        return self.is_open and (self._last.isalnum() or self._last in "_)]}.")

    def add(self, line: str) -> None:
        code = _STRING_OR_COMMENT.sub(lambda found: "s" * found[0].startswith('"'), shortened(line)).strip()
        if not code:
            return
        if not self.is_open:
            self.is_open, self._brackets = bool(_OPENS_STATEMENT.match(code)), 0
        self._brackets += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
        self._last = code[-1]
        is_unfinished = self._brackets > 0 or self._needs_semicolon or self._last == "\\"
        ends = self._last in ";:?!" or re.search(r"\) ?\{$|[a-z]\.$|^\}$", code) or _FENCE.fullmatch(line)
        self.is_open = self.is_open and is_unfinished and not ends


def _has_semicolons(lines: list[str]) -> bool:
    return any(re.search(r";\s*(?://|$)", line) for line in lines)


def _unquoted(lines: list[str]) -> list[str]:
    needs_semicolon = _has_semicolons(lines)
    for _ in range(_DEEPEST_QUOTATION):
        if not any(map(_QUOTATION.match, lines)):
            break
        lines, quoted = _one_quotation_less(lines, needs_semicolon), lines
        if lines == quoted:
            break
    return lines


def _one_quotation_less(lines: list[str], needs_semicolon: bool) -> list[str]:
    """A `>` that continues an unquoted statement is an operator, or half of an arrow that was wrapped."""
    plain, statement, continues, is_comparing = [], _OpenStatement(needs_semicolon), False, False
    for line, following in pairwise([*lines, ""]):
        quotation = _QUOTATION.match(line)
        is_margin = line.startswith(">  ") or (line.startswith(">") and following.startswith(">"))
        is_operator = statement.takes_operator and not is_margin
        if quotation and not continues and not is_operator:
            plain.append(line[quotation.end() :])
            statement, is_comparing = _OpenStatement(needs_semicolon), False
            continue
        plain.append(line)
        statement.add(line)
        is_comparing = bool(_LEFT_OPERAND.match(line) or (is_comparing and line.strip())) and ";" not in line
        continues = is_comparing or bool(re.search(r"[\w})] -$", line[-3:]))
    return plain


def _patched(lines: list[str], is_diff: bool) -> list[str]:
    """A diff, as the text that it leads to. Its margin stays, as a space, so that Python keeps its blocks.

    The lines between two hunks are missing, so the header of the second becomes `...`.
    """
    headers = (at for at, line in enumerate(lines) if _HUNK.match(line) or _FILE_HEADER.match(line))
    start = 0 if is_diff else next(headers, None)
    if start is None and not _has_margin(lines):
        return lines
    plain, hunks = lines[: start or 0], 0
    for line in lines[start or 0 :]:
        if _HUNK.match(line):
            plain.append(" ..." if hunks else "")
            hunks += 1
        elif _FILE_HEADER.match(line):
            plain.append("")
            hunks = 0
        else:
            plain.append("" if line.startswith(("-", "\\ No newline")) else re.sub(r"^\+", " ", line))
    return plain


def _has_margin(lines: list[str]) -> bool:
    """Whether these are the lines of a diff with no header, and not code whose lines start with operators."""
    added = any(line[:1] == "+" and line.rstrip().endswith(tuple(";{}:)],")) for line in lines)
    if not added or any(line[:1] not in ("", " ", "+", "-") for line in lines):
        return False
    statement = _OpenStatement(_has_semicolons(lines))
    for line in lines:
        if line[:1] in ("+", "-") and (not statement.takes_operator or line[1:].startswith("  ")):
            return not line.startswith(("++", "--")) or line.startswith("---")
        statement.add(line)
    return False


def _unticked(line: str) -> str:
    """Backticks, emphasis and HTML tags that share their line with the code."""
    if "<pre" in line or "</pre>" in line:
        line = _PRE.sub("", line)
    if found := _EMPHASIS.fullmatch(line):
        return found[1] + found[3]
    if found := re.fullmatch(r"\s*+`([^`]*[;{}] ?)`\s*", line):
        return found[1]
    return (
        re.sub(r"^\s*+```(?:(?:cpp|c\+\+|cuda) )?|```$", "", line, flags=re.IGNORECASE)
        if "```" in line
        else line
    )


def _unnumbered(lines: list[str]) -> list[str]:
    plain = list(lines)
    for listing in _listings(lines):
        # Numbers may be padded on the right to one width, which Python's indentation then shows.
        width = max(gutter.end() for gutter in listing.values())
        choices = [{at: lines[at][gutter.end() :] for at, gutter in listing.items()}]
        if not any(lines[at][gutter.end() : width].strip() for at, gutter in listing.items()):
            choices.append({at: lines[at][width:] for at in listing})
        for at, line in min(choices, key=lambda choice: _raggedness(choice.values())).items():
            plain[at] = line
    return plain


def _raggedness(lines: Iterable[str]) -> int:
    return len({(len(line) - len(line.lstrip())) % 2 for line in lines if line.strip()})


def _listings(lines: list[str]) -> list[dict[int, re.Match[str]]]:
    """The gutters, by row, of each run of three or more lines that start with consecutive numbers.

    Numbers that skip some lines stay where they are, and so stop the paste.
    """
    runs: list[dict[int, re.Match[str]]] = []
    if not any(map(_GUTTER.match, lines)):
        return runs
    statement, row, number = _OpenStatement(_has_semicolons(lines)), -_LONGEST_WRAP, 0
    for at, line in enumerate(lines):
        gutter = _GUTTER.match(line)
        rise, is_near = int(gutter[1]) - number if gutter else 0, at - row < _LONGEST_WRAP
        if gutter and runs and is_near and rise in (1, at - row):
            runs[-1][at] = gutter
        elif gutter and is_near and rise > 0 and len(runs[-1]) >= 3:
            row = at
            continue
        elif gutter and not statement.is_open:
            runs.append({at: gutter})
        else:
            statement.add(line)
            continue
        row, number = at, int(gutter[1])
    return [run for run in runs if len(run) >= 3]
