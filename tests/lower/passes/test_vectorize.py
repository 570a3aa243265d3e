"""Turning Vectorize loops into wide accesses, from text to text."""

import pytest

import workbench as wb
from support.nests import assert_rewrites, parse_nest
from workbench.lower.names import Names
from workbench.lower.passes.vectorize import Vectorizer


@pytest.fixture
def vectorizer():
    """The parser gives every statement to tensor 0, which the pass names in its messages."""
    f = wb.Fusion()
    f.input("y", (8,))
    return Vectorizer(f._state, Names())


def test_a_predicate_that_all_lanes_agree_on_is_tested_once(vectorizer):
    before = """
        for i in range(4):
          for lane in range(4):  # Vectorize
            if i * 4 + lane < 12:
              y[i * 4 + lane] = x[i * 4 + lane + 8]
    """
    after = """
        for i in range(4):
          if i < 3:
            y[i * 4] = x[i * 4 + 8]  # 4 at once
    """
    assert_rewrites(vectorizer.run, before, after)
    assert not vectorizer.problems
    assert not vectorizer.notes


def test_a_loop_inside_the_lanes_moves_outside(vectorizer):
    before = """
        for lane in range(2):  # Vectorize
          for i in range(3):
            y[i * 2 + lane] = x[i * 2 + lane]
    """
    after = """
        for i in range(3):
          y[i * 2] = x[i * 2]  # 2 at once
    """
    assert_rewrites(vectorizer.run, before, after)


def test_registers_that_are_not_adjacent_are_staged(vectorizer):
    before = """
        t = local float32[8]
        for lane in range(4):  # Vectorize
          t[lane * 2] = x[lane]
    """
    after = """
        t = local float32[8]
        t_vector = local float32[4]
        t_vector[0] = x[0]  # 4 at once
        for lane in range(4):  # Vectorize
          t[lane * 2] = t_vector[lane]
    """
    assert_rewrites(vectorizer.run, before, after)


def test_a_row_that_data_picks_is_one_access(vectorizer):
    before = """
        rows = global int64[1]
        for lane in range(4):  # Vectorize
          y[lane] = x[rows[0] * 4 + lane]
    """
    assert_rewrites(vectorizer.run, before, "y[0] = x[rows[0] * 4]  # 4 at once")


def test_lanes_that_depend_on_each_other_are_unrolled(vectorizer):
    before = """
        for lane in range(4):  # Vectorize
          y[0] = y[0] + x[lane]
    """
    assert_rewrites(vectorizer.run, before, before.replace("Vectorize", "Unroll"))
    assert "y is not a plain copy" in vectorizer.notes[0]


@pytest.mark.parametrize(
    ("width", "body", "reason"),
    [
        (3, "y[lane] = x[lane]", "3 elements of float32 are 12 bytes"),
        (8, "y[lane] = x[lane]", "8 elements of float32 are 32 bytes"),
        (4, "y[lane] = x[lane * 2]", "not adjacent in the memory of x"),
        (4, "y[lane + 2] = x[lane]", "do not all start at a multiple of 4 elements in y"),
        (4, "if lane < 3:\n    y[lane] = x[lane]", "the last vector would run past the end"),
    ],
)
def test_a_copy_that_cannot_be_one_access_is_a_problem(vectorizer, width, body, reason):
    vectorizer.run(parse_nest(f"for lane in range({width}):  # Vectorize\n  {body}"))
    [problem] = vectorizer.problems
    assert reason in problem.message
