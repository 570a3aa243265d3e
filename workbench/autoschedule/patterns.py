"""Which scheduler takes a kernel, and why the others decline. None of this depends on the target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from workbench.arith.expr import Expr
from workbench.autoschedule.accesses import Access
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.segmenter.iteration_space import Dim

SHORTEST_TILE = 8  # along a shorter run, a tile would be mostly empty
_NARROW_TILE = 128  # unless the other run is this long
_LONGEST_ROW = 1 << 16  # that one block normalises while others stand idle
_LONGEST_COLUMN = 512
_ENOUGH_ROWS = 64


@dataclass(frozen=True, slots=True)
class Product:
    """`left` moves along `rows` and `right` along `columns`; the other stands still."""

    left: Access
    right: Access
    batches: tuple[Dim, ...]
    rows: tuple[Dim, ...]
    columns: tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Crossing:
    """The kernel's own order ends in `along`, and that of the `others` in `across`.

    With a `divisor`, both lie in the one dimension of `along`, which a reshape merged from them.
    """

    along: tuple[Dim, ...]
    across: tuple[Dim, ...]
    others: tuple[Access, ...]
    height: int  # the size of `across`
    width: int
    divisor: Expr | None = None

    @property
    def is_narrow(self) -> bool:
        """As between a colour image's planes and its pixels."""
        return min(self.height, self.width) < SHORTEST_TILE


def product(kernel: Kernel) -> Product | None:
    terms = [access for access in kernel.reads if not access.depends.isdisjoint(kernel.reduced)]
    stores = [access for access in kernel.writes if access.depends.isdisjoint(kernel.reduced)]
    if any(map(kernel.spans, terms)) or len(stores) < len(kernel.writes):
        return None
    terms.sort(key=lambda access: -kernel.size(access.depends))
    kept = stores[0].order
    for left, right in ((a, b) for a in terms for b in terms):
        rows = tuple(dim for dim in kept if dim in left.depends - right.depends)
        columns = tuple(dim for dim in kept if dim in right.depends - left.depends)
        if min(kernel.size(rows), kernel.size(columns)) > 1 and kept.index(rows[-1]) < kept.index(
            columns[-1]
        ):
            batches = tuple(dim for dim in kernel.kept if dim not in (*rows, *columns))
            return Product(left, right, batches, rows, columns)
    return None


