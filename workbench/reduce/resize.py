"""Replays a history with other sizes, keeping its reshapes, slices and pads in proportion."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

from workbench.analysis.sizes import check_sizes, example_sizes, size_symbols
from workbench.analysis.union_find import UnionFind
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Const, Expr, Symbol, as_expr, as_int, find
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import AxisId
from workbench.ir.history import History
from workbench.ir.op import Mapped, ReduceIndex, TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Step, Transition
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Split
from workbench.reduce.formulas import (
    HALO,
    Blocks,
    blocked_axes,
    require_same_reads,
    windows,
    with_edges,
    with_extents,
)
from workbench.schedule.primitives.define import AddInput, Define, SetSizes
from workbench.schedule.replay import Replay, replay

_SHAPE_ARGUMENT = {"expand": 1, "broadcast_in_dim": 1, "full": 0, "iota": 0, "compute": 0}


def _blocks(history: History) -> dict[tuple[TensorId, int], Blocks]:
    defined = (node.state for node in history.path() if isinstance(node.step, Define))
    return dict(pair for state in defined for pair in blocked_axes(state, state[state.results[0]]))


def free_sizes(history: History) -> list[int]:
    """The numbers that can be chosen, largest first: sizes of inputs, and of ops that state a shape."""
    values = list(_symbol_sizes(history.state).values())
    derived, widths, blocks = set[int](), set[int](), _blocks(history)

    def own(shape: Any, state: State) -> list[int]:
        sizes = enumerate(shape if isinstance(shape, tuple) else (shape,))
        return _numbers(tuple(size for axis, size in sizes if (state.results[0], axis) not in blocks))

    for node in history.path():
        if isinstance(step := node.step, AddInput):
            values += own(step.shape, node.state)
        elif isinstance(step, Define) and step.operator in _SHAPE_ARGUMENT:
            stage = node.state[node.state.results[0]]
            for window in windows(node.state, stage):
                derived.update(_numbers(stage.shape[window.axis]))
                widths.update(window.widths)
            values += set(own(step.arguments[_SHAPE_ARGUMENT[step.operator]], node.state)) - derived
            formulas = (x for x in step.arguments if isinstance(x, Expr))
            values += set(_numbers(tuple(k.extent for k in find(ReduceIndex, *formulas)))) - derived
        results = (node.state[id_] for id_ in node.state.results if id_ in node.state)
        derived.update(size for tensor in results for size in own(tensor.shape, node.state))
    return sorted({value for value in values if value > 2} - widths, reverse=True)


def resized(history: History, change: Mapping[int, int]) -> History | None:
    """Each size in `change` becomes its value. None if the steps do not fit together then."""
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
        if new.take(old, self._resized(old.step, old.before, old.after, new.state)).made != old.made:
            raise refusal(Kind.CANNOT_SHRINK, "A step makes other tensors at these sizes.")
        if isinstance(old.step, Define) and old.step.operator == "compute":
            require_same_reads(old.after, new.state, old.after.results[0])
        self._learn(old.after, new.state, old.made)

    def _learn(self, old: State, new: State, made: Sequence[TensorId]) -> None:
        for id_ in filter(old.__contains__, made):
            sizes = self._sizes(TensorRef(id_), old, new)
            for place, ((was, now), axis) in enumerate(zip(sizes, old[id_].visible, strict=False)):
                if (id_, place) not in self._blocks:
                    self._seen.setdefault(was, now)
                self._settled.setdefault(self._class(axis), now)

    def _expected(self, after: State, sizes: Sequence[int]) -> list[int | None]:
        """What each size of a step's result has to become, as far as is known."""
        axes, known = after[after.results[0]].visible, {**self.change, **self._seen}
        pairs = zip(axes, sizes, strict=False)
        return [self._settled.get(self._class(axis), known.get(size)) for axis, size in pairs]

    def _resized(self, step: Step, old: State, after: State, new: State) -> Step:
        if isinstance(step, AddInput):
            return replace(step, shape=self._unblocked(_mapped(step.shape, self.change), after))
        if isinstance(step, SetSizes):
            return SetSizes(tuple((name, self.symbols.get(name, value)) for name, value in step.sizes))
        if not isinstance(step, Define) or not step.arguments:
            return step
        arguments, options = list(step.arguments), dict(step.options)
        sizes = self._sizes(arguments[0], old, new) if isinstance(arguments[0], TensorRef) else []
        match step.operator, arguments[1:]:
            case "reshape", [shape, *stated]:
                arguments[1] = self._reshaped(shape, sizes, after)
                original = tuple(now for _, now in sizes)
                arguments[2:] = [original for given in stated if given is not None]
                options.update({"original": original} if options.get("original") else {})
            case "slice", [*ends]:
                arguments[1:] = [
                    tuple(_moved(x, *s) for x, s in zip(end, sizes, strict=False)) for end in ends
                ]
            case "pad", [widths, *_]:
                arguments[1] = tuple(_scaled(w, *sizes[-1 - k // 2]) for k, w in enumerate(widths))
            case "select", [axis, index]:
                arguments[2] = _moved(index, *sizes[_numbers(axis)[0]])
            case operator, _ if operator in _SHAPE_ARGUMENT:
                at = _SHAPE_ARGUMENT[operator]
                shape = arguments[at] if isinstance(arguments[at], tuple) else (arguments[at],)
                numbers = [(_numbers(size) or [0])[0] for size in shape]
                triples = zip(shape, numbers, self._expected(after, numbers), strict=True)
                shape = tuple(_as(size, now) if now and was > 1 else size for size, was, now in triples)
                arguments[at] = shape if isinstance(arguments[at], tuple) else shape[0]
        if step.operator == "compute":
            arguments[0] = self._swept(self._unblocked(arguments[0], after), after, new)
            arguments[1] = self._formula(as_expr(arguments[1]), after[after.results[0]])
        return replace(step, arguments=tuple(arguments), options=tuple(options.items()))

    def _swept(self, shape: Sequence[Any], after: State, new: State) -> tuple[Any, ...]:
        """The new shape, but an axis that sweeps a producer's has as many steps as now fit in all of them."""
        stage, lengths = after[after.results[0]], dict[int, list[int]]()
        for window in windows(after, stage):
            was, now = self._sizes(TensorRef(window.source), after, new)[window.source_axis]
            length = window.length(as_int(stage.shape[window.axis]) or 0, now - was)
            lengths.setdefault(window.axis, []).append(length)
        return tuple(_as(size, min(lengths[k])) if k in lengths else size for k, size in enumerate(shape))

    def _unblocked(self, new: Sequence[Any], after: State) -> tuple[Any, ...]:
        """The new shape, but a block keeps its size, and a count of blocks follows what they cover."""
        found = (self._blocks.get((after.results[0], axis)) for axis in range(len(new)))
        return tuple(
            _as(x, blocks.length(self.change)) if blocks else x for x, blocks in zip(new, found, strict=True)
        )

    def _formula(self, formula: Expr, stage: Tensor) -> Expr:
        change = {**self.change, **self._seen}
        for axis in stage.domain(stage.root[len(stage.visible) :]):
            if (was := as_int(axis.extent)) and self._class(axis.id) in self._settled:
                change[was] = self._settled[self._class(axis.id)]
        return with_extents(with_edges(formula, change), lambda extent: _mapped(extent, change))

    def _sizes(self, tensor: TensorRef, old: State, new: State) -> list[tuple[int, int]]:
        pairs = zip(old[tensor.id].shape, new[tensor.id].shape, strict=False)
        return [(evaluate(was, self._old) or 0, evaluate(now, self._new) or 0) for was, now in pairs]

    def _reshaped(
        self, shape: Sequence[Any], sizes: Sequence[tuple[int, int]], after: State
    ) -> tuple[Any, ...]:
        target = [(evaluate(x, self._old) or 0) if isinstance(x, Expr) else x for x in shape]
        if not all(isinstance(size, int) and size for size in target):
            return tuple(shape)
        rest = math.prod(was for was, _ in sizes) // abs(math.prod(target))
        target = [rest if size == -1 else size for size in target]
        expected, fitted = self._expected(after, target), list[int]()
        for before, group in _groups(sizes, target):
            fitted += _fitted(group, math.prod(now for _, now in before), expected[len(fitted) :])
        return tuple(_as(x, size) if _numbers(x) > [0] else x for x, size in zip(shape, fitted, strict=True))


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
                raise refusal(Kind.CANNOT_SHRINK, "A reshape does not fit its operand.")
        yield before, after


def _fitted(sizes: Sequence[int], total: int, expected: Sequence[int | None]) -> list[int]:
    """Sizes change as their like did elsewhere, and one takes up the rest: by choice a large new one."""
    options = [dict.fromkeys([expected[k] or size, size]) for k, size in enumerate(sizes)]
    for chosen in islice(product(*options), 64):
        for free in sorted(range(len(sizes)), key=lambda k: (expected[k] is not None, -sizes[k])):
            value, remainder = divmod(total * chosen[free], math.prod(chosen))
            if not remainder and min(sizes[free], 2) <= value <= sizes[free]:
                return [*chosen[:free], value, *chosen[free + 1 :]]
    raise refusal(Kind.CANNOT_SHRINK, "No smaller shape fits a reshape.")


def _moved(bound: Any, was: int, now: int) -> Any:
    if not (numbers := _numbers(bound)) or was == now:
        return bound
    place = abs(numbers[0])
    border = min(HALO, (was - 1) // 4) if place * now % max(was, 1) == 0 else HALO
    moved = place if place <= border else now + place - was if place >= was - border else place * now // was
    return _as(bound, max(moved, 0) * (-1 if numbers[0] < 0 else 1))


def _scaled(width: Any, was: int, now: int) -> Any:
    numbers = _numbers(width)
    return _as(width, numbers[0] * now // was) if numbers and was and abs(numbers[0]) > HALO else width


def _mapped(value: Any, change: Mapping[int, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_mapped(item, change) for item in value)
    return next((_as(value, change[size]) for size in _numbers(value) if size in change), value)


def _numbers(value: Any) -> list[int]:
    if isinstance(value, tuple):
        return [number for item in value for number in _numbers(item)]
    number = as_int(value) if isinstance(value, Expr) else value
    return [number] if isinstance(number, int) else []


def _as(like: Any, number: int) -> Any:
    return Const(number) if isinstance(like, Expr) else number


def splits(state: State) -> Iterator[tuple[Expr, Expr]]:
    """The extent and the factor of each split that schedules."""
    for tensor in state:
        for transform in tensor.history(tensor.loop, since=tensor.logical) + (
            tensor.history(tensor.logical) if tensor.op and tensor.op.reducer else ()
        ):
            if isinstance(transform, Split):
                yield tensor.axes[transform.source].extent, transform.factor


def _symbol_sizes(state: State) -> dict[str, int]:
    factors = {symbol.name for symbol in find(Symbol, *(factor for _, factor in splits(state)))}
    sizes = example_sizes(state)
    return {name: int(sizes[name]) for name in size_symbols(state) if name not in factors}
