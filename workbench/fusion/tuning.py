from workbench.fusion.automatic import Automatic


class Tuning(Automatic):
    """The part of `Fusion` that searches for a faster schedule."""
