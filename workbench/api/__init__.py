"""The handles that users hold: `Fusion` and `Tensor`, with history and saving."""
