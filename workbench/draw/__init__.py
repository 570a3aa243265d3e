"""Pictures of a state.

`scene/` decides what a picture says, as plain data. `layout` decides where it goes, and `svg/` and `dot`
write it out. `thread_map` works out which thread of a kernel touches which element of a tensor.
"""
