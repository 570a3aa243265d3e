"""When a read at computed indices, as of a slice, a cat or a reshape, falls into whole vectors."""

from __future__ import annotations

from workbench.arith.evaluate import is_extent
from workbench.arith.expr import Call, Const, Expr, find
from workbench.arith.simplify import linear
from workbench.autoschedule.accesses import Access, in_memory, over_logical
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.segmenter.iteration_space import Dim
from workbench.ir.op import OutOfBoundsMode, Position


def multiples(kernel: Kernel, access: Access, dim: Dim) -> list[Expr] | None:
    """The numbers that the width of vectors along `dim` must divide. None if no width would do."""
    assert access.reader is not None
    source, reader = kernel.state[access.tensor], kernel.state[access.reader]
    places, dims = in_memory(source, kernel.layouts.get(source.id)), kernel.dims_of[reader.id]
    if access.is_indirect or not places or dim not in dims or reader.op is None:
        return None
    if reader.op.epilogue is not None or reader.siblings:
        return None
    load, *others = (load for load in reader.op.loads if load.tensor == source.id)
    if others or load.policy is OutOfBoundsMode.CLAMP:
        return None
    *outer, last = (over_logical(load.indices[place], reader) for place in places)
    lane, found = Position(dims.index(dim)), [source.shape[places[-1]]]
    if not (_steps_by_one(last, lane, found) and all(_stands_still(x, lane, found) for x in outer)):
        return None
    return found


def _steps_by_one(index: Expr, lane: Position, found: list[Expr]) -> bool:
    """Whether it is the lane plus a multiple of the width, if the width divides all that is `found`."""
    form = linear(index)
    moving = [atom for atom in form.terms if lane in find(Position, atom)]
    if len(moving) != 1 or form.terms[moving[0]] != 1:
        return False
    found.append(Const(abs(form.constant)))
    found += (_known_factor(atom, k) for atom, k in form.terms.items() if atom != moving[0])
    match moving[0]:
        case Call("mod", (inner, size)) if is_extent(size):
            found.append(size)
            return _steps_by_one(inner, lane, found)
    return moving[0] == lane


def _known_factor(atom: Expr, factor: int) -> Expr:
    sizes = atom.args if isinstance(atom, Call) and atom.function == "mul" else (atom,)
    return next(
        (size if abs(factor) == 1 else size * abs(factor) for size in sizes if is_extent(size)),
        Const(abs(factor)),
    )


def _stands_still(index: Expr, lane: Position, found: list[Expr]) -> bool:
    if lane not in find(Position, index) or not isinstance(index, Call):
        return index != lane
    if index.function == "floordiv" and is_extent(index.args[1]):
        more = [index.args[1]]
        if _steps_by_one(index.args[0], lane, more):
            found += more
            return True
    return all(_stands_still(arg, lane, found) for arg in index.args)
