"""nvFuser's generated CUDA as kernel IR. It is parsed, and never compiled as C++.

`kernels.py` finds the kernels in a text, `statements.py` and `expressions.py` translate one, and
`functions.py`, `transfers.py` and `collectives.py` say what each of the runtime's helpers means.
"""

from workbench.frontend.nvfuser.cuda.kernels import Parameter, QuotedKernel, kernels_in
from workbench.frontend.nvfuser.cuda.statements import translate
from workbench.frontend.nvfuser.cuda.values import Argument, TensorArgument

__all__ = ["Argument", "Parameter", "QuotedKernel", "TensorArgument", "kernels_in", "translate"]
