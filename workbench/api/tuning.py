"""The part of `Fusion` that searches for a faster schedule."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

from workbench.api.automatic import Automatic
from workbench.api.stopping import warn_if_stopped
from workbench.diagnostics import Kind, refusal

if TYPE_CHECKING:
    import pandas as pd

    from workbench.api.fusion import Fusion


class Tuning(Automatic):
    def tune(
        self, *inputs: Any, seconds: float = 10, backend: str = "auto", progress: bool = True
    ) -> pd.DataFrame:
        """Search around the automatic schedule for about `seconds`, and move to the best, on a new branch.

        The result has a row for each trial, the chosen one first. An interrupt keeps the trials so far.
        """
        from workbench.api.tune_run import tune
        from workbench.measure.timings import timed_backend

        if not isinstance(seconds, Real) or not 0 <= seconds < math.inf:
            raise refusal(Kind.BAD_ARGUMENT, f"seconds must be a number from 0 up, not {seconds!r:.60}.")
        if (backend := timed_backend(backend)) == "reference":
            raise refusal(Kind.BAD_ARGUMENT, 'The reference runs no schedule. Tune with backend="auto".')
        warn_if_stopped(self)
        fusion = cast("Fusion", self)
        return tune(fusion, list(inputs or fusion.example_inputs()), seconds, backend, progress)
