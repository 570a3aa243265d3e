"""Finds the dumps in a text, and tells them from the statements that a sentence or a trace quotes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise, takewhile

from workbench.arith.expr import Symbol
from workbench.diagnostics import Diagnostic, Error, Kind
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.dump.draft import Surroundings, note_passed_over
from workbench.frontend.nvfuser.dump.extensions import alias_outputs
from workbench.frontend.nvfuser.dump.printed import Dump, View
from workbench.frontend.nvfuser.dump.reader import read_dump
from workbench.frontend.nvfuser.dump.sizes import fit_vectors, given_launch, set_layouts, set_sizes
from workbench.frontend.nvfuser.dump.syntax.parser import parse
from workbench.frontend.recording import Recording
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program

_TENSOR = r"T\d{1,9}[\w:<>]{0,30}\[ ?(?:[irb?][\w.]{1,24}\{|0? ?\])"
_HEADING = re.compile(
    r"Inputs:\s*$|Inputs:\s+(?=T\d)|%kernel(?:_math)? ?\{|(?<![\w{])g\{(?:\(\w+\))?\s*$|inputs:\s*$"
)
_ASSIGNS = re.compile(r"(?:[\])]|\(Count\))\s*= ?\S")
_STATEMENT = re.compile(rf"\s*(?:{_TENSOR}|[bdfi]\d+ = )")
_AFTER_PREFIX = re.compile(rf"(.{{1,120}}?[\s:\]])\s*{_TENSOR}")
_HAS_TENSOR = re.compile(_TENSOR)
_IS_SOURCE = re.compile(r'\s*(?://|\*|#|")')
JOINED = (
    "The inputs are assumed to be the tensors that no segment produces, and the outputs those that no "
    "segment consumes, each sorted by tensor number."
)
_LONGEST_INTERRUPTION, _LONGEST_HEADING = 5, 100  # lines


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    if not any(_HAS_TENSOR.search(region.text) for region in regions):
        return
    lines = [""] * (regions[-1].line + len(regions[-1].lines) - 1)
    for region in regions:
        lines[region.line - 1 : region.line - 1 + len(region.lines)] = region.lines
    starts = list(_without_resumptions(lines, islice(_starts(lines), LIMITS.dumps)))
    spans = [
        (unprefixed(lines[start:end], prefix), start + 1)
        for (start, prefix), (end, _) in pairwise([*starts, (len(lines), "")])
    ]
    segments = [span for span in spans if span[0][0].lstrip().startswith("g{")]
    if len(segments) > 1 and segments[0] is spans[0]:
        yield Program("dump", "the IR dump of all segments", segments[0][1], partial(_read_joined, segments))
    for span in spans:
        text, line = span
        heading = text[0].strip()
        title = f"the IR dump of the segment {heading[2:]}".strip() if heading[:2] == "g{" else "an IR dump"
        is_excerpt = not _HEADING.match(heading) and not _is_whole(parse(*span))
        yield Program("dump", title, line, partial(_read, span), is_excerpt, _lost_heading(lines, line))


def _without_resumptions(
    lines: Sequence[str], starts: Iterable[tuple[int, str]]
) -> Iterator[tuple[int, str]]:
    """Statements that go on from those just before a sentence, and compute other tensors, start no dump."""
    previous = None
    for row, prefix in starts:
        if previous is not None and not _HEADING.search(lines[row], 0, 300):
            before = [line for line in lines[previous:row] if line.strip()]
            is_near = any(_HAS_TENSOR.search(line) for line in before[-_LONGEST_INTERRUPTION:])
            is_closed = any(line.lstrip().startswith(("}", "TransformPrinter")) for line in before)
            first = re.search(r"T\d+(?=[_\[])", "".join(lines[row : row + 6]))
            if is_near and not is_closed and first and not _computes("".join(before), first[0]):
                continue
        previous = row
        yield row, prefix


def _computes(text: str, tensor: str) -> bool:
    return bool(re.search(rf"{tensor}(?:_\w*)?\[[^\]]*\](?: *\w+_pos\( *\d+ *\))*\s*=", text))


def _lost_heading(lines: Sequence[str], line: int) -> Diagnostic | None:
    """A list of outputs that leads up to this dump, but was not read with it, must not be guessed instead."""
    if re.search(r"nputs:|g\{", lines[line - 1][:300]):
        return None
    above = reversed(range(max(line - _LONGEST_HEADING, 0), line - 1))
    for row in takewhile(lambda row: not _ASSIGNS.search(lines[row], 0, 4000), above):
        if lines[row].strip() == "Outputs:" and _HAS_TENSOR.search("".join(lines[row + 1 : row + 3])):
            message = (
                "The list of inputs before these outputs cannot be read. "
                "Paste the dump as nvFuser printed it."
            )
            return Diagnostic(Kind.SYNTAX_ERROR, message, line=row + 1)
    return None


def _read(span: tuple[list[str], int], recording: Recording) -> None:
    _record(parse(*span), recording)


def _read_joined(spans: Sequence[tuple[list[str], int]], recording: Recording) -> None:
    """The whole fusion takes what no segment makes, and gives what no segment takes."""
    parts = [parse(*span) for span in spans]
    whole = Dump(parts[0].line, is_segment=True, failure=next((p.failure for p in parts if p.failure), None))
    statements = {s.outputs[0].name: s for part in parts for s in part.statements}
    whole.statements = list(statements.values())
    listed = {item.name: item for part in parts[::-1] for item in part.inputs or ()}
    sources = sorted(whole.sources(), key=lambda view: view.number)
    scalars = [item for item in listed.values() if isinstance(item, Symbol) and not item.dtype.is_integer]
    whole.inputs = [*(listed.get(view.name, view) for view in sources), *scalars]
    outputs = {view.name: view for part in parts for view in part.outputs or () if view.name not in listed}
    whole.outputs = sorted(outputs.values(), key=lambda view: view.number)
    recording.assume(f"{len(parts)} segments", JOINED, whole.line)
    _record(whole, recording)


def _starts(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The row on which each dump starts, and what a log put before it there."""
    awaited, is_inside = "", False  # the headings that may still follow in the present dump
    for row, line in enumerate(lines):
        if found := _HEADING.search(line, 0, 300):
            mark = found[0][0]
            if mark not in awaited and _leads_to_ir(lines, row, found.end()):
                yield row, line[: found.start()]
                is_inside = True
            awaited = {"I": "%", "g": "i"}.get(mark, "") if is_inside else ""
        elif _ASSIGNS.search(line, 0, 4000) or line.lstrip().startswith("= "):
            awaited = ""
        elif is_inside and not awaited and _is_sentence(line):
            is_inside = False
        if not is_inside and not _IS_SOURCE.match(line) and (prefix := _bare_start(lines, row)) is not None:
            yield row, prefix
            is_inside = True


