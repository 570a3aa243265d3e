"""Parting a fusion into kernels."""
