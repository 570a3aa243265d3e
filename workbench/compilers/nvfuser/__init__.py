"""The real nvFuser.

`question` turns a history into calls, `spelling` writes those for one generation of the bindings, and
`session` has `worker` make them in nvFuser's own interpreter, which `install` finds or makes.
"""

from workbench.compilers.nvfuser.ask import ask
from workbench.compilers.nvfuser.install import installed
from workbench.compilers.nvfuser.session import CARDS

__all__ = ["CARDS", "ask", "installed"]
