"""Reproducers as steps. A text is parsed, never executed."""

from workbench.frontend.reading import read, transcribe

__all__ = ["read", "transcribe"]
