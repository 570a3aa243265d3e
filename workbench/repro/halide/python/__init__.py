"""Halide in Python: scripts and generators."""

from workbench.repro.halide.python.locating import programs

__all__ = ["programs"]
