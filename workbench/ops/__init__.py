"""The ops, by name. Each makes the tensors that nvFuser's op of that name makes.

Saved files call them by these names and count on the ids of the tensors made, so neither may change.

A new pointwise op is a row of `FORMULAS` in `formulas.py` and a line in `api/pointwise.py`. Any other is a
function under `@operator` in one of these modules and a wrapper in `api/ops.py`.
"""

from workbench.ops import compute, pointwise, reductions, reshape, views  # noqa: F401
from workbench.ops.builder import OPERATORS as OPERATORS
