"""Short names for split factors that are formulas, such as a vector's width that depends on a size."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

from workbench.analysis.sizes import size_symbols
from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Call, Expr, Symbol
from workbench.arith.printer import format_extent
from workbench.draw.style import shortened
from workbench.ir.domain import Split
from workbench.ir.state import State, per_state

_LONGEST_UNNAMED = 12


@per_state
def _names(state: State) -> Mapping[Expr, Symbol]:
    splits = (t for tensor in state.order for t in tensor.transforms if isinstance(t, Split))
    factors = dict.fromkeys(split.factor for split in splits if isinstance(split.factor, Call))
    long = [factor for factor in factors if len(format_extent(factor)) > _LONGEST_UNNAMED]
    free = (name for number in count(1) if (name := f"f{number}") not in size_symbols(state))
    return {factor: Symbol(next(free), DType.INT64) for factor in long}


def short_extent(state: State, extent: Expr) -> str:
    return format_extent(_renamed(extent, names) if (names := _names(state)) else extent)


def _renamed(extent: Expr, names: Mapping[Expr, Symbol]) -> Expr:
    """Outermost first, since one factor may hold another."""
    return names.get(extent) or extent.with_children(tuple(_renamed(x, names) for x in extent.children))


def factor_sentences(state: State) -> list[str]:
    def value(factor: Expr) -> str:
        return "" if (number := evaluate(factor, state.sizes)) is None else f", here {number}"

    return [f"{f.name} = {shortened(format_extent(x), 120)}{value(x)}." for x, f in _names(state).items()]
