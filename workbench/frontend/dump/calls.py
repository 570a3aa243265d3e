"""Which operator each printed call is, and with which arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ONE, TRUE, Const, Expr, Symbol
from workbench.diagnostics import Error, Kind
from workbench.frontend.cpp.library.ops import is_neutral, stored
from workbench.frontend.dump import spellings
from workbench.frontend.dump.draft import Draft
from workbench.frontend.dump.printed import Axes, Domains, Statement, View, ids
from workbench.ir.domain import IterDomain
from workbench.ir.tensor import Tensor
from workbench.ops.formulas import FORMULAS
from workbench.ops.pointwise import differs_in_nvfuser

COPIES = ("Set", "SegmenterSet", "Set.Permute", "SegmenterSet.Permute", "set", "transpose", "permute")
_REDUCERS = {
    **{"add": "sum", "mul": "prod", "fmax": "max", "max": "max", "fmin": "min", "min": "min"},
    **{"logical_or": "max", "logical_and": "min", "or": "max", "and": "min"},
}
_INDEXED = {
    **dict.fromkeys(("indexSelect", "index_select"), "index_select"),
    **dict.fromkeys(("torchGather", "torch_gather", "gather"), "gather"),
    **dict.fromkeys(("takeAlongAxis", "take_along_axis"), "take_along_axis"),
}


def reducer_of(statement: Statement) -> str | None:
    call = statement.call
    if call.name != "reduction":
        return {"Welford": "welford", "mma": "fused_multiply_sum"}.get(call.name)
    if (reducer := _REDUCERS.get(str(call.options.get("op")))) is None:
        raise spellings.unmodelled(f"a reduction by {call.options.get('op')}", statement.line)
    start, printed = call.options.get("initialvalue"), statement.outputs[0].dtype
    if isinstance(start, Const):
        dtype = spellings.dtype_of(printed) if printed else start.dtype
        if not is_neutral(reducer, start.value, dtype):
            raise spellings.unmodelled(f"a {reducer} that starts from {start.value}", statement.line)
    return reducer


def printed_flags(statement: Statement) -> list[bool] | None:
    flags = statement.call.options.get("flags")
    return [flag == TRUE for flag in flags] if isinstance(flags, tuple) else None


def operator_call(
    statement: Statement, domains: Mapping[str, Domains], draft: Draft
) -> tuple[str, list[Any], dict[str, Any]]:
    """The operator, its arguments and its options. Reductions and cat span several statements instead."""
    operator, arguments = _call(statement, domains, draft)
    operands = [draft.state.named(x.name) if isinstance(x, View) else x for x in arguments]
    known = [x for x in operands if isinstance(x, Tensor | Expr)]
    # A dump shows the cast that nvFuser's `neg` puts before a 16-bit float, if there is one.
    is_formula = operator in FORMULAS and operator != "neg" and len(known) == len(operands)
    return (
        operator,
        arguments,
        {"nvfuser": True} if is_formula and differs_in_nvfuser(operator, known) else {},
    )


def _call(statement: Statement, domains: Mapping[str, Domains], draft: Draft) -> tuple[str, list[Any]]:
    name, arguments, view = statement.call.name, list(statement.call.arguments), statement.outputs[0]
    result = domains[view.name]
    if types := spellings.cast_types(name):
        return "cast", [*arguments, spellings.dtype_of(view.dtype or types[1]).value]
    if operator := spellings.pointwise_op(name):
        return operator, arguments
    if name in ("matmul", "linear"):
        return name, arguments
    if name == "iota" and len(arguments) == 4:
        return name, [*arguments[:3], spellings.dtype_of(str(arguments[3])).value]
    if name in ("full", *COPIES) and arguments and isinstance(fill := arguments[-1], Expr):
        dtype = spellings.dtype_of(view.dtype) if view.dtype else fill.dtype
        return "full", [result.shape, stored(fill, dtype), dtype.value]
    if not statement.operands:
        raise _unknown(statement)
    source = statement.operands[0]
    operator, more = _view_call(statement, domains[source.name], result, draft)
    return operator, [source, *more]


def _view_call(statement: Statement, source: Domains, result: Domains, draft: Draft) -> tuple[str, list[Any]]:
    call, view = statement.call, statement.outputs[0]
    match call.name, call.arguments[1:]:
        case name, _ if name in COPIES and sorted(ids(result.root)) == sorted(ids(result.logical)):
            order = tuple(ids(result.root).index(axis) for axis in ids(result.logical))
            return ("set", []) if list(order) == sorted(order) else ("permute", [order])
        case "broadcast", _:
            return "broadcast", [tuple(_flags(statement, result.root, source.visible, draft))]
        case "squeeze", _:
            flags = _flags(statement, source.visible, result.root, draft)
            return "squeeze", [tuple(place for place, flag in enumerate(flags) if flag), True]
        case "expand", _:
            return "expand", [result.shape]
        case "view" | "reshape", _:
            return "reshape", [_inferring_unknown(result.shape, draft)]
        case "pad", (tuple() as widths,):
            draft.assume(view.name, "A dump does not show what a pad fills with, so it is 0.")
            pairs = list(zip(widths[::2], widths[1::2], strict=False))
            return "pad", [tuple(width for pair in reversed(pairs) for width in pair)]
        case "slice", (tuple() as ranges,) if all(isinstance(r, tuple) and len(r) == 3 for r in ranges):
            starts, stops, steps = (tuple(bounds[k] for bounds in ranges) for k in range(3))
            if set(steps) <= {ONE}:
                return "slice", [starts, stops]
        case "select", _ if isinstance(axis := call.options.get("axis"), IterDomain):
            return "select", [_place(axis, source.visible), call.options.get("index")]
        case name, (index,) if name in _INDEXED:
            axis = call.options.get("dim")
            return _INDEXED[name], [index, axis] if _INDEXED[name] == "take_along_axis" else [axis, index]
    raise _unknown(statement)


def _inferring_unknown(shape: tuple[Expr, ...], draft: Draft) -> tuple[Expr | int, ...]:
    """nvFuser may give a size a name of its own, which only the number of elements ties to the inputs."""
    state = draft.state
    sizes = [
        size for item in state.inputs for size in ((item,) if isinstance(item, Symbol) else state[item].shape)
    ]
    unknown = [
        size for size in shape if isinstance(size, Symbol) and size not in sizes and "_size" not in size.name
    ]
    return tuple(-1 if [size] == unknown else size for size in shape)


def _place(axis: IterDomain, axes: Axes) -> int:
    same = [k for k, other in enumerate(axes) if other.id == axis.id]
    same = same or [k for k, other in enumerate(axes) if other.extent == axis.extent]
    if len(same) != 1:
        raise spellings.NeedsTransforms.of(
            Kind.NOT_UNDERSTOOD, "Cannot tell which axis is selected. Paste the dump's transforms too."
        )
    return same[0]


def _flags(statement: Statement, longer: Axes, shorter: Axes, draft: Draft) -> list[bool]:
    """Which axes of `longer` are missing from `shorter`. Of neighbouring broadcasts, the last are."""
    if (flags := printed_flags(statement)) is not None and len(flags) == len(longer):
        return flags
    flags, waiting = [], list(shorter)
    for axis in longer:
        is_kept = bool(waiting) and (not axis.is_broadcast or _is_same_broadcast(axis, waiting[0]))
        flags.append(not is_kept)
        del waiting[:is_kept]
    kept = [axis.is_broadcast and not flag for axis, flag in zip(longer, flags, strict=True)]
    if any(a and b for a, b in zip(kept, flags[1:], strict=False)):
        places = [place for place, flag in enumerate(flags) if flag]
        reason = (
            f"The dump does not say which broadcasts its {statement.call.name} acts on, so they are {places}."
        )
        draft.assume(statement.outputs[0].name, reason)
    return flags


def _is_same_broadcast(a: IterDomain, b: IterDomain) -> bool:
    return b.is_broadcast and evaluate(a.size, {}) == evaluate(b.size, {})


def _unknown(statement: Statement) -> Error:
    name = statement.call.name
    return spellings.unmodelled(
        "random numbers" if name.startswith(("rng", "rand")) else f"this use of `{name}`"
    )
