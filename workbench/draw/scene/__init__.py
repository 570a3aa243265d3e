"""What a picture says. `model` has the data, and `build` fills it in from a state."""
