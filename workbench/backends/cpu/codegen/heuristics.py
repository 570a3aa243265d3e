"""The code generator's cost model: which loads to prefetch, and how much code unrolling a loop makes."""

import math
from collections.abc import Iterator

from workbench.arith.expr import FLOAT_FUNCTIONS, ZERO, Call, Expr, Var, call, rewrite, substitute, walk
from workbench.arith.prover import variables_of
from workbench.arith.simplify import bounds, linear, simplify
from workbench.backends.cpu.queries import Lanes, is_index, stride
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower import queries

_NEAREST, _FARTHEST = 1 << 11, 1 << 16  # in bytes: nearer comes too late, and farther is evicted again
_MOST_ITERATIONS_AHEAD = 16
_SHORTEST_PASS = 8  # in iterations
_CACHED = 1 << 20  # a table of so many bytes is near at hand anyway
_POLYNOMIAL = 6  # the size of a math function's code
_LANES_MOVED_SINGLY = 4  # so many cost as much as one whole vector


def next_block_prefetches(body: kir.Body, launch: kir.Launch) -> dict[Var, dict[kir.Cell, int]]:
    """For each of a block's passes over a row: where an iteration prefetches, and how many bytes.

    Only the first pass reads from memory, which would then stand idle. So all the passes together fetch the
    next block's row, each a share that grows with its work.

    >>> kernel = parse_kernel('''
    ... bx in range(4)
    ... t = local float32[1]
    ... for i in range(64):
    ...   for lane in range(16):  # Vectorize
    ...     t[0] = t[0] + x[bx * 1024 + i * 16 + lane]
    ... for j in range(64):
    ...   for lane in range(16):  # Vectorize
    ...     y[bx * 1024 + j * 16 + lane] = x[bx * 1024 + j * 16 + lane]''')
    >>> from workbench.arith.printer import format_expr
    >>> for rows in next_block_prefetches(kernel.body, kernel.launch).values():
    ...     print([(format_expr(cell.index), size) for cell, size in rows.items()])
    [('bx * 1024 + i * 8 + 1024', 32)]
    [('bx * 1024 + j * 8 + 1536', 32)]
    """
    passes = dict(_passes(body, lanes=()))
    prefetches: dict[Var, dict[kir.Cell, int]] = {var: {} for var in passes}
    for row, length in _own_rows(body, launch) if len(passes) > 1 else ():
        done = 0
        for var, size in passes.items():
            step = math.ceil(length * size / sum(passes.values()) / var.extent)
            ahead = simplify(row.index + length + done + var * step)
            prefetches[var][kir.Cell(row.buffer, ahead)] = step * row.dtype.itemsize
            done += step * var.extent
    return prefetches


def _passes(body: kir.Body, lanes: Lanes) -> Iterator[tuple[Var, int]]:
    """The outermost serial loops that are long, each with its `unrolled_size`."""
    for loop in body:
        if isinstance(loop, kir.For) and loop.is_vectorized:
            yield from _passes(loop.body, (*lanes, loop.var))
        elif isinstance(loop, kir.For) and loop.var.extent >= _SHORTEST_PASS:
            yield loop.var, max(unrolled_size(loop, lanes), 1)


def _own_rows(body: kir.Body, launch: kir.Launch) -> Iterator[tuple[kir.Cell, int]]:
    """The first cell and the length of each stretch of global memory that one block reads, and no other."""
    blocks, met = launch.block_vars, queries.buffers_written(body)
    for cell, loops in queries.accesses(body):
        if cell.buffer.memory is not Memory.GLOBAL or cell.buffer in met or not is_index(cell.index):
            continue
        length = stride(cell.index, blocks[0]) or 0
        low, high = bounds(substitute(cell.index, dict.fromkeys(blocks, ZERO)))
        if _NEAREST <= length * cell.dtype.itemsize <= _FARTHEST and length <= 2 * (high - low) < 4 * length:
            met = met | {cell.buffer}
            yield kir.Cell(cell.buffer, substitute(cell.index, {loop.var: ZERO for loop in loops})), length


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
