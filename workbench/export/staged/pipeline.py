"""The algorithm of a fusion as stages: formulas over named indices, at the sizes of one call."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from workbench.analysis.dataflow import reachable
from workbench.analysis.sizes import size_symbols
from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import (
    ZERO,
    Const,
    Expr,
    Number,
    Symbol,
    Var,
    all_of,
    call,
    cast,
    const,
    find,
    rewrite,
    substitute,
)
from workbench.arith.printer import format_extent
from workbench.arith.simplify import bounds, simplify
from workbench.export.staged.origins import Origins
from workbench.ids import AxisId, TensorId, unused_name
from workbench.ir.op import BoundsCheck, Load, Mapped, Op, Position, Reduced, Reducer, Update
from workbench.ir.tensor import Tensor

# The script's own variables, and the name of TVM's outermost block.
_RESERVED = "hl np te tirx tvm sch pipeline arguments run float print product target rng root"
_LOOP_NAME = re.compile(r"[ir]\d+(_|$)")


class Names:
    """Python variables. Each is an ASCII identifier, whatever the fusion calls the thing."""

    def __init__(self) -> None:
        self._taken = {*keyword.kwlist, *_RESERVED.split()}

    def new(self, wanted: str) -> str:
        stem = re.sub(r"\W", "_", wanted[:60], flags=re.ASCII)
        is_unfit = not stem[:1].isalpha() or _LOOP_NAME.match(stem)
        self._taken.add(name := unused_name(f"t_{stem}" if is_unfit else stem, self._taken))
        return name


@dataclass(frozen=True, slots=True)
class Array:
    """What a load reads. `shape` has 1 along a broadcast, and `seen` has the size that it is expanded to."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    seen: tuple[int, ...]
    is_input: bool = False
    component: int | None = None  # its place among the results of an update that has several

    def may_be_outside(self, indices: Sequence[Expr]) -> list[int]:
        """The axes along which a read cannot be proved to be in bounds."""
        ends = zip(map(bounds, indices), self.seen, strict=True)
        return [axis for axis, ((least, most), size) in enumerate(ends) if least < 0 or most >= size]

    def is_inside(self, indices: Sequence[Expr]) -> Expr:
        doubted = [(indices[axis], self.seen[axis]) for axis in self.may_be_outside(indices)]
        return all_of(test for index, size in doubted for test in (index >= 0, index < size))

    def stored(self, indices: Sequence[Expr]) -> list[Expr]:
        """The indices of the cell that holds an element, which are 0 along an expanded axis."""
        return [x if n == seen else ZERO for x, n, seen in zip(indices, self.shape, self.seen, strict=True)]


@dataclass(frozen=True, eq=False)
class Stage:
    """`values` at each point of `indices`, reduced over `reduced`, or else changed by `update` at each.

    `tensor` has the stage's loops. A stage without one is the epilogue or the copy of `placed_as`.
    """

    name: str
    results: tuple[TensorId, ...]
    indices: tuple[Var, ...]
    values: tuple[Expr, ...]
    step: int  # that defined it
    placed_as: Tensor | None
    tensor: Tensor | None = None
    reduced: tuple[Var, ...] = ()
    reducer: Reducer | None = None
    start: Expr | None = None  # of a reduction, in place of the identity
    update: Update | None = None
    inlined_by: int | None = None  # the step

    @property
    def before_loops(self) -> tuple[Expr, ...]:
        """The formulas that are evaluated in a loop nest of their own, before the scheduled one."""
        return self.values if self.update else tuple(filter(None, [self.start]))


