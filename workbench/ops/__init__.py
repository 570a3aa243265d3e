"""The ops, by name. Each makes the tensors that nvFuser's op of that name makes.

Saved files call them by these names and count on the ids of the tensors made, so neither may change.

A new pointwise op is a row of `FORMULAS` in `formulas.py`, and any other is a function under `@operator` in
one of these modules. Its row in `ir_text/op_table.py` says how nvFuser spells it.
"""

from workbench.ops import attention, compute, ordered, pointwise, random, reductions, reshape, views  # noqa: F401
from workbench.ops.builder import OPERATORS as OPERATORS
