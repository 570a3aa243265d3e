"""Pictures of a state.

A `Look` says what is wanted, and `scene/` decides what the picture says, as plain data. `layout` and
`routing` decide where it goes, `svg/` and `dot` write it out, and `figure` chooses the detail that fits.
`thread_map` works out which thread of a kernel touches which element of a tensor.
"""
