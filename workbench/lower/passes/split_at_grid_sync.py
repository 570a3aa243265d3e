"""Split a nest into kernels at each grid sync, and move the buffers that cross one to global memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from workbench.arith.expr import ZERO, call, conjuncts, substitute
from workbench.arith.prover import simplified_if_static
from workbench.lower import kernel_ir as kir
from workbench.lower.passes.relocate import buffers_to_spill, in_global, move_to_global
from workbench.lower.passes.simplify_control_flow import simplify_control_flow
from workbench.lower.queries import buffers_in

MOST_LOCAL_BYTES = 256 * 1024  # on any back end; the CUDA one keeps less than this on the stack


def split_at_grid_sync(body: kir.Body, launch: kir.Launch) -> tuple[kir.Program, list[str]]:
    """End a kernel at each grid sync. A loop around a sync becomes a loop on the host.

    A local or shared buffer that two launches use, or that is too large, moves to global memory. It returns a
    program with those buffers, whose kernels have no names yet, and notes for the user.

    >>> program, _ = split_at_grid_sync(parse_nest('''
    ... tx in range(32)
    ... t = local float32[1]
    ... t[0] = x[tx]
    ... sync grid
    ... y[tx] = t[0]'''), kir.Launch(block=(32, 1, 1)))
    >>> for kernel in program.kernels:
    ...     print_nest(kernel.body)
    t[tx] = x[tx]
    y[tx] = t[tx]
    """
    depths: dict[kir.Buffer, int] = {}  # of each buffer allocated around a sync: the host loops outside it
    program = kir.Program(tuple(_pieces(kir.Kernel("", launch, body), depths)), ())
    users = defaultdict[kir.Buffer, list[int]](list)  # the same number, for each kernel that uses the buffer
    for kernel in program.kernels:
        for buffer in buffers_in(kernel.body):
            users[buffer].append(len(kernel.counters))
    crossing = [buffer for buffer, depth in depths.items() if users.get(buffer, [depth]) != [depth]]
    too_large = list(buffers_to_spill(MOST_LOCAL_BYTES, (b for b in users if b not in crossing)))
    moved = {buffer: in_global(buffer, launch) for buffer in (*crossing, *too_large)}

    def finish(kernel: kir.Kernel) -> kir.Kernel | None:
        own = (kir.Allocate(buffer) for buffer in buffers_in(kernel.body) if buffer in depths)
        kernel = move_to_global(replace(kernel, body=(*own, *kernel.body)), moved)
        kernel = replace(kernel, body=simplify_control_flow(kernel.body))
        return None if all(isinstance(s, kir.Allocate) for s in kernel.body) else _without_idle_blocks(kernel)

    notes = [
        f"{buffer.label} needs {buffer.nbytes:,} bytes in each thread, which is too much for local memory, "
        "so it is kept in global memory. Inline it to make it smaller."
        for buffer in too_large
    ]
    return replace(program.map_kernels(finish), buffers=tuple(moved.values())), notes


def _pieces(kernel: kir.Kernel, depths: dict[kir.Buffer, int]) -> Iterator[kir.Kernel | kir.Repeat]:
    """The stretches between syncs. The allocations around a sync are taken out, and noted in `depths`."""
    if not kir.find_statements(kir.GridSync, kernel.body):
        yield kernel
        return
    run: list[kir.Statement] = []
    for statement in (*kernel.body, kir.GridSync()):
        if isinstance(statement, kir.Allocate):
            depths[statement.buffer] = len(kernel.counters)
        elif not kir.find_statements(kir.GridSync, [statement]):
            run.append(statement)
        else:
            yield from [replace(kernel, body=tuple(run))] if run else []
            run = []
            if isinstance(statement, kir.For):
                inner = replace(kernel, body=statement.body, counters=(*kernel.counters, statement.var))
                yield kir.Repeat(statement.var, tuple(_pieces(inner, depths)))


def _without_idle_blocks(kernel: kir.Kernel) -> kir.Kernel:
    """Launch one block along a dimension in which only the first has work."""
    *allocations, last = kernel.body
    is_alone = all(isinstance(statement, kir.Allocate) for statement in allocations)
    if not (isinstance(last, kir.If) and not last.otherwise and is_alone):
        return kernel
    indices = kernel.launch.block_vars
    idle = {var: ZERO for var in indices if call("eq", var, 0) in conjuncts(last.condition)}
    x, y, z = (1 if var in idle else var.extent for var in indices)
    body = kir.map_expressions(kernel.body, lambda expr: simplified_if_static(substitute(expr, idle)))
    return replace(kernel, launch=replace(kernel.launch, grid=(x, y, z)), body=simplify_control_flow(body))
