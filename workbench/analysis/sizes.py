"""Which sizes a fusion needs to be equal, and values for them where none are given.

>>> f = wb.Fusion()
>>> y = f.output(f.input("a", ("M", "N")) + f.input("b", ("M", "K")))
>>> propagate_sizes(f._state, {"N": 5}), example_sizes(f._state)
({'N': 5, 'K': 5}, {'M': 13, 'N': 7, 'K': 7})
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from workbench.analysis.union_find import UnionFind
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Const, Expr, Number, Symbol, find
from workbench.arith.printer import format_extent
from workbench.diagnostics import Kind, refusal
from workbench.ids import TensorId
from workbench.ir.limits import MOST_AXES, MOST_POINTS
from workbench.ir.op import BoundsCheck, Load, Mapped, OpKind
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Split

# Primes, so that no split divides by luck; then sizes that reshapes can divide.
_AWKWARD = (13, 7, 11, 5, 17, 19)
_DIVISIBLE = (12, 16, 24, 60, 64, 128, 240, 1024)
_MOST_REPAIRS = 100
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
    indices += [part for read in find(BoundsCheck, *values) for part in (read.index, read.size)]
    sizes = [symbol for symbol in find(Symbol, *values) if symbol not in state.inputs]
    return tuple(
        dict.fromkeys(x.name for x in find(Symbol, *extents, *indices, *sizes) if x.dtype.is_integer)
    )


def check_sizes(state: State, sizes: Mapping[str, Number]) -> None:
    """Refuse sizes that are missing, or at which the ops do not fit together."""
    for scalar in state.inputs:
        if isinstance(scalar, Symbol) and not scalar.dtype.is_integer and scalar.name in size_symbols(state):
            message = f"{scalar.name} names both a size and a {scalar.dtype} scalar. Rename one."
            raise refusal(Kind.NAME_TAKEN, message)
    for name in size_symbols(state):
        if name not in sizes:
            advice = f"Give it a value with f.set_sizes({{{name!r}: …}})."
            raise refusal(Kind.UNKNOWN_SIZE, f"The size {name} is in no input's shape. {advice}")
    for agreement in agreements(state):
        left, right = evaluate(agreement.left, sizes), evaluate(agreement.right, sizes)
        if left != right:
            hint = " Only an axis declared with size 1 broadcasts." if 1 in (left, right) else ""
            message = (
                f"At these sizes {agreement.where} do not fit: {_spell(agreement.left, left)} against "
                f"{_spell(agreement.right, right)}. Use arrays, or f.set_sizes, with sizes that agree.{hint}"
            )
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=agreement.tensors)
    for tensor in state.live:
        _check_extents(state, tensor, sizes)


def _check_extents(state: State, tensor: Tensor, sizes: Mapping[str, Number]) -> None:
    name, refuse = tensor.name, partial(refusal, tensors=[tensor.id])
    if (rank := len(tensor.logical)) > MOST_AXES:
        message = f"{name} has {rank} axes, and an array can have {MOST_AXES}. Squeeze or flatten some."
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
        if twin and size and evaluate(twin.extent, sizes) not in (None, size):
            message = f"{opening} {size}, unlike the axis that it stands for. Give {name} other loops."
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
    return next((sizes for sizes in guesses if are_usable(state, sizes)), None) or _fitted(state, guesses)


def _guess(state: State, choices: tuple[int, ...]) -> dict[str, Number]:
    sizes, pool = propagate_sizes(state, state.sizes), itertools.cycle(choices)
    for name in size_symbols(state):
        if name not in sizes:
            sizes = propagate_sizes(state, {**sizes, name: next(pool)})
    return sizes


@per_state
def _needs(state: State) -> list[_Need]:
    """The sizes that the ops need to be equal, and the extents of the axes that stand for one another."""
    axes = (axis for tensor in state.live for axis in tensor.axes.values())
    tied = ((axis, state.axes.get(axis.twin)) for axis in axes if axis.twin is not None)
    twins = ((axis.extent, twin.extent) for axis, twin in tied if twin)
    pairs = (*((item.left, item.right) for item in agreements(state)), *twins)
    return [(left, right) for left, right in dict.fromkeys(pairs) if left != right]


def _fitted(state: State, guesses: Sequence[Mapping[str, Number]]) -> Mapping[str, Number]:
    """Sizes for ops that tie them in other ways than by equality, as in `N + 7 = M + 8` or `⌈N/4⌉ = 32`.

    One size at a time is changed, with those that must equal it, for as long as more of the ops then fit.
    """
    needs = _needs(state)
    fixed, tied = propagate_sizes(state, state.sizes), UnionFind(size_symbols(state))
    for left, right in needs:
        if isinstance(left, Symbol) and isinstance(right, Symbol) and {left.name, right.name} <= {*tied.root}:
            tied.union(left.name, right.name)
    names = {need: {symbol.name for symbol in find(Symbol, *need)} for need in needs}

    def unmet(sizes: Mapping[str, Number], among: Iterable[_Need]) -> list[_Need]:
        values = ((need, evaluate(need[0], sizes), evaluate(need[1], sizes)) for need in among)
        return [need for need, left, right in values if left != right or (left or 0) < 0]

    def changes(need: _Need, sizes: dict[str, Number]) -> list[dict[str, Number]]:
        """Each meets the need. Where no one size can, as in `M * N = 25`, the others first become 1."""
        roots = sorted({tied.root[name] for name in names[need] - fixed.keys() if name in tied.root})
        for start in (sizes, sizes | {name: 1 for root in roots for name in tied.members[root]}):
            values = ((root, x) for root in roots for x in _candidates(need, start, int(start[root])))
            changed = (start | dict.fromkeys(tied.members[root], value) for root, value in values)
            if found := [each for each in changed if not unmet(each, [need])]:
                return found
        return []

    sizes = dict(min(guesses, key=lambda guess: len(unmet(guess, needs))))
    for need in unmet(sizes, needs)[:_MOST_REPAIRS] * 2:
        if unmet(sizes, [need]):
            moved = {
                name for each in names[need] & tied.root.keys() for name in tied.members[tied.root[each]]
            }
            touched = [other for other in needs if not names[other].isdisjoint(moved)]
            sizes = min([sizes, *changes(need, sizes)], key=lambda each: len(unmet(each, touched)))
    return guesses[0] if unmet(sizes, needs) else sizes


def _candidates(need: _Need, sizes: Mapping[str, Number], present: int) -> list[int]:
    """Values that may make two sides equal: by their difference or their ratio, or by what they divide by."""
    left, right = (evaluate(side, sizes) or 1 for side in need)
    constants = [abs(int(constant.value)) for constant in find(Const, *need) if constant.value]
    multiple = math.prod(constants[:6])
    values = {
        present + left - right,
        present + right - left,
        present * left // right,
        present * right // left,
    }
    values |= {left, right, *constants, multiple, 2 * multiple, present * multiple}
    return sorted(value for value in values if 0 < value < 2**31)


def are_usable(state: State, sizes: Mapping[str, Number]) -> bool:
    """Whether the ops fit together at these sizes, and none of them empties a tensor."""
    if any(evaluate(left, sizes) != evaluate(right, sizes) for left, right in _needs(state)):
        return False
    symbolic = (size for tensor in state.live for size in tensor.shape if evaluate(size, state.sizes) is None)
    return all((evaluate(size, sizes) or 0) > 0 for size in symbolic)


def shown_extent(state: State, extent: Expr) -> int | str:
    """An integer where the state's sizes make it known, else text."""
    value = evaluate(extent, state.sizes)
    return format_extent(extent) if value is None else value
