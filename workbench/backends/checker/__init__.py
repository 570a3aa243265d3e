"""The checker: a program run with shadow memory, which is safe however wrong the program is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from workbench.backends.checker.checked_run import CheckedRun
from workbench.backends.checker.counts import Counts, count_program
from workbench.backends.checker.witnesses import problems
from workbench.backends.cpu.calling import Array
from workbench.ir.diagnostics import Diagnostic
from workbench.ir.scalars import Number
from workbench.lower.failures import Witness
from workbench.lower.kernel import Program

__all__ = ["Counts", "Findings", "check_program", "count_program"]


@dataclass(frozen=True)
class Findings:
    problems: tuple[Diagnostic, ...]
    failure: Witness | None  # of a failed `Require`
    _count: Callable[[], tuple[Counts, ...]] = field(repr=False, compare=False)

    @cached_property
    def counts(self) -> tuple[Counts, ...]:
        """A row for each tensor, from a second run on the same inputs."""
        return self._count()


def check_program(program: Program, arrays: Sequence[Array], scalars: Sequence[Number] = ()) -> Findings:
    """Run the program as the CPU back end would, on one flat array for each of its buffers."""
    run = CheckedRun(program, arrays, scalars)
    failure = run.run()
    return Findings(problems(run), failure, partial(count_program, program, tuple(arrays), tuple(scalars)))
