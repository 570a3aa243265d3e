"""What the two exports to nvFuser share: variables, the spelling of calls, and example arguments."""

from __future__ import annotations

import inspect
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from string import Formatter
from typing import Any, ClassVar

from workbench.analysis.sizes import example_sizes
from workbench.arith.dtypes import DType, parse_dtype
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ZERO, Call, Const, Expr, Symbol, as_expr, cast, const, find
from workbench.diagnostics import Kind, refusal
from workbench.export.equivalents import Applied, equivalent
from workbench.export.fields import fields_of
from workbench.export.formulas import OPS_OF_PRIMITIVES, size_sources
from workbench.export.retracing import DEFINING, Trace
from workbench.ir.op import Load, TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import Step
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Tail
from workbench.ops import OPERATORS
from workbench.ops.formulas import FORMULAS
from workbench.schedule.policies.allocation_order import InferAllocationOrder
from workbench.schedule.primitives.define import AddInput, AddScalar, Define, OrderInputs, Rename, SetSizes
from workbench.schedule.primitives.loops import SetAllocationOrder

_DTYPES = "Bool Char Byte Short UInt16 Int32 UInt32 Int UInt64 Half BFloat16 Float Double"
DTYPE_NAMES = dict(zip(DType, _DTYPES.split(), strict=True))
_UNWRITTEN = (AddInput, AddScalar, OrderInputs, Rename, SetSizes)
_NO_SCHEDULE = (*DEFINING, Rename, SetAllocationOrder, InferAllocationOrder)


def arguments_of(step: Define) -> dict[str, Any]:
    """By the operator's own names, with its defaults."""
    bound = inspect.signature(OPERATORS[step.operator]).bind(None, *step.arguments, **dict(step.options))
    bound.apply_defaults()
    return bound.arguments


