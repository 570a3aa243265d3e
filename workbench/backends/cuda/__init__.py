"""Kernel IR as numba.cuda source, and running that on a GPU or in the simulator."""
