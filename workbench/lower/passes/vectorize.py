"""Turn each Vectorize loop that copies into one wide access, or say why it cannot be one."""

from dataclasses import replace

from workbench.arith.expr import TRUE, ZERO, Call, Const, Expr, Var, all_of, as_int, call, find, substitute
from workbench.arith.prover import counterexample, is_static, unproven
from workbench.arith.simplify import simplify
from workbench.diagnostics import Diagnostic, Kind
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir.step import working
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.names import Names
from workbench.lower.queries import buffers_written
from workbench.schedule.primitives.loops import Parallelize


class Vectorizer:
    """Replaces each Vectorize loop that only copies with one wide access.

    A copy that cannot be one access is among the `problems`, where nvFuser would refuse it. A loop that is
    only left as it is, such as one that computes, gets a line in `notes`.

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
        self._state, self._names = state, names
        self.problems: list[Diagnostic] = []
        self.notes: list[str] = []

    def run(self, body: kir.Body) -> kir.Body:
        return kir.replace_outermost(body, lambda loop: loop.is_vectorized, self._loop)

    def _loop(self, loop: kir.For) -> kir.Body:
        if loop.var.extent == 1 or not loop.body:
            return self.run(loop.body)
        test: Expr = TRUE
        first, *rest = loop.body
        if any(x.is_vectorized and x.var.extent > 1 for x in kir.find_statements(kir.For, loop.body)):
            reason = "a loop inside it is also vectorized. Merge the two loops, or unroll one of them"
            self._refuse(loop, self._state.owners[loop.axes[-1]], reason)
            return (replace(loop, parallel=ParallelType.UNROLL, body=self.run(loop.body)),)
        if not rest and isinstance(first, kir.For):  # the loops inside it can as well run outside
            return self.run((replace(first, body=(replace(loop, body=first.body),)),))
        if not rest and isinstance(first, kir.If) and not find(kir.Cell, first.condition):
            test = first.condition
            first, *rest = first.body
        if gather := self._gather(loop, test, (first, *rest)):
            return gather
        match first, rest:
            case kir.Store((target,), (kir.Cell() as source,), tensor), []:
                in_registers = target.buffer.memory is source.buffer.memory is Memory.LOCAL
                return (loop,) if in_registers else self._copy(loop, test, target, source, tensor)
            case kir.Store((target,), (Call("where", (mask, kir.Cell() as source, fill)),), tensor), []:
                if pad := self._pad(loop, test, mask, kir.Store((target,), (fill,), tensor), source):
                    return pad
        return (self._computing(loop),)

    def _pad(self, loop: kir.For, test: Expr, mask: Expr, fill: kir.Store, source: kir.Cell) -> kir.Body:
        """A pad is one access too, if each vector lies wholly inside the tensor or wholly in the padding."""
        lane, [target] = loop.var, fill.cells
        if find(kir.Cell, *fill.values):
            return ()
        if not is_static(mask) or source.buffer.memory is Memory.LOCAL or source.dtype is not target.dtype:
            return ()
        if _obstacle(lane, test, target) or _obstacle(lane, all_of([test, mask]), source):
            return ()
        moves = self._moves(loop, target, source, fill.tensor)
        either = kir.If(_at_first(lane, mask), moves, (replace(loop, body=(fill,)),))
        return kir.guarded(_at_first(lane, test), (either,))

    def _gather(self, loop: kir.For, test: Expr, body: kir.Body) -> kir.Body:
        """A copy from a row that data picks is one access too, if all lanes pick the same row."""
        *checks, store = body
        if not isinstance(store, kir.Store) or len(store.cells) != 1:
            return ()
        [target], [value], lane = store.cells, store.values, loop.var
        is_masked = isinstance(value, Call) and value.function == "where"
        mask, source, other = value.children if is_masked else (TRUE, value, None)
        tests = [check.condition for check in checks if isinstance(check, kir.Require)]
        if not isinstance(source, kir.Cell) or is_static(source.index) or len(tests) < len(checks):
            return ()
        data: dict[Var, Expr] = {}
        symbolic = replace(source, index=_without_data(source.index, data, lane.extent))
        is_uniform = lane not in find(Var, mask, *tests, *data.values())
        if not is_uniform or source.buffer.memory is Memory.LOCAL or _obstacle(lane, test, target, symbolic):
            return ()
        moves = kir.substitute_in(self._moves(loop, target, symbolic, store.tensor), data)
        if other is not None:
            fill = replace(loop, body=(kir.Store((target,), (other,), store.tensor),))
            moves = (kir.If(mask, moves, (fill,)),)
        return kir.guarded(_at_first(lane, test), (*kir.substitute_in(tuple(checks), {lane: ZERO}), *moves))

    def _computing(self, loop: kir.For) -> kir.For:
        """A loop that computes. It stays Vectorize, for a CPU, if its iterations are independent."""
        stores = kir.find_statements(kir.Store, loop.body)
        cells = [cell for store in stores for cell in (*kir.read(store), *kir.written(store))]
        if stores and any(cell.buffer.memory is not Memory.LOCAL for cell in cells):
            name = self._state[stores[-1].tensor].name
            self.notes.append(
                f"{name} is not a plain copy, so on a GPU its Vectorize loop is only unrolled. "
                "For wide loads and stores, vectorize a cache_after of its input or the "
                "output of a cache_before."
            )
        targets = buffers_written(tuple(stores))
        is_flat = all(isinstance(s, kir.Store | kir.If | kir.Require) for s in kir.statements(loop.body))
        is_carried = any(cell.buffer in targets for store in stores for cell in kir.read(store))
        parallel = loop.parallel if is_flat and not is_carried else ParallelType.UNROLL
        return kir.For(loop.var, self.run(loop.body), parallel, loop.axes)

    def _copy(
        self, loop: kir.For, test: Expr, target: kir.Cell, source: kir.Cell, tensor: TensorId
    ) -> kir.Body:
        lane, width, owner = loop.var, loop.var.extent, self._state[tensor]
        shift = as_int(_at_first(lane, source.index % width))
        if shift and source.buffer.role is kir.Role.INPUT and not _obstacle(lane, test, target):
            # nvFuser takes this if the caller's pointer happens to make up for the shift.
            self.notes.append(
                f"The vectors of {owner.name} start {shift} past a multiple of {width} in "
                f"{source.buffer.label}, so they are misaligned and are copied element by element."
            )
            return (loop,)
        if reason := _obstacle(lane, test, target, source):
            # TVM and Halide vectorize what they can, where nvFuser refuses.
            if owner.is_stage or owner.placement or (owner.op and owner.op.kind is OpKind.COMPUTE):
                self.notes.append(f"On a GPU, {owner.name} is copied element by element: {reason}.")
                return (loop,)
            self._refuse(loop, tensor, reason)
            if not _is_one_access(lane, target):
                return (loop,)
        return kir.guarded(_at_first(lane, test), self._moves(loop, target, source, tensor))

    def _moves(self, loop: kir.For, target: kir.Cell, source: kir.Cell, tensor: TensorId) -> kir.Body:
        lane = loop.var
        first_target, first_source = (replace(c, index=_at_first(lane, c.index)) for c in (target, source))
        if not (_is_scattered(lane, target) or _is_scattered(lane, source)):
            return (kir.VectorCopy(first_target, first_source, lane, tensor),)
        # Registers need not be adjacent, but a `VectorCopy` is, so it goes through some that are.
        staging = self._names.temporary(target.buffer, "vector", target.dtype, lane.extent)
        whole, each = kir.Cell(staging, ZERO), kir.Cell(staging, lane)
        if _is_scattered(lane, target):
            unpack = replace(loop, body=(kir.Store((target,), (each,), tensor),))
            return kir.Allocate(staging), kir.VectorCopy(whole, first_source, lane, tensor), unpack
        pack = replace(loop, body=(kir.Store((each,), (source,), tensor),))
        return kir.Allocate(staging), pack, kir.VectorCopy(first_target, whole, lane, tensor)

    def _refuse(self, loop: kir.For, tensor: TensorId, reason: str) -> None:
        owner = self._state[tensor]
        position = next((at for at, axis in enumerate(owner.loop) if axis in loop.axes), len(owner.loop) - 1)
        message = f"Axis {position} of {owner.name} cannot be vectorized: {reason}."
        plainer = (Parallelize(tensor, position, kind) for kind in (ParallelType.UNROLL, ParallelType.SERIAL))
        axes, fixes = (owner.loop[position],), tuple(working(self._state, plainer)[:1])
        self.problems.append(Diagnostic(Kind.ILLEGAL_VECTORIZE, message, (tensor,), axes, fixes=fixes))


def _without_data(index: Expr, data: dict[Var, Expr], width: int) -> Expr:
    """The index with a variable for each term that comes from data. Only its remainder by `width` matters."""
    if is_static(index):
        return index
    match index:
        case Call("add" | "sub", args) | Call("mul", (_, Const()) as args):
            return index.with_children(tuple(_without_data(arg, data, width) for arg in args))
    term = Var(f"data{len(data)}", width)
    data[term] = index
    return term


def _at_first(lane: Var, expr: Expr) -> Expr:
    return simplify(substitute(expr, {lane: ZERO}))


def _is_one_access(lane: Var, cell: kir.Cell) -> bool:
    return lane.extent * cell.dtype.itemsize <= kir.WIDEST_ACCESS and lane.extent.bit_count() == 1


def _vector_conditions(lane: Var, cell: kir.Cell) -> tuple[Expr, Expr]:
    """The conditions that the lanes' cells are adjacent, and that the first is aligned."""
    start = substitute(cell.index, {lane: ZERO})
    return call("eq", cell.index, start + lane), call("eq", start % lane.extent, 0)


