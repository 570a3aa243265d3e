"""nvFuser's printed IR, with or without its transforms."""

from workbench.frontend.nvfuser.dump.draft import Surroundings
from workbench.frontend.nvfuser.dump.locating import programs
from workbench.frontend.nvfuser.dump.reading import Reading, read_dump
from workbench.frontend.nvfuser.dump.sizes import fit_vectors, launch_sizes, pad_fills
from workbench.frontend.nvfuser.dump.syntax.parsing import parse

__all__ = [
    "Reading",
    "Surroundings",
    "fit_vectors",
    "launch_sizes",
    "pad_fills",
    "parse",
    "programs",
    "read_dump",
]
