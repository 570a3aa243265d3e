"""The numbers in a picture, which hold at the sizes of `example_inputs()`.

A split factor that is a long formula, such as a vector width that depends on a size, gets a short name.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

from workbench.analysis.dataflow import in_use
from workbench.analysis.sizes import check_sizes, example_sizes, size_symbols
from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Call, Expr, Symbol
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error
from workbench.draw.style import shortened
from workbench.ir.state import State, per_state
from workbench.ir.transforms import Split
from workbench.lower.binding import Binding

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_EVEN = 0.005  # nearer to 1 than this, a factor prints as 1
_LONGEST_UNNAMED = 12


@per_state
def example_binding(state: State) -> Binding | None:
    """The example sizes, or None if a size has no value or the ops do not fit together at them."""
    sizes = example_sizes(state)
    extents = [axis.size for tensor in in_use(state) for axis in tensor.domain(tensor.root)]
    extents += [extent for gone in state.substituted.values() for extent in (*gone.shape, *gone.reads)]
    if any(evaluate(extent, sizes) is None for extent in extents):
        return None
    try:
        check_sizes(state, sizes)
    except Error:
        return None
    return Binding.of(state, sizes)


def sizes_sentence(state: State) -> str:
    binding = example_binding(state)
    if binding is None:
        return (
            "Figures are left out, because sizes are missing or do not match. Choose sizes with f.set_sizes."
        )
    sizes = shortened(", ".join(f"{name} = {size}" for name, size in binding.values), 120)
    hint = "" if binding.sizes.keys() <= state.sizes.keys() else " Choose others with f.set_sizes."
    return f"Figures are at {sizes}.{hint}" if sizes else ""


def in_bytes(count: int) -> str:
    """A number of bytes, in the largest unit that it fills.

    >>> in_bytes(1536)
    '1.5 KiB'
    """
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{_rounded(count / 1024**power)} {_UNITS[power]}"


def is_repeated(factor: float) -> bool:
    return factor > 1 + _EVEN


def times(factor: float) -> str:
    return f"{_rounded(factor)} times" if abs(factor - 1) > _EVEN else "once"


def _rounded(number: float) -> str:
    return f"{number:.3g}" if number < 100 else f"{number:,.0f}"


@per_state
def _factor_names(state: State) -> Mapping[Expr, Symbol]:
    splits = (t for tensor in state.order for t in tensor.transforms if isinstance(t, Split))
    factors = dict.fromkeys(split.factor for split in splits if isinstance(split.factor, Call))
    long = [factor for factor in factors if len(format_extent(factor)) > _LONGEST_UNNAMED]
    free = (name for number in count(1) if (name := f"f{number}") not in size_symbols(state))
    return {factor: Symbol(next(free), DType.INT64) for factor in long}


def short_extent(state: State, extent: Expr) -> str:
    """An extent as text, with the short names of any long factors in it."""
    return format_extent(_renamed(extent, names) if (names := _factor_names(state)) else extent)


def _renamed(extent: Expr, names: Mapping[Expr, Symbol]) -> Expr:
    """Outermost first, since one factor may hold another."""
    return names.get(extent) or extent.with_children(tuple(_renamed(x, names) for x in extent.children))


def factor_sentences(state: State) -> list[str]:
    """For each short name, a sentence that gives its formula."""

    def value(factor: Expr) -> str:
        return "" if (number := evaluate(factor, state.sizes)) is None else f", here {number}"

    return [
        f"{f.name} = {shortened(format_extent(x), 120)}{value(x)}." for x, f in _factor_names(state).items()
    ]
