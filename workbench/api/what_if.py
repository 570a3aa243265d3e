"""What each inline position of a tensor would cost, read from the plan that lowering would follow."""

from __future__ import annotations

import math

import pandas as pd

from workbench.analysis.segments import segment_numbers
from workbench.analysis.sizes import example_sizes
from workbench.arith.evaluate import evaluate
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding
from workbench.lower.plan.plan import make_plans
from workbench.schedule.policies.inline import InlineAt, require_policy
from workbench.schedule.primitives.inline_position import Uninline

_COLUMNS = {
    "legal": "bool",
    "becomes": "Int64",  # trailing broadcasts are never shared
    "buffer": "Int64",
    "recomputation": "Float64",
    "current": "bool",
    "why_not": "string",
}


def what_if(state: State, tensor: Tensor, policy: str) -> pd.DataFrame:
    require_policy(policy)
    if tensor.is_input or tensor not in state.live:
        reason = "it is an input. Ask about its cache_after()" if tensor.is_input else "no output needs it"
        raise refusal(
            Kind.NOT_COMPUTED, f"{tensor.name} has no loops to share: {reason}.", tensors=[tensor.id]
        )
    rows = [
        {"current": position == tensor.inline_position, **_row(state, tensor, position, policy)}
        for position in range(len(tensor.loop) + 1)
    ]
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS).rename_axis("position")


def _row(state: State, tensor: Tensor, position: int, policy: str) -> dict[str, object]:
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
        return row | {"why_not": f"It may be inlined there, but not lowered. {error.diagnostic.message}"}


def _costs(state: State, tensor: Tensor) -> dict[str, object]:
    sizes = example_sizes(state)
    plans = make_plans(state, Binding.of(state, sizes))
    plan = plans[segment_numbers(state)[tensor.id]]
    stage = plan.nest.stage_of[tensor.id]
    loops = {*stage.loops, *plan.nest.loops_around(stage)}
    trips = math.prod(loop.var.extent for loop in loops)
    own = math.prod(evaluate(x.extent, sizes) or 0 for x in tensor.domain(tensor.loop) if not x.is_broadcast)
    return {"buffer": plan.storage[tensor.id].buffer.size, "recomputation": trips / own if own else 1.0}
