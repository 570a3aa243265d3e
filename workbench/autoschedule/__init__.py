"""The autoschedulers. They divide a fusion into kernels, and schedule each by ordinary steps with reasons.

`driver` is the way in, and `unschedule` recovers the bare definition. The `planner` then lets the `segmenter`
group tensors into iteration spaces, asks `patterns` which scheduler takes each `kernel`, runs its recipe from
`cuda` or `cpu`, and verifies the result by lowering it.
"""
