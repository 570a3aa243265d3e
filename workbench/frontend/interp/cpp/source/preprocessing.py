"""`#if` and `#define`, applied so that every line keeps its number."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.interp.cpp.source.outline import Passage, passage, split_list
from workbench.frontend.interp.values import too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.recording import Recording
from workbench.frontend.text.sentences import excerpt

_DIRECTIVE = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif|define|undef|include|pragma)\b\s*(.*)")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_DEFINITION = re.compile(r'(\w+)(?:\(([\w\s,]*)\))?((?:(?<=\))|\s)[^"]*)?')
_CALL = re.compile(r"\b(\w++) ?\(((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\))*+)\)")
_DEEPEST_MACRO = 8
_MOST_EXPANDED = 200_000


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
        self._functions: dict[str, tuple[list[str], str]] = {}  # the parameters and the body
        self._choices: list[_Choice] = []
        self._room = _MOST_EXPANDED

    @property
    def _is_active(self) -> bool:
        return not self._choices or self._choices[-1].is_active

    def __call__(self, code: Passage) -> Passage:
        if "#" not in code.bare:
            return code
        kept = []
        try:
            for line in self._lines(code):
                kept.append(line)
        except Error as error:
            self.failure = replace(error.diagnostic, line=code.line + len(kept))
        return passage("\n".join(kept), code.line)

    def _lines(self, code: Passage) -> Iterator[str]:
        texts, bares, continued = code.text.split("\n"), code.bare.split("\n"), 0
        for at, (text, bare) in enumerate(zip(texts, bares, strict=True)):
            directive = None if at < continued else _DIRECTIVE.match(bare)
            if directive:
                continued = 1 + next(
                    (k for k in range(at, len(bares)) if not bares[k].rstrip().endswith("\\")), at
                )
                parts = [directive[2], *bares[at + 1 : continued]]
                self._recording.line = code.line + at
                self._obey(
                    directive[1], " ".join(part.strip().removesuffix("\\") for part in parts).strip(), text
                )
            yield self._expanded(text) if self._is_active and at >= continued else ""

    def _obey(self, directive: str, rest: str, text: str) -> None:
        if directive.startswith("if"):
            self._choices.append(_Choice(False, not self._is_active))
        if directive.startswith("el") and not self._choices:
            raise refusal(Kind.SYNTAX_ERROR, f"This #{directive} has no #if. Paste the lines before it too.")
        if directive == "endif":
            del self._choices[-1:]
        elif directive.startswith(("if", "el")):
            choice = self._choices[-1]
            choice.is_active = not choice.is_settled and self._test(directive, rest)
            choice.is_settled |= choice.is_active
            if not choice.is_active:
                self._recording.skip(excerpt(text), "This preprocessor branch is not compiled.")
        elif directive == "undef" and self._is_active:
            self._macros.pop(rest, None)
            self._functions.pop(rest, None)
        elif directive == "define" and self._is_active and (found := _DEFINITION.fullmatch(rest)):
            name, body = found[1], (found[3] or "").strip()
            if found[2] is None:
                self._macros[name] = body = self._expanded(body)
            else:
                self._functions[name] = _NAME.findall(found[2]), body
            if len(body) > LIMITS.macro_characters:
                raise too_large(f"The macro {name} is over {LIMITS.macro_characters:,} characters long.")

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
        return name in self._macros or name in self._functions or self._recording.given(name) is not None

    def _expanded(self, text: str) -> str:
        """A call that does not end on its line is left as it is, and so stops the paste."""
        for _ in range(_DEEPEST_MACRO if self._functions else 0):
            text, before = _CALL.sub(self._called, text), text
            if text == before:
                break
        return self._substituted(text, self._macros)

    def _called(self, call: re.Match[str]) -> str:
        if call[1] not in self._functions:
            return f"{call[1]}({_CALL.sub(self._called, call[2])})"
        (parameters, body), arguments = self._functions[call[1]], split_list(call[2])
        if len(arguments) != len(parameters):
            return call[0]
        body = self._substituted(body, dict(zip(parameters, arguments, strict=True)))
        return self._spent(re.sub(r"\s*##\s*", "", body))

    def _substituted(self, text: str, names: Mapping[str, str]) -> str:
        return _NAME.sub(lambda name: self._spent(names[name[0]]) if name[0] in names else name[0], text)

    def _spent(self, replacement: str) -> str:
        self._room -= len(replacement)
        if self._room < 0:
            raise too_large(
                "The macros in this text expand to too much code. Paste a smaller program without them."
            )
        return replacement
