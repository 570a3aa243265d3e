"""The analyses that `Fusion` returns as pandas tables."""

from __future__ import annotations

import math

import pandas as pd

from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.explain import axis_label
from workbench.analysis.promotion.explain import because, target_label
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.analysis.segments import segment_numbers, segments
from workbench.analysis.sizes import example_sizes, shown_extent
from workbench.arith.evaluate import evaluate
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId
from workbench.ir.history import History
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding
from workbench.lower.plan.plan import make_plans
from workbench.ops.arguments import integer
from workbench.schedule.policies.inline import InlineAt, require_policy
from workbench.schedule.primitives.inline_position import Uninline

_PROMOTION_COLUMNS = ["tensor", "axis", "extent", "promoted_to", "promoted_extent", "step", "because"]
_WHAT_IF_COLUMNS = {
    "legal": "bool",
    "becomes": "Int64",  # trailing broadcasts are never shared
    "buffer": "Int64",
    "recomputation": "Float64",
    "current": "bool",
    "why_not": "string",
}


def history_table(history: History) -> pd.DataFrame:
    nodes = history.nodes
    columns = {
        "after": pd.array([node.parent.id if node.parent else None for node in nodes], dtype="Int64"),
        "line": pd.array([node.line for node in nodes], dtype="Int64"),
        "code": [node.summary for node in nodes],
        "current": [node is history.current for node in nodes],
    }
    if any(node.reason for node in nodes):
        columns["reason"] = [node.reason or "" for node in nodes]
    return pd.DataFrame(columns).rename_axis("step")


def segment_table(state: State) -> pd.DataFrame:
    rows: list[tuple[object, ...]] = []
    for segment in segments(state):
        groups = segment.tensors, segment.inputs, segment.outputs
        names = (tuple(state[id_].name for id_ in ids) for ids in groups)
        scheduler = None if segment.group is None else state.groups[segment.group].scheduler
        rows.append((*names, *segment.traffic(state, example_sizes(state)), scheduler))
    computing = {segment.group for segment in segments(state)}
    rows += [((), (), (), 0, 0, 0, x.scheduler) for at, x in enumerate(state.groups) if at not in computing]
    columns = ["tensors", "reads", "writes", "bytes_read", "bytes_written", "added_bytes", "scheduler"]
    return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="kernel"), columns)


def allocation_order_table(state: State) -> pd.DataFrame:
    rows = {
        tensor.name: (
            choice.order,
            state[choice.path[0]].name if choice.path and choice.path[0] in state else None,
            tuple(state[id_].name for id_ in choice.path if id_ in state),
            choice.reason,
            {state[id_].name: why for id_, why in choice.losers if id_ in state},
        )
        for tensor in state.live
        if (choice := tensor.order_choice)
    }
    columns = ["order", "follows", "path", "reason", "passed_over"]
    return pd.DataFrame(rows.values(), index=pd.Index(list(rows), name="tensor"), columns=columns)


def promotion_table(state: State, step: int | None) -> pd.DataFrame:
    promotion, tensors = loop_promotion(state), in_use(state)
    if step is None:
        loops = [axis for tensor in tensors for axis in tensor.loop if promotion.is_promoted(axis)]
        rows = [_promotion_row(state, x, promotion.promoted(x), promotion.deciding_step(x)) for x in loops]
    elif 1 <= (number := integer(step, "The step of loop promotion")) <= len(promotion.steps):
        found = promotion.steps[number - 1].promotions
        rows = [_promotion_row(state, x, found[x], number) for t in tensors for x in t.axes if x in found]
    else:
        message = f"Loop promotion has no step {step}. Use 1 to 5, or None for the result."
        raise refusal(Kind.NO_SUCH_STEP, message)
    return pd.DataFrame(rows, columns=_PROMOTION_COLUMNS)


def _promotion_row(state: State, axis: AxisId, target: AxisId, step: int | None) -> tuple[object, ...]:
    before, after = (shown_extent(state, loop_promotion(state).axes[x].extent) for x in (axis, target))
    owner = state[state.owners[axis]].name
    label, promoted = axis_label(state, axis), target_label(state, target)
    return owner, label, before, promoted, after, step, because(state, axis)


def what_if_table(state: State, tensor: Tensor, policy: str) -> pd.DataFrame:
    """What each inline position of a tensor would cost, read from the plan that lowering would follow."""
    require_policy(policy)
    if tensor.is_input or tensor not in state.live:
        reason = (
            "it is an input. Cache it with cache_after(), and ask about the copy"
            if tensor.is_input
            else "no output needs it"
        )
        message = f"{tensor.name} cannot be inlined: {reason}."
        raise refusal(Kind.NOT_COMPUTED, message, tensors=[tensor.id])
    rows = [
        {"current": position == tensor.inline_position, **_what_if_row(state, tensor, position, policy)}
        for position in range(len(tensor.loop) + 1)
    ]
    return pd.DataFrame(rows, columns=list(_WHAT_IF_COLUMNS)).astype(_WHAT_IF_COLUMNS).rename_axis("position")


def _what_if_row(state: State, tensor: Tensor, position: int, policy: str) -> dict[str, object]:
    try:
        if position > tensor.inline_position:
            state = InlineAt(tensor.id, position, policy=policy).apply(state)
        elif position < tensor.inline_position:
            state = Uninline(tensor.id, position).apply(state)
    except Error as error:
        return {"legal": False, "why_not": error.diagnostic.message}
    row: dict[str, object] = {"legal": True, "becomes": state[tensor.id].inline_position}
    try:
        return row | _costs(state, state[tensor.id])
    except Error as error:
        return row | {"why_not": f"Inlining allows this, but lowering fails. {error.diagnostic.message}"}


def _costs(state: State, tensor: Tensor) -> dict[str, object]:
    sizes = example_sizes(state)
    plans = make_plans(state, Binding.of(state, sizes))
    plan = plans[segment_numbers(state)[tensor.id]]
    stage = plan.nest.stage_of[tensor.id]
    loops = {*stage.loops, *plan.nest.loops_around(stage)}
    trips = math.prod(loop.var.extent for loop in loops)
    own = math.prod(evaluate(x.extent, sizes) or 0 for x in tensor.domain(tensor.loop) if not x.is_broadcast)
    return {"buffer": plan.storage[tensor.id].buffer.size, "recomputation": trips / own if own else 1.0}
