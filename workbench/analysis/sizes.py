"""Which sizes a fusion needs to be equal, and values for them where none are given.

>>> f = wb.Fusion()
>>> y = f.output(f.input("a", ("M", "N")) + f.input("b", ("M", "K")))
>>> propagate_sizes(f._state, {"N": 5}), example_sizes(f._state)
({'N': 5, 'K': 5}, {'M': 13, 'N': 7, 'K': 7})
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from workbench.analysis.sharding import sharded_examples
from workbench.analysis.union_find import UnionFind
from workbench.arith.evaluate import evaluate, holds
from workbench.arith.expr import ONE, Call, Const, Expr, Number, Symbol, call, find
from workbench.arith.printer import format_expr, format_extent
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.limits import MOST_AXES, MOST_POINTS
from workbench.ir.op import BoundsCheck, Current, Load, Mapped, OpKind, Position
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Split

# Primes, so that no split divides by luck; then sizes that reshapes can divide.
_AWKWARD = (13, 7, 11, 5, 17, 19)
_DIVISIBLE = (12, 16, 24, 60, 64, 128, 240, 1024)
_MOST_CHANGES, _MOST_CONSTANTS = 40, 12
_Need = tuple[Expr, Expr]


@dataclass(frozen=True, slots=True)
class Agreement:
    """Two sizes that must be equal. `where` completes "… do not fit"."""

    left: Expr
    right: Expr
    tensors: tuple[TensorId, ...]
    where: str


@per_state
def agreements(state: State) -> tuple[Agreement, ...]:
    """Each pair of sizes that the ops need to be equal, and that is not the same expression."""
    found = (item for tensor in state.live for item in agreements_of(state, tensor))
    return tuple(item for item in found if item.left != item.right)


def with_agreements(heir: Tensor, state: State, *former: Tensor) -> Tensor:
    """`heir` still needs what these tensors of `state` did, though its own op may no longer show it."""
    found = (item for tensor in former for item in agreements_of(state, tensor) if item.left != item.right)
    firsts = {(item.left, item.right): item.where for item in reversed(list(found))}
    kept = tuple((*sizes, where) for sizes, where in reversed(firsts.items()))
    return heir.with_provenance(agreements=kept)


def agreements_of(state: State, tensor: Tensor) -> Iterator[Agreement]:
    """The sizes that one tensor's op needs to be equal."""
    for left, right, where in tensor.provenance.agreements:
        yield Agreement(left, right, (tensor.id,), where)
    for load in tensor.op.loads if tensor.op else ():
        producer = state[load.tensor]
        for position, axis in enumerate(producer.domain(producer.visible)):
            index = load.indices[position]
            if isinstance(index, Mapped) and (axis.expanded or not axis.is_broadcast):
                where = f"axis {position} of {producer.name} and axis {index.axis} of {tensor.name}"
                facing = tensor.axes[tensor.root[index.axis]]
                yield Agreement(axis.size, facing.size, (producer.id, tensor.id), where)
    if tensor.op and tensor.op.kind is OpKind.RESHAPE:
        for transform in tensor.history(tensor.logical):
            if isinstance(transform, Split | Merge):
                whole = transform.source if isinstance(transform, Split) else transform.merged
                parts = tensor.axes[transform.outer].extent * tensor.axes[transform.inner].extent
                where = f"the shapes before and after the reshape that makes {tensor.name}"
                yield Agreement(tensor.axes[whole].extent, parts, (tensor.id,), where)


@per_state
def size_symbols(state: State) -> tuple[str, ...]:
    """The symbols that a kernel is specialised to: those in extents and indices, and the sizes in values."""
    axes = [axis for tensor in state.live for axis in tensor.axes.values()]
    extents = [size for axis in axes for size in (axis.extent, axis.size)]
    values = [value for tensor in state.live if tensor.op for value in tensor.op.expressions]
    indices = [index for load in find(Load, *values) for index in load.indices]
    indices += [index for read in find(Current, *values) for index in read.indices]
    indices += [part for read in find(BoundsCheck, *values) for part in (read.index, read.size)]
    sizes = [symbol for symbol in find(Symbol, *values) if symbol not in state.inputs]
    return tuple(
        dict.fromkeys(x.name for x in find(Symbol, *extents, *indices, *sizes) if x.dtype.is_integer)
    )


