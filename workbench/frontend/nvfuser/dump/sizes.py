"""A dump's scalars, in terms of the fusion's own inputs."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, count

from workbench.analysis.sharding import whole_shape
from workbench.analysis.sizes import example_sizes, fitted_sizes, propagate_sizes, size_symbols
from workbench.arith.evaluate import evaluate, fold, is_extent
from workbench.arith.expr import Call, Expr, Number, Symbol, as_int, call, cast, const, find
from workbench.backends.runtime.fitting import scalar_value
from workbench.frontend.nvfuser.dump.draft import Draft
from workbench.frontend.nvfuser.dump.printed import Dump
from workbench.frontend.recording import Recording
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.state import State
from workbench.schedule.primitives.define import SetSizes

_LAUNCH = {"blockDim_x": 32, "blockDim_y": 4, "blockDim_z": 2, "gridDim_x": 4, "gridDim_y": 3, "gridDim_z": 2}
_MOST_ELEMENTS = 1 << 20  # of an example array, where smaller sizes would do


class Aliases:
    """What a dump's symbols are in the fusion that it is read into. Calling it translates an expression."""

    def __init__(self, known: Mapping[Expr, Expr] | None = None) -> None:
        self.known = dict(known or {})
        self._done: dict[Expr, Expr] = {}

    def add(self, printed: Expr, ours: Expr) -> None:
        """The first meaning that a symbol is given stands."""
        if printed not in self.known:
            self.known[printed] = ours
            self._done.clear()

    def __call__(self, expr: Expr) -> Expr:
        if expr not in self._done:
            parts = tuple(map(self, expr.children))
            self._done[expr] = self.known.get(expr) or (_folded(expr.with_children(parts)) if parts else expr)
        return self._done[expr]

    def is_known(self, expr: Expr) -> bool:
        return expr in self.known or all(symbol in self.known for symbol in find(Symbol, expr))


def _folded(expr: Expr) -> Expr:
    """Integer arithmetic on constants is done, and a choice between sizes is made fit to be an extent."""
    if not isinstance(expr, Call) or not expr.dtype.is_integer:
        return expr
    if not find(Symbol, expr) and (value := scalar_value(expr, {})) is not None:
        return const(value, expr.dtype)
    if expr.function != "where" or not isinstance(test := expr.args[0], Call):
        return expr
    if test.function not in ("lt", "le") or not all(map(is_extent, (*test.args, *expr.args[1:]))):
        return expr
    (a, b), (chosen, other) = (cast(x, expr.dtype) for x in test.args), expr.args[1:]
    gap = b - a if test.function == "lt" else b - a + 1
    return other + (chosen - other) * call("min", call("max", gap, 0), 1)


def distinct_sizes(state: State) -> Mapping[str, Number]:
    """Large values for the symbols, equal only where the ops tie them, at which extents can be told apart."""
    everything = replace(state, outputs=tuple(tensor.id for tensor in state))
    sizes = propagate_sizes(everything, {name: n for name, n in state.sizes.items() if "Dim_" in name})
    for number, name in enumerate(size_symbols(everything)):
        if name not in sizes:
            sizes = propagate_sizes(everything, {**sizes, name: 10**6 + 3 + 10_007 * number**2})
    return sizes


def launch_sizes(text: str) -> dict[str, int]:
    """The sizes that a scheduler's parameters fix.

    >>> launch_sizes("Launch Parameters: BlockDim.x = 384, BlockDim.y = -1, GridDim.x = 6, Smem Size = 0")
    {'blockDim.x': 384, 'gridDim.x': 6}
    """
    found = re.findall(r"(Block|Grid)Dim\.([xyz]) ?= ?(\d{1,10})\b", text)
    return {f"{level.lower()}Dim.{axis}": int(size) for level, axis, size in found if int(size)}


def bind_launch(
    draft: Draft, loops: Iterable[IterDomain], given: Mapping[str, int], aliases: Aliases
) -> None:
    """Give a value to each launch size that a kernel's loops were split by.

    As in nvFuser, one that the scheduler leaves open is the extent of another loop of that parallel type.
    Each kernel has its own, so that of a later one may be named `blockDim_x_2`.
    """
    loops = list(loops)
    used = {symbol.name for symbol in find(Symbol, *{axis.extent for axis in loops})}
    sizes: dict[str, Number] = {}
    for name in (name for name in _LAUNCH if name in used):
        parallel = ParallelType(("TID" if name.startswith("block") else "BID") + name[-1])
        spread = (axis.extent for axis in loops if axis.parallel is parallel and not axis.is_broadcast)
        fixed = [aliases(extent) for extent in dict.fromkeys(spread) if aliases.is_known(extent)]
        value = given.get(name.replace("_", "."))
        if value is None and fixed:
            widest = reduce(partial(fold, "max"), fixed)
            if (value := as_int(widest)) is None:
                aliases.add(Symbol(name), widest)
                continue
        choices = chain([name], (f"{name}_{number}" for number in count(2)))
        own = next(choice for choice in choices if choice not in draft.state.sizes)
        if value is None:
            value = _LAUNCH[name]
            reason = (
                f"The dump does not give its value, so {value} is assumed. To change it, "
                f"use wb.paste(text, {own}=…)."
            )
            draft.assume(own, reason)
        aliases.add(Symbol(name), Symbol(own))
        sizes[own] = value
    draft.set_sizes(sizes)


