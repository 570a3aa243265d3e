"""The part of `Fusion` that draws it."""

from __future__ import annotations

from workbench.fusion.building import Building


class Showing(Building):
    pass
