"""All that is decided about a state before any statement is written."""

from __future__ import annotations

from workbench.ir.state import State
from workbench.lower.axis_space import AxisSpace
from workbench.lower.binding import Binding
from workbench.lower.crews import assign_crews, make_launch
from workbench.lower.names import Names
from workbench.lower.nest import make_nest
from workbench.lower.staging import make_stages
from workbench.lower.storage import make_storage


class Plan:
    def __init__(self, state: State, binding: Binding) -> None:
        self.state = state
        self.binding = binding
        self.names = Names()
        self.space = AxisSpace(state, binding)
        stages = make_stages(state, self.space)
        self.launch = make_launch(state, stages)
        self.nest = make_nest(state, stages)
        self.crews = assign_crews(state, self.nest, self.launch)
        self.storage = {t.id: make_storage(state, t, self.nest, binding, self.names) for t in state.live}