def _is_scattered(lane: Var, cell: kir.Cell) -> bool:
    """Whether the lanes' cells are registers that do not make one aligned vector."""
    is_local = cell.buffer.memory is Memory.LOCAL
    return is_local and (not is_static(cell.index) or bool(unproven(TRUE, _vector_conditions(lane, cell))))


def _obstacle(lane: Var, test: Expr, *cells: kir.Cell) -> str | None:
    """Why the lanes that pass `test` cannot reach each of these cells in one access, if they cannot."""
    width, dtype, first_test = lane.extent, cells[0].dtype, _at_first(lane, test)
    if not _is_one_access(lane, cells[0]):
        size = f"{width} elements of {dtype} are {width * dtype.itemsize} bytes"
        return (
            f"{size}, but a vector access must be 2, 4, 8 or 16 bytes. Split the axis by a power of two "
            "that gives such a size"
        )
    for cell in (cell for cell in cells if cell.buffer.memory is not Memory.LOCAL):
        (is_adjacent, is_aligned), name = _vector_conditions(lane, cell), cell.buffer.label
        if not is_static(cell.index) or counterexample(test, [is_adjacent]) is not None:
            advice = f"Vectorize the axis that is innermost in {name}, by a factor that divides it"
            return f"its elements are not adjacent in the memory of {name}. {advice}"
        if counterexample(first_test, [is_aligned]) is not None:
            advice = f"Use a factor that divides the row length of {name}"
            return f"its vectors do not all start at a multiple of {width} elements in {name}. {advice}"
    if counterexample(first_test, [test]) is not None or counterexample(test, [first_test]) is not None:
        advice = "Use a factor that divides the extent"
        return f"{width} does not divide the extent, so the last vector would run past the end. {advice}"
    return None