class Writer(Formatter, ABC):
    """Fills a template for each op and step. In `{field:how}`, the method `_how` spells the field."""

    title: ClassVar[str]
    reserved: ClassVar[frozenset[str]]
    ops: ClassVar[Mapping[str, str]]
    pointwise: ClassVar[Mapping[str, str]]

    def __init__(self, trace: Trace) -> None:
        self.trace, self.final = trace, trace.state
        self.state = self.final
        for tensor in self.final:
            if tensor.dtype.is_integer and tensor.dtype not in (DType.INT32, DType.INT64):
                message = (
                    f'{tensor.name} is {tensor.dtype}, which {self.title} cannot take. Export it as "python".'
                )
                raise refusal(Kind.CANNOT_EXPORT, message, tensors=[tensor.id])
        self.sizes = example_sizes(self.final)
        self.lines: list[str] = []
        self.notes = dict.fromkeys(trace.notes)
        self.is_scheduled = any(not isinstance(step, _NO_SCHEDULE) for step, _ in trace.steps)
        self._variables: dict[TensorId | Symbol, str] = {}
        self._taken = set(self.reserved)

    @classmethod
    @abstractmethod
    def template(cls, step: Step) -> str | None:
        """For a step that is not an op. None if nvFuser lacks it."""

    @classmethod
    def has(cls, step: Step) -> bool:
        if isinstance(step, Define):
            return step.operator in cls.ops or step.operator in cls.pointwise
        if getattr(step, "policy", "classic") != "classic" or getattr(step, "promotion", None):
            return False
        if getattr(step, "rule", "nvfuser") != "nvfuser":
            return False
        if getattr(step, "tail", Tail.GUARD) is not Tail.GUARD or getattr(step, "readers", None):
            return False
        # nvFuser takes an empty list for all.
        is_empty = () in (getattr(step, "selected", None), getattr(step, "types", None))
        return isinstance(step, _UNWRITTEN) or (not is_empty and cls.template(step) is not None)

    @abstractmethod
    def code(self) -> str: ...

    @abstractmethod
    def declare(self, given: Tensor | Symbol, variable: str) -> None: ...

    @abstractmethod
    def bind(self, variables: list[str], call: str) -> None: ...

    @abstractmethod
    def constant(self, value: Const) -> str: ...

    @abstractmethod
    def operand_of(self, consumer: str, place: int) -> str: ...

    @abstractmethod
    def size_of(self, tensor: str, axis: int) -> str: ...

    @abstractmethod
    def cast(self, value: str, dtype: DType) -> str: ...

    def write_steps(self) -> None:
        is_reordered = any(isinstance(step, OrderInputs) for step, _ in self.trace.steps)
        for step, before, after in self.trace.with_outcomes():
            self.state = before
            for given in self.final.inputs if is_reordered else after.inputs:
                if given not in self._variables:
                    declared = given if isinstance(given, Symbol) else self.first_made(given)
                    self.declare(declared, self.new_variable(given))
            if not isinstance(step, _UNWRITTEN):
                call = self.op(step) if isinstance(step, Define) else self.step(step)
                makes_some = len(after.tensors) > len(self.state.tensors)
                self.bind([self.new_variable(made) for made in after.results if makes_some], call)

    def op(self, step: Define) -> str:
        if step.operator in self.pointwise:
            return self._pointwise(step)
        given = arguments_of(step)
        self._check_reduction(step)
        # nvFuser wants these to be of the result's own kind: bool, integer or float.
        if step.operator == "pad":
            given["value"] = _of_kind(given["value"], self.state[given["x"].id].dtype)
        elif step.operator == "iota":
            given |= {key: _of_kind(given[key], parse_dtype(given["dtype"])) for key in ("start", "step")}
        return self.vformat(self.ops[step.operator], (), given)

    def _pointwise(self, step: Define) -> str:
        operands = [self.state[x.id] if isinstance(x, TensorRef) else as_expr(x) for x in step.arguments]
        if dict(step.options).get("nvfuser"):
            return self._applied(Applied(step.operator, tuple(operands)))
        result = self.final[step.apply(self.state).results[0]]
        call = equivalent(step.operator, operands, result)
        if not call.makes_one_tensor:
            self.notes[
                f"{result.name!a} takes several ops, as nvFuser's {step.operator} is not the same."
            ] = None
        return self._applied(call)

    def _applied(self, value: Applied | Tensor | Expr) -> str:
        if not isinstance(value, Applied):
            return self._tensor(value.id) if isinstance(value, Tensor) else self._scalar(value)
        call = f"{self.pointwise[value.name]}({', '.join(map(self._applied, value.operands))})"
        return self.cast(call, value.dtype) if value.dtype else call

    def _check_reduction(self, step: Define) -> None:
        """nvFuser makes no reduction axis of a broadcast or of an axis with no elements."""
        after = step.apply(self.state)
        result = after[after.results[0]]
        if not result.op or not result.op.reducer:
            return
        source = after[result.producers[0]]
        pairs = zip(source.domain(source.visible), result.domain(result.root), strict=False)
        reduced = [axis for axis, own in pairs if own.is_reduction]
        if step.operator == "welford" and all(axis.is_broadcast for axis in reduced):
            message = (
                f"{self.title} cannot take the welford of {source.name}, which has no real axis to reduce."
            )
        elif self.is_scheduled and any(axis.size == ZERO for axis in reduced):
            message = f"{self.title} has no loops to schedule for {result.name}, a reduction of no elements."
        else:
            return
        raise refusal(Kind.CANNOT_EXPORT, f"{message} Export as Python.", tensors=[result.id])

    def step(self, step: Step) -> str:
        return self.vformat(self.template(step) or "", (), fields_of(step))

    def new_variable(self, held: TensorId | Symbol) -> str:
        name = held.name if isinstance(held, Symbol) else self.final[held].name
        stem = re.sub(r"^(?![A-Za-z])", "v", re.sub(r"[^A-Za-z0-9]+", "_", name))
        choices = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        self._variables[held] = variable = next(x for x in choices if x not in self._taken)
        self._taken.add(variable)
        return variable

    def format_field(self, value: Any, format_spec: str) -> str:
        return str(getattr(self, f"_{format_spec}")(value) if format_spec else value)

    def _tensor(self, tensor: TensorId) -> str:
        """One that an op made on the way is reached through its consumer."""
        if tensor not in self._variables:
            consumer = self.state[self.state[tensor].consumers[0]]
            call = self.operand_of(self._tensor(consumer.id), consumer.producers.index(tensor))
            self.bind([self.new_variable(tensor)], call)
        return self._variables[tensor]

    def _tensors(self, tensors: Iterable[TensorId] | None) -> str:
        return ", ".join(map(self._tensor, tensors or ()))

    def _value(self, value: Any) -> str:
        if isinstance(value, TensorRef):
            return self._tensor(value.id)
        return self._scalar(Symbol(value) if isinstance(value, str) else as_expr(value))

    def _values(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self._value, values))

    def _numbers(self, values: Any) -> str:
        listed = values if isinstance(values, tuple) else (values,)
        return ", ".join(str(getattr(value, "value", value)) for value in listed)

    def _dtype(self, dtype: Any) -> str:
        return "Null" if dtype is None else DTYPE_NAMES[parse_dtype(dtype)]

    def _scalar(self, expr: Expr) -> str:
        if isinstance(expr, Const):
            return self.constant(expr)
        if isinstance(expr, Symbol) and expr in self._variables:
            return self._variables[expr]
        if (source := size_sources(self.state).get(expr)) and source[0] in self._variables:
            return self.size_of(self._variables[source[0]], source[1])
        if not isinstance(expr, Call):
            return self.free_size(expr)
        if expr.function == "cast":
            return self.cast(self._scalar(expr.args[0]), expr.dtype)
        name = OPS_OF_PRIMITIVES.get(expr.function, expr.function)
        # nvFuser's ceilDiv is the ceiling only of what is not negative, and a scalar input may be.
        is_lacking = name not in self.pointwise or not set(find(Symbol, expr)).isdisjoint(self.final.inputs)
        if name in ("floordiv", "ceil_div") and is_lacking and expr.dtype.is_integer:
            a, b = expr.args
            whole = a - a % b if name == "floordiv" else a + (-a) % b
            return self._scalar(whole / b)
        if name not in self.pointwise:
            raise refusal(Kind.CANNOT_EXPORT, f"{self.title} has no {name} on scalars. Export as Python.")
        return f"{self.pointwise[name]}({self._values(expr.args)})"

    def free_size(self, size: Expr) -> str:
        value = self.length(size)
        self.notes[f"{value} stands for the size {getattr(size, 'name', '')!a}, which no input has."] = None
        return self.constant(const(value))

    def length(self, size: Expr) -> int:
        return evaluate(size, self.sizes) or 0

    def example(self, scalar: Symbol) -> Const:
        return const(self.sizes.get(scalar.name, 1), scalar.dtype)

    def declared_shape(self, tensor: Tensor) -> list[int]:
        """A symbolic size is -1. It is never fixed at 1, which would declare a broadcast."""
        sizes = ((size, self.length(size)) for size in tensor.shape)
        is_fixed = self.trace.has_fixed_sizes
        return [n if isinstance(size, Const) or (is_fixed and n != 1) else -1 for size, n in sizes]

    def layout(self, tensor: Tensor) -> ArrayLayout:
        """Of an input's example array."""
        layout = tensor.example_layout(tuple(map(self.length, tensor.shape)))
        if contradiction := tensor.contradiction(layout):
            self.notes[f"nvFuser refuses this argument: {contradiction!a}"] = None
        return layout

    def integer_limit(self) -> int:
        """Example integers stay below this, so that any of them can serve as an index."""
        loads = [load for tensor in self.final if tensor.op for load in tensor.op.loads]
        indexed = [
            self.length(size)
            for load in loads
            for index, size in zip(load.indices, self.final[load.tensor].shape, strict=True)
            if find(Load, index)
        ]
        return max(min(indexed, default=10), 1)

    def first_made(self, tensor: TensorId) -> Tensor:
        """An input as it was declared, before any step laid it out anew."""
        return next(
            after[tensor] for _, _, after in self.trace.with_outcomes() if tensor < len(after.tensors)
        )


