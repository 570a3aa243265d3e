"""Lesson 3."""

import workbench as wb
from exercises.inspecting import extents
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
    "`y` is already split. Compute `a` and `b` inside its loops.",
    start=_tiled_chain,
    goals=[goals.loops("y", [16, 4, 64]), goals.one_loop_nest(), goals.buffers_at_most(128)],
    hints=[
        "Try f.inline_most(), and then call f.why('b').",
        "First give a and b the loops of y, as in lesson 2. Then inline.",
    ],
    mistakes=[
        wb.Mistake(
            "You propagated from a tensor that was not split, which undid the split of y. Propagate from y.",
            lambda f: extents(f["y"]) == [16, 256],
        ),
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
    # An extra merge gave a an outer loop that b does not have, so a could share no loop.
    f.uninline_all()  # shared loops cannot be transformed
    f["y"].propagate()
    f.inline_most()


stuck = wb.Exercise(
    "Fix: inline_most was not enough",
    """This schedule ends with `inline_most`, but one tensor still has a full-sized buffer.
    Fix that without changing the loops of `y`.""",
    start=_split_twice,
    goals=[goals.loops("y", [16, 8, 32]), goals.one_loop_nest(), goals.buffers_at_most(1)],
    hints=[
        "Which computed tensor does print(f) not show as inlined? Call f.why on it.",
        "Pass one of its fixes to f.apply. Or call f.uninline_all(), propagate from y, and inline again.",
    ],
    mistakes=[
        wb.Mistake(
            "You propagated from a, which spread its extra merge to y. Use y as the reference.",
            lambda f: extents(f["y"]) == [128, 32],
        ),
    ],
    solution=stuck_solution,
)


def _column_sums():
    f = wb.Fusion()
    total = wb.sum(wb.exp(f.input("x", (32, 64)), name="e"), [0], name="total")
    f.output(wb.log(total, name="y"))
    return f


def columns_solution(f):
    # Inlining stops at a reduction, and here the reduction is the outermost loop. So move it inwards.
    f["total"].reorder({0: 1}).propagate()
    f.inline_most()


columns = wb.Exercise(
    "Sums down the columns",
    "This is the lesson's fusion, but it sums over axis 0. Reduce every buffer to one element.",
    start=_column_sums,
    goals=[goals.one_loop_nest(), goals.buffers_at_most(1)],
    hints=[
        "total can share only the loops that are outside its reduction. Which loops are those now?",
        "Reorder total, and propagate from it, before you inline.",
    ],
    mistakes=[
        wb.Mistake(
            "The reduction is still the outermost loop of total, so total can share no loop with y. "
            "Reorder total before you inline.",
            lambda f: f["total"].axis(0).kind == "reduction",
        ),
    ],
    solution=columns_solution,
)
