"""Whether a function's stores can be computed one after another, each whole, as stages are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from workbench.arith.expr import ONE, Expr, IndexVar, find, substitute
from workbench.arith.simplify import Linear, linear, simplify
from workbench.diagnostics import Error
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.script.stores import Buffer, For, Function, Store


def in_loops(store: Store, expr: Expr) -> Expr:
    return substitute(expr, {each.var: each.binding for each in store.block.vars} if store.block else {})


def counters(*exprs: Expr) -> set[IndexVar]:
    """Those that have more than one value."""
    return {var for var in find(IndexVar, *exprs) if var.extent != ONE}


def fits_block(store: Store) -> bool:
    """Its block's variables say all that it does."""
    if store.block is None:
        return False
    own, indexing = {each.var for each in store.block.vars}, counters(*store.indices)
    reducing = {each.var for each in store.block.vars if each.is_reduction}
    return indexing <= own and counters(store.value) <= indexing | reducing


def scratch_loops(function: Function) -> dict[Buffer, tuple[For, ...]]:
    """The loops on whose every trip a buffer is used afresh. It gets an axis for each."""
    users: dict[Buffer, list[Store]] = {}
    for store in function.stores:
        for buffer in dict.fromkeys([store.buffer, *(read.source for read in store.reads)]):
            users.setdefault(buffer, []).append(store)
    found: dict[Buffer, tuple[For, ...]] = {}

    def is_scratch(buffer: Buffer) -> bool:
        reads = (read for store in buffer.stores for read in store.reads)
        return not all(map(fits_block, buffer.stores)) or any(found.get(read.source) for read in reads)

    while more := [b for b in users if not b.is_parameter and b not in found and is_scratch(b)]:
        for buffer in more:
            indexing = counters(
                *(in_loops(store, index) for store in buffer.stores for index in store.indices)
            )
            common = [loop for loop in buffer.stores[0].loops if all(loop in s.loops for s in users[buffer])]
            found[buffer] = tuple(loop for loop in common if counters(loop.var) - indexing)
    return found


def require_in_order(
    store: Store, reducing: dict[Store, set[For]], is_defined_once: Iterable[Buffer]
) -> None:
    """`reducing` has the earlier stores and this one, with the loops over which each reduces."""
    accesses = [(store.buffer, store.indices), *((read.source, read.indices) for read in store.reads)]
    for earlier, loops in reducing.items():
        if earlier is store:
            continue
        own = [(earlier.buffer, earlier.indices)]
        theirs = [(read.source, read.indices) for read in earlier.reads if read.source is store.buffer]
        shared = {loop.var for loop in earlier.loops if loop in store.around and counters(loop.var)}
        for (buffer, first), (other, second) in _pairs(own, accesses, theirs):
            if buffer is not other or not shared:
                continue
            is_partial = buffer is earlier.buffer and not loops.isdisjoint(store.around)
            if is_partial:
                raise _carried(buffer, "a reduction that is read or changed before it is complete")
            a, b = [in_loops(earlier, x) for x in first], [in_loops(store, x) for x in second]
            if buffer not in is_defined_once and not shared <= _separating(a, b, shared):
                raise _carried(buffer, "a value that one trip of a loop leaves for the next")


_Access = tuple[Buffer, tuple[Expr, ...]]


def _pairs(
    written: list[_Access], later: list[_Access], read: list[_Access]
) -> Iterator[tuple[_Access, _Access]]:
    yield from ((written[0], access) for access in later)
    yield from ((access, later[0]) for access in read)


def _separating(first: list[Expr], second: list[Expr], shared: set[IndexVar]) -> set[IndexVar]:
    """The shared loops on whose different trips the two accesses never meet."""
    found: set[IndexVar] = set()
    for a, b in zip(first, second, strict=True):
        bases = [{x: k for x, k in linear(index).terms.items() if counters(x) <= shared} for index in (a, b)]
        step = min(map(abs, bases[0].values()), default=0)
        rests = [(linear(index) - Linear(bases[0])).bounds() for index in (a, b)]
        is_within = max(high for _, high in rests) - min(low for low, _ in rests) < step
        if simplify(a) == simplify(b) or (bases[0] == bases[1] and is_within):
            found |= counters(a) & shared
    return found


def _carried(buffer: Buffer, what: str) -> Error:
    return out_of_scope(f"{what}, as {buffer.name} is here")
