"""`IdModel` and its graphs, answered from the workbench's own ID graphs and loop promotion.

What depends on the order in which nvFuser makes its IterDomains is left unknown: the first member of a group,
for one, and which of several exactly mapped members a loop is promoted to.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from workbench.analysis.id_model.graphs import IdGraph, Mode, id_graph, id_graph_with, parse_mode
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Cursor, Enumerator, OfFusion, Record, Set
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import METHODS, function, method
from workbench.frontend.nvfuser.cpp.values import AxisRef, TheFusion
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize
from workbench.schedule.primitives.loops import Parallelize


@dataclass(eq=False)
class ValGraph(OfFusion):
    """It knows the fusion as it was when its model was built, and what the text has mapped since."""

    state: State
    mode: Mode
    mapped: list[tuple[AxisId, AxisId]] = field(default_factory=list)
    is_lost: bool = False  # the text has changed it in a way that the reader does not follow

    def partition(self, c: Context, *axes: AxisRef) -> IdGraph:
        """Raises `Mismatch` if it cannot tell about these axes, which leaves the answer unknown."""
        c.spend(len(self.state.axes) + len(self.mapped) if self.mapped else 1)
        is_changed = self.is_lost or (self.mapped and self.mode in (Mode.LOOP, Mode.IEL))
        if is_changed or not {axis.id for axis in axes}.union(*self.mapped) <= self.state.axes.keys():
            raise Mismatch
        return id_graph_with(self.state, self.mode, self.mapped)


@dataclass(eq=False)
class IdModel(OfFusion):
    state: State
    graphs: dict[Mode, ValGraph] = field(default_factory=dict)

    def graph(self, mode: str) -> ValGraph:
        return self.graphs.setdefault(chosen := parse_mode(mode), ValGraph(self.state, chosen))


@dataclass(frozen=True, slots=True)
class ValGroup(OfFusion):
    members: frozenset[AxisId]
    mode: Mode
    state: State = field(compare=False)


@dataclass(frozen=True, slots=True)
class PromotionMap(OfFusion):
    state: State


class SomeAxis(AxisRef):
    """One of several exactly mapped axes. It answers for all of them, but `==` on it is unknown."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__


@function("IdModel", "ComputeAtMap")
def model(c: Context, fusion: TheFusion, *options: Any) -> IdModel:
    c.spend(len(c.state.tensors) * 20)  # its graphs are built when it is first asked
    return IdModel(c.state)


@method("idGraph", "buildGraph", "maybeBuildGraph")
def graph(c: Context, model: IdModel, mode: Enumerator) -> ValGraph:
    return model.graph(mode.name)


@method(*(f"build{mode}Graph" for mode in ("Exact", "AlmostExact", "Broadcast", "Permissive", "Loop")))
def named_graph(c: Context, model: IdModel, *options: Any, name: str) -> ValGraph:
    return model.graph(name.removeprefix("build").removesuffix("Graph"))


@function("ValGraph")
def copy_of_graph(c: Context, graph: ValGraph) -> ValGraph:
    return replace(graph, mapped=list(graph.mapped))


@function("buildPermissiveResizeGraph")
def through_resizes(c: Context, graph: ValGraph) -> ValGraph:
    resizes = (each for tensor in graph.state for each in tensor.transforms if isinstance(each, Resize))
    return replace(graph, mapped=[*graph.mapped, *((each.source, each.resized) for each in resizes)])


@method("mapVals")
def map_vals(c: Context, graph: ValGraph, first: AxisRef, second: AxisRef) -> None:
    graph.mapped.append((first.id, second.id))
    graph.is_lost |= bool(c.unknown_condition)


@method("mapVals", "mapExprs", "initializeVal", "registerExpr", "setUnmappable")
def change_graph(c: Context, graph: ValGraph | Unknown, *arguments: Any) -> None:
    if isinstance(graph, ValGraph):
        graph.is_lost = True
    c.passed_over = (
        "It changes an ID graph and not the fusion. The contents of that graph are unknown from here on."
    )


# Groups


@method("strictAreMapped", "permissiveAreMapped", "areMapped")
def are_mapped(c: Context, graph: ValGraph, first: AxisRef, second: AxisRef) -> bool:
    return graph.partition(c, first, second).mapped(first.id, second.id)


@method("areMapped")
def are_mapped_by_mode(c: Context, model: IdModel, first: AxisRef, second: AxisRef, mode: Enumerator) -> bool:
    """ComputeAtMap's looser modes are not quite IdModel's, which are the ones here."""
    if mode.name not in ("EXACT", "ALMOSTEXACT"):
        raise Mismatch
    return are_mapped(c, model.graph(mode.name), first, second)


