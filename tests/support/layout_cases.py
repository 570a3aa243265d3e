"""C++ schedules with hand-set domains and swizzles, for both the workbench and the real nvFuser."""

from support.paths import ROOT

ANSWERS = ROOT / "tests/data/nvfuser_layouts.jsonl.gz"


def _size(number):
    return f"IrBuilder::create<Val>({number}L, DataType::Index)"


def _chain(shape, first="neg(x)", second="sin(t)", dtype="Float"):
    return (
        f"auto x = makeContigConcreteTensor({{{shape}}}, DataType::{dtype});\nfusion.addInput(x);\n"
        f"auto t = {first};\nauto y = {second};\nfusion.addOutput(y);\n"
    )


def _halves(tensor, axis, factor, inner="true"):
    return f"auto [a, b] = IterDomain::split({tensor}->axis({axis}), {_size(factor)}, {inner});\n"


def _bound(tensor, *types):
    return "".join(
        f"{tensor}->axis({k})->parallelize(ParallelType::{x});\n" for k, x in enumerate(types) if x
    )


def _stored(tensor, axes):
    return f"{tensor}->setAllocationDomain({{{axes}}}, true);\n"


def _transpose(side=32, dtype="Float"):
    """A tile goes through shared memory. A warp writes one of its rows, and reads one of its columns."""
    definition = _chain(f"{side}, {side}", "set(x)", "transpose(t, 0, 1)", dtype)
    return definition + SHARED + _bound("t", None, "TIDx") + _bound("y", None, "TIDx")


def _swizzled(x="t->axis(0)", y="t->axis(1)", kind="XOR"):
    return f"auto [p, q] = IterDomain::swizzle(SwizzleType::{kind}, {x}, {y});\n"


SHARED = "t->setMemoryType(MemoryType::Shared);\n"
GRID, SQUARE = _chain("6, 8"), _chain("8, 8")
FLATTENED = _chain("4, 6", "reshape(x, {4, 6}, {24})")
SUMMED = _chain("6, 8", "neg(x)", "sum(t, {1})")
AS_LOOPS = "t->setAllocationDomain(t->getLoopDomain(), true);\n"

