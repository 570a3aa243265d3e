"""A small schedule with knobs, to time and to sweep."""

import workbench as wb


def scaled(threads=32, vector=1, shape=("N",)):
    f = wb.Fusion()
    out = f.output(wb.add(f.input("x", shape) * 2, 1, name="out"))
    out.split(0, vector).split(0, threads).propagate().parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(out)
    f.inline_most()
    return f
