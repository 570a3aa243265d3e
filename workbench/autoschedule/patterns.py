"""Which scheduler takes a kernel, and why the others decline."""

from collections import Counter
from dataclasses import dataclass

from workbench.arith.expr import Expr
from workbench.autoschedule.iteration_space import Dim, is_ordered
from workbench.autoschedule.kernel import Access, Kernel, Read, inner_run
from workbench.lower.device import H100

Run = tuple[Dim, ...]  # dimensions that follow one another in memory

SHORTEST_TILE = 8  # along a shorter run, a tile would be mostly empty
_NARROW_TILE = 128  # unless the other run is this long
_LONGEST_ROW = 1 << 16  # that one block normalises while others stand idle
_LONGEST_COLUMN = {"cuda": 2048, "cpu": 512}
_ENOUGH_ROWS = 64
_REDUCING = ("matmul", "normalisation", "inner reduction", "outer reduction")
_ELEMENTWISE = ("transpose", "gather", "stencil", "pointwise")


@dataclass(frozen=True, slots=True)
class Product:
    """A matrix product. Only the `left` operand depends on `rows`, and only the `right` on `columns`."""

    left: Read
    right: Read
    batches: tuple[Dim, ...]
    rows: tuple[Dim, ...]
    columns: tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Crossing:
    """Two orders in memory: the kernel's own ends in `along`, and that of the `others` in `across`.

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
        """Whether one side is short, as between a colour image's planes and its pixels."""
        return min(self.height, self.width) < SHORTEST_TILE


def product(kernel: Kernel) -> Product | None:
    """Two operands of the reduction that are each reused along a dimension of the other."""
    terms = [access for access in kernel.reads if not access.depends.isdisjoint(kernel.reduced)]
    stores = [access for access in kernel.writes if access.depends.isdisjoint(kernel.reduced)]
    if any(map(kernel.spans, terms)) or len(stores) < len(kernel.writes):
        return None
    terms.sort(key=lambda access: -kernel.size(access.depends))
    kept = stores[0].order
    for left, right in ((a, b) for a in terms for b in terms):
        rows = tuple(dim for dim in kept if dim in left.depends - right.depends)
        columns = tuple(dim for dim in kept if dim in right.depends - left.depends)
        is_product = min(kernel.size(rows), kernel.size(columns)) > 1
        if is_product and kept.index(rows[-1]) < kept.index(columns[-1]):
            batches = tuple(dim for dim in kernel.kept if dim not in (*rows, *columns))
            return Product(left, right, batches, rows, columns)
    return None


