"""Python `FusionDefinition` scripts, of any generation. They are parsed and followed, never executed."""

from workbench.frontend.nvfuser.python.running import programs

__all__ = ["programs"]
