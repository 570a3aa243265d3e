"""Reads what `Fusion.ir` prints where nvFuser has no spelling: a stage's formula, and where it is placed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.arith.expr import Const, Expr, Symbol, rewrite
from workbench.diagnostics import Diagnostic, Error, Kind, one_of, refusal
from workbench.frontend.nvfuser.dump.draft import Draft, dtype_of, not_computed, unmodelled
from workbench.frontend.nvfuser.dump.printed import Domains, Dump, Statement, View
from workbench.ids import AxisId, TensorId
from workbench.ir.op import BoundsCheck, Load, Mapped, OpKind, Position, Reduced, Reducer, with_policy
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Transform
from workbench.ir_text.spellings import REDUCERS
from workbench.ops.compute import shallow
from workbench.schedule.primitives.compute_at import ComputeAt, ComputeRoot, StoreAt
from workbench.schedule.primitives.define_tensor import DefineTensor
from workbench.schedule.primitives.in_place import AliasOutput
from workbench.schedule.primitives.loops import SetMemory

FORMULA_PARTS = ("axis", "index", "total", "load", "checked")


def formula_part(name: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> Expr:
    """One of the `FORMULA_PARTS`. A load has its tensor's printed number in the place of an id."""
    policy = options.get("out_of_bounds", "error"), options.get("value", 0)
    match name, arguments:
        case "axis" | "index", [Const(int(place))]:
            return Mapped(place) if name == "axis" else Position(place)
        case "total", [str(dtype)]:
            return Reduced(dtype_of(dtype))
        case "load", [View(dtype=str(dtype)) as view, tuple(at)] if all(isinstance(x, Expr) for x in at):
            return with_policy(Load(TensorId(view.number), at, dtype_of(dtype)), *policy)
        case "checked", [Expr() as value, Expr() as index, Expr() as size]:
            return with_policy(BoundsCheck(value, index, size, "an inlined tensor", 0), *policy)
    raise unmodelled(f"this use of `{name}`")


def computed(
    statement: Statement,
    printed: Domains,
    root_to_logical: tuple[tuple[Transform, ...], tuple[AxisId, ...]],
    ours: Callable[[Any], Any],
) -> DefineTensor:
    """The step for a `compute`. `ours` gives the fusion's own tensor or size for a printed one."""
    if statement.call.options.get("kind") == OpKind.ORDERED:
        message = (
            "The workbench cannot read a wb.update back from the text that f.ir() prints. "
            "Use f.save or f.export instead."
        )
        raise refusal(Kind.NOT_MODELLED, message)
    call, tensors = statement.call, {view.number: ours(view) for view in statement.operands}

    def reading(part: Expr) -> Expr:
        if not isinstance(part, Load):
            return part
        tensor: Tensor | None = tensors.get(part.tensor)
        if tensor is None or tensor.dtype is not part.dtype:
            raise _malformed(f"T{part.tensor} is not a tensor of that type")
        return replace(part, tensor=tensor.id)

    def formula(value: Any) -> Expr:
        if not isinstance(value, Expr):
            raise _malformed("it has no formula")
        return shallow(rewrite(ours(value), reading))

    reducer, epilogue = call.options.get("op"), call.options.get("epilogue")
    if reducer is not None and reducer not in REDUCERS:
        raise unmodelled(f"a reduction by {reducer}")
    made = (x for step in printed.between(printed.root, printed.logical) for x in step.outputs)
    return DefineTensor(
        "compute",
        OpKind(one_of(call.options.get("kind", "compute"), list(OpKind), "kind of op", Kind.BAD_ARGUMENT)),
        formula(next(iter(call.arguments), None)),
        tuple(ours(axis.size) for axis in printed.root),
        *root_to_logical,
        kinds=(*(axis.kind for axis in printed.root), *(printed.axes[axis].kind for axis in made)),
        reducer=reducer and Reducer(REDUCERS[reducer]),
        epilogue=epilogue and formula(epilogue),
    )


def attach(draft: Draft, views: Sequence[View], tensors: Mapping[str, TensorId]) -> None:
    """Attach each stage to its consumer's loops. `views` has producers first."""

    def point(attached: tuple[str, int]) -> tuple[TensorId, int]:
        if attached[0] not in tensors:
            raise not_computed(attached[0])
        return tensors[attached[0]], attached[1]

    for view in reversed(views):
        draft.line, id_ = view.line, tensors[view.name]
        if view.is_at_root:
            draft.take(ComputeRoot(id_))
        if view.placed_at:
            draft.take(ComputeAt(id_, *point(view.placed_at)))
        if view.stored_at:
            draft.take(StoreAt(id_, *point(view.stored_at)))
    for view in (view for view in views if view.placed_at):
        draft.line, id_ = view.line, tensors[view.name]
        memory = next((memory for memory in Memory if memory[0] == view.memory), None)
        if memory and draft.state.memory(draft.state[id_]) is not memory:
            draft.take(SetMemory(id_, memory))


def alias_outputs(draft: Draft, dump: Dump) -> None:
    """Make the updates in place that the dump's comments list, once the fusion has its outputs."""
    for output, given, is_hidden in () if draft.failure else dump.aliases:
        state = draft.state
        old = state.inputs[given] if given < len(state.inputs) else None
        if output >= len(state.outputs) or old is None or isinstance(old, Symbol):
            message = (
                f"The fusion has no output {output} that could overwrite input {given}. Paste the whole dump."
            )
            draft.fail(Diagnostic(Kind.UNDEFINED_NAME, message))
            return
        draft.take(AliasOutput(state.outputs[output], old, is_hidden))


def _malformed(reason: str) -> Error:
    return refusal(Kind.NOT_UNDERSTOOD, f"Cannot read this compute: {reason}. Paste it as f.ir() printed it.")
