"""Python `FusionDefinition` scripts, of any generation. They are parsed and followed, never executed."""

from workbench.frontend.definition.running import programs, transcribe

__all__ = ["programs", "transcribe"]
