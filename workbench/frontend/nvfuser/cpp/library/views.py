"""Ops that change a tensor's shape."""

from __future__ import annotations

from itertools import accumulate, pairwise
from operator import mul
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, Const, Expr, as_int
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.cpp.values import Record
from workbench.frontend.interp.values import check_length, not_understood
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.ops import stored
from workbench.frontend.nvfuser.cpp.overloads import FUNCTIONS, convert, function
from workbench.ir.python_syntax import TensorRef
from workbench.ops.arguments import array_axes


@function("unsqueeze")
def unsqueeze(c: Context, x: TensorRef, axis: int) -> TensorRef:
    places = len(c[x].visible) + 1
    if not -places <= axis < places:
        message = f"Cannot unsqueeze {c[x].name} at {axis}. Use a position from {-places} to {places - 1}."
        raise refusal(Kind.NO_SUCH_AXIS, message)
    return c.define("broadcast", x, [place == axis % places for place in range(places)])


@function("squeeze")
def squeeze(c: Context, x: TensorRef, which: list[bool | int], squeeze_expanded: bool = False) -> TensorRef:
    is_flags = bool(which) and all(isinstance(item, bool) for item in which)
    axes = [axis for axis, flag in enumerate(which) if flag] if is_flags else which
    return c.define("squeeze", x, axes, **({"squeeze_expanded": True} if squeeze_expanded else {}))


@function("expand_as")
def expand_as(c: Context, x: TensorRef, like: TensorRef) -> TensorRef:
    return c.define("expand", x, c[like].shape)


@function("reshape", "view")
def reshape_known(c: Context, x: TensorRef, original: list[int], shape: list[int]) -> TensorRef:
    actual = [as_int(size) or 0 for size in c[x].shape]
    if actual != original and _plans_alike(actual, original, shape):
        reason = (
            f"Its shape is {actual}, not the stated {original}. nvFuser still reshapes it to {shape}, "
            "and so does the workbench."
        )
        c.recording.assume(c[x].name, reason)
        original = actual
    return c.define("reshape", x, shape, original=tuple(original))


def _plans_alike(actual: list[int], stated: list[int], shape: list[int]) -> bool:
    """Whether the merges and splits that nvFuser plans from the stated sizes give `shape` from the actual.

    It merges leading axes until the next new size divides them, so only those products matter.
    """
    if len(actual) != len(stated) or min([*actual, *stated, *shape], default=0) < 2:
        return False
    products = list(zip(accumulate(stated, mul), accumulate(actual, mul), strict=True))
    cuts = (next((pair for pair in products if pair[0] % end == 0), None) for end in accumulate(shape, mul))
    return all(pair and pair[0] == pair[1] for pair in cuts)


@function("reshape")
def reshape(c: Context, x: TensorRef, shape: list[Expr]) -> TensorRef:
    return c.define("reshape", x, shape)


@function("permute", "transpose")
def permute_by_moves(c: Context, x: TensorRef, moves: list[tuple[int, int]]) -> TensorRef:
    rank = len(c[x].visible)
    sources = {new % rank: old % rank for old, new in moves if -rank <= min(old, new) <= max(old, new) < rank}
    if len(set(sources.values())) != len(moves):
        message = f"Cannot permute {c[x].name}: move each of its {plural(rank, 'axis', 'axes')} at most once."
        raise refusal(Kind.BAD_ORDER, message)
    rest = (old for old in range(rank) if old not in sources.values())
    return permute(c, x, [sources[new] if new in sources else next(rest) for new in range(rank)])


@function("permute")
def permute(c: Context, x: TensorRef, order: list[int]) -> TensorRef:
    return c.define("permute", x, order)


@function("transpose")
def transpose(c: Context, x: TensorRef, first: int | None = None, second: int = 1) -> TensorRef:
    is_vector = first is None and len(c[x].visible) < 2
    return x if is_vector else c.define("transpose", x, first or 0, second)


@function("pad")
def pad(c: Context, x: TensorRef, widths: list[Expr], value: Expr | None = None) -> TensorRef:
    return c.define("pad", x, widths, *([] if value is None else [stored(value, c[x].dtype)]))


@function("slice")
def slice_by_numbers(
    c: Context, x: TensorRef, starts: list[int], stops: list[int], steps: list[int] | None = None
) -> TensorRef:
    if any(step not in (None, 1, ONE) for step in steps or ()):
        raise not_understood("A slice with a step other than 1 is not modelled. Reshape, then slice.")
    return c.define("slice", x, [start or 0 for start in starts], stops)


@function("slice")
def slice_by_ranges(
    c: Context, x: TensorRef, ranges: list[Record | list[Any]], is_normal: bool = False
) -> TensorRef:
    slices = [each if isinstance(each, Record) else FUNCTIONS.call(c, "Slice", each) for each in ranges]
    bounds = ([each.fields.get(key) for each in slices] for key in ("start", "stop", "step"))
    return slice_by_numbers(c, x, *(convert(c, listed, list[Expr | None]) for listed in bounds))


@function("chunk")
def chunk(c: Context, x: TensorRef, chunks: int, axis: int) -> list[TensorRef]:
    [axis], rank = array_axes(c[x], [axis], "chunk"), len(c[x].visible)
    if chunks < 1:
        raise refusal(Kind.BAD_ARGUMENT, f"Cannot cut {c[x].name} into {chunks} chunks. Ask for at least 1.")
    length = fold("ceildiv", c[x].shape[axis], Const(check_length(chunks)))
    bounds = [0, *(fold("mul", length, Const(number)) for number in range(1, chunks)), None]
    return [
        c.define("slice", x, _placed(start, axis, rank, 0), _placed(stop, axis, rank, None))
        for start, stop in pairwise(bounds)
    ]


@function("repeat")
def repeat(c: Context, x: TensorRef, times: list[int]) -> TensorRef:
    """Each axis gets an expanded one outside it, and the two are flattened."""
    if len(times) != (rank := len(c[x].visible)) or min(times, default=1) < 1:
        message = f"Cannot repeat {c[x].name}: give a count of at least 1 for each of its {rank} axes."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[x.id])
    result = x
    for axis in (axis for axis, count in enumerate(times) if count > 1):
        wide = c.define("broadcast", result, _placed(True, axis, rank + 1, False))
        wide = c.define("expand", wide, _placed(times[axis], axis, rank + 1, -1))
        result = c.define("flatten", wide, axis, axis + 1)
    return c.define("set", x) if result == x else result


def _placed(value: Any, place: int, length: int, others: Any) -> list[Any]:
    return [value if each == place else others for each in range(length)]
