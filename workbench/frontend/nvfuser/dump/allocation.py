"""Gives a dump's tensors the allocation domains that are more than an order of their logical axes."""

from __future__ import annotations

from workbench.frontend.nvfuser.dump.definition.views import translated
from workbench.frontend.nvfuser.dump.draft import Draft
from workbench.frontend.nvfuser.dump.loops import Target
from workbench.frontend.nvfuser.dump.printed import ids
from workbench.ids import AxisId
from workbench.schedule.primitives.domains import ParallelizeId, SetAllocationDomain, by_hand


def set_allocation(draft: Draft, target: Target) -> None:
    """The tensor has its loops already, so that the axes which both domains have are made only once."""
    domains, tensor = target.domains, draft.state[target.id]
    stored = domains.allocation or ()
    if {*ids(stored)} <= {*ids(domains.logical)} or len(domains.logical) != len(tensor.logical):
        return
    draft.line, pairs = target.view.line, target.paired(tensor)
    path = domains.between((axis for axis in domains.axes.values() if axis.id in pairs), stored)
    used = {*ids(stored), *(axis for made in path for axis in made.inputs)}
    if not used <= {*pairs, *(axis for made in path for axis in made.outputs)}:
        reason = (
            "The listed transforms do not produce its allocation domain, "
            "so it is assumed to be stored in logical order."
        )
        draft.assume(target.view.name, reason)
        return
    for made in path:
        first = draft.state.next_axis
        outputs = [AxisId(first + place) for place in range(len(made.outputs))]
        step = by_hand(
            tensor.id, translated(made, target.aliases).replayed([pairs[x] for x in made.inputs], outputs)
        )
        assert step, "a dump lists no additional axis"
        draft.take(step)
        pairs.update(zip(made.outputs, outputs, strict=True))
        for printed, axis in zip(made.outputs, outputs, strict=True):
            if (parallel := domains.axes[printed].parallel) is not draft.state.axes[axis].parallel:
                draft.take(ParallelizeId(tensor.id, axis, parallel))
    letters = domains.contiguity or ""
    flags = tuple(x != "f" for x in letters) if "f" in letters and len(letters) == len(stored) else None
    draft.take(SetAllocationDomain(tensor.id, tuple(pairs[axis] for axis in ids(stored)), flags))
