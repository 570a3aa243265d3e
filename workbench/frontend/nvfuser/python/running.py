"""Finds the fusions that a text's Python builds, and reads one of them."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench.analysis.sizes import check_sizes, example_sizes, propagate_sizes
from workbench.arith.expr import Number
from workbench.diagnostics import Error, Kind
from workbench.frontend.interp.python.nesting import FUSION_CALL, Statement, titled
from workbench.frontend.interp.python.parsing import parse
from workbench.frontend.interp.python.session import too_large
from workbench.frontend.nvfuser.python.building import Building, NeedsSizes
from workbench.frontend.nvfuser.python.session import MOST_CALLS
from workbench.frontend.nvfuser.python.sizes import fitting_sizes
from workbench.frontend.nvfuser.python.transcript import Transcript
from workbench.frontend.nvfuser.python.values import Array, Definition, Site
from workbench.frontend.nvfuser.python.whole import STARTS_FUSION, Reader
from workbench.frontend.recording import Recording
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.ir.state import State

MOST_LINES = 10_000
_IS_PYTHON = re.compile(
    r"\btorch\b|FusionDefinition|\.(?:ops|sched)\.|\.execute\(|ParallelType\.|\.split\(\d|"
    + STARTS_FUSION.pattern
)
_ASSIGNMENT = re.compile(r"^[ \t]*\w[\w, ]{0,80}[-+*/]?= [^\n{]*$", re.MULTILINE)
_LINE = re.compile(r"[^\n]+")
_TITLE = "a Python FusionDefinition"


@dataclass(frozen=True)
class _Script:
    statements: Sequence[Statement]
    survey: Reader
    transcripts: list[Transcript] | None  # if one is wanted, where a reading puts it


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    return _programs(regions, None)


def transcript_of(regions: Sequence[Region], number: int, recording: Recording) -> Transcript | None:
    """Read one of the scripts, counted from 0, and give its calls too. None if there is no such script."""
    transcripts: list[Transcript] = []
    for program in list(_programs(regions, transcripts))[number : number + 1]:
        program.read(recording)
    return next(iter(transcripts), None)


def _programs(regions: Sequence[Region], transcripts: list[Transcript] | None) -> Iterator[Program]:
    """All the Python in a thread is read as one script, as inputs and helpers may stand in other fences."""
    if not any(STARTS_FUSION.search(region.text) for region in regions):
        return
    python = [r for r in regions if _IS_PYTHON.search(r.text) or _sets_variables(r)]
    lines, calls = (sum(len(p.findall(region.text)) for region in python) for p in (_LINE, FUSION_CALL))
    if lines > MOST_LINES or calls > MOST_CALLS:
        yield Program("fd", _TITLE, python[0].line, _refuse_length)
        return
    statements = parse(*python)
    if not statements:
        return
    script = _Script(statements, _survey(statements, None), transcripts)
    sites = [definition.site for definition in script.survey.definitions if definition.is_program]
    if not sites and script.survey.culprit:
        sites = [(script.survey.culprit.line,)]
    for site in dict.fromkeys(site for site in sites if site):
        yield Program("fd", titled(_TITLE, statements, site), site[-1], partial(_read, script, site))


def _sets_variables(region: Region) -> bool:
    """As a fence with the script's constants does. Statements of C++ end with semicolons."""
    return bool(_ASSIGNMENT.search(region.text)) and ";" not in region.text


def _survey(statements: Sequence[Statement], recording: Recording | None) -> Reader:
    survey = Reader(recording)
    try:
        survey.read(statements)
    except Error as error:
        survey.culprit, survey.excess = (survey.loops or survey.stack[::-1])[0], error
    return survey


def _read(script: _Script, site: Site, recording: Recording) -> None:
    """Sizes stay symbolic, unless the script reads further or fits together only with those of its run."""
    survey = script.survey
    if [name for name in survey.undefined if recording.given_value(name) is not None]:
        survey = _survey(script.statements, recording)
    definition = next((found for found in survey.definitions if found.site == site), Definition())
    arguments = definition.arguments or _likely_arguments(survey, definition)
    attempt = partial(_attempt, script, survey, site, arguments)
    best = symbolic = attempt(copy.deepcopy(recording), False)
    fits = not symbolic.needs_sizes and _fits_together(symbolic.state, symbolic.examples)
    if symbolic.recording.stopped or not fits:
        sizes = fitting_sizes(symbolic.state, symbolic.examples, symbolic.slice_ends)
        fixed = attempt(copy.deepcopy(recording), True, sizes) if sizes or symbolic.needs_sizes else symbolic
        best = fixed if not fits or _reach(fixed.recording) > _reach(symbolic.recording) else symbolic
    vars(recording).update(vars(best.recording))  # as another reading would leave it
    if script.transcripts is not None and best.transcript:
        best.transcript.options = definition.options
        script.transcripts.append(best.transcript)


def _reach(recording: Recording) -> tuple[bool, int]:
    return (False, recording.stopped.line or 0) if recording.stopped else (True, 0)


def _fits_together(state: State, examples: Mapping[str, Number]) -> bool:
    """Not if a reshape to fixed numbers leaves its operand's sizes to be chosen."""
    if fitting_sizes(state, examples, {}) != propagate_sizes(state, examples):
        return False
    try:
        check_sizes(state, example_sizes(state))
    except Error:
        return False
    return True


def _refuse_length(recording: Recording) -> None:
    message = f"The Python here has over {MOST_LINES:,} lines or {MOST_CALLS:,} calls on its fusions."
    raise too_large(f"{message} Paste a smaller script.")


def _attempt(
    script: _Script,
    survey: Reader,
    site: Site,
    arguments: Sequence[Any],
    recording: Recording,
    fixes_sizes: bool,
    learnt: Mapping[str, Number] | None = None,
) -> Building:
    building = Building(recording, arguments, fixes_sizes, learnt or {})
    building.transcript = None if script.transcripts is None else Transcript()
    reader = Reader(recording, building, site)
    reader.culprit, reader.excess = survey.culprit, survey.excess
    try:
        reader.read(script.statements)
    except NeedsSizes:
        building.needs_sizes = True
    except Error as error:
        is_done = reader.target is not None and not reader.is_building
        if is_done and error.diagnostic.kind == Kind.TOO_LARGE:
            building.note("The fusion has been run by here, and the rest is too long to read.")
        else:
            recording.stop(error.diagnostic)
    building.finish()
    return building


def _likely_arguments(survey: Reader, definition: Definition) -> Sequence[Any]:
    """With no run in the text: the nearest list of as many arrays, or else all its arrays in order."""
    line = (definition.site or (0,))[-1]
    nearest = sorted(survey.input_lists, key=lambda found: (found[0] < line, abs(found[0] - line)))
    if len(survey.definitions) > 1:
        nearest.sort(key=lambda found: abs(found[0] - line))
    for items in (*(items for _, items in nearest), survey.made_arrays):
        if sum(isinstance(item, Array) for item in items) == definition.tensor_count:
            return items
    return ()
