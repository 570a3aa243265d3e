"""Fetching the next block's input while this block is busy with its own."""

from __future__ import annotations

from workbench.backends.cpu.facts import accesses, buffers_in, buffers_written, stride
from workbench.ir.scalars import ZERO, substitute
from workbench.ir.simplify import bounds
from workbench.ir.tensors import Memory
from workbench.lower.kernel import BLOCK_TYPES, Body, Buffer, Cell, Launch

_NEAREST, _FARTHEST = 1 << 11, 1 << 16  # in bytes: nearer comes too late, and farther is evicted again


def prefetch_distances(body: Body, launch: Launch) -> dict[Cell, int]:
    """The loads that should ask for the cell so many bytes further on.

    They are the last of a block's passes over its own stretch of an input, when that pass writes no output.
    A pass that does keeps the memory busy as it is, and so does the first.
    """
    blocks = [launch.var(axis) for axis in BLOCK_TYPES]
    chosen: dict[Buffer, tuple[Cell, int]] = {}
    met: set[Buffer] = set()
    for statement in body:
        earlier, met = met, met | buffers_in((statement,)).keys()
        if any(buffer.memory is Memory.GLOBAL for buffer in buffers_written((statement,))):
            continue
        for cell, _ in accesses((statement,)):
            step = (stride(cell.index, blocks[0]) or 0) if cell.buffer in earlier else 0
            if cell.buffer.memory is Memory.GLOBAL and _NEAREST <= step * cell.dtype.itemsize <= _FARTHEST:
                low, high = bounds(substitute(cell.index, dict.fromkeys(blocks, ZERO)))
                if high - low < 2 * step:
                    chosen[cell.buffer] = cell, step * cell.dtype.itemsize
    return dict(chosen.values())
