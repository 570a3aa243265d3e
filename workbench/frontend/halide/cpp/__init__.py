"""Halide in C++: programs, generators and fragments."""

from workbench.frontend.halide.cpp.locating import programs

__all__ = ["programs"]