def given_launch(recording: Recording, dump: Dump) -> dict[str, int]:
    """The launch sizes that the user gave, as in `blockDim_x=128`."""
    extents = {axis.extent for view in dump.views() for axis in view.loop}
    names = [symbol.name for symbol in find(Symbol, *extents) if symbol.name in _LAUNCH]
    return {x.replace("_", "."): int(size) for x in names if (size := recording.given(x)) is not None}


def set_sizes(draft: Draft, dump: Dump, recording: Recording) -> None:
    """From the user, then from the arguments that the log lists. One that no input fixes is assumed."""
    state, draft.line = draft.state, dump.line
    shapes = [tensor.shape for tensor in state.input_tensors]
    scalars = [item.name for item in state.inputs if isinstance(item, Symbol)]
    names = [name for name in dict.fromkeys([*size_symbols(state), *scalars]) if name not in _LAUNCH]
    sizes: dict[str, Number] = {n: value for n in names if (value := recording.given(n)) is not None}
    sizes = {name: dump.sizes[name] for name in names if name in dump.sizes} | sizes
    logged = [argument.shape for argument in dump.arguments[: len(shapes)]]
    if sizes.keys() <= set(scalars) and list(map(len, logged)) == list(map(len, shapes)):
        logged = list(map(whole_shape, state.input_tensors, logged))
        pairs = (pair for both in zip(shapes, logged, strict=True) for pair in zip(*both, strict=True))
        sizes = {size.name: value for size, value in pairs if isinstance(size, Symbol)} | sizes
    passed = {symbol.name for shape in shapes for symbol in find(Symbol, *shape)} | set(scalars)
    implied = propagate_sizes(state, dict.fromkeys([*passed, *sizes, *state.sizes], 1))
    if open_names := [name for name in names if name not in implied]:
        guesses = example_sizes(SetSizes(tuple(sizes.items())).apply(state))
        for name in open_names:
            sizes[name] = guesses[name]
            reason = (
                f"The dump does not give its value, so {guesses[name]} is assumed. To change it, use "
                f"wb.paste(text, {name}=…)."
            )
            draft.assume(name, reason)
    draft.set_sizes(sizes)


def set_layouts(dump: Dump, recording: Recording) -> None:
    """From the strides that the log lists. They also give an input's contiguity, if the dump does not."""
    tensors = recording.state.input_tensors
    logged = dump.arguments[: len(tensors)]
    if [len(layout.shape) for layout in logged] != [len(tensor.shape) for tensor in tensors]:
        return
    for tensor, layout in zip(tensors, logged, strict=True):
        if layout.strides:
            if tensor.name not in dump.domains or dump.domains[tensor.name].contiguity is None:
                recording.set_contiguity(tensor.id, layout.contiguity(tensor.memory_order, tensor.expanded))
            recording.set_layout(tensor.id, layout)


def fit_vectors(draft: Draft) -> None:
    """nvFuser vectorized for sizes that allow it, which the usual examples would not."""
    vectors = (axis for axis in draft.state.axes.values() if axis.parallel is ParallelType.VECTORIZE)
    width = math.lcm(*(evaluate(axis.extent, {}) or 1 for axis in vectors))
    if width > 1 and (chosen := fitting_sizes(draft.state, width)):
        assume_sizes(draft, chosen, "dump")


def assume_sizes(draft: Draft, sizes: Mapping[str, Number], text: str) -> None:
    reason = (
        f"The {text} does not give these sizes, so the example inputs use values that are valid "
        "for its ops and vector widths."
    )
    draft.assume(", ".join(sizes), f"{reason} To change one, use wb.paste(text, {next(iter(sizes))}=…).")
    draft.set_sizes(sizes)


def fitting_sizes(state: State, width: int, is_least: bool = False) -> dict[str, Number]:
    """Values for the open sizes. Each is a multiple of `width`, if the ops then still fit together.

    >>> f = wb.Fusion()
    >>> _ = f.output(wb.pad(f.input("x", ("N", "M")), [0, 3]) + f.input("y", ("K", 40)))
    >>> sorted(fitting_sizes(f._state, 4).items())
    [('K', 16), ('M', 37), ('N', 16)]
    """
    fixed, examples = propagate_sizes(state, state.sizes), example_sizes(state)
    names = [name for name in size_symbols(state) if name not in fixed]
    start = fixed | {name: math.ceil(examples[name] / width) * width for name in names}
    shapes = (tensor.shape for tensor in state.input_tensors)
    counts = (math.prod(evaluate(size, start) or 1 for size in shape) for shape in shapes)
    if is_least or max(counts, default=0) > _MOST_ELEMENTS:
        start |= dict.fromkeys(names, max(width, 2))
    sizes = fitted_sizes(state, start, width) or examples
    # A size that an op fixes is set too, since a pass may remove that op.
    return {name: size for name, size in sizes.items() if name not in state.sizes}
