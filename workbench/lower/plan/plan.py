"""All that is decided about a state before any statement is written."""

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.analysis.segments import segment_numbers, segments
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.lower.binding import Binding
from workbench.lower.kernel_ir import Launch
from workbench.lower.names import Names
from workbench.lower.plan.allocation import Allocation, allocate
from workbench.lower.plan.axis_space import AxisSpace
from workbench.lower.plan.build_stages import make_stages
from workbench.lower.plan.loop_nest import LoopNest, make_nest
from workbench.lower.plan.stage import Stage
from workbench.lower.plan.thread_predicate import StagePredicates, make_launch, thread_predicates


@dataclass(frozen=True, eq=False)
class Plan:
    """The plan of one segment. Only `launch`, `nest` and `thread_predicates` are its own."""

    state: State
    binding: Binding
    names: Names
    space: AxisSpace
    storage: Mapping[TensorId, Allocation]
    launch: Launch
    nest: LoopNest
    thread_predicates: Mapping[Stage, StagePredicates]


def make_plans(state: State, binding: Binding) -> list[Plan]:
    """A plan for each segment, in running order. There is always at least one."""
    names, space, numbers = Names(), AxisSpace(state, binding), segment_numbers(state)
    parts: list[list[Stage]] = [[] for _ in segments(state) or [()]]
    for stage in make_stages(state, space):
        parts[numbers[stage.tensor.id]].append(stage)
    launches = [make_launch(state, stages) for stages in parts]
    nests = [make_nest(state, stages) for stages in parts]
    storage = {t.id: allocate(state, t, nests[numbers.get(t.id, 0)], binding, names) for t in state.live}
    return [
        Plan(state, binding, names, space, storage, launch, nest, thread_predicates(state, nest, launch))
        for launch, nest in zip(launches, nests, strict=True)
    ]
