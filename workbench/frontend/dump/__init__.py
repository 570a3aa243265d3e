"""nvFuser's printed IR, with or without its transforms."""

from workbench.frontend.dump.locating import programs

__all__ = ["programs"]
