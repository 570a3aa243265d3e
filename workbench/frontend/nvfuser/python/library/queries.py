"""The questions that a script asks about its tensors, their transforms and their ID graphs."""

from __future__ import annotations

from typing import Any

from workbench.arith.expr import Expr
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.python.values import last_name
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.cpp.library.graphs import OpRef
from workbench.frontend.nvfuser.cpp.library.id_model import IdModel, ValGraph
from workbench.frontend.nvfuser.cpp.values import AxisRef
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.library.overloads import LIBRARY, entry
from workbench.ids import TensorId
from workbench.ir.op import OpKind
from workbench.ir.python_syntax import TensorRef

LIBRARY.table(
    TensorRef,
    {
        "sched.is_reduction": lambda c, arg: not c[arg].is_input and c[arg].visible != c[arg].logical,
        "Tensor.dtype": lambda c, arg: c[arg].dtype,
        "Tensor.has_root": lambda c, arg: c[arg].root != c[arg].logical,
    },
)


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
def operand(c: Building, arg: OpRef, index: int) -> TensorRef | Unknown:
    """An op here does not keep the places of its scalars."""
    if arg.op.kind is not OpKind.POINTWISE and 0 <= index < len(arg.op.producers):
        return TensorRef(arg.op.producers[index])
    return Unknown(f"operand {index} of {c.state[arg.op.outputs[0]].name} is not known")


@entry("IdModel")
def id_model(c: Building, *options: Any, **others: Any) -> IdModel:
    return IdModel(c.state)


@entry("IdModel.maybe_build_graph")
def graph(c: Building, arg: IdModel, mode: Unknown) -> ValGraph:
    """The text imports `IdMappingMode`, so the reader knows a mode by its name alone."""
    if "IdMappingMode." not in (mode.name or ""):
        raise Mismatch
    return arg.graph(last_name(mode))


@entry("ValGraph.strict_are_mapped")
def are_mapped(c: Building, arg: ValGraph, entry0: AxisRef, entry1: AxisRef) -> bool | Unknown:
    try:
        return arg.partition(c, entry0, entry1).mapped(entry0.id, entry1.id)
    except Mismatch:
        return Unknown(
            "the graph was built before these axes existed, "
            "or uses a mapping mode that the workbench does not have"
        )
