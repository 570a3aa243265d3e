"""Turn each Vectorize loop that copies into one wide access, or say why it cannot be one."""

from __future__ import annotations

from dataclasses import replace

from workbench.arith.expr import TRUE, ZERO, Call, Expr, Var, all_of, as_int, call, find, substitute
from workbench.arith.prover import counterexample, is_static, unproven
from workbench.arith.simplify import simplify
from workbench.diagnostics import Diagnostic, Kind
from workbench.ir.domain import ParallelType
from workbench.ir.op import OpKind, TensorId
from workbench.ir.state import State
from workbench.ir.step import working
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.kernel_ir import (
    WIDEST_ACCESS,
    Allocate,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Require,
    Role,
    Store,
    VectorCopy,
    find_statements,
    guarded,
    read,
    replace_outermost,
    statements,
    substitute_in,
    written,
)
from workbench.lower.names import Names
from workbench.lower.queries import buffers_written
from workbench.schedule.primitives.loops import Parallelize


class Vectorizer:
    """Replaces each Vectorize loop that only copies with one wide access, and notes why others cannot be.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.set(f.input("x", (8,)), name="y")).split(0, 4).parallelize(1, "Vectorize")
    >>> print(f.kernel().passes["nest"])
    for i2 in range(2):
      for i3 in range(4):  # Vectorize
        y[i2 * 4 + i3] = x[i2 * 4 + i3]
    >>> print(f.kernel().passes["vectorize"])
    for i2 in range(2):
      y[i2 * 4] = x[i2 * 4]  # 4 at once
    """

    def __init__(self, state: State, names: Names) -> None:
        self._state = state
        self._names = names
        self.problems: list[Diagnostic] = []
        self.notes: list[str] = []

    def run(self, body: Body) -> Body:
        return replace_outermost(body, lambda loop: loop.is_vectorized, self._loop)

    def _loop(self, loop: For) -> Body:
        if loop.var.extent == 1 or not loop.body:
            return self.run(loop.body)
        test: Expr = TRUE
        first, *rest = loop.body
        if any(inner.is_vectorized and inner.var.extent > 1 for inner in find_statements(For, loop.body)):
            reason = "a loop inside it is too. Merge the two, or unroll one"
            self._refuse(loop, self._state.owners[loop.axes[-1]], reason)
            return (replace(loop, parallel=ParallelType.UNROLL, body=self.run(loop.body)),)
        if not rest and isinstance(first, For):  # the loops inside it can as well run outside
            return self.run((replace(first, body=(replace(loop, body=first.body),)),))
        if not rest and isinstance(first, If):
            test = first.condition
            first, *rest = first.body
        if gather := self._gather(loop, test, (first, *rest)):
            return gather
        match first, rest:
            case Store((target,), (Cell() as source,), tensor), []:
                in_registers = target.buffer.memory is source.buffer.memory is Memory.LOCAL
                return (loop,) if in_registers else self._copy(loop, test, target, source, tensor)
        return (self._computing(loop),)

    def _gather(self, loop: For, test: Expr, body: Body) -> Body:
        """A copy from a row that data picks is one access too, if all lanes pick the same row."""
        *checks, store = body
        if not isinstance(store, Store) or len(store.cells) != 1:
            return ()
        [target], [value], lane = store.cells, store.values, loop.var
        mask, source, other = (
            value.args if isinstance(value, Call) and value.function == "where" else (TRUE, value, None)
        )
        tests = [check.condition for check in checks if isinstance(check, Require)]
        if not isinstance(source, Cell) or is_static(source.index) or len(tests) < len(checks):
            return ()
        data: dict[Var, Expr] = {}
        symbolic = replace(source, index=_without_data(source.index, data, lane.extent))
        first_test = simplify(substitute(test, {lane: ZERO}))
        if (
            lane in find(Var, mask, *tests, *data.values())
            or source.buffer.memory is Memory.LOCAL
            or self._obstacle(loop, test, first_test, (target, symbolic))
        ):
            return ()
        moves = substitute_in(self._moves(loop, target, symbolic, store.tensor), data)
        if other is not None:
            moves = (If(mask, moves, (replace(loop, body=(Store((target,), (other,), store.tensor),)),)),)
        checked = substitute_in(tuple(checks), {lane: ZERO})
        return guarded(first_test, (*checked, *moves))

    def _computing(self, loop: For) -> For:
        """A CPU runs it in lanes if its iterations are independent. A GPU has no such instructions."""
        inside = list(statements(loop.body))
        stores = find_statements(Store, loop.body)
        cells = [cell for store in stores for cell in (*read(store), *written(store))]
        if stores and any(cell.buffer.memory is not Memory.LOCAL for cell in cells):
            name = self._state[stores[-1].tensor].name
            self.notes.append(
                f"{name} is not a plain copy, so on a GPU its Vectorize loop is only unrolled. "
                "For wide loads and stores, vectorize a cache_after of its input or the "
                "output of a cache_before."
            )
        targets = buffers_written(tuple(stores))
        is_independent = all(isinstance(statement, Store | If | Require) for statement in inside) and not any(
            cell.buffer in targets for store in stores for cell in read(store)
        )
        return For(
            loop.var, self.run(loop.body), loop.parallel if is_independent else ParallelType.UNROLL, loop.axes
        )

    def _copy(self, loop: For, test: Expr, target: Cell, source: Cell, tensor: TensorId) -> Body:
        lane, width = loop.var, loop.var.extent
        first_test = simplify(substitute(test, {lane: ZERO}))
        shift = as_int(simplify(substitute(source.index, {lane: ZERO}) % width))
        if (
            shift
            and source.buffer.role is Role.INPUT
            and not self._obstacle(loop, test, first_test, (target, target))
        ):
            # nvFuser takes this if the caller's pointer happens to make up for the shift.
            self.notes.append(
                f"The vectors of {self._state[tensor].name} start {shift} past a multiple of {width} in "
                f"{source.buffer.label}, so they are moved element by element."
            )
            return (loop,)
        if reason := self._obstacle(loop, test, first_test, (target, source)):
            if _is_of_a_stage(owner := self._state[tensor]):
                self.notes.append(f"On a GPU, {owner.name} is moved element by element: {reason}.")
                return (loop,)
            self._refuse(loop, tensor, reason)
            if width * target.dtype.itemsize > WIDEST_ACCESS or width & (width - 1):
                return (loop,)
        return guarded(first_test, self._moves(loop, target, source, tensor))

    def _moves(self, loop: For, target: Cell, source: Cell, tensor: TensorId) -> Body:
        lane, width = loop.var, loop.var.extent
        head, tail = (replace(c, index=simplify(substitute(c.index, {lane: ZERO}))) for c in (target, source))
        scattered = [
            c for c in (target, source) if c.buffer.memory is Memory.LOCAL and not _is_packed(c, loop)
        ]
        if not scattered:
            return (VectorCopy(head, tail, lane, tensor),)
        # Registers need not be adjacent, but the IR's copy is: it goes through some that are.
        name = self._names.new(f"{self._state[tensor].name}_vector")
        staging = Buffer(
            name, target.dtype, width, Memory.LOCAL, tensor=tensor, label=self._state[tensor].name
        )
        whole, each = Cell(staging, ZERO), Cell(staging, lane)
        if scattered[0] is target:
            unpack = replace(loop, body=(Store((target,), (each,), tensor),))
            return Allocate(staging), VectorCopy(whole, tail, lane, tensor), unpack
        pack = replace(loop, body=(Store((each,), (source,), tensor),))
        return Allocate(staging), pack, VectorCopy(head, whole, lane, tensor)

    def _refuse(self, loop: For, tensor: TensorId, reason: str) -> None:
        owner = self._state[tensor]
        position = next((at for at, axis in enumerate(owner.loop) if axis in loop.axes), len(owner.loop) - 1)
        message = f"Axis {position} of {owner.name} cannot be vectorized: {reason}."
        plainer = (Parallelize(tensor, position, kind) for kind in (ParallelType.UNROLL, ParallelType.SERIAL))
        fixes = tuple(working(self._state, plainer)[:1])
        self.problems.append(
            Diagnostic(Kind.ILLEGAL_VECTORIZE, message, (tensor,), (owner.loop[position],), fixes=fixes)
        )

    def _obstacle(self, loop: For, test: Expr, first_test: Expr, cells: tuple[Cell, Cell]) -> str | None:
        width, size = loop.var.extent, loop.var.extent * cells[0].dtype.itemsize
        if size > WIDEST_ACCESS or width & (width - 1):
            return (
                f"{width} elements of {cells[0].dtype} are {size} bytes, and one access is 2, 4, 8 or 16. "
                "Split it by a power of two that fits"
            )
        for cell in (cell for cell in cells if cell.buffer.memory is not Memory.LOCAL):
            start = substitute(cell.index, {loop.var: ZERO})
            if (
                not is_static(cell.index)
                or counterexample(test, [call("eq", cell.index, start + loop.var)]) is not None
            ):
                return (
                    f"its elements are not adjacent in the memory of {cell.buffer.label}. "
                    "Vectorize the innermost axis, by a factor that divides it"
                )
            if counterexample(first_test, [call("eq", start % width, 0)]) is not None:
                return (
                    f"its vectors do not all start at a multiple of {width} elements in {cell.buffer.label}. "
                    f"Use a factor that divides the rows of {cell.buffer.label}"
                )
        if counterexample(first_test, [test]) is not None or counterexample(test, [first_test]) is not None:
            return (
                f"{width} does not divide it, so the last vector would run past the end. "
                "Use a factor that does"
            )
        return None


def _without_data(index: Expr, data: dict[Var, Expr], width: int) -> Expr:
    """The sum with a variable for each term from data. Only its remainder by the width can matter."""
    if is_static(index):
        return index
    if isinstance(index, Call) and (
        index.function in ("add", "sub") or (index.function == "mul" and as_int(index.args[1]))
    ):
        return index.with_children(tuple(_without_data(arg, data, width) for arg in index.args))
    term = Var(f"data{len(data)}", width)
    data[term] = index
    return term


def _is_of_a_stage(tensor: Tensor) -> bool:
    """TVM and Halide vectorize what they can, where nvFuser refuses."""
    return bool(tensor.is_stage or tensor.placement or (tensor.op and tensor.op.kind is OpKind.COMPUTE))


def _is_packed(cell: Cell, loop: For) -> bool:
    start = substitute(cell.index, {loop.var: ZERO})
    goals = [call("eq", cell.index, start + loop.var), call("eq", start % loop.var.extent, 0)]
    return is_static(cell.index) and not unproven(TRUE, [all_of(goals)])
