"""Example sizes for a log with symbolic ones: those of the call if the text has them, or some that fit."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from workbench.analysis.sizes import are_usable, example_sizes, fitted_sizes, propagate_sizes
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Number, Symbol
from workbench.frontend.nvfuser.dump import parse
from workbench.frontend.nvfuser.dump.draft import Draft
from workbench.frontend.nvfuser.dump.printed import Dump
from workbench.frontend.nvfuser.dump.sizes import assume_sizes, fitting_sizes, set_sizes
from workbench.frontend.nvfuser.log.compilations import Compilation
from workbench.frontend.nvfuser.log.sections import Part
from workbench.frontend.recording import Recording
from workbench.ir.state import State
from workbench.ir.strides import ArrayLayout

_VECTOR = re.compile(r"[ib]V\d+\{(\d{1,2})\}")


def arguments(compilation: Compilation, script: State | None) -> list[ArrayLayout]:
    """The arrays that the fusion was called with, if the script or `fusion_args` gives them all."""
    if script:
        inputs = script.input_tensors
        known = propagate_sizes(script, script.sizes)
        shapes = [[evaluate(size, known) for size in tensor.shape] for tensor in inputs]
        if all(size is not None for shape in shapes for size in shape):
            pairs = zip(inputs, shapes, strict=True)
            return [tensor.example_layout(tuple(size or 0 for size in shape)) for tensor, shape in pairs]
    listings = compilation.parts(Part.ARGUMENTS) if len(compilation.kernels) < 2 else []
    return parse(["%kernel {", "}", *listings[0].lines], 1).arguments if listings else []


def scalar_arguments(state: State, script: State | None) -> dict[str, Number]:
    """The numbers that the script passes for the scalar inputs, under the log's names for those."""
    if script is None:
        return {}
    pairs = zip(state.inputs, script.inputs, strict=False)
    names = {a.name: b.name for a, b in pairs if isinstance(a, Symbol) and isinstance(b, Symbol)}
    return {ours: script.sizes[theirs] for ours, theirs in names.items() if theirs in script.sizes}


def choose_sizes(
    draft: Draft,
    dump: Dump,
    compilation: Compilation,
    recording: Recording,
    last: Callable[[], State],
    can_launch: Callable[[Mapping[str, Number]], bool],
) -> None:
    """The user's, then those of `dump.arguments`. The others suit the ops and the kernels' vectors.

    `last` gives the fusion after all passes, whose ops may need more, as a concretized reshape does.
    """
    set_sizes(draft, dump, recording)
    lines = (line for kernel in compilation.kernels for line in kernel.best.math)
    width = math.lcm(*{int(found) or 1 for line in lines for found in _VECTOR.findall(line)})
    state = draft.state
    if chosen := fitting_sizes(state, width):
        if not can_launch({**chosen, **state.sizes}):  # a persistent kernel's block grows with its rows
            chosen = fitting_sizes(state, width, is_least=True)
        final = last()
        chosen |= {name: size for name, size in final.sizes.items() if name not in state.sizes}
        for form in (replace(final, sizes={**final.sizes, **state.sizes}), state):
            start = {**example_sizes(form), **chosen, **state.sizes}
            fitted = {} if are_usable(form, start) else fitted_sizes(form, start, width) or {}
            if form is not state:
                fitted |= _replaced_sizes(state, form, start | fitted)
            chosen |= {name: size for name, size in fitted.items() if name in chosen}
        assume_sizes(draft, chosen, "log")


def _replaced_sizes(first: State, last: State, sizes: Mapping[str, Number]) -> dict[str, Number]:
    """A pass may put a number or another size in the place of an input's. The two are then equal."""
    before, after = ([size for x in state.input_tensors for size in x.shape] for state in (first, last))
    pairs = zip(before, after, strict=True) if len(before) == len(after) else ()
    values = ((old, evaluate(new, sizes)) for old, new in pairs)
    return {old.name: value for old, value in values if isinstance(old, Symbol) and value is not None}
