"""Lowering: from a scheduled state to kernel IR, at the sizes of one call.

`plan/` decides the loops, indices, predicates and buffers, with `regions/` for stages that `compute_at`
attached. `emit/` writes the plan as a loop nest and proves each read. `passes/` turns that nest into
kernels. `pipeline.py` runs them in order.
"""
