"""Makes a tensor of each store. A buffer that is written again becomes another tensor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

from workbench.arith.expr import (
    COMPARISONS,
    ZERO,
    Call,
    Expr,
    IndexVar,
    all_of,
    as_int,
    call,
    cast,
    find,
    rewrite,
    substitute,
)
from workbench.arith.simplify import simplify
from workbench.diagnostics import Error, Kind
from workbench.frontend.interp.values import not_understood, out_of_scope
from workbench.frontend.tvm.script.digits import Piece
from workbench.frontend.tvm.script.forms import Form, Restating, require_in_order, scratch_loops
from workbench.frontend.tvm.script.stores import Buffer, For, Function, Store, counters
from workbench.frontend.tvm.te.reducers import REDUCERS
from workbench.frontend.tvm.tensors import Loop, Stepwise, Tensor, computed, index_loops, is_identity, label
from workbench.frontend.tvm.values import Read, Value, apply, constant
from workbench.ir.op import Position, Reduce, ReduceIndex, Reducer
from workbench.ops.compute import shallow


@dataclass(frozen=True)
class Made:
    """`indices` are those of the tensor's root axes, in terms of the store's loops."""

    tensor: Tensor
    store: Store
    indices: tuple[Expr, ...]
    block_order: tuple[int, ...]


class Staging:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.made: dict[Tensor, Made] = {}
        self.remarks = list(function.remarks)
        self.stopped = function.stopped
        self._scratch = scratch_loops(function)
        self._stores = [self._widened(store) for store in function.stores]
        self._readers: dict[tuple[Buffer, int], set[Store]] = {}
        for store in self._stores:
            for read in store.reads:
                self._readers.setdefault((read.source, read.version), set()).add(store)
        self._versions: dict[Buffer, list[Tensor | None]] = {}
        self._written: dict[Buffer, list[Store]] = {}
        self._reducing: dict[Store, set[For]] = {}
        self.inputs = {
            x: self._input(x) for x in function.parameters if isinstance(x, Buffer) and self._is_input(x)
        }
        for buffer in function.parameters:
            if buffer in function.never_stored and not buffer.stores and buffer not in self.inputs:
                self._versions[buffer] = [self._unwritten(buffer)]
        self._single = {store.buffer for store in self._stores if self._is_defined_once(store.buffer)}
        for store in self._stores:
            try:
                self._add(store)
            except Error as error:
                self.stopped = replace(error.diagnostic, line=store.line)
                break

    @property
    def arguments(self) -> list[Tensor | Value]:
        found: list[Tensor | Value | None] = []
        for each in self.function.parameters:
            found += [each] if isinstance(each, Value) else [self.inputs.get(each), self._latest(each)]
        return [x for x in dict.fromkeys(found) if isinstance(x, Tensor | Value)]

    def _latest(self, buffer: Buffer) -> Tensor | None:
        return self._versions.get(buffer, [None])[-1]

    def _is_input(self, buffer: Buffer) -> bool:
        is_output = bool(buffer.stores) or buffer in self.function.never_stored
        return (buffer, 0) in self._readers or not (is_output or self.function.stopped)

    def _unwritten(self, buffer: Buffer) -> Tensor:
        self.remarks.append(
            (
                buffer.line,
                f"Every loop that writes {buffer.name} has zero iterations, "
                f"so {buffer.name} is assumed to be 0.",
            )
        )
        return computed(buffer.name, index_loops(buffer.sizes), constant(0, buffer.dtype), buffer.line)

    def _input(self, buffer: Buffer) -> Tensor:
        if buffer.stores:
            reason = (
                f"{buffer.name} is updated in place. The workbench represents it as an input, "
                f"{buffer.name}_in, and a separate output."
            )
            self.remarks.append((buffer.stores[0].line, reason))
        made = Tensor(buffer.name + "_in" * bool(buffer.stores), buffer.sizes, buffer.dtype, buffer.line)
        self._versions[buffer] = [made]
        return made

    def _is_defined_once(self, buffer: Buffer) -> bool:
        """By one store, or by the start of a reduction and its update."""
        stores = [store for store in self._stores if store.buffer is buffer]
        is_reduction = len(stores) == 2 and self._readers.get((buffer, 1)) == {stores[1]}
        return (buffer, 0) not in self._readers and (len(stores) == 1 or is_reduction)

    def _widened(self, store: Store) -> Store:
        def extra(buffer: Buffer) -> tuple[IndexVar, ...]:
            return tuple(loop.var for loop in self._scratch.get(buffer, ()))

        def widen(part: Expr) -> Expr:
            return (
                replace(part, indices=extra(part.source) + part.indices) if isinstance(part, Read) else part
            )

        indices, conditions = (
            tuple(rewrite(x, widen) for x in xs) for xs in (store.indices, store.conditions)
        )
        value = rewrite(store.value, widen)
        return replace(store, indices=extra(store.buffer) + indices, value=value, conditions=conditions)

    def _add(self, store: Store) -> None:
        """A store that is no formula and no reduction is an update, whose loops run in the text's order."""
        buffer, earlier = store.buffer, self._written.setdefault(store.buffer, [])
        sizes = (*(loop.length for loop in self._scratch.get(buffer, ())), *buffer.sizes)
        pairs = zip(store.indices, sizes, strict=True)
        pieces = [Piece(index, self.function.counter("p", size), size) for index, size in pairs]
        name = store.block.name if store.block and store.block.name else buffer.name
        try:
            tensor, form = self._stage(store, name, pieces)
        except Error as error:
            if error.diagnostic.kind != Kind.OUT_OF_SCOPE or self._scratch.get(buffer) or store.is_init:
                raise
            self._single.discard(buffer)
            tensor, form, pieces = self._update(store, name, pieces)
        require_in_order(store, self._reducing, self._single)
        moving = counters(*form.reduced.values())
        self._reducing[store] = {loop for loop in store.loops if loop.var in moving}
        if form.overruns:
            reason = f"The loops run past the end of {buffer.name}, so the workbench adds a bounds predicate."
            self.remarks.append((store.line, reason))
        earlier.append(store)
        is_last = len(earlier) == len(buffer.stores)
        tensor.variable = label(buffer.name if is_last else f"{buffer.name}_{len(earlier)}", "buffer")
        self._versions.setdefault(buffer, [None]).append(tensor)
        indices = (*(store.in_loops(piece.made) for piece in pieces), *form.reduced.values())
        self.made[tensor] = Made(tensor, store, indices, form.block_order)

    def _stage(self, store: Store, name: str, pieces: list[Piece]) -> tuple[Tensor, Form]:
        buffer, earlier = store.buffer, self._written[store.buffer]
        if find(Read, *store.indices):
            raise out_of_scope("a scatter into a scratch buffer")
        own = self._own_read(store)
        resets = [other for other in earlier if not any(x.source is buffer for x in other.reads)][-1:]
        repeats = [loop for loop in store.loops if not any(loop in other.loops for other in resets)]
        is_exact = buffer.is_parameter or buffer not in self._single
        form = Restating(self.function, store, pieces, repeats if own else None, is_exact).form()
        if is_exact and (earlier or buffer in self.inputs or not store.is_init):
            form.masks += _has_iterations(store, counters(*form.reduced.values()))
        value = Value(self._formula(store, form, pieces, own), buffer.dtype)
        return computed(name, index_loops([piece.length for piece in pieces]), value, store.line), form

    def _update(self, store: Store, name: str, pieces: list[Piece]) -> tuple[Tensor, Form, list[Piece]]:
        """Also gives the pieces of the pure axes: those along which each step keeps to a place of its own."""
        buffer, axes = store.buffer, index_loops(store.buffer.sizes)
        pure = [pieces[at] for at in _pure_axes(store)]
        try:
            form = Restating(self.function, store, pure, store.loops, True).by_loops()
        except Error:
            form = Restating(self.function, store, pure := [], store.loops, True).by_loops()
        if (start := self._latest(buffer)) is None:
            zero = self._before(store, len(axes), any(read.source is buffer for read in store.reads))
            start = computed(f"{buffer.name}_init", axes, Value(zero, buffer.dtype), store.line)
        elif start.name == name:
            start.name += "_init"
        over, restated = self._restating(form, pieces)
        indices = tuple(Position(at) if x in pure else restated(x.made) for at, x in enumerate(pieces))
        own = {axis: Position(axis) for axis, piece in enumerate(pieces) if piece in pure}

        def in_step(part: Expr) -> Expr:
            if not isinstance(part, Read) or part.source is not start:
                return part
            return part.with_children(tuple(own.get(at, index) for at, index in enumerate(part.indices)))

        value, condition = restated(shallow(store.value)), restated(all_of(form.masks))
        formula = rewrite(Stepwise(Read(start, indices, buffer.dtype), value, condition, over), in_step)
        steps = [Loop(k, name=k.name, length=k.extent, is_reduction=True) for k in over]
        looped = [axes[at] for at in own]
        return Tensor(name, buffer.sizes, buffer.dtype, store.line, formula, looped, steps), form, pure

    def _own_read(self, store: Store) -> Read | None:
        """The read of the element that is being written."""
        reads = [read for read in store.reads if read.source is store.buffer]
        for read in reads:
            if list(map(simplify, read.indices)) != list(map(simplify, store.indices)):
                raise out_of_scope(f"scans ({store.buffer.name} is computed from other elements of itself)")
        return reads[0] if reads else None

    def _restating(
        self, form: Form, pieces: list[Piece]
    ) -> tuple[tuple[ReduceIndex, ...], Callable[[Expr], Expr]]:
        """The reduce indices, and a function that puts an expression in terms of those and the positions."""
        over = tuple(
            ReduceIndex(var.name.partition("#")[0], ZERO, self.function.lengths[var], at)
            for at, var in enumerate(form.reduced)
        )
        places: dict[Expr, Expr] = {piece.known: Position(at) for at, piece in enumerate(pieces)}
        places |= zip(form.reduced, over, strict=True)

        def restated(expr: Expr) -> Expr:
            moved = substitute(expr, form.known)
            return substitute(rewrite(moved, self._resolved if form.is_of_block else self._tidied), places)

        return over, restated

    def _formula(self, store: Store, form: Form, positions: list[Piece], own: Read | None) -> Expr:
        over, restated = self._restating(form, positions)
        mask = restated(all_of(form.masks))
        if own is None or not over:
            value = restated(store.value)
            return call("where", mask, value, self._before(store, len(positions))) if form.masks else value
        reducer, term = _accumulation(store, own)
        total = Reduce(reducer, restated(term), over)
        total = total.where(mask) if form.masks else total
        start, dtype = self._before(store, len(positions), is_read=True), store.buffer.dtype
        if is_identity(reducer, start):
            return cast(total, dtype)
        return apply(reducer.primitive, Value(start, dtype), Value(total, total.dtype)).astype(dtype).stored

    def _resolved(self, part: Expr) -> Expr:
        if not isinstance(part, Read):
            return part
        tensor = self._versions.get(part.source, [None])[part.version]
        if tensor is None:
            raise not_understood(f"{part.source.name} is read here before anything is stored in it.")
        return Read(tensor, part.indices, part.dtype)

    def _tidied(self, part: Expr) -> Expr:
        if isinstance(part, Read):
            return self._resolved(part.with_children(tuple(map(simplify, part.indices))))
        is_test = isinstance(part, Call) and part.function in COMPARISONS and not find(Read, part)
        return simplify(part) if is_test else part

    def _before(self, store: Store, rank: int, is_read: bool = False) -> Expr:
        """What the element held. A plain formula that nothing else reads is taken over, and is no stage."""
        buffer, latest = store.buffer, self._latest(store.buffer)
        if latest is None and is_read:
            raise not_understood(f"{buffer.name} is read here before anything is stored in it.")
        if latest is None:
            if len(buffer.stores) == 1 or buffer.is_parameter:
                self.remarks.append(
                    (store.line, f"Any element of {buffer.name} that is never written is assumed to be 0.")
                )
            return constant(0, buffer.dtype).stored
        version = len(self._versions[buffer]) - 1
        is_shared = self._readers.get((buffer, version), {store}) != {store}
        if isinstance(latest.formula, Stepwise | None) or latest.reduce_axis or is_shared:
            return Read(latest, tuple(map(Position, range(rank))), buffer.dtype)
        return latest.formula


