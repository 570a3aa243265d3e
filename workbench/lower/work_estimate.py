"""How much a program has to do, known before it runs."""

from __future__ import annotations

import math

from workbench.lower.kernel_ir import Allocate, Body, For, If, Program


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


def work(body: Body) -> int:
    """About how many statements run: a measure of time, good to a factor of some tens."""
    total = 0
    for statement in body:
        if isinstance(statement, For):
            total += statement.var.extent * max(work(statement.body), 1)
        elif isinstance(statement, If):
            total += max(work(statement.body), work(statement.otherwise))
        else:
            total += not isinstance(statement, Allocate)
    return total
