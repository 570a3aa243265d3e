"""`f.check()`: what lowering can prove, then a run under the checker, then values against the reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.backends.reference.compare import Coverage, compare
from workbench.backends.reference.streaming import expected_parts
from workbench.backends.runners import make_runner
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.call import Call, lower_call
from workbench.backends.runtime.progress import Progress, no_progress
from workbench.diagnostics import Diagnostic, Error, Kind, plural, refusal
from workbench.ir.limits import refusing_deep_recursion
from workbench.ir.state import State
from workbench.lower.derivation.vector import misaligned_loads
from workbench.lower.pipeline import lower
from workbench.schedule.code import fix_lines

if TYPE_CHECKING:
    import pandas as pd

    from workbench.backends.checker import Findings

# These say something of the machine or of the user, not of the schedule.
_NOT_VERDICTS = (
    Kind.CANCELLED,
    Kind.OUT_OF_MEMORY,
    Kind.NO_GPU,
    Kind.NUMBA_CUDA_MISSING,
    Kind.UNKNOWN_BACKEND,
    Kind.TOO_LARGE_TO_SIMULATE,
    Kind.CUDA_FAILED,
)


class Report:
    """The result of `Fusion.check`. It is true if the schedule is correct.

    Attributes:
        problems: A `Diagnostic` for each problem that was found.
        outputs: The arrays that were computed. The list is empty if nothing ran.
        notes: Sentences that say where the kernel differs from what the schedule asks for.
        caveat: What was not checked, if the pasted text reports a failure or has skipped lines.
        quoted: The problems that are only error messages quoted in the pasted text, with no log. The
            workbench has not seen the schedule that caused them, so they do not affect `ok`.
    """

    def __init__(self, device: str = "", names_lines: bool = False) -> None:
        self.problems: list[Diagnostic] = []
        self.quoted: list[Diagnostic] = []
        self.caveat = ""  # what was not checked, of a text that reports a failure or has skipped lines
        self.outputs: list[Array] = []
        self.notes: list[str] = []
        self._device = device  # where the values came from, if they were compared
        self._uncompared = ""  # the elements that the comparison says nothing about
        self._names_lines = names_lines  # of the pasted kernel that was checked
        self._findings: Findings | None = None
        self._state: State | None = None  # that of the fusion, to which the problems' fixes apply

    @property
    def ok(self) -> bool:
        """Whether the check found no problem, apart from any in `quoted`."""
        return all(problem in self.quoted for problem in self.problems)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def summary(self) -> str:
        """The message of the first problem, or a sentence that says what was checked."""
        if self.problems:
            more = f" ({plural(len(self.problems) - 1, 'more problem')})" if self.problems[1:] else ""
            return f"{self.problems[0].message}{more}"
        if not self._device:
            return f"The checker found no fault. The values were not compared. {self.caveat}".rstrip()
        found = f"The values equal the reference's on {self._device}, and the checker found no fault."
        return " ".join(filter(None, [found, self._uncompared, self.caveat]))

    @property
    def has_counts(self) -> bool:
        """Whether `counts` is available. It is not if the schedule was refused before the checker ran."""
        return self._findings is not None

    @cached_property
    def counts(self) -> pd.DataFrame:
        """A table of each tensor's recomputation, traffic, sectors, bank conflicts and idle threads."""
        import pandas as pd

        if self._names_lines:
            raise refusal(
                Kind.NOT_RUN,
                "Counts are available only for the workbench's own kernel, not for nvFuser's. Use "
                "f.check().counts.",
            )
        if self._findings is None:
            raise refusal(Kind.NOT_RUN, f"Nothing ran, so there is nothing to count. {self.summary}")
        return pd.DataFrame(self._findings.counts)

    def __repr__(self) -> str:
        lines = [] if self.problems else [f"ok: {self.summary}"]
        for problem in self.problems:
            lines.append(f"{problem.kind}: {problem if self._names_lines else problem.message}")
            lines += fix_lines(self._state, problem.fixes) if self._state else []
        notes = [*self.notes, self.caveat] if self.problems and self.caveat else self.notes
        return "\n".join([*lines, *(f"note: {note}" for note in notes)])


def check(call: Call, backend: str, force: bool, progress: Progress = no_progress) -> Report:
    """With `force`, a schedule in which lowering finds a problem is still run under the checker."""
    report = Report()
    report._state = call.state
    try:
        _check(report, call, backend, force, progress)
        if report.ok:
            report.problems += _misaligned(call)
        if report.ok:
            report.notes += _not_read_in_place(call)
    except Error as error:
        if error.diagnostic.kind in _NOT_VERDICTS:
            raise
        report.problems.append(error.diagnostic)
    return report


@refusing_deep_recursion()
def _check(report: Report, call: Call, backend: str, force: bool, progress: Progress) -> None:
    from workbench.backends.checker import check_program

    call, lowered = lower_call(call)
    report.problems += lowered.problems
    report.notes += lowered.notes
    if report.problems and not force:
        return
    program, scalars = lowered.program, [call.scalars[symbol] for symbol in lowered.scalars]
    arrays = call.host_buffers(program)
    findings = report._findings = check_program(program, arrays, scalars, progress)
    if witness := findings.failure:  # first, since a broken promise causes the other faults
        report.problems.append(program.failures[witness.failure].at(witness.index, witness.element))
    report.problems += findings.problems
    report.outputs = call.outputs(program, arrays)
    if witness:
        return
    report._device = "the checker"
    # The CPU's program updates no input in place, so only the checker's shows a read of a new value.
    # The reference back end runs no kernel, and comparing it with itself would check nothing.
    runs_kernel = backend != "reference"
    if call.state.aliases or not report.ok or not runs_kernel:
        _compare_outputs(report, call, progress)
    if report.ok and runs_kernel:
        runner = make_runner(call, backend)
        report.outputs, report._device = runner.run(), runner.device
        _compare_outputs(report, call, progress)


def _compare_outputs(report: Report, call: Call, progress: Progress) -> None:
    coverage = Coverage()
    parts = map(coverage.count, expected_parts(call, progress))
    report.problems += compare(call, report.outputs, parts, report._device)
    report._uncompared = coverage.caveat([call.state[id_] for id_ in call.state.outputs])


def _misaligned(call: Call) -> Iterator[Diagnostic]:
    """Where NumPy happened to put an array says nothing, so its start counts only if that is declared."""
    layouts = {id_: call.state[id_].given_layout for id_ in call.arrays}
    starts = {id_: call.starts[id_] for id_, layout in layouts.items() if layout and layout.offset}
    return misaligned_loads(call.state, call.binding, starts)


def _not_read_in_place(call: Call) -> Iterator[str]:
    """A note where the arrays do not suit the vectors as they lie, so that only copies were checked."""
    if call.binding.input_strides:
        for problem in lower(call.state, call.binding).problems:
            if problem.kind is Kind.ILLEGAL_VECTORIZE:
                yield (
                    "Only dense copies of the inputs were checked. With the inputs' own strides, there "
                    f"would be this problem: {problem.message}"
                )
    if any(call.starts.values()):
        for problem in misaligned_loads(call.state, call.binding, call.starts):
            yield (
                "An input array starts at an unaligned address, which counts as a problem only if the "
                f"input declares its `offset`: {problem.message}"
            )


def wrong_values(call: Call, outputs: Sequence[Array], device: str) -> list[Diagnostic]:
    """A problem for each output that is further from the reference than rounding explains."""
    return compare(call, outputs, expected_parts(call), device)
