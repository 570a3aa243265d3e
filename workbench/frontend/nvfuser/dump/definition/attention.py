"""Scaled dot-product attention, which nvFuser hands to PyTorch whole."""

from __future__ import annotations

from workbench.frontend.nvfuser.dump.definition.calls import Translation, define
from workbench.frontend.nvfuser.dump.draft import dtype_of, unmodelled
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor


def attention(printed: Translation) -> list[Step]:
    """The steps for the results of `sdpa` or `sdpa_bwd`. The seed and the offset of its dropout are zeros."""
    name, operands = printed.statement.call.name, printed.arguments
    if len(operands) != (3 if name == "sdpa" else 5) or not all(isinstance(x, Tensor) for x in operands):
        raise unmodelled(f"this use of `{name}`")
    options = [printed.option(option) for option in ("dropout_p", "is_causal", "scale")]
    if name != "sdpa":
        return [define("sdpa_backward", *operands, printed.option("logsum_exp"), *options)]
    forward = define("sdpa", *operands, printed.option("bias"), printed.option("mask"), *options)
    seeds = (
        (printed.domains[view.name].shape, dtype_of(view.dtype or "int64_t"))
        for view in printed.statement.outputs[2:]
    )
    return [forward, *(define("full", shape, 0, dtype.value) for shape, dtype in seeds)]
