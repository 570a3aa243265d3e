"""The steps that define a fusion and schedule it."""
