"""From a state to its scene: a card for each fold, an arrow for each read, and a frame for each segment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from workbench.analysis.id_model.explain import self_mappings
from workbench.analysis.promotion.loop_promotion import Promotion, loop_promotion
from workbench.analysis.segments import segments
from workbench.analysis.sizes import example_sizes
from workbench.diagnostics import Diagnostic, Error
from workbench.draw.look import FEW_TENSORS, Detail, Look
from workbench.draw.scene.axes import Cells, sets_of
from workbench.draw.scene.cards import CardMaker
from workbench.draw.scene.folds import Fold, cards_of, grouped, runs
from workbench.draw.scene.formulas import flow
from workbench.draw.scene.model import Frame, Link, Note, Scene
from workbench.draw.scene.notes import Orders, Placements
from workbench.draw.scene.promotion import promotion_links, walk
from workbench.draw.scene.sizes import example_binding, factor_sentences, in_bytes, sizes_sentence
from workbench.draw.scene.unused import bypassed, unused
from workbench.draw.style import shortened
from workbench.ids import AxisId, TensorId
from workbench.ir.failure import Failure
from workbench.ir.history import Node, Source
from workbench.ir.loop_names import named_axes
from workbench.schedule.advice import graph_diagnostics

_MOST_CARDS_IN_OPEN_KERNELS, _LEAST_CARDS_TO_CLOSE = 20, 3
_MOST_LABEL_LINES = 4
_FLOWS = ("elided", "flow", "computed", "indirect")  # an arrow that stands for several is of the last kind


class Scenes:
    """The scenes of the state at `node`, one for each level of detail. `source` is its pasted text.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.exp(f.input("x", (64,)), name="y")).split(0, 8)
    >>> scenes = Scenes(f._history.current, None, Look())
    >>> [[cell.extent for cell in scenes.at(detail).cards[1].cells] for detail in (Detail.FULL, Detail.LOOPS)]
    [['64', '8', '8'], ['8', '8']]
    """

    def __init__(self, node: Node, source: Source | None, look: Look) -> None:
        self.look, self._node, self._source = look, node, source
        self._state = state = node.state
        focus = [tensor for tensor in state.order if tensor.id in look.focus]
        near = {x for t in focus for x in (t.id, *t.producers, *t.consumers, *t.siblings)}
        self._named = self._owners(look.named_tensors, look.named_axes)
        self.tensors = {t.id: t for t in state.order if not near or t.id in near or t.id in self._named}
        self.is_folding = len(self.tensors) > FEW_TENSORS if look.fold is None else look.fold
        self._warnings = source.warnings if source else []
        self._any_inlined = any(tensor.shared_position for tensor in state)
        self._promotion: Promotion | None = None
        try:
            self._promotion = loop_promotion(state) if self._any_inlined else None
        except Error as error:  # the picture is most wanted when something is wrong
            self._warnings.append(f"Promotions are not shown. {error}")
        self._walk = walk(state, self._promotion, look.promotion_step) if look.promotion_step else None
        self._loop_names = named_axes(state, source.loop_names if source else ())

    def at(self, detail: Detail) -> Scene:
        state, sizes = self._state, factor_sentences(self._state)
        warnings, last_step = tuple(self._warnings), _last_step(self._node)
        scene = Scene(self.look.mode, warnings, self._walk, last_step, " ".join(sizes), detail)
        if self.look.view == "sets":
            tensors, cells = list(self.tensors.values()), self._cells({})
            cells.tint(tensor.axes for tensor in tensors)
            return scene._replace(sets=sets_of(tensors, cells, detail, self._walk, self.look.named_axes))
        maker, folds = self._maker, self._runs(detail)
        closed = self._closed(folds)
        if closed:
            kernels = {id_: f"kernel {frame.number}" for frame in closed.values() for id_ in frame.tensors}
            run = cards_of(folds)
            folds = grouped({id_: kernels.get(id_, run[id_]) for id_ in self.tensors}, self._edges)
        on = cards_of(folds)
        listed = {*closed, *self._bypassed}
        details = {fold: self._detail(fold, detail) for fold in folds if fold[-1] not in listed}
        drawn = ((state[fold[-1]], level) for fold, level in details.items())
        maker.cells.tint(
            tensor.axes if level is Detail.FULL else maker.row(tensor) for tensor, level in drawn
        )
        cards = tuple(
            maker.card([state[id_] for id_ in fold], details[fold])
            if fold in details
            else maker.kernel_card(closed[fold[-1]], detail)
            if fold[-1] in closed
            else maker.bypassed_card([state[id_] for id_ in fold], detail)
            for fold in folds
        )
        flows = self._flows(on, listed, detail)
        frames = tuple(
            frame._replace(tensors=tuple(dict.fromkeys(on[id_] for id_ in frame.tensors)))
            for frame in self._frames
            if on[frame.tensors[-1]] not in closed
        )
        has_figures = maker.placements.has_figures or any(link.kind == "indirect" for link in flows)
        if self._frames or has_figures:
            scene = scene._replace(sizes=" ".join([*sizes, sizes_sentence(state)]).strip())
        return scene._replace(
            cards=cards,
            flows=flows,
            promotions=self._promotions(on, detail),
            frames=frames,
            warnings=(*warnings, *maker.placements.warnings),
        )

    def _cells(self, regions: Mapping[AxisId, int]) -> Cells:
        marks = self._walk.marks if self._walk else {}
        return Cells(self._node, self.look.mode, marks, regions, self._loop_names)

    @cached_property
    def _maker(self) -> CardMaker:
        state, promotion, shown = self._state, self._promotion, set(self.tensors)
        computed = (t for t in self.tensors.values() if not t.is_input and t.id not in unused(state))
        loops = (axis for tensor in computed for axis in tensor.loop)
        promoted = {x: promotion.promoted(x) for x in loops if promotion.is_promoted(x)} if promotion else {}
        placements, has_history = Placements(state, shown, self._loop_names), self.look.view == "history"
        cells, orders = self._cells(placements.extents), Orders(state)
        kernels = {id_: frame.number for frame in self._frames for id_ in frame.tensors}
        return CardMaker(
            cells,
            placements,
            orders,
            promotion,
            promoted,
            shown,
            kernels,
            self._named | self._culprits,
            self._any_inlined,
            has_history,
            self.is_folding,
        )

    @cached_property
    def _reads(self) -> dict[tuple[TensorId, TensorId], bool]:
        """Each arrow between two tensors, and whether it is direct or stands for a hidden path."""
        reads: dict[tuple[TensorId, TensorId], bool] = {}
        sources: dict[TensorId, dict[TensorId, bool]] = {}  # of each hidden tensor
        for tensor in self._state.order:
            found = {producer: True for producer in tensor.producers if producer in self.tensors}
            found |= {x: False for p in tensor.producers for x in sources.get(p, ()) if x not in found}
            if tensor.id in self.tensors:
                reads |= {(source, tensor.id): is_direct for source, is_direct in found.items()}
            else:
                sources[tensor.id] = found
        return reads

    @property
    def _edges(self) -> list[tuple[TensorId, TensorId]]:
        return list(self._reads)

    def _owners(self, tensors: Iterable[int], axes: Iterable[int]) -> set[int]:
        owners = self._state.owners
        return {*tensors, *(owners[AxisId(axis)] for axis in axes if axis in owners)}

    @cached_property
    def _culprits(self) -> set[int]:
        """The tensors that a diagnostic names, or an error in the pasted text."""
        found: list[Diagnostic | Failure] = []
        if source := self._source:
            found += [*source.failures, *filter(None, [source.stopped])]
        with suppress(Error):  # the picture already says that promotion failed
            found += graph_diagnostics(self._state) if self._any_inlined else self_mappings(self._state)
        return self._owners(
            (x for each in found for x in each.tensors), (x for each in found for x in each.axes)
        )

    @cached_property
    def _idle(self) -> set[TensorId]:
        """Among many tensors, unused ones that have only broadcasts, such as a log's `waitForPriorGrid`."""
        ends = (
            t
            for t in self.tensors.values()
            if t.op and not t.consumers and t.id not in self._state.output_ids
        )
        idle = {t.id for t in ends if t.axes and all(axis.is_broadcast for axis in t.axes.values())}
        return idle - {*self.look.focus, *self._named} if self.is_folding else set()

    @cached_property
    def _apart(self) -> set[int]:
        """The tensors that keep a card of their own."""
        return {*self.look.opened, *self.look.focus, *self._named, *self._culprits}

    @cached_property
    def _bypassed(self) -> set[TensorId]:
        """The bypassed tensors that share one card. No other card reads it, so it cannot close a cycle."""
        found = bypassed(self._node) - self._apart if self.is_folding else set()
        for tensor in reversed(self._state.order if found else ()):
            if not found.issuperset(tensor.consumers):
                found.discard(tensor.id)
        found.intersection_update(self.tensors)
        return found if len(found) > 1 else set()

    @cached_property
    def _scheduled_kernel(self) -> int | None:
        """The one kernel that the last step changed, if there is just one."""
        before = (self._node.parent or self._node).state.tensors
        kernels = self._maker.kernels
        changed = {kernels[t.id] for t in self._state.tensors.changed_since(before) if t.id in kernels}
        return changed.pop() if len(changed) == 1 else None

    def _runs(self, detail: Detail) -> list[Fold]:
        if not self.is_folding:
            return [(id_,) for id_ in self.tensors]
        looks: dict[TensorId, Hashable] = {
            id_: id_ if id_ in self._apart else self._maker.look(tensor, self._detail((id_,), detail))
            for id_, tensor in self.tensors.items()
            if id_ not in self._bypassed
        }
        folds = runs(looks, [edge for edge in self._edges if edge[1] in looks])
        if self._bypassed:  # As early as it can be, so it stands to the left, clear of the promotion arrows.
            read = {source for source, target in self._edges if target not in looks}
            place = max((at for at, fold in enumerate(folds, 1) if not read.isdisjoint(fold)), default=0)
            folds.insert(place, tuple(id_ for id_ in self.tensors if id_ not in looks))
        return folds

    def _detail(self, fold: Fold, detail: Detail) -> Detail:
        """Enough to show each axis that is named, or that a promotion is propagated to."""
        tensor, marks = self._state[fold[-1]], self._walk.marks if self._walk else {}
        if detail is Detail.LOOPS and tensor.id in self._idle:
            detail = Detail.NAMES
        if detail is Detail.FULL or not (marks or self.look.named_axes):
            return detail
        marked = {x for x in tensor.axes if x in marks and marks[x].is_propagated and detail is Detail.LOOPS}
        needed = marked | {axis for axis in tensor.axes if axis in self.look.named_axes}
        return (
            detail if not needed else Detail.LOOPS if needed <= set(self._maker.row(tensor)) else Detail.FULL
        )

    def _closed(self, folds: Sequence[Fold]) -> dict[TensorId, Frame]:
        """The kernels that are drawn as one card each, by that card's id."""
        is_crowded, last = (
            self.is_folding and len(folds) > _MOST_CARDS_IN_OPEN_KERNELS,
            {x[-1] for x in folds},
        )

        def is_open(frame: Frame) -> bool:
            if not self._named.isdisjoint(frame.tensors):
                return True
            if frame.number in self.look.kernels:
                return self.look.kernels[frame.number]
            if not is_crowded or len(last.intersection(frame.tensors)) < _LEAST_CARDS_TO_CLOSE:
                return True
            is_wanted = not self._culprits.union(self.look.focus).isdisjoint(frame.tensors)
            return is_wanted or frame.number == self._scheduled_kernel

        places = {id_: place for place, id_ in enumerate(self.tensors)}
        return {max(x.tensors, key=places.__getitem__): x for x in self._frames if not is_open(x)}

    def _flows(
        self, on: Mapping[TensorId, TensorId], listed: Collection[TensorId], detail: Detail
    ) -> tuple[Link, ...]:
        """One arrow for all the reads between two cards, after those that lead to its source."""
        bundles: dict[tuple[TensorId, TensorId], list[Link]] = defaultdict(list)
        for (source, target), is_direct in self._reads.items():
            if on[source] != on[target]:
                link = self._flow(source, target) if is_direct else Link(source, target, "elided")
                bundles[on[source], on[target]].append(link)
        places, flows = {card: place for place, card in enumerate(dict.fromkeys(on.values()))}, []
        for (source, target), links in sorted(bundles.items(), key=lambda bundle: places[bundle[0][1]]):
            label = list(dict.fromkeys(note for link in links for note in link.label))
            if links[1:] and len(label) > _MOST_LABEL_LINES:
                label = [*sorted(label, key=lambda x: x.ink != "warning")[: _MOST_LABEL_LINES - 1], Note("…")]
            is_labelled = detail is not Detail.NAMES and target not in listed
            kind = max((link.kind for link in links), key=_FLOWS.index)
            carries_order = any(link.carries_order for link in links)
            flows.append(Link(source, target, kind, tuple(label) if is_labelled else (), carries_order))
        return tuple(flows)

    def _flow(self, source: TensorId, target: TensorId) -> Link:
        link = flow(self._state, source, self._state[target])
        given = (self._loop_names.get(axis) for axis in self._state[source].visible)
        if link.label and (starts := [f"{x.name or 'index'} = {x.start}" for x in given if x and x.start]):
            link = link._replace(
                label=(*link.label, Note(shortened(f"shifted: it starts at {', '.join(starts)}", 48)))
            )
        return link._replace(carries_order=(source, target) in self._maker.orders.edges)

    def _promotions(self, on: Mapping[TensorId, TensorId], detail: Detail) -> tuple[Link, ...]:
        if not self._promotion:
            return ()
        promoted = self._walk.promotions if self._walk else self._maker.promoted
        if self._walk and detail is not Detail.FULL:  # an arrow needs a mark to start from
            loops, marks = {axis for t in self.tensors.values() for axis in t.loop}, self._walk.marks
            promoted = {x: to for x, to in promoted.items() if x in loops or marks[x].is_propagated}
        ends = promotion_links(self._state, self._promotion, promoted)
        between = dict.fromkeys((on[a], on[b]) for a, b in ends if a in on and b in on and on[a] != on[b])
        return tuple(Link(source, target, "promotion") for source, target in between)

    @cached_property
    def _frames(self) -> tuple[Frame, ...]:
        """A frame for each segment, if the fusion has several."""
        state, frames = self._state, []
        if not any(tensor.ends_kernel for tensor in state) or len(parts := segments(state)) < 2:
            return ()
        for number, part in enumerate(parts, 1):
            notes = []
            if example_binding(state):
                moved = part.traffic(state, example_sizes(state))
                notes.append(
                    Note(f"reads {in_bytes(moved.bytes_read)}, writes {in_bytes(moved.bytes_written)}")
                )
                notes += [Note(f"cuts add {in_bytes(moved.added)}", "warning")] if moved.added else []
            if tensors := tuple(id_ for id_ in part.tensors if id_ in self.tensors):
                scheduler = None if part.group is None else state.groups[part.group].scheduler
                title = (
                    f"Kernel {number} of {len(parts)}{f': {shortened(scheduler, 32)}' if scheduler else ''}"
                )
                frames.append(Frame(number, title, tensors, tuple(notes)))
        return tuple(frames)


def _last_step(node: Node) -> tuple[Note, ...]:
    return (
        (Note(f"Last step: {shortened(node.summary, 120)}"), Note(node.reason, "ink")) if node.reason else ()
    )
