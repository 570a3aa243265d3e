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
from workbench.frontend.interp.python.interpreter import Interpreter
from workbench.frontend.interp.python.nesting import FUSION_CALL, Statement, titled
from workbench.frontend.interp.python.parsing import parse
from workbench.frontend.interp.values import too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.python.building import Building, NeedsSizes
from workbench.frontend.nvfuser.python.dialect import Script
from workbench.frontend.nvfuser.python.sizes import fitting_sizes
from workbench.frontend.nvfuser.python.transcript import Transcript
from workbench.frontend.nvfuser.python.values import Array, Definition, Site
from workbench.frontend.nvfuser.python.whole import read_whole
from workbench.frontend.recording import Recording
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.frontend.text.signs import FUSION_DEFINITION
from workbench.ir.state import State

_IS_PYTHON = re.compile(
    r"\btorch\b|FusionDefinition|\.(?:ops|sched)\.|\.execute\(|ParallelType\.|\.split\(\d|"
    + FUSION_DEFINITION.pattern
)
_ASSIGNMENT = re.compile(r"^[ \t]*\w[\w, ]{0,80}[-+*/]?= [^\n{]*$", re.MULTILINE)
_LINE = re.compile(r"[^\n]+")
_TITLE = "a Python FusionDefinition"


@dataclass(frozen=True)
class _Text:
    statements: Sequence[Statement]
    survey: Script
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
    python = [r for r in regions if _IS_PYTHON.search(r.text) or _sets_variables(r)]
    lines, calls = (sum(len(p.findall(region.text)) for region in python) for p in (_LINE, FUSION_CALL))
    if lines > LIMITS.python_lines or calls > LIMITS.fusion_calls:
        yield Program("fd", _TITLE, python[0].line, _refuse_length)
        return
    statements = parse(*python)
    if not statements:
        return
    text = _Text(statements, _survey(statements, None), transcripts)
    sites = [definition.site for definition in text.survey.definitions if definition.is_program]
    if not sites and text.survey.py.overrun:
        sites = [(text.survey.py.overrun[0].line,)]
    for site in dict.fromkeys(site for site in sites if site):
        yield Program("fd", titled(_TITLE, statements, site), site[-1], partial(_read, text, site))


def _sets_variables(region: Region) -> bool:
    """As a fence with the script's constants does. Statements of C++ end with semicolons."""
    return bool(_ASSIGNMENT.search(region.text)) and ";" not in region.text


def _survey(statements: Sequence[Statement], recording: Recording | None) -> Script:
    py = Interpreter(survey := Script(), recording)
    try:
        read_whole(survey, statements)
    except Error as error:
        py.overrun = (py.loops or [py.here])[0], error
    return survey


def _read(text: _Text, site: Site, recording: Recording) -> None:
    """Sizes stay symbolic, unless the script reads further or fits together only with those of its run."""
    survey = text.survey
    if [name for name in survey.py.undefined if recording.given_value(name) is not None]:
        survey = _survey(text.statements, recording)
    definition = next((found for found in survey.definitions if found.site == site), Definition())
    arguments = definition.arguments or _likely_arguments(survey, definition)
    attempt = partial(_attempt, text, survey, site, arguments)
    best = symbolic = attempt(copy.deepcopy(recording), False)
    fits = not symbolic.needs_sizes and _fits_together(symbolic.state, symbolic.examples)
    if symbolic.recording.stopped or not fits:
        sizes = fitting_sizes(symbolic.state, symbolic.examples, symbolic.slice_ends)
        fixed = attempt(copy.deepcopy(recording), True, sizes) if sizes or symbolic.needs_sizes else symbolic
        best = fixed if not fits or _reach(fixed.recording) > _reach(symbolic.recording) else symbolic
    vars(recording).update(vars(best.recording))  # as another reading would leave it
    if text.transcripts is not None and best.transcript:
        best.transcript.options = definition.options
        text.transcripts.append(best.transcript)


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
    limits = f"{LIMITS.python_lines:,} lines or {LIMITS.fusion_calls:,} calls on its fusions"
    raise too_large(f"The Python here has over {limits}. Paste a smaller script.")


def _attempt(
    text: _Text,
    survey: Script,
    site: Site,
    arguments: Sequence[Any],
    recording: Recording,
    fixes_sizes: bool,
    learnt: Mapping[str, Number] | None = None,
) -> Building:
    building = Building(recording, arguments, fixes_sizes, learnt or {})
    building.transcript = None if text.transcripts is None else Transcript()
    py = Interpreter(script := Script(building, site), recording)
    py.overrun = survey.py.overrun
    try:
        read_whole(script, text.statements)
    except NeedsSizes:
        building.needs_sizes = True
    except Error as error:
        is_done = script.target is not None and not script.is_building
        if is_done and error.diagnostic.kind == Kind.TOO_LARGE:
            building.note("The fusion has been run by here, and the rest is too long to read.")
        else:
            recording.stop(error.diagnostic)
    building.finish()
    return building


def _likely_arguments(survey: Script, definition: Definition) -> Sequence[Any]:
    """With no run in the text: the nearest list of as many arrays, or else all its arrays in order."""
    line = (definition.site or (0,))[-1]
    nearest = sorted(survey.input_lists, key=lambda found: (found[0] < line, abs(found[0] - line)))
    if len(survey.definitions) > 1:
        nearest.sort(key=lambda found: abs(found[0] - line))
    for items in (*(items for _, items in nearest), survey.made_arrays):
        if sum(isinstance(item, Array) for item in items) == definition.tensor_count:
            return items
    return ()
