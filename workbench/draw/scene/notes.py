"""The notes at the foot of a card: where a stage is computed, and how a tensor lies in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from workbench.analysis.dataflow import shortest_path
from workbench.analysis.recomputation import Inlined, inlined_tensors
from workbench.analysis.sizes import example_sizes
from workbench.diagnostics import Error
from workbench.draw.scene.formulas import format_index
from workbench.draw.scene.model import Note, Site
from workbench.draw.scene.sizes import example_binding, in_bytes, is_repeated, times
from workbench.draw.style import listed, shortened
from workbench.ids import AxisId, TensorId
from workbench.ir.loop_names import LoopName
from workbench.ir.op import Mapped, Position
from workbench.ir.state import State
from workbench.ir.tensor import AttachPoint, OrderChoice, Tensor
from workbench.lower.plan.axis_space import Extents
from workbench.lower.regions.explain import AxisRegion, RegionFacts, region_facts

# Regions come from the first passes of lowering, whose time grows with these.
_MOST_TENSORS, _MOST_LOADS = 24, 64
_MOST_COUNTED, _MOST_INLINED = 1 << 16, 3
_MOST_VERDICTS = 3


class Placements:
    """What `compute_at`, `store_at` and `compute_inline` did: where, over which region, and how many times.

    `extents` has the trip count of each axis that a region shortens. `has_figures` says whether any
    note depends on the example sizes.
    """

    def __init__(self, state: State, shown: set[TensorId], loop_names: Mapping[AxisId, LoopName]) -> None:
        self._loop_names = loop_names
        self.has_figures = bool(state.substituted) or any(tensor.placement for tensor in state)
        self._state, self._binding = state, example_binding(state) if self.has_figures else None
        self._facts: dict[TensorId, RegionFacts] = {}
        self._attached: dict[TensorId, dict[int, dict[str, list[str]]]] = defaultdict(dict)
        self._inlined: dict[str, list[Inlined]] = defaultdict(list)
        self.extents: dict[AxisId, int] = {}
        self.warnings: list[str] = []
        for tensor in state.order:
            for verb, place in (("compute", tensor.placement), ("store", tensor.stored_at)):
                if place and place.position:
                    at_position = self._attached[place.consumer].setdefault(place.position, {})
                    at_position.setdefault(verb, []).append(tensor.name)
        for inlined in inlined_tensors(state, example_sizes(state) if self._binding else {}).values():
            for name in inlined.into:
                self._inlined[name].append(inlined)
        if placed := [tensor for tensor in state.live if tensor.placement and tensor.id in shown]:
            self._infer_regions(placed)

    def _infer_regions(self, placed: list[Tensor]) -> None:
        state, binding = self._state, self._binding
        loads = sum(len(tensor.op.loads) for tensor in state.live if tensor.op)
        if len(state.live) > _MOST_TENSORS or loads > _MOST_LOADS:
            self.warnings.append(
                "Regions are not drawn in a fusion this large. To see one, call region() on its tensor."
            )
        elif binding:
            try:
                self._facts = {t.id: region_facts(state, binding, t.id, _MOST_COUNTED) for t in placed}
            except Error as error:
                self.warnings.append(f"Regions are not shown. {error.diagnostic.message}")
            for id_, facts in self._facts.items():
                tensor = state[id_]
                region = dict(zip(tensor.visible, facts.shape, strict=True))
                whole, part = Extents(state, binding), Extents(state, binding, region)
                self.extents |= {axis: part[axis] for axis in tensor.axes if part[axis] != whole[axis]}

    def sites(self, consumer: Tensor) -> tuple[Site, ...]:
        return tuple(
            Site(position, "; ".join(f"{verb} {listed(names)}" for verb, names in verbs.items()))
            for position, verbs in sorted(self._attached[consumer.id].items())
        )

    def notes(self, tensor: Tensor) -> Iterator[Note]:
        yield from self._inlined_notes(tensor)
        places = {"computed": tensor.placement, "stored": tensor.stored_at}
        if where := [f"{verb} {self._level(place)}" for verb, place in places.items() if place]:
            yield Note("; ".join(where), "ink")
        if facts := self._facts.get(tensor.id):
            yield from self._region_notes(tensor, facts)

    def _level(self, place: AttachPoint) -> str:
        if not place.position:
            return "at root"
        consumer = self._state[place.consumer]
        loops = consumer.domain(consumer.loop[: place.position])
        if not loops:
            return f"in {shortened(consumer.name, 32)}"
        given = self._loop_names.get(loops[-1].id)
        return f"in loop {(given and given.name) or loops[-1].name} of {shortened(consumer.name, 32)}"

    def _inlined_notes(self, consumer: Tensor) -> Iterator[Note]:
        inlined = self._inlined.get(consumer.name, [])
        repeated = [x for x in inlined if self._binding and not x.is_copy and is_repeated(x.recomputation)]
        repeated.sort(key=lambda each: -each.recomputation)
        for each in repeated[:_MOST_INLINED]:
            shared = f", between {listed(each.into)}" if each.into[1:] else ""
            shared += ", before placement" if consumer.placement else ""
            cost = f"each element is computed {times(each.recomputation)}{shared}"
            yield Note(f"inlined {shortened(each.name, 32)}: {cost}", "warning")
        if rest := [each.name for each in repeated[_MOST_INLINED:]]:
            yield Note(f"inlined {listed(rest)}: recomputed less often", "warning")
        if free := [each.name for each in inlined if each not in repeated]:
            yield Note(f"inlined {listed(free)}{': no arithmetic is repeated' if self._binding else ''}")

    def _region_notes(self, tensor: Tensor, facts: RegionFacts) -> Iterator[Note]:
        shape = " × ".join(map(str, facts.shape)) or "1"  # noqa: RUF001
        users = list(dict.fromkeys(use.reader for region in facts.axes for use in region.uses))
        room = f"{in_bytes(facts.cells * tensor.dtype.itemsize)} of {facts.memory} memory"
        yield Note(f"region {shape}{f' for {listed(users)}' if users else ''}, in {room}")
        for axis, region in zip(tensor.domain(tensor.visible), facts.axes, strict=True):
            if region.extent == region.size > 1 and any(use.is_from_data for use in region.uses):
                cause = self._cause(region)
                yield Note(
                    f"{axis.name} needs all {region.size}: {cause}, which can have any value", "warning"
                )
            elif region.extent > 1 and not _is_plain(region):
                yield Note(f"{axis.name} needs {region.extent}: {self._cause(region)}")
        if facts.slides:
            axes = zip(tensor.domain(tensor.visible), facts.axes, strict=True)
            rings = [
                f"{axis.name} in a ring buffer of {region.stored}"
                for axis, region in axes
                if region.is_folded
            ]
            yield Note(f"its window slides{', with ' if rings else ''}{' and '.join(rings)}", "ink")
        if facts.recomputation is not None:
            ink = "warning" if is_repeated(facts.recomputation) else "faint"
            about = "about " if facts.is_estimate else ""
            yield Note(f"each element is computed {about}{times(facts.recomputation)}", ink)
        yield from (Note(note, "warning") for note in facts.notes)

    def _cause(self, region: AxisRegion) -> str:
        indices: dict[str, list[str]] = defaultdict(list)
        for use in region.uses:
            index = format_index(self._state, use.reader, use.expr)
            indices[shortened(use.reader, 32)].append(shortened(index, 48))
        return ", and ".join(f"{name} reads at {' and '.join(texts)}" for name, texts in indices.items())


def _is_plain(region: AxisRegion) -> bool:
    """Whether the region is only what one reader's own loops cover."""
    return len(region.uses) < 2 and all(isinstance(use.expr, Mapped | Position) for use in region.uses)


