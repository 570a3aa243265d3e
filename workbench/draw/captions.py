"""The words on a card."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.arith.dtypes import DType
from workbench.arith.printer import format_extent
from workbench.diagnostics import plural
from workbench.draw.factors import short_extent
from workbench.draw.formulas import body
from workbench.draw.notes import Note
from workbench.draw.reads import indexed_loads
from workbench.ir.domain import IterDomain, Merge, Resize, Split, Tail
from workbench.ir.op import Load, OpKind
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor

_LONGEST_FORMULA = 30


def axis_name(axis: IterDomain) -> str:
    return axis.name + ("rf" if axis.is_rfactor else "")


def axis_extent(state: State, axis: IterDomain) -> str:
    """`ex` marks an expanded broadcast, as in nvFuser."""
    return short_extent(state, axis.extent) + (f" ex {format_extent(axis.expanded)}" if axis.expanded else "")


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


def is_spelled_out(state: State, tensor: Tensor) -> bool:
    """Whether its formula needs indices, and so lines of its own."""
    op = tensor.op
    return op is not None and bool(op.kind is OpKind.COMPUTE or op.epilogue or indexed_loads(state, tensor))


def formula(state: State, tensor: Tensor) -> str:
    """What follows the name in the title. Empty for an input."""
    op = tensor.op
    if op is None:
        return ""
    if op.kind is OpKind.POINTWISE and len(text := body(state, tensor)) <= _LONGEST_FORMULA:
        is_bare = isinstance(op.values[0], Load) or not op.producers
        return f"{op.name}({text})" if is_bare else text
    return f"{op.name}({', '.join(state[producer].name for producer in op.producers)})"


def badge(state: State, tensor: Tensor) -> str:
    """The tensor's role, type and memory, where they are not the usual ones."""
    is_output, memory = tensor.id in state.output_ids, state.memory(tensor)
    words = {
        tensor.dtype.value: tensor.dtype is not DType.FLOAT32,
        memory.value: memory is not Memory.LOCAL and not (tensor.is_input or is_output),
        "cut": tensor.ends_kernel and tensor.is_cut,
        "at root": tensor.ends_kernel and not (tensor.is_cut or is_output),
        "input": tensor.is_input,
        "output": is_output,
    }
    return " · ".join(word for word, applies in words.items() if applies)


def notes(state: State, tensor: Tensor) -> Iterator[Note]:
    """What the rows of axes cannot show."""
    if tensor.siblings:
        yield Note(f"sibling of {', '.join(state[sibling].name for sibling in tensor.siblings)}")
    if tensor.compute_with_position > tensor.inline_position:
        yield Note(f"shares {plural(tensor.compute_with_position, 'loop')} with its first consumer")
    splits = [split for split in tensor.transforms if isinstance(split, Split)]
    for tail in (Tail.SHIFT_INWARDS, Tail.ROUND_UP):
        if names := [tensor.axes[split.source].name for split in splits if split.tail is tail]:
            yield Note(f"tail of {', '.join(names)}: {tail_text(tail)}")
    is_moved = tensor.ends_kernel and tensor.is_memory_chosen and tensor.memory is not Memory.GLOBAL
    if is_moved and tensor.id not in state.output_ids:
        yield Note(f"in global memory, not {tensor.memory}: it ends a kernel", "warning")


def tail_text(tail: Tail) -> str:
    return tail.replace("_", " ")
