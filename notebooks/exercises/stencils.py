"""Lesson 9."""

import workbench as wb
from workbench import goals


def _blur(height=64):
    """Over five rows and three columns."""
    f = wb.Fusion()
    image = f.input("image", (height + 4, 66))
    across = wb.compute(
        (height + 4, 64), lambda y, x: image[y, x] + image[y, x + 1] + image[y, x + 2], name="across"
    )
    f.output(wb.compute((height, 64), lambda y, x: sum(across[y + k, x] for k in range(5)), name="down"))
    return f


def halo_solution(f):
    # Only rows overlap, so a tall, narrow tile is best: 32 rows need 36, and 36 * 8 is 288 cells.
    down = f["down"].tile([0, 1], [32, 8])
    f["across"].compute_at(down, 2)


halo = wb.Exercise(
    "The shape of a tile",
    "Each row of `down` reads five of `across`. Find a small tile that repeats little.",
    start=_blur,
    goals=[goals.kernels_at_most(1), goals.buffers_at_most(300), goals.recomputation_at_most(1.1)],
    hints=[
        "A tile of h rows and w columns needs (h + 4) * w cells. Does w change the recomputation?",
        "down.tile([0, 1], [h, w]) puts the two tile loops first. Compute across inside both.",
    ],
    solution=halo_solution,
)


def ring_solution(f):
    # A row at a time, with the buffer outside the row loop: five rows are live, in a ring of eight.
    f["across"].compute_at("down", 1).store_root()


ring = wb.Exercise(
    "Nothing twice",
    "A blur like the last, for one CPU core. Write `down` a whole row at a time, and compute nothing twice.",
    start=lambda: _blur(32),
    goals=[
        goals.tiles("down", (1, 64)),
        goals.kernels_at_most(1),
        goals.buffers_at_most(512),
        goals.recomputation_at_most(1),
    ],
    hints=["Each row of down needs only one new row of across.", "Where to store is not where to compute."],
    solution=ring_solution,
)


def _each_thread_alone():
    f = _blur()
    down = f["down"].tile([0, 1], [16, 16])
    for loop, parallel in enumerate(["BIDy", "BIDx", "TIDy", "TIDx"]):
        down.parallelize(loop, parallel)
    f["across"].compute_at(down, 4)
    return f


def together_solution(f):
    # Inside the thread loops, each thread computed five values for itself. Inside only the block
    # loops, the region is 20 by 16. With thread loops of its own, it goes to shared memory.
    across = f["across"].compute_at("down", 2)
    across.split(0, 16).parallelize(1, "TIDy").parallelize(2, "TIDx")


together = wb.Exercise(
    "Mend: every thread for itself",
    "On a GPU, this computes each element of `across` nearly five times. Let the threads share the work.",
    start=_each_thread_alone,
    goals=[
        goals.kernels_at_most(1),
        goals.threads_at_least(256),
        goals.recomputation_at_most(1.25),
        goals.trips_at_most(2),
    ],
    hints=[
        "Print f['across'].region(). Then move across outwards, so that its region is a block's.",
        "It has loops of its own, over that region. Parallelize them with TIDy and TIDx.",
    ],
    solution=together_solution,
)
