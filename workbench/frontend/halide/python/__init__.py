"""Halide in Python: scripts and generators."""
