"""What is said of a paste that stopped, so that the part that was read is never taken for the program."""

from __future__ import annotations

import inspect
import warnings

from workbench.api.core import FusionCore
from workbench.diagnostics import Diagnostic, Kind

PASTE_STOPPED = Kind.PASTE_STOPPED


class PasteStoppedWarning(UserWarning):
    """A result is that of the lines before the one at which a paste stopped."""


def stop_problem(fusion: FusionCore) -> Diagnostic | None:
    """The stop, as a problem for a report or a table. None if the text was read to its end."""
    if (stop := fusion.stopped) is None:
        return None
    message = (
        f"The paste stopped at line {stop.line}, so this is only the part of the program before that line. "
        f"Change or remove the line, and paste again. The reason: {stop.message}"
    )
    return Diagnostic(PASTE_STOPPED, message, stop.tensors, stop.axes, stop.line)


def warn_if_stopped(fusion: FusionCore) -> None:
    """Warn at the user's own line, and at every call: `warnings.warn` is silent when a cell is run again."""
    if problem := stop_problem(fusion):
        frames = inspect.stack(context=0)
        outside = (at for at in frames if not at.frame.f_globals.get("__name__", "").startswith("workbench."))
        caller = next(outside, frames[-1])
        warnings.warn_explicit(problem.message, PasteStoppedWarning, caller.filename, caller.lineno)
