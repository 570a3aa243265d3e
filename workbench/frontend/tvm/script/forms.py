"""Restates a store over the element that it writes and the indices that it reduces over, if it is a stage."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, ZERO, Call, Expr, IndexVar, substitute
from workbench.arith.simplify import Linear, linear, simplify
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.script.digits import Digits, Piece, always, decompose
from workbench.frontend.tvm.script.stores import BlockVar, Buffer, For, Function, Store, counters


@dataclass
class Form:
    """`known` gives each of the store's variables in terms of the positions and of `reduced`."""

    known: dict[IndexVar, Expr]
    reduced: dict[IndexVar, Expr]  # each with its binding to loops
    masks: list[Expr]  # the store is made only where these hold
    is_of_block: bool
    overruns: bool = False  # the text writes beyond the buffer
    block_order: tuple[int, ...] = ()


@dataclass
class Restating:
    """`repeats` are the loops over which the store accumulates, if it does: those inside the last reset."""

    function: Function
    store: Store
    positions: Sequence[Piece]  # with the store's indices
    repeats: Sequence[For] | None
    is_exact: bool  # it matters which elements are left unwritten

    def form(self) -> Form:
        return (self.store.fits_block and self._by_block()) or self.by_loops()

    def _unproven(self, conditions: Sequence[Expr], known: dict[IndexVar, Expr]) -> list[Expr]:
        restated = dict.fromkeys(substitute(condition, known) for condition in conditions)
        return [simplify(x) for x in restated if not always(x)]

    def _overruns(self, pieces: Sequence[Piece]) -> bool:
        guarded = [counters(self.store.in_loops(condition)) for condition in self.store.conditions]
        return any(
            not always(piece.made < piece.length)
            and not any(counters(piece.made) <= seen for seen in guarded)
            for piece in pieces
        )

    def _collides(self, pieces: Sequence[Piece]) -> bool:
        """Whether one may run into another element: neither its loops nor a test keep it short enough."""
        limits: list[tuple[Expr, Expr]] = []
        for test in (self.store.in_loops(condition) for condition in self.store.conditions):
            if isinstance(test, Call) and test.function in ("lt", "le") and test.args[0].dtype is DType.INT64:
                limits.append((test.args[0], test.args[1] + int(test.function == "le")))
        return any(
            not always(piece.made < piece.length)
            and not any(always(piece.made - low + high <= piece.length) for low, high in limits)
            for piece in pieces
        )

    def _units(self) -> dict[IndexVar, Expr]:
        return {var: ZERO for var in self.function.lengths if var.extent == ONE}

    def _by_block(self) -> Form | None:
        store, block = self.store, self.store.block
        assert block
        written = decompose(self.positions)
        if written is None or not all(always(x.made < x.length) for x in written.inner):
            return None
        reducing = [
            x for x in block.vars if x.is_reduction and x.var not in written.leaves and not store.is_init
        ]
        if self.repeats is None and counters(store.value) - written.leaves.keys():
            return None
        reducing = reducing if self.repeats is not None else []
        moving = [x for x in block.vars if x.var in written.leaves or x in reducing]
        bound = self._bound(moving) or (None if self.is_exact else self._bound(reducing))
        spare = [x for x in block.vars if x not in moving and x.length == ONE and counters(x.binding)]
        if spare and store.conditions:  # as when one thread of many stores a result
            bound = self._bound([*moving, *spare]) or bound
        if bound is None or not self._repeats_fit(reducing, moving):
            return None
        conditions = [*store.conditions, *bound.limits]
        if not self.is_exact:  # what no one writes, no one may read
            deciding = counters(*(x.binding for x in reducing), *(x.var for x in reducing))
            inside = counters(*(x.var for x in block.vars))
            conditions = [
                x
                for x in conditions
                if counters(x) & deciding or (x in store.conditions and counters(x) <= inside)
            ]
        known = self._units() | {x.var: x.var for x in reducing} | written.counters
        known |= {x.made: x.known for x in self.positions if isinstance(x.made, IndexVar) and x.length == ONE}
        masks = self._unproven([substitute(x, bound.counters) for x in conditions], known)
        masks += self._unproven(written.limits, {})
        if counters(*masks) - counters(*(x.known for x in self.positions), *(x.var for x in reducing)):
            return None
        places = [
            next((at for at, x in enumerate(self.positions) if x.made == each.var), None)
            for each in block.vars
        ]
        places = [
            len(self.positions) + reducing.index(x) if x in reducing else at
            for x, at in zip(block.vars, places, strict=True)
        ]
        order = tuple(at for at in places if at is not None)
        overruns = self.is_exact and self._overruns(bound.roots)
        return Form(known, {x.var: x.binding for x in reducing}, masks, True, overruns, order)

    def _bound(self, variables: Sequence[BlockVar]) -> Digits | None:
        """How the loops make these variables, if they reach each value of a reduction's once."""
        digits = decompose([Piece(x.binding, x.var, x.length) for x in variables])
        reducing = counters(*(x.var for x in variables if x.is_reduction))
        pieces = [x for x in (*digits.roots, *digits.inner) if counters(x.known) & reducing] if digits else []
        return None if self._overruns(pieces) else digits

    def _repeats_fit(self, reducing: Sequence[BlockVar], moving: Sequence[BlockVar]) -> bool:
        repeated = counters(*(loop.var for loop in self.repeats or ()))
        return counters(*(x.binding for x in reducing)) <= repeated <= counters(*(x.binding for x in moving))

    def by_loops(self) -> Form:
        store = self.store
        roots = [Piece(store.in_loops(x.made), x.known, x.length) for x in self.positions]
        written = decompose(roots)
        if written is None or self._collides(written.inner):
            raise out_of_scope(
                f"a store whose indices do not tile its buffer, such as this store to {store.buffer.name}"
            )
        reduced = {
            loop.var: loop.var for loop in self.repeats or () if counters(loop.var) - written.leaves.keys()
        }
        known = self._units() | written.counters
        conditions = [store.in_loops(condition) for condition in store.conditions]
        if counters(store.in_loops(store.value), *conditions) - written.leaves.keys() - reduced.keys():
            raise out_of_scope(
                "a store that overwrites the same element in every iteration of a loop, "
                f"such as this store to {store.buffer.name}"
            )
        masks = self._unproven([*conditions, *written.limits], known)
        known |= {x.var: substitute(x.binding, known) for x in (store.block.vars if store.block else ())}
        return Form(known, {**reduced}, masks, False, self._overruns(written.roots))


