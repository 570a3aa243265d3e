"""A report for an issue, as Markdown. All that comes from a user stands in a fence that it cannot close."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

_WRAPPER = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
_MOST_OPEN_LINES = 40  # a longer listing is folded away
LONGEST_PASTE = _LONGEST_IR = 30_000  # characters; GitHub refuses a comment of over 65,536


def report(reproducer: str, language: str, diagnosis: Sequence[str], ir: str) -> str:
    """The three sections. Each entry of `diagnosis` is a paragraph.

    >>> print(report("y = x + 1", "python", ["It fails."], "%kernel {}"))
    ### Reproducer
    <BLANKLINE>
    ```python
    y = x + 1
    ```
    <BLANKLINE>
    ### Diagnosis
    <BLANKLINE>
    ```text
    It fails.
    ```
    <BLANKLINE>
    ### IR
    ...
    """
    paragraphs = ("\n".join(map(_WRAPPER.fill, paragraph.splitlines())) for paragraph in diagnosis)
    if len(ir) > _LONGEST_IR:
        kept = ir[:_LONGEST_IR].rpartition("\n")[0]
        left_out = ir.rstrip().count("\n") - kept.count("\n")
        ir = f"{kept}\n... and {left_out:,} more lines, which f.ir() prints"
    sections = {
        "Reproducer": _listing(reproducer, language),
        "Diagnosis": _fenced("\n\n".join(paragraphs), "text"),
        "IR": _listing(ir, "text"),
    }
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in sections.items()) + "\n"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _listing(text: str, language: str) -> str:
    if (count := len(text.splitlines())) <= _MOST_OPEN_LINES:
        return _fenced(text, language)
    return f"<details><summary>{count:,} lines</summary>\n\n{_fenced(text, language)}\n\n</details>"
