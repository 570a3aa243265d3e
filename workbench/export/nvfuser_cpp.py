"""A script as a test in nvFuser's own C++."""

import re
import textwrap
from typing import Any, ClassVar

from workbench.arith.expr import Const, Expr, Symbol
from workbench.export import nvfuser
from workbench.export.retrace import Script
from workbench.ids import AxisId
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import SwizzleType
from workbench.ir_text.op_table import OPS, POINTWISE, STEPS, templates
from workbench.ir_text.spellings import Enumerated, enumerator
from workbench.schedule.policies.inline import InlineAllAt, InlineMost, ReplayAndInline
from workbench.schedule.policies.loop_domains import ScheduleLoopDomainsBy
from workbench.schedule.policies.propagate import ParallelizeLike, ScheduleLoopDomainsLike
from workbench.schedule.primitives.define import Define
from workbench.schedule.primitives.domains import (
    CloneId,
    MapIds,
    MergeIds,
    ParallelizeId,
    ResizeId,
    SetAllocationDomain,
    SplitId,
    SwizzleIds,
)
from workbench.schedule.primitives.load_store import CircularBuffer, SetOpType
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.rewrites.cache import CacheAfter
from workbench.schedule.rewrites.rfactor import RFactor

_WORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const
consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template
this thread_local throw true try typedef typeid typename union unsigned using virtual void volatile wchar_t
while xor xor_eq NULL NAN INFINITY fusion fusion_ptr fg options inputs outputs ke cache at size selector
IrBuilder TensorView TensorViewBuilder makeContigConcreteTensor testValidate KernelExecutor
FusionExecutorCache SetSelector IterDomain Slice OptimizationPass preseg_passes inlineAllAt inlineSelectedAt
shardTensor
"""
_TEST = """\
auto fusion_ptr = std::make_unique<Fusion>();
Fusion& fusion = *fusion_ptr;
FusionGuard fg(&fusion);

