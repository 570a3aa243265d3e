from workbench.fusion.building import Building


class Automatic(Building):
    """The part of `Fusion` that schedules it automatically."""
