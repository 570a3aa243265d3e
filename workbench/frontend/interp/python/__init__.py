"""Follows Python's syntax without executing it.

An `Interpreter` holds the state of one reading, and has a `Dialect`, which says what the names and the values
of a library mean. `parsing` and `nesting` find the statements, and `damage` the lines that cannot be read.
"""
