"""What the two exports to nvFuser share: which steps it has, variables, arguments and example arrays.

Each op and each step is written by its template in `ir_text/op_table.py`.

A step is exported only if each option that its template has no hole for has its default value. So a new step,
or a new option of an old one, is refused until a template says how nvFuser spells it.
"""

from __future__ import annotations

import inspect
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, get_args

from workbench.analysis.collectives import example_collectives
from workbench.analysis.ranges import data_sites
from workbench.analysis.sharding import device_axes, is_distributed
from workbench.analysis.sizes import example_sizes
from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ZERO, Call, Const, Expr, Symbol, as_expr, cast, const, find
from workbench.diagnostics import Kind, refusal
from workbench.export.python import size_sources
from workbench.export.retrace import Script
from workbench.ids import AxisId, TensorId, unused_name
from workbench.ir.domain import ParallelType
from workbench.ir.mesh import DEVICE_TYPES
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.step import Step, Transition, parameters
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor import Tensor
from workbench.ir_text.op_table import OPS, POINTWISE, ROWS, STEPS, templates
from workbench.ir_text.rows import Language, fill, holes
from workbench.ir_text.spellings import TYPES
from workbench.ops import OPERATORS
from workbench.ops.formulas import op_of_primitive
from workbench.ops.pointwise import differs_in_nvfuser
from workbench.ops.random import DISTRIBUTIONS
from workbench.schedule.policies.allocation_order import InferAllocationOrder
from workbench.schedule.primitives.define import (
    AddInput,
    AddOutput,
    AddScalar,
    Define,
    OrderInputs,
    Rename,
    RequireSizes,
    SetSizes,
)
from workbench.schedule.primitives.in_place import AliasOutput

_UNWRITTEN = (AddInput, AddScalar, OrderInputs, Rename, RequireSizes, SetSizes)

# The pointwise ops that mean something else in nvFuser, in its ops that give the same values.
_EQUIVALENTS = {
    "neg": "neg({0})",  # only its type differs
    "sign": "where(isnan({0}), {0}, sign({0}))",
    "relu": "maximum({0}, {zero})",
    "ceil_div": "div(add({0}, remainder(neg({0}), {1})), {1})",
    "clamp": "minimum(maximum({0}, {1}), {2})",
    "threshold": "where(le({0}, {1}), {2}, {0})",
}


