"""TVM's tensor expressions, TVMScript and their schedules. They are parsed and followed, never executed."""

from workbench.frontend.tvm.reader import programs
from workbench.frontend.tvm.tir import buffers, primitives  # each of these adds its entries to the libraries
from workbench.frontend.tvm.topi import nn

__all__ = ["buffers", "nn", "primitives", "programs"]
