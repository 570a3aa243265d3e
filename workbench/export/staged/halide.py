"""A pipeline as Python for Halide. A Func's first Var is the last axis of our array."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import (
    TRUE,
    ZERO,
    Call,
    Const,
    Expr,
    Number,
    Symbol,
    as_int,
    call,
    find,
    walk,
)
from workbench.export.staged.formulas import (
    COMPARED,
    SUM,
    UNARY,
    Code,
    Formulas,
    has_narrow_operands,
    is_within,
    number,
)
from workbench.export.staged.loops import Directive, Fuse, Mark, Reorder, Split, has_own_layout
from workbench.export.staged.pipeline import Stage
from workbench.export.staged.writer import Line, Writer
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Current, Load, OutOfBoundsMode, Reducer
from workbench.ir.step import Transition
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Tail

_SAME_NAME = "exp log sqrt erf floor ceil trunc round pow atan2 min max abs sin cos tan asin acos atan"
_SAME_NAME += " sinh cosh tanh asinh acosh atanh"
_MEMORIES = {Memory.LOCAL: "Stack", Memory.SHARED: "GPUShared", Memory.GLOBAL: "Heap"}
_CHECKED = (OutOfBoundsMode.ERROR, OutOfBoundsMode.PROMISE)
_CLAMPED = (
    "Halide must infer bounds for every load, so indices that depend on data, or that a select guards, "
    "are clamped."
)


class HalideFormulas(Formulas):
    INFIX = {**Formulas.INFIX, "eq": ("==", COMPARED), "ne": ("!=", COMPARED)}  # noqa: RUF012
    FUNCTIONS = {"where": "hl.select", **{name: f"hl.{name}" for name in _SAME_NAME.split()}}  # noqa: RUF012

    def __init__(self, writer: HalideWriter, stage: Stage, variables: Mapping[str, str]) -> None:
        super().__init__(writer.pipeline, stage.step, variables)
        self._writer, self._stage = writer, stage
        self.is_masked = False  # an RDom's predicate lets only the reads that are in bounds happen

    def constant(self, value: Const) -> Code:
        if value.dtype is DType.BOOL:
            return self.cast(Code(str(int(value.value))), DType.BOOL)
        if value.dtype is DType.INT32:
            return Code(number(value), UNARY)
        if value.dtype.is_narrow_float:
            return self.cast(self.constant(Const(value.value, DType.FLOAT32)), value.dtype)
        return self.cast(Code(number(value)), value.dtype)

    def literal(self, value: Const) -> str | None:
        """Halide takes a Python float as a float32, and warns if that rounds it."""
        if not value.dtype.is_float:
            return number(value) if value.dtype.is_integer and abs(value.value) < 1 << 31 else None
        is_exact = abs(value.value) < 1 << 31 and float(np.float32(value.value)) == value.value
        return repr(value.value) if is_exact and number(value) == repr(value.value) else None

    def cast(self, value: Code, dtype: DType) -> Code:
        if dtype is DType.BOOL or dtype.is_narrow_float:
            return Code(f"hl.cast({self._writer.type_of(dtype, self.step)}, {value.text})")
        return Code(f"hl.{dtype[0]}{8 * dtype.itemsize}({value.text})")

    def expanded(self, expr: Call) -> Expr | None:
        a = expr.args[0]
        match expr.function:
            case "exp2":
                return call("pow", 2, a)
            case "log2" | "log10":
                return call("log", a) * (1 / math.log(int(expr.function[3:])))
            case "erf" if expr.dtype is DType.FLOAT64:
                raise self.lacking("its erf supports only float32")
        return super().expanded(expr)

    def special(self, expr: Call, operands: list[Code]) -> Code | None:
        a, b, is_integer = operands[0].text, operands[-1].text, expr.dtype.is_integer
        may_be_negative = is_integer and not is_within(expr.args[-1], 0, DType.INT64.limits[1])
        match expr.function:
            case "not":
                return Code(f"~{operands[0].within(UNARY + 1)}", UNARY)
            case "abs" if is_integer:  # Halide's is unsigned
                return self.cast(Code(f"hl.abs({a})"), expr.dtype)
            case "div" | "fmod" if is_integer:
                return Code(f"hl.{'div' if expr.function == 'div' else 'mod'}_round_to_zero({a}, {b})")
            case "floordiv" | "mod" if may_be_negative and not expr.dtype.is_unsigned:
                a, b = (operand.within(UNARY + 1) for operand in operands)
                if as_int(expr.args[1]) is not None:  # Halide's remainder is never negative
                    return Code(f"(-{a} // -{b})" if expr.function == "floordiv" else f"(-(-{a} % -{b}))")
                if expr.function == "floordiv":
                    return Code(f"hl.select({b} < 0, -{a} // -{b}, {a} // {b})")
                return Code(f"hl.select({b} < 0, -(-{a} % -{b}), {a} % {b})")
        return None

    def load(self, load: Load | Current, is_guarded: bool) -> Code:
        """Halide evaluates both sides of a select, and must be able to bound each index."""
        id_ = load.tensor if isinstance(load, Load) else self._stage.results[load.output]
        array = self.pipeline.arrays[id_]
        policy, fill = (load.policy, load.fill) if isinstance(load, Load) else (OutOfBoundsMode.ERROR, None)
        outside = array.may_be_outside(load.indices)
        if outside and policy not in _CHECKED and array.is_input and array.shape == array.seen:
            indices = (self._index(index, is_guarded) for index in load.indices)
            return Code(_element(self._writer.with_boundary(id_, self.text(fill) if fill else None), indices))
        indices = (
            self._bounded(index, size, policy, is_guarded)
            if axis in outside
            else self._index(index, is_guarded)
            for axis, (index, size) in enumerate(zip(array.stored(load.indices), array.shape, strict=True))
        )
        text = _element(array.name, indices) + ("" if array.component is None else f"[{array.component}]")
        if fill and outside:
            is_inside = self.code(array.is_inside(load.indices), False, is_guarded)
            return Code(f"hl.select({is_inside.text}, {text}, {self.text(fill)})")
        return Code(text)

    def _index(self, index: Expr, is_guarded: bool) -> str:
        text = self.index(index, is_guarded).text
        if has_narrow_operands(index):
            return text
        return f"hl.{'i32' if is_within(index, *DType.INT32.limits) else 'i32_sat'}({text})"

    def _bounded(self, index: Expr, size: int, policy: OutOfBoundsMode, is_guarded: bool) -> str:
        text, is_static = self._index(index, is_guarded), not find(Load, index) + find(Current, index)
        if index == ZERO:
            return text
        if policy in _CHECKED and not is_guarded:
            if is_static and not self.is_masked:
                return text  # Halide checks it before the run
            if policy is OutOfBoundsMode.PROMISE or is_static:
                return f"hl.unsafe_promise_clamped({text}, 0, {size - 1})"
        if policy in _CHECKED:
            self.pipeline.notes.append(_CLAMPED)
        return f"hl.clamp({text}, 0, {size - 1})"


class HalideWriter(Writer):
    TITLE, IMPORTS, HAS_UPDATES = "Halide", ("import halide as hl", "import numpy as np"), True

    def __init__(
        self, transitions: Sequence[Transition], sizes: Mapping[str, Number], is_for_cpu: bool = False
    ) -> None:
        self._boundaries: dict[tuple[TensorId, str | None], str] = {}
        self._pending: list[str] = []  # declarations that the stage being written needs
        self._domains: dict[Stage, dict[str, str]] = {}  # the RVar of each reduction loop
        super().__init__(transitions, sizes, is_for_cpu)

    def type_of(self, dtype: DType, step: int) -> str:
        if dtype is DType.BFLOAT16 or dtype.is_float8:
            raise self.origins.lacking(step, f"its Python bindings do not accept arrays of {dtype}")
        family = "Float" if dtype.is_float else "UInt" if dtype.is_unsigned else "Int"
        return "hl.Bool()" if dtype is DType.BOOL else f"hl.{family}({8 * dtype.itemsize})"

    def with_boundary(self, id_: TensorId, fill: str | None) -> str:
        """The Func that gives an input its nearest element beyond its edges, or else `fill`."""
        if (id_, fill) not in self._boundaries:
            source = self.pipeline.arrays[id_].name
            name = self._boundaries[id_, fill] = self.names.new(f"{source}_{'filled' if fill else 'clamped'}")
            condition = f"constant_exterior({source}, {fill})" if fill else f"repeat_edge({source})"
            self._pending.append(f"{name} = hl.BoundaryConditions.{condition}")
        return self._boundaries[id_, fill]

    @property
    def rvars(self) -> list[str]:
        """Each variable of each RDom, as in `blur_r.x`."""
        return [rvar for domain in self._domains.values() for rvar in domain.values()]

    @property
    def bounds(self) -> list[Line]:
        """The sizes of the inputs and outputs, as constraints."""
        lines = []
        for array in (self.pipeline.arrays[tensor.id] for tensor in self.state.input_tensors):
            dimensions = "".join(f".dim({at}).set_bounds(0, {n})" for at, n in enumerate(array.shape[::-1]))
            lines += [Line(array.name + dimensions)] * bool(dimensions)
        for array in self.outputs:
            axes = "".join(f".bound(i{axis}, 0, {size})" for axis, size in enumerate(array.shape))
            lines += [Line(array.name + axes)] * bool(axes)
        return lines

    @property
    def estimates(self) -> list[Line]:
        """The same sizes as estimates, which is how an autoscheduler is told of them."""
        inputs = [self.pipeline.arrays[tensor.id] for tensor in self.state.input_tensors]
        lines = [Line(f"{x.name}.set_estimates({_ranges(x.shape)})") for x in (*inputs, *self.outputs)]
        scalars = self.pipeline.scalars.items()
        return lines + [Line(f"{name}.set_estimate({self._example(symbol)})") for symbol, name in scalars]

    def _algorithm(self) -> Iterator[Line]:
        for given, name in zip(self.state.inputs, self.arguments, strict=True):
            if isinstance(given, Symbol):
                step = self.origins.of_input(given)
                yield Line(f'{name} = hl.Param({self.type_of(given.dtype, step)}, "{name}")', step)
            else:
                array, step = self.pipeline.arrays[given], self.origins.of(given)
                kind = f"{self.type_of(array.dtype, step)}, {len(array.shape)}"
                yield Line(f'{name} = hl.ImageParam({kind}, "{name}")', step)
        yield from _declared(f"i{k}" for k in range(max(len(x.indices) for x in self.pipeline.stages)))
        for stage in self.pipeline.stages:
            definitions = [f'{stage.name} = hl.Func("{stage.name}")', *self._definitions(stage)]
            yield from (Line(text, stage.step) for text in (*self._pending, *definitions))
            self._pending.clear()
        yield Line(f"pipeline = hl.Pipeline([{', '.join(array.name for array in self.outputs)}])")

    def _definitions(self, stage: Stage) -> Iterator[str]:
        own = _element(stage.name, (index.name for index in stage.indices))
        is_masked = self._is_masked(stage)
        domain = self.names.new(f"{stage.name}_r") if stage.reduced or is_masked else ""
        rvars = self._domains[stage] = {
            index.name: f"{domain}.{'xyzw'[at]}" if at < 4 else f"{domain}[{at}]"
            for at, index in enumerate(reversed(stage.reduced))
        }
        if is_masked:
            rvars["r0"] = f"{domain}.x"
        formulas, value = HalideFormulas(self, stage, rvars), stage.values[0]
        if domain:
            yield f'{domain} = hl.RDom({_ranges([x.extent for x in stage.reduced] or [1])}, "{domain}")'
        if stage.reducer:
            yield from self._reduction(stage, stage.reducer, own, formulas)
        elif is_masked:
            condition, chosen, otherwise = value.children
            yield f"{own} = {formulas.text(otherwise)}"
            yield f"{domain}.where({formulas.text(condition)})"
            formulas.is_masked = True
            zero = formulas.cast(Code(rvars["r0"]), value.dtype).text  # it ties the update to its RDom
            yield f"{own} = {formulas.code(chosen, False, False).within(SUM)} + {zero}"
        else:
            yield f"{own} = {_tupled(map(formulas.text, stage.values))}"
        if stage.update:
            yield from self._update(stage, domain, formulas)

    def _reduction(self, stage: Stage, reducer: Reducer, own: str, formulas: HalideFormulas) -> Iterator[str]:
        [term] = stage.values
        yield f"{own} = {formulas.text(stage.start or reducer.identity([term.dtype])[0])}"
        if _lacks_rvar(stage, term):
            term = call("where", stage.reduced[0] >= 0, term, reducer.identity([term.dtype])[0])
        if reducer in (Reducer.SUM, Reducer.PROD):
            yield f"{own} {'+' if reducer is Reducer.SUM else '*'}= {formulas.text(term)}"
        else:
            yield f"{own} = hl.{reducer}({own}, {formulas.text(term)})"

    def _update(self, stage: Stage, domain: str, formulas: HalideFormulas) -> Iterator[str]:
        assert stage.update
        update, is_guarded = stage.update, stage.update.condition != TRUE
        values, target = list(update.values), update.target
        if is_guarded and domain:
            yield f"{domain}.where({formulas.text(update.condition)})"
        elif is_guarded:
            kept = (Current(at, target.indices, x.dtype) for at, x in enumerate(values))
            values = [call("where", update.condition, *pair) for pair in zip(values, kept, strict=True)]
        if _lacks_rvar(stage, target, *values):
            values[0] = call("where", stage.reduced[0] >= 0, values[0], replace(target, output=0))
        place = formulas.load(replace(target, output=0), is_guarded).text
        texts = (formulas.code(value, False, is_guarded).text for value in values)
        yield f"{place.removesuffix('[0]') if stage.results[1:] else place} = {_tupled(texts)}"

    def _is_masked(self, stage: Stage) -> bool:
        """Whether to write a guarded read as Halide's masked load: a one-point RDom with a predicate.

        That takes an update, so it is only for a stage that has no loops to keep.
        """
        value = stage.values[0]
        if stage.inlined_by is None or not isinstance(value, Call) or value.function != "where":
            return False
        loads = [load for load in find(Load, value.args[1]) if load.policy in _CHECKED]
        is_guarding = any(self.pipeline.arrays[load.tensor].may_be_outside(load.indices) for load in loads)
        return is_guarding and value.dtype is not DType.BOOL

    def _directives(self) -> Iterator[Line]:
        yield from self.bounds
        nests = self.schedule.nests
        made = (x for nest in nests.values() for x in nest.directives if isinstance(x, Split | Fuse))
        yield from _declared(
            name for x in made for name in ((x.fused,) if isinstance(x, Fuse) else (x.outer, x.inner))
        )
        for stage in reversed(self.schedule.stages):
            yield from self._placement(stage)
            for directive in nests[stage].directives:
                yield Line(f"{_scheduled(stage)}.{self._directive(stage, directive)}", directive.step)
        yield from self._fused_loops()

    def _loop(self, stage: Stage, name: str) -> str:
        return self._domains[stage].get(name, name)

    def _directive(self, stage: Stage, directive: Directive) -> str:
        def loops(*names: str) -> str:
            return ", ".join(self._loop(stage, name) for name in names)

        match directive:
            case Split(step, loop, outer, inner, factor, pieces, tail):
                if pieces and stage in self.schedule.computed:
                    raise self.origins.lacking(step, "it cannot split a region into a fixed number of pieces")
                strategy = "GuardWithIf" if tail is Tail.GUARD else tail.title().replace("_", "")
                return f"split({loops(loop, outer, inner)}, {factor}, hl.TailStrategy.{strategy})"
            case Fuse(_, outer, inner, fused):
                return f"fuse({loops(inner, outer, fused)})"
            case Reorder(_, order):
                return f"reorder({loops(*reversed(order))})"
            case Mark(_, loop, parallel):
                return f"{self._mark(parallel)}({loops(loop)})"

    def _mark(self, parallel: ParallelType) -> str:
        if parallel.is_block:
            return "gpu_blocks" if self.schedule.has_threads else "parallel"
        return "gpu_threads" if parallel.is_thread else parallel.lower()

    def _placement(self, stage: Stage) -> Iterator[Line]:
        if level := self.schedule.computed.get(stage):
            yield Line(
                f"{stage.name}.compute_at({level.host.name}, {self._loop(level.host, level.loop)})",
                level.step,
            )
        elif stage.results[0] not in self.pipeline.outputs:
            yield Line(f"{stage.name}.compute_root()", stage.step)
        if (tensor := stage.placed_as) is None:
            return
        if (memory := self.schedule.memory(stage)) and tensor.is_memory_chosen:
            if level:
                yield Line(f"{stage.name}.store_in(hl.MemoryType.{_MEMORIES[memory[1]]})", memory[0])
            elif memory[1] is not Memory.GLOBAL:
                self.notes.append(
                    f"{tensor.name} is computed at root, so Halide chooses its memory instead of {memory[1]}."
                )
        if stage.results[0] in self.state:  # and so it is no reduction that an epilogue follows
            yield from self._storage(stage, tensor)

    def _storage(self, stage: Stage, tensor: Tensor) -> Iterator[Line]:
        if (point := tensor.stored_at) and tensor.placement:
            step = self.origins.of(tensor.id, lambda each: each.stored_at)
            if point.position:
                level = self.schedule.level(step, point)
                yield Line(
                    f"{stage.name}.store_at({level.host.name}, {self._loop(level.host, level.loop)})", step
                )
            else:
                yield Line(f"{stage.name}.store_root()", step)
        if has_own_layout(tensor):
            step = self.origins.of(tensor.id, lambda each: each.allocation)
            if tensor.domains.is_allocation_transformed:
                message = "it can reorder the axes of a buffer, but not split, merge or swizzle them"
                raise self.origins.lacking(step, message)
            order = [f"i{tensor.visible.index(x)}" for x in reversed(tensor.in_memory) if x in tensor.visible]
            yield Line(f"{stage.name}.reorder_storage({', '.join(order)})", step)

    def _fused_loops(self) -> Iterator[Line]:
        """Halide fuses loops that have the same names, so the guest's are renamed where they differ."""
        stages, nests = self.schedule.with_loops, self.schedule.nests
        for id_, point in self.state.fused.items():
            if id_ not in stages or point.consumer not in stages:
                continue  # no output needs one of the two
            step = self.origins.of_fusing(id_)
            guest, host = stages[id_], stages[point.consumer]
            own, other = (nests[stage].order[: point.position] for stage in (guest, host))
            if own != other:
                message = (
                    "compute_with needs the shared loops to be split and fused in the same way in both stages"
                )
                raise self.origins.lacking(step, message)
            loop = self._loop(guest, own[-1])
            yield Line(f"{_scheduled(guest)}.compute_with({_scheduled(host)}, {loop})", step)

    def _running(self) -> Iterator[str]:
        arguments = f"[{', '.join(self.arguments)}]"
        if self.schedule.has_threads:
            yield "target = hl.get_host_target().with_feature(hl.TargetFeature.CUDA)"
        yield f"run = pipeline.compile_to_callable({arguments}{', target' * self.schedule.has_threads})"
        yield "arguments = ["
        yield from (f"    {text}," for text, _ in self._example_arguments())
        yield "]"
        yield "run(*arguments)"


def _scheduled(stage: Stage) -> str:
    """The definition that has our loops."""
    return f"{stage.name}.update(0)" if stage.reducer or stage.update else stage.name


def _lacks_rvar(stage: Stage, *formulas: Expr) -> bool:
    """An update runs over the RDom that it mentions, so one that mentions none needs a select that does."""
    return bool(stage.reduced) and set(walk(*formulas)).isdisjoint(stage.reduced)


def _element(name: str, indices: Iterable[str]) -> str:
    return f"{name}[{', '.join(reversed(list(indices))) or '()'}]"


def _tupled(texts: Iterable[str]) -> str:
    first, *others = texts
    return f"({', '.join([first, *others])})" if others else first


def _ranges(shape: Sequence[int]) -> str:
    return f"[{', '.join(f'hl.Range(0, {size})' for size in reversed(shape))}]"


def _declared(loops: Iterable[str]) -> Iterator[Line]:
    for name in dict.fromkeys(loops):
        yield Line(f'{name} = hl.{"RVar" if name[0] == "r" else "Var"}("{name}")')
