"""Lesson 4."""

import workbench as wb
from workbench import goals


def _chain():
    f = wb.Fusion()
    a = wb.neg(f.input("x", (16, 256)), name="a")
    f.output(wb.sqrt(wb.exp(a, name="b"), name="y"))
    return f


def _tiled_chain():
    f = _chain()
    f["y"].split(1, 64)
    return f


def one_nest_solution(f):
    f["y"].propagate()  # loops must match before they can be shared
    f["a"].inline_at(2)  # sharing [16, 4] leaves 64 elements in each buffer
    f["b"].inline_at(2)  # f.inline_most() would pass too, with 1 element


one_nest = wb.Exercise(
    "One loop nest",
    "`y` has its loops already. Compute `a` and `b` inside them.",
    start=_tiled_chain,
    goals=[goals.loops("y", [16, 4, 64]), goals.one_loop_nest(), goals.buffers_at_most(128)],
    hints=[
        "Try f.inline_most(), and then ask f.why('b').",
        "Give a and b the loops of y first, as in the last lesson. Then inline.",
    ],
    solution=one_nest_solution,
)


def _split_twice():
    f = _chain()
    f["y"].split(1, 32).propagate()
    f["a"].merge(0)
    f.inline_most()
    return f


def stuck_solution(f):
    # A stray merge gave a an outer loop that b lacks, so a could not share even that one.
    f.uninline_all()  # shared loops cannot be transformed
    f["y"].propagate()
    f.inline_most()


stuck = wb.Exercise(
    "Mend: inline_most was not enough",
    "This schedule ends with `inline_most`, and still keeps a whole tensor. Leave the loops of `y` alone.",
    start=_split_twice,
    goals=[goals.loops("y", [16, 8, 32]), goals.one_loop_nest(), goals.buffers_at_most(1)],
    hints=[
        "Which tensor does print(f) not call inlined? Ask f.why about it.",
        "f.why(...).fixes holds steps for f.apply. Or uninline all, propagate from y and inline again.",
    ],
    solution=stuck_solution,
)


def _column_sums():
    f = wb.Fusion()
    total = wb.sum(wb.exp(f.input("x", (32, 64)), name="e"), [0], name="total")
    f.output(wb.log(total, name="y"))
    return f


def columns_solution(f):
    # Inlining stops at a reduction, and here that is the first loop. So move it inwards.
    f["total"].reorder({0: 1}).propagate()
    f.inline_most()


columns = wb.Exercise(
    "Sums down the columns",
    "This is the lesson's fusion, but it sums over axis 0. Get every buffer down to one element.",
    start=_column_sums,
    goals=[goals.one_loop_nest(), goals.buffers_at_most(1)],
    hints=[
        "Only the loops outside a reduction can be shared with its consumer. Which are those now?",
        "Reorder total, and propagate from it, before you inline.",
    ],
    solution=columns_solution,
)
