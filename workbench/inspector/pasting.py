"""Reading a fusion's pasted text again, with a change: a value, a skipped line or an edit."""

from __future__ import annotations

import difflib
import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.api.fusion import Fusion, _holding
from workbench.diagnostics import Diagnostic, Error, Kind
from workbench.ir.history import History, Source

_SECONDS_TO_LOOK_AHEAD = 0.5
_SOME_SIZE, _SOME_TYPE = 8, "float32"


class PasteCall(NamedTuple):
    """The arguments of `wb.paste`. Of the `given` names, those that are `carried` need not be used.

    >>> f = wb.paste("auto x = makeSymbolicTensor(rank, dtype); fusion.addInput(x); fusion.addOutput(x);")
    >>> call = PasteCall.of(f)
    >>> call.missing()
    [('rank', 'size'), ('dtype', 'type')]
    >>> call.giving({"rank": 1, "dtype": "float16"}).read()["x"].dtype
    'float16'
    """

    text: str
    pick: int = 0
    inlining: str = "classic"
    given: tuple[tuple[str, Any], ...] = ()
    skip: tuple[int, ...] = ()
    carried: frozenset[str] = frozenset()

    @classmethod
    def of(cls, fusion: Fusion, pick: int | None = None) -> PasteCall:
        """The call that read the present branch, or one that reads another program of its text.

        That program gets what it was last given, or else those of the present one's values that it uses.
        """
        history = fusion._history
        present = _call_of(history.source) if history.source else cls("")
        if pick is None or pick == present.pick:
            return present
        earlier = (_call_of(source) for source in reversed(history.sources) if source)
        same = (call for call in earlier if (call.text, call.pick) == (present.text, pick))
        return next(same, present._replace(pick=pick, skip=()))

    def giving(self, values: Mapping[str, Any]) -> PasteCall:
        """With more values, which the text must use."""
        given = tuple((dict(self.given) | dict(values)).items())
        return self._replace(given=given, carried=self.carried.difference(values))

    def skipping(self, lines: Iterable[int]) -> PasteCall:
        return self._replace(skip=tuple(lines))

    def edited(self, text: str) -> PasteCall:
        """For a changed text. A skipped line stays skipped wherever it has moved, unless it was changed."""
        if not self.skip:
            return self._replace(text=text)
        runs = difflib.SequenceMatcher(None, _lines(self.text), _lines(text)).get_matching_blocks()
        moved = (line + b - a for line in self.skip for a, b, size in runs if a < line <= a + size)
        return self._replace(text=text, skip=tuple(moved))

    def is_revised_by(self, text: str) -> bool:
        """Whether a text is this one with changes, rather than another: it keeps most of the lines."""
        old, new = ({line.strip() for line in _lines(each)} - {""} for each in (self.text, text))
        return 2 * len(old & new) > len(old)

    def read(self) -> Fusion:
        return _holding(self._history())

    def missing(self) -> list[tuple[str, str]]:
        """The names for want of which reading stops, one after another, each with "size" or "type"."""
        return _missing(self)

    def _history(self) -> History:
        from workbench.frontend import read

        choices: dict[str, Any] = {"pick": self.pick, "inlining": self.inlining, "skip": self.skip}
        return read(self.text, sizes=dict(self.given), optional=self.carried, **choices)


def _call_of(source: Source) -> PasteCall:
    pick = next((each.pick for each in source.programs if each.is_picked), 0)
    skip, names = tuple(each.line for each in source.left_out), frozenset(name for name, _ in source.sizes)
    return PasteCall(source.text, pick, source.inlining, source.sizes, skip, names)


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


@lru_cache(8)
def _missing(call: PasteCall) -> list[tuple[str, str]]:
    """Each name is tried as a size and as a type, and the reading that gets further shows the next name."""
    found: dict[str, str] = {}
    source, deadline = _tried(call), time.monotonic() + _SECONDS_TO_LOOK_AHEAD
    while source and source.stopped and (name := source.stopped.wanted) and name not in found:
        guesses: list[tuple[str, Any]] = [("size", _SOME_SIZE), ("type", _SOME_TYPE)]
        guesses = guesses[::-1] if "type" in name.lower() else guesses  # the first wins a tie
        trials = [(_tried(tried := call.giving({name: value})), kind, tried) for kind, value in guesses]
        if all(_is_no_help(trial[0], source.stopped) for trial in trials):
            break
        source, found[name], call = max(trials, key=lambda trial: _reach(trial[0]))
        if time.monotonic() > deadline:
            break
    return list(found.items())


def _tried(call: PasteCall) -> Source | None:
    try:
        return call._history().source
    except Error:
        return None


def _is_no_help(source: Source | None, before: Diagnostic) -> bool:
    """Whether the same line still cannot be read, and lacks nothing more, as when the name is a tensor's."""
    stop = source.stopped if source else None
    return bool(stop and (stop.kind, stop.line, stop.wanted) == (Kind.NOT_UNDERSTOOD, before.line, None))


def _reach(source: Source | None) -> tuple[bool, int, bool]:
    stop = source and source.stopped
    return bool(source and not stop), (stop and stop.line) or 0, bool(stop and stop.wanted)
