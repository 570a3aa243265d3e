"""A pipeline as Python for TVM: tensor expressions, and an `s_tir.Schedule` of their function."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from workbench.arith.dtypes import DType
from workbench.arith.expr import COMPARISONS, Call, Const, Expr, Symbol, call, cast, rewrite
from workbench.export.staged.formulas import ATOM, Code, Formulas, number
from workbench.export.staged.loops import Directive, Fuse, Mark, Reorder, Split, has_own_layout
from workbench.export.staged.pipeline import Stage
from workbench.export.staged.writer import Line, Writer
from workbench.ir import transforms
from workbench.ir.op import Current, Load, OutOfBoundsMode, Reducer, clamped
from workbench.ir.tensor import Memory, Tensor

_SAME_NAME = "exp exp2 log log2 log10 log1p sqrt erf floor ceil trunc round atan2 abs sin cos tan asin acos"
_SAME_NAME += " atan sinh cosh tanh asinh acosh atanh"
_ON_BOOLS = {"and": "te.all", "or": "te.any", "not": "tirx.Not"}
_PRODUCT = 'product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype), name="product")'
_NO_FLOAT8 = "it does not round and saturate 8-bit floats as the workbench does"


class TvmFormulas(Formulas):
    FUNCTIONS = {  # noqa: RUF012
        **{name: f"tirx.{name}" for name in _SAME_NAME.split()},
        **{
            "where": "te.if_then_else",
            "min": "te.min",
            "max": "te.max",
            "pow": "te.power",
        },
        **{"eq": "tirx.EQ", "ne": "tirx.NE", "not": "tirx.bitwise_not"},
    }

    def code(self, expr: Expr, is_narrow: bool, is_guarded: bool) -> Code:
        if expr.dtype.is_float8:
            raise self.lacking(_NO_FLOAT8)
        return super().code(expr, is_narrow, is_guarded)

    def constant(self, value: Const) -> Code:
        return Code(f'te.const({number(value)}, "{value.dtype}")')

    def literal(self, value: Const) -> str | None:
        """TVM takes a Python number as an int32 or a float32, and then promotes to the wider type."""
        is_promoted = value.dtype is DType.INT64 and abs(value.value) < 1 << 31
        return number(value) if is_promoted or value.dtype in (DType.INT32, DType.FLOAT32) else None

    def cast(self, value: Code, dtype: DType) -> Code:
        return Code(f'{value.within(ATOM)}.astype("{dtype}")')

    def expanded(self, expr: Call) -> Expr | None:
        """TVM's code generator compares bools as if they were floats, which LLVM rejects."""
        if expr.args[0].dtype is DType.BOOL and expr.function in (*COMPARISONS, "xor"):
            return call(expr.function.replace("xor", "ne"), *(cast(arg, DType.INT32) for arg in expr.args))
        return super().expanded(expr)

    def special(self, expr: Call, operands: list[Code]) -> Code | None:
        texts = ", ".join(operand.text for operand in operands)
        if expr.args[0].dtype is DType.BOOL and expr.function in _ON_BOOLS:
            return Code(f"{_ON_BOOLS[expr.function]}({texts})")
        if expr.function in ("div", "fmod") and expr.dtype.is_integer:
            return Code(f"te.trunc{'div' if expr.function == 'div' else 'mod'}({texts})")
        return None

    def load(self, load: Load | Current, is_guarded: bool) -> Code:
        """TVM evaluates only the side of an `if_then_else` that it picks, and checks no index."""
        assert isinstance(load, Load)
        array = self.pipeline.arrays[load.tensor]
        indices, outside = list(array.stored(load.indices)), array.may_be_outside(load.indices)
        for axis in outside if load.policy is OutOfBoundsMode.CLAMP else ():
            indices[axis] = clamped(indices[axis], Const(array.shape[axis]))
        texts = (str(x.value) if isinstance(x, Const) else self.index(x, is_guarded).text for x in indices)
        text = f"{array.name}[{', '.join(texts) or '()'}]"
        if load.fill and outside:
            is_inside = self.text(array.is_inside(load.indices))
            return Code(f"te.if_then_else({is_inside}, {text}, {self.text(load.fill)})")
        return Code(text)


