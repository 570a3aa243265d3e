"""Steps as a script for nvFuser's direct Python bindings."""

from __future__ import annotations

import keyword
from collections.abc import Iterable
from typing import Any, ClassVar

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, Symbol, as_expr
from workbench.arith.printer import format_extent
from workbench.diagnostics import Kind, refusal
from workbench.export.fields import fields_of
from workbench.export.nvfuser import (
    DTYPE_NAMES,
    Writer,
    arguments_of,
    is_plain,
    pointwise_names,
    special_float,
    stride_order,
    strided_view,
    uniform_contiguity,
)
from workbench.ir.domain import ParallelType
from workbench.ir.op import TensorId
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.define import Define
from workbench.schedule.primitives.loops import MergeAxes, SetAllocationOrder
from workbench.schedule.rewrites.cache import CacheAfter

_CALLS = {
    "set": "{x:value}",
    "cast": "{x:value}, dtype=DataType.{dtype:dtype}",
    "broadcast": "{x:value}, is_broadcast_dim=[{is_new:numbers}]",
    "squeeze": "{x:value}, dims=[{axes:numbers}], squeeze_expanded={squeeze_expanded}",
    "expand": "{x:value}, shape=[{shape:values}]",
    **dict.fromkeys(("sum", "prod"), "{x:value}, dims=[{axes:numbers}]{dtype:accumulator}"),
    **dict.fromkeys(("max", "min", "welford"), "{x:value}, dims=[{axes:numbers}]"),
    "matmul": "{x:value}, {y:value}",
    "linear": "{x:value}, {weight:value}{bias:bias}",
    "reshape": "{x:value}, new_shape=[{shape:values}]",
    "permute": "{x:value}, dims=[{order:numbers}]",
    "pad": "{x:value}, [{widths:values}], {value:value}",
    "slice": "{x:value}, start_indices=[{starts:values}], end_indices=[{stops:values}]",
    "cat": "[{tensors:values}], dim={axis}",
    "select": "{x:value}, {index:held}, dim={axis}",
    **dict.fromkeys(("index_select", "gather", "take_along_axis"), "{x:value}, {index:value}, dim={axis}"),
    "full": "[{shape:values}], {value:value}, dtype=DataType.{dtype:dtype}",
    "iota": "{length:value}, {start:value}, {step:value}, dtype=DataType.{dtype:dtype}",
}
_STEPS = {
    "output": "fd.add_output({tensor:tensor})",
    "split": "{tensor:tensor}.split({axis}, {factor:factor}{inner:side})",
    "merge": "{tensor:tensor}.merge({outer}, {inner})",
    "reorder": "{tensor:tensor}.reorder({moves:moves})",
    "parallelize": "{tensor:tensor}.axis({axis}).parallelize({parallel:parallel})",
    "set_memory": "{tensor:tensor}.set_memory_type({memory:memory})",
    "set_allocation_order": "{tensor:tensor}.set_allocation_domain("
    "[{tensor:tensor}.get_logical_domain()[axis] for axis in [{order:numbers}]], {contiguity})",
    "cache_before": "{tensor:tensor}.cache_before()",
    "cache_after": "{tensor:tensor}.cache_after()",
    "rfactor": "{tensor:tensor}.rfactor([{axes:numbers}])",
    "inline_at": "fd.sched.inline_at({tensor:tensor}, {position}, {best_effort}, [{tensor:tensor}])",
    "inline_all_at": "fd.sched.inline_at({tensor:tensor}, {position}, {best_effort}{selected:chosen})",
    "inline_most": "fd.sched.inline_most({selected:only})",
    "propagate": "fd.sched.transform_like({tensor:tensor}{selected:chosen})",
    "parallelize_like": "fd.sched.parallelize_like({tensor:tensor}, {position}"
    "{selected:chosen}{types:types})",
}
_NAMES = "fd torch inputs outputs float getattr FusionDefinition DataType MemoryType ParallelType"


