"""Answers a name from nvFuser, TVM or Halide with our call for it. The manual's tables are the one source."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from workbench.files import course_folder

PAGE = "docs/reference/translation.md"


class Row(NamedTuple):
    """A row of the page, under the heading of its `compiler`. The calls are Python or C++ text."""

    compiler: str
    theirs: list[str]
    ours: list[str]
    note: str


@cache
def rows() -> list[Row]:
    page, found, compiler = course_folder() / PAGE, [], ""
    for line in page.read_text("utf-8").splitlines() if page.is_file() else ():
        if line.startswith("## "):
            compiler = line.removeprefix("## ")
        elif line.startswith("| `"):
            theirs, ours, note = line.strip("|").split("|")
            unlinked = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", note).strip()
            found.append(Row(compiler, theirs.split("`")[1::2], ours.split("`")[1::2], unlinked))
    return found


def translations(name: str) -> list[str]:
    """A line for each row that has this name on the other compiler's side."""
    lines, pattern = [], re.compile(rf"\b{re.escape(name)}(?:\(|$)")
    for row in rows():
        if theirs := next(filter(pattern.search, row.theirs), None):
            ours = " and ".join(f"`{call}`" for call in row.ours)
            advice = f"for `{theirs}`, write {ours}" if ours else f"`{theirs}` has no equivalent here"
            lines.append(f"{row.compiler}: {advice}. {row.note}".rstrip())
    return lines


def explain_foreign_name(owner: str, name: str) -> None:
    """Raise an AttributeError that names our call, if the missing attribute is another compiler's."""
    if not name.startswith("_") and (lines := translations(name)):
        legend = f"Here f is a fusion, t is a tensor, and k is the number of a loop. See {PAGE}."
        raise AttributeError("\n".join([f"{owner} has no attribute {name!r}.", *lines, legend]), name=name)


class ExplainsForeignNames:
    """A base for the classes on which users try the methods that they know from other compilers."""

    if not TYPE_CHECKING:  # type checkers would accept every attribute

        def __getattr__(self, name: str) -> object:
            explain_foreign_name(type(self).__name__, name)
            return object.__getattribute__(self, name)  # raises Python's usual error
