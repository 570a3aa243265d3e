"""What `bisect` and `minimize` follow through a history: a kind of problem, or a function of the user's."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from typing import Any

from workbench.diagnostics import Diagnostic, Kind, refusal
from workbench.ir.state import State

Symptom = str | Callable[[Any], object] | None

# `diagnostics()` finds these in the ID graphs.
GRAPH_KINDS = frozenset(
    {
        Kind.AMBIGUOUS_PROMOTION,
        Kind.LOOP_SELF_MAPPING,
        Kind.NEEDLESS_PROMOTION,
        Kind.NO_PROMOTION,
        Kind.SELF_MAPPING,
    }
)
# `check()` finds these while it lowers the schedule, before anything runs.
LOWERING_KINDS = frozenset(
    {Kind.BAD_FACTOR, Kind.NAME_TAKEN, Kind.SHAPE_MISMATCH, Kind.UNKNOWN_SIZE}
    | {
        Kind.CANNOT_INDEX,
        Kind.CANNOT_ORDER,
        Kind.CANNOT_REPLAY,
        Kind.CANNOT_STORE_AT,
        Kind.NO_CONSUMER,
        Kind.SIBLINGS_DIFFER,
    }
    | {Kind.INCONSISTENT_PARALLELIZATION, Kind.MISSING_SYNC, Kind.REPEATED_PARALLEL_TYPE, Kind.STORE_RACE}
    | {Kind.ILLEGAL_VECTORIZE, Kind.LAUNCH_TOO_LARGE, Kind.TOO_DEEP, Kind.TOO_MUCH_SHARED_MEMORY}
)
# `check()` may have to run the kernel to find these.
RUNNING_KINDS = frozenset(
    {
        Kind.BROKEN_PROMISE,
        Kind.DIVERGENT_BARRIER,
        Kind.MISALIGNED,
        Kind.OUT_OF_BOUNDS,
        Kind.RACE,
        Kind.UNINITIALISED_READ,
    }
    | {Kind.BAD_INPUT, Kind.TOO_LARGE, Kind.TOO_MANY_THREADS, Kind.WRONG_ELEMENT, Kind.WRONG_VALUE}
)
KINDS = GRAPH_KINDS | LOWERING_KINDS | RUNNING_KINDS


def check_symptom(symptom: Symptom) -> None:
    """A misspelt kind is found at no step, which would read as "no step fails"."""
    if symptom is None or callable(symptom):
        return
    if not isinstance(symptom, str):
        message = f"A symptom is a kind of diagnostic or a function, not {symptom!r:.60}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if symptom not in KINDS:
        close = difflib.get_close_matches(symptom.lower(), KINDS, n=1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        message = f"No check gives the kind {symptom!r:.60}.{guess} The kinds are {', '.join(sorted(KINDS))}."
        raise refusal(Kind.UNKNOWN_KIND, message)


def signature(state: State, problem: Diagnostic) -> tuple[object, ...]:
    """What makes two problems the same fault: their kind, and the ops and parallel types that they blame.

    A missing TIDx sync between a slice and a pad gives ("missing-sync", ["slice", "pad"], {TIDx}).
    """
    tensors = [state[id_] for id_ in problem.tensors if id_ in state]
    ops = [tensor.op.name if tensor.op else "input" for tensor in tensors]
    return problem.kind, ops, {state.axes[axis].parallel for axis in problem.axes if axis in state.axes}
