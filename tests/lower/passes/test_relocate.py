"""Moving buffers to global memory, from text to text."""

from functools import partial

from support.nests import assert_rewrites, parse_nest
from workbench.lower.kernel_ir import Kernel, Launch
from workbench.lower.passes.relocate import buffers_to_spill, move_to_global

NEST = """
    bx in range(2)
    tx in range(8)
    t = local float32[3]
    s = shared float32[8]
    t[2] = x[tx]
    s[tx] = t[2]
"""


def move(name, body):
    [buffer] = [statement.buffer for statement in body[:2] if statement.buffer.name == name]
    return move_to_global(Kernel("kernel", Launch((2, 1, 1), (8, 1, 1)), body), [buffer]).body


def test_each_thread_gets_an_aligned_slice_for_a_local_buffer():
    after = """
        s = shared float32[8]
        t[bx * 32 + tx * 4 + 2] = x[tx]
        s[tx] = t[bx * 32 + tx * 4 + 2]
    """
    assert_rewrites(partial(move, "t"), NEST, after)


def test_each_block_gets_a_slice_for_a_shared_buffer():
    after = """
        t = local float32[3]
        t[2] = x[tx]
        s[bx * 8 + tx] = t[2]
    """
    assert_rewrites(partial(move, "s"), NEST, after)


def test_the_largest_local_buffers_spill_until_the_rest_fit():
    allocations = parse_nest("""
        small = local float32[2]
        large = local float32[100]
        medium = local float32[10]
        tile = shared float32[1000]
    """)
    buffers = [statement.buffer for statement in allocations]
    assert [buffer.name for buffer in buffers_to_spill(48, buffers)] == ["large"]
    assert [buffer.name for buffer in buffers_to_spill(47, buffers)] == ["large", "medium"]
