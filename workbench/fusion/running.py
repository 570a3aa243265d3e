"""The part of `Fusion` that runs, checks and times it."""

from __future__ import annotations

from workbench.fusion.building import Building


class Running(Building):
    pass
