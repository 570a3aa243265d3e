"""Lesson 1: split, merge and reorder."""

import math

import workbench as wb
from exercises.inspecting import extents
from workbench import goals


def _negate(shape):
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", shape), name="y"))
    return f


def tiles_solution(f):
    y = f["y"]
    y.split(1, 8)  # [12, 2, 8]. Splitting the last loop first keeps the numbers of the others.
    y.split(0, 4)  # [3, 4, 2, 8]
    y.reorder({2: 1})  # [3, 2, 4, 8]: two loops choose a tile, and two run over its elements


tiles = wb.Exercise(
    "Tiles",
    "`y` is 12 by 16. Make its loops finish each tile of 4 rows and 8 columns before they start the next.",
    start=lambda: _negate((12, 16)),
    goals=[goals.tiles("y", (4, 8))],
    hints=[
        "Split both axes. That alone does not change the order of the writes.",
        "Reorder the loops, so that the two outer halves come before the two inner halves.",
    ],
    mistakes=[
        wb.Mistake(
            "You split both axes, but a split does not change the order. Reorder the loops to [3, 2, 4, 8].",
            lambda f: extents(f["y"]) == [3, 4, 2, 8],
        ),
        wb.Mistake(
            "The first split renumbered the loops, so the second split missed the columns. "
            "They are loop 2 now.",
            lambda f: sorted(extents(f["y"])) == [1, 3, 8, 16],
        ),
        wb.Mistake(
            "The factor of a split is the size of a tile, not the number of tiles. Split by 4 and by 8.",
            lambda f: extents(f["y"]) in ([4, 3, 8, 2], [4, 8, 3, 2]),
        ),
    ],
    solution=tiles_solution,
)


def no_tail_solution(f):
    # 4 divides neither 6 nor 10, but it does divide 60.
    f["y"].merge(0).split(0, 4)


no_tail = wb.Exercise(
    "Groups of four, with no predicate",
    "`y` is 6 by 10. Give it an innermost loop of 4 that never runs past the end of the tensor.",
    start=lambda: _negate((6, 10)),
    goals=[
        goals.that("the innermost loop of y has the extent 4", lambda f: extents(f["y"])[-1] == 4),
        goals.no_predicates(),
    ],
    hints=["A split needs no predicate if its factor divides the extent.", "How many elements does y have?"],
    mistakes=[
        wb.Mistake(
            "You split an axis that 4 does not divide. Merge the two axes first: 4 divides 60.",
            lambda f: math.prod(extents(f["y"])) > 60 and 4 in extents(f["y"]),
        ),
    ],
    solution=no_tail_solution,
)