class TvmWriter(Writer):
    TITLE, HAS_UPDATES = "TVM", False
    IMPORTS = ("import numpy as np", "import tvm", "from tvm import te, tirx")

    def _algorithm(self) -> Iterator[Line]:
        for given, name in zip(self.state.inputs, self.arguments, strict=True):
            if isinstance(given, Symbol):
                yield Line(f'{name} = te.var("{name}", "{given.dtype}")')
            else:
                array = self.pipeline.arrays[given]
                if array.dtype.is_float8:
                    raise self.origins.lacking(self.origins.of(given), _NO_FLOAT8)
                text = f'{name} = te.placeholder({array.shape}, "{array.dtype}", name="{name}")'
                yield Line(text, self.origins.of(given))
        if any(stage.reducer is Reducer.PROD for stage in self.pipeline.stages):
            yield Line(_PRODUCT)
        for stage in self.pipeline.stages:
            yield from (Line(text, stage.step) for text in self._definition(stage))
        if unrounded := [stage.name for stage in self.pipeline.stages if self._skips_rounding(stage)]:
            self.notes.append(
                "On a CPU, TVM keeps intermediate bfloat16 values in float32, so it does not round "
                f"{', '.join(unrounded)}."
            )

    def _skips_rounding(self, stage: Stage) -> bool:
        return stage.values[0].dtype is DType.BFLOAT16 and stage.results[0] not in self.pipeline.outputs

    def _definition(self, stage: Stage) -> Iterator[str]:
        axes = {x.name: self.names.new(f"{stage.name}_k{at}") for at, x in enumerate(stage.reduced)}
        for index in stage.reduced:
            yield f'{axes[index.name]} = te.reduce_axis((0, {index.extent}), name="{index.name}")'
        if any(index.extent == 0 for index in stage.reduced):
            self.has_undefined_values = True
            self.notes.append(
                f"{stage.name} is a reduction over zero elements, so TVM leaves its buffer unwritten."
            )
        body = TvmFormulas(self.pipeline, stage.step, axes).text(stage.values[0])
        if stage.reducer and axes:
            reducer = "product" if stage.reducer is Reducer.PROD else f"te.{stage.reducer}"
            body = f"{reducer}({body}, axis=[{', '.join(axes.values())}])"
        shape = tuple(index.extent for index in stage.indices)
        head = f"lambda {', '.join(index.name for index in stage.indices)}".strip()
        yield f'{stage.name} = te.compute({shape}, {head}: {body}, name="{stage.name}")'

    @cached_property
    def _loops(self) -> dict[tuple[Stage, str], str]:
        """The variable that holds each loop of each stage."""
        return {}

    def _loop(self, stage: Stage, name: str) -> str:
        if (stage, name) not in self._loops:
            self._loops[stage, name] = self.names.new(f"{stage.name}_{name}")
        return self._loops[stage, name]

    def _directives(self) -> Iterator[Line]:
        """Consumers go first, since a block can only be placed in loops that hold all its readers."""
        arguments = ", ".join([*self.arguments, *(array.name for array in self.outputs)])
        yield Line(f"sch = tvm.s_tir.Schedule(te.create_prim_func([{arguments}]))")
        inlined = [stage for stage in self.pipeline.stages if stage.inlined_by is not None]
        for stage in sorted(inlined, key=lambda stage: stage.inlined_by or 0):
            yield Line(f"sch.compute_inline({_block(stage)})", stage.inlined_by)
        for id_ in self.state.fused:
            raise self.origins.lacking(self.origins.of_fusing(id_), "it has no compute_with")
        for stage in reversed(self.schedule.stages):
            yield from self._placement(stage)
            nest = self.schedule.nests[stage]
            hosts = any(level.host is stage for level in self.schedule.computed.values())
            if nest.directives or hosts:
                loops = ", ".join(self._loop(stage, name) for name in nest.first)
                own = f"[-{len(nest.first)}:]" if stage in self.schedule.computed else ""
                step = min((directive.step for directive in nest.directives), default=stage.step)
                yield Line(f"[{loops}] = sch.get_loops({_block(stage)}){own}", step)
            yield from (Line(self._directive(stage, each), each.step) for each in nest.directives)
        for stage in self.schedule.stages:
            if (memory := self.schedule.memory(stage)) and memory[1] is not Memory.GLOBAL:
                yield Line(f'sch.set_scope({_block(stage)}, 0, "{memory[1]}")', memory[0])

    def _placement(self, stage: Stage) -> Iterator[Line]:
        if (tensor := stage.placed_as) is None:
            return
        if tensor.stored_at and tensor.placement and tensor.stored_at != tensor.placement:
            step = self.origins.of(tensor.id, lambda each: each.stored_at)
            message = "it always allocates a buffer at the loop where the stage is computed"
            raise self.origins.lacking(step, message)
        if has_own_layout(tensor) and stage.results[0] in self.state:
            step = self.origins.of(tensor.id, lambda each: each.allocation)
            index_map = self._index_map(step, stage, tensor)
            unpadded = "assume_injective_transform=True"  # or else TVM wants a value to store in any padding
            yield Line(f'sch.transform_layout({_block(stage)}, ("write", 0), {index_map}, {unpadded})', step)
        if level := self.schedule.computed.get(stage):
            loop = self._loop(level.host, level.loop)
            yield Line(f"sch.compute_at({_block(stage)}, {loop}, preserve_unit_loops=True)", level.step)

    def _index_map(self, step: int, stage: Stage, tensor: Tensor) -> str:
        undone, done = tensor.domains.route(tensor.allocation_domain)
        if undone or not all(isinstance(each, transforms.Split | transforms.Merge) for each in done):
            message = "transform_layout can only split, merge and reorder a buffer's own axes"
            raise self.origins.lacking(step, message)

        at = tensor.loop_indices(dict(zip(tensor.visible, stage.indices, strict=True)))
        formulas = TvmFormulas(self.pipeline, step, {})
        indices = (rewrite(at[axis], self.pipeline.sized) for axis in tensor.allocation_domain if axis in at)
        results = ", ".join(formulas.index(index, False).text for index in indices)
        return f"lambda {', '.join(index.name for index in stage.indices)}: [{results}]"

    def _directive(self, stage: Stage, directive: Directive) -> str:
        def loops(*names: str) -> str:
            return ", ".join(self._loop(stage, name) for name in names)

        match directive:
            case Split(step, loop, outer, inner, factor, pieces, tail, divides):
                if tail is not transforms.Tail.GUARD and not divides:
                    message = "it supports only a predicate (a guard) for the tail of a split"
                    raise self.origins.lacking(step, message)
                factors = [pieces, None] if pieces else [None, factor]
                return f"{loops(outer, inner)} = sch.split({loops(loop)}, {factors})"
            case Fuse(_, outer, inner, fused):
                return f"{loops(fused)} = sch.fuse({loops(outer, inner)})"
            case Reorder(_, order):
                return f"sch.reorder({loops(*order)})"
            case Mark(_, loop, parallel):
                if parallel.is_launch and self.schedule.has_threads:
                    return f'sch.bind({loops(loop)}, "{parallel.printed}")'
                return f"sch.{'parallel' if parallel.is_block else parallel.lower()}({loops(loop)})"

    def _running(self) -> Iterator[str]:
        target, device = ("cuda", ", tvm.cuda()") if self.schedule.has_threads else ("llvm", "")
        yield f'run = tvm.compile(sch.mod, target="{target}")'
        yield "arguments = ["
        for text, is_array in self._example_arguments():
            yield f"    tvm.runtime.tensor({text}{device})," if is_array else f"    {text},"
        yield "]"
        yield "run(*arguments)"


def _block(stage: Stage) -> str:
    return f'sch.get_sblock("{stage.name}")'