def check_sizes(state: State, sizes: Mapping[str, Number]) -> None:
    """Refuse sizes that are missing, or at which the ops do not fit together."""
    for scalar in state.inputs:
        if isinstance(scalar, Symbol) and not scalar.dtype.is_integer and scalar.name in size_symbols(state):
            message = f"{scalar.name} names both a size and a {scalar.dtype} scalar. Rename one of them."
            raise refusal(Kind.NAME_TAKEN, message)
    for name in size_symbols(state):
        if name not in sizes:
            advice = f"Give it a value with f.set_sizes({{{name!r}: …}})."
            raise refusal(
                Kind.UNKNOWN_SIZE,
                f"The size {name} has no value, because it does not appear in the shape of any input. "
                f"{advice}",
            )
    for agreement in agreements(state):
        left, right = evaluate(agreement.left, sizes), evaluate(agreement.right, sizes)
        if left != right:
            hint = " An axis is broadcast only if it was declared with size 1." if 1 in (left, right) else ""
            message = (
                f"At these sizes {agreement.where} do not match: one is {_spell(agreement.left, left)} and "
                f"the other is {_spell(agreement.right, right)}. Pass arrays whose sizes agree, or change "
                f"the sizes with f.set_sizes.{hint}"
            )
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=agreement.tensors)
    for condition in _unmet_conditions(state, sizes):
        values = " and ".join(f"{size.name} is {sizes[size.name]}" for size in find(Symbol, condition))
        message = (
            f"This fusion is defined only where {format_expr(condition)}, but here "
            f"{values or 'that is false'}. Use other sizes, or define or trace the fusion again for these "
            "sizes."
        )
        raise refusal(Kind.SHAPE_MISMATCH, message)
    for tensor in state.live:
        _check_extents(state, tensor, sizes)


def _unmet_conditions(state: State, sizes: Mapping[str, Number]) -> Iterator[Expr]:
    """Those of `require_sizes`. One on a size that the fusion no longer has cannot matter."""
    for condition in state.size_conditions:
        if all(size.name in sizes for size in find(Symbol, condition)) and not holds(condition, sizes):
            yield condition


def _check_extents(state: State, tensor: Tensor, sizes: Mapping[str, Number]) -> None:
    name, refuse = tensor.name, partial(refusal, tensors=[tensor.id])
    if (rank := len(tensor.logical)) > MOST_AXES:
        message = (
            f"{name} has {rank} axes, but an array can have at most {MOST_AXES}. Squeeze or flatten some of "
            "them."
        )
        raise refuse(Kind.TOO_LARGE, message)
    opening = f"At these sizes an axis of {name} has extent"
    for axis in tensor.axes.values():
        if (size := evaluate(axis.size, sizes) or 0) > MOST_POINTS:
            message = (
                f"{opening} {Decimal(size):.3g}, and a 64-bit index counts at most {MOST_POINTS:.3g}. "
                "Use smaller sizes or split factors."
            )
            raise refuse(Kind.TOO_LARGE, message, axes=[axis.id])
        if size < 0:
            message = f"{opening} {_spell(axis.size, size)}. Use larger inputs."
            raise refuse(Kind.SHAPE_MISMATCH, message, axes=[axis.id])
        twin = None if axis.twin is None else state.axes.get(axis.twin)
        if twin and size and evaluate(twin.extent, sizes) not in (None, evaluate(axis.extent, sizes)):
            message = (
                f"{opening} {size}, which differs from the extent of the axis that it was copied from. Give "
                f"{name} a different loop domain."
            )
            raise refuse(Kind.BAD_LOOPS, message, axes=[axis.id, twin.id])
    for transform in tensor.transforms:
        if isinstance(transform, Split) and (factor := evaluate(transform.factor, sizes) or 0) < 1:
            message = f"{name} is split by {_spell(transform.factor, factor)}. A factor must be at least 1."
            raise refuse(Kind.BAD_FACTOR, message, axes=[transform.source])


