"""Questions about kernel IR: what a body touches, how much work it is, and what shared memory it needs."""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from workbench.arith.expr import Expr, Var
from workbench.arith.prover import variables_of, volume
from workbench.arith.simplify import Linear
from workbench.diagnostics import Kind, refusal
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.device import H100

MOST_SHARED_BYTES = H100.shared_bytes_on_request  # a run on a GPU is also held to that GPU's own limit
_CACHE = 1 << 14


@lru_cache(_CACHE)
def cells_in(expr: Expr) -> tuple[kir.Cell, ...]:
    inside = (cell for child in expr.children for cell in cells_in(child))
    return tuple(dict.fromkeys([expr, *inside] if isinstance(expr, kir.Cell) else inside))


def terms_with(index: Linear, chosen: Collection[Var]) -> Linear:
    """The terms of an index that use any of the chosen variables."""
    return Linear({atom: k for atom, k in index.terms.items() if not variables_of(atom).isdisjoint(chosen)})


def with_loops(
    body: kir.Body, loops: tuple[kir.For, ...] = ()
) -> Iterator[tuple[kir.Statement, tuple[kir.For, ...]]]:
    """Each statement, with the loops around it, outermost first."""
    for statement in body:
        yield statement, loops
        if isinstance(statement, kir.For):
            yield from with_loops(statement.body, (*loops, statement))
        elif isinstance(statement, kir.If):
            yield from with_loops(statement.body + statement.otherwise, loops)


def trips(loops: Iterable[kir.For]) -> int:
    """How often a statement inside all these loops runs."""
    return math.prod(max(loop.var.extent, 0) for loop in loops)


def executions(body: kir.Body, *kinds: type[kir.Statement]) -> int:
    """How often statements of these kinds run, if both sides of every branch do."""
    return sum(trips(loops) for statement, loops in with_loops(body) if isinstance(statement, kinds))


def accesses(body: kir.Body) -> Iterator[tuple[kir.Cell, tuple[kir.For, ...]]]:
    """Each cell that is read or written, with the loops around it."""
    for statement, loops in with_loops(body):
        for expr in kir.expressions(statement):
            yield from ((cell, loops) for cell in cells_in(expr))


def loop_variables(body: kir.Body) -> set[Var]:
    return {loop.var for loop in kir.find_statements(kir.For, body)}


def buffers_in(body: kir.Body) -> dict[kir.Buffer, None]:
    """The buffers that are read or written, in the order met."""
    return dict.fromkeys(cell.buffer for cell, _ in accesses(body))


def buffers_written(body: kir.Body) -> set[kir.Buffer]:
    return {cell.buffer for statement in kir.statements(body) for cell in kir.written(statement)}


def allocated_in(body: kir.Body, memory: Memory = Memory.LOCAL) -> set[kir.Buffer]:
    return {each.buffer for each in kir.find_statements(kir.Allocate, body) if each.buffer.memory is memory}


def synchronises(statement: kir.Statement) -> bool:
    """Whether threads wait for each other anywhere in the statement."""
    return any(isinstance(s, kir.Barrier | kir.AllReduce | kir.GridSync) for s in kir.statements([statement]))


def most_statements(program: kir.Program, for_each_thread: int = 0) -> int:
    """An upper limit on the statements that all threads run. Starting a thread counts `for_each_thread`."""

    def count(body: kir.Body) -> int:
        repeated = sum(loop.var.extent * count(loop.body) for loop in body if isinstance(loop, kir.For))
        return len(body) + repeated + sum(count(branch.body) for branch in body if isinstance(branch, kir.If))

    return sum(
        k.launch.blocks * k.launch.threads * volume(k.counters) * (count(k.body) + for_each_thread)
        for k in program.kernels
    )


def work(body: kir.Body) -> int:
    """About how many statements run: a measure of time, good to a factor of some tens."""
    total = 0
    for statement in body:
        if isinstance(statement, kir.For):
            total += statement.var.extent * max(work(statement.body), 1)
        elif isinstance(statement, kir.If):
            total += max(work(statement.body), work(statement.otherwise))
        else:
            total += not isinstance(statement, kir.Allocate)
    return total


def padded(nbytes: int) -> int:
    return -(-nbytes // kir.WIDEST_ACCESS) * kir.WIDEST_ACCESS


def shared_bytes(kernel: kir.Kernel) -> int:
    """An upper limit on the shared memory that a block needs, on any back end."""
    # Reductions exchange through one array for each type and place in the tuple.
    reductions = kir.find_statements(kir.AllReduce, kernel.body)
    slots = {(place, cell.dtype) for reduction in reductions for place, cell in enumerate(reduction.cells)}
    total = sum(padded(buffer.nbytes) for buffer in allocated_in(kernel.body, Memory.SHARED))
    return total + sum(padded(dtype.itemsize * kernel.launch.threads) for _, dtype in slots)


def check_shared_memory(kernel: kir.Kernel, limit: int = MOST_SHARED_BYTES, gpu: str = "an H100") -> None:
    if (total := shared_bytes(kernel)) > limit:
        shared = allocated_in(kernel.body, Memory.SHARED)
        largest = max(shared, key=lambda buffer: (buffer.nbytes, buffer.name), default=None)
        blame = f", {largest.nbytes:,} of them for {largest.label}" if largest else ""
        message = (
            f"This kernel cannot be launched: a block needs {total:,} bytes of shared memory{blame}, and "
            f"{gpu} allows {limit:,}. A block allocates every axis that is neither inlined nor bound to a "
            "block index, so check that the schedule was propagated to that tensor, inline it further, or "
            "use smaller tiles."
        )
        tensors = [largest.tensor] if largest and largest.tensor is not None else []
        raise refusal(Kind.TOO_MUCH_SHARED_MEMORY, message, tensors=tensors)
