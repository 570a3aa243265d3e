"""`f.kernel()`: what a schedule lowers to, in each of its forms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from workbench.backends.cuda.compiled import cuda_module
from workbench.backends.cuda.source import kernels_lines
from workbench.diagnostics import Diagnostic, Error
from workbench.lower.kernel_ir import Program
from workbench.lower.pipeline import Lowered
from workbench.lower.printer import Line, format_body

if TYPE_CHECKING:
    import pandas as pd


class Listing:
    """A schedule with `problems` has a loop nest to look at, but no source to run."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered = lowered
        self.problems: list[Diagnostic] = list(lowered.problems)
        self.notes: list[str] = list(lowered.notes)

    @property
    def program(self) -> Program:
        """The kernel IR. It is internal, and may change in any release."""
        if self.problems:
            raise Error(self.problems[0])
        return self._lowered.program

    @property
    def loop_nest(self) -> str:
        return self.passes["nest"]

    @property
    def passes(self) -> Mapping[str, str]:
        """The loop nest after each pass of lowering."""
        return {name: format_body(body) for name, body in self._lowered.passes.items()}

    @property
    def source(self) -> str:
        """A numba.cuda module that runs on its own, through its function `launch`."""
        return cuda_module(self.program).source

    @property
    def ptx(self) -> str:
        return "\n".join(cuda_module(self.program).ptx)

    @property
    def resources(self) -> pd.DataFrame:
        """For each kernel: its launch, registers, spills, shared memory and occupancy. It needs no GPU."""
        import pandas as pd

        return pd.DataFrame(cuda_module(self.program).resources)

    def _source_lines(self) -> list[Line]:
        """`source`, with each line's origin."""
        kernels = list(kernels_lines(cuda_module(self.program).program))
        return [*map(Line, self.source.split("\n")[: -len(kernels)]), *kernels]

    def __repr__(self) -> str:
        return "\n".join([*(f"# {problem.message}" for problem in self.problems), self.loop_nest])
