"""A pasted log of nvFuser's as an outline of stages, and the failure that a pasted text reports."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, NamedTuple

from workbench.api.failures import (
    Caveat,
    NvfuserError,
    caveat,
    lowering_problems,
    nvfuser_errors,
    reports_error,
)
from workbench.api.fusion import Fusion
from workbench.diagnostics import listed, plural
from workbench.ir.failure import Failure, Phase
from workbench.ir.history import History, Source
from workbench.ir.log import Attempt, Log, LogStage, StageKind

_RELEASE = re.compile(r"^# (nvFuser [^,\n]{1,40}, for [^,\n]{1,40})", re.MULTILINE)


class ReportedFailure(NamedTuple):
    """What the pasted text's failure means for the present step."""

    errors: list[NvfuserError]  # those that are about it
    caveat: Caveat | None  # if there are none


def log_outline(fusion: Fusion) -> dict[str, Any] | None:
    """The log that the present branch was pasted from, if any: its name, and each stage with its steps."""
    history, steps = fusion._history, defaultdict(list)
    if (source := history.source) is None or (log := source.log) is None:
        return None
    for node in history.branch():
        steps[node.stage].append(node.id)
    failed = {x.stage: _failed_in(log.stages[x.stage], x) for x in source.failures if x.stage is not None}
    stages = [
        {
            "number": number,
            "kind": stage.kind.value,
            "title": stage.title,
            "about": _about(stage, log, len(steps[number])),
            "steps": steps[number],
            "failure": failed.get(number, ""),
        }
        for number, stage in enumerate(log.stages)
        if steps[number]
    ]
    return {"name": log_name(source), "stages": stages} if stages else None


def stage_details(fusion: Fusion, number: int) -> dict[str, Any]:
    """What the log says of a stage beside its steps. Each part is empty where it has nothing to say."""
    source = fusion._history.source
    assert source
    assert source.log
    log, stage = source.log, source.log.stages[number]
    segment = None if stage.segment is None else log.segments[stage.segment]
    is_segmenter = stage.kind is StageKind.SEGMENTER
    notes = [f"{guess.text}: {guess.reason}" for guess in source.assumptions] if number == 0 else []
    return {
        "change": stage.change.splitlines(),
        "attempts": list(map(_attempt, log.attempts)) if is_segmenter else [],
        "cuts": _cuts(fusion._history, number) if is_segmenter else [],
        "unchanged": list(log.unchanged) if number == 0 else [],
        "assumed": notes,
        "parameters": segment.parameters.text if segment and segment.parameters else "",
        "cuda": segment.cuda.text if segment and segment.cuda else "",
    }


def log_name(source: Source) -> str:
    """The release and the card, where a comment at the top gives them as `ask_nvfuser` writes it."""
    release = _RELEASE.search(source.text, 0, 400)
    return release[1].replace("a described ", "") if release else "nvFuser's log"


def reported_failure(fusion: Fusion) -> ReportedFailure | None:
    """None unless the pasted text reports a failure that nvFuser could be asked about. Nothing is run.

    >>> f = wb.paste("// It hangs.\\nauto x = makeSymbolicTensor(1); fusion.addOutput(x);")
    >>> reported_failure(f).caveat.text
    "Line 1 of the text reports a failure: ... Only the workbench's own schedule was checked."
    """
    history = fusion._history
    if (source := history.source) is None or not source.failures or not source.is_nvfusers:
        return None
    problems = lowering_problems(history.state) if reports_error(history) else []
    return ReportedFailure(nvfuser_errors(history, problems, has_run=False), caveat(history))


def compiler_choices() -> dict[str, list[str]]:
    """The cards that `ask_nvfuser` can describe, its installed releases, and Halide's autoschedulers."""
    from workbench.compilers.nvfuser import CARDS, installed
    from workbench.compilers.staged.autoschedulers import AUTOSCHEDULERS

    return {"cards": list(CARDS), "releases": list(installed()), "autoschedulers": list(AUTOSCHEDULERS)}


def _failed_in(stage: LogStage, failure: Failure) -> str:
    """A pass that fails prints nothing, so it has no stage of its own."""
    is_segmenting = stage.kind is StageKind.SEGMENTER and failure.phase is Phase.SEGMENTER
    return "failed" if is_segmenting or stage.kind is StageKind.SEGMENT else "fails after this"


def _about(stage: LogStage, log: Log, steps: int) -> str:
    if stage.kind is StageKind.SEGMENTER:
        return f"{plural(len(log.attempts), 'attempt')}, {plural(len(log.segments), 'segment')}"
    if stage.change:
        signs = [line[:1] for line in stage.change.splitlines()]
        return f"\u2212{signs.count('-')} +{signs.count('+')} lines"
    return plural(steps, "step")


def _attempt(attempt: Attempt) -> dict[str, Any]:
    return {
        "tensors": listed(attempt.tensors, 6) if attempt.tensors else "the whole fusion",
        "accepted": attempt.accepted,
        "declined": [(x.scheduler, x.reason) for x in attempt.verdicts if x.reason is not None],
    }


def _cuts(history: History, stage: int) -> list[tuple[str, str]]:
    """For each segment, its scheduler and the tensors that end it."""
    state = history.stage_ends()[stage].state
    return [
        (
            f"{number}: {group.scheduler or 'unknown'}",
            f"writes {listed([state.tensors[id_].name for id_ in group.outputs] or ['nothing'], 6)}",
        )
        for number, group in enumerate(state.groups, 1)
    ]
