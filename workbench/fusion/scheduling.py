"""The part of `Fusion` whose steps span several tensors."""

from __future__ import annotations

from workbench.fusion.building import Building


class Scheduling(Building):
    pass
