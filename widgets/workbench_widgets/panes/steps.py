"""The Step pane: the steps of the present branch, and the pasted text."""

from __future__ import annotations

import keyword
import re
from functools import lru_cache
from typing import Any

from workbench import Fusion
from workbench.inspector import HistoryView
from workbench_widgets.formatting import Line, highlighted

_LONGEST_LOG = 200_000  # characters
_TEST = re.compile(r"^\w*TEST\w*\( *(\w+), *(\w+) *\)")  # the menu is narrow, so its own name goes first
# Five words on end, in a line that is not indented, and before any comment, string or assignment.
_SENTENCE = re.compile(r"""(?![\s*])(?:(?!/[/*])[^#"=])*?(?<!\S)(?:[A-Za-z'\u2019]+,? ){4}[A-Za-z]""")


def steps(history: HistoryView) -> list[dict[str, Any]]:
    """The present branch. Each step lists those that were taken in its place on other branches."""

    def branch_name(first: int) -> Line:
        return [["", title]] if (title := history.automatic_title(first)) else _code(history.code(first))

    return [
        step._asdict()
        | {
            "code": _code(history.code(step.id)),
            "report": step.report and _outline(step.report),
            "others": [{"id": id_, "end": end, "code": branch_name(id_)} for id_, end in step.others.items()],
        }
        for step in history.steps()
    ]


def about(history: HistoryView, step: int) -> dict[str, Any]:
    """A step, and what it changed."""
    return {"id": step, "code": _code(history.caption(step)), **history.effect(step)}


def source(history: HistoryView) -> list[dict[str, Any]]:
    """Each line of the pasted text, with the steps that it took and any verdict on it.

    A long log has none, since a row for each line would slow the page. Its outline quotes what matters.
    """
    if len(history.log_text()) > _LONGEST_LOG or (pasted := history.pasted_text()) is None:
        return []
    lines = _source_lines(pasted.text, pasted.code, frozenset([*pasted.steps, *pasted.marks]))
    return [
        {"code": code, "steps": pasted.steps.get(number, []), "mark": pasted.marks.get(number)}
        for number, code in enumerate(lines, 1)
    ]


def programs(fusion: Fusion) -> list[tuple[int, str, bool]]:
    """What `pick` can choose in the pasted text, where there is a choice."""
    titles = [(p, _TEST.sub(r"\2 (\1)", p.title)) for p in fusion.programs]
    return [(p.pick, f"{title}, line {p.line}", p.is_picked) for p, title in titles] if titles[1:] else []


@lru_cache(1 << 15)
def _code(statement: str) -> Line:
    return highlighted(statement.replace("\n", " "), "python")[0]


def _outline(report: str) -> list[tuple[str, list[str]]]:
    """Each line of an autoscheduler's report, with those indented under it. Advice on Python is left out."""
    outline: list[tuple[str, list[str]]] = []
    for line in report.splitlines():
        if line.startswith(" ") and outline:
            outline[-1][1].append(line.strip())
        elif not line.startswith("f."):
            outline.append((line, []))
    return outline


@lru_cache(8)
def _source_lines(text: str, blocks: tuple[tuple[range, str], ...], lines_read: frozenset[int]) -> list[Line]:
    raw = text.replace("\r", "").rstrip().split("\n")
    shown: list[Line] = [[["", line]] for line in raw]
    for span, language in blocks:
        if code := raw[span.start - 1 : span.stop - 1]:
            shown[span.start - 1 : span.stop - 1] = highlighted("\n".join(code), language)
    for at, line in enumerate(raw):
        if at + 1 not in lines_read and _is_prose(line):
            shown[at] = [["prose", line]]
    return shown


def _is_prose(line: str) -> bool:
    """A thread is often pasted with no fences. A wrong guess changes only the line's looks."""
    is_code = keyword.iskeyword(line.partition(" ")[0]) or line.rstrip().endswith(tuple(";{"))
    return not is_code and bool(_SENTENCE.match(line, 0, 200))
