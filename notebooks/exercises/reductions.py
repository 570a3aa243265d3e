"""Lesson 6."""

import workbench as wb
from exercises.inspecting import extents, memory, parallel_types
from workbench import goals


def _sum_of_squares():
    f = wb.Fusion()
    x = f.input("x", [65536])
    f.output(wb.sum(wb.mul(x, x, name="squares"), [0], name="total"))
    return f


def one_number_solution(f):
    total = f["total"].split(0, 128).split(0, 8)  # [r64, r8, r128]
    partial = total.rfactor([1])  # each thread first sums 8 terms by itself
    partial.propagate()
    partial.parallelize(0, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(partial)  # total reduces across threads, and then across blocks
    f.inline_most()


def _types_used(f):
    return {kind for tensor in f.tensors for kind in parallel_types(tensor)}


def _first_stage_reduces_across_threads(f):
    [first_stage] = f["total"].definition.inputs
    return any(axis.kind == "reduction" and axis.parallel_type == "TIDx" for axis in first_stage.loop_domain)


one_number = wb.Exercise(
    "One number, many blocks",
    "All 65,536 squares go into a single sum. Share that work among many blocks.",
    start=_sum_of_squares,
    goals=[
        goals.blocks_at_least(32),
        goals.trips_at_most(64),
        goals.traffic_at_most(280_000),
    ],
    hints=[
        "A reduction axis can be BIDx too. Split it in three, for blocks, a serial loop and threads.",
        "Call rfactor on the serial loop. Then follow the lesson's recipe, "
        "with the new tensor as the reference.",
    ],
    mistakes=[
        wb.Mistake(
            "The loop that you passed to rfactor is TIDx, but it should stay serial. If you propagated from "
            "total, that moved this loop innermost. Propagate from the tensor that rfactor returns.",
            _first_stage_reduces_across_threads,
        ),
        wb.Mistake(
            "The lesson gave a block to each row, but here there is only one sum. "
            "Give BIDx to the outer part of the reduction axis.",
            lambda f: "TIDx" in _types_used(f) and _types_used(f).isdisjoint({"BIDx", "BIDy", "BIDz"}),
        ),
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
    # row is needed after the sum, so it is persistent. Each of 256 threads holds 8 of its values.
    y = f["y"].split(1, 256).propagate()
    y.parallelize(0, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(y)
    f.inline_most()


_ROW_IS_SHARED = wb.Mistake(
    "In shared memory, the buffer of row holds a whole row. Keep it in registers, where each thread "
    "holds only its own part.",
    lambda f: memory(f, "row") == "shared",
)

unit_rows = wb.Exercise(
    "Rows of length one",
    """Each row of 2,048 elements is divided by its length. Read `x` once, write `y` once,
    and keep at most 8 values of any tensor in a thread.""",
    start=lambda: _rms_norm((8, 2048)),
    goals=[goals.kernels_at_most(1), goals.traffic_at_most(2 * 8 * 2048 * 4), goals.buffers_at_most(8)],
    hints=[
        "row is a persistent buffer, so inlining cannot make it smaller than a row. What else can?",
        "Use a block for each row, and enough threads that each holds 8 values.",
    ],
    mistakes=[
        _ROW_IS_SHARED,
        wb.Mistake(
            "These rows are twice as long as the lesson's, "
            "so each of 128 threads holds 16 values. Use more threads.",
            lambda f: ("TIDx", 128) in zip(parallel_types(f["row"]), extents(f["row"]), strict=True),
        ),
        wb.Mistake(
            "row is needed after the sum, so inlining alone leaves it a whole row. "
            "Spread the row over threads.",
            lambda f: f["row"].inline_position and "TIDx" not in _types_used(f),
        ),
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
    # Before the sum, thread t held elements t, t + 128, ... After the sum, it read 8t to 8t + 7.
    # Both halves must distribute the row in the same way, so schedule them from one reference.
    f.clear_schedule()
    total = f["total"].split(1, 128).propagate()
    total.parallelize(0, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(total)
    f.inline_most()


two_halves = wb.Exercise(
    "Fix: the two halves disagree",
    """The tensors before the sum and those after it were scheduled separately, each with 128 threads.
    Fix the schedule, and keep `row` in registers.""",
    start=_two_ways_to_split,
    goals=[goals.kernels_at_most(1), goals.traffic_at_most(2 * 8 * 1024 * 4), goals.buffers_at_most(8)],
    hints=[
        "Which elements of row does thread 1 write, and which does it read for y?",
        "Call f.clear_schedule(), and schedule every tensor from one reference.",
    ],
    mistakes=[
        _ROW_IS_SHARED,
        wb.Mistake(
            "row and y are still split by different factors, so their thread loops are not mapped, and "
            "parallelize_like cannot make them agree. Call f.clear_schedule(), and use one reference.",
            lambda f: (extents(f["row"]), extents(f["y"])) == ([8, 8, 128], [8, 128, 8]),
        ),
    ],
    solution=two_halves_solution,
)
