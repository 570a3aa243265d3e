"""Lesson 9."""

import numpy as np

import workbench as wb
from exercises.inspecting import memory
from workbench import goals


def _has_conflicts(f):
    """For the write of tile, and for its read."""
    return (f.bank_conflicts().ways > 1).tolist()


def _cells(f):
    return f.addresses("tile").size


def _row_step(f):
    """How far the second row of tile starts from the first."""
    addresses = f.addresses("tile").array
    return addresses[1, 0] - addresses[0, 0]


def _goals(cells):
    return [
        goals.bank_conflicts_at_most(0),
        goals.buffers_at_most(cells),
        goals.that("tile is in shared memory", lambda f: memory(f, "tile") == "shared"),
        goals.sectors_at_most(4),
        goals.threads_at_least(32),
        goals.trips_at_most(64),
    ]


_NOT_SHARED = wb.Mistake(
    "You moved tile out of shared memory. Keep it there, and change its layout instead.",
    lambda f: memory(f, "tile") != "shared",
)
_MOVED_TO_THE_WRITE = wb.Mistake(
    "The reads have no conflict now, but the writes do. The write goes along a row and the read goes down a "
    "column, so no order of the two axes suits both.",
    lambda f: _has_conflicts(f) == [True, False],
)
_UNCOALESCED = wb.Mistake(
    "You moved TIDx to another loop, so the accesses to global memory are no longer coalesced. Leave the "
    "loops as they were, and change only where the elements of tile are stored.",
    lambda f: f.check().counts.sectors_per_request.max() > 4,
)


def _down_the_columns():
    f = wb.Fusion()
    tile = wb.set(f.input("x", (32, 48), order=(1, 0)), name="tile").set_memory("shared")
    y = f.output(wb.exp(tile, name="y")).set_allocation_order((1, 0))
    f.parallelize_like(y.parallelize(0, "TIDx"))
    return f


def columns_solution(f):
    # Both accesses go down a column, so it is enough to store each column contiguously.
    f["tile"].set_allocation_order((1, 0))


columns = wb.Exercise(
    "Fix: both accesses go down a column",
    """`x` and `y` are stored column by column, so `TIDx` is on axis 0. `tile` is 32 by 48, and is stored row
    by row. Remove its bank conflicts without changing its size.""",
    start=_down_the_columns,
    goals=[*_goals(32 * 48), goals.that("tile holds the whole matrix", lambda f: _cells(f) >= 32 * 48)],
    mistakes=[
        _NOT_SHARED,
        wb.Mistake(
            "Inlining leaves only one column in tile. Keep the whole matrix there, and change its layout.",
            lambda f: _cells(f) < 32 * 48,
        ),
        wb.Mistake(
            "Padding makes tile larger. Both accesses go in the same direction, so another order of its axes "
            "is enough.",
            lambda f: _cells(f) > 32 * 48,
        ),
        wb.Mistake(
            "You changed the layout of x, but the conflicts are in tile, which has its own layout.",
            lambda f: f.describe()["tensors"]["x"]["allocation"] != [1, 0],
        ),
        _UNCOALESCED,
    ],
    hints=[
        "f.bank_conflicts() has a row for the write and a row for the read. Do they differ?",
        "Make the axis that has TIDx innermost in memory, with set_allocation_order.",
    ],
    solution=columns_solution,
)


def _wide_transpose():
    f = wb.Fusion()
    tile = wb.set(f.input("x", (32, 64)), name="tile").set_memory("shared").parallelize(1, "TIDx")
    f.output(wb.transpose(tile, 0, 1, name="y")).parallelize(1, "TIDx")
    return f


def padding_solution(f):
    # Rows of 65 cells put each row one bank after the previous row.
    tile = f["tile"]
    tile.set_allocation_domain([0, tile.resize_id(1, 0, 1)])


padding = wb.Exercise(
    "Fix: a tile that is not square",
    """This transpose has a tile of 32 by 64, and an XOR swizzle needs two equal extents. Remove the bank
    conflicts with at most 64 extra cells.""",
    start=_wide_transpose,
    goals=_goals(32 * 64 + 64),
    mistakes=[
        _NOT_SHARED,
        _MOVED_TO_THE_WRITE,
        wb.Mistake(
            "You added a row, which moves no element to another bank. Make each row longer instead.",
            lambda f: _cells(f) > 32 * 64 and _row_step(f) == 64,
        ),
        wb.Mistake(
            "The padded rows have an even length, so a column still misses half of the banks. Make their "
            "length odd.",
            lambda f: _row_step(f) > 64 and _row_step(f) % 2 == 0,
        ),
        _UNCOALESCED,
        wb.Mistake(
            "tile still has its first layout. resize_id only makes a new axis, so pass that axis to "
            "set_allocation_domain.",
            lambda f: "resize_id" in f.history().code[f.step],
        ),
    ],
    hints=[
        "A row of 64 cells goes around the 32 banks exactly twice, so every row starts in bank 0.",
        "Make a longer axis with resize_id, and use it in set_allocation_domain.",
    ],
    solution=padding_solution,
)


def _tiled_transpose():
    f = wb.Fusion()
    tile = wb.set(f.input("x", (64, 96)), name="tile").set_memory("shared")
    y = f.output(wb.transpose(tile, 0, 1, name="y"))
    tile.tile([0, 1], [32, 32]).propagate().parallelize(0, "BIDy").parallelize(1, "BIDx")
    f.parallelize_like(tile)
    tile.inline_at(2).parallelize(2, "TIDy").parallelize(3, "TIDx")
    y.parallelize(2, "TIDx").parallelize(3, "TIDy")
    return f


def _keeps_its_columns(f):
    """Whether tile is swizzled, but each element is still in the bank of its column."""
    addresses = f.addresses("tile")
    return addresses.before is not None and np.array_equal(addresses.banks, addresses.before.banks)


def transpose_solution(f):
    # Loops 0 and 1 choose the tile. Loops 2 and 3 are its rows and its columns.
    f["tile"].swizzle(2, 3, mode="data")


transpose = wb.Exercise(
    "Fix: the transpose of lesson 7",
    """Each block transposes a tile of 32 by 32 through shared memory. Remove the bank conflicts without
    making the tile larger.""",
    start=_tiled_transpose,
    goals=_goals(32 * 32),
    mistakes=[
        _NOT_SHARED,
        _MOVED_TO_THE_WRITE,
        wb.Mistake(
            "Padding makes the tile larger. A swizzle needs no extra cells.",
            lambda f: _cells(f) > 32 * 32,
        ),
        wb.Mistake(
            "Your swizzle moves each element to another row of the same column, so it stays in its bank. "
            "Give swizzle the loop over rows first, and the loop over columns second.",
            _keeps_its_columns,
        ),
        _UNCOALESCED,
    ],
    hints=[
        "Print f. Which two loops of tile run inside one tile?",
        'Call swizzle on those two loops of tile, with mode="data".',
    ],
    solution=transpose_solution,
)
