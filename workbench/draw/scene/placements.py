"""What `compute_at`, `store_at` and `compute_inline` did: where, over which region, and how many times."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from workbench.analysis.recomputation import Inlined, inlined_tensors
from workbench.analysis.sizes import example_sizes
from workbench.diagnostics import Error
from workbench.draw.scene.formulas import format_index
from workbench.draw.scene.model import Note, Site
from workbench.draw.scene.sizes import example_binding, in_bytes, is_repeated, times
from workbench.draw.style import listed, shortened
from workbench.ir.domain import AxisId
from workbench.ir.location import AttachPoint
from workbench.ir.op import Mapped, Position, TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.lower.plan.axis_space import Extents
from workbench.lower.regions.explain import AxisRegion, RegionFacts, region_facts

# Regions come from the first passes of lowering, whose time grows with these.
_MOST_TENSORS, _MOST_LOADS = 24, 64
_MOST_COUNTED, _MOST_INLINED = 1 << 16, 3


class Placements:
    """The attach points and the notes of the placed stages of one state.

    `extents` has the trip count of each axis that a region shortens.
    """

    def __init__(self, state: State, shown: set[TensorId]) -> None:
        self._state, self._binding = state, example_binding(state) if has_figures(state) else None
        self._facts: dict[TensorId, RegionFacts] = {}
        self._attached: dict[TensorId, dict[int, dict[str, list[str]]]] = defaultdict(dict)
        self._inlined: dict[str, list[Inlined]] = defaultdict(list)
        self.extents: dict[AxisId, int] = {}
        self.warnings: list[str] = []
        for tensor in state.order:
            self._attach("compute", tensor, tensor.placement)
            self._attach("store", tensor, tensor.stored_at)
        for inlined in inlined_tensors(state, example_sizes(state) if self._binding else {}).values():
            for name in inlined.into:
                self._inlined[name].append(inlined)
        if placed := [tensor for tensor in state.live if tensor.placement and tensor.id in shown]:
            self._infer_regions(placed)

    def _attach(self, verb: str, stage: Tensor, place: AttachPoint | None) -> None:
        if place and place.position:
            at_position = self._attached[place.consumer].setdefault(place.position, {})
            at_position.setdefault(verb, []).append(stage.name)

    def _infer_regions(self, placed: list[Tensor]) -> None:
        state, binding = self._state, self._binding
        loads = sum(len(tensor.op.loads) for tensor in state.live if tensor.op)
        if len(state.live) > _MOST_TENSORS or loads > _MOST_LOADS:
            self.warnings.append("Regions are not drawn in a fusion this large. Ask for one with t.region().")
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
        found: Mapping[int, dict[str, list[str]]] = self._attached.get(consumer.id, {})
        return tuple(
            Site(position, "; ".join(f"{verb} {listed(names)}" for verb, names in verbs.items()))
            for position, verbs in sorted(found.items())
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
        return f"in {f'loop {loops[-1].name} of ' if loops else ''}{shortened(consumer.name, 32)}"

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
                yield Note(f"{axis.name} needs all {region.size}: {cause}, which may be any", "warning")
            elif region.extent > 1 and not _is_plain(region):
                yield Note(f"{axis.name} needs {region.extent}: {self._cause(region)}")
        if facts.slides:
            axes = zip(tensor.domain(tensor.visible), facts.axes, strict=True)
            rings = [f"{axis.name} in a ring of {region.stored}" for axis, region in axes if region.is_folded]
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


def has_figures(state: State) -> bool:
    """Whether the picture has numbers that depend on the example sizes."""
    return bool(state.gone) or any(tensor.placement for tensor in state)
