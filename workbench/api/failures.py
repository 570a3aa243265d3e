"""What is said of a failure that a pasted text reports, beside what the workbench finds itself.

An error is about the schedule that nvFuser had. So it is a problem only at the steps that the paste took,
and at any other a sentence says how the two are related.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.diagnostics import Diagnostic, Error, Fix, Kind, listed
from workbench.ir.failure import Failure, Phase
from workbench.ir.history import History, Source
from workbench.ir.log import StageKind
from workbench.ir.state import State
from workbench.schedule.advice import InliningExplanation, why
from workbench.schedule.encoding import as_step
from workbench.schedule.nvfuser_rules import broken_rules
from workbench.schedule.primitives.define import SetSizes

if TYPE_CHECKING:
    from workbench.backends.check import Report

_DOING = {
    Phase.DEFINITION: "while defining the fusion",
    Phase.PASS: "in a pass before segmentation",
    Phase.SEGMENTER: "in segmentation",
    Phase.SCHEDULER: "while scheduling",
    Phase.LOWERING: "in lowering",
    Phase.CUDA: "while compiling",
    Phase.LAUNCH: "at the launch",
    Phase.VALIDATION: "a test's check of the output values",
}
_SUSPECTS: dict[Phase | None, str] = {
    Phase.LOWERING: "nvFuser's check",
    Phase.CUDA: "the CUDA that nvFuser generated",
    Phase.VALIDATION: "the CUDA that nvFuser generated, or in the test",
}
_LIMIT = re.compile(r"not (?:yet )?(?:supported|implemented|allowed)|[Uu]nsupported|invalid to")
_OWN_ONLY = "Only the workbench's own schedule was checked"
_ASK = "Ask nvFuser, with f.ask_nvfuser(), to see what it does with this fusion."


@dataclass(frozen=True, slots=True)
class NvfuserError(Diagnostic):
    """Its `tensors` and `axes` are those that nvFuser names. Its `fixes` are for the first `diagnosis`."""

    headline: str = ""  # where nvFuser failed
    quote: str = ""  # what it said
    verdict: str = ""  # what the workbench makes of that
    diagnosis: tuple[Diagnostic, ...] = ()  # the workbench's own problems in the same place
    why: InliningExplanation | None = None  # of a producer at fault whose inlining has stopped short
    is_logged: bool = False
    offers_asking: bool = False  # a log would tell more


@dataclass(frozen=True, slots=True)
class Caveat:
    """`step` is the one that nvFuser's error is about."""

    text: str
    offers_asking: bool = False
    step: int | None = None

    def __str__(self) -> str:
        return f"{self.text} {_ASK}" if self.offers_asking else self.text


def nvfuser_errors(history: History, problems: Sequence[Diagnostic], has_run: bool) -> list[NvfuserError]:
    """nvFuser's errors about the present state, each with the workbench's `problems` that explain it.

    >>> f = wb.paste('''
    ... %kernel {
    ... T1_g_float[iS1{8}]
    ...    = -T0_g_float[iS0{8}];
    ... }
    ... RuntimeError: No index for T1_g_float[iS1{8}]''')
    >>> print(f.check())
    nvfuser-error: nvFuser failed: No index for T1_g_float[iS1{8}]
      The workbench finds this schedule correct, so the bug is probably in nvFuser itself. ...
    """
    return [_explained(error, history, problems, has_run) for error in _present_errors(history)]


def reports_error(history: History) -> bool:
    """Whether the pasted text has an error of nvFuser's about the present state."""
    return bool(_present_errors(history))


def add_failures(report: Report, history: History) -> None:
    """nvFuser's errors follow the workbench's own problems, and any other that explains them."""
    errors = nvfuser_errors(history, report.problems, has_run=True)
    explaining = (problem for error in errors for problem in error.diagnosis)
    report.problems += [x for x in dict.fromkeys(explaining) if x not in report.problems] + errors
    has_log = history.source is not None and history.source.is_printed
    report.quoted = [error for error in errors if not (error.is_logged or has_log)]
    report.caveat = f"{report.caveat} {caveat(history) or ''}".strip()


