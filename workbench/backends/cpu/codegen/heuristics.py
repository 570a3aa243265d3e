"""The code generator's cost model: which loads to prefetch, and how much code unrolling a loop makes."""

import math
from collections.abc import Iterator

from workbench.arith.expr import FLOAT_FUNCTIONS, ZERO, Call, Expr, Var, call, rewrite, substitute, walk
from workbench.arith.prover import variables_of
from workbench.arith.simplify import bounds, linear
from workbench.backends.cpu.queries import Lanes, stride
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower import queries

_NEAREST, _FARTHEST = 1 << 11, 1 << 16  # in bytes: nearer comes too late, and farther is evicted again
_MOST_ITERATIONS_AHEAD = 16
_CACHED = 1 << 20  # a table of so many bytes is near at hand anyway
_POLYNOMIAL = 6  # the size of a math function's code
_LANES_MOVED_SINGLY = 4  # so many cost as much as one whole vector


def prefetch_distances(body: kir.Body, launch: kir.Launch) -> dict[kir.Cell, int]:
    """The loads that should ask for the cell so many bytes further on.

    They are the last of a block's passes over its own stretch of an input, when that pass writes no output.
    A pass that does keeps the memory busy as it is, and so does the first.

    >>> kernel = parse_kernel('''
    ... bx in range(4)
    ... t = local float32[1]
    ... for i in range(1024):
    ...   t[0] = t[0] + x[bx * 1024 + i]
    ... for j in range(1024):
    ...   t[0] = max(t[0], x[bx * 1024 + j])''')
    >>> list(prefetch_distances(kernel.body, kernel.launch).values())
    [4096]
    """
    blocks = launch.block_vars
    chosen: dict[kir.Buffer, tuple[kir.Cell, int]] = {}
    met: set[kir.Buffer] = set()
    for statement in body:
        earlier, met = met, met | queries.buffers_in((statement,)).keys()
        if any(buffer.memory is Memory.GLOBAL for buffer in queries.buffers_written((statement,))):
            continue
        for cell, _ in queries.accesses((statement,)):
            step = (stride(cell.index, blocks[0]) or 0) if cell.buffer in earlier else 0
            if cell.buffer.memory is Memory.GLOBAL and _NEAREST <= step * cell.dtype.itemsize <= _FARTHEST:
                low, high = bounds(substitute(cell.index, dict.fromkeys(blocks, ZERO)))
                if high - low < 2 * step:
                    chosen[cell.buffer] = cell, step * cell.dtype.itemsize
    return dict(chosen.values())


def rows_to_prefetch(var: Var, body: kir.Body) -> dict[kir.Cell, int]:
    """For a loop that picks rows of a large table by data: a later iteration's rows, and their bytes.

    The cells may be anywhere, but what their indices read is in bounds.
    """
    inner = queries.loop_variables(body)
    rows: dict[kir.Cell, int] = {}
    for cell in _gathers(body):
        whole = linear(cell.index)
        along = queries.terms_with(whole, inner)
        start, (low, high) = (whole - along).expr(), along.bounds()
        picks, size = queries.cells_in(start), (high - low + 1) * cell.dtype.itemsize
        is_picked = any(var in variables_of(pick) for pick in picks) and not queries.cells_in(along.expr())
        reads_inputs = all(pick.buffer.role is kir.Role.INPUT and pick.buffer.size for pick in picks)
        if is_picked and reads_inputs and size <= _NEAREST:
            ahead = min(_NEAREST // int(size) + 1, _MOST_ITERATIONS_AHEAD)
            later = substitute(start + int(low), {var: var + ahead})
            rows[kir.Cell(cell.buffer, rewrite(later, _kept_in_bounds))] = int(size)
    return rows


def _gathers(body: kir.Body) -> Iterator[kir.Cell]:
    """The loads from large tables at indices from data, with each local cell replaced by its last value."""
    last: dict[kir.Buffer, Expr] = {}

    def forwarded(expr: Expr) -> Expr:
        return rewrite(expr, lambda part: last.get(part.buffer, part) if isinstance(part, kir.Cell) else part)

    if not any(_is_gather(cell) for cell, _ in queries.accesses(body)):
        return
    for store in kir.find_statements(kir.Store, body):
        for cell in (cell for value in store.values for cell in queries.cells_in(value) if _is_gather(cell)):
            yield kir.Cell(cell.buffer, forwarded(cell.index))
        for cell, value in zip(store.cells, store.values, strict=True):
            if cell.buffer.memory is Memory.LOCAL and not cell.dtype.is_float:
                last[cell.buffer] = forwarded(value)


def _is_gather(cell: kir.Cell) -> bool:
    return cell.buffer.nbytes > _CACHED and bool(queries.cells_in(cell.index))


def _kept_in_bounds(expr: Expr) -> Expr:
    """A rule for `rewrite` that clamps each index, since the last iterations look past the end."""
    if not isinstance(expr, kir.Cell):
        return expr
    return kir.Cell(expr.buffer, call("max", call("min", expr.index, expr.buffer.size - 1), 0))


def unrolled_size(statement: kir.Statement, lanes: Lanes) -> int:
    """How much code the statement makes with all its loops unrolled, counted in accesses to whole vectors.

    >>> [loop] = parse_nest('''
    ... for i in range(4):
    ...   for j in range(8):  # Vectorize
    ...     y[i * 8 + j] = x[j]''')
    >>> unrolled_size(loop, lanes=())
    8
    """
    match statement:
        case kir.For(var, body):
            copies, lanes = (1, (*lanes, var)) if statement.is_vectorized else (var.extent, lanes)
            return copies * sum(unrolled_size(inner, lanes) for inner in body)
        case kir.If(_, body, otherwise):  # and once more for the edge
            return 1 + 2 * sum(unrolled_size(inner, lanes) for inner in body + otherwise)
    return sum(_size(expr, lanes) for expr in walk(*kir.expressions(statement)))


def _size(expr: Expr, lanes: Lanes) -> int:
    if isinstance(expr, kir.Cell):
        steps = {stride(expr.index, lane) for lane in lanes}
        is_whole = None not in steps and (steps <= {0} or not steps.isdisjoint((1, -1)))
        return 1 if is_whole else 1 + math.prod(lane.extent for lane in lanes) // _LANES_MOVED_SINGLY
    return _POLYNOMIAL if isinstance(expr, Call) and expr.function in FLOAT_FUNCTIONS else 0
