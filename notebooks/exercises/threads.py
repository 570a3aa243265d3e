"""Lesson 6."""

import workbench as wb
from workbench import goals


def _chain(shape):
    f = wb.Fusion()
    f.output(wb.exp(wb.neg(f.input("x", shape), name="a"), name="y"))
    return f


def one_each_solution(f):
    y = f["y"]
    y.merge(0).split(0, 256).propagate()  # [18, 256]; a predicate guards the last block
    y.parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(y)
    f.inline_most()


one_each = wb.Exercise(
    "One element for each thread",
    "`y` is 90 by 50. Launch enough blocks, each of at least 128 threads, that no thread needs a loop.",
    start=lambda: _chain((90, 50)),
    goals=[goals.threads_at_least(128), goals.trips_at_most(1), goals.kernels_at_most(1)],
    hints=[
        "Neither axis is long enough for 128 threads. Merge them, then split.",
        "The order is: transform y, propagate, parallelize y, parallelize_like, inline_most.",
    ],
    solution=one_each_solution,
)


def _a_thread_for_each_column():
    f = _chain((4, 4096))
    f.parallelize_like(f["y"].parallelize(0, "BIDx").parallelize(1, "TIDx"))
    f.inline_most()
    return f


def too_wide_solution(f):
    # A block has at most 1,024 threads, so a long row needs more blocks, or a serial loop.
    f.clear_schedule()
    y = f["y"].split(1, 512).propagate()  # [4, 8, 512]
    y.parallelize(0, "BIDy").parallelize(1, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(y)
    f.inline_most()


too_wide = wb.Exercise(
    "Mend: it worked on short rows",
    "A block for each row and a thread for each column was fine, until the rows grew to 4,096.",
    start=_a_thread_for_each_column,
    goals=[goals.threads_at_least(256), goals.trips_at_most(4), goals.kernels_at_most(1)],
    hints=[
        "f.clear_schedule() takes back the inlining and the parallel types.",
        "Split the row. The outer half can be serial, or go to another block index such as BIDy.",
    ],
    solution=too_wide_solution,
)


def _neighbours_in_other_blocks():
    f = wb.Fusion()
    e = wb.exp(f.input("x", (32, 64)), name="e")
    y = f.output(wb.neg(wb.transpose(e, 0, 1, name="t"), name="y"))
    for tensor in (e, f["t"], y):
        tensor.parallelize(0, "BIDx").parallelize(1, "TIDx")
    e.set_memory("shared")
    return f


def other_block_solution(f):
    # Across the transpose, BIDx was on rows of e but on columns of it in t. Shared memory does not
    # reach across blocks. So put the blocks on one set, and the threads on the other.
    f.parallelize_like("y")


other_block = wb.Exercise(
    "Mend: shared memory did not help",
    """Each tensor got `BIDx` on loop 0 and `TIDx` on loop 1. The check complained, so `e` went to shared
    memory, and the check still complains. Mend it within one kernel.""",
    start=_neighbours_in_other_blocks,
    goals=[goals.kernels_at_most(1), goals.threads_at_least(32), goals.trips_at_most(1)],
    hints=[
        "Look at the picture. Is BIDx on cells of one colour?",
        "Global memory would do, but it costs a second kernel. Copy the parallel types by set instead.",
    ],
    solution=other_block_solution,
)
