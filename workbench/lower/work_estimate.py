"""How much a program has to do, known before it runs."""

from __future__ import annotations

import math

from workbench.lower.kernel_ir import Body, For, If, Program


def most_statements(program: Program, for_each_thread: int = 0) -> int:
    """At most how many statements all threads run, with so many more for starting each."""
    return sum(
        kernel.launch.blocks
        * kernel.launch.threads
        * math.prod(var.extent for var in kernel.counters)
        * (_count(kernel.body) + for_each_thread)
        for kernel in program.kernels
    )


def _count(body: Body) -> int:
    nested = ((s.var.extent if isinstance(s, For) else 1, s.body) for s in body if isinstance(s, For | If))
    return len(body) + sum(trips * _count(inner) for trips, inner in nested)
