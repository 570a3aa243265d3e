"""Timing schedules side by side."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from workbench.backends.call import Call
from workbench.backends.cancel import raise_if_cancelled
from workbench.backends.checking import wrong_values
from workbench.backends.runners import Runner, make_runner, resolve_backend
from workbench.ir.diagnostics import Error, refusal
from workbench.ir.scalars import Symbol

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 200
_SECONDS_EACH = 0.3
COLUMNS = (
    "schedule",
    "shapes",
    "device",
    "median_ms",
    "spread_ms",
    "gb_per_s",
    "compile_ms",
    "runs",
    "correct",
    "problem",
)


@dataclass
class _Candidate:
    name: str
    call: Call
    runner: Runner | None = None
    compile_seconds: float = math.nan
    problem: str = ""
    seconds: list[float] = field(default_factory=list)


def time_calls(calls: Mapping[str, Call], backend: str) -> pd.DataFrame:
    """A row for each. One that is refused has its reason in `problem`, and no time."""
    if resolve_backend(backend) == "simulator":
        raise refusal(
            "never-timed", "The simulator's speed says nothing of a kernel's. Use backend=\"auto\"."
        )
    candidates = [_prepare(name, call, backend) for name, call in calls.items()]
    running = [(candidate, candidate.runner) for candidate in candidates if candidate.runner]
    deadline = time.perf_counter() + _SECONDS_EACH * len(running)
    # Taking turns spreads the machine's drift evenly over the candidates.
    for round_ in range(_MOST_ROUNDS):
        if round_ >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for candidate, runner in running:
            raise_if_cancelled()
            candidate.seconds.append(runner.seconds())
    return pd.DataFrame(map(_row, candidates), columns=COLUMNS)


def _prepare(name: str, call: Call, backend: str) -> _Candidate:
    candidate, start = _Candidate(name, call), time.perf_counter()
    try:
        runner = make_runner(call, backend)
        ready = time.perf_counter()
        runner.seconds()
        warm = time.perf_counter()
        runner.seconds()
        # A GPU compiles at its first launch, which so takes that much longer than its second.
        candidate.compile_seconds = ready - start + max(2 * warm - ready - time.perf_counter(), 0)
        problems = wrong_values(call, runner.run(), runner.device)
    except Error as error:
        if error.diagnostic.kind in ("cancelled", "no-gpu", "numba-cuda-missing"):
            raise
        candidate.problem = error.diagnostic.message
    else:
        candidate.runner, candidate.problem = runner, problems[0].message if problems else ""
    return candidate


def _row(candidate: _Candidate) -> tuple[Any, ...]:
    state, binding = candidate.call.state, candidate.call.binding
    inputs = [state[item] for item in state.inputs if not isinstance(item, Symbol)]
    shapes = ", ".join(str(list(binding.shape(tensor))) for tensor in inputs)
    # The least that must move: each input once and each output once.
    touched = {tensor.id: tensor for tensor in (*inputs, *(state[id_] for id_ in state.outputs))}
    moved = sum(
        math.prod(binding.stored_shape(tensor)) * tensor.dtype.itemsize for tensor in touched.values()
    )
    low, median, high = np.percentile(candidate.seconds or [math.nan], [25, 50, 75])
    return (
        candidate.name,
        shapes,
        candidate.runner.device if candidate.runner else "",
        median * 1e3,
        (high - low) * 1e3,
        moved / median / 1e9,
        candidate.compile_seconds * 1e3,
        len(candidate.seconds),
        not candidate.problem,
        candidate.problem,
    )
