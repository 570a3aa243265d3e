"""The axes that loop promotion adds, where no tensor has the axis that a loop must run as."""

from __future__ import annotations

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.transform_graph import Edge, Nodes, grouped, scopes
from workbench.ir.domain import AxisId, AxisKind
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.state import State


class ReplayedAxes:
    """The state's axes and transforms with the added ones, and the exact graph over them all."""

    def __init__(self, state: State) -> None:
        live, _ = scopes(state)
        self._editor = DomainEditor(state.next_axis)
        self.axes = self._editor.axes = dict(state.axes)
        self.definitions = {axis: made for tensor in state for axis, made in tensor.definitions.items()}
        self.edges = list(live.edges)
        graph = id_graph(state, Mode.EXACT)
        self.exact = {axis: graph.group(axis) for axis in state.axes}
        self.exact_edges: dict[tuple[int, Nodes], Edge] = {
            (edge.action, edge.inputs): edge for edge in grouped(live.edges, graph.group)
        }

    def replay(self, like: Edge, inputs: Nodes) -> tuple[AxisId, ...]:
        outputs = self._editor.replay(like.transform, inputs)
        if len({self.axes[axis].is_reduction for axis in inputs}) > 1:
            self._editor.update(outputs[0], kind=AxisKind.ITERATION)
        transform = self._editor.transforms[-1]
        self.definitions.update(dict.fromkeys(outputs, transform))
        self.edges.append(Edge(like.action, inputs, outputs, transform))
        groups = tuple(self.exact[axis] for axis in inputs)
        twin = self.exact_edges.setdefault(
            (like.action, groups), Edge(like.action, groups, outputs, transform)
        )
        self.exact.update(zip(outputs, twin.outputs, strict=True))
        return outputs