def _of_kind(value: Any, like: DType) -> Expr:
    expr = as_expr(value)
    if (expr.dtype.is_float, expr.dtype.is_integer) == (like.is_float, like.is_integer):
        return expr
    return cast(expr, DType.FLOAT64 if like.is_float else DType.INT64 if like.is_integer else like)


def pointwise_names(prefix: str, lacking: Iterable[str]) -> dict[str, str]:
    return {name: prefix + name for name in FORMULAS.keys() - set(lacking)}


def stride_order(tensor: Tensor) -> list[int]:
    inward = tensor.in_memory[::-1]
    return [inward.index(axis) for axis in tensor.logical]


def is_plain(layout: ArrayLayout) -> bool:
    return layout.lies_as(ArrayLayout.dense(layout.shape))


def uniform_contiguity(tensor: Tensor) -> bool | None:
    """The one flag that all its axes have, apart from broadcasts and reductions. None if they differ."""
    flags = set(tensor.contiguity) - {None}
    return None if len(flags) > 1 else False not in flags


def strided_view(layout: ArrayLayout, listed: Callable[[tuple[int, ...]], object]) -> str:
    """The call that makes the array of a flat one, in the language that `listed` writes lists in."""
    offset = f", {layout.offset}" if layout.offset else ""
    return f".as_strided({listed(layout.shape)}, {listed(layout.strides)}{offset})"


def special_float(value: float, infinity: str, nan: str) -> str:
    if math.isfinite(value):
        return repr(value)
    return nan if math.isnan(value) else "-" * (value < 0) + infinity
