"""Steps as a test in nvFuser's own C++."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, Symbol, as_expr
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
from workbench.ir.domain import AxisId, ParallelType
from workbench.ir.op import TensorId
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.define import Define

# In templates, angle quotes stand for C++'s braces.
_INTEGERS, _VALUES = "std::vector<int64_t>", "std::vector<Val*>"
_OPS = {
    "set": "set({x:value})",
    "cast": "castOp(DataType::{dtype:dtype}, {x:value})",
    "broadcast": "broadcast({x:value}, «{is_new:flags}»)",
    "squeeze": f"squeeze({{x:value}}, {_INTEGERS}«{{axes:numbers}}»{{squeeze_expanded:option}})",
    "expand": "expand({x:value}, «{shape:values}»)",
    **{name: f"{name}({{x:value}}, «{{axes:numbers}}»{{dtype:accumulator}})" for name in ("sum", "prod")},
    **{name: f"{name}({{x:value}}, «{{axes:numbers}}»)" for name in ("max", "min")},
    "welford": "Welford({x:value}, «{axes:numbers}»)",
    "fused_multiply_sum": "fusedMultiplySum({x:value}, {y:value}, «{axes:numbers}»)",
    "reshape": f"reshape({{x:value}}, {_VALUES}«{{shape:values}}»)",
    "flatten": "flatten({x:value}, {start}, {end})",
    "permute": f"permute({{x:value}}, {_INTEGERS}«{{order:numbers}}»)",
    "pad": "pad({x:value}, «{widths:values}», {value:value})",
    "slice": f"slice({{x:value}}, {_INTEGERS}«{{starts:numbers}}», {_INTEGERS}«{{stops:numbers}}»)",
    "cat": "cat(«{tensors:values}», {axis})",
    "select": "select({x:value}, {axis}, {index:value})",
    "index_select": "indexSelect({x:value}, {axis}, {index:value})",
    "gather": "gather({x:value}, {axis}, {index:value})",
    "take_along_axis": "takeAlongAxis({x:value}, {index:value}, {axis})",
    "full": "full(«{shape:values}», {value:value}, DataType::{dtype:dtype})",
    "iota": "iota({length:value}, {start:value}, {step:value}, DataType::{dtype:dtype})",
}
_STEPS = {
    "output": "fusion.addOutput({tensor:tensor})",
    "split": "{tensor:tensor}->split({axis}, {factor:factor}{inner:side})",
    "merge": "{tensor:tensor}->merge({outer}{inner:option})",
    "reorder": "{tensor:tensor}->reorder(«{moves:moves}»)",
    "parallelize": "{tensor:tensor}->axis({axis})->parallelize(ParallelType::{parallel})",
    "set_memory": "{tensor:tensor}->setMemoryType(MemoryType::{memory:capital})",
    "set_allocation_order": "{tensor:tensor}->setAllocationDomain(«{axes}», {contiguity})",
    "infer_allocation_order": "OptimizationPass<preseg_passes::AllocationDomainPass>::runPass(&fusion)",
    "cache_before": "{tensor:tensor}->cacheBefore()",
    "cache_after": "{tensor:tensor}->cacheAfter()",
    "cache_fork": "{tensor:tensor}->cacheFork()",
    "rfactor": "{tensor:tensor}->rFactor(«{axes:numbers}»{siblings})",
    "inline_at": "{tensor:tensor}->inlineAt({position}{best_effort:option})",
    "compute_with": "{tensor:tensor}->computeWith({position}{best_effort:option})",
    "replay_and_inline": "{tensor:tensor}->computeAt({consumer:tensor}, {position}{mode:mode})",
    "inline_most": "inlineMost({lists})",
    "inline_all_at": "inline{which}{tensor:tensor}, {position}, {best_effort:flags}{uninlinable:axes})",
    "propagate": "TransformPropagator propagator({tensor:tensor}, {position});\n{selected:selector}"
    "MaxLogicalDomainInfoSpanningTree({tensor:tensor}{selects}).traverse(&propagator)",
    "parallelize_like": "scheduler_utils::parallelizeAllLike({tensor:tensor}{limits})",
    "schedule_loop_domains_like": "scheduler_tools::scheduleLoopDomainsLike(«{tensors:tensors}», {loops})",
}
_POINTWISE = pointwise_names("", ["floordiv"]) | {"ceil_div": "ceilDiv"}
_WORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const
consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template
this thread_local throw true try typedef typeid typename union unsigned using virtual void volatile wchar_t
while xor xor_eq NULL NAN INFINITY fusion fusion_ptr fg options inputs outputs ke cache at size selector
IrBuilder TensorView TensorViewBuilder makeContigConcreteTensor testValidate KernelExecutor
FusionExecutorCache SetSelector IterDomain Slice OptimizationPass preseg_passes
"""
_CALLS = " ".join([*_OPS.values(), *_STEPS.values()])
_ATEN_TYPES = DTYPE_NAMES | {DType.INT32: "Int", DType.INT64: "Long"}


