"""TVM's tensor expressions, TVMScript and their schedules. They are parsed and followed, never executed."""

from workbench.frontend.tvm.running import programs

__all__ = ["programs"]
