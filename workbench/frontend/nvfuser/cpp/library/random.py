"""Random numbers and dropout. With no seed, nvFuser asks PyTorch's generator on each run; here it is 0."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, const
from workbench.frontend.interp.cpp.values import Record
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.ops import Operand, apply, on_tensors
from workbench.frontend.nvfuser.cpp.overloads import function
from workbench.frontend.nvfuser.table_entries import plain
from workbench.frontend.text.sentences import excerpt
from workbench.ir.python_syntax import TensorRef
from workbench.ops.random import STANDARD


@function("uniform", "normal")
def random(
    c: Context,
    shape: list[Expr],
    first: Expr,
    second: Expr,
    dtype: DType,
    seed: Expr | None = None,
    offset: Expr | None = None,
    maybe_symbolic: bool = True,
    *,
    name: str,
) -> TensorRef:
    if seed is None:
        reason = "nvFuser would take a new seed from PyTorch for each run. Here the seed is always 0."
        c.recording.assume(excerpt(c.text), reason)
    stream = {key: plain(value) for key, value in (("seed", seed), ("offset", offset)) if value is not None}
    return c.define(name, *plain([shape, first, second]), dtype.value, **stream)


@function("rand", "randn")
def standard(
    c: Context,
    shape: list[Expr],
    dtype: DType,
    seed: Expr | None = None,
    offset: Expr | None = None,
    maybe_symbolic: bool = True,
    *,
    name: str,
) -> TensorRef:
    return random(c, shape, *STANDARD, dtype, seed, offset, name="normal" if "randn" in name else "uniform")


@function("rand_like", "randn_like")
def like(
    c: Context, x: TensorRef, seed: Expr | None = None, offset: Expr | None = None, *, name: str
) -> TensorRef:
    return standard(c, list(c[x].shape), c[x].dtype, seed, offset, name=name)


@function("dropout")
def dropout(c: Context, x: TensorRef, probability: Expr) -> Record:
    kept = apply(c, "sub", const(1.0), probability)
    scale = apply(c, "div", const(1.0), apply(c, "add", apply(c, "eq", kept, const(0.0)), kept))
    return scaled_dropout(c, x, kept, scale)


@function("dropout")
def scaled_dropout(c: Context, x: TensorRef, kept: Operand, scale: Operand) -> Record:
    mask = on_tensors(c, "lt", like(c, x, name="rand_like"), kept)
    return Record("ForwardDropoutResult", {"output": masked(c, x, mask, scale), "mask": mask})


@function("dropout_backward")
def masked(c: Context, x: TensorRef, mask: TensorRef, scale: Operand) -> TensorRef:
    return on_tensors(c, "mul", on_tensors(c, "mul", x, mask), scale)
