"""Timing schedules: side by side, over a grid of parameters, or in a search; and charts of the results."""