class Writer(ABC):
    """Writes a script in one of nvFuser's languages. `before` and `after` are the states around each step."""

    title: ClassVar[str]
    language: ClassVar[Language]
    reserved: ClassVar[Collection[str]]  # the names that no variable may have
    syntax: ClassVar[Mapping[str, str]]  # format strings for the other things that both languages say

    def __init__(self, script: Script) -> None:
        self.script, self.final = script, script.state
        for tensor in self.final:
            if not TYPES[tensor.dtype].is_general:
                reason = f"{tensor.name} has the type {tensor.dtype}, which {self.title} does not support."
                cannot_export(reason, tensor.id, advice='Use f.export("python") instead.')
        prefix = "fd.ops." * (self.language == "python")
        self.pointwise = {op: prefix + name for op, name in templates(POINTWISE, self.language).items()}
        self.templates = templates((*OPS, *STEPS), self.language)
        self.before = self.after = State()
        self.lines: list[str] = []
        self.notes = dict.fromkeys(script.notes)
        steps = [taken.step for taken in script.transitions]
        self.is_scheduled = not all(step.defines or isinstance(step, InferAllocationOrder) for step in steps)
        self.is_scheduled &= not _is_only_sharded(script)
        if self.is_scheduled and example_collectives(self.final):
            self.notes[
                (
                    "nvFuser generates collectives only with its own schedulers, so this script runs the "
                    "kernel of a single device."
                )
            ] = None
        self._sizes = example_sizes(self.final)
        self._variables: dict[TensorId | Symbol, str] = {}
        self._taken = set(self.reserved)

    @classmethod
    def has(cls, step: Step) -> bool:
        """Whether the language can say the step."""
        row = ROWS.get(step.operator if isinstance(step, Define) else step.kind)
        if not (template := row and row.template(cls.language)):
            return isinstance(step, _UNWRITTEN)
        if isinstance(step, Define | AliasOutput):
            return True
        written, values = {"names", *holes(template)}, step.fields
        options = [x for x in parameters(type(step)) if not x.is_required and values[x.name] != x.default]
        # nvFuser takes an empty list for all, as None is taken here.
        return all(x.name in written and not (x.is_optional and values[x.name] == ()) for x in options)

    @abstractmethod
    def program(self, arguments: list[str]) -> str:
        """The whole text, given the example arguments, once `lines` and `notes` are complete."""

    @abstractmethod
    def declare(self, given: Tensor | Symbol, variable: str) -> None:
        """Write the declaration of an input."""

    @abstractmethod
    def bind(self, variables: list[str], call: str) -> None:
        """Write a call, with its results assigned to the variables."""

    @abstractmethod
    def literal(self, value: Any) -> str:
        """A plain number, a bool, an enum or None."""

    @abstractmethod
    def number(self, value: Const) -> str:
        """A constant as a literal of its own kind."""

    def constant(self, value: Const) -> str:
        """A constant as one of nvFuser's `Val`s."""
        is_plain = as_expr(value.value) == value
        return self.syntax["value"].format(self.number(value)) if is_plain else self.typed_constant(value)

    def typed_constant(self, value: Const) -> str:
        return self.syntax["typed value"].format(self.number(value), self.literal(value.dtype))

    def code(self) -> str:
        transitions = self.script.transitions
        declared = {x.made[0]: x.after[x.made[0]] for x in transitions if isinstance(x.step, AddInput)}
        is_reordered = any(isinstance(taken.step, OrderInputs) for taken in transitions)
        for taken in transitions:
            self.before, self.after = taken.before, taken.after
            for given in self.final.inputs if is_reordered else self.after.inputs:
                if given not in self._variables:
                    declaration = given if isinstance(given, Symbol) else declared[given]
                    self.declare(declaration, self._variable(given))
            if isinstance(step := taken.step, AliasOutput) and not (step.hidden or taken.made):
                self._add_output(step.output)
            if not isinstance(taken.step, _UNWRITTEN):
                call = self._call(taken)
                self.bind([self._variable(made) for made in taken.results if taken.made], call)
        return self.program(list(map(self._example, self.final.inputs)))

    def _add_output(self, tensor: TensorId) -> None:
        """nvFuser hides an output that overwrites an input, unless it is an output already."""
        if tensor not in self.before.output_ids:
            self.bind([], self.fill(self.templates[AddOutput.kind], {"tensor": TensorRef(tensor)}))

    def _variable(self, held: TensorId | Symbol) -> str:
        name = held.name if isinstance(held, Symbol) else self.final[held].name
        self._variables[held] = self.new_variable(name)
        return self._variables[held]

    def new_variable(self, name: str) -> str:
        stem = re.sub(r"^(?![A-Za-z])", "v", re.sub(r"[^A-Za-z0-9]+", "_", name))
        self._taken.add(variable := unused_name(stem, self._taken))
        return variable

    def axis(self, axis: AxisId) -> str:
        """An axis by its place in one of its tensor's domains."""
        tensor = self.before[self.before.owners[axis]]
        domains = (x for x in ("loop", "logical", "root", "allocation_domain") if x in self.syntax)
        if (name := next((x for x in domains if axis in getattr(tensor, x)), None)) is None:
            lost = f"{tensor.axes[axis].name}, which is in no domain of {tensor.name}"
            cannot_export(f"{self.title} cannot refer to {lost}.", tensor.id)
        return self.syntax[name].format(self.tensor(tensor.id), getattr(tensor, name).index(axis))

    # Calls

    def _call(self, taken: Transition) -> str:
        step = taken.step
        if not isinstance(step, Define):
            fields = parameters(type(step))
            given = {field.name: self._field(step.fields[field.name], field.type) for field in fields}
            defaults = [field.name for field in fields if step.fields[field.name] == field.default]
            return self.fill(self.step_template(step, given), given, defaults)
        result = self.final[taken.results[0]]
        if step.operator in self.pointwise:
            return self._pointwise(step, result)
        self._check_reduction(step, self.after[result.id])
        bound = inspect.signature(OPERATORS[step.operator]).bind(None, *step.arguments, **dict(step.options))
        bound.apply_defaults()
        given = bound.arguments
        # nvFuser wants these to be of the result's own kind: bool, integer or float.
        for name in {"pad": ["value"], "iota": ["start", "step"]}.get(step.operator, ()):
            given[name] = _of_kind(as_expr(given[name]), result.dtype)
        if step.operator == "sdpa" and given["dropout_p"] and as_expr(given["seed"]) != ZERO:
            reason = (
                f"nvFuser's attention op takes no seed, so {result.name} would get a different dropout mask."
            )
            cannot_export(reason, result.id, advice='Omit the seed, or use f.export("python").')
        if step.operator in DISTRIBUTIONS:
            _complete_random(given, self.after[result.id])
        if step.operator == "scatter" and not isinstance(given["source"], TensorRef):
            given["source"] = _of_kind(as_expr(given["source"]), result.dtype)
        given["dtype"] = given.get("dtype") and parse_dtype(given["dtype"])
        given["axes"] = (axes,) if isinstance(axes := given.get("axes"), int) else axes
        defaults = [name for name, value in given.items() if value is None or value is False]
        return self.fill(self.op_template(step, given), given, defaults)

    def _field(self, value: Any, type_: Any) -> Any:
        """A field of a step, with its tensors marked as in an op's arguments, and its axes as code."""
        if type_ in (tuple[TensorId, ...], tuple[AxisId, ...]):
            return [self._field(item, get_args(type_)[0]) for item in value or ()]
        return TensorRef(value) if type_ is TensorId else self.axis(value) if type_ is AxisId else value

    @abstractmethod
    def op_template(self, step: Define, given: dict[str, Any]) -> str:
        """The template for an op. It may change `given`, where a string stands for code."""

    @abstractmethod
    def step_template(self, step: Step, given: dict[str, Any]) -> str:
        """The same for another step."""

    def fill(self, template: str, given: Mapping[str, Any], defaults: Collection[str] = ()) -> str:
        return fill(template, lambda name, as_val: self.argument(given[name], as_val), defaults)

    def argument(self, value: Any, as_val: bool = False) -> str:
        if isinstance(value, tuple | list):
            return self.syntax["list"].format(", ".join(self.argument(item, as_val) for item in value))
        if isinstance(value, TensorRef | Tensor):
            return self.tensor(value.id)
        if as_val and value is not None:
            return self._scalar(Symbol(value) if isinstance(value, str) else as_expr(value))
        if isinstance(value, Expr):
            return self.literal(value.value) if isinstance(value, Const) else self._scalar(value)
        return value if type(value) is str else self.literal(value)

    def tensor(self, tensor: TensorId) -> str:
        """A tensor's variable. One that an op made on the way is reached through its consumer."""
        if tensor not in self._variables:
            consumer = self.before[self.before[tensor].consumers[0]]
            call = self.syntax["operand"].format(self.tensor(consumer.id), consumer.producers.index(tensor))
            self.bind([self._variable(tensor)], call)
        return self._variables[tensor]

    def _pointwise(self, step: Define, result: Tensor) -> str:
        """The op, or others that have the same type and values in nvFuser. Its tensors are already cast."""
        name = step.operator
        operands = [self.before[x.id] if isinstance(x, TensorRef) else as_expr(x) for x in step.arguments]
        if dict(step.options).get("nvfuser") or _means_the_same(name, operands):
            return self._applied(name, operands)
        first = int(name == "where")  # apart from its condition, a scalar takes the type of the tensors
        dtype = next((x.dtype for x in operands[first:] if isinstance(x, Tensor)), result.dtype)
        operands[first:] = [x if isinstance(x, Tensor) else cast(x, dtype) for x in operands[first:]]
        if _means_the_same(name, operands) or (name == "ceil_div" and dtype.is_float):
            return self._applied(name, operands)
        if name not in _EQUIVALENTS:
            cannot_export(f"nvFuser's {name} would compute different values for {result.name}.", result.id)
        template, count = re.subn(r"\w+(?=\()", lambda op: self.pointwise[op[0]], _EQUIVALENTS[name])
        if count > 1 or result.dtype.is_narrow_float:
            self.notes[
                (
                    f"{result.name} is written as several ops, "
                    f"because nvFuser's {name} has different semantics."
                )
            ] = None
        zero = self._scalar(cast(ZERO, dtype))
        call = template.format(*(self.argument(x, as_val=True) for x in operands), zero=zero)
        return self._cast(call, result.dtype) if result.dtype.is_narrow_float else call

    def _applied(self, name: str, operands: Iterable[Tensor | Expr]) -> str:
        return f"{self.pointwise[name]}({', '.join(self.argument(x, as_val=True) for x in operands)})"

    def _cast(self, code: str, dtype: DType) -> str:
        return self.fill(self.templates["cast"], {"x": code, "dtype": dtype})

    def _check_reduction(self, step: Define, result: Tensor) -> None:
        """nvFuser makes no reduction axis of a broadcast or of an axis with no elements."""
        if not result.op or not result.op.reducer:
            return
        source = self.after[result.producers[0]]
        pairs = zip(source.domain(source.visible), result.domain(result.root), strict=False)
        reduced = [axis for axis, own in pairs if own.is_reduction]
        if step.operator == "welford" and all(axis.is_broadcast for axis in reduced):
            reason = f"cannot take the welford of {source.name}, because all the reduced axes are broadcasts"
            cannot_export(f"{self.title} {reason}.", result.id)
        if self.is_scheduled and any(axis.size == ZERO for axis in reduced):
            reason = f"cannot schedule {result.name}, because it is a reduction over zero elements"
            cannot_export(f"{self.title} {reason}.", result.id)

    def _scalar(self, expr: Expr) -> str:
        if isinstance(expr, Const):
            return self.constant(expr)
        if isinstance(expr, Symbol) and expr in self._variables:
            return self._variables[expr]
        if (source := size_sources(self.before).get(expr)) and source[0] in self._variables:
            return self.syntax["size"].format(self._variables[source[0]], source[1])
        if not isinstance(expr, Call):
            assert isinstance(expr, Symbol)
            return self.free_size(expr)
        if expr.function == "cast":
            return self._cast(self._scalar(expr.args[0]), expr.dtype)
        name = op_of_primitive(expr.function)
        # nvFuser's ceilDiv is the ceiling only of what is not negative, and a scalar input may be.
        is_lacking = name not in self.pointwise or not set(find(Symbol, expr)).isdisjoint(self.final.inputs)
        if name in ("floordiv", "ceil_div") and is_lacking and expr.dtype.is_integer:
            a, b = expr.args
            return self._scalar((a - a % b if name == "floordiv" else a + (-a) % b) / b)
        if name not in self.pointwise:
            cannot_export(f"{self.title} has no {name} on scalars.")
        return self._applied(name, expr.args)

    def free_size(self, size: Symbol) -> str:
        self.notes[
            (
                f"{self.length(size)} is an example value for the size {size.name}, "
                "which is not a size of any input."
            )
        ] = None
        return self.constant(const(self.length(size)))

    # Inputs

    def length(self, size: Expr) -> int:
        """The example value of a size."""
        return evaluate(size, self._sizes) or 0

    def declared_shape(self, tensor: Tensor) -> str:
        """A symbolic size is -1. It is never fixed at 1, which would declare a broadcast."""
        sizes, is_fixed = ((size, self.length(size)) for size in tensor.shape), self.script.has_fixed_sizes
        return self.argument([n if isinstance(x, Const) or (is_fixed and n != 1) else -1 for x, n in sizes])

    def _example(self, given: TensorId | Symbol) -> str:
        if isinstance(given, Symbol):
            return self.number(const(self._sizes.get(given.name, 1), given.dtype))
        tensor = self.final[given]
        layout = tensor.example_layout(tuple(map(self.length, tensor.shape)))
        if contradiction := tensor.contradiction(layout):
            self.notes[f"nvFuser rejects this argument: {contradiction!a}"] = None
        shape, view = allocation_and_view(layout, self.argument)
        limit, dtype = 2 if tensor.dtype is DType.BOOL else self._index_limit(), tensor.dtype
        array = self.syntax["randn" if dtype.is_float else "randint"]
        if dtype.is_float8:  # which PyTorch does not draw
            view = self.syntax["to"].format(dtype=dtype, aten_type=TYPES[dtype].aten) + view
            dtype = DType.FLOAT32
        whole = array.format(shape=shape, limit=limit, dtype=dtype, aten_type=TYPES[dtype].aten) + view
        is_sharded = tensor.mesh and any(device_axes(tensor))
        return self.syntax["shard"].format(whole, self.tensor(tensor.id)) if is_sharded else whole

    def _index_limit(self) -> int:
        """Example integers stay below this, so that any of them can serve as an index."""
        ops = (tensor.op for tensor in self.final if tensor.op)
        sizes = (site.size for op in ops for site in data_sites(self.final, op, self._sizes))
        return max(min(sizes, default=10), 1)