def _braced(values: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, values))}}}"


class CppWriter(Writer):
    title = "nvFuser"
    ops = _OPS
    pointwise = _POINTWISE
    reserved = frozenset([*_WORDS.split(), *_POINTWISE.values(), *re.findall(r"(\w+)[(\[]", _CALLS)])

    @classmethod
    def template(cls, step: Step) -> str | None:
        return _STEPS.get(step.kind)

    def code(self) -> str:
        self.write_steps()
        start = ["auto fusion_ptr = std::make_unique<Fusion>();", "Fusion& fusion = *fusion_ptr;"]
        run = self._run()
        notes = [f"// {note}" for note in self.notes]
        body = [*start, "FusionGuard fg(&fusion);", "", *self.lines, *notes, "", *run]
        text = "\n".join(body).replace("«", "{").replace("»", "}")
        return f"TEST_F(NVFuserTest, Reproducer) {{\n{re.sub(r'(?m)^(?=.)', '  ', text)}\n}}\n"

    def declare(self, given: Tensor | Symbol, variable: str) -> None:
        dtype = f"DataType::{DTYPE_NAMES[given.dtype]}"
        if isinstance(given, Symbol):
            call = f"IrBuilder::create<Val>({dtype})"
        elif not (tensor := given).allocation and not tensor.expanded and not tensor.noncontiguous:
            call = f"makeContigConcreteTensor({_braced(self.declared_shape(tensor))}, {dtype})"
        else:
            expanded = self._flags(tuple(bool(axis.expanded) for axis in tensor.domain(tensor.logical)))
            call = (
                f"TensorViewBuilder().shape({_INTEGERS}{_braced(self.declared_shape(tensor))}).dtype({dtype})"
            )
            call += f".expanded(«{expanded}»)" if "true" in expanded else ""
            call += f".strideOrder({_braced(stride_order(tensor))})" if tensor.allocation else ""
            call += f".contiguity({_contiguity(tensor)}).build()"
        self.lines += [f"auto {variable} = {call};", f"fusion.addInput({variable});"]

    def bind(self, variables: list[str], call: str) -> None:
        if len(variables) > 1:
            several = f"{variables[0]}_siblings"
            parts = (".avg", ".var_sum", ".n") if call.startswith("Welford(") else ("[0]", "[1]", "[2]")
            self.lines.append(f"auto {several} = {call};")
            self.lines += [f"auto {v} = {several}{part};" for v, part in zip(variables, parts, strict=True)]
        elif "\n" in call:
            self.lines += ["{", *(f"  {line}" for line in f"{call};".split("\n")), "}"]
        else:
            self.lines.append(f"auto {variables[0]} = {call};" if variables else f"{call};")

    def op(self, step: Define) -> str:
        given = arguments_of(step)
        if step.operator == "reshape" and given["original"] is not None:
            return self.format("reshape({x:value}, «{original:numbers}», «{shape:numbers}»)", **given)
        if step.operator == "fused_multiply_sum" and not self.state[given["x"].id].dtype.is_half:
            if self.is_scheduled:
                message = f"nvFuser has `{step.summary(self.state)}` as one op only for 16-bit floats."
                raise refusal(Kind.CANNOT_EXPORT, f"{message} Undo the schedule, or export as Python.")
            return self.format("sum(mul({x:value}, {y:value}), «{axes:numbers}»)", **given)
        if step.operator == "slice" and not all(
            isinstance(bound, int | Const) for bound in (*given["starts"], *given["stops"])
        ):
            ranges = [
                _braced("nullptr" if bound is None else self._value(bound) for bound in pair)
                for pair in zip(given["starts"], given["stops"], strict=True)
            ]
            return f"slice({self._value(given['x'])}, std::vector<Slice>{_braced(ranges)})"
        return super().op(step)

    def step(self, step: Any) -> str:
        fields = fields_of(step)
        return self.vformat(_STEPS[step.kind], (), fields | self._more_fields(step))

    def _more_fields(self, step: Any) -> dict[str, str]:
        selected = f"«{self._tensors(step.selected)}»" if getattr(step, "selected", None) else ""
        match step.kind:
            case "set_allocation_order":
                domain = f"{self._tensor(step.tensor)}->getLogicalDomain()"
                count = len(self.state[step.tensor].logical)
                return {
                    "axes": ", ".join(f"{domain}.at({axis % count})" for axis in step.order),
                    "contiguity": _contiguity(step.apply(self.state)[step.tensor], may_be_one_flag=True),
                }
            case "rfactor":
                op = self.state[step.tensor].op
                return {"siblings": f", «{self._tensors(op.outputs)}»" if op and op.outputs[1:] else ""}
            case "inline_most":
                lists = (selected and f"std::vector<TensorView*>{selected}") + self._axes(step.uninlinable)
                return {"lists": lists.removeprefix(", ")}
            case "inline_all_at":
                return {"which": f"SelectedAt({selected}, " if selected else "AllAt("}
            case "propagate":
                return {"selects": selected and ", &selector"}
            case "parallelize_like":
                types = _braced(f"ParallelType::{parallel}" for parallel in step.types or ())
                is_limited = selected or step.types or step.position != -1
                lists = f"std::vector<TensorView*>{selected or '{}'}, {types}"
                return {"limits": f", {step.position}, {lists}" if is_limited else ""}
            case "schedule_loop_domains_like":
                name, count = (
                    self._tensor(step.reference),
                    self.state[step.reference].loop_boundary(step.position),
                )
                return {"loops": _braced(f"{name}->axis({axis})" for axis in range(count))}
        return {}

    def constant(self, value: Const) -> str:
        dtype = "" if as_expr(value.value) == value else f", DataType::{DTYPE_NAMES[value.dtype]}"
        return f"IrBuilder::create<Val>({_number(value)}{dtype})"

    def operand_of(self, consumer: str, place: int) -> str:
        return f"ir_utils::producerTvsOf({consumer}).at({place})"

    def size_of(self, tensor: str, axis: int) -> str:
        return f"size({tensor}, {axis})"

    def cast(self, value: str, dtype: DType) -> str:
        return f"castOp(DataType::{DTYPE_NAMES[dtype]}, {value})"

    def free_size(self, size: Expr) -> str:
        if found := re.fullmatch(r"(grid|block)Dim\.([xyz])", getattr(size, "name", "")):
            parallel = ParallelType(f"{'BID' if found[1] == 'grid' else 'TID'}{found[2]}")
            if getattr(size, "name", "") not in self.final.sizes:
                return f"NamedScalar::getParallelDim(ParallelType::{parallel})"
        return super().free_size(size)

    def _flags(self, flags: bool | tuple[bool, ...]) -> str:
        return ", ".join(str(bool(flag)).lower() for flag in (flags if isinstance(flags, tuple) else [flags]))

    def _option(self, value: int | None) -> str:
        return "" if value is None or value is False else f", {str(value).lower()}"

    def _accumulator(self, dtype: Any) -> str:
        return "" if dtype is None else f", false, DataType::{self._dtype(dtype)}"

    def _factor(self, factor: Expr) -> str:
        return str(factor.value) if isinstance(factor, Const) else self._value(factor)

    def _side(self, is_inner: bool) -> str:
        return "" if is_inner else ", false"

    def _moves(self, moves: Iterable[tuple[int, int]]) -> str:
        return ", ".join(map(_braced, moves))

    def _capital(self, word: str) -> str:
        return word.title().replace("_", "")

    def _mode(self, mode: str) -> str:
        return "" if mode == "standard" else f", ComputeAtMode::{self._capital(mode)}"

    def _selector(self, selected: Iterable[TensorId] | None) -> str:
        return "" if selected is None else f"SetSelector selector(«{self._tensors(selected)}»);\n"

    def _axes(self, axes: Iterable[AxisId]) -> str:
        spelt = []
        for axis in (axis for axis in axes if axis in self.state.owners):
            tensor = self.state[self.state.owners[axis]]
            if axis not in tensor.loop:
                message = f"Cannot export an uninlinable axis of {tensor.name} that is not one of its loops."
                raise refusal(Kind.CANNOT_EXPORT, f"{message} Export as Python.", axes=[axis])
            spelt.append(f"{self._tensor(tensor.id)}->axis({tensor.loop.index(axis)})")
        return f", std::unordered_set<IterDomain*>{_braced(spelt)}" if spelt else ""

    def _run(self) -> list[str]:
        arguments = [
            _number(self.example(x)) if isinstance(x, Symbol) else self._array(self.final[x])
            for x in self.final.inputs
        ]
        lines = ["auto options = at::TensorOptions().device(at::kCUDA, 0);", "KernelArgumentHolder inputs;"]
        lines += [f"inputs.push({argument});" for argument in arguments]
        if self.is_scheduled:
            lines += ["KernelExecutor ke;", "ke.compile(&fusion, inputs);", "auto outputs = ke.run(inputs);"]
        else:
            lines.append("FusionExecutorCache cache(std::move(fusion_ptr));")
            lines.append("auto outputs = cache.runFusionWithInputs(inputs);")
        return [*lines, "testValidate(&fusion, outputs, inputs, __LINE__, __FILE__);"]

    def _array(self, tensor: Tensor) -> str:
        layout = self.layout(tensor)
        limit = 2 if tensor.dtype is DType.BOOL else self.integer_limit()
        maker = "at::randn(" if tensor.dtype.is_float else f"at::randint(0, {limit}, "
        options = f"options.dtype(at::k{_ATEN_TYPES[tensor.dtype]})"
        if is_plain(layout):
            return f"{maker}{_braced(layout.shape)}, {options})"
        return f"{maker}{{{layout.storage_size}}}, {options}){strided_view(layout, _braced)}"


def _contiguity(tensor: Tensor, may_be_one_flag: bool = False) -> str:
    """TensorViewBuilder needs the list: given one flag and a stride order, it misplaces a broadcast."""
    if may_be_one_flag and (flag := uniform_contiguity(tensor)) is not None:
        return str(flag).lower()
    flags = ("std::nullopt" if flag is None else str(flag).lower() for flag in tensor.contiguity)
    # In braces alone, a single flag would be taken for the overload that takes a bool.
    return "std::vector<std::optional<bool>>" * (len(tensor.logical) < 2) + _braced(flags)


def _number(value: Const) -> str:
    if value.dtype.is_float:
        return special_float(value.value, "std::numeric_limits<double>::infinity()", "double(NAN)")
    if value.value == -(2**63):
        return "std::numeric_limits<int64_t>::min()"
    return str(value.value).lower() + "L" * value.dtype.is_integer
