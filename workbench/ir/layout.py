"""What allocation order inference decided about an output."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.ops import TensorId


@dataclass(frozen=True, slots=True)
class OrderChoice:
    """`order` lists the logical axes, outermost first. `path` leads to the output from the tensor that it
    follows, and is empty if it follows none. `losers` has each other input, with why it was passed over.
    """

    order: tuple[int, ...]
    reason: str
    path: tuple[TensorId, ...] = ()
    losers: tuple[tuple[TensorId, str], ...] = ()
    is_given: bool = False  # by the user, so that inference left it alone