def _leads_to_ir(lines: Sequence[str], row: int, column: int) -> bool:
    """A kernel's arguments are also headed `Inputs:`, and a heading alone is a quotation."""
    following = [lines[row][column:], *lines[row + 1 : row + 9]]
    if "nputs" in lines[row]:
        first = next((line for line in following if line.strip()), "")
        if not re.search(r"T\d|\b[bdfi]\d+\b|utputs:", first[:300]):
            return False
    return bool(_HAS_TENSOR.search("".join(line[:300] for line in following)))


def _bare_start(lines: Sequence[str], row: int) -> str | None:
    """The prefix of a statement that starts here with no heading before it."""
    line = lines[row]
    prefix = "" if _STATEMENT.match(line) else found[1] if (found := _AFTER_PREFIX.match(line)) else None
    if prefix is None or (prefix and _is_sentence(prefix)):
        return None
    ahead = "".join(text[:4000] for text in unprefixed(lines[row : row + 6], prefix))
    is_ir = _HAS_TENSOR.search(ahead) and _ASSIGNS.search(ahead) and "ALLOCATE" not in ahead
    return prefix if is_ir else None


def _is_sentence(line: str) -> bool:
    words = re.findall(r"(?<!\S)[A-Za-z']+[,.:?]?(?!\S)", line[:300])
    return len(words) > 2 and "{" not in line and "=" not in line


def unprefixed(lines: Sequence[str], prefix: str) -> list[str]:
    """A log repeats its prefix on each line, with other times and line numbers."""
    if not prefix.strip():
        return list(lines)
    parts = re.findall(r"\d+|\s+|[^\d\s]+", prefix.strip())
    patterns = (r"\d++" if x[0].isdecimal() else r"\s++" if x.isspace() else re.escape(x) for x in parts)
    pattern = re.compile(r"\s*+" + "".join(patterns))
    return [line[found.end() :] if (found := pattern.match(line)) else line for line in lines]


def _is_whole(dump: Dump) -> bool:
    """Whether statements with no heading lead from global tensors to global tensors."""
    ends: list[View] = [*dump.sources(), *dump.sinks()]
    return len(dump.statements) > 1 and not dump.failure and all(view.memory == "g" for view in ends)


def _record(dump: Dump, recording: Recording) -> None:
    """Read a dump that stands alone as a whole fusion, with its outputs, schedule and example sizes."""
    reading = read_dump(dump, Surroundings(recording.state, launch=given_launch(recording, dump)))
    definition = reading.definition
    reading.add_outputs()
    alias_outputs(definition, dump)
    schedule = reading.schedule(definition.state)
    try:
        set_sizes(schedule, dump, recording)
        fit_vectors(schedule)
    except Error as error:
        schedule.fail(error.diagnostic)
    definition.record(recording)
    schedule.record(recording)
    set_layouts(dump, recording)
    note_passed_over(dump, recording)
    if failure := definition.failure or schedule.failure:
        recording.stop(failure)
