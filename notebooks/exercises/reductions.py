"""Lesson 7."""

import workbench as wb
from workbench import goals


def _sum_of_squares():
    f = wb.Fusion()
    x = f.input("x", [65536])
    f.output(wb.sum(wb.mul(x, x, name="squares"), [0], name="total"))
    return f


def one_number_solution(f):
    total = f["total"].split(0, 128).split(0, 8)  # [r64, r8, r128]
    partial = total.rfactor([1])  # each thread adds up 8 terms alone
    partial.propagate()
    partial.parallelize(0, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(partial)  # total reduces across threads, and then across blocks
    f.inline_most()


one_number = wb.Exercise(
    "One number, many blocks",
    "All 65,536 squares go into one sum. With a block for each result, one block would do all the work.",
    start=_sum_of_squares,
    goals=[
        goals.blocks_at_least(32),
        goals.trips_at_most(64),
        goals.traffic_at_most(280_000),
    ],
    hints=[
        "A reduction axis may be BIDx too. Split it in three: blocks, a serial loop and threads.",
        "rfactor the serial loop, and use the new tensor as the reference.",
    ],
    solution=one_number_solution,
)


def _rms_norm(shape):
    f = wb.Fusion()
    row = wb.set(f.input("x", shape), name="row")
    total = wb.sum(wb.mul(row, row, name="squares"), [1], name="total")
    scale = wb.broadcast(wb.rsqrt(total, name="inverse"), [False, True], name="scale")
    f.output(wb.mul(row, scale, name="y"))
    return f


def unit_rows_solution(f):
    # row is needed after the sum, so it stays whole. Spread over 256 threads, that is 8 values each.
    y = f["y"].split(1, 256).propagate()
    y.parallelize(0, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(y)
    f.inline_most()


unit_rows = wb.Exercise(
    "Rows of length one",
    "Each row of 2,048 is divided by its length. Read `x` once, write `y` once, and use few registers.",
    start=lambda: _rms_norm((8, 2048)),
    goals=[goals.kernels_at_most(1), goals.traffic_at_most(2 * 8 * 2048 * 4), goals.buffers_at_most(8)],
    hints=[
        "No inlining can make row smaller than a row. What else makes a thread's buffer smaller?",
        "A block for each row, and enough threads that each holds 8 values.",
    ],
    solution=unit_rows_solution,
)


def _two_ways_to_split():
    f = _rms_norm((8, 1024))
    before, after = ("row", "squares", "total"), ("scale", "y")
    for name in before:
        f[name].split(1, 128).parallelize(2, "TIDx")
    for name in after:
        f[name].split(1, 8).parallelize(1, "TIDx")
    f.parallelize_like(f["y"].parallelize(0, "BIDx"), 1)
    f.inline_most()
    return f


def two_halves_solution(f):
    # Before the sum, thread t held elements t, t + 128, ... After it, it wanted 8t to 8t + 7.
    # Both halves must deal out the row alike, so schedule them from one reference.
    f.clear_schedule()
    total = f["total"].split(1, 128).propagate()
    total.parallelize(0, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(total)
    f.inline_most()


two_halves = wb.Exercise(
    "Mend: the halves disagree",
    """The tensors before the sum and those after it were scheduled apart, each with 128 threads.
    Mend it, and keep the row in registers.""",
    start=_two_ways_to_split,
    goals=[goals.kernels_at_most(1), goals.traffic_at_most(2 * 8 * 1024 * 4), goals.buffers_at_most(8)],
    hints=[
        "Which elements of row does thread 1 write, and which does it read for y?",
        "Shared memory gives right values, but a buffer of 1,024. Clear the schedule and use one reference.",
    ],
    solution=two_halves_solution,
)
