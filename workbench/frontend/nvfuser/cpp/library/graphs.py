"""Questions about ops and transforms, which nvFuser calls `Expr`s, and about the class of a value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from workbench.analysis.dataflow import in_use
from workbench.analysis.inlining.best_effort_replay import has_borrowed_loops
from workbench.arith.expr import Const, Expr, Symbol, find
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.type_names import template_parts
from workbench.frontend.interp.cpp.values import OfFusion
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.queries import tensor_refs
from workbench.frontend.nvfuser.cpp.names import canonical
from workbench.frontend.nvfuser.cpp.overloads import function, method
from workbench.frontend.nvfuser.cpp.values import AxisRef, TheFusion
from workbench.ids import TensorId
from workbench.ir.op import Op, OpKind
from workbench.ir.python_syntax import TensorRef
from workbench.ir.transforms import Transform


@dataclass(frozen=True, slots=True)
class OpRef(OfFusion):
    op: Op


@dataclass(frozen=True, slots=True)
class TransformRef(OfFusion):
    tensor: TensorId
    transform: Transform


Statement = TensorRef | AxisRef | Expr | OpRef | TransformRef
_VALUE_CLASSES: dict[str, Any] = {
    **{"TensorView": TensorRef, "IterDomain": AxisRef, "Val": TensorRef | AxisRef | Expr},
    "Expr": OpRef | TransformRef,
}
_TRANSFORM_CLASSES = ("Split", "Merge", "Resize", "Swizzle")
# For each of nvFuser's classes, the names of the ops that are one.
_OP_CLASSES = {
    **{f"{name.title()}Op": (name,) for name in ("slice", "pad", "cat", "broadcast", "squeeze", "expand")},
    **{"ReshapeOp": ("reshape",), "ViewOp": ("reshape",), "LoadStoreOp": ("set", "permute", "transpose")},
    **{"ReductionOp": ("sum", "prod", "max", "min"), "WelfordOp": ("welford",), "SelectOp": ("select",)},
    **{"GatherOp": ("gather", "take_along_axis"), "IndexSelectOp": ("index_select",)},
    **{f"{name}Op": (name.lower(),) for name in ("Scan", "Scatter", "Argsort", "TopK")},
    "RNGOp": ("uniform", "normal", "rand_like", "randn_like"),
}


@method("isA", "isOneOf", "isStrictlyA")
def is_a(c: Context, value: Statement | None, *, template: str) -> bool:
    """An input has no definition, and nvFuser's `isA` answers no for that."""
    return any(_is_of_class(value, canonical(name.rstrip("*"))[0]) for name in template_parts(template))


def _is_of_class(value: Statement | None, name: str) -> bool:
    if name in _VALUE_CLASSES:
        return isinstance(value, _VALUE_CLASSES[name])
    if isinstance(value, TransformRef):
        return type(value.transform).__name__ == name
    if name not in (*_OP_CLASSES, *_TRANSFORM_CLASSES):
        raise Mismatch
    return isinstance(value, OpRef) and value.op.name in _OP_CLASSES.get(name, ())


@function("dynamic_cast")
def dynamic_cast(c: Context, value: Statement | None, *, template: str) -> Statement | None:
    return value if is_a(c, value, template=template) else None


@function("ir_utils::filterByType")
def filter_by_type(c: Context, values: list[Statement], *, template: str) -> list[Statement]:
    return [value for value in values if is_a(c, value, template=template)]


@method("definition")
def definition(c: Context, value: TensorRef | AxisRef) -> OpRef | TransformRef | None:
    if isinstance(value, TensorRef):
        return OpRef(op) if (op := c[value].op) else None
    owner = c.owner(value)
    if value.id in owner.root and has_borrowed_loops(owner):
        raise Mismatch  # nvFuser may define it by a transform that runs the other way here
    return TransformRef(owner.id, owner.definitions[value.id]) if value.id in owner.definitions else None


@method("uses")
def uses(c: Context, value: TensorRef | AxisRef) -> list[OpRef] | list[TransformRef]:
    if isinstance(value, TensorRef):
        return [made for made in ops(c, TheFusion()) if value.id in made.op.producers]
    owner = c.owner(value)
    return [TransformRef(owner.id, each) for each in owner.transforms if value.id in each.inputs]


# Ops


@method("exprs")
def ops(c: Context, fusion: TheFusion) -> list[OpRef]:
    c.spend(len(c.state.tensors))
    return [OpRef(op) for tensor in in_use(c.state) if (op := tensor.op) and tensor.id == op.outputs[0]]


@function("ir_utils::getOpsOfType", "ir_utils::hasOpsOfType")
def ops_of_type(c: Context, fusion: TheFusion, *, name: str, template: str) -> list[OpRef] | bool:
    found = [made for made in ops(c, fusion) if is_a(c, made, template=template)]
    return bool(found) if "has" in name else found


@function("getResizeBasedOps")
def resizing_ops(c: Context, fusion: TheFusion) -> list[OpRef]:
    return [made for made in ops(c, fusion) if is_resize(c, made)]


@function("isResizeBasedOp")
def is_resize(c: Context, made: OpRef) -> bool:
    return made.op.kind in (OpKind.SLICE, OpKind.PAD)


@method("lookupTv")
def looked_up(c: Context, made: OpRef) -> TensorRef:
    if len(sources := {load.tensor for load in made.op.loads if load.is_computed}) != 1:
        raise Mismatch
    return TensorRef(*sources)


@method("inputs", "outputs")
def ends(c: Context, made: OpRef | TransformRef, *, name: str) -> list[AxisRef] | list[TensorRef]:
    """An op's inputs are known only where all are tensors: an op here does not keep its scalars' places."""
    if isinstance(made, TransformRef):
        return [AxisRef(made.tensor, axis) for axis in getattr(made.transform, name)]
    op = made.op
    if (
        name == "inputs"
        and op.kind is not OpKind.CAT
        and any(find(kind, *op.values) for kind in (Const, Symbol))
    ):
        raise Mismatch
    return tensor_refs(op.producers if name == "inputs" else op.outputs)


@method("input", "output")
def end(c: Context, made: OpRef | TransformRef, index: int, *, name: str) -> AxisRef | TensorRef:
    """The tensor that a view or a reduction is of comes first, before its scalars."""
    op = made.op if isinstance(made, OpRef) and (name, index) == ("input", 0) else None
    if op and len(op.producers) == 1 and op.kind not in (OpKind.POINTWISE, OpKind.COMPUTE):
        return TensorRef(op.producers[0])
    if not 0 <= index < len(known := ends(c, made, name=f"{name}s")):
        raise Mismatch
    return known[index]


@method("in", "out", "inX", "inY", "outX", "outY")
def named_end(c: Context, made: OpRef | TransformRef, *, name: str) -> AxisRef | TensorRef:
    side = "input" if name.startswith("in") else "output"
    if isinstance(made, TransformRef) and len(getattr(made.transform, f"{side}s")) != 1 + (name[-1] in "XY"):
        raise Mismatch
    return end(c, made, int(name.endswith("Y")), name=side)


# Transforms

_FIELDS = {"leftExpand": "left", "rightExpand": "right", "factor": "factor", "innerSplit": "factor_is_inner"}


@method("outer", "inner", *_FIELDS)
def transform_field(c: Context, made: TransformRef, *, name: str) -> Any:
    if (value := getattr(made.transform, _FIELDS.get(name, name), None)) is None:
        raise Mismatch
    return value if name in _FIELDS else AxisRef(made.tensor, value)
