"""Reshape, as the squeezes, merges, splits and broadcasts that nvFuser would choose.

>>> f = wb.Fusion()
>>> y = wb.reshape(f.input("x", (4, 6)), (8, 3), name="y")
>>> [type(transform).__name__ for transform in f._state.named("y").transforms]
['Merge', 'Split']
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.arith.evaluate import evaluate, fold, fold_all
from workbench.arith.expr import ONE, Const, Expr, as_int
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import AxisKind
from workbench.ir.op import OpKind
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import array_axes, integers, mismatch
from workbench.ops.builder import Builder, aligned, array_domain, operator
from workbench.ops.compute import full
from workbench.ops.views import broadcast, squeeze

_INFERRED = Const(-1)


@dataclass
class _Plan:
    squeezed: list[int] = field(default_factory=list)  # axes of the operand
    # At an axis: split off an outer piece of this size, or with None merge in the next axis.
    moves: list[tuple[int, Expr | None]] = field(default_factory=list)
    added: list[int] = field(default_factory=list)  # axes of the result


def _plan_for_numbers(old: Sequence[int], removable: Sequence[bool], new: Sequence[int]) -> _Plan:
    """Fill the new axes left to right, splitting what is in hand where it divides, else taking more."""
    plan, waiting, done = _Plan(), deque(range(len(old))), 0
    source, in_hand, target = -1, 0, 0
    while in_hand or waiting or target < len(new):
        if not in_hand and waiting:
            source = waiting.popleft()
            in_hand = old[source]
        wanted, after = (*new[target : target + 2], None, None)[:2]
        if waiting and old[waiting[0]] == 1 and not removable[waiting[0]] and after != 1:
            plan.moves.append((done, None))
            source = waiting.popleft()
        elif in_hand == wanted:
            in_hand, done, target = 0, done + 1, target + 1
        elif wanted == 1:
            plan.added.append(target)
            target += 1
        elif in_hand == 1 and removable[source]:
            plan.squeezed.append(source)
            in_hand = 0
        elif waiting and removable[waiting[0]]:
            plan.squeezed.append(waiting.popleft())
        elif wanted is None:  # an axis of size 1 is left over, and is no broadcast
            plan.moves += [(done - 1, None)] if done else []
            in_hand, done = 0, done or 1
        elif in_hand % wanted == 0:
            plan.moves.append((done, Const(wanted)))
            in_hand, done, target = in_hand // wanted, done + 1, target + 1
        else:
            plan.moves.append((done, None))
            source = waiting.popleft()
            in_hand *= old[source]
    return plan


def _plan_for_symbols(old: Sequence[Expr], new: Sequence[Expr]) -> _Plan:
    """Keep the axes that both shapes start or end with; merge all between, and split that."""
    plan = _Plan(
        squeezed=[axis for axis, size in enumerate(old) if size == ONE],
        added=[axis for axis, size in enumerate(new) if size == ONE],
    )
    before, after, done = [size for size in old if size != ONE], [size for size in new if size != ONE], 0
    while min(len(before), len(after)) > 1 and before[-1] == after[-1]:
        before, after = before[:-1], after[:-1]
    while min(len(before), len(after)) > 1 and before[0] == after[0]:
        before, after, done = before[1:], after[1:], done + 1
    plan.moves += [(done, None)] * (len(before) - 1)
    plan.moves += [(done + offset, size) for offset, size in enumerate(after[:-1])]
    return plan


def _product(sizes: Sequence[Expr]) -> Expr:
    return fold_all("mul", (size for size in sizes if size != ONE))


def _inferred_size(old: Sequence[Expr], asked: Sequence[Expr]) -> Expr:
    """What -1 stands for. The symbolic sizes that both shapes have are cancelled first."""
    before, after = list(old), [size for size in asked if size != _INFERRED]
    for size in list(after):
        if size in before and not isinstance(size, Const):
            before.remove(size)
            after.remove(size)
    return _product(before) if _product(after) == ONE else fold("floordiv", _product(before), _product(after))


def _mismatch(x: Tensor, sizes: Sequence[Expr], reason: str) -> Error:
    return mismatch("reshape", x, f" to [{', '.join(map(format_extent, sizes)):.200}]: {reason}")


@operator
def reshape(b: Builder, x: Tensor, shape: Any, original: Any = None) -> Tensor:
    """`original` gives the sizes to plan with where the tensor's are symbolic, as in nvFuser's older form."""
    asked, old = b.sizes(shape, least=-1), list(b.tensor(x).shape)
    if original is not None:
        stated = [Const(size) for size in integers(original, "The original sizes")]
        pairs = zip(old, stated, strict=True)
        if len(stated) != len(old) or any(isinstance(size, Const) and size != said for size, said in pairs):
            raise _mismatch(x, asked, f"its shape is not the stated {[size.value for size in stated]}")
        old = list(stated)
    if asked.count(_INFERRED) > 1:
        raise _mismatch(x, asked, "only one size may be -1")
    new = [_inferred_size(old, asked) if size == _INFERRED else size for size in asked]
    old_numbers, new_numbers = ([evaluate(size, {}) for size in sizes] for sizes in (old, new))
    if None in old_numbers or None in new_numbers:
        return _apply(b, x, _plan_for_symbols(old, new), new, pin=True)
    before, after = [size or 0 for size in old_numbers], [size or 0 for size in new_numbers]
    if math.prod(before) != math.prod(after):
        raise _mismatch(x, asked, f"that cannot hold exactly its {math.prod(before)} elements")
    if 0 in before:
        return full(b, after, 0, x.dtype)
    removable = [axis.is_broadcast and not axis.expanded for axis in array_domain(x)]
    return _apply(b, x, _plan_for_numbers(before, removable, after), new, pin=False)


@operator
def flatten(b: Builder, x: Tensor, start: int = 0, end: int = -1) -> Tensor:
    [first], [last] = (array_axes(b.tensor(x), [axis], "flatten") for axis in (start, end))
    if first > last:
        message = f"Cannot flatten {x.name} from axis {first} to axis {last}: the start must come first."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[x.id])
    sizes = [*x.shape[:first], _product(x.shape[first : last + 1]), *x.shape[last + 1 :]]
    return _apply(b, x, _Plan(moves=[(first, None)] * (last - first)), sizes, pin=False)


def _apply(b: Builder, x: Tensor, plan: _Plan, sizes: Sequence[Expr], pin: bool) -> Tensor:
    """With `pin`, the axes take the sizes asked for, so that a call whose shapes do not fit is refused."""
    source = squeeze(b, x, plan.squeezed) if plan.squeezed else x
    kept = [size for axis, size in enumerate(sizes) if axis not in plan.added]
    editor = b.editor(array_domain(source))
    logical = list(editor.axes)
    for at, piece in plan.moves:
        taken = logical[at : at + (2 if piece is None else 1)]
        for axis in editor.axes.keys() & taken:
            if expanded := editor.axes[axis].expanded:
                editor.update(axis, extent=expanded, expanded=None, kind=AxisKind.ITERATION)
        made = editor.split(taken[0], piece, factor_is_inner=False) if piece else [editor.merge(*taken)]
        logical[at : at + len(taken)] = made
    if len(logical) != len(kept):
        reason = "only a broadcast axis can be added or removed. Declare the size of that axis as 1"
        raise _mismatch(x, sizes, reason)
    pairs = zip(logical, kept, strict=True)
    pinned = [(axis, size) for axis, size in pairs if pin and editor.axes[axis].size != size]
    for axis, size in pinned:
        if as_int(size) is not None and as_int(editor.axes[axis].size) is not None:
            raise _mismatch(x, sizes, "the numbers of elements differ")
        editor.update(axis, **{"expanded" if editor.axes[axis].expanded else "extent": size})
    if plan.moves or pinned:
        source = b.add_view(b.op(OpKind.RESHAPE, "reshape", aligned(source), shape=(*kept,)), editor, logical)
    return broadcast(b, source, [axis in plan.added for axis in range(len(sizes))])
