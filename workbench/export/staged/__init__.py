"""A fusion as a program for Halide or TVM, whose programs are stages with loops of their own.

`pipeline` gives each tensor as a stage, `loops` gives each stage's schedule as plain directives, and `halide`
and `tvm` write those as Python. `origins` knows which step is behind each line, or behind a refusal.
"""

from workbench.export.staged.halide import HalideWriter
from workbench.export.staged.tvm import TvmWriter
from workbench.export.staged.writer import Writer

__all__ = ["WRITERS", "HalideWriter"]

WRITERS: dict[str, type[Writer]] = {"halide": HalideWriter, "tvm": TvmWriter}
