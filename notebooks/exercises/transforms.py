"""Lesson 2."""

import workbench as wb
from workbench import goals


def _negate(shape):
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", shape), name="y"))
    return f


def tiles_solution(f):
    y = f["y"]
    y.split(1, 8)  # [12, 2, 8]. Splitting the last loop first keeps the numbers of the others.
    y.split(0, 4)  # [3, 4, 2, 8]
    y.reorder({2: 1})  # [3, 2, 4, 8]: two loops pick a tile, and two walk it


tiles = wb.Exercise(
    "Tiles",
    "`y` is 12 by 16. Make its loops finish one tile of 4 rows and 8 columns before they begin the next.",
    start=lambda: _negate((12, 16)),
    goals=[goals.tiles("y", (4, 8))],
    hints=[
        "Split both axes. That alone does not change the order of the writes.",
        "Reorder, so that the two outer halves come before the two inner ones.",
    ],
    solution=tiles_solution,
)


def no_tail_solution(f):
    # 4 divides neither 6 nor 10, but it does divide 60.
    f["y"].merge(0).split(0, 4)


no_tail = wb.Exercise(
    "Fours, with no tail",
    "`y` is 6 by 10. Give it an innermost loop of 4 that never runs past the end.",
    start=lambda: _negate((6, 10)),
    goals=[
        goals.that(
            "the innermost loop of y has 4 trips",
            lambda f: f.describe()["tensors"]["y"]["loop"][-1]["extent"] == 4,
        ),
        goals.no_predicates(),
    ],
    hints=["A split needs no predicate if its factor divides the extent.", "How many elements has y?"],
    solution=no_tail_solution,
)


def _down_the_columns():
    f = _negate((8, 16))
    f["y"].reorder({0: 1}).merge(0).split(0, 8)
    return f


def wrong_way_solution(f):
    # The reorder put the rows innermost, so each run of 8 went down a column. The extents
    # alone cannot show that: they are [16, 8] either way.
    for _ in range(3):
        f.undo()
    f["y"].merge(0).split(0, 8)


wrong_way = wb.Exercise(
    "Mend: the right extents, the wrong walk",
    """The inner loop of `y` was meant to write 8 neighbours in a row. Its extent is right, but it does not.
    Find the step at fault in `f.history()`.""",
    start=_down_the_columns,
    goals=[goals.loops("y", [16, 8]), goals.tiles("y", (1, 8))],
    hints=[
        "Print f.kernel().loop_nest. How far does the index move in one trip of the inner loop?",
        "Go back with f.undo() until y has its first loops, and leave one step out.",
    ],
    solution=wrong_way_solution,
)
