"""The autoschedulers: they part a fusion into kernels, and give each ordinary steps with reasons."""
