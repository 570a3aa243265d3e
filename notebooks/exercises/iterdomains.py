"""Lesson 1: building a fusion."""

import numpy as np

import workbench as wb


def _just_an_input():
    f = wb.Fusion()
    f.input("x", (5, 8))
    return f


def row_lengths_solution(f):
    squares = f["x"] * f["x"]  # [i{5}, i{8}]
    total = wb.sum(squares, [1], name="total")  # [i{5}, r{8}]: two loops, five elements
    f.output(wb.sqrt(total))  # [i{5}]: the reduced axis is gone


def _ops(f):
    return {tensor.definition.name for tensor in f.tensors if tensor.definition}


row_lengths = wb.Exercise(
    "The length of each row",
    """The fusion has only its input, `f["x"]`. Add ops and an output, so that it computes
    `np.sqrt((x * x).sum(axis=1))`. Tensors support `*`, and `wb.sqrt` is the square root.""",
    start=_just_an_input,
    expected=lambda x: np.sqrt((x * x).sum(axis=1)),
    hints=["wb.sum(tensor, [1]) sums over axis 1.", "Mark the last tensor with f.output(...)."],
    mistakes=[
        wb.Mistake(
            "You added ops, but no output. Pass the last tensor to f.output.", lambda f: not f.outputs
        ),
        wb.Mistake(
            "You summed over axis 0, down the columns. The elements of a row lie along axis 1.",
            lambda f: f.outputs[0].shape == (8,),
        ),
        wb.Mistake("You did not take the square root of the sums.", lambda f: "sqrt" not in _ops(f)),
    ],
    solution=row_lengths_solution,
)
