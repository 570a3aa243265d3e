"""Lesson 10."""

import numpy as np

import workbench as wb
from workbench import goals

_ROWS, _WIDTH, _TOKENS = 50, 64, 32


def _tables():
    f = wb.Fusion()
    f.input("table", (_ROWS, _WIDTH))
    f.input("ids", [_TOKENS], "int64")
    return f


def _embedding():
    f = _tables()
    f.output(wb.compute((_TOKENS, _WIDTH), lambda i, j: f["table"][f["ids"][i], j], name="y"))
    return f


def _inputs(low, high):
    random = np.random.default_rng(0)
    return random.standard_normal((_ROWS, _WIDTH), np.float32), random.integers(low, high, _TOKENS)


def _padded_inputs():
    table, ids = _inputs(0, _ROWS)
    ids[-5:] = -1
    return table, ids


def _promised():
    f = _embedding()
    f["y"].out_of_bounds("promise")
    return f


def padding_solution(f):
    # clamp would pass the checker too, but it would give row 0 for the padding.
    f["y"].out_of_bounds("fill", value=0)


padding = wb.Exercise(
    "Mend: a broken promise",
    """To save the test, someone promised that `ids` stays in bounds. But sentences are padded with the id -1,
    for which `y` should have a row of zeros. The check uses such inputs.""",
    start=_promised,
    inputs=_padded_inputs,
    expected=lambda table, ids: np.where(ids[:, None] >= 0, table[ids], 0),
    hints=["Three policies are safe. Only one gives a value of your choice."],
    solution=padding_solution,
)


def hashed_solution(f):
    # Whatever ids holds, % 50 is from 0 to 49. The workbench proves that, and leaves the test out.
    table, ids = f["table"], f["ids"]
    f.output(wb.compute((32, 64), lambda i, j: table[ids[i] % 50, j]))


hashed = wb.Exercise(
    "A load that needs no test",
    """The fusion has only `table` and `ids`, and the ids are hashes: any integers at all. Add an output equal
    to NumPy's `table[ids % 50]`, and then look for a `require` in the loop nest.""",
    start=_tables,
    inputs=lambda: _inputs(-(2**40), 2**40),
    expected=lambda table, ids: table[ids % _ROWS],
    goals=[
        goals.that("every index proven in bounds", lambda f: all(x.is_bounded for x in f.indirect_loads()))
    ],
    hints=["Start from the lesson's wb.compute. The shape is (32, 64).", "A formula can use % on an index."],
    solution=hashed_solution,
)


def _a_thread_for_each_token():
    f = _embedding()
    f["y"].parallelize(0, "TIDx")
    return f


def scattered_solution(f):
    # The data picks the row, but the columns are still adjacent. So a warp should share a token.
    f["y"].parallelize(0, "BIDx").parallelize(1, "TIDx")


scattered = wb.Exercise(
    "Mend: a thread for each token",
    "Each thread copies one row of the table, so a warp reads from all over it.",
    start=_a_thread_for_each_token,
    goals=[goals.sectors_at_most(4), goals.threads_at_least(32), goals.trips_at_most(2)],
    hints=["Only one of the two indices of table comes from data. Which loop runs along the other?"],
    solution=scattered_solution,
)
