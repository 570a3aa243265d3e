"""The chain of classes that `Interpreter` and `Dialect` replace."""