def crossing(kernel: Kernel) -> Crossing | None:
    """The full-sized accesses whose innermost dimension is not the kernel's, if they would fill a tile."""
    own = kernel.innermost(kernel.order)
    spanning = [access for access in kernel.accesses if kernel.spans(access)]
    for access in spanning:
        theirs = kernel.innermost(access.order)
        if runs := crossed_runs(kernel, kernel.order, access):
            others = tuple(x for x in spanning if kernel.innermost(x.order) == theirs)
            return Crossing(*runs, others, kernel.size(runs[1]), kernel.size(runs[0]))
        if own is not None and theirs == own and _merges_transposed_axes(kernel, access):
            assert access.divisor
            width = max(kernel.hints.value(access.divisor), 1)
            others = tuple(x for x in spanning if x.order[-1:] == (own,) and x.divisor == access.divisor)
            if min(width, height := kernel.size([own]) // width) >= SHORTEST_TILE:
                return Crossing((own,), (), others, height, width, access.divisor)
    return None


def _merges_transposed_axes(kernel: Kernel, access: Access) -> bool:
    """Whether it is `x[i % n, i // n]`, and not `x[i // n]`, which only repeats each element."""
    return (
        isinstance(access, Read)
        and bool(access.divisor)
        and not (access.is_indirect or kernel.rereads(access))
    )


def crossed_runs(kernel: Kernel, order: Run, access: Access) -> tuple[Run, Run] | None:
    """The innermost dimensions of this order and of the access's, if they differ and would fill a tile."""
    own, theirs = kernel.innermost(order), kernel.innermost(access.order)
    if access.is_indirect or theirs in (own, None) or own not in access.order:
        return None
    along = inner_run(order, set(order) - {theirs})
    across = inner_run(access.order, set(access.order) - set(along))
    shorter, longer = sorted(map(kernel.size, (along, across)))
    return (along, across) if shorter >= SHORTEST_TILE or longer >= _NARROW_TILE else None


def _reads_neighbours(kernel: Kernel) -> bool:
    """Whether one op reads a tensor at several computed indices."""
    computed = (x for x in kernel.reads if x.dims is None and not x.is_indirect)
    return any(count > 1 for count in Counter((x.tensor, x.reader, x.depends) for x in computed).values())


def can_tile_producers(kernel: Kernel) -> bool:
    """A tile spans the two innermost dimensions. A halo along another would only repeat work."""
    inner = kernel.order[-2:]
    return kernel.halo.issubset(inner) and all(kernel.size([dim]) >= SHORTEST_TILE for dim in inner)


def is_along_terms(kernel: Kernel) -> bool:
    """Whether neighbouring threads take neighbouring terms. In a short sliding window they take results."""
    slides = bool(kernel.kept) and any(kernel.is_window(x) and kernel.rereads(x) for x in kernel.reads)
    is_short = kernel.size(kernel.reduced[-1:]) < min(kernel.size(kernel.kept), H100.warp)
    return kernel.reduces_innermost and not (slides and is_short)


def _why_no_normalisation(kernel: Kernel) -> str | None:
    if kernel.target == "cuda":
        return None
    if (crossed := crossing(kernel)) and not crossed.is_narrow:
        return (
            f"{kernel.state[crossed.others[0].tensor].name} has a different memory order "
            "from the other tensors"
        )
    return too_many_terms(kernel)


def too_many_terms(kernel: Kernel) -> str | None:
    """Why one block or task cannot keep all the terms of a result. A GPU then goes over them in passes."""
    length = kernel.size(kernel.reduced)
    if not kernel.reduces_innermost and length > _LONGEST_COLUMN[kernel.target]:
        return f"an outer reduction of {length:,} elements is too long for a persistent buffer"
    if length > _LONGEST_ROW or (length > _LONGEST_ROW // 8 and kernel.size(kernel.kept) < _ENOUGH_ROWS):
        return f"a reduction of {length:,} elements is too long for a persistent buffer"
    return None


def can_schedule(kernel: Kernel) -> dict[str, str | None]:
    """Each scheduler, in order of preference, with None if it can take the kernel and else its reason."""
    verdicts: dict[str, str | None] = dict.fromkeys(_REDUCING + _ELEMENTWISE)
    if ordered := next(filter(is_ordered, kernel.tensors), None):
        return dict.fromkeys(
            verdicts, f"{ordered.name} is a scan, sort, scatter or update, which needs a kernel of its own"
        ) | {"ordered": None}
    if not kernel.reductions:
        if not crossing(kernel):
            verdicts["transpose"] = (
                "no full-size tensors differ in their contiguous axis, or those axes are too short to tile"
            )
        if not any(read.is_indirect for read in kernel.reads):
            verdicts["gather"] = "no index is loaded from a tensor"
        if not (kernel.attached or _reads_neighbours(kernel)):
            verdicts["stencil"] = "no op reads a tensor at several computed indices"
        return verdicts | dict.fromkeys(_REDUCING, "the kernel has no reduction")
    if len(kernel.reductions) > 1:
        verdicts["matmul"] = "the kernel has more than one reduction"
    elif not (kernel.broadcast_back or product(kernel)):
        verdicts["matmul"] = (
            "the reduction is not a product of two operands that are reused across rows and columns"
        )
    if kernel.reduces_innermost:
        verdicts["outer reduction"] = "the innermost axis in memory is reduced"
    else:
        verdicts["inner reduction"] = "the innermost axis in memory is not reduced"
    if back := kernel.broadcast_back:
        verdicts |= dict.fromkeys(
            _REDUCING, f"{back.name} broadcasts a reduction's result back along the reduced axes"
        )
        verdicts["normalisation"] = _why_no_normalisation(kernel)
    else:
        verdicts["normalisation"] = "no reduction's result is broadcast back along the reduced axes"
    return verdicts | dict.fromkeys(_ELEMENTWISE, f"{kernel.reductions[0].name} is a reduction")


def choose(kernel: Kernel) -> tuple[str | None, dict[str, str]]:
    """The first scheduler that takes the kernel, if any does, and the reason of each other.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.sum(f.input("x", (64, 64)), [0], name="y"))
    >>> [kernel] = f.auto_schedule("cuda").kernels
    >>> kernel.scheduler, kernel.declined["inner reduction"]
    ('outer reduction', 'the innermost axis in memory is not reduced')
    """
    reasons = can_schedule(kernel)
    chosen = next((name for name, reason in reasons.items() if reason is None), None)
    declined = {
        name: why or f"the {chosen} scheduler also accepts the kernel and has priority"
        for name, why in reasons.items()
        if name != chosen
    }
    return chosen, declined
