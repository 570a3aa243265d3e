"""Finds damage that no single statement of C++ shows: braces that do not pair, and broken constants."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from workbench.diagnostics import Diagnostic, Error, Kind
from workbench.frontend.interp.cpp.source.outline import Passage, is_test, top_level
from workbench.frontend.interp.cpp.source.prose import RUNS
from workbench.frontend.interp.cpp.source.syntax import parse, syntax_error

_CONDITIONAL = re.compile(r"^\s*#\s*if", re.MULTILINE)  # whose branches may each open the same brace
_UNBRACED = re.compile(
    r"^[ \t]*(?:\} *)?(?:(?:for|if|while|(?:void|int) \w+) ?\(.*\)|else)\s*\n\s*+[^{]", re.MULTILINE
)
_CONSTANT = re.compile(r"(\w++) ?= ")
_STRAY = "This closing brace has no matching opening brace. Look for a missing `{` or an extra `}` before it."
_UNCLOSED = "The code ends here with a brace still open. Look for a missing `}`, or paste the rest of it."


def damage(code: Passage, entry: Passage | None) -> Diagnostic | None:
    """`entry` is the function or the class that holds the program, or None for bare statements."""
    if _CONDITIONAL.search(code.bare):
        return None
    items = list(top_level(code))
    if entry is None:
        return _stray_brace(items, code, is_bare=True)
    header = entry.header
    if header and is_test(header["name"]) and header.start("name"):  # the words before it are no return type
        return Diagnostic(Kind.SYNTAX_ERROR, syntax_error(header[0]).diagnostic.message, line=entry.line)
    before = takewhile(lambda item: item.line < entry.line, items)
    after = list(dropwhile(lambda item: item.line <= entry.line, items))
    broken = next(filter(None, (_broken_constant(item, entry) for item in before)), None)
    return (
        broken
        or _stray_brace([entry], entry, is_bare=True)
        or _unclosed(entry)
        or _stray_brace(after, entry, is_bare=False)
    )


def _stray_brace(items: Sequence[Passage], program: Passage, *, is_bare: bool) -> Diagnostic | None:
    """An excerpt may end with the brace of a test or a namespace whose start it leaves out."""
    items = list(takewhile(lambda item: not item.header, items)) if program.header and not is_bare else items
    strays = [at for at, item in enumerate(items) if item.bare.count("}") > item.bare.count("{")]
    if not strays:
        return None
    cut_off = items[strays[0] :] if is_bare else items[: strays[0]]
    loses_code = any(item.bare.endswith(";") if is_bare else item.bare for item in cut_off)
    if loses_code or _UNBRACED.search(program.bare):
        return Diagnostic(Kind.SYNTAX_ERROR, _STRAY, line=_last_line(items[strays[0]]))
    return None


def _unclosed(entry: Passage) -> Diagnostic | None:
    """A function may be cut off after its run. But if it ends in a brace, it has lost another one."""
    is_cut_after_run = RUNS.search(entry.bare) and not entry.bare.rstrip().rstrip(";").endswith("}")
    if entry.bare.count("{") <= entry.bare.count("}") or is_cut_after_run:
        return None
    return Diagnostic(Kind.SYNTAX_ERROR, _UNCLOSED, line=_last_line(entry))


def _broken_constant(item: Passage, entry: Passage) -> Diagnostic | None:
    """Left undefined, its name would be taken for a symbolic size."""
    names = [] if item.header else _CONSTANT.findall(item.bare[:400].partition("{")[0])
    if not any(re.search(rf"\b{name}\b", entry.bare) for name in names):
        return None
    try:
        if not any(x.is_broken or x.kind == "labeled_statement" for x in parse(item.text, item.line)):
            return None
    except Error:
        pass
    return Diagnostic(Kind.SYNTAX_ERROR, syntax_error(item.text).diagnostic.message, line=item.line)


def _last_line(code: Passage) -> int:
    return code.line + code.bare.rstrip().count("\n")
