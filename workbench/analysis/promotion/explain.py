"""Why a loop is promoted, and what it costs where it need not be.

>>> f = wb.Fusion()
>>> wide = wb.broadcast(f.input("x", (7,)), [True, False], name="wide")
>>> out = f.output(wb.add(wide, f.input("y", (5, 7)), name="out"))
>>> _ = wide.merge(0), out.merge(0), wide.inline_at(1)
>>> [axis] = f._state.named("wide").loop
>>> print(why_promoted(f._state, axis))
wide:0 (iS7), of extent 7, is promoted to out:0 (iS8), of extent 35. Step 2 of the promotion analysis
decides this, because bS1 of wide is resolved to iS5 of out.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.explain import axis_label
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.mapping_rules import with_ancestors
from workbench.analysis.promotion.loop_promotion import Promotion, loop_promotion
from workbench.analysis.sizes import shown_extent
from workbench.arith.evaluate import fold_all
from workbench.diagnostics import Diagnostic, Kind
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Memory, Tensor


class Cause(NamedTuple):
    """A root broadcast in a loop, with the axis that it is resolved to there, if any."""

    broadcast: AxisId
    resolver: AxisId | None


@per_state
def _causes_by_loop(state: State) -> dict[int, dict[int | None, Cause]]:
    """For each loop group, the root broadcasts behind its broadcasts: one for each resolving exact set."""
    loop, promotion = id_graph(state, Mode.LOOP), loop_promotion(state)
    found: dict[int, dict[int | None, Cause]] = {}
    for tensor in in_use(state):
        for axis in tensor.axes.values():
            ancestors = with_ancestors(tensor, [axis.id]) if axis.is_broadcast else ()
            for key, cause in _own_causes(promotion, tensor, ancestors):
                found.setdefault(loop.group(axis.id), {}).setdefault(key, cause)
    return found


def _own_causes(
    promotion: Promotion, tensor: Tensor, axes: Iterable[AxisId]
) -> Iterator[tuple[int | None, Cause]]:
    for axis in axes:
        if axis in tensor.logical and tensor.axes[axis].is_broadcast:
            resolver = promotion.steps[0].promotions.get(axis)
            yield None if resolver is None else promotion.exact_group(resolver), Cause(axis, resolver)


def promotion_causes(state: State, axis: AxisId) -> list[Cause]:
    """The broadcasts that share a loop with this axis or its ancestors; its tensor's own by preference."""
    loop, promotion = id_graph(state, Mode.LOOP), loop_promotion(state)
    tensor = state[state.owners[axis]]
    ancestors = with_ancestors(tensor, [axis])
    causes: dict[int | None, Cause] = {}
    for ancestor in ancestors:
        causes |= _causes_by_loop(state).get(loop.group(ancestor), {})
    causes.update(_own_causes(promotion, tensor, ancestors))
    unresolved = causes.pop(None, None)
    covered = set(map(promotion.exact_group, ancestors))
    resolved = [cause for key, cause in causes.items() if key not in covered]
    return resolved or ([unresolved] if unresolved else list(causes.values()))


def because(state: State, axis: AxisId) -> str:
    """The broadcasts that make this axis's loop run as another axis, as a clause."""
    return "; ".join(
        f"{axis_label(state, broadcast)} is "
        + ("merged into the loop" if resolver is None else f"resolved to {axis_label(state, resolver)}")
        for broadcast, resolver in promotion_causes(state, axis)
    )


def target_label(state: State, target: AxisId) -> str:
    if target in state.axes:
        return axis_label(state, target)
    return f"{loop_promotion(state).axes[target].name} (replayed)"


def why_promoted(state: State, axis: AxisId) -> str:
    promotion = loop_promotion(state)
    label, target = axis_label(state, axis), promotion.promoted(axis)
    if target == axis:
        return f"{label} is not promoted, so its loop has the axis's own extent."
    before, after = (shown_extent(state, promotion.axes[x].extent) for x in (axis, target))
    cause = because(state, axis)
    return (
        f"{label}, of extent {before}, is promoted to {target_label(state, target)}, of extent {after}. "
        f"Step {promotion.deciding_step(axis)} of the promotion analysis decides "
        f"this{f', because {cause}' if cause else ''}."
    )


def needless_promotions(state: State) -> list[Diagnostic]:
    """The buffers that the minimal policy would make smaller."""
    ours, found = loop_promotion(state), []
    for tensor in in_use(state):
        own = tensor.loop[tensor.inline_position :]
        stored = [axis for axis in own if tensor.axes[axis].kind is AxisKind.ITERATION]
        if not any(map(ours.is_promoted, stored)):
            continue  # which spares most fusions the second promotion
        least = loop_promotion(state, "minimal")
        needless = tuple(x for x in stored if _extent(state, ours, [x]) != _extent(state, least, [x]))
        if not needless:
            continue
        now, enough = _extent(state, ours, stored), _extent(state, least, stored)
        verb = "computes" if state.memory(tensor) is Memory.GLOBAL else "holds"
        message = (
            f"The promotion of {' and '.join(axis_label(state, axis) for axis in needless)} is needless: "
            f"{tensor.name} {verb} {now} elements where {enough} would be enough. The extra elements are "
            "copies along a broadcast that no shared loop iterates over. Use the minimal promotion policy."
        )
        found.append(Diagnostic(Kind.NEEDLESS_PROMOTION, message, (tensor.id,), needless))
    return found


def _extent(state: State, promotion: Promotion, axes: Iterable[AxisId]) -> int | str:
    extents = [promotion.axes[promotion.promoted(axis)].extent for axis in axes]
    return shown_extent(state, fold_all("mul", extents))