def _is_only_sharded(script: Script) -> bool:
    """Such a fusion is left to nvFuser's own schedulers, which also make its collectives."""
    state = script.state
    products = (
        x
        for x in script.transitions
        if isinstance(x.step, Define) and x.step.operator in ("matmul", "linear")
    )
    if any(state[id_].is_scheduled for taken in products for id_ in taken.made if id_ in state):
        return False  # nvFuser has other loops for these
    types = {axis.parallel for tensor in state for axis in tensor.domain(tensor.loop)}
    is_plain = types <= {ParallelType.SERIAL, *DEVICE_TYPES} and not any(x.is_inlined for x in state)
    return is_plain and is_distributed(state) and not state.reduction_groups


def cannot_export(
    reason: str, *tensors: TensorId, advice: str = 'Use f.export("python") instead.'
) -> NoReturn:
    raise refusal(Kind.CANNOT_EXPORT, f"{reason} {advice}", tensors=tensors)


def _complete_random(given: dict[str, Any], result: Tensor) -> None:
    """nvFuser wants floats for the parameters, and a seed and an offset together or neither."""
    assert result.op
    attributes, names = result.op.attributes, ("low", "high") if "low" in given else ("mean", "std")
    given.update(zip(names, attributes["parameters"], strict=True))
    if given["seed"] is not None or given["offset"] is not None:
        given["seed"], given["offset"] = attributes["seed"] or ZERO, attributes["offset"]


