"""The questions that a script asks about its tensors, their transforms and their ID graphs."""

from __future__ import annotations

from typing import Any

from workbench.analysis.id_model.graphs import Mode, id_graph_with, parse_mode
from workbench.arith.expr import Expr
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.python.values import last_name
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.cpp.library.graphs import TransformRef
from workbench.frontend.nvfuser.cpp.values import AxisRef
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.library.overloads import LIBRARY, entry
from workbench.frontend.nvfuser.python.values import IdModel, Operands, ValGraph
from workbench.ids import TensorId
from workbench.ir.op import OpKind
from workbench.ir.python_syntax import TensorRef

LIBRARY.table(
    TensorRef,
    {
        "sched.is_reduction": lambda c, arg: not c[arg].is_input and c[arg].visible != c[arg].logical,
        "Tensor.dtype": lambda c, arg: c[arg].dtype,
        "Tensor.has_root": lambda c, arg: c[arg].root != c[arg].logical,
        "Tensor.definition": lambda c, arg: None if c[arg].is_input else Operands(arg),
    },
)
LIBRARY.table(ValGraph, {"ValGraph.disjoint_val_sets": lambda c, arg: arg})


@entry("sched.tensors", "fusion.vals")
def tensors(c: Building) -> list[TensorRef]:
    return [TensorRef(tensor.id) for tensor in c.state]


@entry("fusion.inputs", "fusion.outputs")
def ends(c: Building, *, name: str) -> list[Any]:
    return [TensorRef(TensorId(x)) if isinstance(x, int) else x for x in getattr(c.state, name)]


@entry("Tensor.is_tensor", "Scalar.is_tensor")
def is_tensor(c: Building, arg: TensorRef | Expr) -> bool:
    return isinstance(arg, TensorRef)


@entry("Expr.input")
def operand(c: Building, arg: Operands, index: int) -> TensorRef | Unknown:
    """An op here does not keep the places of its scalars."""
    tensor = c[arg.tensor]
    if tensor.op and tensor.op.kind is not OpKind.POINTWISE and 0 <= index < len(tensor.producers):
        return TensorRef(tensor.producers[index])
    return Unknown(f"operand {index} of {tensor.name} is not known")


@entry("IterDomain.uses")
def axis_uses(c: Building, arg: AxisRef) -> list[TransformRef]:
    owner = c.owner(arg)
    return [TransformRef(owner.id, each) for each in owner.transforms if arg.id in each.inputs]


@entry("Transform.input", "Transform.output")
def transform_end(c: Building, arg: TransformRef, index: int, *, name: str) -> AxisRef:
    axes = arg.transform.inputs if name == "input" else arg.transform.outputs
    if not 0 <= index < len(axes):
        raise Mismatch
    return AxisRef(arg.tensor, axes[index])


@entry("IdModel")
def id_model(c: Building, *options: Any, **others: Any) -> IdModel:
    return IdModel()


@entry("IdModel.maybe_build_graph")
def graph(c: Building, arg: IdModel, mode: Unknown) -> ValGraph:
    """The text imports `IdMappingMode`, so the reader knows a mode by its name alone."""
    if "IdMappingMode." not in (mode.name or ""):
        raise Mismatch
    chosen = parse_mode(last_name(mode))
    return arg.graphs.setdefault(chosen, ValGraph(c.state, chosen))


@entry("ValGraph.map_vals")
def map_vals(c: Building, arg: ValGraph, val0: AxisRef, val1: AxisRef) -> None:
    c.require_certain()
    arg.mapped.append((val0.id, val1.id))


@entry("ValGraph.strict_are_mapped")
def are_mapped(c: Building, arg: ValGraph, entry0: AxisRef, entry1: AxisRef) -> bool | Unknown:
    c.spend(len(arg.state.axes) + len(arg.mapped))
    if not {entry0.id, entry1.id}.union(*arg.mapped) <= arg.state.axes.keys():
        return Unknown("the graph was built before these axes were")
    if arg.mapped and arg.mode in (Mode.LOOP, Mode.IEL):
        return Unknown(f"the reader cannot add a mapping to the {arg.mode} graph")
    return id_graph_with(arg.state, arg.mode, arg.mapped).mapped(entry0.id, entry1.id)
