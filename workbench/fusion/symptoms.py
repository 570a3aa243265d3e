"""What `bisect` and `minimize` follow through a history: a kind of problem, or a function of the user's."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from typing import Any

from workbench.ir.diagnostics import Diagnostic, refusal
from workbench.ir.state import State

Symptom = str | Callable[[Any], object] | None

# `diagnostics()` finds these in the ID graphs.
GRAPH_KINDS = frozenset(
    {"ambiguous-promotion", "loop-self-mapping", "needless-promotion", "no-promotion", "self-mapping"}
)
# `check()` finds these while it lowers the schedule, before anything runs.
LOWERING_KINDS = frozenset(
    {"bad-factor", "name-taken", "shape-mismatch", "unknown-size"}
    | {"cannot-index", "cannot-order", "cannot-replay", "cannot-store-at", "no-consumer", "siblings-differ"}
    | {"inconsistent-parallelization", "missing-sync", "repeated-parallel-type", "store-race"}
    | {"illegal-vectorize", "launch-too-large", "too-deep", "too-much-shared-memory"}
)
# `check()` may have to run the kernel to find these.
RUNNING_KINDS = frozenset(
    {"broken-promise", "divergent-barrier", "misaligned", "out-of-bounds", "race", "uninitialised-read"}
    | {"bad-input", "too-large", "too-many-threads", "wrong-element", "wrong-value"}
)
KINDS = GRAPH_KINDS | LOWERING_KINDS | RUNNING_KINDS


def check_symptom(symptom: Symptom) -> None:
    """A misspelt kind is found at no step, which would read as "no step fails"."""
    if symptom is None or callable(symptom):
        return
    if not isinstance(symptom, str):
        message = f"A symptom is a kind of diagnostic or a function, not {symptom!r:.60}."
        raise refusal("bad-argument", message)
    if symptom not in KINDS:
        close = difflib.get_close_matches(symptom.lower(), KINDS, n=1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        message = f"No check gives the kind {symptom!r:.60}.{guess} The kinds are {', '.join(sorted(KINDS))}."
        raise refusal("unknown-kind", message)


def signature(state: State, problem: Diagnostic) -> tuple[object, ...]:
    """What makes two problems the same fault: their kind, and the ops and parallel types that they blame.

    A missing TIDx sync between a slice and a pad gives ("missing-sync", ["slice", "pad"], {TIDx}).
    """
    tensors = [state[id_] for id_ in problem.tensors if id_ in state]
    ops = [tensor.op.name if tensor.op else "input" for tensor in tensors]
    return problem.kind, ops, {state.axes[axis].parallel for axis in problem.axes if axis in state.axes}
