"""Scalar expressions, and arithmetic on them: simplifying, bounding, proving, evaluating and printing."""
