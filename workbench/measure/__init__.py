"""Timings, as pandas tables."""
