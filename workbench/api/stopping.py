"""What is said of a paste that stopped, or that skips lines, so that it is never taken for the program."""

from __future__ import annotations

import inspect
import textwrap
import warnings
from dataclasses import asdict

from workbench.diagnostics import Diagnostic, Kind, refusal
from workbench.ir.history import History


class PasteStoppedWarning(UserWarning):
    """Warns that a paste stopped early, so the result covers only the lines before that point."""


def paste_limits() -> dict[str, int]:
    """Return the limits on the size and complexity of a pasted text, by name.

    >>> wb.paste_limits()["loop_trips"]
    10000
    """
    from workbench.frontend.limits import LIMITS

    return asdict(LIMITS)


def stop_problem(history: History) -> Diagnostic | None:
    """The stop, as a problem for a report or a table. None if the text was read to its end."""
    if history.source is None or (stop := history.source.stopped) is None:
        return None
    way_past = "" if history.source.is_printed else f", or paste with skip=[{stop.line}]"
    message = (
        f"The paste stopped at line {stop.line}, so this is only the part of the program before that line. "
        f"Change or remove the line, and paste again{way_past}. The reason: {stop.message}"
    )
    return Diagnostic(Kind.PASTE_STOPPED, message, stop.tensors, stop.axes, stop.line)


def skip_note(history: History) -> str:
    """A sentence on the statements that the user chose to skip, or "" if there are none."""
    return history.source.skip_note if history.source else ""


def warn_if_stopped(history: History) -> None:
    """Warn at the user's own line, and at every call: `warnings.warn` is silent when a cell is run again."""
    if problem := stop_problem(history):
        frames = inspect.stack(context=0)
        outside = (at for at in frames if not at.frame.f_globals.get("__name__", "").startswith("workbench."))
        caller = next(outside, frames[-1])
        warnings.warn_explicit(problem.message, PasteStoppedWarning, caller.filename, caller.lineno)


def mark_if_stopped(history: History, code: str, marker: str) -> str:
    """Exported code, under a comment that says what the paste left out. `marker` starts a comment line."""
    stop = stop_problem(history)
    if not (message := f"{stop.message if stop else ''} {skip_note(history)}".strip()):
        return code
    # The message may quote a pasted line. None of it may end the comment, or continue it with a backslash.
    text = "".join(char if char.isprintable() and char != "\\" else " " for char in message)
    return "".join(f"{marker} {line}\n" for line in textwrap.wrap(f"INCOMPLETE: {text}", 100)) + code


def require_outputs(history: History, verb: str) -> None:
    """Refuse a fusion that has no output, and say so if that is because the paste stopped."""
    if not history.state.outputs:
        stop = history.source and history.source.stopped
        cause = (
            f"The paste stopped before it reached an output. {stop}" if stop else "Mark one with f.output."
        )
        raise refusal(Kind.NO_OUTPUTS, f"This fusion has no output, so there is nothing to {verb}. {cause}")
