"""Lesson 1."""

import numpy as np

import workbench as wb
from workbench import goals


def _just_an_input():
    f = wb.Fusion()
    f.input("x", (5, 8))
    return f


def row_lengths_solution(f):
    squares = wb.mul(f["x"], f["x"], name="squares")  # [i{5}, i{8}]
    total = wb.sum(squares, [1], name="total")  # [i{5}, r{8}]: two loops, five elements
    f.output(wb.sqrt(total))  # [i{5}]: the reduced axis is gone


row_lengths = wb.Exercise(
    "The length of each row",
    """The fusion has only its input, `f["x"]`. Add ops from `wb` and an output, so that it computes
    what `np.sqrt((x * x).sum(axis=1))` does. How many loops will each of your tensors have?""",
    start=_just_an_input,
    expected=lambda x: np.sqrt((x * x).sum(axis=1)),
    hints=["The ops are *, wb.sum(tensor, [axis]) and wb.sqrt.", "Mark the last tensor with f.output(...)."],
    solution=row_lengths_solution,
)


def scaled_columns_solution(f):
    # Scaling first would keep all 40 products. Summing first keeps 8 sums, since a reduction
    # axis is a loop but takes no room.
    total = wb.sum(f["x"], [0], name="total")
    f.output(total * 3)


scaled_columns = wb.Exercise(
    "Fewer values in between",
    """Make the fusion compute `(3 * x).sum(axis=0)`, with no large buffer between its ops.
    The first line of `f.kernel().loop_nest` shows what you allocate.""",
    start=_just_an_input,
    expected=lambda x: (3 * x).sum(axis=0),
    goals=[goals.buffers_at_most(8)],
    hints=[
        "Written as in the task, the product is a tensor of 5 by 8, and all of it is kept.",
        "The sum of 3 * x is 3 times the sum of x.",
    ],
    solution=scaled_columns_solution,
)