class DirectWriter(Writer):
    title = "nvfuser_direct"
    ops: ClassVar = {name: f"fd.ops.{name}({arguments})" for name, arguments in _CALLS.items()}
    pointwise = pointwise_names("fd.ops.", ["floordiv", "ceil_div", "gelu"])
    reserved = frozenset([*keyword.kwlist, *_NAMES.split()])

    @classmethod
    def template(cls, step: Step) -> str | None:
        is_partial = step.kind == "propagate" and getattr(step, "position", -1) != -1
        has_siblings = step.kind == "rfactor" and len(getattr(step, "names", ())) > 1
        is_lacking = is_partial or has_siblings or getattr(step, "uninlinable", ())
        return None if is_lacking else _STEPS.get(step.kind)

    def code(self) -> str:
        self.write_steps()
        inputs = [
            _number(self.example(x)) if isinstance(x, Symbol) else self._array(self.final[x])
            for x in self.final.inputs
        ]
        return "\n".join(
            [
                "import torch",
                "from nvfuser_direct import DataType, FusionDefinition, MemoryType, ParallelType",
                "",
                "with FusionDefinition() as fd:",
                *(f"    {line}" for line in self.lines or ["pass"]),
                *(f"    # {note}" for note in self.notes),
                "",
                "inputs = [",
                *(f"    {given}," for given in inputs),
                "]",
                f"outputs = fd.{'manual_' * self.is_scheduled}execute(inputs)",
                "",
            ]
        )

    def declare(self, given: Tensor | Symbol, variable: str) -> None:
        dtype = f"dtype=DataType.{DTYPE_NAMES[given.dtype]}"
        if isinstance(given, Symbol):
            self.bind([variable], f"fd.define_scalar({dtype})")
            return
        if uniform_contiguity(given) is None:
            given = self.final[given.id]  # `set_allocation_domain` takes only one flag for all the axes
        layout = f"contiguity={list(given.contiguity)}"
        layout += f", stride_order={stride_order(given)}" if given.allocation else ""
        self.bind([variable], f"fd.define_tensor(shape={self.declared_shape(given)}, {layout}, {dtype})")

    def bind(self, variables: list[str], call: str) -> None:
        self.lines.append(f"{', '.join(variables)} = {call}" if variables else call)

    def op(self, step: Define) -> str:
        if step.operator in ("matmul", "linear") and self.is_scheduled:
            message = f"nvfuser_direct cannot schedule the loops of `{step.summary(self.state)}`."
            raise refusal(Kind.CANNOT_EXPORT, f"{message} Undo the schedule, or export as Python.")
        if step.operator != "slice":
            return super().op(step)
        given = arguments_of(step)
        shape = self.state[given["x"].id].shape
        starts = [_from_front(start, size, 0) for start, size in zip(given["starts"], shape, strict=True)]
        stops = [_from_front(stop, size, size) for stop, size in zip(given["stops"], shape, strict=True)]
        return self.format(self.ops["slice"], x=given["x"], starts=starts, stops=stops)

    def step(self, step: Step) -> str:
        fields = fields_of(step)
        if isinstance(step, MergeAxes) and step.inner is None:
            fields["inner"] = step.outer + 1
        elif isinstance(step, SetAllocationOrder):
            fields["contiguity"] = uniform_contiguity(self.state[step.tensor])
            if fields["contiguity"] is None:
                return self._declared_order(self.state[step.tensor])
        return self.vformat(_STEPS[step.kind], (), fields)

    def _declared_order(self, tensor: Tensor) -> str:
        """An input with both contiguous and other axes is declared in its last order from the start."""
        earlier = (step for step, before in self.trace.steps if len(before.tensors) < len(self.state.tensors))
        if any(isinstance(step, CacheAfter) and step.tensor == tensor.id for step in earlier):
            message = (
                f"nvfuser_direct cannot reorder {tensor.name} after caching it, as only some of its axes are "
                'contiguous. Set its allocation order first, or export it as "cpp".'
            )
            raise refusal(Kind.CANNOT_EXPORT, message, tensors=[tensor.id])
        return f"# The allocation order of {self._tensor(tensor.id)} is set where it is defined."

    def constant(self, value: Const) -> str:
        """The bindings take a bare bool for an integer."""
        is_bare = as_expr(value.value) == value and value.dtype is not DType.BOOL
        return _number(value) if is_bare else self._held(value)

    def _held(self, value: Any) -> str:
        """Never a bare number."""
        if not isinstance(number := as_expr(value) if isinstance(value, int) else value, Const):
            return self._value(value)
        return f"fd.define_scalar({_number(number)}, dtype=DataType.{DTYPE_NAMES[number.dtype]})"

    def operand_of(self, consumer: str, place: int) -> str:
        return f"{consumer}.definition().input({place})"

    def size_of(self, tensor: str, axis: int) -> str:
        return f"{tensor}.size({axis})"

    def cast(self, value: str, dtype: DType) -> str:
        return f"fd.ops.cast({value}, dtype=DataType.{DTYPE_NAMES[dtype]})"

    def _accumulator(self, dtype: Any) -> str:
        return "" if dtype is None else f", dtype=DataType.{self._dtype(dtype)}"

    def _bias(self, bias: Any) -> str:
        return "" if bias is None else f", {self._value(bias)}"

    def _side(self, is_inner: bool) -> str:
        return "" if is_inner else ", inner_split=False"

    def _factor(self, factor: Expr) -> str:
        if not isinstance(factor, Const):
            note = f"{self.length(factor)} is the example value of the split factor {format_extent(factor)!a}"
            self.notes[f"{note}: the bindings take only a number."] = None
        return str(self.length(factor))

    def _moves(self, moves: Iterable[tuple[int, int]]) -> str:
        return str(dict(moves))

    def _parallel(self, parallel: ParallelType) -> str:
        level = "grid" if parallel.is_block else "block"
        return f"ParallelType.{f'{level}_{parallel[-1]}' if parallel.is_launch else parallel.lower()}"

    def _memory(self, memory: str) -> str:
        return "getattr(MemoryType, 'global')" if memory == "global" else f"MemoryType.{memory}"

    def _only(self, selected: Iterable[TensorId] | None) -> str:
        return "" if selected is None else f"selected_tensors=[{self._tensors(selected)}]"

    def _chosen(self, selected: Iterable[TensorId] | None) -> str:
        return "" if selected is None else f", {self._only(selected)}"

    def _types(self, types: Iterable[ParallelType] | None) -> str:
        return (
            "" if types is None else f", selected_parallel_types={{{', '.join(map(self._parallel, types))}}}"
        )

    def _array(self, tensor: Tensor) -> str:
        layout = self.layout(tensor)
        limit = 2 if tensor.dtype is DType.BOOL else self.integer_limit()
        maker = "torch.randn(" if tensor.dtype.is_float else f"torch.randint(0, {limit}, "
        options = f"dtype=torch.{tensor.dtype}, device='cuda'"
        if is_plain(layout):
            return f"{maker}{list(layout.shape)}, {options})"
        return f"{maker}[{layout.storage_size}], {options}){strided_view(layout, list)}"


def _number(value: Const) -> str:
    return special_float(value.value, "float('inf')", "float('nan')")


def _from_front(bound: Any, size: Expr, default: Any) -> Any:
    """The bindings take neither None nor a bound that counts from the back."""
    number = getattr(bound, "value", bound)
    return default if bound is None else size + number if isinstance(number, int) and number < 0 else bound
