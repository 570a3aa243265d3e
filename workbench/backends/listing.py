"""`f.kernel()`: what a schedule lowers to, in each of its forms."""

from __future__ import annotations

import html
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from workbench.backends.cuda.compiled import CudaModule, cuda_module
from workbench.backends.cuda.prelude import HELPERS_HEADING
from workbench.diagnostics import Diagnostic, Error
from workbench.ir.history import Source
from workbench.lower.kernel_ir import Program
from workbench.lower.pipeline import Lowered
from workbench.lower.printer import format_body

if TYPE_CHECKING:
    import pandas as pd


class CudaSource(str):
    """The text of a whole module. A notebook shows its kernels, and folds the helpers that follow them."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        kernels, heading, helpers = map(html.escape, self.partition(HELPERS_HEADING))
        folded = f"<details><summary>Helpers</summary><pre>{heading}{helpers}</pre></details>"
        return f"<pre>{kernels.rstrip()}</pre>{folded if heading else ''}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Listing:
    """The code that a schedule lowers to. `Fusion.kernel` returns it.

    Attributes:
        problems: A `Diagnostic` for each problem that lowering found. If there are any, you can read
            `loop_nest`, but `source` and `ptx` raise `wb.Error`.
        notes: Sentences that say where the kernel differs from what the schedule asks for.
    """

    def __init__(self, lowered: Lowered, pasted: Source | None = None) -> None:
        self._lowered, self._loop_names = lowered, pasted.loop_names if pasted else ()
        self.problems: list[Diagnostic] = list(lowered.problems)
        self.notes: list[str] = list(lowered.notes)

    @property
    def program(self) -> Program:
        """The kernel IR. It is internal, and may change in any release."""
        return self._sound.program

    @property
    def _sound(self) -> Lowered:
        if self.problems:
            raise Error(self.problems[0])
        return self._lowered

    @property
    def _module(self) -> CudaModule:
        return cuda_module(self._sound, self._loop_names)

    @property
    def loop_nest(self) -> str:
        """The loops, buffers and predicates, as pseudocode."""
        return self.passes["nest"]

    @property
    def passes(self) -> Mapping[str, str]:
        """The loop nest after each lowering pass, by the name of the pass."""
        return {name: format_body(body) for name, body in self._lowered.passes.items()}

    @property
    def source(self) -> str:
        """The source of a standalone numba.cuda module. Its function `launch` runs the kernels."""
        return CudaSource(self._module.source)

    @property
    def ptx(self) -> str:
        """The PTX of each kernel, linked as a launch would link it."""
        return "\n".join(self._module.ptx)

    @property
    def resources(self) -> pd.DataFrame:
        """A table of each kernel's launch, registers, spills, shared memory and occupancy, with no GPU."""
        import pandas as pd

        return pd.DataFrame(self._module.resources)

    def __repr__(self) -> str:
        return "\n".join([*(f"# {problem.message}" for problem in self.problems), self.loop_nest])
