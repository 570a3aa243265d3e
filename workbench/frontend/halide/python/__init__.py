"""Halide in Python: scripts and generators."""

from workbench.frontend.halide.python.locating import programs

__all__ = ["programs"]
