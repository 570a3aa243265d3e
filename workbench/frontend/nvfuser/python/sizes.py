"""The values of a script's scalars, and sizes for inputs where the script gives none."""

from __future__ import annotations

import math
from collections.abc import Mapping

from workbench.analysis.sizes import propagate_sizes
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Expr, Number, Symbol, as_int
from workbench.backends.runtime.fitting import scalar_value
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir.tensor import Tensor


def integer_value(expr: Expr, symbols: Mapping[str, Number]) -> int | None:
    """The value, cut to an integer, of any scalar arithmetic. None if it needs a symbol that has none."""
    found = scalar_value(expr, symbols)
    return int(found) if found is not None and abs(found) < 2**62 else None


def fitting_sizes(state: State, known: Mapping[str, Number], ends: Mapping[str, int]) -> dict[str, Number]:
    """`known`, and sizes that reach the `ends` of slices and fill the shapes that reshapes ask for."""
    sizes = propagate_sizes(state, known)
    sizes = propagate_sizes(state, {**ends, **sizes})
    for tensor in state:
        if tensor.op and tensor.op.kind is OpKind.RESHAPE and (more := _filling(tensor, sizes)):
            sizes = propagate_sizes(state, sizes | more)
    return sizes


def _filling(reshaped: Tensor, sizes: Mapping[str, Number]) -> dict[str, Number]:
    old = [axis.size for axis in reshaped.domain(reshaped.root)]
    new = [as_int(size) or 0 for size in reshaped.shape]
    lengths = [evaluate(size, sizes) for size in old]
    names = [size.name for size in old if isinstance(size, Symbol) and size.name not in sizes]
    if not names or len(names) != lengths.count(None) or 0 in (*new, *lengths):
        return {}
    rest, found = math.prod(new) // math.prod(length or 1 for length in lengths), dict[str, Number]()
    for at, name in enumerate(names[:-1]):
        share = math.gcd(rest, new[at]) if at < len(new) - 1 else 1
        # An axis of size 1 would be a broadcast, so any other divisor goes first.
        share = share if share > 1 else next((n for n in range(2, min(rest, 1000)) if rest % n == 0), 1)
        found[name], rest = share, rest // share
    return found | {names[-1]: rest}
