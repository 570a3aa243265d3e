"""Refusing a kernel that nests too deeply for the passes, which walk it by recursion."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from workbench.ir.diagnostics import refusal


@contextmanager
def within_recursion_limit() -> Iterator[None]:
    """Each formula and size has a limit of its own, but lowering puts them inside one another."""
    try:
        yield
    except RecursionError:
        message = (
            "The loops, indices and formulas of this fusion nest too deeply to compile. Merge some loop "
            "axes, compute part of a long formula in a stage of its own, or cut the fusion with f.segment."
        )
        raise refusal("too-deep", message) from None
