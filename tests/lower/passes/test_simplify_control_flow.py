"""Simplifying control flow, from text to text."""

from functools import partial

from support.nests import assert_rewrites
from workbench.ir.domain import ParallelType
from workbench.lower.passes.simplify_control_flow import simplify_control_flow


def test_constant_branches_and_empty_loops_are_removed():
    before = """
        if False:
          y[0] = 1.0
        else:
          y[0] = 2.0
        for i in range(4):
          t = local float32[1]
          if False:
            t[0] = 3.0
    """
    assert_rewrites(simplify_control_flow, before, "y[0] = 2.0")


def test_a_loop_of_one_iteration_stays_only_if_its_type_is_kept():
    before = """
        for i in range(1):  # Unswitch
          for j in range(1):  # Unroll
            y[0] = 0.0
    """
    after = """
        for i in range(1):  # Unswitch
          y[0] = 0.0
    """
    assert_rewrites(partial(simplify_control_flow, keep=[ParallelType.UNSWITCH]), before, after)


def test_each_condition_moves_out_as_far_as_its_variables_allow():
    before = """
        tx in range(8)
        for i in range(4):
          for j in range(4):
            if j < 3 and i < 2 and tx < 5:
              y[tx * 16 + i * 4 + j] = 0.0
    """
    after = """
        if tx < 5:
          for i in range(4):
            if i < 2:
              for j in range(4):
                if j < 3:
                  y[tx * 16 + i * 4 + j] = 0.0
    """
    assert_rewrites(simplify_control_flow, before, after)


def test_neighbours_share_a_predicate_but_never_across_a_barrier():
    before = """
        tx in range(8)
        if tx < 5:
          a[tx] = 0.0
        t = shared float32[8]
        if tx < 5 and 1 <= tx:
          t[tx] = 1.0
        sync block
        if tx < 5:
          b[tx] = t[1]
    """
    after = """
        t = shared float32[8]
        if tx < 5:
          a[tx] = 0.0
          if 1 <= tx:
            t[tx] = 1.0
        sync block
        if tx < 5:
          b[tx] = t[1]
    """
    assert_rewrites(simplify_control_flow, before, after)


def test_a_branch_with_two_sides_stays_in_its_loop():
    nest = """
        for i in range(4):
          for j in range(4):
            if i < 2:
              y[j] = 0.0
            else:
              y[j] = 1.0
    """
    assert_rewrites(simplify_control_flow, nest, nest)