class Orders:
    """The tensor whose allocation order each output follows, by which path, and why the others lost.

    `edges` are those of the dataflow along which an order was carried.
    """

    def __init__(self, state: State) -> None:
        self.edges: set[tuple[TensorId, TensorId]] = set()
        self._followers: dict[TensorId, list[str]] = defaultdict(list)
        self._losses: dict[TensorId, dict[str, list[str]]] = defaultdict(dict)
        for tensor in state.order:
            if choice := _choice(tensor):
                path = [id_ for id_ in choice.path if id_ in state]
                self.edges.update(edge for ends in pairwise(path) for edge in _between(state, *ends))
                if choice.path[1:]:
                    self._followers[choice.path[0]].append(tensor.name)
                for loser, why in choice.losers:
                    self._losses[loser].setdefault(why, []).append(tensor.name)

    def notes(self, tensor: Tensor) -> Iterator[Note]:
        choice = _choice(tensor)
        if tensor.allocation not in (None, tensor.logical) or choice:
            yield Note(f"in memory: {_names(tensor, tensor.allocation_domain)}", "ink")
        if tensor.needed_order and set(tensor.needed_order) <= tensor.axes.keys():
            yield Note(f"required order: {_names(tensor, tensor.needed_order)}", "order")
        if choice:
            yield Note(choice.reason, "order")
        if followers := self._followers.get(tensor.id):
            yield Note(f"gives its order to {listed(followers)}", "order")
        for why, names in list(self._losses.get(tensor.id, {}).items())[:_MOST_VERDICTS]:
            yield Note(f"not followed by {listed(names)}: {why}")


def _choice(tensor: Tensor) -> OrderChoice | None:
    """With one axis there was nothing to choose."""
    return tensor.order_choice if len(tensor.visible) > 1 else None


def _names(tensor: Tensor, axes: Sequence[AxisId]) -> str:
    return ", ".join(axis.name for axis in tensor.domain(axes) if not axis.is_reduction)


def _between(state: State, source: TensorId, target: TensorId) -> list[tuple[TensorId, TensorId]]:
    """Later steps may have put caches between two tensors that were neighbours on a path."""
    oldest = min(source, target)
    back = shortest_path(target, source, lambda id_: [x for x in state[id_].producers if x >= oldest])
    return list(pairwise(reversed(back)))
