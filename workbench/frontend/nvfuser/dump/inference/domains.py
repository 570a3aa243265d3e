"""The domains of the tensors whose transforms a dump does not list, from its ops and its extents."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, count, islice, permutations

from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ZERO, Expr, Symbol, as_int, find
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error, Kind
from workbench.frontend.nvfuser.dump.definition.calls import printed_flags, reducer_of
from workbench.frontend.nvfuser.dump.draft import Draft, NeedsTransforms, not_computed
from workbench.frontend.nvfuser.dump.inference import shapes
from workbench.frontend.nvfuser.dump.inference.shapes import keeps_shape, with_broadcasts
from workbench.frontend.nvfuser.dump.inference.transforms import Fit, TransformSearch
from workbench.frontend.nvfuser.dump.printed import Axes, Domains, Dump, Statement, View, ids
from workbench.ids import AxisId
from workbench.ir.domain import IterDomain
from workbench.ir_text.spellings import is_permutation

_MOST_CANDIDATES, _MOST_WORK = 130, 100_000
_FEWEST = (
    "The dump lists no transforms, so the workbench assumes the fewest splits and merges "
    "that give these loop domains."
)


class Inference:
    """With `is_literal`, the loops of inputs are taken as their axes wherever they stand."""

    def __init__(
        self,
        dump: Dump,
        draft: Draft,
        is_literal: bool,
        hidden: Mapping[str, list[bool]],
        earlier: Mapping[str, Domains],
    ) -> None:
        self.domains = dict(dump.domains)
        self.is_guessing = False
        self.hiding: set[str] = set()  # tensors with a broadcast of which their loops show no trace
        self._hidden, self._earlier = hidden, earlier
        self._maker = dump.makers
        self._dump, self._draft, self._is_literal = dump, draft, is_literal
        self._is_scheduled = any(view.is_scheduled for view in dump.views())
        self._is_unscheduled = is_literal and not self._is_scheduled
        self._probes: dict[str, int] = {}
        self._ids = map(AxisId, count(-(10**9), -1))
        self._search = TransformSearch(self._value, self._ids)
        self._reader = {view.name: s for s in reversed(dump.statements) for view in s.operands}
        copies = (s for s in dump.statements if s.is_set and s.operands)
        # Each leads to a later statement, so that following them ends.
        self._copies = {
            s.operands[0].name: s.outputs[0].name
            for s in copies
            if (maker := self._maker.get(s.operands[0].name)) and maker.line < s.line
        }
        self._guessed: list[View] = []
        self._unreduced: dict[str, set[int]] = {}  # the axes of a partial result that later stages reduce

    def complete(self) -> tuple[int, Error | None]:
        """How many statements now have their domains, and why the next has none."""
        for view in self._dump.sources():
            if view.name not in self.domains:
                self.domains[view.name] = self._of_input(view)
        for done, statement in enumerate(self._dump.statements):
            self._draft.line = statement.line
            try:
                for view in statement.outputs:
                    if view.name not in self.domains:
                        self.domains[view.name] = self._of_result(statement, view)
            except Error as error:
                error.diagnostic = replace(error.diagnostic, line=statement.line)
                return done, error
        self._draft.line = self._dump.line
        if self._guessed:
            names = ", ".join(view.name for view in self._guessed[:8]) + ", …" * (len(self._guessed) > 8)
            self._draft.assume(names, _FEWEST)
        return len(self._dump.statements), None

    def _of_input(self, view: View) -> Domains:
        if earlier := self._earlier.get(view.name):
            return self._as_before(view, replace(earlier, root=earlier.visible, logical=earlier.visible))
        domains = Domains.plain(view.loop) if self._is_literal else shapes.of_input(view, self._search)
        if flags := self._hidden.get(view.name):
            widened = self._search.fit(self._fresh(with_broadcasts(domains.root, flags)), view.loop)
            domains = widened.domains if widened else domains
            self.hiding.add(view.name)
        axes = domains.root
        has_constants = any(as_int(axis.extent) not in (None, 1) for axis in axes)
        is_renumbered = view.number == 0 and max(ids(axes), default=0) > len(axes)
        if ids(axes) != ids(view.loop) or is_renumbered or (self._is_scheduled and has_constants):
            self._draft.line = view.line
            self._assume_shape(view, domains.visible)
        return domains

    def _assume_shape(self, view: View, axes: Axes) -> None:
        self.is_guessing, shape = True, ", ".join(format_extent(axis.size) for axis in axes)
        reason = f"The dump shows only its loop domain, so its shape is assumed to be [{shape}]."
        self._draft.assume(view.name, reason)

    def _look_for_hidden(self, statement: Statement) -> None:
        """`1 * i0` is printed as `i0`, so only an op's rank shows that an input has a broadcast axis."""
        flags, name = printed_flags(statement), statement.call.name
        operands = {view.name: self.domains[view.name].visible for view in statement.operands}
        short = min(filter(operands.get, operands), key=lambda name: len(operands[name]), default="")
        axes = operands.get(short, ())
        widest = max(operands.values(), key=len)
        if name == "squeeze" and flags:
            wanted = flags if flags.count(False) == len(axes) else []
        elif name == "broadcast" and flags:
            wanted = [True] * (flags.count(False) - len(axes)) + [False] * len(axes)
        elif keeps_shape(statement) and len(axes) < len(widest):
            shown = self._search.by_form(statement.outputs[0].loop).axes
            known = [axes, widest, *([shown] if len(shown) == len(widest) else [])]
            wanted = shapes.hidden_places(*([self._value(axis.extent) for axis in each] for each in known))
        else:
            return
        while (maker := self._maker.get(short)) and keeps_shape(maker) and maker.operands:
            short = maker.operands[0].name
            if maker.line >= statement.line:
                return
            statement = maker
        is_known = short in self._maker or short in self._hidden or short in self._earlier
        if any(wanted) and not is_known and not self._is_literal:
            raise shapes.HiddenBroadcasts(short, wanted)

    def _of_result(self, statement: Statement, view: View) -> Domains:
        if missing := [x.name for x in statement.operands if x.name not in self.domains]:
            raise not_computed(missing[0])
        if self._search.work > _MOST_WORK:
            message = "Inferring the transforms from this dump's loop domains takes too long."
            raise NeedsTransforms(Kind.TOO_LARGE, message)
        sources = [self.domains[operand.name].visible for operand in statement.operands]
        name = statement.call.name
        if name == "scatter":
            return self._scattered(statement, view, sources[0])
        if earlier := self._before_scheduling(statement, view, sources):
            return self._as_before(view, earlier)
        if (own := shapes.stated(statement, sources[0] if sources else ())) is not None:
            return self._best(view, [own])
        if not sources:
            return self._as_shown(view)
        self._look_for_hidden(statement)
        if is_permutation(name):
            return self._permuted(statement, sources[0])
        if reducer_of(statement):
            return self._reduced(view, source := self._joined(sources), self._to_reduce(statement, source))
        if name == "broadcast":
            return self._best(view, self._broadcasts(statement, sources[0]), statement)
        if name == "squeeze":
            return self._best(view, shapes.squeezes(printed_flags(statement), sources[0]))
        if keeps_shape(statement) or name == "cat":  # its parts are padded to the whole already
            return self._like_operands(view, self._joined(sources))
        if name == "expand" and not any(axis.expanded for axis in self._search.by_form(view.loop).axes):
            return self._best(view, [sources[0]])
        return self._as_shown(view, None if name in ("view", "reshape") else len(sources[0]))

    def _scattered(self, statement: Statement, view: View, source: Axes) -> Domains:
        axis = as_int(statement.call.options.get("dim", ZERO))
        if axis is None or len(view.loop) != len(source) or not 0 <= axis < len(source):
            message = "Cannot infer the axes of this scatter from its loop domain."
            raise NeedsTransforms(Kind.NOT_UNDERSTOOD, message)
        return Domains.of_scatter(view.loop, axis, self._fresh(source)[axis])

    def _like_operands(self, view: View, joined: Axes) -> Domains:
        """An earlier print may spell the sizes as the loops do, and it has the layout of an output."""
        earlier = self._earlier.get(view.name)
        if earlier and _may_be_same(earlier.visible, joined):
            earlier = replace(earlier, root=earlier.visible, logical=earlier.visible)
            if self._search.fit(self._fresh(earlier.logical), view.loop):
                return self._as_before(view, earlier)
        return self._best(view, [joined])

    def _before_scheduling(self, statement: Statement, view: View, sources: Sequence[Axes]) -> Domains | None:
        """The earlier domains of an op's result. A cache may have left its name to a copy of it."""
        if keeps_shape(statement):
            return None
        if (earlier := self._under_any_name(view.name)) is None or not reducer_of(statement):
            return earlier or self._of_original(statement)
        loops = (axis for each in (view, *statement.operands) for axis in each.loop)
        is_factored = any(axis.is_rfactor and axis.is_reduction for axis in loops)
        return None if is_factored or len(sources[0]) != len(earlier.root) else earlier

    def _under_any_name(self, name: str) -> Domains | None:
        while name not in self._earlier and (copies := self._copies.get(name)):
            name = copies
        return self._earlier.get(name)

    def _of_original(self, statement: Statement) -> Domains | None:
        """A scheduler may compute a permutation or a reshape again, under a name that is new."""
        if not (is_permutation(statement.call.name) or statement.call.name in ("view", "reshape")):
            return None
        alike = self._recomputed[statement.outputs[0].name] if self._earlier else []
        found = [earlier for name in alike if (earlier := self._under_any_name(name))]
        return found[0] if len(found) == 1 else None

    @cached_property
    def _recomputed(self) -> dict[str, list[str]]:
        """For each tensor, those that the same ops make from the same inputs, whatever copies lie between."""
        first: dict[str, str] = {}
        groups: dict[tuple[object, ...], list[str]] = {}
        found = {}
        for statement in self._dump.statements:
            operands = [first.get(view.name, view.name) for view in statement.operands]
            for place, view in enumerate(statement.outputs):
                found[view.name] = groups.setdefault((statement.call.name, place, *operands), [])
                found[view.name].append(view.name)
                is_copy = statement.is_set and operands
                first[view.name] = operands[0] if is_copy else found[view.name][0]
        return found

    def _as_before(self, view: View, earlier: Domains) -> Domains:
        """The loops are fitted to the known axes of the tensor, in memory order as a scheduler takes them."""
        is_laid_out = sorted(ids(earlier.allocation or ())) == sorted(ids(earlier.logical))
        known = earlier.allocation if earlier.allocation and is_laid_out else earlier.logical
        fit = self._search.fit(axes := self._fresh(known), view.loop)
        self.is_guessing |= fit is None
        domains = self._chosen(view, fit) if fit else Domains(axes, axes, view.loop)
        ours = dict(zip(ids(known), domains.logical, strict=True))
        is_permuted = sorted(ours) == sorted(ids(earlier.root))
        root = earlier.root if is_permuted else earlier.logical
        root, logical = (tuple(ours[x.id] for x in axes) for axes in (root, earlier.logical))
        allocation = tuple(ours[axis] for axis in ids(earlier.allocation or ()) if axis in ours)
        domains = replace(domains, root=root, logical=logical)
        return replace(domains, allocation=allocation or None, contiguity=earlier.contiguity)

    def _as_shown(self, view: View, rank: int | None = None) -> Domains:
        """For ops whose result has a shape of its own, which only its loops show."""
        if self._is_literal and not view.is_scheduled:
            return Domains.plain(view.loop)
        now = self._search.by_form(view.loop, lambda axis: axis.is_rfactor)
        if len(view.loop) == rank and not now.transforms:
            return Domains.plain(view.loop)
        self._assume_shape(view, now.axes)
        return Domains(now.axes, now.axes, view.loop, now.transforms)

    def _best(self, view: View, roots: Iterable[Axes], broadcast: Statement | None = None) -> Domains:
        candidates = [self._fresh(root) for root in islice(roots, _MOST_CANDIDATES)]
        fits = [fit for root in candidates if (fit := self._search.fit(root, view.loop))]
        if not fits and len(candidates) == 1:
            return self._unfitted(view, candidates[0])
        if not fits:
            return self._as_shown(view)
        wanted = self._resolved_shape(broadcast) if broadcast and len(fits) > 1 else ()
        best = min(fits, key=lambda fit: (self._misfit(fit.domains.root, wanted), self._cost(fit)))
        return self._chosen(view, best)

    def _unfitted(self, view: View, root: Axes) -> Domains:
        """The op alone gives its shape. Where the loops look like it, they only name its sizes otherwise."""
        is_split = view.is_scheduled and self._search.by_form(view.loop).transforms
        if _may_be_same(root, view.loop) and not is_split:
            return Domains.plain(view.loop)
        self.is_guessing = True
        return Domains(root, root, view.loop)

    def _cost(self, fit: Fit) -> tuple[int, ...]:
        """In a fusion that is not scheduled, nvFuser may have renumbered some axes."""
        gaps, splits, merges, offsets, swaps, outer = fit.cost
        return (gaps, splits, merges, swaps, offsets, outer) if self._is_unscheduled else fit.cost

    def _chosen(self, view: View, fit: Fit) -> Domains:
        self.is_guessing |= ids(fit.domains.root) != ids(view.loop)
        self.hiding |= {view.name} if fit.hides_broadcasts else set()
        self._guessed += [view] if fit.is_guess else []
        return fit.domains

    def _permuted(self, statement: Statement, source: Axes) -> Domains:
        """The root's axes are numbered in order, and the loops are taken to follow the logical domain."""
        view = statement.outputs[0]
        if (fit := self._search.fit(self._fresh(source), view.loop)) is None:
            message = "Cannot infer the order of this permute from its loop domain."
            raise NeedsTransforms(Kind.NOT_UNDERSTOOD, message)
        if set(ids(fit.domains.root)) == set(ids(view.loop)):
            by_number = tuple(sorted(view.loop, key=lambda axis: axis.id))
            if [self._value(a.extent) for a in by_number] == [self._value(a.extent) for a in source]:
                fit = replace(fit, domains=Domains(by_number, by_number, view.loop))
        domains = self._chosen(view, fit)
        made_from = [domains.ancestors([axis]) for axis in view.loop]
        logical = tuple(sorted(domains.root, key=lambda x: [x.id in axes for axes in made_from].index(True)))
        if self._is_scheduled or domains.transforms or logical == domains.root:
            logical = self._as_read(statement, domains.root, logical)
            order = [domains.root.index(axis) for axis in logical]
            reason = (
                "The dump shows only its loop domain, so it is assumed to be a permute "
                f"with the order {order}."
            )
            self._draft.assume(view.name, reason)
        return replace(domains, logical=logical)

    def _as_read(self, statement: Statement, root: Axes, likeliest: Axes) -> Axes:
        """A schedule may have reordered the loops, so the order is that which suits the tensor's reader."""
        reader, wanted = self._reader.get(statement.outputs[0].name), self._resolved_shape(statement)

        def cost(order: Axes) -> tuple[int, ...]:
            loop = reader.outputs[0].loop if reader and keeps_shape(reader) else ()
            fit = self._search.fit(self._fresh(order), loop) if loop else None
            return order == root, self._misfit(order, wanted), fit.cost[3] if fit else len(order)

        return min(islice(permutations(likeliest), _MOST_CANDIDATES), key=cost)

    def _to_reduce(self, statement: Statement, source: Axes) -> set[int] | None:
        """The places that this stage of a reduction and the later ones reduce, if an earlier print tells.

        The loops alone cannot tell the rows of a square from its columns.
        """
        first = statement
        while first.operands and (maker := self._maker.get(first.operands[0].name)):
            if first.operands[0].name in self._unreduced:
                return self._unreduced[first.operands[0].name]
            if not maker.is_set or maker.line >= first.line:
                break
            first = maker
        last = statement
        while not (earlier := self._earlier.get(last.outputs[0].name)):
            reader = self._reader.get(last.outputs[0].name)
            if not reader or reader.line <= last.line or not (reducer_of(reader) or reader.is_set):
                return None
            last = reader
        places = {place for place, axis in enumerate(earlier.root) if axis.is_reduction}
        return places if places and len(earlier.root) == len(source) else None

    def _reduced(self, view: View, source: Axes, known: set[int] | None) -> Domains:
        is_partial = any(axis.is_rfactor for axis in view.loop)
        reducible = known or range(len(source))
        fit = self._search.fit(self._fresh(source), view.loop, reducible) if is_partial else None
        if fit is None and known:
            return self._best(view, [shapes.reducing(source, known)])
        if fit is None:
            most = sum(not axis.is_broadcast for axis in source) or len(source)
            least = min(most, sum(axis.is_reduction for axis in self._search.by_form(view.loop).axes))
            counts = sorted(range(1, most + 1), key=lambda number: abs(number - least))
            chosen = (set(group) for number in counts for group in combinations(range(len(source)), number))
            return self._best(view, (shapes.reducing(source, places) for places in chosen))
        domains = self._chosen(view, fit)
        factored = [axis for axis in view.loop if axis.is_reduction]
        domains = replace(domains, logical=shapes.after_cuts(domains, factored))
        if known:
            reduced = {domains.root[place].id for place in known}
            self._unreduced[view.name] = {
                place for place, axis in enumerate(domains.visible) if reduced & domains.ancestors([axis])
            }
        return domains

    def _broadcasts(self, statement: Statement, source: Axes) -> Iterator[Axes]:
        flags = printed_flags(statement)
        if flags is not None and flags.count(False) == len(source):
            yield with_broadcasts(source, flags)
            return
        shown = self._search.by_form(statement.outputs[0].loop).axes
        added = sum(a.is_broadcast for a in shown) - sum(a.is_broadcast for a in source)
        later = len(self._resolved_shape(statement)) - len(source) if not self._is_literal else 0
        for rank in (len(source) + n for n in dict.fromkeys([added, later, 1]) if n > 0):
            for places in combinations(range(rank), rank - len(source)):
                yield with_broadcasts(source, [place in places for place in range(rank)])

    def _resolved_shape(self, statement: Statement) -> Axes:
        """The axes of the nearest result in which this broadcast meets another tensor."""
        for _ in range(20):
            reader = self._reader.get(statement.outputs[0].name)
            if reader is None or not keeps_shape(reader):
                break
            if len({view.name for view in reader.operands}) > 1:
                others = [self.domains[x.name].visible for x in reader.operands if x.name in self.domains]
                return others[0] if others else self._search.by_form(reader.outputs[0].loop).axes
            statement = reader
        return ()

    def _misfit(self, root: Axes, wanted: Axes) -> int:
        if not wanted or self._is_unscheduled:
            return 0
        if len(root) != len(wanted):
            return len(root) + 1
        pairs = ((a, b) for a, b in zip(root, wanted, strict=True) if not (a.is_broadcast or b.is_broadcast))
        # Two symbols that differ may yet turn out to be equal.
        return sum(
            -1 if self._value(a.extent) == self._value(b.extent) else not find(Symbol, a.extent, b.extent)
            for a, b in pairs
        )

    def _joined(self, sources: Sequence[Axes]) -> Axes:
        """Sizes that meet in an op are one from here on."""
        sources = [source for source in sources if source] or [()]
        if len(set(map(len, sources))) > 1:
            message = "Cannot infer the shapes of this op's operands from their loop domains."
            raise NeedsTransforms(Kind.SHAPE_MISMATCH, message)
        joined = []
        for axes in zip(*sources, strict=True):
            real = sorted((a for a in axes if not a.is_broadcast), key=lambda a: isinstance(a.extent, Symbol))
            for other in real[1:]:
                old, new = self._value(other.extent), self._value(real[0].extent)
                if isinstance(other.extent, Symbol) and new is not None and old != new:
                    self._probes |= {name: new for name, value in self._probes.items() if value == old}
            joined.append((real or [a for a in axes if a.expanded] or axes)[0])
        return tuple(joined)

    def _fresh(self, axes: Axes) -> Axes:
        return tuple(IterDomain(next(self._ids), a.extent, a.kind, expanded=a.expanded) for a in axes)

    def _value(self, extent: Expr) -> int | None:
        for symbol in find(Symbol, extent):
            # A launch's sizes divide the others, so they are far smaller.
            start, stride = (37, 2) if "Dim_" in symbol.name else (10**9 + 7, 10**7 + 19)
            self._probes.setdefault(symbol.name, start + stride * len(self._probes) ** 2)
        return evaluate(extent, self._probes)


def _may_be_same(ours: Axes, theirs: Axes) -> bool:
    """Whether two domains differ at most in how they spell their symbolic sizes."""
    return len(ours) == len(theirs) and all(
        a.is_reduction == b.is_reduction and len({evaluate(a.size, {}), evaluate(b.size, {})} - {None}) < 2
        for a, b in zip(ours, theirs, strict=True)
    )
