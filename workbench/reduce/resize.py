"""Replays a history with other sizes, keeping its reshapes, slices, pads and formulas in proportion."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

from workbench.analysis.box import Box, is_arithmetic
from workbench.analysis.sizes import check_sizes, example_sizes, size_symbols
from workbench.analysis.union_find import UnionFind
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import COMPARISONS, Call, Const, Expr, Symbol, as_expr, as_int, find, rewrite
from workbench.arith.simplify import linear
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.history import History
from workbench.ir.op import Mapped, Position, ReduceIndex
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Step, Transition
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Split
from workbench.schedule.primitives.define import FACTORIES, AddInput, Define, SetSizes
from workbench.schedule.replay import Replay, replay

HALO = 8  # an offset up to this is a border, which keeps its width; a larger one is a share of the axis
_SHAPE_ARGUMENT = {"expand": 1, "broadcast_in_dim": 1} | dict.fromkeys((*FACTORIES, "compute"), 0)


def free_sizes(history: History) -> list[int]:
    """The numbers that can be chosen, largest first: sizes of inputs, and of ops that state a shape."""
    values = set(_symbol_sizes(history.state).values())
    derived, widths, blocks = set[int](), set[int](), _blocks(history)

    def own(shape: Any, taken: Transition) -> set[int]:
        sizes = enumerate(shape if isinstance(shape, tuple) else (shape,))
        return {_number(size) for axis, size in sizes if (taken.results[0], axis) not in blocks}

    for taken in history.transitions():
        if isinstance(step := taken.step, AddInput):
            values |= own(step.shape, taken)
        elif isinstance(step, Define) and step.operator in _SHAPE_ARGUMENT:
            stage = taken.after[taken.results[0]]
            for window in _windows(taken.after, stage):
                derived.add(_number(stage.shape[window.axis]))
                widths.update(window.widths)
            reduce_axes = find(ReduceIndex, *(x for x in step.arguments if isinstance(x, Expr)))
            stated = own(step.arguments[_SHAPE_ARGUMENT[step.operator]], taken)
            values |= stated.union(_number(axis.extent) for axis in reduce_axes) - derived
        derived.update(*(own(taken.after[id_].shape, taken) for id_ in taken.results))
    return sorted({value for value in values if value > 2} - widths, reverse=True)


def splits(state: State) -> Iterator[tuple[Expr, Expr]]:
    """The extent and the factor of each split that schedules."""
    for tensor in state:
        factored = tensor.history(tensor.logical) if tensor.op and tensor.op.reducer else ()
        for transform in (*tensor.history(tensor.loop, since=tensor.logical), *factored):
            if isinstance(transform, Split):
                yield tensor.axes[transform.source].extent, transform.factor


def _symbol_sizes(state: State) -> dict[str, int]:
    factors = {symbol.name for symbol in find(Symbol, *(factor for _, factor in splits(state)))}
    sizes = example_sizes(state)
    return {name: int(sizes[name]) for name in size_symbols(state) if name not in factors}


def resized(history: History, change: Mapping[int, int]) -> History | None:
    """The history with each size in `change` replaced by its value. None if the steps do not fit then.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.reshape(f.input("x", (64, 48)), [64, 4, 12], name="y"))
    >>> resized(f._history, {64: 16, 48: 24}).path()[1].summary
    'y = wb.reshape(x, [16, 4, 6])'
    """
    resizer = _Resizer(history, change)
    try:
        new = History(replay(history.transitions(), resizer).transitions)
        if unset := [pair for pair in resizer.symbols.items() if pair[0] not in new.state.sizes]:
            new.apply(SetSizes(tuple(unset)))
        check_sizes(new.state, example_sizes(new.state))
    except Error:
        return None
    return new


class _Resizer:
    """The edit that gives each step the new sizes, and refuses if the step then does something else."""

    def __init__(self, history: History, change: Mapping[int, int]) -> None:
        last = history.state
        defined = [node.state for node in history.path() if isinstance(node.step, AddInput | Define)]
        self._blocks = _blocks(history)
        self.change = dict(change)
        self.symbols = {name: change[size] for name, size in _symbol_sizes(last).items() if size in change}
        self._old = example_sizes(last)
        self._new = {**self._old, **self.symbols}
        self._seen: dict[int, int] = {}  # what became of each size of the tensors so far
        self._class = _equal_axes([*defined[-1:], last])
        self._settled: dict[AxisId, int] = {}  # the same by class of axes, which tells equal numbers apart

    def __call__(self, new: Replay, old: Transition) -> None:
        if new.take(old, self._resized(old, new.state)).made != old.made:
            raise refusal(Kind.CANNOT_SHRINK, "A step creates different tensors at the smaller sizes.")
        if isinstance(old.step, Define) and old.step.operator == "compute":
            _require_same_reads(old.after, new.state, old.results[0])
        for id_ in filter(old.after.__contains__, old.made):
            sizes = self._sizes(id_, old.after, new.state)
            for place, ((was, now), axis) in enumerate(zip(sizes, old.after[id_].visible, strict=False)):
                if (id_, place) not in self._blocks:
                    self._seen.setdefault(was, now)
                self._settled.setdefault(self._class(axis), now)

    def _expected(self, result: Tensor, sizes: Sequence[int]) -> list[int | None]:
        """What each size of a step's result has to become, as far as is known."""
        known, pairs = self.change | self._seen, zip(result.visible, sizes, strict=False)
        return [self._settled.get(self._class(axis), known.get(size)) for axis, size in pairs]

    def _resized(self, old: Transition, new: State) -> Step:
        if isinstance(step := old.step, AddInput):
            declared = [_changed(size, self.change) for size in step.shape]
            return replace(step, shape=self._unblocked(declared, old.results[0]))
        if isinstance(step, SetSizes):
            return SetSizes(tuple((name, self.symbols.get(name, value)) for name, value in step.sizes))
        if not isinstance(step, Define) or not step.arguments:
            return step
        arguments, options, result = list(step.arguments), dict(step.options), old.after[old.results[0]]
        sizes = self._sizes(arguments[0].id, old.before, new) if isinstance(arguments[0], TensorRef) else []
        match step.operator, arguments[1:]:
            case "reshape", [shape, *stated]:
                arguments[1] = self._reshaped(shape, sizes, result)
                original = tuple(now for _, now in sizes)
                arguments[2:] = [original for given in stated if given is not None]
                options.update({"original": original} if options.get("original") else {})
            case "slice", [*ends]:
                arguments[1:] = [tuple(_moved(x, *sizes[k]) for k, x in enumerate(end)) for end in ends]
            case "pad", [widths, *_]:
                arguments[1] = tuple(_scaled(w, *sizes[-1 - k // 2]) for k, w in enumerate(widths))
            case "select", [axis, index]:
                arguments[2] = _moved(index, *sizes[_number(axis)])
            case "topk", [k, *rest]:
                arguments[1] = _scaled(k, *sizes[_number(rest[0] if rest else options.get("axis", -1))])
            case "update", [*lists, condition]:
                arguments[1:4] = [tuple(self._formula(as_expr(x), result) for x in part) for part in lists]
                arguments[4] = self._formula(as_expr(condition), result)
            case operator, _ if operator in _SHAPE_ARGUMENT:
                at = _SHAPE_ARGUMENT[operator]
                shape = arguments[at] if isinstance(arguments[at], tuple) else (arguments[at],)
                pairs = zip(shape, self._expected(result, list(map(_number, shape))), strict=True)
                shape = tuple(_as(size, now) if now and _number(size) > 1 else size for size, now in pairs)
                arguments[at] = shape if isinstance(arguments[at], tuple) else shape[0]
        if step.operator == "compute":
            arguments[0] = self._swept(self._unblocked(arguments[0], result.id), result, old.after, new)
            arguments[1] = self._formula(as_expr(arguments[1]), result)
        return replace(step, arguments=tuple(arguments), options=tuple(options.items()))

    def _swept(self, shape: Sequence[Any], stage: Tensor, old: State, new: State) -> tuple[Any, ...]:
        """The new shape, but an axis that sweeps a producer's has as many steps as now fit in all of them."""
        lengths: dict[int, list[int]] = {}
        for window in _windows(old, stage):
            was, now = self._sizes(window.source, old, new)[window.source_axis]
            length = _number(stage.shape[window.axis]) + (now - was + window.spare) // window.stride
            lengths.setdefault(window.axis, []).append(length)
        return tuple(_as(size, min(lengths[k])) if k in lengths else size for k, size in enumerate(shape))

    def _unblocked(self, shape: Sequence[Any], tensor: TensorId) -> tuple[Any, ...]:
        """The new shape, but a block keeps its size, and a count of blocks follows what they cover."""
        pairs = ((size, self._blocks.get((tensor, axis))) for axis, size in enumerate(shape))
        return tuple(_as(size, blocks.length(self.change)) if blocks else size for size, blocks in pairs)

    def _formula(self, formula: Expr, stage: Tensor) -> Expr:
        change = {**self.change, **self._seen}
        for axis in stage.domain(stage.root[len(stage.visible) :]):
            if (was := as_int(axis.extent)) and self._class(axis.id) in self._settled:
                change[was] = self._settled[self._class(axis.id)]
        return _resized_formula(formula, change)

    def _sizes(self, tensor: TensorId, old: State, new: State) -> list[tuple[int, int]]:
        pairs = zip(old[tensor].shape, new[tensor].shape, strict=False)
        return [(evaluate(was, self._old) or 0, evaluate(now, self._new) or 0) for was, now in pairs]

    def _reshaped(self, shape: Sequence[Any], sizes: list[tuple[int, int]], result: Tensor) -> Any:
        target = [(evaluate(x, self._old) or 0) if isinstance(x, Expr) else x for x in shape]
        if not all(isinstance(size, int) and size for size in target):
            return tuple(shape)
        rest = math.prod(was for was, _ in sizes) // abs(math.prod(target))
        target = [rest if size == -1 else size for size in target]
        expected, fitted = self._expected(result, target), list[int]()
        for before, group in _groups(sizes, target):
            fitted += _fitted(group, math.prod(now for _, now in before), expected[len(fitted) :])
        return tuple(_as(x, size) if _number(x) > 0 else x for x, size in zip(shape, fitted, strict=True))


def _equal_axes(states: Sequence[State]) -> Callable[[AxisId], AxisId]:
    """Gives one axis for all that the ops need to be of one size."""
    sets = UnionFind({axis for state in states for axis in state.axes})
    for state, tensor in ((each, tensor) for each in states for tensor in each):
        for load in tensor.op.loads if tensor.op else ():
            pairs = zip(state[load.tensor].domain(state[load.tensor].visible), load.indices, strict=True)
            for axis, index in pairs:
                if isinstance(index, Mapped) and (axis.expanded or not axis.is_broadcast):
                    sets.union(axis.id, tensor.root[index.axis])
    return lambda axis: sets.root.get(axis, axis)


def _groups(sizes: Sequence[tuple[int, int]], target: Sequence[int]) -> Iterator[tuple[list[Any], list[int]]]:
    """The runs of axes that hold the same elements before and after a reshape."""
    old, new = list(sizes), list(target)
    while new:
        before, after = list[tuple[int, int]](), [new.pop(0)]
        while (held := math.prod(was for was, _ in before)) != math.prod(after):
            if held < math.prod(after) and old:
                before.append(old.pop(0))
            elif new:
                after.append(new.pop(0))
            else:
                message = "A reshape's target shape does not match the size of its operand."
                raise refusal(Kind.CANNOT_SHRINK, message)
        yield before, after


def _fitted(sizes: Sequence[int], total: int, expected: Sequence[int | None]) -> list[int]:
    """Sizes change as their like did elsewhere, and one takes up the rest: by choice a large new one."""
    options = [dict.fromkeys([expected[k] or size, size]) for k, size in enumerate(sizes)]
    for chosen in islice(product(*options), 64):
        for free in sorted(range(len(sizes)), key=lambda k: (expected[k] is not None, -sizes[k])):
            value, remainder = divmod(total * chosen[free], math.prod(chosen))
            if not remainder and min(sizes[free], 2) <= value <= sizes[free]:
                return [*chosen[:free], value, *chosen[free + 1 :]]
    raise refusal(Kind.CANNOT_SHRINK, "No smaller target shape is valid for one of the reshapes.")


def _moved(bound: Any, was: int, now: int) -> Any:
    """A bound near either end of an axis keeps its distance from that end. Others keep their proportion."""
    if not (place := abs(_number(bound))) or was == now:
        return bound
    border = min(HALO, (was - 1) // 4) if place * now % max(was, 1) == 0 else HALO
    moved = place if place <= border else now + place - was if place >= was - border else place * now // was
    return _as(bound, max(moved, 0) * (-1 if _number(bound) < 0 else 1))


def _scaled(width: Any, was: int, now: int) -> Any:
    return _as(width, _number(width) * now // was) if was and abs(_number(width)) > HALO else width


def _changed(size: Expr, change: Mapping[int, int]) -> Expr:
    return Const(change[_number(size)]) if as_int(size) in change else size


def _number(value: Any) -> int:
    """The value of an argument that is an integer or a constant, and 0 for any other."""
    number = as_int(value) if isinstance(value, Expr) else value
    return number if isinstance(number, int) else 0


def _as(like: Any, number: int) -> Any:
    return Const(number) if isinstance(like, Expr) else number


# What the formula of a stage says about sizes: its reduce axes, its edges, its blocks and its windows.


def _resized_formula(formula: Expr, change: Mapping[int, int]) -> Expr:
    """Reduce axes get their new extents, and a test against the far edge of an axis follows that edge."""

    def moved(side: Expr) -> Expr:
        number = as_int(side) or 0
        was = min(change, key=lambda size: abs(size - number), default=0)
        return Const(number + change[was] - was) if number > HALO >= abs(was - number) else side

    def rule(part: Expr) -> Expr:
        if isinstance(part, Call) and part.function in COMPARISONS and all(map(is_arithmetic, part.args)):
            return part.with_children(tuple(map(moved, part.args)))
        if not isinstance(part, ReduceIndex):
            return part
        first, stop = _number(part.start), _number(part.start) + _number(part.extent)
        if as_int(part.extent) not in change and stop in change:  # as a scan's, which skips the first element
            return replace(part, extent=Const(max(change[stop] - first, 0)))
        return replace(part, extent=_changed(part.extent, change))

    return rewrite(formula, rule)


def _reads(state: State, stage: Tensor) -> Iterator[tuple[TensorId, int, Expr, Expr]]:
    """For each index of each load: the tensor, the axis, the index, and the size of that axis."""
    for load in stage.op.loads if stage.op else ():
        for axis, (index, size) in enumerate(zip(load.indices, state[load.tensor].shape, strict=True)):
            yield load.tensor, axis, index, size


@dataclass(frozen=True, slots=True)
class Blocks:
    """An axis of a blocked layout: it holds one block, or counts those that cover `whole` elements."""

    size: int
    whole: int | None = None

    def length(self, change: Mapping[int, int]) -> int:
        return self.size if self.whole is None else -(-change.get(self.whole, self.whole) // self.size)


def _blocks(history: History) -> dict[tuple[TensorId, int], Blocks]:
    """The array axes that are read at `i // 16` or `i % 16`, and a stage's own in `outer * 16 + inner`."""
    found: dict[tuple[TensorId, int], Blocks] = {}
    for taken in (taken for taken in history.transitions() if isinstance(taken.step, Define)):
        state, stage = taken.after, taken.after[taken.results[0]]
        for source, place, index, size in _reads(state, stage):
            axes: list[tuple[TensorId, int, Blocks]] = []
            match index:
                case Call(function="mod", args=(_, block)) if _number(block) > 1:
                    axes.append((source, place, Blocks(_number(block))))
                case Call(function="floordiv", args=(Position(axis=own), block)) if _number(block) > 1:
                    whole = as_int(stage.axes[stage.root[own]].extent)
                    axes.append((source, place, Blocks(_number(block), whole)))
            terms = linear(index).terms if is_arithmetic(index) else {}
            match sorted((k, atom.axis) for atom, k in terms.items() if isinstance(atom, Position)):
                case [(1, inner), (width, outer)] if width > 1:
                    axes += [(stage.id, inner, Blocks(width)), (stage.id, outer, Blocks(width, as_int(size)))]
            for tensor, axis, blocks in axes:
                if state[tensor].shape[axis : axis + 1] == (Const(blocks.length({})),):
                    found[tensor, axis] = blocks
    return found


@dataclass(frozen=True, slots=True)
class Window:
    """A stage's `axis` sweeps an axis of `source` in steps of `stride`, and stops `spare` short of a step."""

    axis: int
    source: TensorId
    source_axis: int
    stride: int
    spare: int
    widths: tuple[int, ...]  # of the reduce axes that run over the window


def _windows(state: State, stage: Tensor) -> Iterator[Window]:
    """The axes whose size follows from a producer's, as in padding, pooling and convolution."""
    extents = {Position(k): _number(axis.extent) for k, axis in enumerate(stage.domain(stage.root))}
    for source, place, index, size in _reads(state, stage):
        if not is_arithmetic(index) or not (length := as_int(size)):
            continue
        form = linear(index)
        terms = {p: k for p, k in form.terms.items() if isinstance(p, Position) and k > 0 and extents[p]}
        own = [position for position in terms if position.axis < len(stage.visible)]
        if len(own) == 1 and len(terms) == len(form.terms):
            slack = length - 1 - form.constant - sum(k * (extents[p] - 1) for p, k in terms.items())
            widths, stride = tuple(extents[p] for p in terms if p not in own), terms[own[0]]
            if -HALO <= slack < HALO + stride and max(widths, default=0) <= 2 * HALO:
                yield Window(own[0].axis, source, place, stride, slack % stride, widths)


def _require_same_reads(old: State, new: State, stage: TensorId) -> None:
    """A formula with sizes of its own is resized only if each read still ends as near the edge as it did."""
    constants = find(Const, *(index for _, _, index, _ in _reads(old, old[stage])))
    has_sizes = any(abs(number.value) > HALO for number in constants)
    before, after = (list(_reaches(state, state[stage])) for state in (old, new))
    is_different = has_sizes and (before != after or "beyond" in after)
    if is_different or after.count("beyond") > before.count("beyond"):
        message = "A formula has constant indices that are valid only at the original sizes."
        raise refusal(Kind.CANNOT_SHRINK, message)


def _reaches(state: State, stage: Tensor) -> Iterator[str]:
    assert stage.op
    box = Box({Position(place): axis.extent for place, axis in enumerate(stage.domain(stage.root))})
    tests = find(Call, *stage.op.expressions)  # among them, those that guard the padding of a block
    for _, _, index, size in _reads(state, stage):
        position = Position(index.axis) if isinstance(index, Mapped) else index
        if box.is_within(position, size):
            yield "short of the edge" if box.is_within(position, size - 1) else "to the edge"
        else:
            yield "into padding" if (index < size) in tests else "beyond"
