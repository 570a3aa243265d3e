"""TVMScript. `following` notes a function's stores, `stages` makes tensors of them, and `nests` their schedule."""
