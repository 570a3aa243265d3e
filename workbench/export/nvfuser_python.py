"""A script for nvFuser's direct Python bindings."""

import keyword
from typing import Any, ClassVar

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, Symbol, const
from workbench.arith.printer import format_extent
from workbench.export import nvfuser
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.ir_text.spellings import PYTHON_OP_TYPES, SCANS, Enumerated, enumerator
from workbench.schedule.policies.propagate import ParallelizeLike
from workbench.schedule.primitives.define import Define
from workbench.schedule.primitives.domains import SetAllocationDomain
from workbench.schedule.primitives.load_store import CircularBuffer
from workbench.schedule.primitives.loops import MergeAxes, Reorder, SetAllocationOrder, SplitAxis
from workbench.schedule.primitives.mesh import SetDeviceMesh
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore
from workbench.schedule.rewrites.rfactor import RFactor

_NAMES = "fd torch inputs outputs float getattr FusionDefinition DataType MemoryType ParallelType"
_TAKE_NO_NUMBER = {  # the arguments that the bindings want from `fd.define_scalar`
    "select": ("index",),
    "scatter": ("source",),
    "topk": ("k",),
    **dict.fromkeys(("uniform", "normal"), ("seed", "offset")),
}
_ONLY_IF_USED = "CacheOp", "LoadStoreOpType", "multidevice"
_SCRIPT = """\
from nvfuser_direct import DataType, FusionDefinition, MemoryType, ParallelType{imports}

with FusionDefinition() as fd:
{definition}
inputs = [
{inputs}]
outputs = fd.{run}(inputs)
"""


