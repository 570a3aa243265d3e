"""Narrowing a fault down: to the step that brings it in, to fewer ops and steps, or to smaller sizes.

`bisect` finds a symptom in a history. `shrink` chooses smaller sizes, and `resize` replays a history at them.
`minimize` uses all three.
"""