class Pipeline:
    """`stages` has producers first. With `has_updates`, the compiler can store into a stage again.

    Such a compiler starts a reduction from any value. The other kind is asked to inline reductions itself.
    """

    def __init__(self, origins: Origins, sizes: Mapping[str, Number], has_updates: bool) -> None:
        self.origins, self.state, self.sizes = origins, origins.state, sizes
        self.names, self.notes = Names(), list[str]()
        if self.state.aliases:
            step = origins.of_state(lambda taken: taken.before.aliases != taken.after.aliases)
            raise origins.lacking(step, "an output cannot overwrite an input")
        if conditions := ", ".join(map(format_extent, self.state.size_conditions)):
            self.notes.append(f"The script does not check the conditions of require_sizes: {conditions}.")
        self.fixed = size_symbols(self.state)
        self.arrays: dict[TensorId, Array] = {}
        self.stages: list[Stage] = []
        self._has_updates, self._spare_ids = has_updates, map(TensorId, count(self.state.next_tensor))
        self._written = origins.before_inlining(with_reductions=not has_updates)
        self.scalars = {x: self.names.new(x.name) for x in self.state.inputs if isinstance(x, Symbol)}
        for tensor in self.state.input_tensors:
            self._declare(tensor, tensor.id, self.names.new(tensor.name), is_input=True)
        for tensor in self._producers_first():
            self._define(tensor)
        self.outputs = list(self._outputs())
        merged = [gone.name for id_, gone in self.state.substituted.items() if id_ not in self.arrays]
        if merged:
            self.notes.append(
                f"These tensors are inlined into their consumers' formulas: {', '.join(merged)}."
            )

    def size(self, extent: Expr) -> int:
        value = evaluate(extent, self.sizes)
        assert value is not None, "the sizes of a call are checked before it is written"
        return value

    def sized(self, part: Expr) -> Expr:
        """A symbolic size as its number. Any other part of a formula stays as it is."""
        is_size = isinstance(part, Symbol) and part.name in self.fixed
        return const(self.size(part), part.dtype) if is_size else part

    def _producers_first(self) -> Iterator[Tensor]:
        def tensor(id_: TensorId) -> Tensor:
            return self._written.get(id_) or self.state[id_]

        pending = sorted(reachable(self.state.outputs, lambda id_: tensor(id_).producers), reverse=True)
        while pending:
            if waiting := [id_ for id_ in tensor(pending[-1]).producers if id_ not in self.arrays]:
                pending += reversed(waiting)
            elif (id_ := pending.pop()) not in self.arrays:
                yield tensor(id_)

    def _declare(self, like: Tensor, id_: TensorId, name: str, is_input: bool = False) -> Array:
        axes = like.domain(like.visible)
        shape = tuple(1 if axis.is_broadcast else self.size(axis.extent) for axis in axes)
        if 0 in shape:
            raise self.origins.lacking(self.origins.of(like.id), f"{like.name} has no elements")
        self.arrays[id_] = Array(name, like.dtype, shape, tuple(map(self.size, like.shape)), is_input)
        return self.arrays[id_]

    def _define(self, tensor: Tensor) -> None:
        """`tensor` has the formula to write. The state has the same tensor with its present schedule."""
        assert tensor.op
        op, step = tensor.op, self.origins.of(tensor.id)
        if op.reducer is Reducer.WELFORD or (op.ordered and not (op.update and self._has_updates)):
            raise self.origins.lacking(step, f"it has no stage that can compute `{op.name}`")
        present = None if tensor.id in self.state.gone else self.state[tensor.id]
        name, variables = self.names.new((present or tensor).name), loop_variables(tensor, self)
        for place, id_ in enumerate(op.outputs):
            array = self._declare(tensor if id_ == tensor.id else self.state[id_], id_, name)
            self.arrays[id_] = replace(array, component=place if tensor.siblings else None)
        op = self._over(variables, tensor, _in_plain_types(op))
        indices = tuple(variables[axis] for axis in tensor.visible)
        reduced = tuple(index for index in variables.values() if index not in indices)
        stage = Stage(name, op.outputs, indices, op.values, step, present, present, reduced, op.reducer)
        if present is None:
            inlining = self.origins.of_state(lambda taken: tensor.id in taken.before)
            stage = replace(stage, inlined_by=inlining)
        if op.epilogue is None:
            self.stages.append(replace(stage, update=op.update))
        elif self._has_updates and (start := _start_of(op)):
            self.stages.append(replace(stage, start=start))
        else:
            self._define_in_two(stage, op.epilogue)

    def _define_in_two(self, stage: Stage, epilogue: Expr) -> None:
        """Neither compiler has an epilogue, so the reduction takes the loops and a second stage follows."""
        id_, name, dtype = (
            next(self._spare_ids),
            self.names.new(f"{stage.name}_{stage.reducer}"),
            stage.values[0].dtype,
        )
        self.arrays[id_] = replace(self.arrays[stage.results[0]], name=name, dtype=dtype)
        value = substitute(epilogue, {Reduced(dtype): Load(id_, stage.indices, dtype)})
        self.stages.append(replace(stage, name=name, results=(id_,)))
        self.stages.append(replace(stage, values=(value,), tensor=None, reduced=(), reducer=None))
        self.notes.append(
            f"{stage.name} is written as two stages: the reduction {name}, which has the schedule, "
            "and an unscheduled epilogue."
        )

    def _over(self, variables: Mapping[AxisId, Var], tensor: Tensor, op: Op) -> Op:
        """The op with a variable for each logical axis, in place of positions along the root axes."""
        at = tensor.root_indices(variables)

        def rule(part: Expr) -> Expr:
            if isinstance(part, Position | Mapped):
                index = rewrite(at[tensor.root[part.axis]], self.sized)
                return index if isinstance(index, Var) else simplify(index)
            if isinstance(part, BoundsCheck):
                return call("where", part.is_inside, part.value, part.fill) if part.fill else part.value
            return self.sized(part)

        def broadcast_loads(part: Expr) -> Expr:
            if not isinstance(part, Load):
                return part
            pairs = zip(part.indices, self.arrays[part.tensor].shape, strict=True)
            return part.with_children(
                tuple(ZERO if n == 1 and isinstance(x, Mapped) else x for x, n in pairs)
            )

        op = op.rewritten(broadcast_loads).rewritten(rule)
        exists = simplify(rewrite(all_of(tensor.overrun_predicates(at).values()), self.sized))
        if op.reducer and not isinstance(exists, Const):  # an rfactor, whose split overruns
            [identity] = op.reducer.identity([op.values[0].dtype])
            return replace(op, values=(call("where", exists, op.values[0], identity),))
        return op

    def _outputs(self) -> Iterator[TensorId]:
        """An output must be a stage of its own, so an input, a repeat or one of several results is copied."""
        for place, id_ in enumerate(self.state.outputs):
            array = self.arrays[id_]
            if array.is_input or array.component is not None or id_ in self.state.outputs[:place]:
                copy, name = next(self._spare_ids), self.names.new(f"{self.state[id_].name}_out")
                indices = tuple(Var(f"i{axis}", size) for axis, size in enumerate(array.shape))
                self.arrays[copy] = replace(array, name=name, is_input=False, component=None)
                load = Load(id_, indices, array.dtype)
                self.stages.append(Stage(name, (copy,), indices, (load,), self.origins.of(id_), None))
                yield copy
            else:
                yield id_