class DirectWriter(nvfuser.Writer):
    """Writes a script that defines, schedules and runs the fusion.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.sum(f.input("x", (4, "N")), [1], name="y")).split(1, 8, inner=False)
    >>> print(*f.export("nvfuser_direct").splitlines()[4:8], sep="\\n")
        x = fd.define_tensor(shape=[4, -1], contiguity=[True, True], dtype=DataType.Float)
        y = fd.ops.sum(x, dims=[1])
        fd.add_output(y)
        y.split(1, 8, inner_split=False)
    """

    title = "nvfuser_direct"
    language = "python"
    reserved = (*keyword.kwlist, *_NAMES.split(), *_ONLY_IF_USED)
    syntax: ClassVar = {
        "list": "[{}]",
        "value": "{}",
        "typed value": "fd.define_scalar({}, dtype={})",
        "size": "{}.size({})",
        "loop": "{}.axis({})",
        "logical": "{}.get_logical_domain()[{}]",
        "root": "{}.get_root_domain()[{}]",
        "operand": "{}.definition().input({})",
        "randn": "torch.randn({shape}, dtype=torch.{dtype}, device='cuda')",
        "shard": "multidevice.shard_tensor({}, {})",
        "to": ".to(torch.{dtype})",
        "randint": "torch.randint(0, {limit}, {shape}, dtype=torch.{dtype}, device='cuda')",
    }

    @classmethod
    def has(cls, step: Step) -> bool:
        has_siblings = isinstance(step, RFactor) and len(step.names) > 1
        is_pipelined = isinstance(step, CircularBuffer) and not step.warp_specialized
        is_unbound = isinstance(step, CacheAfter | CacheBefore) and step.op_type not in PYTHON_OP_TYPES
        is_unset = isinstance(step, SetDeviceMesh) and not step.devices
        return super().has(step) and not (is_unset or has_siblings or is_pipelined or is_unbound)

    def program(self, arguments: list[str]) -> str:
        lines = [*(self.lines or ["pass"]), *(f"# {note}" for note in self.notes)]
        script = _SCRIPT.format(
            imports="".join(f", {name}" for name in _ONLY_IF_USED if any(name in x for x in self.lines)),
            definition="".join(f"    {line}\n" for line in lines),
            inputs="".join(f"    {argument},\n" for argument in arguments),
            run="manual_execute" if self.is_scheduled else "execute",
        )
        return f"import torch\n{script}" if "torch." in script else script

    def declare(self, given: Tensor | Symbol, variable: str) -> None:
        dtype = f"dtype={self.literal(given.dtype)}"
        if isinstance(given, Symbol):
            self.bind([variable], f"fd.define_scalar({dtype})")
            return
        if nvfuser.uniform_contiguity(given) is None:
            given = self.final[given.id]  # `set_allocation_domain` takes only one flag for all the axes
        layout = f"contiguity={list(given.contiguity)}"
        layout += f", stride_order={nvfuser.stride_order(given)}" if given.allocation else ""
        self.bind([variable], f"fd.define_tensor(shape={self.declared_shape(given)}, {layout}, {dtype})")

    def bind(self, variables: list[str], call: str) -> None:
        self.lines.append(f"{', '.join(variables)} = {call}" if variables else call)

    def op_template(self, step: Define, given: dict[str, Any]) -> str:
        match step.operator:
            case "matmul" | "linear" if self.is_scheduled:
                reason = f"nvfuser_direct cannot schedule the loops of `{step.summary(self.before)}`."
                nvfuser.cannot_export(reason, advice='Undo the schedule, or use f.export("python").')
            case "scan":
                given["function"] = SCANS[given["combine"]]
            case "scatter" if given["combine"]:
                reason = f"nvfuser_direct has no scatter that combines values: `{step.summary(self.before)}`."
                nvfuser.cannot_export(reason, advice='Use f.export("cpp") instead.')
            case "slice":
                shape = self.before[given["x"].id].shape
                given["starts"] = [_from_front(x, n, 0) for x, n in zip(given["starts"], shape, strict=True)]
                given["stops"] = [_from_front(x, n, n) for x, n in zip(given["stops"], shape, strict=True)]
        given.update({name: self._defined(given[name]) for name in _TAKE_NO_NUMBER.get(step.operator, ())})
        return self.templates[step.operator]

    def _defined(self, value: Any) -> str:
        if isinstance(value, int | float | Const):
            return self.typed_constant(value if isinstance(value, Const) else const(value))
        return self.argument(value, as_val=True)

    def step_template(self, step: Step, given: dict[str, Any]) -> str:
        match step:
            case SplitAxis() if not isinstance(step.factor, Const):
                given["factor"], factor = self.length(step.factor), format_extent(step.factor)
                note = f"{given['factor']} is the example value of the split factor {factor!a}"
                self.notes[f"{note}, because nvFuser's Python bindings accept only a constant."] = None
            case MergeAxes(inner=None):
                given["inner"] = step.outer + 1
            case SetDeviceMesh(mesh=mesh) if mesh:
                given["devices"] = f"torch.tensor({mesh.nested()})" if step.shape else step.devices
                given["shape"] = ""
            case Reorder():
                given["moves"] = str(dict(step.moves))
            case ParallelizeLike() if step.types:
                given["types"] = f"selected_parallel_types={{{', '.join(map(self.literal, step.types))}}}"
            case SetAllocationDomain():
                given["contiguity"] = nvfuser.uniform_contiguity(self.after[step.tensor])
                if given["contiguity"] is None:
                    reason = "nvfuser_direct accepts only one contiguity flag for a whole allocation domain."
                    nvfuser.cannot_export(reason, step.tensor, advice='Use f.export("cpp") instead.')
            case SetAllocationOrder():
                given["contiguity"] = nvfuser.uniform_contiguity(self.before[step.tensor])
                if given["contiguity"] is None:  # so it is an input, which `declare` gave its last order
                    self._require_uncached(self.before[step.tensor])
                    return "# The allocation order of {tensor} is set where it is defined."
        return self.templates[step.kind]

    def _require_uncached(self, tensor: Tensor) -> None:
        earlier = (x.step for x in self.script.transitions if x.before.next_tensor < self.before.next_tensor)
        if any(isinstance(step, CacheAfter) and step.tensor == tensor.id for step in earlier):
            reason = (
                f"cannot change the allocation order of {tensor.name} after caching it, because only some "
                "of its axes are contiguous"
            )
            advice = 'Set its allocation order first, or use f.export("cpp").'
            nvfuser.cannot_export(f"nvfuser_direct {reason}.", tensor.id, advice=advice)

    def literal(self, value: Any) -> str:
        if not isinstance(value, Enumerated):
            return str(value)
        enumeration, _, name = (spelled := enumerator(value, "python")).partition(".")
        return f"getattr({enumeration}, {name!r})" if keyword.iskeyword(name) else spelled

    def number(self, value: Const) -> str:
        return nvfuser.format_float(value.value, "float('inf')", "float('nan')")

    def constant(self, value: Const) -> str:
        """The bindings take a bare bool for an integer."""
        return self.typed_constant(value) if value.dtype is DType.BOOL else super().constant(value)


def _from_front(bound: Any, size: Expr, default: Any) -> Any:
    """The bindings take neither None nor a bound that counts from the back."""
    number = bound.value if isinstance(bound, Const) else bound
    return default if bound is None else size + number if isinstance(number, int) and number < 0 else bound
