"""A dump that stands alone, as a whole fusion: its outputs, its schedule and its example sizes."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.diagnostics import Error
from workbench.frontend.nvfuser.dump.draft import Surroundings
from workbench.frontend.nvfuser.dump.printed import Dump
from workbench.frontend.nvfuser.dump.reading import read_dump
from workbench.frontend.nvfuser.dump.sizes import given_launch, set_layouts, set_sizes
from workbench.frontend.nvfuser.dump.syntax.scanning import excerpt
from workbench.frontend.recording import Recording
from workbench.schedule.primitives.define import AddOutput


def replay(dump: Dump, recording: Recording, lines: Mapping[int, str]) -> None:
    reading = read_dump(dump, Surroundings(recording.state, launch=given_launch(recording, dump)))
    definition = reading.definition
    for view, tensor in zip(reading.output_views, reading.outputs, strict=True):
        definition.line = view.line
        definition.take(AddOutput(tensor))
    schedule = reading.schedule(definition.state)
    try:
        set_sizes(schedule, dump, recording)
    except Error as error:
        schedule.fail(error.diagnostic)
    for draft in (definition, schedule):
        recording.extend(draft.transitions)
        for line, subject, reason in draft.assumptions:
            recording.assume(subject, reason, line)
    set_layouts(dump, recording)
    for line in dump.passed_over:
        recording.skip(excerpt(lines.get(line, "")), "It is no part of this dump.", line)
    if failure := definition.failure or schedule.failure:
        recording.stop(failure)
