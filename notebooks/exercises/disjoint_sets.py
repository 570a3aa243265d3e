"""Lesson 2."""

import workbench as wb
from exercises.inspecting import extents, mapped
from workbench import goals


def _same_loops(tensor, reference):
    text = f"the loops of {tensor} are mapped to those of {reference}"
    return goals.that(text, lambda f: mapped(f, tensor, reference))


def _diamond():
    f = wb.Fusion()
    a = wb.exp(f.input("x", (4, 12)), name="a")
    f.output(wb.add(wb.sin(a, name="b"), wb.cos(a, name="c"), name="y"))
    return f


def one_reference_solution(f):
    f["y"].merge(0).split(0, 8)  # schedule one tensor, the reference
    f["y"].propagate()  # and replay its transforms on the axes in the same sets


one_reference = wb.Exercise(
    "Four tensors, one schedule",
    "Give `y` the loops `[6, 8]`, and give `a`, `b` and `c` loops that are mapped to them.",
    start=_diamond,
    goals=[goals.loops("y", [6, 8]), *(_same_loops(name, "y") for name in "abc")],
    hints=[
        "y has 48 elements. Merge its axes, and then split.",
        "Call propagate() on y for the other tensors.",
    ],
    mistakes=[
        wb.Mistake(
            "The factor of a split is its inner extent, so split by 8 to get [6, 8].",
            lambda f: extents(f["y"]) == [8, 6],
        ),
    ],
    solution=one_reference_solution,
)


def _alike_by_eye():
    f = wb.Fusion()
    a = wb.exp(f.input("x", (8, 8)), name="a")
    y = f.output(wb.neg(wb.transpose(a, 0, 1, name="t"), name="y"))
    for tensor in (a, f["t"], y):
        tensor.split(1, 4)
    return f


def look_alike_solution(f):
    # Because of the transpose, axis 1 of y is mapped to axis 0 of a, so a was split along the other set.
    # Propagation follows sets rather than positions, and replaces the loops that do not match.
    f["y"].propagate()


look_alike = wb.Exercise(
    "Fix: loops that only look alike",
    """`split(1, 4)` was called on each of `a`, `t` and `y`, and all three now have the extents `[8, 2, 4]`.
    Yet the loops of `a` are not mapped to those of `y`. Find out why, and fix it.""",
    start=_alike_by_eye,
    goals=[goals.loops("y", [8, 2, 4]), _same_loops("t", "y"), _same_loops("a", "y")],
    hints=[
        "Call f.why_mapped('a:2', 'y:2'), or look at the colours in the picture.",
        "t is the transpose of a. Which axis of a is mapped to the axis that was split in y?",
    ],
    mistakes=[
        wb.Mistake(
            "Reordering a does not help, because the wrong axis of a was split. Propagate from y instead.",
            lambda f: extents(f["a"]) != [8, 2, 4] and sorted(extents(f["a"])) == [2, 4, 8],
        ),
    ],
    solution=look_alike_solution,
)
