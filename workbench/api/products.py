"""The matrix products of the Python API."""

from __future__ import annotations

from workbench.api.tensor import Tensor
from workbench.api.values import define


def matmul(x: Tensor, y: Tensor, *, name: str | None = None) -> Tensor:
    """As `np.matmul`, made of broadcasts and a `fused_multiply_sum`."""
    return define("matmul", x, y, names=[name])[0]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, name: str | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    return define("linear", x, weight, bias, names=[name])[0]
