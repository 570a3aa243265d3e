"""Halide pipelines, in C++ or Python: one model of Halide under two front ends.

A front end follows the text and calls `library`, which adds the things of the `language` to the `model`.
Then `emitting` infers bounds and defines the tensors, and `scheduling` takes the directives.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench.frontend.halide import cpp, python
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    yield from cpp.programs(regions)
    yield from python.programs(regions)
