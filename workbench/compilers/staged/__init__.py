"""The real Halide and the real TVM.

`replay` has `worker` run the statements that `export.staged` writes from a state, `ask` holds what comes back
against our own loop nest and the reference, and `autoschedulers` reads Halide's own schedules back in.
"""
