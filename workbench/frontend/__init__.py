"""Reproducers as steps. A text is parsed, never executed."""

from workbench.frontend.reading import read

__all__ = ["read"]
