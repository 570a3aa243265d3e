"""Lesson 11: stencils."""

import workbench as wb
from exercises.inspecting import extents, parallel_types
from workbench import goals


def _blur():
    """A blur over five rows and three columns."""
    f = wb.Fusion()
    image = f.input("image", (68, 66))
    across = wb.compute((68, 64), lambda y, x: image[y, x] + image[y, x + 1] + image[y, x + 2], name="across")
    f.output(wb.compute((64, 64), lambda y, x: sum(across[y + k, x] for k in range(5)), name="down"))
    return f


def halo_solution(f):
    # Only rows overlap, so a tall, narrow tile is best: 32 rows need 36, and 36 * 8 is 288 elements.
    down = f["down"].tile([0, 1], [32, 8])
    f["across"].compute_at(down, 2)


def _region_is_one_tile(f):
    loops = extents(f["down"])
    return len(loops) == 4 and f["across"].region().cells == (loops[2] + 4) * loops[3]


halo = wb.Exercise(
    "The shape of a tile",
    """Each row of `down` reads five rows of `across`. Tile `down`, and compute `across` for each tile.
    Choose a tile that is small and causes little recomputation.""",
    start=_blur,
    goals=[goals.kernels_at_most(1), goals.buffers_at_most(300), goals.recomputation_at_most(1.1)],
    hints=[
        "A tile of h rows and w columns needs (h + 4) * w elements. Does w affect the recomputation?",
        "f['down'].tile([0, 1], [h, w]) puts the two loops over tiles first. "
        "Use compute_at with the position 2.",
    ],
    mistakes=[
        wb.Mistake(
            "across is still a separate kernel. Place it inside the loops of down with compute_at.",
            lambda f: len(f.segments()) > 1,
        ),
        wb.Mistake(
            "The region of across spans whole rows or whole columns. Tile both axes, and use the position 2.",
            lambda f: f["across"].region().cells > 300 and not _region_is_one_tile(f),
        ),
        wb.Mistake(
            "Each tile recomputes 4 rows of halo, and no columns. Make the tiles taller and narrower.",
            lambda f: _region_is_one_tile(f) and extents(f["down"])[2] < 32,
        ),
    ],
    solution=halo_solution,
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
    # loops, the region is 20 by 16. With its own thread loops, across goes to shared memory.
    across = f["across"].compute_at("down", 2)
    across.split(0, 16).parallelize(1, "TIDy").parallelize(2, "TIDx")


together = wb.Exercise(
    "Fix: every thread computes its own halo",
    "This GPU schedule computes each element of `across` nearly five times. "
    "Let a block's threads share that work.",
    start=_each_thread_alone,
    goals=[
        goals.kernels_at_most(1),
        goals.threads_at_least(256),
        goals.recomputation_at_most(1.25),
        goals.trips_at_most(2),
    ],
    hints=[
        "Print f['across'].region(). Then use compute_at to move across outside the thread loops.",
        "across has its own loops, which run over its region. Parallelize them with TIDy and TIDx.",
    ],
    mistakes=[
        wb.Mistake(
            "The region of across now belongs to the block, but its loops are serial, so the threads do not "
            "share it. Parallelize the loops of across with TIDy and TIDx.",
            lambda f: f["across"].region().cells == 20 * 16 and "TIDx" not in parallel_types(f["across"]),
        ),
    ],
    solution=together_solution,
)
