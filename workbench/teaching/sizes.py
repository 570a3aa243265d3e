"""The sizes at which an exercise with symbolic sizes may be judged."""

import itertools
import math
from collections.abc import Iterator, Mapping

from workbench.analysis.sizes import are_usable, example_sizes, fitted_sizes, propagate_sizes, size_symbols
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Number
from workbench.ir.state import State

MOST_ELEMENTS = 2**18  # in one tensor, so that a check takes well under a second


def open_sizes(state: State) -> list[str]:
    """The symbolic sizes to which the fusion gives no value."""
    known = propagate_sizes(state, state.sizes)
    return [name for name in size_symbols(state) if name not in known]


def candidate_sizes(state: State) -> Iterator[dict[str, Number]]:
    """Values for the open sizes, largest first, and at each scale odd ones before powers of two.

    >>> f = wb.Fusion()
    >>> _ = f.output(wb.neg(f.input("x", ("M", "N"))))
    >>> list(candidate_sizes(f._state))[:3]
    [{'M': 509, 'N': 507}, {'M': 512, 'N': 512}, {'M': 253, 'N': 251}]
    """
    names = open_sizes(state)
    for scale in (2**power for power in range(18, 3, -1)):
        for choices in ([scale - 3, scale - 5, scale - 7], [scale]):
            sizes = propagate_sizes(state, state.sizes)
            for name, value in zip(names, itertools.cycle(choices)):
                sizes = propagate_sizes(state, {name: value} | sizes)
            fitted = sizes if are_usable(state, sizes) else fitted_sizes(state, sizes)
            if fitted and are_usable(state, fitted) and _largest(state, fitted) <= MOST_ELEMENTS:
                yield {name: fitted[name] for name in names}
    yield {name: example_sizes(state)[name] for name in names}


def _largest(state: State, sizes: Mapping[str, Number]) -> int:
    domains = (tensor.domain(tensor.logical) for tensor in state.live)
    return max(math.prod(evaluate(axis.size, sizes) or 1 for axis in axes) for axes in domains)
