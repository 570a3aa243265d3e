"""What one line looks like, in any dialect: a sentence, a program's output, or code.

No line is dropped on its looks alone. Each reader also asks where the line stands, since text inside a
program is read or stops the paste, and only text between programs is prose.
"""

from __future__ import annotations

import re

_END = 200  # characters at each end of a line, which tell what it is
METHOD_CALL = re.compile(
    r"(?:^|[\w\])])\.[A-Za-z_]\w*+\("
    r"|[\w\]]\.(?:\*\*\w++\*\*\(|\w++\\_[\w\\]*+\(|\w++\uff08)"  # in bold, escaped, or with a wide bracket
    r"|^[\w\[\]]++(?:\.\w++)++ [^(]*\)$"  # with no opening bracket
)
_CODE = re.compile(
    rf"->[A-Za-z_]\w*+\(|{METHOD_CALL.pattern}"
    r"|[\w\])] ?[-+*/]?= ?[\w.:<>]++[(\[]"  # an assignment of a call or of an element
    r"|[\])] ?[-+*/]?= |\w\([^;]*\);"  # a store, or a call that is a whole statement of C++
)
_QUOTED = re.compile(r"`[^`]+`")
_WORD = re.compile(r"(?<!\S)[A-Za-z][A-Za-z']*+[,.:?!]?(?!\S)")
_PHRASE = re.compile(r"(?:(?<!\S)[A-Za-z][A-Za-z']*+,? ){2}")
_LEADING_WORD = re.compile(r"(?<!\S)[A-Za-z]+ (?![-+*/]?=)")
_LABEL = re.compile(  # as in `Fix: sch.unroll(i)` and `and then sch.unroll(i)`
    r"\W*(?:[A-Za-z][\w ']*(?::| [-=]+>) +(?:\S+ ){0,2}|(?i:(?:and )?(?:then|next|finally)),? )\S*$"
)
_RESULT = re.compile(
    r"(?i:[\w ]*(?:expect|actual|observ|g[eo]t|result|output|correct|wrong|error|ref|[cg]pu|cuda)[\w ]*)"
    r": \S[^=;]* = (?:-?\d[-+\d.e]*|[Tt]rue|[Ff]alse|nan|inf)$"  # Expected: out[0] = 3
    r"|[\w ]+ = \d[\d.]* ?(?:[mun]?s|[KMG]i?B)(?!\w)[^;]*(?<![;,])$"  # time = 3.2 ms
    r"|(?:max|min|mean|abs|rel|total) [a-z ]+ = -?\d[-+\d.e]*$"  # max diff = 0.5
)
_PLACE = re.compile(r"\w\.(?:cc|cpp|cu|h|py|so)\b|://")  # a file or an address, as a log names them
_FULL_SENTENCE = re.compile(r"[A-Z].*[.:?!]")
_ELISION = re.compile(r"\W{0,3}(?:\.{3,}|…|⋮)(?:[^\w(\[=]+(?:[a-z]+\W*)*+)?|[<\[(]snip\w*[>\])]")
OUTPUT = re.compile(
    r"\s*(?:Inputs:|%kernel|T\d+(?:_[gls]\w*)?\[ ?[ibr]\w*\d+\{|\[ *(?:RUN|FAILED|=+|-+) *\]"
    r"|terminate called|what\(\):|Traceback|[\w.]+Error:|C\+\+ exception|(?:frame )?#\d+"
    r"|Func .{1,200} at the following invalid location|Legal locations for|Check failed|\| ?:?---)"
)


def excerpt(text: str, length: int = 100) -> str:
    """The start of a statement, on one line, for a message."""
    line = " ".join(text[: 8 * length].split())
    return line if len(line) <= length else line[: length - 1] + "…"


def shortened(line: str) -> str:
    """A line's two ends, and the braces between them."""
    line = line.strip()
    middle = line[_END:-_END]
    return line[:_END] + "{" * middle.count("{") + "}" * middle.count("}") + line[-_END:] if middle else line


def has_code(line: str) -> bool:
    """Whether a call or an assignment stands anywhere in the line."""
    return bool(_CODE.search(shortened(line)))


def is_result(line: str) -> bool:
    """Whether the line reports a value or a measurement, as `Expected: out[0] = 3` does."""
    return bool(_RESULT.match(shortened(line).lstrip("-* ")))


def is_marked_code(line: str) -> bool:
    """Whether the line is a statement with marks or a note around it, as `**sch.unroll(i)**` is.

    A sentence that mentions code, such as "It fails if I add sch.unroll(i)", is not.
    """
    line = shortened(line)
    if not (code := _CODE.search(line)) or OUTPUT.match(line):
        return False
    if not _CODE.search(words := _QUOTED.sub("", line)):
        return len(_WORD.findall(words)) < 2
    before, after = line[: code.start()], re.split(r"[)\];]", line)[-1]
    if _PLACE.search(before) or is_result(line):
        return False
    if _LABEL.match(before):
        return not after.endswith((".", "?")) and not _WORD.search(after)
    if _PHRASE.search(before) or (_LEADING_WORD.search(before) and ";" not in line):
        return False
    return not (_PHRASE.search(after) and after[1:2].islower() and after.endswith(tuple(".:?!")))


def ends_in_code(line: str) -> bool:
    """Whether the line may be a statement behind any words. That matters where it touches other code."""
    line = shortened(line)
    code = _CODE.search(line)
    return bool(code and not _PLACE.search(line, 0, code.end()) and line.endswith(tuple(");]")))


def is_full_sentence(line: str) -> bool:
    """Whether the line reads as a sentence even between two statements, as "Then I schedule it:" does."""
    line = shortened(line)
    return bool(_FULL_SENTENCE.fullmatch(line)) and not re.search(r"\w[(\[]|=", _QUOTED.sub("", line))


def is_elision(line: str) -> bool:
    """Whether the line stands for code that was left out, as `...` and `[snip]` do."""
    return bool(_ELISION.fullmatch(shortened(line)))
