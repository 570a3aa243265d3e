"""Kernel IR as numba.cuda source, and running that on a GPU or in the simulator.

After the `passes` and `pairs`, `source` writes the statements, `printer` the expressions, `naming` the names
in them, and `prelude` the helpers that they call. `compiled` and `simulator` take the text from there, and
reach numba-cuda only through `toolkit`.
"""
