"""The words on a card."""

from __future__ import annotations

from workbench.ir.axes import IterDomain, Merge, Resize, Split
from workbench.ir.diagnostics import plural
from workbench.ir.dtypes import DType
from workbench.ir.ops import Load, Mapped, OpKind, Position
from workbench.ir.printing import format_expr, format_extent
from workbench.ir.scalars import Call, Expr
from workbench.ir.state import State
from workbench.ir.tensors import Memory, Tensor

_LONGEST_FORMULA = 30


def axis_name(axis: IterDomain) -> str:
    return axis.name + ("rf" if axis.is_rfactor else "")


def axis_extent(axis: IterDomain) -> str:
    """`ex` marks an expanded broadcast, as in nvFuser."""
    return format_extent(axis.extent) + (f" ex {format_extent(axis.expanded)}" if axis.expanded else "")


def axis_origin(tensor: Tensor, axis: IterDomain) -> str:
    match tensor.definitions.get(axis.id):
        case Split(source, outer, _, factor, factor_is_inner):
            half = "outer" if axis.id == outer else "inner"
            how = "by" if factor_is_inner else "into"
            return f"{half} half of {tensor.axes[source].name}, split {how} {format_extent(factor)}"
        case Merge(outer, inner, _):
            return f"merge of {tensor.axes[outer].name} (outer) and {tensor.axes[inner].name} (inner)"
        case Resize(source, _, left, right):
            sides = f"{format_extent(left)} on the left and {format_extent(right)} on the right"
            return f"{tensor.axes[source].name}, resized by {sides}"
    return f"{axis.kind} axis of {tensor.name}"


def formula(state: State, tensor: Tensor) -> str:
    """What follows the name in the title. Empty for an input."""
    op = tensor.op
    if op is None:
        return ""
    if op.kind is OpKind.POINTWISE and len(body := _body(state, tensor)) <= _LONGEST_FORMULA:
        is_bare = isinstance(op.values[0], Load) or not op.producers
        return f"{op.name}({body})" if is_bare else body
    return f"{op.name}({', '.join(state[producer].name for producer in op.producers)})"


def badge(state: State, tensor: Tensor) -> str:
    """The tensor's role, type and memory, where they are not the usual ones."""
    roles = [
        role for role, has in [("input", tensor.is_input), ("output", tensor.id in state.output_ids)] if has
    ]
    memory = [] if roles or tensor.memory is Memory.LOCAL else [tensor.memory.value]
    dtype = [] if tensor.dtype is DType.FLOAT32 else [tensor.dtype.value]
    return " · ".join([*dtype, *memory, *roles])


def notes(state: State, tensor: Tensor) -> tuple[str, ...]:
    """What the rows of axes cannot show."""
    found = []
    if tensor.op and (tensor.op.kind is OpKind.COMPUTE or any(load.is_computed for load in _indexed(tensor))):
        found.append(
            f"[{', '.join(tensor.axes[axis].name for axis in tensor.root)}] = {_body(state, tensor)}"
        )
    if tensor.siblings:
        found.append(f"sibling of {', '.join(state[sibling].name for sibling in tensor.siblings)}")
    if tensor.allocation not in (None, tensor.logical):
        found.append(f"in memory: {', '.join(axis.name for axis in tensor.domain(tensor.allocation or ()))}")
    if tensor.compute_with_position > tensor.inline_position:
        found.append(f"shares {plural(tensor.compute_with_position, 'loop')} with its first consumer")
    if placement := tensor.placement:
        consumer = state[placement.consumer].name
        found.append(f"the part that {consumer} needs, inside {plural(placement.position, 'loop')} of it")
    return tuple(found)


def _indexed(tensor: Tensor) -> tuple[Load, ...]:
    """The loads whose indices are worth spelling out. A view's are told by its transforms."""
    op = tensor.op
    return op.loads if op and op.kind in (OpKind.COMPUTE, OpKind.POINTWISE, OpKind.REDUCTION) else ()


def has_computed_load(tensor: Tensor, producer: int) -> bool:
    return any(load.tensor == producer and load.is_computed for load in _indexed(tensor))


def _body(state: State, tensor: Tensor) -> str:
    assert tensor.op
    is_stage = tensor.op.kind is OpKind.COMPUTE

    def leaf(expr: Expr) -> str | None:
        if isinstance(expr, Position | Mapped):
            return tensor.axes[tensor.root[expr.axis]].name
        if isinstance(expr, Load):
            indices = ", ".join(format_expr(index, leaf) for index in expr.indices)
            return state[expr.tensor].name + (f"[{indices}]" if is_stage or expr.is_computed else "")
        if isinstance(expr, Call) and expr.function == "neg":
            return f"-{format_expr(expr.args[0], leaf, 6)}"
        return None

    return format_expr(tensor.op.values[tensor.op.outputs.index(tensor.id)], leaf)