def caveat(history: History) -> Caveat | None:
    """What a check of the present state does not show about a reported failure that is no problem of it."""
    source, standing = history.source, _standing(history)
    if not source or not source.failures or reports_error(history):
        return None
    failure = source.failures[0]
    if not failure.is_nvfusers:
        quote = textwrap.shorten(failure.message, 120, placeholder=" …")
        reports = f"Line {failure.line} of the text reports a failure: “{quote}”"
        if not source.is_nvfusers:
            compiler = "TVM" if source.dialect == "tvm" else "Halide"
            return Caveat(f"{reports} {_OWN_ONLY}, not the code that {compiler} generates.")
        if source.is_printed and standing == failure.after and any(x.is_scheduled for x in history.state):
            return Caveat(f"{reports} The schedule is nvFuser's, but its CUDA was not checked.")
        return Caveat(f"{reports} {_OWN_ONLY}.", offers_asking=True)
    error = f"nvFuser's error on line {failure.line}"
    step = next((node.id for count, node in enumerate(history.pasted(), 1) if count == failure.after), None)
    if standing >= 0 and step is not None:
        return Caveat(f"{error} comes later, after step {step}.", step=step)
    changed = f"{error} is about the schedule as it was pasted. nvFuser has not seen this changed one."
    return Caveat(changed, offers_asking=True, step=step)


def lowering_problems(state: State) -> list[Diagnostic]:
    """The problems that the workbench finds without running anything."""
    from workbench.backends.runtime.call import example_binding, lower_binding

    try:
        return list(lower_binding(state, example_binding(state))[1].problems) if state.outputs else []
    except Error as error:
        if error.diagnostic.kind == Kind.CANCELLED:
            raise
        return [error.diagnostic]


def problem_in_brief(state: State, problem: Diagnostic) -> str:
    """Its kind and its tensors, as in "missing-sync at T3 and T4"."""
    names = [state[id_].name for id_ in problem.tensors]
    return f"{problem.kind} at {listed(names)}" if names else problem.kind


def _present_errors(history: History) -> list[Failure]:
    source, standing = history.source, _standing(history)
    errors = (failure for failure in (source.failures if source else ()) if failure.is_nvfusers)
    return [error for error in errors if error.after is not None and error.after <= standing]


def _standing(history: History) -> int:
    """How many of the paste's steps have been taken, or -1 if another step has too. Sizes do not count."""
    if not (history.source and history.source.failures):
        return -1
    path = history.path()
    shared = sum(own is node for own, node in zip(history.pasted(), path, strict=False))
    return shared if all(isinstance(node.step, SetSizes) for node in path[shared:]) else -1


def _explained(
    error: Failure, history: History, problems: Sequence[Diagnostic], has_run: bool
) -> NvfuserError:
    state, source = history.state, history.source
    assert source
    diagnosis, limit, fixes = list(problems), None, list[Fix]()
    with suppress(Error):  # the error is reported even of a fusion that is too large to analyse
        diagnosis = _diagnosis(error, state, problems)
        if diagnosis:
            limit = _inlining_limit(state, diagnosis[0])
            fixes = _mending(state, diagnosis[0], [*(limit.fixes if limit else ()), *diagnosis[0].fixes])
            limit = limit and _offering(limit, fixes)
    headline = _headline(error, source)
    quote = error.quote
    verdict = _verdict(error, history, diagnosis, has_run)
    is_early = error.is_logged and bool(
        not source.is_printed or (error.phase and error.phase.precedes_lowering)
    )
    offers_asking = not (error.has_schedule or is_early or source.stopped) and error.pick is None
    lines = [f"{headline}: {quote}", f"{verdict} {_ASK}" if offers_asking else verdict]
    lines += [limit.message] if limit else []
    return NvfuserError(
        Kind.NVFUSER_ERROR,
        "\n  ".join(lines),
        error.tensors,
        error.axes,
        error.line,
        tuple(fixes),
        headline,
        quote,
        verdict,
        tuple(diagnosis),
        limit,
        error.is_logged,
        offers_asking,
    )


def _diagnosis(error: Failure, state: State, problems: Sequence[Diagnostic]) -> list[Diagnostic]:
    """The problems that may be nvFuser's: those of its topic, or else any. The nearest come first."""
    alike = [problem for problem in problems if problem.kind == error.topic]
    if (error.has_schedule or error.is_logged) and not any(_is_near(x, error, state) for x in alike):
        alike = [x for x in broken_rules(state, error.topic) if _is_near(x, error, state)][:1] or alike
    return sorted(alike or problems, key=lambda problem: -len(set(error.tensors) & set(problem.tensors)))