def _pure_axes(store: Store) -> list[int]:
    """Those whose index has loops of its own, and is the same in each read of the store's buffer."""
    indices = [store.in_loops(index) for index in store.indices]
    reads = [read for read in store.reads if read.source is store.buffer]
    return [
        at
        for at, index in enumerate(indices)
        if counters(index)
        and not find(Read, index)
        and all(read.indices[at] == store.indices[at] for read in reads)
        and not any(counters(index) & counters(x) for x in indices if x is not index and not find(Read, x))
    ]


def _has_iterations(store: Store, reducing: set[IndexVar]) -> list[Expr]:
    """A loop of symbolic length that only repeats a store makes it once, or not at all if it is empty."""
    moving = reducing | counters(*(store.in_loops(index) for index in store.indices))
    return [x.length > 0 for x in store.around if x.var not in moving and as_int(x.length) is None]


def _accumulation(store: Store, own: Read) -> tuple[Reducer, Expr]:
    """The reducer and the term of `C = C + term`, in the type in which the buffer's values are computed."""
    value, dtype = _uncast(store.value), store.buffer.dtype
    function = {"sub": "add"}.get(name := getattr(value, "function", ""), name)
    wraps_alike = function in ("add", "mul") and value.dtype.is_integer and dtype.is_integer
    is_float_sum = function == "add" and value.dtype.is_float and dtype.is_float
    is_narrowed = value.dtype is not dtype.arithmetic and not (wraps_alike or is_float_sum)
    is_bitwise = function in ("and", "or") and dtype.is_integer
    terms, pending = [], [value]
    while pending:
        part = pending.pop()
        inner = _uncast(part) if dtype.is_half else part
        is_run = function in REDUCERS and getattr(inner, "function", "") in (function, name)
        if is_run and isinstance(inner, Call) and own in find(Read, inner):
            a, b = inner.args
            pending += [-b if inner.function == "sub" else b, a]
        else:
            terms.append(part)
    others = [cast(term, dtype.arithmetic) for term in terms if _uncast(term) != own]
    is_plain = len(terms) == len(others) + 1 and own not in find(Read, *others)
    if function not in REDUCERS or is_narrowed or is_bitwise or not is_plain:
        raise out_of_scope("a reduction other than a sum, a product, a maximum, a minimum or a plain argmax")
    return REDUCERS[function], reduce(partial(call, function), others)


def _uncast(expr: Expr) -> Expr:
    while getattr(expr, "function", "") == "cast" and expr.dtype.is_float == expr.children[0].dtype.is_float:
        expr = expr.children[0]
    return expr
