"""Example sizes for a log with symbolic ones: those of the call if the text has them, or some that fit."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from workbench.analysis.sizes import (
    Agreement,
    agreements,
    check_sizes,
    example_sizes,
    propagate_sizes,
    size_symbols,
)
from workbench.analysis.union_find import UnionFind
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ONE, Call, Const, Number, Symbol, call, find
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error
from workbench.frontend.dump import parse
from workbench.frontend.dump.draft import Draft
from workbench.frontend.dump.printed import Dump
from workbench.frontend.dump.sizes import set_sizes
from workbench.frontend.log.compilations import Compilation
from workbench.frontend.log.sections import Part
from workbench.frontend.recording import Recording
from workbench.ir.state import State
from workbench.ir.strides import ArrayLayout
from workbench.schedule.primitives.define import SetSizes

_VECTOR = re.compile(r"[ib]V\d+\{(\d{1,2})\}")
_MOST_ELEMENTS = 1 << 20  # of an example array, where smaller sizes would do
_MOST_CHANGES, _MOST_CONSTANTS = 40, 12


def arguments(compilation: Compilation, script: State | None) -> list[ArrayLayout]:
    """The arrays that the fusion was called with, if the script or `fusion_args` gives them all."""
    if script:
        inputs = [script[item] for item in script.inputs if not isinstance(item, Symbol)]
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
    draft: Draft, dump: Dump, compilation: Compilation, recording: Recording, last: Callable[[], State]
) -> None:
    """The user's, then those of `dump.arguments`. The others suit the ops and the kernels' vectors.

    `last` gives the fusion after all passes, whose ops may need more, as a concretized reshape does.
    """
    set_sizes(draft, dump, recording)
    lines = (line for kernel in compilation.kernels for line in kernel.best.math)
    width = math.lcm(*{int(found) or 1 for line in lines for found in _VECTOR.findall(line)})
    state, chosen = draft.state, dict[str, Number]()
    if not propagate_sizes(state, state.sizes).keys() >= set(size_symbols(state)):
        final = last()
        chosen = {name: size for name, size in final.sizes.items() if name not in state.sizes}
        known = {**chosen, **propagate_sizes(state, state.sizes)}
        chosen |= _fitting_sizes(replace(final, sizes=known), width)
    if chosen := chosen | _fitting_sizes(replace(state, sizes={**state.sizes, **chosen}), width):
        reason = "The log gives them no values, so the examples have some that suit its ops and its vectors."
        draft.assume(", ".join(chosen), f"{reason} Set them with {next(iter(chosen))}=….")
        draft.take(SetSizes(tuple(chosen.items())))


def is_usable(state: State) -> bool:
    """Whether its ops fit together at some sizes."""
    with suppress(Error):
        check_sizes(state, propagate_sizes(state, {**state.sizes, **_fitting_sizes(state, 1)}))
        return True
    return False


def _fitting_sizes(state: State, width: int) -> dict[str, Number]:
    """Values for the open sizes. Each starts as a multiple of `width`, and changes if an op needs that.

    >>> f = wb.Fusion()
    >>> _ = f.output(wb.pad(f.input("x", ("N", "M")), [0, 3]) + f.input("y", ("K", 40)))
    >>> sorted(_fitting_sizes(f._state, 4).items())
    [('K', 16), ('M', 37), ('N', 16)]
    """
    fixed, examples = propagate_sizes(state, state.sizes), example_sizes(state)
    equal = UnionFind(name for name in size_symbols(state) if name not in fixed)
    for pair in ((x.left, x.right) for x in agreements(state)):
        equal.unite([size.name for size in pair if isinstance(size, Symbol) and size.name in equal.root])
    sizes = fixed | {name: math.ceil(examples[root] / width) * width for name, root in equal.root.items()}
    shapes = (state[item].shape for item in state.inputs if not isinstance(item, Symbol))
    if any(math.prod(evaluate(size, sizes) or 1 for size in shape) > _MOST_ELEMENTS for shape in shapes):
        sizes |= dict.fromkeys(equal.root, max(width, 2))
    needs = [(x, {symbol.name for symbol in find(Symbol, x.left, x.right)}) for x in agreements(state)]
    extents = {axis.size for tensor in state.live for axis in tensor.domain(tensor.logical)}
    for extent in sorted((x for x in extents if isinstance(x, Call)), key=format_extent):
        names = {symbol.name for symbol in find(Symbol, extent)}
        needs.append((Agreement(call("min", extent, 1), ONE, (), ""), names))  # it is not empty
    groups = [
        (names, [x for x, used in needs if not used.isdisjoint(names)]) for names in equal.members.values()
    ]
    sizes = _improved(groups, sizes, width)
    # No one size can make a product right unless the others divide it, as 1 does.
    if stuck := [name for names, own in groups if _misfits(own, sizes) for name in names]:
        again = _improved(groups, sizes | dict.fromkeys(stuck, 1), width)
        sizes = sizes if _misfits([x for x, _ in needs], again) else again
    # A size that an op fixes is set too, since a pass may remove that op.
    return {name: size for name, size in sizes.items() if name not in state.sizes}


def _improved(
    groups: Sequence[tuple[Collection[str], Sequence[Agreement]]], sizes: dict[str, Number], width: int
) -> dict[str, Number]:
    """Make the change that meets the most needs, for as long as one helps."""
    for _ in range(_MOST_CHANGES):
        changes = (_best_change(names, own, sizes, width) for names, own in groups if _misfits(own, sizes))
        gain, change = max(changes, key=lambda pair: pair[0], default=(0, {}))
        if gain <= 0:
            break
        sizes = sizes | change
    return sizes


def _misfits(needs: Sequence[Agreement], sizes: Mapping[str, Number]) -> list[tuple[int, int]]:
    sides = ((evaluate(x.left, sizes) or 0, evaluate(x.right, sizes) or 0) for x in needs)
    return [(left, right) for left, right in sides if left != right]


def _best_change(
    names: Collection[str], needs: Sequence[Agreement], sizes: Mapping[str, Number], width: int
) -> tuple[int, dict[str, Number]]:
    """A new value for some equal sizes, and how many fewer of the `needs` it leaves unmet."""
    value, misfits = int(sizes[next(iter(names))]), _misfits(needs, sizes)
    found = find(Const, *(side for x in needs for side in (x.left, x.right)))
    constants = sorted({1, *(abs(int(x.value)) for x in found)} - {0})[-_MOST_CONSTANTS:]
    candidates = {
        math.prod(some)
        for count in (1, 2, 3)
        for some in itertools.combinations_with_replacement(constants, count)
    }
    for ours, theirs in (pair for sides in misfits for pair in itertools.permutations(sides)):
        candidates |= {value + theirs - ours, value * theirs // max(ours, 1), (abs(ours) + 1) * width + value}
    choices = [
        dict.fromkeys(names, size)
        for size in sorted(candidates, key=lambda x: (x % width > 0, x))
        if size > 0
    ]
    best = min(choices, key=lambda change: len(_misfits(needs, {**sizes, **change})))
    return len(misfits) - len(_misfits(needs, {**sizes, **best})), {**best}