@method("toGroup")
def group_of(c: Context, graph: ValGraph, axis: AxisRef) -> ValGroup:
    partition = graph.partition(c, axis)
    members = partition.members(partition.group(axis.id))
    c.spend(len(members) // 10)
    return ValGroup(frozenset(members), graph.mode, graph.state)


@method("toGroups")
def groups_of(c: Context, graph: ValGraph, axes: list[AxisRef]) -> list[ValGroup]:
    return list(dict.fromkeys(group_of(c, graph, axis) for axis in axes))


@method("has")
def has_member(c: Context, group: ValGroup, axis: AxisRef) -> bool:
    return axis.id in group.members


def _has_replays(state: State) -> bool:
    """Whether loop promotion makes axes of its own, which nvFuser then adds to its groups."""
    return len(loop_promotion(state, "classic").axes) > len(state.axes)


def _members(group: ValGroup) -> Set:
    if _has_replays(group.state) or len(group.state.live) < len(list(group.state)):
        raise Mismatch
    return Set(AxisRef(group.state.owners[axis], axis) for axis in sorted(group.members))


def _only_member(group: ValGroup) -> AxisRef:
    first, *others = _members(group)
    if others:
        raise Mismatch
    return AxisRef(first.tensor, first.id)


METHODS.table(ValGraph, {"disjointValSets": lambda c, graph: graph})
METHODS.table(
    ValGroup,
    {
        "set": lambda c, group: _members(group),
        "size": lambda c, group: len(_members(group)),
        "front back": lambda c, group: _only_member(group),
    },
)


@function("hasSelfMapping")
def self_mapping(c: Context, tensor: Tensor, graph: ValGraph) -> Record | None:
    """An optional, of which only `has_value()` is known."""
    group = graph.partition(c, *(AxisRef(tensor.id, axis) for axis in tensor.axes)).group
    domains = (tensor.logical, tensor.root, tensor.loop)
    is_mapped = any(len(set(map(group, domain))) < len(domain) for domain in domains)
    return Record("SelfMapping", {}) if is_mapped else None


# Loops

METHODS.table(IdModel, {"loopPromotionMap": lambda c, model: PromotionMap(model.state)})
METHODS.table(PromotionMap, {"end": lambda c, promotions: Cursor((), 1)})


@method("at")
def promotion_of(c: Context, promotions: PromotionMap, group: ValGroup) -> AxisRef | Unknown:
    """Known only for a loop of the kernel: nvFuser keeps the other groups in some cases and not in others."""
    state = promotions.state
    promotion, exact = loop_promotion(state, "classic"), id_graph(state, Mode.EXACT)
    c.spend(len(state.tensors))
    loops = [axis for t in state.live if not t.is_input for axis in t.loop if axis in group.members]
    if group.mode is not Mode.LOOP or group.state is not state or not loops or promotion.problems:
        raise Mismatch
    if (target := promotion.promoted(loops[0])) not in state.axes:
        return Unknown("the loop is promoted to an IterDomain that no tensor has", True)
    is_alone = not _has_replays(state) and [x for x in group.members if exact.mapped(x, target)] == [target]
    return (AxisRef if is_alone else SomeAxis)(state.owners[target], target)


@method("find", "contains", "count")
def find_promotion(c: Context, promotions: PromotionMap, group: ValGroup, *, name: str) -> Cursor | bool:
    found = Cursor(((group, promotion_of(c, promotions, group)),), 0)
    return found if name == "find" else True


@function("getLoopPromotion")
def loop_promotion_of(c: Context, axis: AxisRef, model: IdModel) -> AxisRef | Unknown:
    return promotion_of(c, PromotionMap(model.state), group_of(c, model.graph(Mode.LOOP), axis))


@method("validateAndPropagatePType")
def propagate_parallel_types(c: Context, model: IdModel) -> None:
    """Give each loop's parallel type to all the tensors that share the loop."""
    partition, state = id_graph(model.state, Mode.LOOP), c.state
    for tensor in state.live:
        for place, axis in enumerate(tensor.domain(tensor.loop)):
            members = partition.members(partition.group(axis.id)) if axis.id in model.state.axes else ()
            c.spend(len(members))
            types = {state.axes[x].parallel for x in members if x in state.axes} - {ParallelType.SERIAL}
            if len(types) > 1:
                message = (
                    f"Loop {place} of {tensor.name} is mapped to loops with different parallel types, "
                    f"{' and '.join(sorted(types))}. Use the same type for all of them."
                )
                raise refusal(Kind.INCONSISTENT_PARALLELIZATION, message, tensors=[tensor.id])
            if types and axis.parallel is ParallelType.SERIAL:
                c.take(Parallelize(tensor.id, place, types.pop()))