def _means_the_same(name: str, operands: Sequence[Tensor | Expr]) -> bool:
    if name in ("clamp", "threshold") and any(isinstance(bound, Tensor) for bound in operands[1:]):
        return False
    # How a scalar is computed does not matter here, as it is written by itself.
    plain = [x if isinstance(x, Tensor | Const) else Symbol(f"s{k}", x.dtype) for k, x in enumerate(operands)]
    return not differs_in_nvfuser(name, plain)


def _of_kind(expr: Expr, like: DType) -> Expr:
    if (expr.dtype.is_float, expr.dtype.is_integer) == (like.is_float, like.is_integer):
        return expr
    return cast(expr, DType.FLOAT64 if like.is_float else DType.INT64 if like.is_integer else like)


def allocation_and_view(layout: ArrayLayout, spell: Callable[[Any], str]) -> tuple[str, str]:
    """The shape that PyTorch is to allocate, and the call, if any, that then gives the array its layout."""
    if layout.lies_as(ArrayLayout.dense(layout.shape)):
        return spell(list(layout.shape)), ""
    view = [list(layout.shape), list(layout.strides), layout.offset][: 3 if layout.offset else 2]
    return spell([layout.storage_size]), f".as_strided({', '.join(map(spell, view))})"


def stride_order(tensor: Tensor) -> list[int]:
    """nvFuser's stride order: for each logical axis, its place in memory, counted from the innermost."""
    return [tensor.in_memory[::-1].index(axis) for axis in tensor.logical]


def uniform_contiguity(tensor: Tensor) -> bool | None:
    """The one flag that all its axes have, apart from broadcasts and reductions. None if they differ."""
    flags = set(tensor.contiguity) - {None}
    return None if len(flags) > 1 else False not in flags


def format_float(value: float, infinity: str, nan: str) -> str:
    return repr(value) if math.isfinite(value) else nan if math.isnan(value) else "-" * (value < 0) + infinity
