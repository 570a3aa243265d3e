"""Works back from a tensor's printed loops to the splits and merges that made them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations, islice, permutations, product

from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ONE, Call, Const, Expr, Symbol, find
from workbench.frontend.nvfuser.dump.printed import Axes, Domains
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain, ParallelType
from workbench.ir.transforms import Merge, Split, Transform

_MOST_FOLDED_SPLITS, _MOST_TRIES, _MOST_GROUPINGS = 6, 60, 24
_LONGEST_REPLAY, _FAR = 12, 2  # in axes; and what a split costs whose halves are not numbered as such
Valuer = Callable[[Expr], int | None]


@dataclass(frozen=True, slots=True)
class Piece:
    """An axis on the way back. Undoing a split of folded constants leaves only a range for its extent."""

    axis: IterDomain
    low: float
    high: float
    before: float = math.inf  # if it has no number, it was made before the axis that has this one


@dataclass(frozen=True, slots=True)
class Candidate:
    """Axes that the loops may have been made from, and the transforms that would have made them."""

    pieces: tuple[Piece, ...]
    transforms: tuple[Transform, ...] = ()  # from the pieces to the loops
    numbers: frozenset[int] = frozenset()  # those that axes are known to have
    gaps: float = 0  # how far the splits are from having been made one after another, as a replay makes them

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


class TransformSearch:
    """`value` gives each symbolic size a large number of its own, so that extents can be compared."""

    def __init__(self, value: Valuer, fresh_ids: Iterator[AxisId]) -> None:
        self.value, self.fresh_ids = value, fresh_ids
        self.work = 0

    def by_form(self, loop: Axes, keeps: Callable[[IterDomain], bool] = lambda axis: False) -> Candidate:
        """`ceilDiv(x, 4)` beside a 4 was split from `x`, and `x * y` merged."""
        printed = Candidate(tuple(map(self._piece, loop)), numbers=frozenset(axis.id for axis in loop))
        return self._as_far_as_form_goes(printed, keeps)

    def _as_far_as_form_goes(self, now: Candidate, keeps: Callable[[IterDomain], bool]) -> Candidate:
        while earlier := next(chain(self._splits_by_one(now), self._undone_by_form(now, keeps)), None):
            now = earlier
        return now

    def _splits_by_one(self, now: Candidate) -> Iterator[Candidate]:
        """`ceilDiv(x, 1)` is printed as `x`, so only the numbers show such a split. The latest is first."""
        units = (p for p in now.pieces if p.axis.extent == ONE and p.axis.id >= 0 and not p.axis.is_broadcast)
        for unit, rest in product(sorted(units, key=lambda p: -p.axis.id), now.pieces):
            number = rest.axis.id
            if number < 0 and rest.before - unit.axis.id in (1, 2):  # it was split again at once
                number = AxisId(unit.axis.id + (1 if rest.before - unit.axis.id == 2 else -1))
            is_inner, is_unswitched = unit.axis.id > number, unit.axis.parallel is ParallelType.UNSWITCH
            is_plain = not isinstance(rest.axis.extent, Const) or (is_unswitched and is_inner)
            is_free = number == rest.axis.id or number not in now.numbers
            is_pair = number >= 0 and abs(unit.axis.id - number) == 1 and is_free
            are_halves = is_plain and is_pair and _are_alike(unit.axis, rest.axis)
            if are_halves and not _is_half_of_another(now, unit, rest):
                yield _unsplit(now, rest, unit, self._whole(rest, rest.axis.kind), ONE, is_inner)

    def _undone_by_form(self, now: Candidate, keeps: Callable[[IterDomain], bool]) -> Iterator[Candidate]:
        computed = [(p, p.axis.extent) for p in now.pieces if not keeps(p.axis)]
        for piece, extent in computed:
            if isinstance(extent, Call) and extent.function == "mul":
                yield self._unmerge(now, piece, *extent.args)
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

    def _with_halves_unfolded(self, now: Candidate, factors: Sequence[Expr]) -> Iterator[Candidate]:
        """A factor that no loop shows was merged with another constant, or split, and the numbers folded."""
        level = [now] if factors else []
        for _ in range(_MOST_FOLDED_SPLITS):
            for earlier, (a, b) in product(level, permutations(factors[:6], 2)):
                for piece in (p for p in earlier.pieces if p.low <= (self.value(a * b) or 0) <= p.high):
                    yield self._unmerge(earlier, piece, a, b)
            level = list(islice(chain.from_iterable(map(self.by_numbers, level)), _MOST_TRIES))
            yield from level

    def _unmerge(self, now: Candidate, merged: Piece, *extents: Expr) -> Candidate:
        outer, inner = (self._piece(self._made(merged.axis, extent)) for extent in extents)
        return _with(now, [merged], [outer, inner], Merge(outer.axis.id, inner.axis.id, merged.axis.id))

    def _is_half(self, half: Piece, rest: Piece, factor: Expr) -> bool:
        return _are_alike(half.axis, rest.axis) and (
            half.axis.extent == factor or half.low <= (self.value(factor) or 0) <= half.high < math.inf
        )

    def by_numbers(self, now: Candidate) -> Iterator[Candidate]:
        """Each way to undo a split whose extents were folded. Its halves have consecutive numbers."""
        self.work += len(now.pieces)
        for outer, inner in permutations(now.pieces, 2):
            a, b = outer.axis, inner.axis
            if not _are_alike(a, b) or _gap(now, outer, inner) is None:
                continue
            are_folded = isinstance(a.extent, Const) and isinstance(b.extent, Const)
            for rest, half in ((outer, inner), (inner, outer)):
                if half.axis.extent == ONE:
                    yield _unsplit(now, rest, half, self._whole(rest, a.kind), ONE, half is inner)
                elif are_folded and 0 < half.high < math.inf > rest.high:
                    axis = replace(self._made(a, Const(int(rest.high * half.high))), kind=a.kind)
                    source = Piece(axis, (rest.low - 1) * half.high + 1, rest.high * half.high)
                    yield _unsplit(now, rest, half, source, half.axis.extent, half is inner)

    def fit(self, root: Axes, loop: Axes, reducible: Collection[int] | None = None) -> Fit | None:
        """The likeliest way from these axes to these loops.

        For the result of an rFactor, `reducible` has the places in `root` that its reductions may come from.
        """
        computed = {self.value(axis.extent) for axis in root if isinstance(axis.extent, Call)}

        def keeps(axis: IterDomain) -> bool:
            return self.value(axis.extent) in computed

        level, best = [self.by_form(loop, keeps)], None
        for depth in range(_MOST_FOLDED_SPLITS + 1):
            groupings = ((now, g) for now in level for g in self._groupings(root, now.pieces, reducible))
            fits = [fit for now, groups in groupings if (fit := self._joined(root, loop, now, groups, depth))]
            best = min([*fits, *([best] if best else [])], key=lambda fit: fit.cost, default=None)
            earlier = (each for now in level for each in self.by_numbers(now))
            likeliest = sorted(earlier, key=lambda each: each.gaps)[:_MOST_TRIES]
            # A longer way may still be likelier, if it numbers the axes as a replay would.
            promising = (each for each in likeliest if not best or each.gaps < best.cost[0])
            level = [self._as_far_as_form_goes(each, keeps) for each in promising]
        return best

    def _groupings(
        self, root: Axes, pieces: Sequence[Piece], reducible: Collection[int] | None
    ) -> Iterator[list[list[int]]]:
        """For each piece, the places of the root axes merged into it. Broadcasts may be left out."""
        sizes, limit = [self.value(axis.extent) for axis in root], self.work + 400

        def extend(done: int, free: list[int]) -> Iterator[list[list[int]]]:
            if done == len(pieces):
                yield from [[]] if all(root[place].is_broadcast for place in free) else []
                return
            piece = pieces[done]
            alike = [place for place in free if _may_become(root, place, piece.axis, reducible)]
            most = 1 if piece.axis.is_broadcast else min(len(alike), len(free) - len(pieces) + done + 1)
            for group in (group for count in range(most) for group in combinations(alike, count + 1)):
                self.work += 1
                if self.work > limit:
                    return
                known = [size for place in group if (size := sizes[place]) is not None]
                if len(known) < len(group) or piece.low <= math.prod(known) <= piece.high:
                    rest = extend(done + 1, [place for place in free if place not in group])
                    yield from ([list(group), *others] for others in rest)

        return islice(extend(0, list(range(len(root)))), _MOST_GROUPINGS)

    def _joined(
        self, root: Axes, loop: Axes, now: Candidate, groups: list[list[int]], depth: int
    ) -> Fit | None:
        hidden = [place for place in range(len(root)) if not any(place in group for group in groups)]
        for place in hidden:
            # It went into a neighbour: the one that was made last, for an axis left alone keeps a low number.
            hosts = [k for k, group in enumerate(groups) if not now.pieces[k].axis.is_reduction]
            if not hosts:
                return None
            distances = {k: min(abs(place - other) for other in groups[k]) for k in hosts}
            host = min(hosts, key=lambda k: (distances[k], _age(now.pieces[k].axis)))
            groups[host] = sorted([*groups[host], place])
        axes, merges = list(root), list[Transform]()
        for piece, group in zip(now.pieces, groups, strict=True):
            last = piece.axis.id if len(group) == 1 else root[group[0]].id
            axes[group[0]] = replace(root[group[0]], id=last)
            for place in group[1:]:
                merged = piece.axis.id if place == group[-1] else next(self.fresh_ids)
                merges.append(Merge(last, root[place].id, merged))
                last = merged
        offsets = {axis.id - place for place, axis in enumerate(axes) if axis.id >= 0}
        # A root is numbered in a run, so an axis that seems to be in it tells the numbers of the others.
        implied = {first + place for first in offsets for place, axis in enumerate(axes) if axis.id < 0}
        order = [place for group in groups for place in group]
        outer_splits = sum(isinstance(t, Split) and not t.factor_is_inner for t in now.transforms)
        gaps = int(now.gaps) + (not implied.isdisjoint(now.numbers))
        swaps = sum(a > b for a, b in combinations(order, 2))
        cost = gaps, depth, len(merges), max(len(offsets), 1), swaps, outer_splits
        domains = Domains(tuple(axes), tuple(axes), loop, (*merges, *now.transforms))
        return Fit(domains, cost, bool(depth or merges), bool(hidden))

    def _whole(self, rest: Piece, kind: AxisKind) -> Piece:
        """What a split by 1 was made from."""
        return replace(rest, axis=replace(self._made(rest.axis, rest.axis.extent), kind=kind))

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


def _may_become(root: Axes, place: int, axis: IterDomain, reducible: Collection[int] | None) -> bool:
    if reducible is None:
        return root[place].kind is axis.kind
    is_factored = axis.is_reduction or axis.is_rfactor
    return root[place].is_broadcast == axis.is_broadcast and (place in reducible or not is_factored)


def _may_be_twins(a: IterDomain, b: IterDomain) -> bool:
    return min(a.id, b.id) < 0 or abs(a.id - b.id) == 1


def _age(axis: IterDomain) -> float:
    return -axis.id if axis.id >= 0 else -math.inf


def _distance(now: Candidate, rest: Piece, half: Piece) -> tuple[bool, bool, int]:
    gap = now.pieces.index(half) - now.pieces.index(rest)
    return rest.axis.id < 0 or abs(half.axis.id - rest.axis.id) != 1, gap < 0, abs(gap)


def _is_inner(now: Candidate, rest: Piece, half: Piece) -> bool:
    if min(rest.axis.id, half.axis.id) >= 0 and abs(half.axis.id - rest.axis.id) == 1:
        return half.axis.id > rest.axis.id
    return now.pieces.index(half) > now.pieces.index(rest)


def _unsplit(
    now: Candidate, rest: Piece, half: Piece, source: Piece, factor: Expr, is_inner: bool
) -> Candidate:
    outer, inner = (rest, half) if is_inner else (half, rest)
    split = Split(source.axis.id, outer.axis.id, inner.axis.id, factor, is_inner)
    known = [axis.id for axis in (outer.axis, inner.axis) if axis.id >= 0]
    first = known[0] - (outer.axis.id < 0) if known else min(outer.before, inner.before) - 2
    earlier = _with(now, [outer, inner], [replace(source, before=first)], split)
    gap = _gap(now, outer, inner)
    numbers = now.numbers | {int(first), int(first) + 1} if known else now.numbers
    return replace(earlier, numbers=numbers, gaps=now.gaps + (_FAR if gap is None else gap))


def _gap(now: Candidate, outer: Piece, inner: Piece) -> int | None:
    """0 if two pieces may well be the halves of a split, more if that is odd, and None if they cannot be."""
    a, b = outer.axis.id, inner.axis.id
    if min(a, b) >= 0:
        return 0 if b == a + 1 else None
    if max(a, b) < 0:
        return 0
    number, unnumbered = (a + 1, inner) if a >= 0 else (b - 1, outer)
    if number in now.numbers or number >= unnumbered.before:
        return None
    return int(math.inf > unnumbered.before > number + _LONGEST_REPLAY)


def _is_half_of_another(now: Candidate, unit: Piece, rest: Piece) -> bool:
    """Whether `rest` is rather the half of a split by more than 1, whose other half is numbered beside it."""
    beyond = 2 * rest.axis.id - unit.axis.id
    other = next((piece.axis for piece in now.pieces if piece.axis.id == beyond), None)
    extents = [rest.axis.extent, *([other.extent] if other else [])]
    is_cut = any(isinstance(x, Call) and x.function == "ceildiv" and x.args[1] in extents for x in extents)
    return is_cut and unit.axis.parallel is not ParallelType.UNSWITCH


def _are_alike(a: IterDomain, b: IterDomain) -> bool:
    return a.kind is b.kind or (a.is_rfactor and b.is_rfactor)


def _with(now: Candidate, gone: Sequence[Piece], earlier: Sequence[Piece], transform: Transform) -> Candidate:
    pieces = [new for piece in now.pieces for new in (earlier if piece is gone[0] else [piece])]
    kept = tuple(piece for piece in pieces if piece is not gone[-1])
    return replace(now, pieces=kept, transforms=(transform, *now.transforms))
