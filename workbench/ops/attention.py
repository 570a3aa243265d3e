"""Scaled dot-product attention and its gradients, as matrix products and a softmax.

nvFuser hands these ops to ATen, so nothing is fused with them. Here too each is a segment of its own:

>>> f = wb.Fusion()
>>> x = f.input("x", (2, 16, 8))
>>> result, _ = wb.sdpa(wb.neg(x, name="query"), x, x)
>>> _ = f.output(wb.exp(result, name="y"))
>>> first, _, last = f.segments().tensors
>>> first, last
(('query',), ('y',))
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, Expr, call, cast, const
from workbench.diagnostics import Kind, refusal
from workbench.ir.tensor import Root, Tensor
from workbench.ops.arguments import mismatch, with_shape
from workbench.ops.builder import OPERATORS, Builder, operator
from workbench.ops.random import dropout

# Attention's dropout draws at an offset of its own, so that the backward op finds the forward one's mask.
_DROPOUT_OFFSET = 1 << 32


@operator
def sdpa(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    dropout_p: Any = None,
    is_causal: Any = None,
    scale: Any = None,
    seed: Any = 0,
) -> list[Tensor]:
    """The result in the type of `query`, and the log of each row's sum of exponentials."""
    given, op = [query, key, value, *filter(None, (bias, mask))], partial(_apply, b)
    wide_query, wide_key, wide_value = _operands(b, query, key, value)
    scores = _masked(b, _scores(b, wide_query, wide_key, is_causal, scale), bias, mask)
    peak = op("max", scores, [-1])
    if bias or mask:  # as in PyTorch, a query that sees no key gives zeros
        peak = op("where", op("eq", peak, -math.inf), 0.0, peak)
    weights = op("exp", op("sub", scores, _along_rows(b, peak)))
    total = op("sum", weights, [-1])
    if bias or mask:
        total = op("where", op("eq", total, 0.0), 1.0, total)
    mixed = op("matmul", _dropped(b, weights, dropout_p, seed), wide_value)
    result = _rounded(b, op("div", mixed, _along_rows(b, total)), query)
    return _as_segment(b, given, [result, op("add", op("log", total), peak)])


@operator
def sdpa_backward(
    b: Builder,
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    dropout_p: Any = None,
    is_causal: Any = None,
    scale: Any = None,
    seed: Any = 0,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
) -> list[Tensor]:
    """The gradients of the query, the key and the value, from the two results of `sdpa`."""
    given = [gradient, query, key, value, output, b.tensor(logsumexp), *filter(None, (bias, mask))]
    op = partial(_apply, b)
    wide_query, wide_key, wide_value = _operands(b, query, key, value)
    incoming, result = _widened(b, gradient), _widened(b, output)
    scores = _masked(b, _scores(b, wide_query, wide_key, is_causal, scale), bias, mask)
    weights = op("exp", op("sub", scores, _along_rows(b, logsumexp)))
    of_weights = _dropped(b, op("matmul", incoming, op("transpose", wide_value)), dropout_p, seed)
    shift = _along_rows(b, op("sum", op("mul", incoming, result), [-1]))
    of_scores = op("mul", op("mul", weights, op("sub", of_weights, shift)), _scale(b, query, scale))
    found = (
        _rounded(b, op("matmul", of_scores, wide_key), query),
        _rounded(b, op("matmul", op("transpose", of_scores), wide_query), key),
        _rounded(b, op("matmul", op("transpose", _dropped(b, weights, dropout_p, seed)), incoming), value),
    )
    return _as_segment(b, given, found)


def _apply(b: Builder, name: str, *arguments: Any) -> Tensor:
    made = OPERATORS[name](b, *arguments)
    assert isinstance(made, Tensor)
    return made


def _operands(b: Builder, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    for x in map(b.tensor, (query, key, value)):
        if not x.dtype.is_float or x.dtype is not query.dtype:
            message = f"{b.calling} needs floats of one type, and {x.name} is {x.dtype}. Cast it."
            raise refusal(Kind.BAD_DTYPE, message, tensors=[x.id])
        if len(x.visible) != len(query.visible) or len(x.visible) < 2:
            reason = f" with the query {with_shape(query)}: each needs the axes [batches…, tokens, features]"
            raise mismatch("attend to", x, reason)
    return [_widened(b, x) for x in (query, key, value)]


def _widened(b: Builder, x: Tensor) -> Tensor:
    return _apply(b, "cast", x, x.dtype.arithmetic) if b.tensor(x).dtype.is_narrow_float else x


def _rounded(b: Builder, x: Tensor, like: Tensor) -> Tensor:
    return x if x.dtype is like.dtype else _apply(b, "cast", x, like.dtype)


def _along_rows(b: Builder, x: Tensor) -> Tensor:
    return _apply(b, "broadcast", x, [False] * len(x.visible) + [True])


def _scale(b: Builder, query: Tensor, scale: Any) -> Expr:
    if scale is None:
        return 1 / call("sqrt", cast(query.shape[-1], DType.FLOAT64))
    return cast(b.scalar(scale), DType.FLOAT64)


def _scores(b: Builder, query: Tensor, key: Tensor, is_causal: Any, scale: Any) -> Tensor:
    """If it `is_causal`, a query sees only the keys up to its own position."""
    op, causal = partial(_apply, b), FALSE if is_causal is None else cast(b.scalar(is_causal), DType.BOOL)
    scores = op("mul", op("matmul", query, op("transpose", key)), _scale(b, query, scale))
    if causal == FALSE:
        return scores
    is_later = op("lt", _along_rows(b, op("iota", scores.shape[-2])), op("iota", scores.shape[-1]))
    return op("where", is_later if causal == TRUE else op("logical_and", is_later, causal), -math.inf, scores)


def _masked(b: Builder, scores: Tensor, bias: Tensor | None, mask: Tensor | None) -> Tensor:
    if bias is not None:
        scores = _apply(b, "add", scores, b.tensor(bias))
    if mask is None:
        return scores
    if b.tensor(mask).dtype is not DType.BOOL:
        message = f"The mask of {b.calling} must be bool, and {mask.name} is {mask.dtype}."
        raise refusal(
            Kind.BAD_DTYPE,
            f"{message} To add it to the scores, pass it as the bias instead.",
            tensors=[mask.id],
        )
    return _apply(b, "where", mask, scores, -math.inf)


def _dropped(b: Builder, weights: Tensor, dropout_p: Any, seed: Any) -> Tensor:
    share = cast(b.scalar(dropout_p or 0.0), DType.FLOAT64)
    return weights if share == const(0.0) else dropout(b, weights, share, seed, _DROPOUT_OFFSET)[0]


def _as_segment(b: Builder, operands: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """End a kernel at each operand and at each result. One that a schedule has placed stays where it is."""
    ends = (b.state[x.id] for x in (*operands, *results) if not x.is_input and x.location == Root())
    cut = (replace(x, location=Root(is_cut=True)).with_provenance(borders_attention=True) for x in ends)
    b.state = b.state.with_tensors(*cut)
    return [b.state[x.id] for x in results]
