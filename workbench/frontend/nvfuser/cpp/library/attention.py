"""Fused attention. Its dropout has a fixed seed here, so its seed and offset tensors are zeros."""

from __future__ import annotations

from workbench.arith.expr import Expr
from workbench.frontend.interp.cpp.values import Record
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import function
from workbench.frontend.nvfuser.table_entries import plain
from workbench.ir.python_syntax import TensorRef


def _given(**options: TensorRef | Expr | None) -> dict[str, object]:
    return {name: plain(value) for name, value in options.items() if value is not None}


@function("sdpfa_fwd")
def forward(
    c: Context,
    query: TensorRef,
    key: TensorRef,
    value: TensorRef,
    bias: TensorRef | None,
    mask: TensorRef | None,
    dropout_p: Expr | None,
    is_causal: Expr | None,
    scale: Expr | None,
) -> Record:
    options = _given(bias=bias, mask=mask, dropout_p=dropout_p, is_causal=is_causal, scale=scale)
    output, logsumexp = c.define_several("sdpa", query, key, value, **options)
    seed, offset = (c.define("full", shape, 0, "int64") for shape in ([2], []))
    fields = {"output": output, "logsumexp": logsumexp, "philox_seed": seed, "philox_offset": offset}
    return Record("SdpfaFwdResult", fields)


@function("sdpfa_fwd")
def unmasked_forward(
    c: Context,
    query: TensorRef,
    key: TensorRef,
    value: TensorRef,
    dropout_p: Expr | None,
    is_causal: Expr | None,
    scale: Expr | None,
) -> Record:
    """As it was before it took a bias and a mask."""
    return forward(c, query, key, value, None, None, dropout_p, is_causal, scale)


@function("sdpfa_bwd")
def backward(
    c: Context,
    gradient: TensorRef,
    query: TensorRef,
    key: TensorRef,
    value: TensorRef,
    output: TensorRef,
    logsumexp: TensorRef,
    dropout_p: Expr | None,
    is_causal: Expr | None,
    philox_seed: TensorRef,
    philox_offset: TensorRef,
    scale: Expr | None,
) -> Record:
    options = _given(dropout_p=dropout_p, is_causal=is_causal, scale=scale)
    found = c.define_several("sdpa_backward", gradient, query, key, value, output, logsumexp, **options)
    return Record("SdpfaBwdResult", dict(zip(("grad_query", "grad_key", "grad_value"), found, strict=True)))
