"""What the schedule comes to: the selected tensor's region, and the loads, kernels and layouts of all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from workbench import Error, Fusion
from workbench.analysis.recomputation import inlined_tensors
from workbench.analysis.segments import segments, traffic
from workbench.analysis.sizes import example_sizes
from workbench.draw.figures import sizes_sentence
from workbench.ir.diagnostics import Diagnostic, plural
from workbench.ir.ops import TensorId
from workbench.schedule.auto.draft import listed
from workbench_widgets.findings import Finding, Findings
from workbench_widgets.trying import binding_of, listing_of

_MOST_LISTED = 20


class Facts:
    """Each fact is a finding, which may have a table. Kinds that have nothing to say are left out."""

    def __init__(self, fusion: Fusion, findings: Findings, tensor: TensorId) -> None:
        self._fusion, self._findings = fusion, findings
        self._state, self._tensor = fusion._state, fusion._state[tensor]

    def pane(self) -> dict[str, Any]:
        kinds: dict[str, Callable[[], Iterator[Finding]]] = {
            f"Region of {self._tensor.name}": self._region,
            "Indirect loads": self._indirect_loads,
            "Inlined": self._inlined,
            "Kernels": self._kernels,
            "Allocation order": self._orders,
            "Notes on the kernel": self._notes,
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
        return {"sections": sections, "sizes": sizes_sentence(self._state)}

    def _shown(self, diagnostic: Diagnostic, tone: str = "note") -> Finding:
        return self._findings.show(self._fusion._history.current, diagnostic, tone)

    def _fact(self, text: str, *tensors: TensorId, tone: str = "note") -> Finding:
        return self._shown(Diagnostic("fact", text, tensors=tensors), tone)

    def _region(self) -> Iterator[Finding]:
        from workbench.lower.region_facts import region_facts

        region = region_facts(self._state, binding_of(self._state), self._tensor.id)
        text = f"{region.tensor} {region.where}, in {plural(region.cells, 'cell')} of {region.memory} memory."
        if region.recomputation is not None:
            times = _times(region.recomputation, "about " if region.is_estimate else "")
            text += f" Each element is computed {times}{', as its window slides' if region.slides else ''}."
        points = []
        for number, axis in enumerate(region.axes):
            start = f"from {axis.start}" + (f", in a ring of {axis.stored}" if axis.is_folded else "")
            points.append((f"axis {number}: {axis.extent:,} of {axis.size:,}", f"{start}; {axis.reason}"))
        readers = (self._state.named(use.reader) for axis in region.axes for use in axis.uses)
        yield self._fact(text, *(reader.id for reader in readers if reader)) | {"points": points}
        yield from map(self._fact, region.notes)

    def _indirect_loads(self) -> Iterator[Finding]:
        """Those of the selected tensor come first."""
        name = self._tensor.name
        for load in sorted(self._fusion.indirect_loads(), key=lambda x: name not in (x.reader, x.tensor)):
            named = map(self._state.named, (load.reader, load.tensor))
            culprits = tuple(tensor.id for tensor in named if tensor)
            fact = Diagnostic("indirect", load.message, tensors=culprits, fixes=load.fixes)
            yield self._shown(fact, "note" if load.is_bounded else "limit")

    def _inlined(self) -> Iterator[Finding]:
        for gone in inlined_tensors(self._state, example_sizes(self._state)).values():
            work = "It only moves elements" if gone.is_copy else "Each element is evaluated"
            work += "." if gone.is_copy else f" {_times(gone.recomputation)}."
            hosts = [tensor.id for tensor in map(self._state.named, gone.into) if tensor]
            yield self._fact(f"{gone.name} went into {listed(gone.into or ['nothing'])}. {work}", *hosts)

    def _kernels(self) -> Iterator[Finding]:
        state = self._state
        if len(kernels := segments(state)) < 2:
            return
        moved = traffic(state, example_sizes(state))
        yield self._fact(
            f"{len(kernels)} kernels move {sum(each.added for each in moved):,} bytes more than one would."
        )
        for number, (kernel, each) in enumerate(zip(kernels, moved, strict=True), 1):
            text = (
                f"Kernel {number} computes {listed(state[id_].name for id_ in kernel)}. It reads "
                f"{each.bytes_read:,} bytes and writes {each.bytes_written:,}. The cuts add {each.added:,}."
            )
            yield self._fact(text, *kernel)

    def _orders(self) -> Iterator[Finding]:
        state = self._state
        for tensor in state.live:
            if choice := tensor.order_choice:
                path = [id_ for id_ in choice.path if id_ in state]
                points = [("path", " → ".join(state[id_].name for id_ in path))] if path[1:] else []
                points += [(f"not {state[id_].name}", why) for id_, why in choice.losers if id_ in state]
                text = f"{tensor.name} has the order {list(choice.order)}. {choice.reason}"
                yield self._fact(text, tensor.id, *path) | {"points": points}

    def _notes(self) -> Iterator[Finding]:
        """Why says what keeps a kernel from being made."""
        try:
            notes = listing_of(self._state).notes
        except Error:
            return
        yield from map(self._fact, notes)


def _times(count: float, about: str = "") -> str:
    figure = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
    return f"{about}once" if figure == "1" else f"{about}{figure} times"
