"""Lesson 3."""

import workbench as wb
from workbench import goals


def _same_loops(tensor, reference):
    def test(f):
        counts = [len(f.describe()["tensors"][name]["loop"]) for name in (tensor, reference)]
        pairs = ((f"{tensor}:{k}", f"{reference}:{k}") for k in range(counts[0]))
        return counts[0] == counts[1] and all(f.why_mapped(*pair).mapped for pair in pairs)

    return goals.that(f"each loop of {tensor} is exactly mapped to that of {reference}", test)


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
    "Give `y` the loops `[6, 8]`, and give `a`, `b` and `c` the very same ones.",
    start=_diamond,
    goals=[goals.loops("y", [6, 8]), *(_same_loops(name, "y") for name in "abc")],
    hints=["y has 48 elements: merge, then split.", "You need not repeat that by hand. See propagate."],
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
    # Across the transpose, axis 1 of y is axis 0 of a. So the split of a cut the other set.
    # Propagation follows sets, not positions, and replaces the loops that do not match.
    f["y"].propagate()


look_alike = wb.Exercise(
    "Mend: loops that only look alike",
    """Someone called `split(1, 4)` on each of `a`, `t` and `y`, and all three now have the extents
    `[8, 2, 4]`. Yet the loops of `a` are not those of `y`. Find out why, and mend it.""",
    start=_alike_by_eye,
    goals=[goals.loops("y", [8, 2, 4]), _same_loops("t", "y"), _same_loops("a", "y")],
    hints=[
        "Ask f.why_mapped('a:2', 'y:2'), or look at the colours in the picture.",
        "t is the transpose of a. Which axis of a is in the set of the axis that y split?",
    ],
    solution=look_alike_solution,
)
