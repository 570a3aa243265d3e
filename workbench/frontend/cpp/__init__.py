"""nvFuser's C++ tests, read by interpreting their syntax trees."""

from workbench.frontend.cpp.locating import programs

__all__ = ["programs"]