def _spell(extent: Expr, value: int | None) -> str:
    text = format_extent(extent)
    return text if text == str(value) else f"{text} = {value}"


def propagate_sizes(state: State, sizes: Mapping[str, Number]) -> dict[str, Number]:
    """`sizes`, and the symbols that must equal something known."""
    known, count = dict(sizes), -1
    while count < len(known):
        count = len(known)
        for agreement in agreements(state):
            for symbol, other in itertools.permutations((agreement.left, agreement.right)):
                if isinstance(symbol, Symbol) and (value := evaluate(other, known)) is not None:
                    known.setdefault(symbol.name, value)
    return known


@per_state
def example_sizes(state: State) -> Mapping[str, Number]:
    """The sizes that the fusion names, and small awkward ones for the rest."""
    attempts = [_AWKWARD, tuple(size + 60 for size in _AWKWARD), *((size,) for size in _DIVISIBLE)]
    guesses = [_guess(state, choices) for choices in attempts]
    usable = next((sizes for sizes in guesses if are_usable(state, sizes)), None)
    return usable or fitted_sizes(state, guesses[0]) or guesses[0]


def _guess(state: State, choices: tuple[int, ...]) -> dict[str, Number]:
    sizes, pool = propagate_sizes(state, state.sizes), itertools.cycle(choices)
    for name, size in sharded_examples(state).items():
        sizes = sizes if name in sizes else propagate_sizes(state, {**sizes, name: size})
    for name in size_symbols(state):
        if name not in sizes:
            sizes = propagate_sizes(state, {**sizes, name: next(pool)})
    return sizes


@per_state
def _needs(state: State) -> list[_Need]:
    """Pairs that must be equal: for the ops, for the axes that stand for one another, and for gathers."""
    axes = (axis for tensor in state.live for axis in tensor.axes.values())
    tied = ((axis, state.axes.get(axis.twin)) for axis in axes if axis.twin is not None)
    twins = ((axis.extent, twin.extent) for axis, twin in tied if twin)
    pairs = (*((item.left, item.right) for item in agreements(state)), *twins, *_gather_limits(state))
    return [(left, right) for left, right in dict.fromkeys(pairs) if left != right]


def _gather_limits(state: State) -> Iterator[_Need]:
    """Along its other axes, the index of a gather or a scatter is no longer than what it indexes."""
    for tensor in state.live:
        if tensor.op is None or tensor.op.name not in ("gather", "scatter"):
            continue
        reads = [(load.indices, state[load.tensor].shape) for load in tensor.op.loads]
        for indices, shape in (
            [(update.target.indices, tensor.shape)] if (update := tensor.op.update) else reads
        ):
            for index, limit in zip(indices, shape, strict=True):
                if (
                    isinstance(index, Position)
                    and (size := tensor.axes[tensor.root[index.axis]].size) != limit
                ):
                    yield call("min", size, limit), size


