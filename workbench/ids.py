"""The numbers by which everything refers to tensors and axes, from diagnostics to saved files."""

from typing import NewType

TensorId = NewType("TensorId", int)  # a tensor's place in `State.tensors`
AxisId = NewType("AxisId", int)  # these count up from 0 across all tensors
