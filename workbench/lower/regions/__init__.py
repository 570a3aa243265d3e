"""Bounds inference: the region that a stage computes when it is attached inside a consumer's loops."""
