"""Reproducers as steps. A text is parsed, never executed."""

from workbench.repro.reading import read

__all__ = ["read"]