def _is_near(problem: Diagnostic, error: Failure, state: State) -> bool:
    """nvFuser may name the producer where the workbench names the tensor that reads it."""
    near = {each for id_ in problem.tensors for each in (id_, *state[id_].producers)}
    return not error.tensors or not near.isdisjoint(error.tensors)


def _headline(error: Failure, source: Source) -> str:
    stage = source.log.stages[error.stage] if source.log and error.stage is not None else None
    words = ["nvFuser failed", _DOING[error.phase] if error.phase else ""]
    if stage and stage.kind is StageKind.SEGMENT and (error.has_schedule or error.group is not None):
        words.append(f"on {stage.title}")
    elif error.last_pass:
        words[1] = f"in the pass that follows {error.last_pass}"
    elif error.group is not None:
        words.append(f"on segmentation group {error.group}")
    return " ".join(filter(None, words)) + (f", at {error.raised_at}" if error.raised_at else "")


def _verdict(error: Failure, history: History, diagnosis: Sequence[Diagnostic], has_run: bool) -> str:
    state, source = history.state, history.source
    assert source
    if source.stopped:
        return (
            f"The paste stopped at line {source.stopped.line}, so the schedule that failed was not checked."
        )
    if diagnosis:
        first = diagnosis[0]
        found = problem_in_brief(state, first)
        if not error.has_schedule:
            return f"The workbench finds {found} in its own schedule, which may be the cause."
        if first.kind == error.topic and _is_near(first, error, state):
            return f"The workbench finds the same problem: {found}."
        if error.topic:
            return f"The workbench finds {found}. nvFuser reports another problem, which may be related."
        return f"The workbench finds {found}, which may be the cause."
    correct = "correct" if has_run else "correct, as far as can be told without running it"
    if error.has_schedule:
        phase = error.phase or (Phase.LOWERING if error.raised_at else None)
        suspect = _SUSPECTS.get(phase, "nvFuser itself")
        said = [f"The workbench finds this schedule {correct}, so the bug is probably in {suspect}."]
        if _LIMIT.search(error.message):
            said.append("The message may also describe a known limitation of nvFuser.")
        if source.assumptions:  # such as the transforms, which an older release does not print
            said.append("This depends on assumptions about what the log omits; see f.assumptions.")
        return " ".join(said)
    own = f"only the workbench's own schedule was checked. That schedule is {correct}."
    if error.phase and error.phase.precedes_lowering and error.is_logged:
        advice = "f.minimize('nvfuser-error') searches for the operations that cause the error."
        return f"nvFuser failed before it scheduled the fusion, so {own} {advice}"
    if error.pick is not None:
        return f"To see the log with this error, paste the text with pick={error.pick}. Here {own}"
    if error.is_logged and not source.is_printed:
        return f"nvFuser printed nothing before it failed, so {own}"
    if source.is_printed and not error.is_logged:
        return (
            f"The error is not part of the printed log, so it may come from another run. "
            f"The printed schedule is {correct}."
        )
    lack = (
        "The log does not show the schedule that failed"
        if error.is_logged
        else "The text has no log of this run"
    )
    return f"{lack}, so {own}"


def _inlining_limit(state: State, problem: Diagnostic) -> InliningExplanation | None:
    """A sync is often missing only because the producer could not be inlined."""
    if problem.kind != Kind.MISSING_SYNC:
        return None
    limit = why(state, state[problem.tensors[0]])
    return None if limit.kind in (Kind.FULLY_INLINED, Kind.CUT) else limit


def _offering(limit: InliningExplanation, fixes: Sequence[Fix]) -> InliningExplanation:
    calls = {fix: call for fix, call in zip(limit.fixes, limit.calls, strict=True) if fix in fixes}
    return replace(limit, fixes=tuple(calls), calls=tuple(calls.values()))


def _mending(state: State, problem: Diagnostic, fixes: Sequence[Fix]) -> list[Fix]:
    """The fixes that leave no problem. If there are none, those that remove this one and add no other."""

    def problems(state: State) -> set[object]:
        return {(each.kind, each.tensors) for each in lowering_problems(state)}

    left = {fix: problems(as_step(fix).apply(state)) for fix in fixes}
    whole = [fix for fix in left if not left[fix]]
    return whole or [fix for fix in left if left[fix] <= problems(state) - {(problem.kind, problem.tensors)}]
