"""From a pasted text to a history: find its programs, and hand the chosen one to its dialect's reader."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from numbers import Integral, Real
from typing import TYPE_CHECKING

from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.expr import Number
from workbench.diagnostics import Diagnostic, Error, Kind, plural, refusal, shown
from workbench.frontend import dialects
from workbench.frontend.interp.python.damage import first_damage, first_marked_line, unreadable
from workbench.frontend.interp.values import too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.failure import error_lines, note_failures
from workbench.frontend.recording import Recording
from workbench.frontend.text.case_studies import no_program
from workbench.frontend.text.markup import Region, regions
from workbench.frontend.text.program import Program
from workbench.frontend.text.signs import may_hold_log
from workbench.frontend.text.skipping import checked_lines, without
from workbench.ir.history import Choice, History, Skipped
from workbench.ir_text.spellings import DATA_TYPES
from workbench.schedule.policies.inline import POLICIES
from workbench.schedule.primitives.define import SetSizes

if TYPE_CHECKING:
    from workbench.frontend.nvfuser.python.transcript import Transcript

_READ = "an nvFuser C++ test, a FusionDefinition script, an IR dump or log, or a TVM or Halide program"
_IN_PYTHON = ("fd", "tvm", "halide-python")
_MOST_SHAPES, _OTHER_RANKS = 6, (1, 3, 4, 5)
# The stops that a rank may cause.
_OF_RANK = (Kind.SHAPE_MISMATCH, Kind.NO_SUCH_AXIS, Kind.NO_SUCH_POSITION, Kind.BAD_ORDER)


def read(
    text: str,
    *,
    pick: int = 0,
    inlining: str = "classic",
    sizes: Mapping[str, object] | None = None,
    skip: object = (),
    optional: Collection[str] = (),
) -> History:
    """The steps of program number `pick`, each with its line. `history.source` says what was left out.

    The statements on the lines `skip` are not read. Each of `sizes` must be used, unless it is `optional`.
    """
    if inlining not in POLICIES:
        message = f"There is no inlining policy {inlining!r}. Use one of {', '.join(POLICIES)}."
        raise refusal(Kind.UNKNOWN_POLICY, message)
    whole, left_out = without(_regions(text), checked_lines(skip))
    parts, programs = _programs(whole)
    program = _picked(programs, pick)
    given = {name: _value(name, size) for name, size in (sizes or {}).items()}
    choices = tuple(Choice(at, p.dialect, p.title, p.line, p is program) for at, p in enumerate(programs))
    history = _furthest(program.read, inlining, given).finish(text, program.dialect, choices, optional)
    damage = program.damage
    if program.dialect in _IN_PYTHON:
        lines = {node.line for node in history.path() if node.line and not isinstance(node.step, SetSizes)}
        others = [other.line for other in programs if other is not program]
        damage = first_damage(parts, lines | {program.line}, others)
    history = _stopped_at(damage, history) if damage else history
    _note_left_out(history, left_out)
    note_failures(history, whole)
    return history


def transcribe(text: str, number: int, sizes: Mapping[str, object]) -> tuple[History, Transcript] | None:
    """The steps and the calls of one of a text's scripts, counted from 0. None if it has no such script.

    >>> history, transcript = transcribe("x = fd.define_tensor([8]); fd.add_output(x * 2.0)", 0, {})
    >>> [call.method for call in transcript.calls]
    ['define_tensor', 'ops.mul', 'add_output']
    """
    from workbench.frontend.nvfuser.python import programs

    recording = Recording("classic", {name: _value(name, size) for name, size in sizes.items()}, {})
    scripts = list(programs(dialects.apart_from_logs(_regions(text))[0], wants_transcript=True))
    transcript = scripts[number].read(recording) if number < len(scripts) else None
    return (recording.finish(text, "fd", ()), transcript) if transcript else None


def _note_left_out(history: History, left_out: Sequence[Skipped]) -> None:
    if left_out and (source := history.source):
        by_line = {each.line: each for each in (*source.skipped, *left_out)}
        history.source = replace(source, skipped=tuple(by_line[at] for at in sorted(by_line)))


def _stopped_at(damage: Diagnostic, history: History) -> History:
    """The paste as far as a line that cannot be read, unless it has stopped by then."""
    source, line = history.source, damage.line or 0
    if source is None or (source.stopped and (source.stopped.line or 0) <= line):
        return history
    path = history.path()
    kept = list(takewhile(lambda node: (node.line or 0) <= line, path))
    shorter = History(node.transition for node in kept)
    for node in path[len(kept) :]:
        if kept and isinstance(node.step, SetSizes):  # a script gives its sizes last
            shorter.apply(node.step, line)
    shorter.source = replace(
        source,
        stopped=damage,
        skipped=tuple(each for each in source.skipped if each.line < line),
        assertions=tuple(each for each in source.assertions if each.line < line),
    )
    return shorter


def _furthest(
    read_into: Callable[[Recording], None], inlining: str, sizes: Mapping[str, Number | DType]
) -> Recording:
    """A shape that the text leaves undefined gets the rank that lets the most lines be read."""
    read_into(best := Recording(inlining, sizes, {}))
    for number in range(_MOST_SHAPES):
        for rank in _OTHER_RANKS:
            if number >= len(best.ranks) or not best.stopped or best.stopped.kind not in _OF_RANK:
                return best
            read_into(other := Recording(inlining, sizes, {**best.ranks, list(best.ranks)[number]: rank}))
            if not other.stopped or (other.stopped.line or 0) > (best.stopped.line or 0):
                best = other
    return best


def _regions(text: str) -> list[Region]:
    if not isinstance(text, str):
        message = (
            f"wb.paste needs the program as a string, not {type(text).__name__}. If it is in a file, "
            "read the file first."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    _require_size(len(text), max(text.count("\n"), text.count("\r")), may_hold_log(text))
    if max(map(len, text.splitlines()), default=0) > LIMITS.line_characters:
        raise too_large(f"A line has over {LIMITS.line_characters:,} characters. Paste only the reproducer.")
    return regions(text)


def _require_size(characters: int, lines: int, is_log: bool) -> None:
    most_characters = LIMITS.log_characters if is_log else LIMITS.text_characters
    most_lines = LIMITS.log_lines if is_log else LIMITS.text_lines
    if characters > most_characters or lines > most_lines:
        limits = f"{most_characters:,} characters or {most_lines:,} lines"
        raise too_large(f"The text has over {limits}. Paste only the reproducer.")


def _programs(whole: Sequence[Region]) -> tuple[list[Region], list[Program]]:
    """The text apart from its logs and errors, and all its programs in order."""
    parts, logs = dialects.apart_from_logs(whole)
    filled = [line for part in parts for line in part.lines if line]
    _require_size(sum(map(len, filled)), len(filled), is_log=False)
    found = list(dialects.programs(parts))
    if logs and not (found := logs.among(found)):
        logs.require_ir()
    found = found or list(dialects.programs(whole, ["nvfuser.dump"]))  # the IR that an error quotes
    if not found and (marked := first_marked_line(parts)):
        message = f"This text contains no fusion that the workbench can read. {unreadable(marked).message}"
        raise refusal(Kind.NO_PROGRAM, message, line=marked.line)
    if not found and (lines := [line for part in whole for line in error_lines(part)]):
        message = (
            "This text has an error message, but not the fusion that caused it. "
            f"Paste the error together with {_READ}."
        )
        raise refusal(Kind.NO_PROGRAM, message, line=min(lines))
    if not found:
        raise no_program("\n".join(part.text for part in parts), _READ)
    complete = [program for program in found if not program.is_excerpt]
    return parts, sorted(complete or found, key=lambda program: program.line)


def _picked(programs: list[Program], pick: int) -> Program:
    if isinstance(pick, Integral) and 0 <= pick < len(programs):
        return programs[pick]
    choices = "; ".join(f"{at} is {p.title} on line {p.line}" for at, p in enumerate(programs[:10]))
    message = f"Cannot pick {pick!r}: the text has {plural(len(programs), 'program')}. {choices}."
    raise refusal(Kind.NO_SUCH_PROGRAM, message)


def _value(name: str, value: object) -> Number | DType:
    """A type may be spelt as NumPy, PyTorch or nvFuser does."""
    if not isinstance(value, Real):
        try:
            spelling = value.rpartition(":")[2].rpartition(".")[2] if isinstance(value, str) else None
            return DATA_TYPES.get(spelling or "") or parse_dtype(spelling or value)
        except Error:
            message = f"{name} must be a number, or a type such as 'float16', not {shown(value)}."
            raise refusal(Kind.BAD_ARGUMENT, message) from None
    if isinstance(value, Integral) and abs(int(value)) >= 2**63:
        raise refusal(
            Kind.BAD_ARGUMENT, f"The size {name} must be a number of at most 64 bits, not {value!r}."
        )
    return int(value) if isinstance(value, Integral) else float(value)
