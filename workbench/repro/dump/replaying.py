"""From a parsed dump to recorded steps, by whichever reading of it goes furthest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from workbench.ir.diagnostics import Diagnostic, Error
from workbench.ir.scalars import Call, Symbol, find
from workbench.repro.dump.defining import Definer
from workbench.repro.dump.draft import Draft
from workbench.repro.dump.inference import Inference
from workbench.repro.dump.loops import schedule
from workbench.repro.dump.printed import Dump
from workbench.repro.dump.scanning import excerpt
from workbench.repro.dump.sizes import set_sizes
from workbench.repro.recording import Recording

_ADVICE = "Paste the dump with its transforms (NVFUSER_DUMP=fusion_ir) to see the schedule."


def replay(dump: Dump, recording: Recording, lines: Mapping[int, str]) -> None:
    if not dump.statements and not dump.outputs and not dump.failure:
        dump.failure = Diagnostic(
            "no-program", "This dump has no statements. Paste all of it.", line=dump.line
        )
    drafts = []
    for is_literal in _readings(dump):
        drafts.append(_draft(dump, is_literal))
        if not drafts[-1][0].failure and drafts[-1][1]:
            break
    draft, _ = max(drafts, key=lambda d: (not d[0].failure, d[1], len(d[0].state.tensors)))
    try:
        set_sizes(draft, dump, recording)
    except Error as error:
        draft.fail(error.diagnostic)
    for recording.line, step in draft.steps:
        recording.take(step)
    for line, subject, reason in draft.assumptions:
        recording.assume(subject, reason, line)
    for line in dump.passed_over:
        recording.skip(excerpt(lines.get(line, "")), "It is no part of this dump.", line)
    if failure := draft.failure or dump.failure:
        recording.stop(failure)


def _readings(dump: Dump) -> list[bool]:
    """Whether to take the loops of inputs as their axes, where no transforms are listed; likeliest first."""
    if all(view.name in dump.domains for view in dump.views()):
        return [True]
    extents = [axis.extent for view in dump.sources() for axis in view.loop]
    is_transformed = any(isinstance(extent, Call) and find(Symbol, extent) for extent in extents)
    is_scheduled = is_transformed or any(view.is_scheduled for view in dump.views())
    return [False, True] if is_scheduled and not dump.is_segment else [True, False]


def _draft(dump: Dump, is_literal: bool) -> tuple[Draft, bool]:
    """And whether it has the dump's schedule."""
    draft = Draft(dump.line)
    inference = Inference(dump, draft, is_literal)
    count, failure = inference.complete()
    if failure:
        dump = replace(dump, statements=dump.statements[:count], failure=failure)
    definer = Definer(dump, inference.domains, draft)
    try:
        definer.define()
    except Error as error:
        draft.fail(error.diagnostic)
    if failure and not draft.failure:
        draft.fail(failure)
    if draft.failure or dump.failure:
        return draft, False
    scheduled = draft.copy()
    try:
        schedule(scheduled, dump, inference.domains, definer.tensors, definer.aliases)
    except Error as error:
        if not inference.is_guessing or error.diagnostic.kind == "not-modelled":
            scheduled.fail(error.diagnostic)
            return scheduled, False
        draft.line = scheduled.line
        reason = f"The extents do not tell how these loops were made, so all is left unscheduled. {_ADVICE}"
        draft.assume("the schedule", reason)
        return draft, False
    return scheduled, True
