"""Matrix products."""

from __future__ import annotations

from typing import Any

from workbench.arith.expr import as_int
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.plan import Context
from workbench.frontend.tvm.te import shape_of
from workbench.frontend.tvm.tensors import Tensor, reduction, tensor_of
from workbench.frontend.tvm.topi.basics import (
    aligned,
    broadcast,
    product,
    running_over,
    staged,
)
from workbench.frontend.tvm.values import Value, common_type
from workbench.ir.op import Reducer


def matmul(context: Context, a: Any, b: Any, transp_a: Any = False, transp_b: Any = False) -> Tensor:
    """Unlike those of `topi.nn`, it promotes its operands as `*` does."""
    dtype = common_type(tensor_of(a).dtype, tensor_of(b).dtype)
    return _matmul(context, "T_matmul", a, b, dtype, bool(transp_a), bool(transp_b))


def _matmul(context: Context, name: str, a: Any, b: Any, dtype: Any, flips_a: bool, flips_b: bool) -> Tensor:
    *batch_a, rows, inner = tensor_of(a).sizes
    *batch_b, _, columns = tensor_of(b).sizes
    rows, inner = (inner, rows) if flips_a else (rows, inner)
    lengths = {as_int(inner), as_int(b.sizes[-1 if flips_b else -2])} - {None}
    if len(lengths) > 1:
        raise refusal(Kind.SHAPE_MISMATCH, "The axes that this matrix product sums over differ in length.")
    k = running_over("k", inner)

    def formula(*indices: Value) -> Value:
        *batch, i, j = indices
        left = aligned(a, [*batch, *((k, i) if flips_a else (i, k))])
        return reduction(
            Reducer.SUM, product(left, aligned(b, [*batch, *((j, k) if flips_b else (k, j))]), dtype), k
        )

    sizes = [*broadcast([batch_a, batch_b]), rows, b.sizes[-2] if flips_b else columns]
    tag = "batch_matmul" if "batch" in name else "dense" if name.endswith("_NT") else "matmul"
    return staged(context, name, sizes, formula, tag)


def nn_matmul(
    context: Context,
    tensor_a: Any,
    tensor_b: Any,
    bias: Any = None,
    out_dtype: Any = None,
    transpose_a: Any = False,
    transpose_b: Any = False,
) -> Tensor:
    name = f"T_matmul_{'NT'[bool(transpose_a)]}{'NT'[bool(transpose_b)]}"
    made = _matmul(context, name, tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)
    if bias is None:
        return made
    return staged(
        context,
        "compute",
        broadcast([made.sizes, tensor_of(bias).sizes]),
        lambda *i: aligned(made, i) + aligned(bias, i).astype(made.dtype),
        "broadcast",
    )


def dense(context: Context, data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Tensor:
    return nn_matmul(context, data, weight, bias, out_dtype, False, True)


def batch_matmul(
    context: Context,
    tensor_a: Any,
    tensor_b: Any,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: Any = False,
    transpose_b: Any = True,
) -> Tensor:
    name = f"T_batch_matmul_{'NT'[bool(transpose_a)]}{'NT'[bool(transpose_b)]}"
    made = _matmul(context, name, tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)
    if oshape is not None and shape_of(context, oshape) != made.sizes:
        raise out_of_scope("a batch_matmul whose oshape is not the shape of the product")
    return made
