"""Lesson 11: indirect loads."""

import numpy as np

import workbench as wb

_ROWS, _WIDTH, _TOKENS = 50, 64, 32


def _padded_inputs():
    random = np.random.default_rng(0)
    table, ids = random.standard_normal((_ROWS, _WIDTH), np.float32), random.integers(0, _ROWS, _TOKENS)
    ids[-5:] = -1
    return table, ids


def _promised():
    f = wb.Fusion()
    table, ids = f.input("table", (_ROWS, _WIDTH)), f.input("ids", [_TOKENS], "int64")
    f.output(wb.compute((_TOKENS, _WIDTH), lambda i, j: table[ids[i], j], name="y")).out_of_bounds("promise")
    return f


def padding_solution(f):
    # clamp would pass the checker too, but it would give row 0 for the padding.
    f["y"].out_of_bounds("fill", value=0)


def _policy(f):
    return f.indirect_loads()[0].policy


padding = wb.Exercise(
    "Fix: a broken promise",
    """This embedding promises that `ids` is in bounds. But the inputs are padded with the id -1,
    for which `y` should have a row of zeros. The check uses such inputs.""",
    start=_promised,
    inputs=_padded_inputs,
    expected=lambda table, ids: np.where(ids[:, None] >= 0, table[ids], 0),
    hints=["Three policies of out_of_bounds are safe. Only one of them gives a value of your choice."],
    mistakes=[
        wb.Mistake(
            "The policy 'clamp' is safe, but it reads row 0 for the id -1, and the task asks for zeros.",
            lambda f: _policy(f) == "clamp",
        ),
        wb.Mistake(
            "The policy 'error' fails the run, but here the id -1 is expected and needs a value.",
            lambda f: _policy(f) == "error",
        ),
    ],
    solution=padding_solution,
)
