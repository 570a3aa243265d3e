"""Times schedules side by side, checks their values, and makes a row of a table for each."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from workbench.backends.reference.compare import Expected
from workbench.backends.reference.sampling import expected_outputs
from workbench.backends.runners import Runner, make_runner, resolve_backend
from workbench.backends.runtime.call import Call, lower_call
from workbench.diagnostics import Error, Kind, refusal
from workbench.lower.queries import shared_bytes
from workbench.measure.noise import take_turns, verdicts
from workbench.measure.roofline import bytes_moved, copy_gb_per_s, flops

SECONDS_EACH = 0.3
COLUMNS: Mapping[str, Any] = {
    "schedule": str,
    "shapes": str,
    "device": str,
    "median_ms": float,
    "spread_ms": float,
    "vs_best": float,
    "verdict": str,
    "gb_per_s": float,
    "copy_share": float,
    "gflop_per_s": float,
    "compile_ms": float,
    "registers": float,
    "shared_bytes": float,
    "runs": int,
    "correct": bool,
    "checked": float,
    "problem": str,
}
_BLANKS = {str: "", float: math.nan, int: 0, bool: False}
# These say something of the machine or of the user, so no other schedule would fare better.
_FATAL = (Kind.CANCELLED, Kind.NO_GPU, Kind.NUMBA_CUDA_MISSING, Kind.BAD_SETTING)

Row = dict[str, Any]


def timed_backend(backend: str) -> str:
    if (resolved := resolve_backend(backend)) == "simulator":
        message = (
            "The simulator's speed does not reflect a kernel's speed, so it is not timed. "
            'Use backend="auto".'
        )
        raise refusal(Kind.NEVER_TIMED, message)
    return resolved


def reason(error: BaseException) -> str:
    """What a row says of a failure. One that would end every row is raised again."""
    if not isinstance(error, Error):
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    if error.diagnostic.kind in _FATAL:
        raise error
    return error.diagnostic.message


@dataclass
class Candidate:
    """A schedule that is being timed, and what is known of it so far. It has a runner until it fails."""

    name: str
    call: Call | None = None
    runner: Runner | None = None
    facts: Row = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    problem: str = ""
    in_compiler: Callable[[Call], Runner] | None = None  # for a schedule that Halide or TVM is to compile

    @contextmanager
    def noting_failure(self, preface: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problem = preface + reason(error)

    def prepare(self, backend: str, expected: Expected | None = None, registers: bool = False) -> None:
        """Compile it, run it once and check its values."""
        if (call := self.call) is None:
            return
        self.facts["shapes"] = ", ".join(str(list(array.shape)) for array in call.arrays.values())
        with self.noting_failure():
            # The reference ignores the schedule, and comparing it with itself would check nothing.
            is_reference = backend == "reference" and not self.in_compiler
            if (guarded := call.testing_promises()) is not call and not self.in_compiler and not is_reference:
                make_runner(guarded, backend).run()
            runner = self.in_compiler(call) if self.in_compiler else make_runner(call, backend)
            outputs = runner.run()
            self.facts |= {"device": runner.device, "compile_ms": runner.compile_seconds() * 1e3}
            if backend != "reference" and not self.in_compiler:
                self.facts |= _resources(call, registers or backend == "cuda")
            self.runner = runner
            with self.noting_failure("The values could not be checked. "):
                if is_reference:
                    outputs = (runner := make_runner(guarded, "cpu")).run()
                expected = expected or expected_outputs(call)
                problems = expected.problems(call, outputs, runner.device)
                self.facts["checked"] = expected.compared_share
                if problem := problems[0].message if problems else runner.doubt:
                    self.problem = f"{problem} {self.problem}".rstrip()

    def time_once(self) -> float:
        """A failure here, such as a lack of memory, ends its own timing alone."""
        if self.runner:
            with self.noting_failure():
                return self.runner.seconds()
            self.runner = None
        return math.inf

    def row(self) -> Row:
        row = {"schedule": self.name, **self.facts, "correct": not self.problem, "problem": self.problem}
        if self.call and self.seconds:
            low, median, high = np.percentile(self.seconds, [25, 50, 75]).tolist()
            row |= {"median_ms": median * 1e3, "spread_ms": (high - low) * 1e3, "runs": len(self.seconds)}
            if median:
                row["gb_per_s"] = bytes_moved(self.call) / median / 1e9
                row["gflop_per_s"] = flops(self.call) / median / 1e9
        return row


def _resources(call: Call, assemble: bool) -> Row:
    """The shared memory, and the registers if `assemble`, of the kernel that needs the most."""
    lowered = lower_call(call)[1]
    found = {"shared_bytes": max(map(shared_bytes, lowered.program.kernels), default=0)}
    if assemble:
        from workbench.backends.cuda.compiled import cuda_module

        found["registers"] = max((used["registers"] for used in cuda_module(lowered).resources), default=0)
    return found


def race(
    candidates: Iterable[Candidate], seconds_each: float, now: Callable[[], float] = time.perf_counter
) -> None:
    """Time them in turns, and judge those whose values are correct against the best of them."""
    running = [candidate for candidate in candidates if candidate.runner]
    samples = take_turns([candidate.time_once for candidate in running], seconds_each, now)
    for candidate, seconds in zip(running, samples, strict=True):
        candidate.seconds = seconds if candidate.runner else []
    right = [candidate for candidate in running if not candidate.problem]
    if len(right) > 1:
        best = min(np.median(candidate.seconds) for candidate in right)
        for candidate, verdict in zip(right, verdicts([c.seconds for c in right]), strict=True):
            ratio = np.median(candidate.seconds) / best if best else math.nan
            candidate.facts |= {"vs_best": ratio, "verdict": verdict}


def rows(candidates: Sequence[Candidate], backend: str) -> list[Row]:
    """Their rows, each with its share of the bandwidth of a copy of as many bytes.

    The copy is timed now, not among the candidates, whose inputs it would push out of the cache.
    """
    filled, copy_rate = [candidate.row() for candidate in candidates], cache(copy_gb_per_s)
    for candidate, row in zip(candidates, filled, strict=True):
        if candidate.call and "gb_per_s" in row:
            with Candidate("copy").noting_failure():
                row["copy_share"] = row["gb_per_s"] / copy_rate(bytes_moved(candidate.call), backend)
    return filled


def as_table(filled: Sequence[Row]) -> pd.DataFrame:
    """Each column has the same type in every table, whatever its rows lack."""
    cells = {name: [row.get(name, _BLANKS[kind]) for row in filled] for name, kind in COLUMNS.items()}
    return pd.DataFrame({name: pd.Series(cells[name], dtype=kind) for name, kind in COLUMNS.items()})


def time_candidates(candidates: Sequence[Candidate], backend: str, registers: bool = False) -> list[Row]:
    """Compile and check each, time them in turns, and return their rows."""
    for candidate in candidates:
        candidate.prepare(backend, registers=registers)
    race(candidates, SECONDS_EACH)
    return rows(candidates, backend)
