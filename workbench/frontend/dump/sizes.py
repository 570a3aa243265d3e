"""A dump's scalars, in terms of the fusion's own inputs."""

from __future__ import annotations

import math

from workbench.analysis.sizes import example_sizes, propagate_sizes, size_symbols
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Call, Const, Expr, Number, Symbol, find, rewrite
from workbench.frontend.dump.draft import Draft
from workbench.frontend.dump.printed import Dump
from workbench.frontend.recording import Recording
from workbench.ir.domain import ParallelType
from workbench.schedule.primitives.define import SetSizes

_LAUNCH = {"blockDim_x": 32, "blockDim_y": 4, "blockDim_z": 2, "gridDim_x": 4, "gridDim_y": 3, "gridDim_z": 2}


def resolved(expr: Expr, aliases: dict[Expr, Expr]) -> Expr:
    """With constants folded, and other names for an input's sizes replaced."""

    def rule(part: Expr) -> Expr:
        if isinstance(part, Call) and part.dtype.is_integer and all(isinstance(x, Const) for x in part.args):
            value = evaluate(part, {})
            return part if value is None else Const(value, part.dtype)
        return aliases.get(part, part)

    return rewrite(expr, rule)


def set_sizes(draft: Draft, dump: Dump, recording: Recording) -> None:
    """From the user, then from the arguments that the log lists. One that no input fixes is assumed."""
    state, draft.line = draft.state, dump.line
    shapes = [state[item].shape for item in state.inputs if not isinstance(item, Symbol)]
    scalars = [item.name for item in state.inputs if isinstance(item, Symbol)]
    names = dict.fromkeys([*size_symbols(state), *scalars])
    sizes: dict[str, Number] = {n: value for n in names if (value := recording.given(n)) is not None}
    logged = [argument.shape for argument in dump.arguments[: len(shapes)]]
    if not sizes and list(map(len, logged)) == list(map(len, shapes)):
        pairs = (pair for both in zip(shapes, logged, strict=True) for pair in zip(*both, strict=True))
        sizes = {size.name: value for size, value in pairs if isinstance(size, Symbol)}
    passed = {symbol.name for shape in shapes for symbol in find(Symbol, *shape)} | set(scalars)
    implied = propagate_sizes(state, dict.fromkeys([*passed, *sizes], 1))
    if open_names := [name for name in names if name not in implied]:
        launch = {name: _LAUNCH[name] for name in open_names if name in _LAUNCH}
        guesses = example_sizes(SetSizes(tuple({**launch, **sizes}.items())).apply(state))
        for name in open_names:
            sizes[name] = guesses[name]
            draft.assume(name, f"The dump gives it no value, so it is {guesses[name]}. Set it with {name}=….")
    sizes |= _vectorizable(draft, sizes)
    if sizes:
        draft.take(SetSizes(tuple(sizes.items())))


def set_layouts(dump: Dump, recording: Recording) -> None:
    """From the strides that the log lists. They also give an input's contiguity, if the dump does not."""
    tensors = [recording.state[item] for item in recording.state.inputs if not isinstance(item, Symbol)]
    logged = dump.arguments[: len(tensors)]
    if [len(layout.shape) for layout in logged] != [len(tensor.shape) for tensor in tensors]:
        return
    for tensor, layout in zip(tensors, logged, strict=True):
        if layout.strides:
            if tensor.name not in dump.domains or dump.domains[tensor.name].contiguity is None:
                recording.set_contiguity(tensor.id, layout.contiguity(tensor.memory_order, tensor.expanded))
            recording.set_layout(tensor.id, layout)


def _vectorizable(draft: Draft, sizes: dict[str, Number]) -> dict[str, Number]:
    """nvFuser vectorized for sizes that allow it, which the usual examples would not."""
    state = SetSizes(tuple(sizes.items())).apply(draft.state)
    vectors = (axis for axis in state.axes.values() if axis.parallel is ParallelType.VECTORIZE)
    width = math.lcm(*(evaluate(axis.extent, {}) or 1 for axis in vectors))
    fixed = propagate_sizes(state, sizes)
    chosen = {n: size * width for n, size in example_sizes(state).items() if n not in fixed and width > 1}
    if chosen:
        reason = (
            f"The dump gives them no values, so the examples are multiples of its vectors' {width} elements."
        )
        draft.assume(", ".join(chosen), reason)
    return chosen
