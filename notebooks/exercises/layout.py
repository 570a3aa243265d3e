"""Lesson 7."""

import workbench as wb
from exercises.inspecting import extents, memory, parallel_types
from workbench import goals


def _channels_last():
    f = wb.Fusion()
    y = f.output(wb.relu(f.input("x", (32, 8, 32), order=(1, 2, 0)), name="y"))
    y.set_allocation_order((1, 2, 0))
    y.parallelize(0, "BIDy").parallelize(1, "BIDx").parallelize(2, "TIDx")
    return f


def channels_last_solution(f):
    # Axis 0 is innermost in memory, so neighbouring threads must run along it.
    f["y"].parallelize(2, "BIDy").parallelize(0, "TIDx")


channels_last = wb.Exercise(
    "Fix: channels last",
    """`x` and `y` are `[channel, row, column]`, and `TIDx` is on the last axis as usual.
    The values are correct, but each warp fetches eight times as much memory as it uses.""",
    start=_channels_last,
    goals=[goals.sectors_at_most(4), goals.threads_at_least(32), goals.trips_at_most(1)],
    hints=[
        "Draw f, and read the lines marked 'in memory'.",
        "Which axis is innermost in memory? Put TIDx there.",
    ],
    mistakes=[
        wb.Mistake(
            "Two loops are TIDx now. Give the columns the block index that the channels had.",
            lambda f: parallel_types(f["y"]).count("TIDx") > 1,
        ),
        wb.Mistake(
            "TIDx is not on the channels, which are innermost in memory. "
            "Reordering loops does not change that.",
            lambda f: f["y"].logical_domain[0].parallel_type != "TIDx" and len(extents(f["y"])) == 3,
        ),
    ],
    solution=channels_last_solution,
)


def _vectorize(f):
    y = f["y"].propagate().parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(y)
    f["loaded"].parallelize(2, "Vectorize")
    y.parallelize(2, "Vectorize")
    f.inline_most()


def _rows_of_130():
    f = wb.Fusion()
    x = f.input("x", (16, 130))
    y = f.output(wb.exp(x, name="y"))
    x.cache_after(name="loaded")
    y.cache_before(name="result")
    y.split(1, 4)
    _vectorize(f)
    return f


def ragged_solution(f):
    # Rows of 130 end in half a vector, and every other row starts in the middle of one.
    # But the rows are contiguous in memory, and 4 divides 16 * 130.
    f.clear_schedule()
    y = f["y"].merge(0).split(0, 4).split(0, 64).propagate()
    y.parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(y)
    f["loaded"].parallelize(2, "Vectorize")
    y.parallelize(2, "Vectorize")
    f.inline_most()


ragged = wb.Exercise(
    "Fix: rows that 4 does not divide",
    "This is the lesson's vectorized schedule, on rows of 130. Fix it, and keep the vectors 4 wide.",
    start=_rows_of_130,
    goals=[goals.vectors_of(4, ["x", "y"]), goals.threads_at_least(32), goals.trips_at_most(4)],
    hints=[
        "In lesson 1, you split by 4 with no predicate, although 4 divided neither axis.",
        "Call f.clear_schedule(), which keeps the copies loaded and result. Then merge before you split.",
    ],
    mistakes=[
        wb.Mistake(
            "You split each row on its own, and 4 does not divide 130. Merge the rows before you split.",
            lambda f: len(extents(f["y"])) > 2 and extents(f["y"])[0] == 16,
        ),
        wb.Mistake(
            "Only one of the two copies is vectorized. "
            "Both loaded and y need Vectorize on their innermost loop.",
            lambda f: sum("Vectorize" in parallel_types(f[name]) for name in ("loaded", "y")) == 1,
        ),
    ],
    solution=ragged_solution,
)


def _transpose():
    f = wb.Fusion()
    tile = wb.set(f.input("x", (64, 96)), name="tile")
    f.output(wb.transpose(tile, 0, 1, name="y"))
    return f


def transpose_solution(f):
    tile, y = f["tile"], f["y"]
    y.tile([0, 1], [32, 32]).propagate()  # [3, 2, 32, 32]
    y.parallelize(0, "BIDy").parallelize(1, "BIDx")
    f.parallelize_like(y)
    tile.inline_at(2).set_memory("shared")
    # Inside a tile, each side puts TIDx on the axis that is adjacent in its own global memory.
    y.parallelize(2, "TIDy").parallelize(3, "TIDx")
    tile.parallelize(2, "TIDx").parallelize(3, "TIDy")


def _threads_are_mapped(f):
    ours, theirs = (
        [k for k, kind in enumerate(parallel_types(f[x])) if kind == "TIDx"] for x in ("tile", "y")
    )
    return ours and theirs and f.why_mapped(f"tile:{ours[0]}", f"y:{theirs[0]}").mapped


transpose = wb.Exercise(
    "A transpose, coalesced on both sides",
    """To be coalesced, the loads of `x` need `TIDx` on one set, and the stores of `y` need it on the other.
    Make both coalesced, by passing the data through `tile` in shared memory.""",
    start=_transpose,
    goals=[
        goals.sectors_at_most(4),
        goals.kernels_at_most(1),
        goals.trips_at_most(32),
        goals.threads_at_least(32),
        goals.blocks_at_least(6),
    ],
    hints=[
        "Give each block a tile of 32 by 32: tile y, propagate, and parallelize the two outer loops alike.",
        "Put tile in shared memory. "
        "Then its two inner loops can be parallelized differently from those of y.",
    ],
    mistakes=[
        wb.Mistake(
            "tile shares its inner loops with y, so the two cannot use TIDx differently. "
            "Inline tile only at position 2, instead of calling inline_most.",
            lambda f: f["tile"].inline_position > 2 and "TIDx" in parallel_types(f["y"]),
        ),
        wb.Mistake(
            "tile and y have TIDx on mapped axes, so only one of them is coalesced. "
            "Put TIDx on the other inner loop of tile.",
            _threads_are_mapped,
        ),
        wb.Mistake(
            "tile is still in registers, but threads read each other's elements. Use set_memory('shared').",
            lambda f: memory(f, "tile") == "local" and "TIDx" in parallel_types(f["tile"]),
        ),
    ],
    solution=transpose_solution,
)
