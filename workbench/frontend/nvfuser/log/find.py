"""Finds the logs in a text, each as one program, and takes them out of the way of the other dialects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain

from workbench.arith.expr import Symbol, as_int
from workbench.diagnostics import Kind, refusal
from workbench.frontend.nvfuser.log.compilations import Compilation, compilations
from workbench.frontend.nvfuser.log.reader import LogReader
from workbench.frontend.nvfuser.log.sections import Part
from workbench.frontend.recording import Recording
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.schedule.primitives.in_place import AliasOutput


class Logs:
    """The logs in a text. `rest` is the text without them, in which other programs may be found.

    `errors` are the lines that exceptions take. The IR that they quote is no part of a log.
    """

    def __init__(self, regions: Sequence[Region], errors: set[int]) -> None:
        self._last_error = max(errors, default=0)
        self._all = compilations([region.without(errors) for region in regions])
        self._logs = [compilation for compilation in self._all if compilation.is_log]
        code = (x for each in self._all for x in each.parts(Part.CUDA) if x.is_closed)
        sections = chain(code, *(log.sections for log in self._logs))
        taken = {line for section in sections for line in range(section.heading_line, section.end)}
        self.rest = [region.without(taken) for region in regions]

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
            found.append(Program("log", "an nvFuser log", line, partial(self._read, log, script)))
        return found

    def require_ir(self) -> None:
        """Refuse a log whose options print no fusion."""
        signs = (x for each in self._all for x in each.parts(Part.CUDA, Part.PARAMETERS, Part.ATTEMPT))
        if section := next(signs, None):
            message = (
                "This log contains no fusion IR. Run again with segmented_fusion,fusion_ir added to "
                "NVFUSER_DUMP, and paste the new log."
            )
            message += " To check a CUDA kernel without its fusion, use wb.check_cuda(text)." * (
                section.part is Part.CUDA
            )
            raise refusal(Kind.NO_PROGRAM, message, line=section.heading_line)

    def _read(self, log: Compilation, script: Recording | None, recording: Recording) -> None:
        has_failed = self._last_error > log.sections[-1].heading_line
        LogReader(log, script.state if script else None, has_failed, recording).read()
        _follow_updates(log, script.state if script else None, recording)


def _neighbours(programs: Sequence[Program], line: int) -> list[Program]:
    """The scripts just before and just after a line."""
    ordered = sorted(programs, key=lambda program: program.line)
    before, after = ([p for p in ordered if (p.line < line) is side] for side in (True, False))
    return [program for program in (*before[-1:], *after[:1]) if program.dialect == "fd"]


def _same_fusion(script: Program, log: Compilation) -> Recording | None:
    """The script as read, if the log can be read and its inputs and outputs may be the same.

    nvFuser lists an output that updates an input once, and `batch_norm` adds such outputs of its own.
    """
    script.read(ours := Recording("classic", {}, {}))
    if ours.stopped:
        return None
    LogReader(log, None, True, theirs := Recording("classic", {}, {})).read_definition()
    a, b = ours.state, theirs.state

    def match(xs: Sequence[TensorId | Symbol], ys: Sequence[TensorId | Symbol]) -> bool:
        return len(xs) == len(ys) and all(_are_alike(a, x, b, y) for x, y in zip(xs, ys, strict=True))

    has_each = all(any(_are_alike(a, x, b, y) for y in b.outputs) for x in a.outputs)
    has_outputs = has_each if a.aliases else match(a.outputs, b.outputs)
    return ours if not theirs.stopped and match(a.inputs, b.inputs) and has_outputs else None


def _are_alike(a: State, x: TensorId | Symbol, b: State, y: TensorId | Symbol) -> bool:
    """Both are scalars, or tensors of one type and rank whose fixed sizes agree."""
    if isinstance(x, Symbol) or isinstance(y, Symbol):
        return isinstance(x, Symbol) and isinstance(y, Symbol)
    if a[x].dtype is not b[y].dtype or len(a[x].shape) != len(b[y].shape):
        return False
    sizes = zip(map(as_int, a[x].shape), map(as_int, b[y].shape), strict=True)
    return all(None in pair or pair[0] == pair[1] for pair in sizes)


def _follow_updates(log: Compilation, script: State | None, recording: Recording) -> None:
    """No dump says which outputs overwrite an input. The script does, and one pass acts on nothing else."""
    state, passes = recording.state, (stage.title for stage in recording.log.stages) if recording.log else ()
    if script and script.aliases and len(script.outputs) == len(state.outputs):
        outputs, inputs = dict(zip(script.outputs, state.outputs, strict=True)), state.input_tensors
        given = {theirs.id: ours.id for theirs, ours in zip(script.input_tensors, inputs, strict=True)}
        for alias in script.aliases:
            recording.take(AliasOutput(outputs[alias.output], given[alias.input]))
    elif (script and script.aliases) or any(title.startswith("SegmentInplaceUpdate") for title in passes):
        reason = (
            "nvFuser overwrites an input with one of the outputs, but the log does not say which, so no "
            "output is written in place here. Paste the script together with its log, "
            "or call f.alias_output."
        )
        recording.assume("the outputs", reason, log.sections[0].heading_line)
