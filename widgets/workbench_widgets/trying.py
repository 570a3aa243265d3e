"""Trying things on a state, without touching the fusion that it belongs to."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from workbench import Fusion
from workbench.analysis.sizes import check_sizes, example_sizes
from workbench.diagnostics import Kind, refusal
from workbench.ir.history import History, Node
from workbench.ir.state import State

if TYPE_CHECKING:
    from workbench.backends.listing import Listing
    from workbench.lower.binding import Binding


def scratch(state: State) -> Fusion:
    """A fusion that starts from this state."""
    fusion = Fusion()
    fusion._history = History(start=state)
    return fusion


def tried(state: State, call: Callable[[Fusion], object]) -> Node:
    """The step that `call` takes from this state, with its outcome."""
    call(fusion := scratch(state))
    if not fusion.step:
        raise refusal(Kind.BAD_ARGUMENT, "This makes no tensor. Choose a tensor for at least one operand.")
    return fusion._history.current


def binding_of(state: State) -> Binding:
    """That of the example inputs, without the cost of making them."""
    from workbench.lower.binding import Binding

    if not state.outputs:
        raise refusal(Kind.NO_OUTPUTS, "There is no output yet, so there is no kernel.")
    check_sizes(state, sizes := example_sizes(state))
    return Binding.of(state, sizes)


def listing_of(state: State) -> Listing:
    from workbench.backends.listing import Listing
    from workbench.lower.pipeline import lower

    return Listing(lower(state, binding_of(state)))
