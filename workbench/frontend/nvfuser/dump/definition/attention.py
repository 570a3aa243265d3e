"""Scaled dot-product attention, which nvFuser hands to PyTorch whole, as matrix products and a softmax."""

from __future__ import annotations

import math
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, Const, Expr, call, cast
from workbench.frontend.nvfuser.dump.definition.calls import Translation, define
from workbench.frontend.nvfuser.dump.draft import unmodelled
from workbench.ir.tensor import Tensor


def attention(printed: Translation) -> list[Tensor]:
    """The results of `sdpa` or `sdpa_bwd`, in at least float32. Without dropout, its seeds are 0."""
    draft, operands = printed.draft, printed.arguments
    is_forward = printed.statement.call.name == "sdpa"
    if len(operands) != (3 if is_forward else 5) or not all(isinstance(x, Tensor) for x in operands):
        raise unmodelled(f"this use of `{printed.statement.call.name}`")
    if not isinstance(dropout := printed.option("dropout_p"), Const) or dropout.value:
        raise unmodelled("random numbers, which dropout needs")

    def op(operator: str, *arguments: Any) -> Tensor:
        [id_] = draft.take(define(operator, *arguments))
        return draft.state[id_]

    def rows(x: Tensor) -> Tensor:
        return op("broadcast", x, [False] * len(x.visible) + [True])

    wide = [op("cast", x, x.dtype.arithmetic.value) for x in operands]
    query, key, value = wide if is_forward else wide[1:4]
    scale = printed.option("scale") or 1 / call("sqrt", cast(query.shape[-1], DType.FLOAT64))
    scores = op("mul", op("matmul", query, op("transpose", key)), scale)
    if bias := printed.option("bias"):
        scores = op("add", scores, bias)
    if mask := printed.option("mask"):
        scores = op("where", mask, scores, -math.inf) if mask.dtype is DType.BOOL else op("add", scores, mask)
    if isinstance(is_causal := printed.option("is_causal"), Expr) and is_causal != FALSE:
        is_later = op("lt", rows(op("iota", scores.shape[-2])), op("iota", scores.shape[-1]))
        is_hidden = is_later if is_causal == TRUE else op("logical_and", is_later, is_causal)
        scores = op("where", is_hidden, -math.inf, scores)
    if is_forward:
        peak = op("max", scores, [-1])
        total = op("add", op("log", op("sum", op("exp", op("sub", scores, rows(peak))), [-1])), peak)
        result = op("matmul", op("exp", op("sub", scores, rows(total))), value)
        seeds = (printed.domains[view.name].shape for view in printed.statement.outputs[2:])
        return [result, total, *(op("full", shape, 0, "int64") for shape in seeds)]
    gradient, result, total = wide[0], wide[4], printed.option("logsum_exp")
    weights = op("exp", op("sub", scores, rows(total)))
    shift = rows(op("sum", op("mul", gradient, result), [-1]))
    of_scores = op(
        "mul", op("mul", weights, op("sub", op("matmul", gradient, op("transpose", value)), shift)), scale
    )
    return [
        op("matmul", of_scores, key),
        op("matmul", op("transpose", of_scores), query),
        op("matmul", op("transpose", weights), gradient),
    ]
