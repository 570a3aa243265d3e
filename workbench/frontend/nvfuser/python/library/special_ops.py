"""Random numbers, scans, scatters, sorts and attention, whose arguments differ from those in C++."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.frontend.nvfuser.cpp.library import attention, ordered, random
from workbench.frontend.nvfuser.cpp.library.ops import Operand
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.library.overloads import entry
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.rows import Size
from workbench.ir_text.spellings import SCANS

_COMBINERS = {function: combine for combine, function in SCANS.items()}


@entry("ops.uniform")
def uniform(
    c: Building,
    minval: Expr,
    maxval: Expr,
    shape: list[Size],
    rng_seed: Expr | None = None,
    rng_offset: Expr | None = None,
    dtype: DType = DType.FLOAT32,
) -> TensorRef:
    return random.random(c, list(shape), minval, maxval, dtype, rng_seed, rng_offset, name="uniform")


@entry("ops.normal")
def normal(
    c: Building,
    mean: Expr,
    std: Expr,
    shape: list[Size],
    rng_seed: Expr | None = None,
    rng_offset: Expr | None = None,
    dtype: DType = DType.FLOAT32,
) -> TensorRef:
    return random.random(c, list(shape), mean, std, dtype, rng_seed, rng_offset, name="normal")


@entry(*(f"ops.{function}" for function in _COMBINERS))
def scan(c: Building, arg: TensorRef, dim: int, init: Expr | None = None, *, name: str) -> TensorRef:
    return ordered.scan_by(c, arg, dim, _COMBINERS[name], init)


@entry("ops.scatter")
def scatter(c: Building, arg: TensorRef, index: TensorRef, src: Operand, dim: int) -> TensorRef:
    return ordered.scatter(c, arg, dim, index, src)


@entry("ops.argsort")
def argsort(
    c: Building, arg: TensorRef, dim: int, descending: bool = False, stable: bool = False
) -> TensorRef:
    return ordered.argsort(c, arg, dim, descending)


@entry("ops.topk")
def topk(
    c: Building, arg: TensorRef, k: Size, dim: int = -1, largest: bool = True, sorted: bool = False
) -> list[TensorRef]:
    return list(ordered.topk(c, arg, k, dim, largest).fields.values())


@entry("ops.sdpfa_fwd")
def sdpa(
    c: Building,
    query: TensorRef,
    key: TensorRef,
    value: TensorRef,
    bias: TensorRef | None = None,
    mask: TensorRef | None = None,
    dropout_p: Expr | None = None,
    is_causal: Expr | None = None,
    scale: Expr | None = None,
) -> list[TensorRef]:
    return list(
        attention.forward(c, query, key, value, bias, mask, dropout_p, is_causal, scale).fields.values()
    )


@entry("ops.sdpfa_fwd")
def unmasked_sdpa(
    c: Building,
    query: TensorRef,
    key: TensorRef,
    value: TensorRef,
    dropout_p: Expr | None = None,
    is_causal: Expr | None = None,
    scale: Expr | None = None,
) -> list[TensorRef]:
    """As it was before it took a bias and a mask."""
    return sdpa(c, query, key, value, None, None, dropout_p, is_causal, scale)


@entry("ops.sdpfa_bwd")
def sdpa_backward(
    c: Building,
    grad_output: TensorRef,
    query: TensorRef,
    key: TensorRef,
    value: TensorRef,
    output: TensorRef,
    logsumexp: TensorRef,
    dropout_p: Expr | None,
    is_causal: Expr | None,
    philox_seed: TensorRef,
    philox_offset: TensorRef,
    scale: Expr | None = None,
) -> list[TensorRef]:
    tensors, stream = (grad_output, query, key, value, output, logsumexp), (philox_seed, philox_offset)
    return list(attention.backward(c, *tensors, dropout_p, is_causal, *stream, scale).fields.values())
