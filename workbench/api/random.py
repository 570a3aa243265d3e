"""Random numbers and dropout. `Fusion.uniform` and `Fusion.normal` make a tensor from nothing."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.api.tensor import Tensor, define_one
from workbench.api.values import Operand, Scalar, cast_value, elementwise
from workbench.arith.dtypes import parse_dtype
from workbench.diagnostics import Kind, refusal, shown
from workbench.ops.arguments import checked_name, sequence

__all__ = ["dropout", "rand_like", "randn_like"]


def _like(operator: str, x: Tensor, dtype: str | None, name: str | None, **stream: Operand | None) -> Tensor:
    if not isinstance(x, Tensor):
        raise refusal(Kind.BAD_ARGUMENT, f"Random numbers can be like a tensor, but not like {shown(x)}.")
    return define_one(operator, x.shape, 0.0, 1.0, dtype or x.dtype, name=name, fusion=x._fusion, **stream)


def rand_like(
    x: Tensor, *, seed: Operand | None = None, offset: Operand | None = None, name: str | None = None
) -> Tensor:
    """`f.uniform` from 0 up to 1, in the shape and the type of `x`."""
    return _like("uniform", x, None, name, seed=seed, offset=offset)


def randn_like(
    x: Tensor, *, seed: Operand | None = None, offset: Operand | None = None, name: str | None = None
) -> Tensor:
    """`f.normal` with mean 0 and deviation 1, in the shape and the type of `x`."""
    return _like("normal", x, None, name, seed=seed, offset=offset)


def dropout(
    x: Tensor,
    p: float | Scalar = 0.5,
    *,
    seed: Operand | None = None,
    offset: Operand | None = None,
    names: Sequence[str] = (),
) -> list[Tensor]:
    """Two tensors: `x` with a share `p` of its elements set to 0 and the rest scaled up, and the mask."""
    if not isinstance(p, Scalar) and not (isinstance(p, int | float) and 0 <= p <= 1):
        raise refusal(Kind.BAD_ARGUMENT, f"The p of dropout must be a number from 0 to 1, not {shown(p)}.")
    if not isinstance(x, Tensor) or not (dtype := parse_dtype(x.dtype)).is_float:
        raise refusal(Kind.BAD_DTYPE, f"dropout needs a tensor of floats, not {shown(x)}.")
    name, mask_name, *_ = *map(checked_name, sequence(names, "names")), None, None
    drawn, kept = _like("uniform", x, dtype.arithmetic.value, None, seed=seed, offset=offset), 1.0 - p
    mask = elementwise("lt", drawn, kept, name=mask_name)
    scale = 1.0 / (elementwise("maximum", kept, 1e-30) if isinstance(kept, Scalar) else kept or 1.0)
    if not dtype.is_narrow_float:
        return [elementwise("mul", x * mask, scale, name=name), mask]
    return [cast_value(x * mask * scale, dtype, name), mask]
