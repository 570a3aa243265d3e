"""Asks Halide or TVM about a history, and finds the step that is behind what goes wrong."""

from __future__ import annotations

import bisect
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from workbench.backends.reference.sampling import expected_outputs
from workbench.backends.runtime.call import Call, lower_binding, make_call
from workbench.backends.runtime.examples import example_inputs
from workbench.compilers.process import time_limit
from workbench.compilers.staged.answer import Answer, paired_buffers
from workbench.compilers.staged.autoschedulers import AUTOSCHEDULERS, scheduled_script
from workbench.compilers.staged.replay import Fault, Replay, Settings, without_numbers
from workbench.compilers.staged.session import SESSIONS
from workbench.diagnostics import Diagnostic, Error, Kind, one_of, plural, refusal, shown
from workbench.export.staged import HalideWriter
from workbench.ir.history import History, Node
from workbench.lower.kernel_ir import Program
from workbench.lower.printer import format_body
from workbench.reduce.bisect import Culprit, at_step

SECONDS = 120
_TELLING_WORDS = 12
_ABOUT_THE_MACHINE = (Kind.CANCELLED, Kind.OUT_OF_MEMORY, Kind.NO_HALIDE, Kind.NO_TVM)


def settings_for(
    compiler: str, seconds: object = SECONDS, autoscheduler: object = None, target: object = None
) -> Settings:
    if compiler == "tvm" and target is not None:
        target = one_of(target, ("llvm", "cuda"), "target for TVM", Kind.BAD_ARGUMENT)
    if not (target is None or (isinstance(target, str) and re.fullmatch(r"[\w-]{1,500}", target))):
        message = f'target must be a Halide target string, such as "host-strict_float", not {shown(target)}.'
        raise refusal(Kind.BAD_ARGUMENT, message)
    name = (
        None
        if autoscheduler is None
        else one_of(autoscheduler, AUTOSCHEDULERS, "autoscheduler", Kind.BAD_ARGUMENT)
    )
    SESSIONS[compiler].require_installed()
    return Settings(SESSIONS[compiler], time_limit(seconds), name, target)


def ask(history: History, inputs: Sequence[Any], settings: Settings) -> Answer:
    trial = _Trial(history, inputs, settings)
    replay, lowered, fault = trial.replay, trial.lowered, trial.fault
    our_nest, our_program = _our_side(trial.call)
    answer = Answer(
        history,
        settings,
        replay.device,
        replay.target,
        history.current.id,
        "",
        our_nest,
        [],
        outputs=trial.outputs,
    )
    answer.loop_nest = _loops_alone(without_numbers(lowered.get("loop_nest", "")))
    answer.lowered, answer.checked = without_numbers(lowered.get("lowered", "")), trial.checked
    listing = answer.lowered if settings.session.name == "halide" else answer.loop_nest
    answer._buffers, answer._uncompared = paired_buffers(our_program, listing), trial.uncompared
    if settings.autoscheduler and isinstance(replay.writer, HalideWriter):
        answer.schedule = lowered.get("schedule", "")
        answer.code, left_out = scheduled_script(
            replay.writer, settings.autoscheduler, answer.schedule, lowered.get("funcs", {})
        )
        answer.notes += left_out
    else:
        answer.code = replay.writer.code()
    answer.notes += [*dict.fromkeys(replay.writer.notes), *_skipped(history, settings)]
    if fault:
        problem = fault.diagnostic
        if node := fault.node or _first_bad(history, inputs, trial):
            problem = replace(problem, line=node.line)
            answer.culprit = Culprit(node.id, node.line, node.summary, problem)
        answer.problems.append(problem)
    answer.problems += trial.own_problems
    return answer


