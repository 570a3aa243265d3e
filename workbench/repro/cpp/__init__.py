"""nvFuser's C++ tests, read by interpreting their syntax trees."""

from workbench.repro.cpp.locating import programs

__all__ = ["programs"]
