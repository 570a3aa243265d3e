"""The part of `Fusion` that reports on its ID graphs and loops."""

from __future__ import annotations

from workbench.fusion.building import Building


class Inspecting(Building):
    pass
