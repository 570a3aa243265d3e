"""Smaller versions of a history: with smaller sizes, or with fewer ops and steps."""
