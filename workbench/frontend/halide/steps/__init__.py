"""From a pipeline to steps.

`stages` finds the stages that the outputs need. `bounds` infers the box of each, with the sizes that
`defaults` takes where the text gives none. `tensors` defines the stages, and `schedule` takes the directives.
"""
