"""The failures that a pasted text reports, wherever in it they stand."""

from workbench.frontend.nvfuser.failure.errors import error_lines, without_errors
from workbench.frontend.nvfuser.failure.locate import note_failures

__all__ = ["error_lines", "note_failures", "without_errors"]
