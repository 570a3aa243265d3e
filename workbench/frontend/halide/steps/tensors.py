"""An algorithm as steps: its inputs, a tensor for each stage with its box moved to 0, and its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from workbench.arith.expr import ZERO, Expr, call, find, rewrite, substitute
from workbench.arith.interval import at_most
from workbench.arith.printer import format_extent
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal
from workbench.frontend.halide.defining import within_limits
from workbench.frontend.halide.language import (
    Access,
    Definition,
    Func,
    Image,
    Origin,
    Pipeline,
    Promise,
    Range,
    Reduction,
    RVar,
    Store,
    Undefined,
    components,
    together,
)
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import rank_of, type_of
from workbench.frontend.halide.steps import defaults
from workbench.frontend.halide.steps.bounds import Box, Names, blaming, tidy, with_symbols
from workbench.frontend.halide.steps.stages import needed
from workbench.ids import TensorId
from workbench.ir.op import OutOfBoundsMode, Position, Reduce, ReduceIndex
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import Step
from workbench.ops.compute import element
from workbench.schedule.primitives.define import AddInput, AddOutput, AddScalar, Define, SetSizes


class Emission:
    """A stage with no bounds gets no tensor: its formula is written out wherever it is read.

    `tensors` has one tensor for each value of a tuple that is read, by its number.
    """

    def __init__(self, m: Model, pipeline: Pipeline) -> None:
        self.m, self.pipeline, self.names = m, pipeline, Names()
        self.tensors: dict[Definition | Image, dict[int, TensorId]] = {}
        self.stages = needed(m, pipeline.outputs)
        self._unbounded: dict[Definition, Expr] = {}
        self._numbers = count()
        funcs = [*pipeline.outputs, *(stage.func for stage in self.stages)]
        for thing in [*(pipeline.inputs or ()), *sorted(funcs, key=lambda func: not func.is_named)]:
            self.names.of(thing, thing.name)  # these have the first choice
        used = {*(each.source for each in find(Access, *self.stages.values())), *(pipeline.inputs or ())}
        self.images = [x for x in m.inputs if isinstance(x, Image) and x in used]
        self.first_guess, self.bounds = defaults.settled(m, pipeline, self.names, self.stages, self.images)
        self.sizes = self.bounds.sizes

    def take(self, step: Step, origin: Origin) -> tuple[TensorId, ...]:
        self.m.recording.line = origin.line
        with blaming(origin):
            return self.m.recording.take(step)

    def _names(self, stage: Definition, is_last: bool) -> list[str]:
        """The values of a tuple are `f_0`, `f_1` and so on."""
        name, count = self.names.of(stage.func, stage.func.name), len(components(stage.formula))
        name = name if is_last else self.names.of(stage, f"{name}_s{stage.index}")
        return [self.names.of((stage, at), f"{name}_{at}") for at in range(count)] if count > 1 else [name]

    def define(self) -> None:
        self._declare_inputs()
        results = {func: func.definitions[-1] for func in self.pipeline.outputs}
        for stage in list(self.stages):
            with blaming(stage.origin):
                is_result = results.get(stage.func) is stage
                wanted = self.bounds.needed[stage] if is_result else self.bounds.boxes[stage]
                is_whole = wanted == self.bounds.boxes[stage]
                self._define(stage, is_whole and stage is stage.func.definitions[-1])
                if not is_whole:
                    results[stage.func] = self._cropped(stage, wanted, is_last=True)
        for func in self.pipeline.outputs:
            for tensor in self.tensors[results[func]].values():
                self.take(AddOutput(tensor), self.pipeline.origin or results[func].origin)

    def _cropped(self, stage: Definition, box: Box, is_last: bool = False) -> Definition:
        """A stage that copies the part that is wanted, where an update's buffer has grown beyond that."""
        func, index = stage.func, self.sizes.widener.index
        args, names = tuple(map(index, func.args)), [var.name for var in func.args]
        values = enumerate(components(stage.formula))
        formula = together([Access(args, value.dtype, stage, component=at) for at, value in values])
        part = Definition(func, stage.index, stage.origin, formula, [*names], names)
        self.stages[part] = self.bounds.formulas[part] = formula
        self.bounds.boxes[part] = box
        self._define(part, is_last)
        return part

    def _declare_inputs(self) -> None:
        shapes = {image: self._region(image) for image in self.images}
        for directive in self.m.directives:  # a Param may be no more than a factor
            if directive.stage in self.stages:
                self.sizes.widener.index(directive.factor)
        used = [x for x in self.m.inputs if x in shapes or x in self.sizes.symbols.values()]
        inputs = list(dict.fromkeys([*(self.pipeline.inputs or ()), *used]))
        for given in inputs:
            name = self.names.of(given, given.name)
            if isinstance(given, Image):
                shape = tuple(with_symbols(extent) for _, extent in reversed(shapes[given]))
                [tensor] = self.take(AddInput(name, shape, type_of(self.m, given)), given.origin)
                self.tensors[given] = {0: tensor}
                self._name_axes(tensor, shapes[given], [""] * len(shape))
            elif not given.is_size and given not in self.pipeline.fixed:
                self.sizes.symbols[name] = given
                self.take(AddScalar(name, given.dtype), given.origin)
        if examples := defaults.examples(self.first_guess, self.bounds):
            self.m.recording.take(SetSizes(tuple(examples.items())))

    def _region(self, source: Definition | Image) -> list[Range]:
        if isinstance(source, Image):
            with blaming(source.origin):
                return [self.sizes.along(source, at) for at in range(rank_of(self.m, source))]
        ends = [(low or ZERO, high or ZERO) for low, high in self.bounds.boxes[source]]
        return [Range(low, _natural(simplify(high - low + 1))) for low, high in ends]

    def _define(self, stage: Definition, is_last: bool) -> None:
        formula = within_limits(rewrite(self.bounds.formulas[stage], self._written_out))
        if not self.bounds.is_bounded(stage):
            if any(isinstance(each.formula, Store) for each in stage.func.definitions):
                message = (
                    f"The region of {stage.func.name} that its consumers read is unbounded, "
                    "but its update needs a buffer."
                )
                raise refusal(
                    Kind.OUT_OF_SCOPE,
                    f"{message} Clamp the coordinates at which it is read, or call bound() on it.",
                )
            self._unbounded[stage] = formula
            return
        region, rank, names = self._region(stage), len(stage.func.args), self._names(stage, is_last)
        places = {
            self.sizes.widener.index(var): simplify(Position(rank - 1 - at) + first)
            for at, (var, (first, _)) in enumerate(zip(stage.func.args, region, strict=True))
        }
        if isinstance(formula, Store):
            step = self._update(formula, self.bounds.boxes[stage], places)
            made = dict(enumerate(self.take(replace(step, names=tuple(names)), stage.origin)))
        else:
            shape, made = tuple(with_symbols(extent) for _, extent in reversed(region)), {}
            for at, value in enumerate(components(formula)):
                if not isinstance(value, Undefined):
                    step = Define("compute", (shape, self._finished(value, places)), names=(names[at],))
                    [made[at]] = self.take(step, stage.origin)
        self.tensors[stage] = made
        for tensor in made.values():
            self._name_axes(tensor, region, [self.m.label(var.name) for var in stage.func.args])

    def _finished(self, value: Expr, places: Mapping[Expr, Expr]) -> Expr:
        return with_symbols(rewrite(rewrite(substitute(value, places), self._load), _unpromised))

    def _update(self, store: Store, box: Box, places: Mapping[Expr, Expr]) -> Define:
        earlier = start = store.start
        if self.bounds.boxes[earlier] != box:
            start = self._cropped(earlier, box)

        def relinked(part: Expr) -> Expr:
            return (
                replace(part, source=start) if isinstance(part, Access) and part.source is earlier else part
            )

        steps = self._indices(store.over)
        target, value, condition = (
            self._finished(rewrite(x, relinked), {**places, **steps}) for x in store.children
        )
        starts, place = tuple(map(TensorRef, self.tensors[start].values())), components(target)[0].children
        return Define("update", (starts, tuple(steps.values()), place, components(value), condition))

    def _name_axes(self, id_: TensorId, region: Sequence[Range], names: Sequence[str]) -> None:
        """Both lists have the innermost first. Each axis notes how far it was moved to start at 0."""
        tensor = self.m.recording.state[id_]
        axes = list(zip(reversed(tensor.visible), region, names, strict=True))
        starts = {axis: format_extent(with_symbols(first)) for axis, (first, _), _ in axes if first != ZERO}
        self.m.recording.name_loops(tensor, {x: name for x, _, name in axes if name or x in starts}, starts)

    def _written_out(self, part: Expr) -> Expr:
        if isinstance(part, Reduction):
            steps = self._indices(part.over)
            return Reduce(part.reducer, substitute(part.args[0], steps), tuple(steps.values()))
        if not isinstance(part, Access) or not isinstance(part.source, Definition):
            return part
        if part.source not in self._unbounded:
            return part
        args = map(self.sizes.widener.index, part.source.func.args)
        value = components(self._unbounded[part.source])[part.component]
        return substitute(value, dict(zip(args, part.args, strict=True)))

    def _indices(self, over: Sequence[RVar]) -> dict[Expr, ReduceIndex]:
        indices = {}
        for var in reversed(over):
            start, length = map(self.sizes.number, var.range)
            first, extent = with_symbols(start), with_symbols(_natural(length))
            name = self.m.label(var.name).replace(".", "")
            indices[self.sizes.widener.index(var)] = ReduceIndex(name, first, extent, next(self._numbers))
        return indices

    def _load(self, part: Expr) -> Expr:
        if not isinstance(part, Access):
            return part
        assert not isinstance(part.source, Func)
        region = self._region(part.source)
        pairs = zip((rewrite(index, _unpromised) for index in part.args), region, strict=True)
        indices = [tidy(index if first == ZERO else index - first) for index, (first, _) in pairs]
        load = element(self.m.recording.state[self.tensors[part.source][part.component]], indices[::-1])
        is_promised = part.policy is OutOfBoundsMode.ERROR and _is_promised(part.args, region)
        return replace(load, policy=OutOfBoundsMode.PROMISE if is_promised else part.policy, fill=part.fill)


def _natural(size: Expr) -> Expr:
    return size if at_most(ZERO, size) else simplify(call("max", size, 0))


def _unpromised(part: Expr) -> Expr:
    return part.args[0] if isinstance(part, Promise) else part


def _is_promised(indices: Sequence[Expr], region: Sequence[Range]) -> bool:
    """Only a promise that keeps inside the buffer at every size lifts the check."""
    return bool(indices) and all(
        isinstance(index, Promise)
        and at_most(first, index.args[1])
        and at_most(index.args[2] + 1, first + size)
        for index, (first, size) in zip(indices, region, strict=True)
    )
