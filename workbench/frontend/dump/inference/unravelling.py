"""Works back from a tensor's printed loops to the splits and merges that made them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations, islice, permutations, product

from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ONE, Call, Const, Expr, Symbol, find
from workbench.frontend.dump.printed import Axes, Domains
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain
from workbench.ir.transforms import Merge, Split, Transform

_MOST_FOLDED_SPLITS, _MOST_TRIES, _MOST_GROUPINGS = 4, 60, 24
Valuer = Callable[[Expr], int | None]


@dataclass(frozen=True, slots=True)
class Piece:
    """An axis on the way back. Undoing a split of folded constants leaves only a range for its extent."""

    axis: IterDomain
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Unravelled:
    pieces: tuple[Piece, ...]
    transforms: tuple[Transform, ...] = ()  # from the pieces to the loops

    @property
    def axes(self) -> Axes:
        return tuple(piece.axis for piece in self.pieces)


@dataclass(frozen=True, slots=True)
class Fit:
    """Less `cost` is likelier. `is_guess` where folded constants hid a transform."""

    domains: Domains
    cost: tuple[int, ...]
    is_guess: bool
    hides_broadcasts: bool


class Unraveller:
    """`value` gives each symbolic size a large number of its own, so that extents can be compared."""

    def __init__(self, value: Valuer, fresh_ids: Iterator[AxisId]) -> None:
        self.value, self.fresh_ids = value, fresh_ids
        self.work = 0

    def as_printed(self, loop: Axes) -> Unravelled:
        return Unravelled(tuple(map(self._piece, loop)))

    def by_form(self, loop: Axes, keeps: Callable[[IterDomain], bool] = lambda axis: False) -> Unravelled:
        """`ceilDiv(x, 4)` beside a 4 was split from `x`, and `x * y` merged."""
        now = self.as_printed(loop)
        while earlier := next(self._undone_by_form(now, keeps), None):
            now = earlier
        return now

    def _undone_by_form(self, now: Unravelled, keeps: Callable[[IterDomain], bool]) -> Iterator[Unravelled]:
        computed = [(p, p.axis.extent) for p in now.pieces if not keeps(p.axis)]
        for piece, extent in computed:
            if isinstance(extent, Call) and extent.function == "mul":
                outer, inner = (self._piece(self._made(piece.axis, part)) for part in extent.args)
                merge = Merge(outer.axis.id, inner.axis.id, piece.axis.id)
                yield _with(now, [piece], [outer, inner], merge)
        # An inner half may have been split again, and must be put together before it can be found.
        rests = [
            (p, x.args[0], x.args[1]) for p, x in computed if isinstance(x, Call) and x.function == "ceildiv"
        ]
        rests.sort(key=lambda rest: bool(find(Symbol, rest[1])))
        for is_strict in (True, False):  # the halves of a split have consecutive numbers, unless renumbered
            for earlier in chain([now], self._with_halves_unfolded(now, [rest[2] for rest in rests])):
                for piece, whole, factor in (rest for rest in rests if rest[0] in earlier.pieces):
                    halves = [p for p in earlier.pieces if p is not piece and self._is_half(p, piece, factor)]
                    if halves := [p for p in halves if not is_strict or _may_be_twins(p.axis, piece.axis)]:
                        half = min(halves, key=partial(_distance, earlier, piece))
                        source = self._piece(self._made(piece.axis, whole))
                        yield _unsplit(earlier, piece, half, source, factor, _is_inner(earlier, piece, half))

    def _with_halves_unfolded(self, now: Unravelled, factors: Sequence[Expr]) -> Iterator[Unravelled]:
        """A factor that no loop shows was merged with another constant, or split, and the numbers folded."""
        level = [now] if factors else []
        for _ in range(_MOST_FOLDED_SPLITS):
            for earlier, (a, b) in product(level, permutations(factors[:6], 2)):
                for piece in (p for p in earlier.pieces if p.low <= (self.value(a * b) or 0) <= p.high):
                    outer, inner = (self._piece(self._made(piece.axis, factor)) for factor in (a, b))
                    yield _with(
                        earlier, [piece], [outer, inner], Merge(outer.axis.id, inner.axis.id, piece.axis.id)
                    )
            level = list(
                islice((earlier for each in level for earlier in self.by_numbers(each)), _MOST_TRIES)
            )
            yield from level

    def _is_half(self, half: Piece, rest: Piece, factor: Expr) -> bool:
        a, b = half.axis, rest.axis
        is_alike = a.kind is b.kind or (a.is_rfactor and b.is_rfactor)
        return is_alike and (
            a.extent == factor or half.low <= (self.value(factor) or 0) <= half.high < math.inf
        )

    def by_numbers(self, now: Unravelled) -> Iterator[Unravelled]:
        """Each way to undo a split whose extents were folded. Its halves have consecutive numbers."""
        self.work += len(now.pieces)
        for outer, inner in permutations(now.pieces, 2):
            a, b = outer.axis, inner.axis
            is_alike = a.kind is b.kind or (a.is_rfactor and b.is_rfactor)
            is_pair = b.id == a.id + 1 if min(a.id, b.id) >= 0 else True
            if not is_alike or not is_pair or not all(isinstance(x.extent, Const) for x in (a, b)):
                continue
            for rest, half in ((outer, inner), (inner, outer)):
                if half.high > 0 and rest.high + half.high < math.inf:
                    axis = self._made(a, Const(int(rest.high * half.high)))
                    source = Piece(
                        replace(axis, kind=a.kind), (rest.low - 1) * half.high + 1, rest.high * half.high
                    )
                    yield _unsplit(now, rest, half, source, half.axis.extent, half is inner)

    def fit(self, root: Axes, loop: Axes, any_kind: bool = False) -> Fit | None:
        """The likeliest way from these axes to these loops. `any_kind` lets reductions be anywhere."""
        computed = {self.value(axis.extent) for axis in root if isinstance(axis.extent, Call)}
        level = [self.by_form(loop, lambda axis: self.value(axis.extent) in computed)]
        for depth in range(_MOST_FOLDED_SPLITS + 1):
            groupings = (
                (now, g)
                for now in level
                for g in islice(self._groupings(root, now.pieces, any_kind), _MOST_GROUPINGS)
            )
            fits = [fit for now, groups in groupings if (fit := self._joined(root, loop, now, groups, depth))]
            if fits:
                return min(fits, key=lambda fit: fit.cost)
            level = list(islice((earlier for now in level for earlier in self.by_numbers(now)), _MOST_TRIES))
        return None

    def _groupings(self, root: Axes, pieces: Sequence[Piece], any_kind: bool) -> Iterator[list[list[int]]]:
        """For each piece, the places of the root axes merged into it. Broadcasts may be left out."""
        sizes, limit = [self.value(axis.extent) for axis in root], self.work + 400

        def extend(done: int, free: list[int]) -> Iterator[list[list[int]]]:
            if done == len(pieces):
                yield from [[]] if all(root[place].is_broadcast for place in free) else []
                return
            piece = pieces[done]
            alike = [place for place in free if _may_become(root[place], piece.axis, any_kind)]
            most = 1 if piece.axis.is_broadcast else min(len(alike), len(free) - len(pieces) + done + 1)
            for group in (group for count in range(most) for group in combinations(alike, count + 1)):
                self.work += 1
                if self.work > limit:
                    return
                known = [size for place in group if (size := sizes[place]) is not None]
                if len(known) < len(group) or piece.low <= math.prod(known) <= piece.high:
                    rest = extend(done + 1, [place for place in free if place not in group])
                    yield from ([list(group), *others] for others in rest)

        return extend(0, list(range(len(root))))

    def _joined(
        self, root: Axes, loop: Axes, now: Unravelled, groups: list[list[int]], depth: int
    ) -> Fit | None:
        hidden = [place for place in range(len(root)) if not any(place in group for group in groups)]
        for place in hidden:
            # It went into a neighbour: the one that was made last, for an axis left alone keeps a low number.
            hosts = [k for k, group in enumerate(groups) if not now.pieces[k].axis.is_reduction]
            if not hosts:
                return None
            host = min(
                hosts, key=lambda k: (min(abs(place - p) for p in groups[k]), _age(now.pieces[k].axis))
            )
            groups[host] = sorted([*groups[host], place])
        axes, merges = list(root), list[Transform]()
        for piece, group in zip(now.pieces, groups, strict=True):
            last = piece.axis.id if len(group) == 1 else root[group[0]].id
            axes[group[0]] = replace(root[group[0]], id=last)
            for place in group[1:]:
                merges.append(
                    Merge(last, root[place].id, piece.axis.id if place == group[-1] else next(self.fresh_ids))
                )
                [last] = merges[-1].outputs
        offsets = {axis.id - place for place, axis in enumerate(axes) if axis.id >= 0}
        order = [place for group in groups for place in group]
        outer_splits = sum(isinstance(t, Split) and not t.factor_is_inner for t in now.transforms)
        cost = (
            depth,
            len(merges),
            max(len(offsets), 1),
            sum(a > b for a, b in combinations(order, 2)),
            outer_splits,
        )
        domains = Domains(tuple(axes), tuple(axes), loop, (*merges, *now.transforms))
        return Fit(domains, cost, bool(depth or merges), bool(hidden))

    def _piece(self, axis: IterDomain) -> Piece:
        value = self.value(axis.extent)
        return Piece(axis, 0, math.inf) if value is None else Piece(axis, value, value)

    def _made(self, like: IterDomain, extent: Expr) -> IterDomain:
        is_broadcast = like.is_broadcast or (not like.is_reduction and _is_of_ones(extent))
        kind = AxisKind.BROADCAST if is_broadcast else like.kind
        return IterDomain(next(self.fresh_ids), extent, kind, is_rfactor=like.is_rfactor)


def _is_of_ones(extent: Expr) -> bool:
    """Whether only broadcasts went into it: 1, or `ceilDiv(1 * 1, 4)`."""
    while isinstance(extent, Call) and extent.function == "ceildiv":
        extent = extent.args[0]
    return set(find(Const, extent)) == {ONE} and evaluate(extent, {}) == 1


def _may_become(source: IterDomain, axis: IterDomain, any_kind: bool) -> bool:
    return source.is_broadcast == axis.is_broadcast and (any_kind or source.kind is axis.kind)


def _may_be_twins(a: IterDomain, b: IterDomain) -> bool:
    return min(a.id, b.id) < 0 or abs(a.id - b.id) == 1


def _age(axis: IterDomain) -> float:
    return -axis.id if axis.id >= 0 else -math.inf


def _distance(now: Unravelled, rest: Piece, half: Piece) -> tuple[bool, bool, int]:
    gap = now.pieces.index(half) - now.pieces.index(rest)
    return rest.axis.id < 0 or abs(half.axis.id - rest.axis.id) != 1, gap < 0, abs(gap)


def _is_inner(now: Unravelled, rest: Piece, half: Piece) -> bool:
    if min(rest.axis.id, half.axis.id) >= 0 and abs(half.axis.id - rest.axis.id) == 1:
        return half.axis.id > rest.axis.id
    return now.pieces.index(half) > now.pieces.index(rest)


def _unsplit(
    now: Unravelled, rest: Piece, half: Piece, source: Piece, factor: Expr, is_inner: bool
) -> Unravelled:
    outer, inner = (rest, half) if is_inner else (half, rest)
    split = Split(source.axis.id, outer.axis.id, inner.axis.id, factor, is_inner)
    return _with(now, [outer, inner], [source], split)


def _with(
    now: Unravelled, gone: Sequence[Piece], earlier: Sequence[Piece], transform: Transform
) -> Unravelled:
    pieces = [new for piece in now.pieces for new in (earlier if piece is gone[0] else [piece])]
    return Unravelled(tuple(p for p in pieces if p is not gone[-1]), (transform, *now.transforms))
