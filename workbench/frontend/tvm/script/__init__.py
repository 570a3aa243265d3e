"""TVMScript: `body` notes the stores of a function, `stages` makes them tensors, and `nests` a schedule."""
