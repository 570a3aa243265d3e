"""Lesson 8."""

import numpy as np

import workbench as wb
from exercises.inspecting import extents, parallel_types
from workbench import goals


def _negate(shape):
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", shape), name="y"))
    return f


def _iterations(found):
    """Each loop variable's value in every iteration."""
    return dict(zip(found.loops, np.indices(list(found.loops.values())), strict=True))


def _writes(f, element):
    """Whether the loops of y are [24, 4], and iteration (i, j) writes `element(i, j)`."""
    if extents(f["y"]) != [24, 4]:
        return False
    found = f.indices("y")
    at = _iterations(found)
    pairs = zip(found.element, element(*at.values()), strict=True)
    return all(np.all(index.at(at) == wanted) for index, wanted in pairs)


def from_an_index_solution(f):
    y = f["y"]
    y.split(1, 4)  # The column is something * 4 + j, so it was split by 4. The loops are [8, 3, 4].
    y.reorder({1: 0})  # The row is a remainder, so it is the inner input of a merge: [3, 8, 4].
    y.merge(0)  # [24, 4]


from_an_index = wb.Exercise(
    "From an index to its schedule",
    """`y` is 8 by 12. Give it an outer loop `i` of 24 and an inner loop `j` of 4 that write
    `y[i % 8, i // 8 * 4 + j]`. `f.indices("y").element` shows what your loops write.""",
    start=lambda: _negate((8, 12)),
    goals=[
        goals.that(
            "iteration (i, j) writes y[i % 8, i // 8 * 4 + j]",
            lambda f: _writes(f, lambda i, j: (i % 8, i // 8 * 4 + j)),
        ),
    ],
    mistakes=[
        wb.Mistake(
            "Your row is i // 3, because the rows are the outer input of the merge. A remainder such as "
            "i % 8 goes to the inner input, so reorder the loops before you merge them.",
            lambda f: _writes(f, lambda i, j: (i // 3, i % 3 * 4 + j)),
        ),
        wb.Mistake(
            "You merged before you split, so j steps down a column. In the wanted index, j appears only in "
            "the column, so split the columns first.",
            lambda f: _writes(f, lambda i, j: ((i * 4 + j) % 8, (i * 4 + j) // 8)),
        ),
        wb.Mistake(
            "y still has three loops. The // and the % of one variable come from a merge.",
            lambda f: len(extents(f["y"])) == 3,
        ),
    ],
    hints=[
        "A split gives outer * factor + inner. Which axis has an index of that form?",
        "A merge gives i // extent to its outer input, and i % extent to its inner input.",
    ],
    solution=from_an_index_solution,
)


def _hundred_for_each_block():
    f = _negate((1050,))
    f["y"].split(0, 100).split(1, 32).parallelize(0, "BIDx").parallelize(2, "TIDx")
    return f


def one_predicate_solution(f):
    # 32 does not divide 100, so every block had holes. It does divide 128, so now only the last block has.
    f.clear_schedule()
    f["y"].split(0, 128).split(1, 32).parallelize(0, "BIDx").parallelize(2, "TIDx")


def _has_a_tile_in_each_block(f):
    return parallel_types(f["y"]) == ["BIDx", "Serial", "TIDx"] and extents(f["y"])[1:] == [4, 32]


one_predicate = wb.Exercise(
    "Fix: holes in every block",
    """`y` has 1,050 elements. Each block takes 100 of them with a serial loop of 4 and 32 threads, which
    leaves 28 holes. Keep the 4 and the 32, but cover `y` with 9 blocks and only one predicate.""",
    start=_hundred_for_each_block,
    goals=[
        goals.that("the loops of y are BIDx, a serial loop of 4, and 32 threads", _has_a_tile_in_each_block),
        goals.loops("y", [9, 4, 32]),
        goals.that("y has only one predicate", lambda f: len(f.indices("y").predicates) == 1),
    ],
    mistakes=[
        wb.Mistake(
            "The factor of a split is its inner extent, so split(0, 9) does not give 9 blocks. Split by the "
            "number of elements that each block takes.",
            lambda f: extents(f["y"])[0] == 117,
        ),
        wb.Mistake(
            "32 does not divide a block's share of y, so the second split still makes holes in every block. "
            "Give each block a multiple of 32 elements.",
            lambda f: len(f.indices("y").predicates) > 1,
        ),
        wb.Mistake(
            "The loops have the correct extents, but the wrong parallel types. Put BIDx on loop 0 and TIDx "
            "on loop 2.",
            lambda f: extents(f["y"]) == [9, 4, 32],
        ),
    ],
    hints=[
        'f.indices("y").predicates says which split needs each predicate.',
        "Call f.clear_schedule(), and choose a first factor that the second factor divides.",
    ],
    solution=one_predicate_solution,
)


def _unswitched_rows():
    f = _negate((16, 30))
    f["y"].split(1, 4).parallelize(1, "Unswitch")
    return f


def _most_tiles_pass(f):
    found = f.indices("y")
    return found.tile_predicate is not None and np.mean(found.tile_predicate.at(_iterations(found))) > 0.5


def slow_path_solution(f):
    # Every row ends in two holes, so no whole row passes the test. Seven of its eight groups of 4 do.
    f["y"].parallelize(1, "Serial").parallelize(2, "Unswitch")


slow_path = wb.Exercise(
    "Fix: an unswitch that never helps",
    """`y` is 16 by 30, and its loops are `[16, 8, 4]`. Loop 1 is unswitched, but every tile fails the test.
    Change only the parallel types, so that most tiles run without predicates.""",
    start=_unswitched_rows,
    goals=[
        goals.loops("y", [16, 8, 4]),
        goals.that("most unswitched tiles pass their test", _most_tiles_pass),
    ],
    mistakes=[
        wb.Mistake(
            "The outermost Unswitch loop decides the tile, and yours still contains a whole row with its "
            "holes. Only the loop of 4 should be unswitched, so make the others Serial.",
            lambda f: "Unswitch" in parallel_types(f["y"])[:2] and extents(f["y"]) == [16, 8, 4],
        ),
        wb.Mistake(
            "No loop is unswitched now, so every element is tested. Unswitch a loop that usually has no "
            "hole.",
            lambda f: f.indices("y").tile_predicate is None,
        ),
    ],
    hints=[
        'Print f.indices("y").tile_predicate. Can it ever be true?',
        "A tile is the Unswitch loop and all the loops inside it. Which tiles have a hole?",
    ],
    solution=slow_path_solution,
)
