"""The autoschedulers. They divide a fusion into kernels, and schedule each by ordinary steps with reasons.

`driver` is the way in, and `unschedule` recovers the bare definition. The `planner` then lets the `segmenter`
group tensors into iteration spaces, asks `patterns` which scheduler takes each `kernel`, runs its recipe from
`cuda` or `cpu`, and verifies the result by lowering it. `epilogues` and `passes` keep more in the kernel
of a normalisation, and `hoist_views` puts a plan into steps that nvFuser has.
"""
