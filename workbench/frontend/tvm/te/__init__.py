"""Tensor expressions, and the schedules of `te.create_schedule`."""
