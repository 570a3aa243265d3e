"""The processor that the recipes choose their vector widths and register tiles for."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.backends.cpu.jit import Target


def processor() -> "Target":
    """This machine's. A schedule that is made for it is still right on any other."""
    from workbench.backends.cpu import jit  # importing LLVM is slow, and a GPU's schedules do not need it

    return jit.host()
