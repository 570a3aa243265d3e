"""nvFuser's printed IR, with or without its transforms.

`find` finds the dumps in a text, and `syntax` parses one into the data of `printed`. `reader` then has
`inference` supply the domains that it does not list, `definition` make its ops, and `schedule` its loops.
"""

from workbench.frontend.nvfuser.dump.draft import Surroundings
from workbench.frontend.nvfuser.dump.find import programs
from workbench.frontend.nvfuser.dump.reader import Reading, read_dump
from workbench.frontend.nvfuser.dump.sizes import launch_sizes
from workbench.frontend.nvfuser.dump.syntax.parser import parse

__all__ = ["Reading", "Surroundings", "launch_sizes", "parse", "programs", "read_dump"]
