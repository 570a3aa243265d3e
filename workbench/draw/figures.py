"""The numbers in a picture, which hold at the sizes of `example_inputs()`."""

from __future__ import annotations

from workbench.analysis.dataflow import in_use
from workbench.analysis.sizes import check_sizes, example_sizes
from workbench.arith.evaluate import evaluate
from workbench.diagnostics import Error
from workbench.draw.style import shortened
from workbench.ir.state import State, per_state
from workbench.lower.binding import Binding

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_EVEN = 0.005  # nearer to 1 than this, a factor prints as 1


@per_state
def example_binding(state: State) -> Binding | None:
    """None where a size has no value, or the ops do not fit together at these."""
    sizes = example_sizes(state)
    extents = [axis.size for tensor in in_use(state) for axis in tensor.domain(tensor.root)]
    extents += [extent for gone in state.gone.values() for extent in (*gone.shape, *gone.reads)]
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
        return "Figures are left out: sizes are missing or do not fit together. Choose some with f.set_sizes."
    sizes = shortened(", ".join(f"{name} = {size}" for name, size in binding.values), 120)
    hint = "" if binding.sizes.keys() <= state.sizes.keys() else " Choose others with f.set_sizes."
    return f"Figures are at {sizes}.{hint}" if sizes else ""


def in_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{_rounded(count / 1024**power)} {_UNITS[power]}"


def is_repeated(factor: float) -> bool:
    return factor > 1 + _EVEN


def times(factor: float) -> str:
    return f"{_rounded(factor)} times" if abs(factor - 1) > _EVEN else "once"


def _rounded(number: float) -> str:
    return f"{number:.3g}" if number < 100 else f"{number:,.0f}"