class _Trial:
    """Lowers a state in the compiler and, if it `runs`, holds the values against the reference.

    `own_problems` are those of the fusion on these inputs, such as an index that is out of bounds. Neither
    compiler tests for one, so such a program is not run.
    """

    def __init__(
        self, history: History, inputs: Sequence[Any], settings: Settings, runs: bool = True
    ) -> None:
        self.call = make_call(history.state, inputs)
        self.replay = Replay(history, self.call, settings)
        self.lowered, self.outputs, self.own_problems = dict[str, Any](), list[Any](), list[Diagnostic]()
        self.checked, self.has_run, self.uncompared = 0.0, False, ""
        self.fault: Fault | None = None
        try:
            with settings.session.held():
                self.lowered.update(self.replay.lower())
                if runs and self.replay.can_run:
                    self._run()
        except Fault as fault:
            self.fault = fault

    def _run(self) -> None:
        try:
            expected = expected_outputs(self.call)
        except Error as error:
            if error.diagnostic.kind in _ABOUT_THE_MACHINE:
                raise
            self.own_problems.append(error.diagnostic)
            return
        self.has_run = True
        self.outputs = self.replay.run_lowered()
        self.checked, state = expected.compared_share, self.call.state
        self.uncompared = expected.coverage.caveat([state[id_] for id_ in state.outputs])
        for wrong in expected.problems(self.call, self.outputs, self.replay.device):
            raise Fault(replace(wrong, kind=self.replay.session.error))
        if self.replay.writer.has_undefined_values:  # fresh memory often holds the zeros of an empty sum
            self.checked, self.uncompared = 0.0, ""


def _first_bad(history: History, inputs: Sequence[Any], present: _Trial) -> Node | None:
    """A step at which the compiler goes wrong as it does now, and before which it does not.

    It halves the range of steps. A hang is not waited for again, and an autoscheduler gets no steps.
    """
    settings = present.replay.settings
    if settings.autoscheduler or (present.fault and present.fault.is_hang):
        return None
    state = history.state
    nodes = [x for x in history.path() if x.state.outputs and x.state.inputs == state.inputs]

    def is_bad(node: Node) -> bool:
        try:
            trial = _Trial(at_step(history, node), inputs, settings, present.has_run)
        except Error as error:
            if error.diagnostic.kind in _ABOUT_THE_MACHINE:
                raise
            return False
        return trial.fault is not None and trial.has_run == present.has_run

    return nodes[bisect.bisect_left(nodes, True, hi=len(nodes) - 1, key=is_bad)]


def symptom(history: History, compiler: str, is_strict: bool) -> Callable[[History], Diagnostic | None]:
    """For `bisect` and `minimize`: how the compiler goes wrong on a history, if it does.

    If it fails on the present one before any run, no other is run either, since that may take long.
    If it `is_strict`, only a fault with the same words as the present one counts.
    """
    settings = settings_for(compiler)
    present = _Trial(history, example_inputs(history.state, 0), settings) if history.state.outputs else None
    runs = present is None or present.fault is None or present.has_run
    words = _words(present.fault) if is_strict and present and present.fault else None

    def problem(other: History) -> Diagnostic | None:
        if not other.state.outputs:
            return None
        try:
            fault = _Trial(other, example_inputs(other.state, 0), settings, runs).fault
        except Error as error:
            if error.diagnostic.kind != Kind.CANNOT_EXPORT:
                raise
            if not is_strict:
                reason = (
                    f"Step {other.current.id} was not tested, because it cannot be exported. "
                    f"{error.diagnostic.message}"
                )
                warnings.warn(reason, stacklevel=1)
            return None
        if fault is None or words not in (None, _words(fault)):
            return None
        return replace(fault.diagnostic, line=other.current.line)

    return problem


def _words(fault: Fault) -> list[str]:
    """The start of its message, without the numbers and the names of loops, which change as steps go."""
    return [word for word in fault.diagnostic.message.split() if word.isalpha()][:_TELLING_WORDS]


def _our_side(call: Call) -> tuple[str, Program | None]:
    try:
        lowered = lower_binding(call.state, call.binding)[1]
    except Error as error:
        return f"# {error.diagnostic.message}", None
    problems = [f"# {problem.message}" for problem in lowered.problems]
    return "\n".join([*problems, format_body(lowered.passes["nest"])]), lowered.program


def _loops_alone(text: str) -> str:
    """Without the imports, the signature and the attributes that TVM prints around a function's body."""
    text = re.sub(r", annotations=\{\"buffer_.*?\}", "", text)
    body = re.split(r"^def main\(.*\n(?:\s+T\.func_attr.*\n)?", text, flags=re.MULTILINE)
    return (re.sub(r"^ {4}", "", body[1], flags=re.MULTILINE) if body[1:] else text).strip()


def _skipped(history: History, settings: Settings) -> list[str]:
    if history.source is None or not (count := len(history.source.skipped)):
        return []
    title = settings.session.title
    return [f"{title} was given the program without the {plural(count, 'statement')} listed in f.skipped."]
