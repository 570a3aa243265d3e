"""Finds the logs in a text, each as one program, and takes them out of the way of the other dialects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from workbench.arith.expr import Symbol
from workbench.diagnostics import Kind, refusal
from workbench.frontend.log.compilations import Compilation, compilations
from workbench.frontend.log.reading import LogReader
from workbench.frontend.log.sections import Part
from workbench.frontend.markup import Region
from workbench.frontend.program import Program
from workbench.frontend.recording import Recording
from workbench.ir.state import State


class Logs:
    """The logs in a text. `rest` is the text without them, in which other programs may be found.

    `errors` are the lines that exceptions take. The IR that they quote is no part of a log.
    """

    def __init__(self, regions: Sequence[Region], errors: set[int]) -> None:
        self._last_error = max(errors, default=0)
        self._all = compilations([_without(region, errors) for region in regions])
        self._logs = [compilation for compilation in self._all if compilation.is_log]
        code = (x for each in self._all for x in each.parts(Part.CUDA) if x.is_closed)
        sections = chain(code, *(log.sections for log in self._logs))
        taken = {line for section in sections for line in range(section.heading_line, section.end)}
        self.rest = [_without(region, taken) for region in regions]

    def among(self, others: Sequence[Program]) -> list[Program]:
        """All the text's programs. A log and the script that it came from are one, as is a repeated log."""
        found, seen = list(others), set[object]()
        for log in self._logs:
            if (signature := log.signature) in seen:
                continue
            seen.add(signature)
            line, script = log.sections[0].heading_line, None
            for program in _neighbours(found, line):
                if script := _same_fusion(program, log):
                    found.remove(program)
                    break
            found.append(Program("log", "a log of nvFuser's", line, partial(self._read, log, script)))
        return found

    def require_ir(self) -> None:
        """Refuse a log whose options print no fusion."""
        for section in (
            x for each in self._all for x in each.parts(Part.CUDA, Part.PARAMETERS, Part.ATTEMPT)
        ):
            message = "This log has no IR. Add segmented_fusion,fusion_ir to NVFUSER_DUMP, and paste that."
            raise refusal(Kind.NO_PROGRAM, message, line=section.heading_line)

    def _read(self, log: Compilation, script: State | None, recording: Recording) -> None:
        LogReader(log, script, self._last_error > log.sections[-1].heading_line, recording).read()


def _without(region: Region, lines: set[int]) -> Region:
    if not lines:
        return region
    kept = ("" if line in lines else text for line, text in enumerate(region.lines, region.line))
    return replace(region, text="\n".join(kept))


def _neighbours(programs: Sequence[Program], line: int) -> list[Program]:
    """The scripts just before and just after a line."""
    ordered = sorted(programs, key=lambda program: program.line)
    before, after = ([p for p in ordered if (p.line < line) is side] for side in (True, False))
    return [program for program in (*before[-1:], *after[:1]) if program.dialect == "fd"]


def _same_fusion(script: Program, log: Compilation) -> State | None:
    """The script's fusion, if the log can be read and has inputs and outputs of the same types and ranks."""
    script.read(ours := Recording("classic", {}, {}))
    if ours.stopped:
        return None
    LogReader(log, None, True, theirs := Recording("classic", {}, {})).read_definition()
    return ours.state if not theirs.stopped and _interface(ours.state) == _interface(theirs.state) else None


def _interface(state: State) -> list[object]:
    items = (*state.inputs, *state.outputs)
    return [None if isinstance(x, Symbol) else (state[x].dtype, len(state[x].shape)) for x in items]