CASES = {
    # Allocation domains
    "split registers": GRID + _halves("t", 1, 4) + _stored("t", "a, t->axis(0), b"),
    "split shared": GRID + SHARED + _halves("t", 1, 4) + _stored("t", "b, t->axis(0), a"),
    "outer split": GRID + SHARED + _halves("t", 0, 2, "false") + _stored("t", "b, t->axis(1), a"),
    "indivisible split": GRID + SHARED + _halves("t", 1, 3) + _stored("t", "a, t->axis(0), b"),
    "merged": GRID + SHARED + _stored("t", "IterDomain::merge(t->axis(1), t->axis(0))"),
    "split output": GRID + _halves("y", 1, 4) + _stored("y", "y->axis(0), a, b"),
    "tiled output": GRID + _halves("y", 1, 4) + _stored("y", "a, y->axis(0), b"),
    "merged output": GRID + _stored("y", "IterDomain::merge(y->axis(1), y->axis(0))"),
    "merged input": GRID + _stored("x", "IterDomain::merge(x->axis(1), x->axis(0))"),
    "as the loops": GRID + SHARED + "t->merge(0);\nt->split(0, 16);\nt->reorder({{0, 1}});\n" + AS_LOOPS,
    "inlined": GRID + "t->split(1, 4);\ny->split(1, 4);\n" + AS_LOOPS + "t->inlineAt(2);\n",
    "root of a reshape": FLATTENED + SHARED + _stored("t", "t->getRootDomain()[1], t->getRootDomain()[0]"),
    "with a reduction": SUMMED + _halves("y", 0, 2) + _stored("y", "a, y->axis(1), b"),
    "padded rows": _transpose()
    + _stored("t", f"t->axis(0), IterDomain::resize(t->axis(1), {_size(0)}, {_size(1)})"),
    "a half is missing": GRID + _halves("t", 1, 4) + _stored("t", "a, t->axis(0)"),
    "an axis is missing": GRID + _stored("t", "t->axis(0)"),
    "an axis twice": GRID + _stored("t", "t->axis(0), t->axis(1), t->axis(1)"),
    "an axis and its halves": GRID + _halves("t", 1, 4) + _stored("t", "t->axis(0), t->axis(1), a, b"),
    "another tensor's axis": GRID + _stored("t", "t->axis(0), y->axis(1)"),
    "a reduction merged in": SUMMED + _stored("y", "IterDomain::merge(y->axis(0), y->axis(1))"),
    "a vector along memory": _chain("6, 8", "neg(x)", "set(t)")
    + "y->split(1, 4);\ny->setAllocationDomain({y->axis(1), y->axis(0), y->axis(2)}, true);\n"
    + _bound("y", None, None, "Vectorize"),
    "a vector across memory": _chain("6, 8", "neg(x)", "set(t)")
    + "y->split(1, 4);\ny->setAllocationDomain({y->axis(2), y->axis(0), y->axis(1)}, true);\n"
    + _bound("y", None, None, "Vectorize"),
    # commitLeafToLogical
    "commit a split": GRID + "y->split(1, 4);\ny->commitLeafToLogical();\n",
    "commit a transpose": GRID + "y->reorder({{0, 1}});\ny->commitLeafToLogical();\n",
    "commit and go on": GRID + "y->merge(0);\ny->split(0, 12);\ny->commitLeafToLogical();\ny->split(1, 5);\n",
    "commit an intermediate": GRID + "t->split(1, 4);\nt->commitLeafToLogical();\n",
    "commit an indivisible split": GRID + "y->split(1, 3);\ny->commitLeafToLogical();\n",
    # Loop domains
    "loops by hand": GRID + _halves("t", 1, 3) + "t->setLoopDomain({b, t->axis(0), a});\n",
    "parallel before it is a loop": GRID
    + _halves("y", 1, 4)
    + "b->parallelize(ParallelType::TIDx);\ny->setLoopDomain({y->axis(0), a, b});\n",
    "loops over the root": FLATTENED + "t->setLoopDomain(t->getRootDomain());\n",
    "loops over a resize": GRID
    + f"t->setLoopDomain({{t->axis(0), IterDomain::resize(t->axis(1), {_size(2)}, {_size(1)})}});\n",
    "loops over a clone": "auto x = makeContigConcreteTensor({8}, DataType::Float);\nfusion.addInput(x);\n"
    "auto w = makeContigConcreteTensor({8, 6}, DataType::Float);\nfusion.addInput(w);\n"
    "auto t = neg(x);\nauto y = add(broadcast(t, {false, true}), w);\nfusion.addOutput(y);\n"
    "t->setLoopDomain({t->axis(0), y->axis(1)->cloneWithoutRFactor(true)});\n",
    "loops lack a half": GRID + _halves("t", 1, 4) + "t->setLoopDomain({t->axis(0), a});\n",
    "a loop twice": GRID + "t->setLoopDomain({t->axis(0), t->axis(1), t->axis(0)});\n",
    # Swizzles and banks
    "a plain tile": _transpose(),
    "a plain tile of halves": _transpose(dtype="Half"),
    "a plain tile of doubles": _transpose(dtype="Double"),
    "a small plain tile": _transpose(16),
    "a tile stored by columns": _transpose() + _stored("t", "t->axis(1), t->axis(0)"),
    "a swizzled tile": _transpose() + _swizzled() + _stored("t", "p, q"),
    "a swizzled tile of halves": _transpose(dtype="Half") + _swizzled() + _stored("t", "p, q"),
    "a swizzle of vectors": _transpose()
    + _halves("t", 1, 4)
    + f"auto [c, d] = IterDomain::split(t->axis(0), {_size(8)}, true);\n"
    + _swizzled("d", "a")
    + _stored("t", "c, p, q, b"),
    "a cyclic shift": _transpose() + _swizzled(kind="CyclicShift") + _stored("t", "p, q"),
    "swizzled loops": SQUARE + SHARED + "t->swizzle(SwizzleType::XOR, 0, 1);\n" + AS_LOOPS,
    "unequal extents": _chain("4, 8") + "t->swizzle(SwizzleType::XOR, 0, 1);\n",
    "not a power of two": _chain("6, 6") + "t->swizzle(SwizzleType::XOR, 0, 1);\n",
    "symbolic extents": _chain("-1, -1") + "t->swizzle(SwizzleType::XOR, 0, 1);\n",
    "a swizzled reduction": _chain("8, 8", "neg(x)", "sum(t, {1})") + "y->swizzle(SwizzleType::XOR, 0, 1);\n",
}
