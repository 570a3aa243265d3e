"""The region of an attached stage at all sizes: a window of one shape that moves with the loops around it.

Lowering measures a region at the sizes of a call. A window is instead bounded from the symbolic reads, so it
holds them at any size. It is used only if it is the very region that lowering finds once the sizes are large.

>>> f = wb.Fusion()
>>> x = f.input("x", ("N",))
>>> t = wb.compute(x.shape, lambda i: x[i] * 2, name="t")
>>> y = f.output(wb.compute((x.shape[0] - 2,), lambda i: t[i] + t[i + 2])).split(0, 8)
>>> found = f.indices(t.compute_at(y, 1))
>>> found.loops, found.element
({'i3': ceilDiv(N - 2, 8), 'i1': 10}, (i3 * 8 + i1,))
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from workbench.analysis.dataflow import readers
from workbench.analysis.sizes import are_usable
from workbench.arith.expr import (
    ZERO,
    Call,
    Const,
    Expr,
    IndexVar,
    Symbol,
    Var,
    all_of,
    as_int,
    conjuncts,
    find,
    rewrite,
    walk,
)
from workbench.arith.simplify import simplify
from workbench.arith.worst_case import worst_case
from workbench.diagnostics import Error
from workbench.ids import TensorId
from workbench.ir.op import Load, OutOfBoundsMode
from workbench.ir.state import State, per_state
from workbench.lower.binding import Binding
from workbench.lower.derivation.setting import NeedsSizesError, Setting, Window, identifier, setting_of
from workbench.lower.derivation.walk import Walk
from workbench.lower.plan.axis_space import AxisSpace, SymbolicExtents
from workbench.lower.plan.build_stages import make_stages
from workbench.lower.plan.stage import Stage
from workbench.lower.regions.bounds_inference import fixed_loops

_LARGE = 1009  # added to each size, so that there are several tiles, and a ragged one


@per_state
def symbolic_setting(state: State, binding: Binding, tensor: TensorId) -> Setting:
    """That of the segment which computes a tensor, with a window for each attached stage that has one."""
    setting = setting_of(state, binding, state[tensor], is_symbolic=True)
    attached = [
        stage for stage in setting.nest.stages if stage.tensor.placement and not stage.tensor.stored_at
    ]
    for stage in reversed(attached) if binding.values else ():  # consumers first
        with suppress(NeedsSizesError, Error):
            if _is_lowerings(setting, stage, window := _window(setting, stage)):
                setting = replace(setting, windows={**setting.windows, stage.tensor.id: window})
    return setting


def _window(setting: Setting, stage: Stage) -> Window:
    tensor, names = stage.tensor, [loop.var.name for loop in (*stage.attach_loops, *stage.loops)]
    if len(set(names)) < len(names) or any(len(loop.axes) > len(stage.tensors) for loop in stage.loops):
        raise NeedsSizesError("it shares loops or threads with another stage")
    fixed = {setting.variable(loop) for loop in fixed_loops(setting.state, tensor, stage.attach_loops)}
    users = [Walk(setting, setting.nest.stage_of[id_]) for id_ in readers(setting.state, tensor)]
    starts, sizes = {}, {}
    for place, axis in enumerate(tensor.domain(tensor.visible)):
        reads = [
            _reach(user, x, place, fixed) for user in users for x in user.stage.tensor.loads_of(tensor.id)
        ]
        lows, highs = zip(*([(ZERO, ZERO)] if axis.is_broadcast else reads), strict=True)
        starts[axis.id] = _outermost(lows, -1)
        sizes[axis.id] = simplify(_outermost(highs, 1) - starts[axis.id] + 1)
        if _moves(sizes[axis.id]):
            raise NeedsSizesError("its region changes shape")
    whole = setting.space.extents
    assert isinstance(whole, SymbolicExtents)
    first, *others = ([each.condition for each in user.kept] for user in users)
    outer = (test for test in first if _moves(test) and set(find(IndexVar, test)) <= fixed)
    return Window(starts, whole.within(sizes), tuple(x for x in outer if all(x in tests for tests in others)))


def _reach(reader: Walk, load: Load, place: int, fixed: Collection[Expr]) -> tuple[Expr, Expr]:
    """The least and the greatest index of a read, while the loops that are not `fixed` run."""
    index = simplify(reader.in_loop_indices(load.indices[place]))
    over = {loop.index for loop in reader.loops}.difference(fixed)
    low, high = worst_case(index >= 0, over), worst_case(index <= 0, over)
    if not (low and high) or load.policy is OutOfBoundsMode.CLAMP or any(map(_is_data, walk(index))):
        raise NeedsSizesError("an index is clamped, or comes from data")
    first, last = low.test.children[1], high.test.children[0]
    ends = (end for end in _predicated_ends(reader, index) if over.isdisjoint(walk(end)))
    return first, next((end for end in ends if not _moves(simplify(end - first))), last)


def _predicated_ends(reader: Walk, index: Expr) -> Iterator[Expr]:
    """Under the predicate `a < b`, the index is at most `index - a + b - 1`."""
    for each in reader.kept:
        if isinstance(each.condition, Call) and each.condition.function == "lt":
            yield simplify(index - each.condition.args[0] + each.condition.args[1] - 1)


def _outermost(ends: Sequence[Expr], sign: int) -> Expr:
    gaps = [gap * sign for end in ends if (gap := as_int(simplify(end - ends[0]))) is not None]
    if len(gaps) < len(ends):
        raise NeedsSizesError("the distance between its reads is not constant")
    return simplify(ends[0] + max(gaps) * sign)


def _moves(expr: Expr) -> bool:
    return any(isinstance(part, IndexVar) for part in walk(expr))


def _is_data(part: Expr) -> bool:
    return not isinstance(part, Call | Const | IndexVar | Symbol)


def _is_lowerings(setting: Setting, stage: Stage, window: Window) -> bool:
    binding, stages = _at_large_sizes(setting.state, setting.binding)
    tensor = stage.tensor
    real, values = stages[tensor.id], dict(zip(setting.sizes, binding.sizes.values(), strict=True))
    variables = {identifier(loop.var.name, setting.sizes): loop.var for loop in real.attach_loops}

    def put_in(part: Expr) -> Expr:
        if isinstance(part, IndexVar):
            return variables.get(part.name, Var(part.name, 2))
        return Const(values[part.name]) if isinstance(part, Symbol) and part.name in values else part

    assert real.region
    spans = zip(tensor.visible, real.region.spans, binding.stored_shape(tensor), strict=True)
    needed = simplify(all_of(rewrite(test, put_in) for test in window.needed))
    return set(conjuncts(simplify(real.region.is_needed))) == set(conjuncts(needed)) and all(
        simplify(rewrite(window.starts[axis], put_in) - span.start) == ZERO
        and simplify(rewrite(window.extents.extent(axis), put_in)) == Const(span.extent)
        and (span.first, span.last) == (0, size - 1)
        for axis, span, size in spans
    )


@per_state
def _at_large_sizes(state: State, binding: Binding) -> tuple[Binding, dict[TensorId, Stage]]:
    """Lowering's stages at large sizes, or at those of the call where the ops tie the sizes otherwise."""
    large = Binding(tuple((name, value + _LARGE) for name, value in binding.values))
    chosen = large if are_usable(state, large.sizes) else binding
    return chosen, {stage.tensor.id: stage for stage in make_stages(state, AxisSpace(state, chosen))}
