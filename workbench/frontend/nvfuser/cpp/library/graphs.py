"""Questions about ops, transforms and ID graphs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from workbench.analysis.id_model.graphs import Mode, id_graph, parse_mode
from workbench.arith.expr import Const, Symbol, find
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Enumerator, OfFusion
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.queries import tensor_refs
from workbench.frontend.nvfuser.cpp.overloads import METHODS, function, method
from workbench.frontend.nvfuser.cpp.values import AxisRef, TheFusion
from workbench.ids import TensorId
from workbench.ir.op import Op, OpKind
from workbench.ir.python_syntax import TensorRef
from workbench.ir.state import State
from workbench.ir.transforms import Merge, Split, Transform


@dataclass(frozen=True, slots=True)
class OpRef(OfFusion):
    op: Op


@dataclass(frozen=True, slots=True)
class TransformRef(OfFusion):
    tensor: TensorId
    transform: Transform


@dataclass(frozen=True, slots=True)
class Model(OfFusion):
    """An IdModel or one of its graphs. It knows the fusion as it was when built."""

    state: State
    mode: Mode | None = None


@method("definition")
def definition(c: Context, value: TensorRef | AxisRef) -> OpRef | TransformRef | None:
    if isinstance(value, TensorRef):
        return OpRef(op) if (op := c[value].op) else None
    owner = c.owner(value)
    return TransformRef(owner.id, owner.definitions[value.id]) if value.id in owner.definitions else None


@method("inputs")
def operands(c: Context, made: OpRef) -> list[TensorRef]:
    """Known only where all are tensors: an op here does not keep the places of its scalars."""
    op = made.op
    if op.kind is not OpKind.CAT and any(find(kind, *op.values) for kind in (Const, Symbol)):
        raise Mismatch
    return tensor_refs(op.producers)


METHODS.table(OpRef, {"outputs": lambda c, made: tensor_refs(made.op.outputs)})
METHODS.table(Model, {"disjointValSets": lambda c, graph: graph})


@function("dynamic_cast")
def transform_cast(c: Context, made: TransformRef, *, template: str) -> TransformRef | None:
    return made if is_transform(c, made, template=template.rstrip("*")) else None


@method("isA")
def is_transform(c: Context, made: TransformRef, *, template: str) -> bool:
    return type(made.transform).__name__ == template


@method("outer", "inner")
def half(c: Context, made: TransformRef, *, name: str) -> AxisRef:
    if not isinstance(made.transform, Split | Merge):
        raise Mismatch
    return AxisRef(made.tensor, made.transform.outer if name == "outer" else made.transform.inner)


@function("IdModel", "ComputeAtMap")
def model(c: Context, fusion: TheFusion, *options: Any) -> Model:
    c.spend(len(c.state.tensors) * 20)  # its graphs are built when it is first asked
    return Model(c.state)


@method("idGraph", "buildGraph", "maybeBuildGraph")
def graph(c: Context, model: Model, mode: Enumerator) -> Model:
    return Model(model.state, parse_mode(mode.name))


@method(*(f"build{mode}Graph" for mode in ("Exact", "AlmostExact", "Broadcast", "Permissive", "Loop")))
def named_graph(c: Context, model: Model, *, name: str) -> Model:
    return Model(model.state, parse_mode(name[5:-5]))


@method("strictAreMapped", "permissiveAreMapped", "areMapped")
def are_mapped(c: Context, graph: Model, a: AxisRef, b: AxisRef) -> bool | Unknown:
    if graph.mode is None or not {a.id, b.id} <= graph.state.axes.keys():
        return Unknown("the graph does not hold both axes")
    return id_graph(graph.state, graph.mode).mapped(a.id, b.id)


@method("areMapped")
def are_mapped_by_mode(c: Context, model: Model, a: AxisRef, b: AxisRef, mode: Enumerator) -> bool | Unknown:
    """ComputeAtMap's looser modes are not quite IdModel's, which are the ones here."""
    if mode.name not in ("EXACT", "ALMOSTEXACT"):
        raise Mismatch
    return are_mapped(c, graph(c, model, mode), a, b)
