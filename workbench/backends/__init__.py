"""From kernel IR to numba.cuda and the CPU; the checker; the NumPy reference."""
