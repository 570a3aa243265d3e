"""Lesson 5."""

import workbench as wb
from workbench import goals


def _scaled_rows():
    f = wb.Fusion()
    scale = wb.exp(f.input("row", (1, 48)), name="scale")
    f.output(wb.mul(f.input("x", (20, 48)), scale, name="y"))
    return f


def once_solution(f):
    # With the broadcast innermost, inlining backs off over it. Then each exp is computed once,
    # and used by all 20 rows before the next.
    f["y"].reorder({0: 1}).propagate()
    f.inline_most()


once = wb.Exercise(
    "Small, and only once",
    """In the lesson, `scale` either kept a whole row or was computed again for every row.
    Have it both ways: one element, computed once.""",
    start=_scaled_rows,
    goals=[goals.buffers_at_most(1), goals.recomputation_at_most(1)],
    hints=[
        "The work is repeated only if the promoted loop is outside the inline position.",
        "Which loop of y should be outermost?",
    ],
    solution=once_solution,
)


def _detour():
    f = wb.Fusion()
    gain = wb.exp(f.input("row", (1, 40)), name="gain")
    back = wb.broadcast(wb.squeeze(gain, [0], name="flat"), [True, False], name="back")
    scaled = wb.mul(f.input("x", (12, 40)), gain, name="scaled")
    f.output(wb.sub(scaled, back, name="y")).split(1, 8).propagate()
    f.inline_most()
    return f


def squeezed_solution(f):
    # The first axis of gain is a broadcast that flat squeezes away, so nvFuser's rule finds no
    # loop in flat to match it. But flat does run inside such a loop, that of back. This policy
    # looks at the whole nest and sees that. Moving the broadcast innermost would pass too.
    f.inline_most(policy="consumer_aware")


squeezed = wb.Exercise(
    "Mend: stopped by a squeeze",
    "After `inline_most`, one tensor is still computed in loops of its own. Get it into the nest.",
    start=_detour,
    goals=[goals.one_loop_nest(), goals.buffers_at_most(1)],
    hints=["Ask f.why('gain').", "It offers several fixes. Try each with f.apply, and f.undo in between."],
    solution=squeezed_solution,
)


def _promoted_tile():
    f = wb.Fusion()
    scale = wb.exp(f.input("column", (16, 1)), name="scale")
    y = f.output(wb.mul(f.input("x", (16, 64)), scale, name="y"))
    y.merge(0).split(0, 256).propagate()
    scale.inline_at(1)
    return f


def swollen_solution(f):
    # The merge mixed the broadcast into both loops, so promotion made each tile 256 cells.
    for _ in range(4):
        f.undo()
    f["y"].split(0, 4).merge(1).propagate()  # the same tiles, but the shared loop is of rows alone
    f["scale"].inline_at(1)


swollen = wb.Exercise(
    "Mend: a buffer larger than its tensor",
    """`scale` has 16 elements, and inlining gave it a buffer of 256. Each trip of the outer loop covers
    four rows, so four cells would do. Keep the extents of the loops of `y`.""",
    start=_promoted_tile,
    goals=[goals.loops("y", [4, 256]), goals.buffers_at_most(4), goals.recomputation_at_most(1)],
    hints=[
        "f.promotions() shows that both loops of scale are promoted. Which step spread the broadcast?",
        "Undo it all. There is another way to [4, 256]: split first, and merge afterwards.",
    ],
    solution=swollen_solution,
)
