"""From a pasted text to a history: find its programs, and hand the chosen one to its dialect's reader."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Integral, Real

from workbench.ir.diagnostics import plural, refusal
from workbench.ir.history import Choice, History
from workbench.ir.scalars import Number
from workbench.repro import cpp, definition, dump, halide, tvm
from workbench.repro.markup import regions
from workbench.repro.program import Program
from workbench.repro.recording import Recording
from workbench.schedule.inlining import POLICIES

MOST_CHARACTERS, MOST_LINES, LONGEST_LINE = 1_000_000, 30_000, 100_000
_READ = "an nvFuser C++ test, a FusionDefinition script, an IR dump, or a TVM or Halide program"
_MOST_SHAPES, _OTHER_RANKS = 6, (1, 3, 4, 5)
_OF_RANK = ("shape-mismatch", "no-such-axis", "no-such-position", "bad-order")  # stops that a rank may cause


def read(
    text: str, *, pick: int = 0, inlining: str = "classic", sizes: Mapping[str, float] | None = None
) -> History:
    """The steps of program number `pick`, each with its line. `history.source` says what was left out."""
    if inlining not in POLICIES:
        message = f"There is no inlining policy {inlining!r}. Use one of {', '.join(POLICIES)}."
        raise refusal("unknown-policy", message)
    programs = _programs(text)
    program = _picked(programs, pick)
    given = {name: _number(name, size) for name, size in (sizes or {}).items()}
    choices = tuple(Choice(at, p.dialect, p.title, p.line, p is program) for at, p in enumerate(programs))
    return _furthest(program.read, inlining, given).finish(text, program.dialect, choices)


def _furthest(
    read_into: Callable[[Recording], None], inlining: str, sizes: Mapping[str, Number]
) -> Recording:
    """A shape that the text leaves undefined gets the rank with which the text reads furthest."""
    read_into(best := Recording(inlining, sizes, {}))
    for number in range(_MOST_SHAPES):
        for rank in _OTHER_RANKS:
            if number >= len(best.ranks) or not best.stopped or best.stopped.kind not in _OF_RANK:
                return best
            read_into(other := Recording(inlining, sizes, {**best.ranks, list(best.ranks)[number]: rank}))
            if not other.stopped or (other.stopped.line or 0) > (best.stopped.line or 0):
                best = other
    return best


def _programs(text: str) -> list[Program]:
    if not isinstance(text, str):
        raise refusal("bad-argument", f"paste needs text, not {type(text).__name__}. Read the file first.")
    if len(text) > MOST_CHARACTERS or max(text.count("\n"), text.count("\r")) > MOST_LINES:
        limits = f"{MOST_CHARACTERS:,} characters or {MOST_LINES:,} lines"
        message = f"The text has over {limits}. Paste the reproducer alone."
        raise refusal("too-large", message)
    if max(map(len, text.splitlines()), default=0) > LONGEST_LINE:
        raise refusal(
            "too-large", f"A line has over {LONGEST_LINE:,} characters. Paste the reproducer alone."
        )
    parts = regions(text)
    found = [each for dialect in (cpp, definition, dump, halide, tvm) for each in dialect.programs(parts)]
    if not found:
        raise refusal("no-program", f"There is no fusion in this text. Paste {_READ}.")
    whole = [program for program in found if not program.is_excerpt]
    return sorted(whole or found, key=lambda program: program.line)


def _picked(programs: list[Program], pick: int) -> Program:
    if isinstance(pick, Integral) and 0 <= pick < len(programs):
        return programs[pick]
    choices = "; ".join(f"{at} is {p.title} on line {p.line}" for at, p in enumerate(programs[:10]))
    message = f"Cannot pick {pick!r}: the text has {plural(len(programs), 'program')}. {choices}."
    raise refusal("no-such-program", message)


def _number(name: str, value: object) -> Number:
    if not isinstance(value, Real) or (isinstance(value, Integral) and abs(int(value)) >= 2**63):
        raise refusal("bad-argument", f"The size {name} must be a number of at most 64 bits, not {value!r}.")
    return int(value) if isinstance(value, Integral) else float(value)
