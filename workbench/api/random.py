"""Random numbers and dropout. `Fusion.uniform` and `Fusion.normal` make a tensor from nothing."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.api.tensor import Tensor, define_one
from workbench.api.values import Operand, Scalar, define
from workbench.diagnostics import Kind, refusal, shown

__all__ = ["dropout", "rand_like", "randn_like"]


def _like(operator: str, x: Tensor, name: str | None, **stream: Operand | None) -> Tensor:
    if not isinstance(x, Tensor):
        raise refusal(Kind.BAD_ARGUMENT, f"rand_like and randn_like need a tensor, not {shown(x)}.")
    return define_one(operator, x.shape, 0.0, 1.0, x.dtype, name=name, fusion=x._fusion, **stream)


def rand_like(
    x: Tensor, *, seed: Operand | None = None, offset: Operand | None = None, name: str | None = None
) -> Tensor:
    """Return uniform random numbers from 0 up to 1, in the shape and type of `x`. See `Fusion.uniform`."""
    return _like("uniform", x, name, seed=seed, offset=offset)


def randn_like(
    x: Tensor, *, seed: Operand | None = None, offset: Operand | None = None, name: str | None = None
) -> Tensor:
    """Return standard normal random numbers in the shape and type of `x`. See `Fusion.normal`."""
    return _like("normal", x, name, seed=seed, offset=offset)


def dropout(
    x: Tensor,
    p: float | Scalar = 0.5,
    *,
    seed: Operand | None = None,
    offset: Operand | None = None,
    names: Sequence[str] = (),
) -> list[Tensor]:
    """Zero each element with probability `p` and scale up the rest. Return the result and the mask."""
    return define("dropout", x, p, names=names, seed=seed, offset=offset)
