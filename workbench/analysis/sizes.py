"""Which sizes a fusion needs to be equal, and values for them where none are given.

>>> f = wb.Fusion()
>>> y = f.output(f.input("a", ("M", "N")) + f.input("b", ("M", "K")))
>>> propagate_sizes(f._state, {"N": 5}), example_sizes(f._state)
({'N': 5, 'K': 5}, {'M': 13, 'N': 7, 'K': 7})
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Expr, Number, Symbol, find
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
    return next((sizes for sizes in guesses if _is_usable(state, sizes)), guesses[0])


def _guess(state: State, choices: tuple[int, ...]) -> dict[str, Number]:
    sizes, pool = propagate_sizes(state, state.sizes), itertools.cycle(choices)
    for name in size_symbols(state):
        if name not in sizes:
            sizes = propagate_sizes(state, {**sizes, name: next(pool)})
    return sizes


def _is_usable(state: State, sizes: Mapping[str, Number]) -> bool:
    if any(evaluate(item.left, sizes) != evaluate(item.right, sizes) for item in agreements(state)):
        return False
    symbolic = (size for tensor in state.live for size in tensor.shape if evaluate(size, state.sizes) is None)
    return all((evaluate(size, sizes) or 0) > 0 for size in symbolic)


def shown_extent(state: State, extent: Expr) -> int | str:
    """An integer where the state's sizes make it known, else text."""
    value = evaluate(extent, state.sizes)
    return format_extent(extent) if value is None else value
