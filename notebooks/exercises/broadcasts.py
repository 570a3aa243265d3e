"""Lesson 4."""

import workbench as wb
from exercises.inspecting import extents
from workbench import goals


def _scaled_rows():
    f = wb.Fusion()
    scale = wb.exp(f.input("row", (1, 48)), name="scale")
    f.output(wb.mul(f.input("x", (20, 48)), scale, name="y"))
    return f


def once_solution(f):
    # Inlining leaves out a broadcast that is innermost. Each exp is then computed once,
    # and used by all 20 rows before the next one is computed.
    f["y"].reorder({0: 1}).propagate()
    f.inline_most()


once = wb.Exercise(
    "A small buffer, with no recomputation",
    """In the lesson, `scale` either kept a whole row or was recomputed for every row of `y`.
    Find a schedule in which it has a buffer of one element, and each element is computed once.""",
    start=_scaled_rows,
    goals=[goals.buffers_at_most(1), goals.recomputation_at_most(1)],
    hints=[
        "scale is recomputed only if it shares the loop that resolves its broadcast.",
        "Which loop of y should be outermost?",
    ],
    mistakes=[
        wb.Mistake(
            "The loop over rows is outermost, so inlining recomputes scale for each of the 20 rows. "
            "Reorder y before you inline.",
            lambda f: extents(f["y"])[0] == 20 and f["scale"].inline_position,
        ),
        wb.Mistake(
            "Merging the axes mixes the broadcast into every loop, "
            "so all of them are promoted. Reorder instead.",
            lambda f: 20 not in extents(f["y"]) and 48 not in extents(f["y"]),
        ),
    ],
    solution=once_solution,
)


def _promoted_tile():
    f = wb.Fusion()
    scale = wb.exp(f.input("column", (16, 1)), name="scale")
    y = f.output(wb.mul(f.input("x", (16, 64)), scale, name="y"))
    y.merge(0).split(0, 256).propagate()
    scale.inline_at(1)
    return f


def swollen_solution(f):
    # The merge mixed the broadcast into both loops, so the inner loop was promoted to 256.
    for _ in range(4):
        f.undo()
    f["y"].split(0, 4).merge(1).propagate()  # the same tiles, but the shared loop runs over rows only
    f["scale"].inline_at(1)


swollen = wb.Exercise(
    "Fix: a buffer that is larger than its tensor",
    """`scale` has 16 elements, but inlining gave it a buffer of 256. Each iteration of the outer loop covers
    four rows, so a buffer of 4 would be enough. Reduce it to 4, and keep the loop extents of `y`.""",
    start=_promoted_tile,
    goals=[goals.loops("y", [4, 256]), goals.buffers_at_most(4), goals.recomputation_at_most(1)],
    hints=[
        "f.promotions() shows that both loops of scale are promoted. "
        "Which step mixed the broadcast into both?",
        "Call f.undo() four times. There is another way to get [4, 256]: split first, and merge afterwards.",
    ],
    mistakes=[
        wb.Mistake(
            "scale still has the loops that came from merging first, "
            "so the broadcast is part of its outer loop. "
            "Undo the merge. Then split the rows by 4, and merge only the two inner loops.",
            lambda f: extents(f["scale"]) == [1, 256],
        ),
        wb.Mistake(
            "scale now shares its inner loop too, which is promoted to 256, "
            "so it is recomputed for every column. "
            "Use inline_at(1).",
            lambda f: f["scale"].inline_position == 2,
        ),
    ],
    solution=swollen_solution,
)
