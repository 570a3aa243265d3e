"""Pictures of a state.

`scene/` decides what a picture says, as plain data. `card_layout` and `layout` decide where it goes, and
`svg/` and `dot` write it out. `thread_map` and `origins` relate a kernel to the tensors in the picture.
"""
