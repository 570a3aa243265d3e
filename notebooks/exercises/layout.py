"""Lesson 8."""

import workbench as wb
from workbench import goals


def _channels_last():
    f = wb.Fusion()
    y = f.output(wb.relu(f.input("x", (32, 8, 32), order=(1, 2, 0)), name="y"))
    y.set_allocation_order((1, 2, 0))
    y.parallelize(0, "BIDy").parallelize(1, "BIDx").parallelize(2, "TIDx")
    return f


def channels_last_solution(f):
    # Axis 0 is innermost in memory, so that is where neighbouring threads belong.
    f["y"].parallelize(2, "BIDy").parallelize(0, "TIDx")


channels_last = wb.Exercise(
    "Mend: channels last",
    """`x` and `y` are `[channel, row, column]`, and `TIDx` is on the last axis as usual.
    The values are right, but each warp touches eight times the memory that it needs.""",
    start=_channels_last,
    goals=[goals.sectors_at_most(4), goals.threads_at_least(32), goals.trips_at_most(1)],
    hints=["Draw f, and read the lines 'in memory'.", "Which axis has a stride of 1? Put TIDx there."],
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
    # But the rows lie end to end, and 4 divides 16 * 130.
    f.clear_schedule()
    y = f["y"].merge(0).split(0, 4).split(0, 64).propagate()
    y.parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(y)
    f["loaded"].parallelize(2, "Vectorize")
    y.parallelize(2, "Vectorize")
    f.inline_most()


ragged = wb.Exercise(
    "Mend: rows that 4 does not divide",
    "This is the lesson's vectorized schedule, on rows of 130. Mend it without narrowing the vectors.",
    start=_rows_of_130,
    goals=[goals.vectors_of(4, ["x", "y"]), goals.threads_at_least(32), goals.trips_at_most(4)],
    hints=[
        "You met this in lesson 2, as a split with no tail.",
        "Clear the schedule, which keeps loaded and result. Merge before you split.",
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
    y.split(1, 32).split(0, 32).reorder({2: 1}).propagate()  # [3, 2, 32, 32]
    y.parallelize(0, "BIDy").parallelize(1, "BIDx")
    f.parallelize_like(y)
    tile.inline_at(2).set_memory("shared")
    # Inside a tile, each side puts TIDx on the axis that is adjacent in its own global memory.
    y.parallelize(2, "TIDy").parallelize(3, "TIDx")
    tile.parallelize(2, "TIDx").parallelize(3, "TIDy")


transpose = wb.Exercise(
    "A transpose, coalesced on both sides",
    """The reads of `x` want `TIDx` on one set, and the writes of `y` want it on the other.
    Let both have their way. Afterwards, look at `bank_conflicts` in the counts.""",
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
        "Put tile in shared memory. Then its inner loops need not be parallelized like those of y.",
    ],
    solution=transpose_solution,
)
