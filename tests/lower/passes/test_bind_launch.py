"""Binding block and thread loops to the launch, from text to text."""

from functools import partial

from support.nests import assert_rewrites, parse_nest
from workbench.arith.expr import Var
from workbench.lower.kernel_ir import Launch
from workbench.lower.passes.bind_launch import bind_launch


def test_only_block_and_thread_loops_are_removed():
    before = """
        for bx in range(2):  # BIDx
          for i in range(3):  # Unroll
            for tx in range(8):  # TIDx
              y[bx * 24 + i * 8 + tx] = 0.0
    """
    after = """
        for i in range(3):  # Unroll
          y[bx * 24 + i * 8 + tx] = 0.0
    """
    assert_rewrites(partial(bind_launch, launch=Launch((2, 1, 1), (8, 1, 1))), before, after)


def test_the_index_of_a_short_loop_gets_the_extent_of_the_launch():
    nest = parse_nest("""
        for tx in range(5):  # TIDx
          y[tx] = 0.0
    """)
    [store] = bind_launch(nest, Launch(block=(8, 1, 1)))
    assert store.cells[0].index == Var("tx", 8)
