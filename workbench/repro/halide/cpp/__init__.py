"""Halide in C++: programs, generators and fragments."""

from workbench.repro.halide.cpp.locating import programs

__all__ = ["programs"]
