"""Lesson 10."""

import math

import workbench as wb
from exercises.inspecting import extents, memory, parallel_types
from workbench import goals


def _rows():
    f = wb.Fusion()
    x = f.input("x", (4, 1024))
    y = f.output(wb.exp(x, name="y"))
    x.cache_after(name="staged").set_memory("shared")
    y.split(1, 128).propagate().parallelize(0, "BIDx").parallelize(2, "TIDx")
    f.parallelize_like(y)
    return f


def _distance(f):
    """How many iterations before its use a load is issued. Without a circular buffer, that is 0."""
    try:
        loads = f.timeline("staged").loads
    except wb.Error:
        return 0
    return (loads.iteration - loads.issued).min()


def three_ahead_solution(f):
    # Three loads are ahead while a fourth slot is read, so the buffer needs four stages.
    f["staged"].inline_at(2).set_op_type("CpAsync").circular_buffer(4)


three_ahead = wb.Exercise(
    "Three iterations ahead",
    """`staged` holds a whole row of `x`. Load it asynchronously in pieces of 128 instead, and issue each load
    three iterations before its piece is read. Use no more shared memory than that needs.""",
    start=_rows,
    goals=[
        goals.that("staged is loaded with CpAsync", lambda f: f["staged"].op_type == "CpAsync"),
        goals.that("each load is issued three iterations ahead", lambda f: _distance(f) == 3),
        goals.buffers_at_most(512),
        goals.threads_at_least(128),
    ],
    mistakes=[
        wb.Mistake(
            "staged does not share the serial loop with y, so it has no loop in which to run ahead. Inline "
            "it at position 2.",
            lambda f: f["staged"].inline_position < 2,
        ),
        wb.Mistake(
            "staged has only one slot, so nothing is loaded ahead. Give it a circular buffer.",
            lambda f: _distance(f) == 0,
        ),
        wb.Mistake(
            "One slot is always being read, so three stages load only two iterations ahead. You need one "
            "stage more than the prefetch distance.",
            lambda f: f.addresses("staged").size < 512,
        ),
        wb.Mistake(
            "The buffer has more stages than it needs. Each stage takes 128 cells of shared memory.",
            lambda f: f.addresses("staged").size > 512,
        ),
        wb.Mistake(
            "The loads are issued early, but each is an ordinary copy, so the thread waits for it at once. "
            'Call set_op_type("CpAsync").',
            lambda f: f["staged"].op_type == "Set",
        ),
    ],
    hints=[
        "The steps are inline_at, set_op_type and circular_buffer.",
        'f.timeline("staged") shows when each load is issued and when it is read.',
    ],
    solution=three_ahead_solution,
)


def _matrix():
    f = wb.Fusion()
    x = f.input("x", (48, 100))
    f.output(wb.neg(x, name="y"))
    x.cache_after(op_type="CpAsyncBulkTensorTile", name="staged").set_memory("shared")
    return f


def _box(f):
    return f.tensor_map("staged").dimensions.box.tolist()


def _fits_exactly(f):
    return not f.tensor_map("staged").dimensions.out_of_bounds.any()


def exact_boxes_solution(f):
    # The width must divide 100, and must be a multiple of 4 floats. That leaves 4, 20 and 100.
    y = f["y"].tile([0, 1], [16, 20]).propagate()
    y.parallelize(0, "BIDy").parallelize(1, "BIDx")
    f.parallelize_like(y)
    f["staged"].parallelize(2, "Bulk").parallelize(3, "Bulk")
    y.parallelize(2, "TIDy").parallelize(3, "TIDx")


exact_boxes = wb.Exercise(
    "Boxes that fit exactly",
    """`x` is 48 by 100, and `staged` is a TMA copy of it that has no schedule yet. Give each block one box of
    256 to 512 elements, and let no box reach past an edge of `x`.""",
    start=_matrix,
    goals=[
        goals.that("a box has 256 to 512 elements", lambda f: 256 <= math.prod(_box(f)) <= 512),
        goals.that("no box reaches past an edge", _fits_exactly),
        goals.buffers_at_most(512),
        goals.blocks_at_least(10),
        goals.threads_at_least(16),
    ],
    mistakes=[
        wb.Mistake(
            "TMA copies between global and shared memory, so keep staged in shared memory.",
            lambda f: memory(f, "staged") != "shared",
        ),
        wb.Mistake(
            "Bulk belongs on the copy, which is staged. y computes its elements with threads.",
            lambda f: "Bulk" in parallel_types(f["y"]),
        ),
        wb.Mistake(
            "A loop of staged inside the tile is not Bulk, so one instruction does not copy the whole tile. "
            "Make both inner loops Bulk after you call parallelize_like.",
            lambda f: len(extents(f["staged"])) == 4 and parallel_types(f["staged"])[2:] != ["Bulk", "Bulk"],
        ),
        wb.Mistake(
            "A row of your box is not a multiple of 16 bytes. Its width must be a multiple of 4 floats.",
            lambda f: "Bulk" in parallel_types(f["staged"]) and _box(f)[-1] % 4,
        ),
        wb.Mistake(
            "TMA accepts your box, but the last one reaches past an edge. Its height must divide 48, and its "
            "width must divide 100.",
            lambda f: not _fits_exactly(f),
        ),
    ],
    hints=[
        "Tile y, propagate, and put the two outer loops on blocks. Then make the inner loops of staged Bulk.",
        "Which divisors of 100 are multiples of 4?",
    ],
    solution=exact_boxes_solution,
)
