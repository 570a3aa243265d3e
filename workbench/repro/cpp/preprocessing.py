"""`#if` and `#define`, applied so that every line keeps its number."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from workbench.ir.diagnostics import Diagnostic, Error, refusal
from workbench.repro.cpp.outline import Passage, passage
from workbench.repro.cpp.syntax import excerpt
from workbench.repro.recording import Recording

_DIRECTIVE = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif|define|undef|include|pragma)\b\s*(.*)")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_LONGEST_MACRO = 2000
_MOST_EXPANDED = 1_000_000


@dataclass(slots=True)
class _Choice:
    is_active: bool
    is_settled: bool  # no later branch can be taken


class Preprocessor:
    """A macro that the text does not define is 0, as in C++, unless it is given as a size."""

    def __init__(self, recording: Recording, holds: Callable[[str], bool]) -> None:
        self.failure: Diagnostic | None = None  # at which the code was cut off
        self._recording = recording
        self._holds = holds
        self._macros: dict[str, str] = {}
        self._choices: list[_Choice] = []
        self._room = _MOST_EXPANDED

    @property
    def _is_active(self) -> bool:
        return not self._choices or self._choices[-1].is_active

    def __call__(self, code: Passage) -> Passage:
        if "#" not in code.bare and not self._macros:
            return code
        kept = []
        try:
            for line in self._lines(code):
                kept.append(line)
        except Error as error:
            self.failure = replace(error.diagnostic, line=code.line + len(kept))
        return passage("\n".join(kept), code.line)

    def _lines(self, code: Passage) -> Iterator[str]:
        is_continued = False
        for at, (text, bare) in enumerate(zip(code.text.split("\n"), code.bare.split("\n"), strict=True)):
            directive = None if is_continued else _DIRECTIVE.match(bare)
            if directive:
                self._recording.line = code.line + at
                self._obey(directive[1], directive[2].strip(), text)
            is_code = self._is_active and not directive and not is_continued
            is_continued = bool(directive or is_continued) and bare.rstrip().endswith("\\")
            yield self._expanded(text) if is_code else ""

    def _obey(self, directive: str, rest: str, text: str) -> None:
        if directive.startswith("if"):
            self._choices.append(_Choice(False, not self._is_active))
        if directive == "endif":
            del self._choices[-1:]
        elif directive.startswith(("if", "el")) and self._choices:
            choice = self._choices[-1]
            choice.is_active = not choice.is_settled and self._test(directive, rest)
            choice.is_settled |= choice.is_active
            if not choice.is_active:
                self._recording.skip(excerpt(text), "The preprocessor leaves this branch out.")
        elif directive == "undef" and self._is_active:
            self._macros.pop(rest, None)
        elif (
            directive == "define" and self._is_active and (found := re.fullmatch(r"(\w+)(\s[^\\\"]*)?", rest))
        ):
            self._macros[found[1]] = self._expanded(found[2] or "").strip()
            if len(self._macros[found[1]]) > _LONGEST_MACRO:
                raise refusal(
                    "too-large", f"The macro {found[1]} is over {_LONGEST_MACRO:,} characters long."
                )

    def _test(self, directive: str, condition: str) -> bool:
        if directive in ("else", "ifdef", "ifndef"):
            return directive == "else" or self._is_defined(condition) == (directive == "ifdef")
        condition = re.sub(
            r"\bdefined\b\s*(?:\(\s*(\w+)\s*\)|(\w+))",
            lambda m: str(int(self._is_defined(m[1] or m[2]))),
            condition,
        )
        condition = _NAME.sub(
            lambda m: "1" if m[0] == "true" else str(self._recording.given(m[0]) or 0),
            self._expanded(condition),
        )
        return self._holds(condition)

    def _is_defined(self, name: str) -> bool:
        return name in self._macros or self._recording.given(name) is not None

    def _expanded(self, text: str) -> str:
        return _NAME.sub(self._replacement, text) if self._macros else text

    def _replacement(self, name: re.Match[str]) -> str:
        self._room -= len(self._macros.get(name[0], ""))
        if self._room < 0:
            raise refusal("too-large", "The macros of this text expand to too much code. Write it out.")
        return self._macros.get(name[0], name[0])
