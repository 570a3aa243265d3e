"""TVMScript: `following` notes a function's stores, `stages` makes tensors, and `nests` a schedule."""
