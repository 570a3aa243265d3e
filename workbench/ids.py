"""The numbers by which everything refers to tensors and axes, and the choice of a name that is free."""

from collections.abc import Container
from itertools import count
from typing import NewType

TensorId = NewType("TensorId", int)  # a tensor's place in `State.tensors`
AxisId = NewType("AxisId", int)  # these count up from 0 across all tensors


def unused_name(stem: str, taken: Container[str]) -> str:
    """The first of `x`, `x_1`, `x_2` and so on that is free."""
    return next(name for number in count() if (name := f"{stem}_{number}" if number else stem) not in taken)
