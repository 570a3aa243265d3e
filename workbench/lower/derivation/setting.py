"""The loops, paths and strides that a derivation works in: those of all sizes, or those of one call."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from workbench.analysis.segments import segment_numbers
from workbench.analysis.sizes import agreements, propagate_sizes, size_symbols
from workbench.analysis.union_find import UnionFind
from workbench.arith.expr import ONE, ZERO, Const, Expr, IndexVar, Size, Symbol, find
from workbench.arith.simplify import simplify
from workbench.ids import AxisId, TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Split
from workbench.lower.binding import Binding
from workbench.lower.kernel_ir import Launch
from workbench.lower.plan.axis_space import AxisSpace, Extents, SymbolicExtents
from workbench.lower.plan.build_stages import make_stages
from workbench.lower.plan.loop_nest import LoopNest, make_nest
from workbench.lower.plan.plan import Plan, make_plans
from workbench.lower.plan.stage import Loop, Stage
from workbench.lower.plan.thread_predicate import StagePredicates, thread_predicates

_FUNCTIONS = ("ceilDiv", "min", "max", "abs", "int")


class NeedsSizesError(Exception):
    """Lowering decides this by the sizes of a call. The argument completes "…, because"."""


def identifier(name: str, taken: Collection[str] = ()) -> str:
    """A name that Python can read, and that is free.

    >>> identifier("T0.size[1]"), identifier("i2", taken=["i2"])
    ('T0_size_1', 'i2_')
    """
    if not name.isidentifier():
        name = re.sub(r"^(?=\d|$)", "_", re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_"))
    while name in taken or name in _FUNCTIONS or keyword.iskeyword(name):
        name += "_"
    return name


@dataclass(frozen=True, slots=True)
class Window:
    """What a stage computes at a time: where it `starts` on each axis, and the `extents` of its loops."""

    starts: Mapping[AxisId, Expr]
    extents: Extents
    needed: tuple[Expr, ...] = ()  # the tests on the loops around it, without which nothing reads it


@dataclass(frozen=True, eq=False)
class Setting:
    """One segment. It has a `plan` only at the sizes of a call. `sizes` has each symbol's value."""

    state: State
    binding: Binding
    space: AxisSpace
    nest: LoopNest
    threads: Mapping[Stage, StagePredicates]
    sizes: Mapping[str, int]
    plan: Plan | None = None
    windows: Mapping[TensorId, Window] = field(default_factory=dict)  # of attached stages, at all sizes

    def window(self, stage: Stage) -> Window:
        if self.plan or not stage.tensor.placement:
            return Window(stage.region_starts, stage.extents)
        if stage.tensor.id not in self.windows:
            raise NeedsSizesError(f"the region of {stage.tensor.name} is inferred for each call")
        return self.windows[stage.tensor.id]

    def variable(self, loop: Loop) -> Expr:
        """A loop's variable has the kernel's name for it, unless a size has that name."""
        if self.plan:
            return loop.var
        owners = (self.state[self.state.owners[axis]] for axis in loop.axes)
        placed = next((owner for owner in owners if owner.placement), None)
        extents = self.window(self.nest.stage_of[placed.id]).extents if placed else self.space.extents
        extent = extents.extent(self.space.promotion.promoted(loop.axes[0]))
        return IndexVar(identifier(loop.var.name, self.sizes), ONE if loop.var.extent == 1 else extent)

    def value(self, size: Expr) -> Expr:
        return self.space.extents.value(size)

    def strides(self, tensor: Tensor) -> list[Expr]:
        """The strides in global memory. One that leaves a gap follows from no size, so it is the call's."""
        real, axes = self.binding.strides(tensor), tensor.domain(tensor.visible)
        sizes = [ONE if axis.is_broadcast else self.value(axis.extent) for axis in axes]
        if not find(Symbol, *sizes):
            return list(map(Const, real))
        is_strided = tensor.id in dict(self.binding.input_strides)
        strides, span, expected = [ZERO + 0] * len(axes), ONE + 0, 1
        for place in reversed([tensor.visible.index(x) for x in tensor.in_memory if x in tensor.visible]):
            if sizes[place] == ONE:
                continue
            size = self.binding.evaluate(axes[place].extent)
            if is_strided and size > 1 and real[place] != expected:
                span, expected = Const(real[place]), real[place]
            strides[place], span, expected = span, simplify(span * sizes[place]), expected * size
        return strides


def setting_of(state: State, binding: Binding, tensor: Tensor, is_symbolic: bool) -> Setting:
    """That of the segment which computes a tensor."""
    return _settings(state, binding, is_symbolic)[segment_numbers(state)[tensor.id]]


@per_state
def _settings(state: State, binding: Binding, is_symbolic: bool) -> dict[int, Setting]:
    if not is_symbolic:
        return {
            number: Setting(state, binding, plan.space, plan.nest, plan.thread_predicates, {}, plan)
            for number, plan in enumerate(make_plans(state, binding))
        }
    names: dict[str, str] = {}
    for name in sorted(size_symbols(state), key=lambda name: identifier(name) != name):
        names[name] = identifier(name, names.values())
    space = AxisSpace(state, binding, SymbolicExtents(state, binding, _symbols(state, names)))
    sizes, parts = {names[name]: value for name, value in binding.values}, dict[int, list[Stage]]()
    for stage in make_stages(state, space):
        parts.setdefault(segment_numbers(state)[stage.tensor.id], []).append(stage)
    nests, any_launch = {k: make_nest(state, part) for k, part in parts.items()}, Launch((2, 2, 2), (2, 2, 2))
    return {
        number: Setting(state, binding, space, nest, thread_predicates(state, nest, any_launch), sizes)
        for number, nest in nests.items()
    }


def _symbols(state: State, names: Mapping[str, str]) -> dict[Symbol, Expr]:
    """Sizes that must be equal become the first of them. An extent or a split's factor is positive."""
    tied, fixed = UnionFind(names), propagate_sizes(state, {})
    for each in agreements(state):
        if isinstance(each.left, Symbol) and isinstance(each.right, Symbol):
            tied.union(each.left.name, each.right.name)
    positive = {axis.size for tensor in state.live for axis in tensor.axes.values()}
    positive |= {t.factor for tensor in state.live for t in tensor.transforms if isinstance(t, Split)}
    firsts = {tied.root[name]: name for name in reversed(list(names))}
    symbols: dict[Symbol, Expr] = {}
    for name in names:
        first = firsts[tied.root[name]]
        kind = Size if Symbol(first) in positive else Symbol
        symbols[Symbol(name)] = Const(int(fixed[name])) if name in fixed else kind(names[first])
    scalars = (each for each in state.inputs if isinstance(each, Symbol) and each.name in names)
    return symbols | {each: symbols[Symbol(each.name)] for each in scalars}
