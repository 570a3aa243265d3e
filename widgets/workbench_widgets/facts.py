"""What the schedule comes to: the selected tensor's region, and the loads, kernels and layouts of all."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from workbench import Error, Fusion
from workbench.analysis.segments import segments
from workbench.analysis.sizes import example_sizes
from workbench.diagnostics import Diagnostic, Kind, listed
from workbench.draw.scene.formulas import as_written, format_part
from workbench.draw.scene.sizes import in_bytes, times
from workbench.ir.op import TensorId
from workbench.lower.regions.explain import AxisRegion, Use, region_facts
from workbench_widgets.findings import Finding, Findings
from workbench_widgets.trying import binding_of, listing_of

_MOST_LISTED = 20

Point = tuple[str, str]  # a label and a sentence


class Facts:
    """Each fact is a finding, which may list points. A kind with nothing to say is left out."""

    def __init__(self, fusion: Fusion, findings: Findings, tensor: TensorId) -> None:
        self._fusion, self._findings = fusion, findings
        self._state, self._tensor = fusion._state, fusion._state[tensor]

    def sections(self) -> list[tuple[str, list[Finding]]]:
        kinds: dict[str, Callable[[], Iterator[Finding]]] = {
            f"Region of {self._tensor.name}": self._region,
            "Indirect loads": self._indirect_loads,
            "Notes on the kernel": self._notes,
            "Inlined": self._inlined,
            "Kernels": self._kernels,
            "Allocation order": self._orders,
        }
        sections = []
        for title, kind in kinds.items():
            try:
                found = list(kind())
            except Error as error:
                found = [self._shown(error.diagnostic, "limit")]
            if len(found) > _MOST_LISTED:
                found[_MOST_LISTED:] = [self._fact(f"And {len(found) - _MOST_LISTED} more.")]
            sections += [(title, found)] if found else []
        return sections

    def _shown(self, diagnostic: Diagnostic, tone: str = "note") -> Finding:
        return self._findings.show(self._fusion._history.current, diagnostic, tone)

    def _fact(self, text: str, tensors: Sequence[TensorId] = (), points: Sequence[Point] = ()) -> Finding:
        rest = [(f"And {len(points) - _MOST_LISTED} more.", "")] if points[_MOST_LISTED:] else []
        shown = self._shown(Diagnostic(Kind.FACT, text, tensors=tuple(tensors)))
        return shown | {"points": [*points[:_MOST_LISTED], *rest]}

    def _ids(self, names: Iterable[str]) -> tuple[TensorId, ...]:
        return tuple(tensor.id for tensor in map(self._state.named, names) if tensor)

    def _region(self) -> Iterator[Finding]:
        state, tensor = self._state, self._tensor
        region = region_facts(state, binding_of(state), tensor.id)
        room = f"{in_bytes(region.cells * tensor.dtype.itemsize)} of {region.memory} memory"
        text = f"{region.tensor} {region.where}. It takes {room}."
        if region.recomputation is not None:
            often = f"{'about ' if region.is_estimate else ''}{times(region.recomputation)}"
            text += f" Each element is computed {often}{', as its window slides' if region.slides else ''}."
        axes = zip(tensor.domain(tensor.visible), region.axes, strict=True)
        points = [
            (f"{axis.name}: {each.extent:,} of {each.size:,}", self._cause(each)) for axis, each in axes
        ]
        readers = self._ids(use.reader for axis in region.axes for use in axis.uses)
        yield self._fact(text, readers, points)
        yield from map(self._fact, region.notes)

    def _cause(self, region: AxisRegion) -> str:
        """With the picture's names for the readers' indices."""
        reason = region.reason
        if region.uses:
            said = [replace(use, index=self._index(use)) for use in region.uses]
            renamed = {str(old): str(new) for old, new in zip(region.uses, said, strict=True)}
            pattern = "|".join(map(re.escape, sorted(renamed, key=len, reverse=True)))
            reason = re.sub(pattern, lambda found: renamed[found[0]], reason)
        place = [] if region.extent == region.size else [f"from {region.start}"]
        place += [f"in a ring of {region.stored}"] if region.is_folded else []
        return f"({', '.join(place)}) {reason}" if place else reason

    def _index(self, use: Use) -> str:
        [reader] = self._ids([use.reader])
        return format_part(self._state, self._state[reader], as_written(use.expr))

    def _indirect_loads(self) -> Iterator[Finding]:
        """Those of the selected tensor come first."""
        name = self._tensor.name
        for load in sorted(self._fusion.indirect_loads(), key=lambda x: name not in (x.reader, x.tensor)):
            culprits = self._ids([load.reader, load.tensor])
            fact = Diagnostic(Kind.INDIRECT, load.message, tensors=culprits, fixes=load.fixes)
            yield self._shown(fact, "note" if load.is_bounded else "limit")

    def _inlined(self) -> Iterator[Finding]:
        """The most recomputed come first."""
        found = sorted(self._fusion.inlined(), key=lambda gone: (gone.is_copy, -gone.recomputation))
        points = [
            (
                f"{gone.name} in {listed(gone.into or ['nothing'])}:",
                "it only moves elements" if gone.is_copy else f"each element {times(gone.recomputation)}",
            )
            for gone in found
        ]
        if found:
            hosts = self._ids(name for gone in found for name in gone.into)
            yield self._fact("Where each is now evaluated, and how often.", hosts, points)

    def _kernels(self) -> Iterator[Finding]:
        state = self._state
        if len(kernels := segments(state)) < 2:
            return
        moved = [kernel.traffic(state, example_sizes(state)) for kernel in kernels]
        points = [
            (
                f"{number}: {listed(state[id_].name for id_ in kernel.tensors)}",
                f"reads {in_bytes(each.bytes_read)}, writes {in_bytes(each.bytes_written)}; "
                f"the cuts add {in_bytes(each.added)}",
            )
            for number, (kernel, each) in enumerate(zip(kernels, moved, strict=True), 1)
        ]
        added = in_bytes(sum(each.added for each in moved))
        yield self._fact(f"{len(kernels)} kernels move {added} more than one would.", (), points)

    def _orders(self) -> Iterator[Finding]:
        state = self._state
        for tensor in state.live:
            if choice := tensor.order_choice:
                path = [id_ for id_ in choice.path if id_ in state]
                points = [("path:", " → ".join(state[id_].name for id_ in path))] if path[1:] else []
                points += [(f"not {state[id_].name}:", why) for id_, why in choice.losers if id_ in state]
                text = f"{tensor.name} has the order {list(choice.order)}. {choice.reason}"
                yield self._fact(text, [tensor.id, *path], points)

    def _notes(self) -> Iterator[Finding]:
        """Why says what keeps a kernel from being made."""
        try:
            notes = listing_of(self._state).notes
        except Error:
            return
        yield from map(self._fact, notes)