def loop_variables(tensor: Tensor, pipeline: Pipeline) -> dict[AxisId, Var]:
    """`i0`, `i1` and so on for the axes of the array, and then `r0` and so on for the reductions."""
    reductions = [axis for axis in tensor.logical if axis not in tensor.visible]
    return {
        axis.id: Var(f"{letter}{place}", 1 if axis.is_broadcast else pipeline.size(axis.extent))
        for letter, axes in (("i", tensor.visible), ("r", reductions))
        for place, axis in enumerate(tensor.domain(axes))
    }


def _in_plain_types(op: Op) -> Op:
    """Bools are reduced as integers, and 16-bit floats in float32."""
    dtype = op.values[0].dtype
    if op.reducer is None or not (dtype is DType.BOOL or dtype.is_narrow_float):
        return op
    wide, reducer = DType.FLOAT32, op.reducer
    total = cast(Reduced(wide), dtype)
    if dtype is DType.BOOL:
        wide, reducer = DType.INT32, Reducer.MAX if reducer in (Reducer.SUM, Reducer.MAX) else Reducer.MIN
        total = Reduced(wide) > 0
    epilogue = substitute(op.epilogue, {Reduced(dtype): total}) if op.epilogue else total
    return replace(op, values=(cast(op.values[0], wide),), reducer=reducer, epilogue=epilogue)


def _start_of(op: Op) -> Expr | None:
    """`bias[i]`, if the epilogue of a sum is `bias[i] + total`. The sum can then start from that."""
    if op.reducer is None or op.epilogue is None:
        return None
    total = Reduced(op.values[0].dtype)
    for other in op.epilogue.children:
        joined = (call(op.reducer.primitive, *pair) for pair in ((other, total), (total, other)))
        if not find(Reduced, other) and op.epilogue in joined:
            return other
    return None
