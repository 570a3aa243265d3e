"""From a parsed dump to recorded steps, by whichever reading of it goes furthest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from workbench.arith.expr import Call, Symbol, find
from workbench.diagnostics import Diagnostic, Error, Kind
from workbench.frontend.dump.defining import Definer
from workbench.frontend.dump.draft import Draft
from workbench.frontend.dump.inference import Inference
from workbench.frontend.dump.inputs import HiddenBroadcasts
from workbench.frontend.dump.loops import schedule
from workbench.frontend.dump.printed import Dump
from workbench.frontend.dump.scanning import excerpt
from workbench.frontend.dump.sizes import set_layouts, set_sizes
from workbench.frontend.dump.spellings import NeedsTransforms
from workbench.frontend.recording import Recording

_MOST_HIDING = 8  # inputs whose broadcasts no loop shows
_ADVICE = "Loops alone may not fix the sizes: paste the dump with its transforms (NVFUSER_DUMP=fusion_ir)."


def replay(dump: Dump, recording: Recording, lines: Mapping[int, str]) -> None:
    if not dump.statements and not dump.outputs and not dump.failure:
        dump.failure = Diagnostic(
            Kind.NO_PROGRAM, "This dump has no statements. Paste all of it.", line=dump.line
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
    for taken in draft.transitions:
        recording.line = taken.line or dump.line
        recording.take(taken.step)
    set_layouts(dump, recording)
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
    draft, inference, count, failure = _inferred(dump, is_literal)
    if failure:
        dump = replace(dump, statements=dump.statements[:count], failure=failure.diagnostic)
    definer = Definer(dump, inference.domains, draft)
    try:
        definer.define()
    except Error as error:
        failure = error
    if failure:
        hint = f" {_ADVICE}" if inference.is_guessing and not isinstance(failure, NeedsTransforms) else ""
        draft.fail(replace(failure.diagnostic, message=failure.diagnostic.message + hint))
    if draft.failure or dump.failure:
        return draft, False
    for replayed in dict.fromkeys([frozenset(inference.replayable), frozenset()]):
        scheduled = draft.fork()
        try:
            schedule(scheduled, dump, inference.domains, definer.tensors, definer.aliases, replayed)
        except Error as error:
            scheduled.fail(error.diagnostic)
        if not scheduled.failure or not inference.is_guessing or scheduled.failure.kind == Kind.NOT_MODELLED:
            return scheduled, not scheduled.failure
    draft.line = scheduled.line
    reason = f"The extents do not tell how these loops were made, so all is left unscheduled. {_ADVICE}"
    draft.assume("the schedule", reason)
    return draft, False


def _inferred(dump: Dump, is_literal: bool) -> tuple[Draft, Inference, int, Error | None]:
    hidden: dict[str, list[bool]] = {}
    for _ in range(_MOST_HIDING):
        inference = Inference(dump, draft := Draft(line=dump.line), is_literal, hidden)
        try:
            return draft, inference, *inference.complete()
        except HiddenBroadcasts as found:
            hidden[found.name] = found.flags
    return _inferred(dump, True)
