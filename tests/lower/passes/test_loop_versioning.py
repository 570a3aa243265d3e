"""Unswitching, from text to text."""

import pytest

from support.nests import assert_rewrites
from workbench.lower.passes.loop_versioning import unswitch


def test_the_fast_path_runs_where_the_last_iteration_is_in_range():
    # Tile 2 ends at element 11, and tile 1 at element 7.
    before = """
        for tile in range(3):
          for i in range(4):  # Unswitch
            if tile * 4 + i < 10:
              y[tile * 4 + i] = 0.0
    """
    after = """
        for tile in range(3):
          if tile < 2:
            for i in range(4):  # Unswitch
              y[tile * 4 + i] = 0.0
          else:
            for i in range(4):  # Unswitch
              if tile * 4 + i < 10:
                y[tile * 4 + i] = 0.0
    """
    assert_rewrites(unswitch, before, after)


def test_a_lower_limit_is_tested_at_the_first_iteration_and_an_equality_stays():
    before = """
        for tile in range(3):
          for i in range(4):  # Unroll
            if 1 <= tile * 4 + i and i == 2:
              y[tile] = 0.0
    """
    after = """
        for tile in range(3):
          if 1 <= tile:
            for i in range(4):  # Unroll
              if i == 2:
                y[tile] = 0.0
          else:
            for i in range(4):  # Unroll
              if 1 <= tile * 4 + i and i == 2:
                y[tile] = 0.0
    """
    assert_rewrites(unswitch, before, after)


SERIAL = """
    for tile in range(3):
      for i in range(4):
        if tile * 4 + i < 10:
          y[tile * 4 + i] = 0.0
"""
WITH_A_BARRIER = """
    for tile in range(3):
      for i in range(4):  # Unswitch
        if tile * 4 + i < 10:
          y[tile * 4 + i] = 0.0
        sync block
"""
NEVER_ALL_IN_RANGE = """
    for i in range(4):  # Unswitch
      if i < 3:
        y[i] = 0.0
"""


@pytest.mark.parametrize("nest", [SERIAL, WITH_A_BARRIER, NEVER_ALL_IN_RANGE])
def test_a_loop_that_cannot_gain_is_left_alone(nest):
    assert_rewrites(unswitch, nest, nest)
