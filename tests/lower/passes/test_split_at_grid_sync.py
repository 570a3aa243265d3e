"""Splitting a nest into kernels, from text to text."""

import textwrap

from support.nests import parse_kernel
from workbench.lower.kernel_ir import Repeat
from workbench.lower.passes.split_at_grid_sync import split_at_grid_sync
from workbench.lower.printer import format_body


def format_launches(items):
    for item in items:
        if isinstance(item, Repeat):
            yield f"repeat {item.var.name} in range({item.var.extent}):"
            yield from (textwrap.indent(text, "  ") for text in format_launches(item.body))
        else:
            yield f"kernel of {item.launch.blocks} blocks:"
            yield textwrap.indent(format_body(item.body), "  ")


def split(before, after):
    """The names of the buffers that moved to global memory, and the notes."""
    kernel = parse_kernel(before)
    program, notes = split_at_grid_sync(kernel.body, kernel.launch)
    assert "\n".join(format_launches(program.body)) == textwrap.dedent(after).strip()
    return [buffer.name for buffer in program.buffers], notes


def test_only_a_buffer_that_crosses_the_sync_moves_to_global_memory():
    before = """
        bx in range(2)
        a = local float32[1]
        b = local float32[1]
        a[0] = x[bx]
        b[0] = a[0]
        sync grid
        y[bx] = b[0]
    """
    after = """
        kernel of 2 blocks:
          a = local float32[1]
          a[0] = x[bx]
          b[bx] = a[0]
        kernel of 2 blocks:
          y[bx] = b[bx]
    """
    assert split(before, after) == (["b"], [])


def test_a_loop_around_a_sync_runs_on_the_host_and_its_accumulator_outlives_each_launch():
    before = """
        bx in range(2)
        total = local float32[1]
        for i in range(3):
          t[bx] = x[i * 2 + bx]
          sync grid
          total[0] = total[0] + t[1 - bx]
    """
    after = """
        repeat i in range(3):
          kernel of 2 blocks:
            t[bx] = x[i * 2 + bx]
          kernel of 2 blocks:
            total[bx] = total[bx] + t[1 - bx]
    """
    assert split(before, after) == (["total"], [])


def test_blocks_with_no_work_are_not_launched():
    before = """
        bx in range(4)
        t[bx] = x[bx]
        sync grid
        if bx == 0:
          y[bx] = t[3]
    """
    after = """
        kernel of 4 blocks:
          t[bx] = x[bx]
        kernel of 1 blocks:
          y[0] = t[3]
    """
    assert split(before, after) == ([], [])


def test_a_local_buffer_that_is_too_large_moves_with_a_note():
    before = """
        bx in range(2)
        t = local float32[131072]
        t[5] = x[bx]
    """
    after = """
        kernel of 2 blocks:
          t[bx * 131072 + 5] = x[bx]
    """
    moved, [note] = split(before, after)
    assert moved == ["t"]
    assert note.startswith("t needs 524,288 bytes in each thread")