def crossing(kernel: Kernel) -> Crossing | None:
    own = kernel.innermost(kernel.order)
    spanning = [access for access in kernel.accesses if kernel.spans(access)]
    for access in spanning:
        theirs = kernel.innermost(access.order)
        if runs := ends(kernel, kernel.order, access):
            others = tuple(x for x in spanning if kernel.innermost(x.order) == theirs)
            return Crossing(*runs, others, kernel.size(runs[1]), kernel.size(runs[0]))
        if own is not None and theirs == own and access.divisor and not access.is_indirect:
            width = max(kernel.value(access.divisor), 1)
            others = tuple(x for x in spanning if x.order[-1:] == (own,) and x.divisor == access.divisor)
            if min(width, height := kernel.size([own]) // width) >= SHORTEST_TILE:
                return Crossing((own,), (), others, height, width, access.divisor)
    return None


def ends(
    kernel: Kernel, order: tuple[Dim, ...], access: Access
) -> tuple[tuple[Dim, ...], tuple[Dim, ...]] | None:
    """The ends of this order and of the access's, if they differ and would fill a tile."""
    own = kernel.innermost(order)
    theirs = kernel.innermost(access.order)
    if access.is_indirect or theirs in (own, None) or own not in access.order:
        return None
    along = kernel.run(order, set(order) - {theirs})
    across = kernel.run(access.order, set(access.order) - set(along))
    return (along, across) if _fills_a_tile(kernel.size(along), kernel.size(across)) else None


def _fills_a_tile(height: int, width: int) -> bool:
    return min(height, width) >= SHORTEST_TILE or max(height, width) >= _NARROW_TILE


def neighbourhood(kernel: Kernel) -> Access | None:
    """A read of a tensor that is read at other computed indices too, by the same op."""
    seen = set()
    for access in kernel.reads:
        if access.dims is None and not access.is_indirect:
            if (access.tensor, access.reader, access.depends) in seen:
                return access
            seen.add((access.tensor, access.reader, access.depends))
    return None


def can_hold_guests(kernel: Kernel) -> bool:
    """A tile spans the two innermost dimensions. A halo along another would only repeat work."""
    inner = kernel.order[-2:]
    return kernel.halo.issubset(inner) and all(kernel.size([dim]) >= SHORTEST_TILE for dim in inner)


def _without_reduction(kernel: Kernel) -> str | None:
    return f"{kernel.reductions[0].name} is a reduction" if kernel.reductions else None


def _with_reduction(kernel: Kernel) -> str | None:
    return None if kernel.reductions else "nothing is reduced"


def _ends_in_reduction(kernel: Kernel) -> str | None:
    if back := kernel.broadcast_back:
        return f"{back.name} needs a reduction's result along the reduced axes"
    return _with_reduction(kernel)


def _matmul(kernel: Kernel) -> str | None:
    if reason := _ends_in_reduction(kernel):
        return reason
    if len(kernel.reductions) > 1:
        return "there are several reductions"
    return None if product(kernel) else "no two operands are each reused along an axis of the other"


def _normalisation(kernel: Kernel) -> str | None:
    if kernel.broadcast_back is None:
        return _with_reduction(kernel) or "no reduction's result is broadcast back"
    if (crossed := crossing(kernel)) and not crossed.is_narrow:
        return f"{kernel.state[crossed.others[0].tensor].name} lies in another order in memory than the rest"
    length = kernel.size(kernel.reduced)
    if not kernel.reduces_innermost and length > _LONGEST_COLUMN:
        return f"{length:,} strided terms are too many for one block to keep"
    if length > _LONGEST_ROW or (length > _LONGEST_ROW // 8 and kernel.size(kernel.kept) < _ENOUGH_ROWS):
        return f"{length:,} terms are too many for one block to keep"
    return None


def _inner_reduction(kernel: Kernel) -> str | None:
    reason = "the innermost axis in memory is not reduced"
    return _ends_in_reduction(kernel) or (None if kernel.reduces_innermost else reason)


def _outer_reduction(kernel: Kernel) -> str | None:
    reason = "the innermost axis in memory is reduced"
    return _ends_in_reduction(kernel) or (reason if kernel.reduces_innermost else None)


def _transpose(kernel: Kernel) -> str | None:
    reason = "no two full-sized tensors have different innermost axes that would fill a tile"
    return _without_reduction(kernel) or (None if crossing(kernel) else reason)


def _gather(kernel: Kernel) -> str | None:
    is_indirect = any(access.is_indirect for access in kernel.reads)
    return _without_reduction(kernel) or (None if is_indirect else "no index is loaded from a tensor")


def _stencil(kernel: Kernel) -> str | None:
    reason = "no op reads a tensor at several computed indices"
    return _without_reduction(kernel) or (None if kernel.guests or neighbourhood(kernel) else reason)


# In order of preference. Each gives its reason to decline, or None.
OBJECTIONS: Mapping[str, Callable[[Kernel], str | None]] = {
    "matmul": _matmul,
    "normalisation": _normalisation,
    "inner reduction": _inner_reduction,
    "outer reduction": _outer_reduction,
    "transpose": _transpose,
    "gather": _gather,
    "stencil": _stencil,
    "pointwise": _without_reduction,
}


def choose(kernel: Kernel) -> tuple[str | None, dict[str, str]]:
    """The first scheduler that takes the kernel, if any does, and the reason of each other."""
    reasons = {name: objection(kernel) for name, objection in OBJECTIONS.items()}
    chosen = next((name for name, reason in reasons.items() if reason is None), None)
    return chosen, {
        name: why or f"{chosen} fits it better" for name, why in reasons.items() if name != chosen
    }
