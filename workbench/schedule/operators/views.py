"""Ops whose logical domain is a transform of their root."""
