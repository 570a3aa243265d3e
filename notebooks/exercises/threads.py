"""Lesson 5."""

import workbench as wb
from exercises.inspecting import extents, memory, parallel_types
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
    "`y` is 90 by 50. Launch enough blocks, of at least 128 threads each, that no thread needs a loop.",
    start=lambda: _chain((90, 50)),
    goals=[goals.threads_at_least(128), goals.trips_at_most(1), goals.kernels_at_most(1)],
    hints=[
        "Neither axis is long enough for 128 threads. Merge the axes, and then split.",
        "Transform y, propagate, parallelize y, and then call f.parallelize_like and f.inline_most.",
    ],
    mistakes=[
        wb.Mistake(
            "You parallelized the original axes, but neither has 128 elements. Merge them, and then split.",
            lambda f: extents(f["y"]) == [90, 50] and "TIDx" in parallel_types(f["y"]),
        ),
        wb.Mistake(
            "BIDx and TIDx are swapped. The factor of the split is the inner extent, "
            "so TIDx goes on the inner loop.",
            lambda f: parallel_types(f["y"]) == ["TIDx", "BIDx"],
        ),
        wb.Mistake(
            "You launch only one block, so each thread still has a loop. Give the outer loop the type BIDx.",
            lambda f: parallel_types(f["y"]) == ["Serial", "TIDx"],
        ),
    ],
    solution=one_each_solution,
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
    # Because of the transpose, BIDx was on the rows of e, but t gave it to the columns of e. A block
    # cannot read another block's shared memory. parallelize_like follows the sets, so it makes them agree.
    f.parallelize_like("y")


other_block = wb.Exercise(
    "Fix: shared memory did not help",
    """Every tensor has `BIDx` on loop 0 and `TIDx` on loop 1. The check reported a missing sync, so `e` was
    moved to shared memory, but the check still fails. Fix the schedule, and keep it to one kernel.""",
    start=_neighbours_in_other_blocks,
    goals=[goals.kernels_at_most(1), goals.threads_at_least(32), goals.trips_at_most(1)],
    hints=[
        "Look at the picture. Is BIDx on cells of only one colour?",
        "f.parallelize_like copies parallel types by set rather than by position.",
    ],
    mistakes=[
        wb.Mistake(
            "Global memory gives correct values, but waiting for all blocks takes a second kernel. "
            "Parallelize the tensors consistently instead.",
            lambda f: "global" in (memory(f, "e"), memory(f, "t")),
        ),
        wb.Mistake(
            "The problem is between e and t, across the transpose, and the memory of t does not affect it. "
            "BIDx must be on mapped axes of both.",
            lambda f: memory(f, "t") == "shared",
        ),
    ],
    solution=other_block_solution,
)