{definition}
auto options = at::TensorOptions().device(at::kCUDA, 0);
KernelArgumentHolder inputs;
{inputs}{run}
testValidate(&fusion, outputs, inputs, __LINE__, __FILE__);
"""
_INDEX = "IrBuilder::create<Val>({}L, DataType::Index)"
_FIELDS = {
    "Welford": (".avg", ".var_sum", ".n"),
    "topk": (".values", ".indices"),
    "sdpfa_fwd": (".output", ".logsumexp"),
}
_RUN_AS_SCHEDULED = "KernelExecutor ke;\nke.compile(&fusion, inputs);\nauto outputs = ke.run(inputs);"
_RUN = "FusionExecutorCache cache(std::move(fusion_ptr));\nauto outputs = cache.runFusionWithInputs(inputs);"


class CppWriter(nvfuser.Writer):
    """Writes a `TEST_F` that builds, schedules, runs and validates the fusion.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.sum(f.input("x", (4, "N")), [1], name="y")).split(1, 8, inner=False)
    >>> print(*f.export("cpp").splitlines()[5:10], sep="\\n")
      auto x = makeContigConcreteTensor({4, -1}, DataType::Float);
      fusion.addInput(x);
      auto y = sum(x, {1});
      fusion.addOutput(y);
      y->split(1, 8, false);
    """

    title = "nvFuser"
    language = "cpp"
    reserved = (
        *_WORDS.split(),
        *templates(POINTWISE, "cpp").values(),
        *re.findall(r"(\w+)\(", " ".join(templates((*OPS, *STEPS), "cpp").values())),
    )
    syntax: ClassVar = {
        "list": "{{{}}}",
        "value": "IrBuilder::create<Val>({})",
        "typed value": "IrBuilder::create<Val>({}, {})",
        "size": "size({}, {})",
        "loop": "{}->axis({})",
        "logical": "{}->getLogicalDomain().at({})",
        "root": "{}->getRootDomain().at({})",
        "allocation_domain": "{}->getAllocationDomain().at({})",
        "operand": "ir_utils::producerTvsOf({}).at({})",
        "randn": "at::randn({shape}, options.dtype(at::k{aten_type}))",
        "shard": "shardTensor({}, {})",
        "to": ".to(at::k{aten_type})",
        "randint": "at::randint(0, {limit}, {shape}, options.dtype(at::k{aten_type}))",
    }

    def __init__(self, script: Script) -> None:
        super().__init__(script)
        self._by_hand: dict[AxisId, str] = {}  # the variable of each IterDomain that has one

    def axis(self, axis: AxisId) -> str:
        return self._by_hand.get(axis) or super().axis(axis)

    def program(self, arguments: list[str]) -> str:
        body = _TEST.format(
            definition="".join(f"{line}\n" for line in [*self.lines, *(f"// {x}" for x in self.notes)]),
            inputs="".join(f"inputs.push({argument});\n" for argument in arguments),
            run=_RUN_AS_SCHEDULED if self.is_scheduled else _RUN,
        )
        return f"TEST_F(NVFuserTest, Reproducer) {{\n{textwrap.indent(body, '  ')}}}\n"

    def declare(self, given: Tensor | Symbol, variable: str) -> None:
        dtype = self.literal(given.dtype)
        if isinstance(given, Symbol):
            call = f"IrBuilder::create<Val>({dtype})"
        elif not given.allocation and not given.expanded and not given.noncontiguous:
            call = f"makeContigConcreteTensor({self.declared_shape(given)}, {dtype})"
        else:
            expanded = [bool(axis.expanded) for axis in given.domain(given.logical)]
            shape = f"std::vector<int64_t>{self.declared_shape(given)}"
            call = f"TensorViewBuilder().shape({shape}).dtype({dtype})"
            call += f".expanded({self.argument(expanded)})" if any(expanded) else ""
            call += f".strideOrder({self.argument(nvfuser.stride_order(given))})" if given.allocation else ""
            # Given one flag and a stride order, TensorViewBuilder misplaces a broadcast.
            call += f".contiguity({self._contiguity_list(given)}).build()"
        self.lines += [f"auto {variable} = {call};", f"fusion.addInput({variable});"]

    def bind(self, variables: list[str], call: str) -> None:
        if len(variables) > 1:
            several = f"{variables[0]}_siblings"
            parts = _FIELDS.get(call.partition("(")[0], [f"[{at}]" for at in range(len(variables))])
            self.lines.append(f"auto {several} = {call};")
            self.lines += [f"auto {v} = {several}{part};" for v, part in zip(variables, parts, strict=True)]
        elif "\n" in call:  # its variables get a scope of their own
            self.lines += ["{", textwrap.indent(f"{call};", "  "), "}"]
        else:
            self.lines.append(f"auto {variables[0]} = {call};" if variables else f"{call};")

    def op_template(self, step: Define, given: dict[str, Any]) -> str:
        match step.operator:
            case "reshape" if given["original"] is not None:
                return "reshape({x}, {original}, {shape})"
            case "fused_multiply_sum" if not self.before[given["x"].id].dtype.is_half:
                if self.is_scheduled:
                    reason = (
                        f"nvFuser can schedule `{step.summary(self.before)}` as a single op "
                        "only for 16-bit floats."
                    )
                    nvfuser.cannot_export(reason, advice='Undo the schedule, or use f.export("python").')
                return "sum(mul({x}, {y}), {axes})"
            case "scan" | "scatter" if given["combine"]:
                given["combine"] = f"BinaryOpType::{given['combine'].title()}"
            case "slice" if not all(isinstance(x, int | Const) for x in (*given["starts"], *given["stops"])):
                given["ranges"] = list(zip(given["starts"], given["stops"], strict=True))
                return "slice({x}, std::vector<Slice>{ranges!v})"
        return self.templates[step.operator]

    def step_template(self, step: Step, given: dict[str, Any]) -> str:
        match step:
            case SetAllocationOrder() | SetAllocationDomain():
                tensor, domain = self.after[step.tensor], f"{self.tensor(step.tensor)}->getLogicalDomain()"
                given["order"] = [f"{domain}.at({axis})" for axis in given.get("order", ())]
                flag = nvfuser.uniform_contiguity(tensor)
                given["contiguity"] = self._contiguity_list(tensor) if flag is None else flag
            case RFactor() if len(outputs := self.before.op_outputs(step.tensor)) > 1:
                given["siblings"] = list(map(self.tensor, outputs))
                return "{tensor}->rFactor({axes}, {siblings})"
            case CacheAfter(readers=readers) if readers:
                given["readers"] = [f"{self.tensor(reader)}->definition()" for reader in readers]
                given["cache_op"] = step.cache_op or "CacheOp::Unspecified"
                return "{tensor}->cacheAfter({op_type}, {cache_op}, true, {readers})"
            case SetOpType(cache_op=cache_op) if cache_op:
                copy = f"{self.tensor(step.tensor)}->definition()->as<LoadStoreOp>()"
                given["cache_op"] = f";\n{copy}->setCacheOp({self.literal(cache_op)})"
            case CircularBuffer(warp_specialized=None):
                return "{tensor}->circularBuffer({stages}{prefetch:, %})"
            case ReplayAndInline():
                given["mode"] = step.mode.title().replace("_", "")
            case InlineMost() | InlineAllAt():
                given["function"] = "inlineSelectedAt" if step.selected else "inlineAllAt"
            case ParallelizeLike() if step == ParallelizeLike(step.tensor):
                return "scheduler_utils::parallelizeAllLike({tensor})"
            case ParallelizeLike():
                given["types"] = step.types or ()
            case ScheduleLoopDomainsLike():
                reference = self.before[step.reference]
                loops = reference.loop[: reference.loop_boundary(step.position)]
                given["position"] = list(map(self.axis, loops)) if step.ids is None else ""
            case ScheduleLoopDomainsBy():
                given["ids"] = [f"{axis}->definition()" for axis in given["ids"]]
                given["direction"] = step.direction.title()
            case SplitId() | MergeIds() | ResizeId() | SwizzleIds() | CloneId() | MapIds() | ParallelizeId():
                given |= self._arguments_by_hand(step)
        return self.templates[step.kind]

    def _arguments_by_hand(self, step: Step) -> dict[str, str]:
        """`IterDomain`'s own functions take sizes as `Val`s, and their results need variables."""
        given = {
            name: _INDEX.format(self.argument(size)) if isinstance(size, Const) else self.argument(size, True)
            for name, size in step.fields.items()
            if isinstance(size, Expr)
        }
        made = [axis for axis in self.after.axes if axis >= self.before.next_axis]
        self._by_hand |= {axis: self.new_variable(f"id{axis}") for axis in made}
        return given | {"made": ", ".join(map(self.axis, made))}

    def literal(self, value: Any) -> str:
        if isinstance(value, SwizzleType) and value is not SwizzleType.XOR:
            nvfuser.cannot_export(f"nvFuser can index only the XOR swizzle, and this one is {value}.")
        if isinstance(value, Enumerated):
            return enumerator(value, "cpp")
        return "nullptr" if value is None else str(value).lower()

    def number(self, value: Const) -> str:
        if value.dtype.is_float:
            return nvfuser.format_float(value.value, "std::numeric_limits<double>::infinity()", "double(NAN)")
        if value.value == -(2**63):
            return "std::numeric_limits<int64_t>::min()"
        return self.literal(value.value) + "L" * value.dtype.is_integer

    def free_size(self, size: Symbol) -> str:
        found = re.fullmatch(r"(grid|block)Dim\.([xyz])", size.name)
        if not found or size.name in self.final.sizes:
            return super().free_size(size)
        return f"NamedScalar::getParallelDim(ParallelType::{'B' if found[1] == 'grid' else 'T'}ID{found[2]})"

    def _contiguity_list(self, tensor: Tensor) -> str:
        """In braces alone, a single flag would be taken for the overload that takes a bool."""
        flags = self.argument(["std::nullopt" if flag is None else flag for flag in tensor.contiguity])
        return "std::vector<std::optional<bool>>" * (len(tensor.contiguity) < 2) + flags