def fitted_sizes(state: State, start: Mapping[str, Number], multiple: int = 1) -> dict[str, Number] | None:
    """Sizes near `start` for ops that tie them in other ways than by equality, as in `⌈N/4⌉ = 32`, or None.

    One size at a time is changed, with those that must equal it, for as long as more of the ops then fit.
    Of values that do equally well, the least that `multiple` divides is taken.

    >>> f = wb.Fusion()
    >>> _ = f.output(wb.pad(f.input("x", ("N",)), [0, 3]) + f.input("y", (40,)))
    >>> fitted_sizes(f._state, {"N": 8})
    {'N': 37}
    """
    fixed = propagate_sizes(state, state.sizes)
    equal = UnionFind(name for name in size_symbols(state) if name not in fixed)
    for need in _needs(state):
        equal.unite([size.name for size in need if isinstance(size, Symbol) and size.name in equal.root])
    computed = (size for tensor in state.live for size in tensor.shape if isinstance(size, Call))
    needs = [*_needs(state), *((call("min", size, 1), ONE) for size in dict.fromkeys(computed))]  # not empty
    users = {need: {symbol.name for symbol in find(Symbol, *need)} for need in needs}
    groups = [
        (names, [x for x in needs if not users[x].isdisjoint(names)]) for names in equal.members.values()
    ]
    sizes = _improved(groups, dict(start), multiple)
    # No one size can make a product right unless the others divide it, as 1 does.
    if stuck := [name for names, own in groups if _misfits(own, sizes) for name in names]:
        again = _improved(groups, sizes | dict.fromkeys(stuck, 1), multiple)
        sizes = min(sizes, again, key=lambda each: len(_misfits(needs, each)))
    return None if _misfits(_needs(state), sizes) else sizes


def _improved(
    groups: Sequence[tuple[Collection[str], Sequence[_Need]]], sizes: dict[str, Number], multiple: int
) -> dict[str, Number]:
    """Make the change that meets the most needs, for as long as one helps."""
    for _ in range(_MOST_CHANGES):
        changes = (_best_change(names, own, sizes, multiple) for names, own in groups if _misfits(own, sizes))
        gain, change = max(changes, key=lambda pair: pair[0], default=(0, {}))
        if gain <= 0:
            break
        sizes = sizes | change
    return sizes


def _misfits(needs: Iterable[_Need], sizes: Mapping[str, Number]) -> list[tuple[int, int]]:
    sides = ((evaluate(left, sizes) or 0, evaluate(right, sizes) or 0) for left, right in needs)
    return [(left, right) for left, right in sides if left != right]


def _best_change(
    names: Collection[str], needs: Sequence[_Need], sizes: Mapping[str, Number], multiple: int
) -> tuple[int, dict[str, Number]]:
    """How many fewer of the `needs` a new value for some equal sizes leaves unmet, and that change."""
    value, misfits = int(sizes[next(iter(names))]), _misfits(needs, sizes)
    found = find(Const, *(side for need in needs for side in need))
    constants = sorted({abs(int(x.value)) for x in found if x.dtype.is_integer} - {0, 1})[-_MOST_CONSTANTS:]
    values = {value, *map(math.prod, itertools.combinations_with_replacement([1, 2, 3, *constants], 3))}
    for ours, theirs in (pair for sides in misfits for pair in itertools.permutations(sides)):
        values |= {value + theirs - ours, value * theirs // max(ours, 1), (abs(ours) + 1) * multiple + value}
    ordered = sorted((x for x in values if x == value or 0 < x < 2**31), key=lambda x: (x % multiple > 0, x))
    choices: list[dict[str, Number]] = [dict.fromkeys(names, x) for x in ordered]
    change = min(choices, key=lambda each: len(_misfits(needs, {**sizes, **each})))
    return len(misfits) - len(_misfits(needs, {**sizes, **change})), change


def are_usable(state: State, sizes: Mapping[str, Number]) -> bool:
    """Whether the ops fit together at these sizes, and none of them empties a tensor."""
    if any(evaluate(left, sizes) != evaluate(right, sizes) for left, right in _needs(state)):
        return False
    if list(_unmet_conditions(state, sizes)):
        return False
    symbolic = (size for tensor in state.live for size in tensor.shape if evaluate(size, state.sizes) is None)
    return all((evaluate(size, sizes) or 0) > 0 for size in symbolic)


def shown_extent(state: State, extent: Expr) -> int | str:
    """An integer where the state's sizes make it known, else text."""
    value = evaluate(extent, state.sizes)
    return format_extent(extent) if value is None else value
