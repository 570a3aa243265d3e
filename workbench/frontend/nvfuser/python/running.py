"""Finds the fusions that a text's Python builds, and reads one of them."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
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


def programs(regions: Sequence[Region], wants_transcript: bool = False) -> Iterator[Program]:
    """All the Python in a thread is read as one script, as inputs and helpers may stand in other fences."""
    python = [r for r in regions if _IS_PYTHON.search(r.text) or _sets_variables(r)]
    lines, calls = (sum(len(p.findall(region.text)) for region in python) for p in (_LINE, FUSION_CALL))
    if lines > LIMITS.python_lines or calls > LIMITS.fusion_calls:
        yield Program("fd", _TITLE, python[0].line, _refuse_length)
    elif statements := parse(*python):
        survey = _survey(statements, None)
        sites = [definition.site for definition in survey.definitions if definition.is_program]
        if not sites and survey.py.overrun:
            sites = [(survey.py.overrun[0].line,)]
        for site in dict.fromkeys(site for site in sites if site):
            read = partial(_read, statements, survey, site, wants_transcript)
            yield Program("fd", titled(_TITLE, statements, site), site[-1], read)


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


def _read(
    statements: Sequence[Statement], survey: Script, site: Site, wants_transcript: bool, recording: Recording
) -> Transcript | None:
    """Sizes stay symbolic, unless the script reads further or fits together only with those of its run."""
    if [name for name in survey.py.undefined if recording.given_value(name) is not None]:
        survey = _survey(statements, recording)
    definition = next((found for found in survey.definitions if found.site == site), Definition())
    arguments = definition.arguments or _likely_arguments(survey, definition)

    def attempt(fixes_sizes: bool, learnt: Mapping[str, Number]) -> Building:
        building = Building(copy.deepcopy(recording), arguments, fixes_sizes, learnt)
        building.transcript = Transcript(definition.options) if wants_transcript else None
        py = Interpreter(script := Script(building, site), building.recording)
        py.overrun = survey.py.overrun
        _build(script, building, statements)
        return building

    best = symbolic = attempt(False, {})
    fits = not symbolic.needs_sizes and _fits_together(symbolic.state, symbolic.examples)
    if symbolic.recording.stopped or not fits:
        sizes = fitting_sizes(symbolic.state, symbolic.examples, symbolic.slice_ends)
        fixed = attempt(True, sizes) if sizes or symbolic.needs_sizes else symbolic
        best = fixed if not fits or _reach(fixed.recording) > _reach(symbolic.recording) else symbolic
    vars(recording).update(vars(best.recording))  # as another reading would leave it
    return best.transcript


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


def _build(script: Script, building: Building, statements: Sequence[Statement]) -> None:
    try:
        read_whole(script, statements)
    except NeedsSizes:
        building.needs_sizes = True
    except Error as error:
        is_done = script.target is not None and not script.is_building
        if is_done and error.diagnostic.kind == Kind.TOO_LARGE:
            building.note(
                "The rest of the script is too long to read, but it comes after the fusion has been run."
            )
        else:
            building.recording.stop(error.diagnostic)
    building.finish()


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
