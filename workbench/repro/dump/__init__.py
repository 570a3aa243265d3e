"""nvFuser's printed IR, with or without its transforms."""

from workbench.repro.dump.locating import programs

__all__ = ["programs"]
