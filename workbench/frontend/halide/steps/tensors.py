"""An algorithm as steps: its inputs, a tensor for each stage with its box moved to 0, and its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from workbench.arith.expr import ZERO, Expr, call, find, rewrite, substitute
from workbench.arith.interval import at_most
from workbench.arith.printer import format_extent
from workbench.arith.simplify import simplify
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
)
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import rank_of, type_of
from workbench.frontend.halide.steps import defaults
from workbench.frontend.halide.steps.bounds import Names, blaming, tidy, with_symbols
from workbench.frontend.halide.steps.stages import needed
from workbench.ids import TensorId
from workbench.ir.op import OutOfBoundsMode, Position, Reduce, ReduceIndex
from workbench.ir.step import Step
from workbench.ops.compute import element
from workbench.schedule.primitives.define import AddInput, AddOutput, AddScalar, Define, SetSizes


class Emission:
    """A stage with no bounds gets no tensor: its formula is written out wherever it is read."""

    def __init__(self, m: Model, pipeline: Pipeline) -> None:
        self.m, self.pipeline, self.names = m, pipeline, Names()
        self.tensors: dict[Definition | Image, TensorId] = {}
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

    def name_of(self, stage: Definition) -> str:
        name = self.names.of(stage.func, stage.func.name)
        return name if stage is stage.func.definitions[-1] else self.names.of(stage, f"{name}_s{stage.index}")

    def define(self) -> None:
        self._declare_inputs()
        for stage in self.stages:
            with blaming(stage.origin):
                self._define(stage)
        for func in self.pipeline.outputs:
            last = func.definitions[-1]
            self.take(AddOutput(self.tensors[last]), self.pipeline.origin or last.origin)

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
                [self.tensors[given]] = self.take(AddInput(name, shape, type_of(self.m, given)), given.origin)
                self._name_axes(self.tensors[given], shapes[given], [""] * len(shape))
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

    def _define(self, stage: Definition) -> None:
        formula = within_limits(rewrite(self.bounds.formulas[stage], self._written_out))
        if not self.bounds.is_bounded(stage):
            self._unbounded[stage] = formula
            return
        region, rank = self._region(stage), len(stage.func.args)
        places = {
            self.sizes.widener.index(var): simplify(Position(rank - 1 - at) + first)
            for at, (var, (first, _)) in enumerate(zip(stage.func.args, region, strict=True))
        }
        value = with_symbols(rewrite(rewrite(substitute(formula, places), self._load), _unpromised))
        shape = tuple(with_symbols(extent) for _, extent in reversed(region))
        step = Define("compute", (shape, value), names=(self.name_of(stage),))
        [self.tensors[stage]] = self.take(step, stage.origin)
        self._name_axes(self.tensors[stage], region, [self.m.label(var.name) for var in stage.func.args])

    def _name_axes(self, id_: TensorId, region: Sequence[Range], names: Sequence[str]) -> None:
        """Both lists have the innermost first. Each axis notes how far it was moved to start at 0."""
        tensor = self.m.recording.state[id_]
        axes = list(zip(reversed(tensor.visible), region, names, strict=True))
        starts = {axis: format_extent(with_symbols(first)) for axis, (first, _), _ in axes if first != ZERO}
        self.m.recording.name_loops(tensor, {x: name for x, _, name in axes if name or x in starts}, starts)

    def _written_out(self, part: Expr) -> Expr:
        if isinstance(part, Reduction):
            return self._reduce(part)
        if not isinstance(part, Access) or not isinstance(part.source, Definition):
            return part
        if part.source not in self._unbounded:
            return part
        args = map(self.sizes.widener.index, part.source.func.args)
        return substitute(self._unbounded[part.source], dict(zip(args, part.args, strict=True)))

    def _reduce(self, reduction: Reduction) -> Expr:
        indices = {}
        for var in reversed(reduction.over):
            start, length = map(self.sizes.number, var.range)
            first, extent = with_symbols(start), with_symbols(_natural(length))
            name = self.m.label(var.name).replace(".", "")
            indices[self.sizes.widener.index(var)] = ReduceIndex(name, first, extent, next(self._numbers))
        return Reduce(reduction.reducer, substitute(reduction.term, indices), tuple(indices.values()))

    def _load(self, part: Expr) -> Expr:
        if not isinstance(part, Access):
            return part
        assert not isinstance(part.source, Func)
        region = self._region(part.source)
        pairs = zip((rewrite(index, _unpromised) for index in part.args), region, strict=True)
        indices = [tidy(index if first == ZERO else index - first) for index, (first, _) in pairs]
        load = element(self.m.recording.state[self.tensors[part.source]], indices[::-1])
        is_promised = part.policy is OutOfBoundsMode.ERROR and _is_promised(part.args, region)
        return replace(load, policy=OutOfBoundsMode.PROMISE if is_promised else part.policy, fill=part.fill)


def _natural(size: Expr) -> Expr:
    return size if at_most(ZERO, size) else simplify(call("max", size, 0))


def _unpromised(part: Expr) -> Expr:
    return part.value if isinstance(part, Promise) else part


def _is_promised(indices: Sequence[Expr], region: Sequence[Range]) -> bool:
    """Only a promise that keeps inside the buffer at every size lifts the check."""
    return bool(indices) and all(
        isinstance(index, Promise) and at_most(first, index.low) and at_most(index.high + 1, first + extent)
        for index, (first, extent) in zip(indices, region, strict=True)
    )