def scratch_loops(function: Function) -> dict[Buffer, tuple[For, ...]]:
    """The loops on whose every iteration a buffer is used afresh. It gets an axis for each."""
    users: dict[Buffer, list[Store]] = {}
    for store in function.stores:
        for buffer in dict.fromkeys([store.buffer, *(read.source for read in store.reads)]):
            users.setdefault(buffer, []).append(store)
    found: dict[Buffer, tuple[For, ...]] = {}

    def is_scratch(buffer: Buffer) -> bool:
        reads = (read for store in buffer.stores for read in store.reads)
        return not all(x.fits_block for x in buffer.stores) or any(found.get(read.source) for read in reads)

    while more := [b for b in users if not b.is_parameter and b not in found and is_scratch(b)]:
        for buffer in more:
            indexing = counters(
                *(store.in_loops(index) for store in buffer.stores for index in store.indices)
            )
            common = [loop for loop in buffer.stores[0].loops if all(loop in s.loops for s in users[buffer])]
            found[buffer] = tuple(loop for loop in common if counters(loop.var) - indexing)
    return found


def require_in_order(store: Store, reducing: dict[Store, set[For]], defined_once: Container[Buffer]) -> None:
    """Refuse a store that cannot wait until the earlier ones are whole, as a stage does.

    `reducing` has the earlier stores, with the loops over which each reduces.
    """
    accesses = [(store.buffer, store.indices), *((read.source, read.indices) for read in store.reads)]
    for earlier, loops in reducing.items():
        shared = {loop.var for loop in earlier.loops if loop in store.around and counters(loop.var)}
        pairs = [
            (buffer, earlier.indices, indices) for buffer, indices in accesses if buffer is earlier.buffer
        ]
        pairs += [(x.source, x.indices, store.indices) for x in earlier.reads if x.source is store.buffer]
        for buffer, first, second in pairs if shared else ():
            if buffer is earlier.buffer and not loops.isdisjoint(store.around):
                what = "a reduction that is read or changed before it is complete"
            elif buffer in defined_once or shared <= _separating(
                [*map(earlier.in_loops, first)], [*map(store.in_loops, second)], shared
            ):
                continue
            else:
                what = "a value that is carried from one loop iteration to the next"
            raise out_of_scope(f"{what}, as {buffer.name} is here")


def _separating(first: list[Expr], second: list[Expr], shared: set[IndexVar]) -> set[IndexVar]:
    """The shared loops on whose different iterations the two accesses never meet."""
    found: set[IndexVar] = set()
    for a, b in zip(first, second, strict=True):
        bases = [{x: k for x, k in linear(index).terms.items() if counters(x) <= shared} for index in (a, b)]
        step = min(map(abs, bases[0].values()), default=0)
        rests = [(linear(index) - Linear(bases[0])).bounds() for index in (a, b)]
        is_within = max(high for _, high in rests) - min(low for low, _ in rests) < step
        if simplify(a) == simplify(b) or (bases[0] == bases[1] and is_within):
            found |= counters(a) & shared
    return found
