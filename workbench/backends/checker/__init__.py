"""The checker: it runs a program with shadow memory, so it is safe however wrong the program is.

As with a sanitizer, every access goes through a runtime, which finds races, reads of the wrong element or
of nothing, and accesses out of bounds. `codegen.py` writes the instrumented kernels, and `inlined.py`
those of long runs. `checked_run.py` runs them and words what they found, and `counts.py` counts each tensor's
traffic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from workbench.arith.expr import Number
from workbench.backends.checker.checked_run import CheckedRun, problems
from workbench.backends.checker.counts import Counts, count_program
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.progress import Progress, no_progress
from workbench.diagnostics import Diagnostic
from workbench.lower.kernel_ir import Program, Witness

__all__ = ["Counts", "Findings", "check_program", "count_program"]


@dataclass(frozen=True)
class Findings:
    """What a checked run found."""

    problems: tuple[Diagnostic, ...]
    failure: Witness | None  # of a failed `Require`
    _count: Callable[[], tuple[Counts, ...]] = field(repr=False, compare=False)

    @cached_property
    def counts(self) -> tuple[Counts, ...]:
        """A row for each tensor, from a second run on the same inputs."""
        return self._count()


def check_program(
    program: Program,
    arrays: Sequence[Array],
    scalars: Sequence[Number] = (),
    progress: Progress = no_progress,
) -> Findings:
    """Run the program as the CPU back end would, on one flat array for each of its buffers."""
    run = CheckedRun(program, arrays, scalars)
    failure = run.run(progress)
    return Findings(problems(run), failure, partial(count_program, program, tuple(arrays), tuple(scalars)))
