"""Follows the body of a `prim_func` once, with a variable for each loop, and notes its stores."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import fold, is_extent
from workbench.arith.expr import TRUE, ZERO, Call, Const, Expr, IndexVar, conjuncts, find, rewrite, substitute
from workbench.arith.simplify import bounds, simplify
from workbench.frontend.interp.python.parsing import parse
from workbench.frontend.interp.values import not_understood, out_of_scope, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.text.markup import Region
from workbench.frontend.tvm.context import Context, undefined_name
from workbench.frontend.tvm.intrinsics import ELEMENTWISE
from workbench.frontend.tvm.script.digits import Piece, decompose
from workbench.frontend.tvm.script.stores import Block, BlockVar, Buffer, For, Function, Store
from workbench.frontend.tvm.te.compute import lengths_of
from workbench.frontend.tvm.tensors import Thread
from workbench.frontend.tvm.values import (
    Modelled,
    Read,
    Value,
    dtype_of,
    index_of,
    mistaken,
    number_of,
    value_of,
)


@dataclass(frozen=True)
class Loops(Modelled):
    """What a `for` runs over: each loop's start and stop."""

    ranges: tuple[tuple[Any, Any], ...]
    how: str | None = None
    step: int = 1


@dataclass(frozen=True)
class Opening(Modelled):
    """What a `with` enters. It lasts to the end of the enclosing statement."""

    enter: Callable[[], Any]


@dataclass(eq=False)
class Handle(Modelled):
    """A parameter that `match_buffer` has yet to give a shape."""

    place: int


@dataclass(frozen=True)
class Place:
    loops: tuple[For, ...] = ()
    conditions: tuple[Expr, ...] = ()
    blocks: tuple[Block, ...] = ()
    init_of: Block | None = None


class Body:
    """Where the reading of a function's body is. The methods that `offered` gives are TVMScript's own."""

    def __init__(self, context: Context, function: Function) -> None:
        self.context, self.function, self.place = context, function, Place()
        self.named_sizes: dict[str, Value] = {}  # those that the shapes of the parameters have named

    def declare(self, name: str, annotation: Any) -> None:
        """Add a parameter."""
        made: Any
        if isinstance(annotation, Buffer):
            made = replace(annotation, is_parameter=True, name=name, stores=[])
        elif not isinstance(path := getattr(annotation, "name", annotation), str) or path.endswith(
            ("handle", "Ptr")
        ):
            made = Handle(len(self.function.parameters))
        else:
            made = self.named_sizes.get(name) or self.context.symbol(name, dtype_of(path.rpartition(".")[2]))
        self.function.parameters.append(made)
        self.context.py.scope.names[name] = made

    def size(self, given: Any) -> Any:
        """A parameter's shape may use a size that the body declares, by its name or in a string."""
        py = self.context.py
        if (name := undefined_name(given)) and py.here.line == self.function.site[-1]:
            return py.scope.names.setdefault(name, self._named_size(name))
        if not isinstance(given, str):
            return self.context.size(given)
        match [statement.node for statement in parse(Region(py.here.line, given))]:
            case [ast.Expr(value=formula)]:
                for name in {node.id for node in ast.walk(formula) if isinstance(node, ast.Name)} - {"T"}:
                    if not isinstance(py.evaluate(ast.Name(name)), Value):
                        py.scope.names[name] = self._named_size(name)
                return py.evaluate(formula)
        raise not_understood(f"The size {given[:40]!r} is not an expression.")

    def _named_size(self, name: str) -> Value:
        return self.named_sizes.setdefault(name, self.context.symbol(name))

    def enter_loop(self, name: str, start: Any, stop: Any, how: str | None, step: int = 1) -> Value:
        low, high = (index_of(self.size(end), "the bound of the loop") for end in (start, stop))
        length, most = lengths_of(self.context, name, low, high)
        is_ragged = most is not length
        if step > 1:
            length, most = fold("ceildiv", length, Const(step)), fold("ceildiv", most, Const(step))
        if len(self.place.loops) >= LIMITS.tvm_loop_depth:
            raise too_large(f"Loops are nested more than {LIMITS.tvm_loop_depth} deep here.")
        loop = For(self.function.counter(name, most), most, how, self.context.line)
        self.place = replace(self.place, loops=(*self.place.loops, loop))
        if is_ragged:
            self.require(loop.var < length)
        offset = loop.var if step == 1 else loop.var * step
        return Value(offset if low == ZERO else low + offset)

    def require(self, condition: Expr) -> None:
        self.place = replace(self.place, conditions=(*self.place.conditions, *conjuncts(condition)))

    def store(self, buffer: Buffer, key: Any, given: Any) -> None:
        if len(self.function.stores) >= LIMITS.tvm_stores:
            raise too_large(f"The function has over {LIMITS.tvm_stores} stores. Paste a smaller program.")
        place, value = self.place, value_of(given).astype(buffer.dtype).stored
        if any(bounds(loop.length)[1] < 1 for loop in place.loops):
            self.function.never_stored.add(buffer.data)
            return
        *outer, block = place.blocks or (None,)
        bindings = self._bindings(outer)
        tests = [*place.conditions, *(test for each in place.blocks for test in each.where)]
        indices = tuple(substitute(index, bindings) for index in buffer.located(key))
        tests = [substitute(test, bindings) for test in tests]
        first = self._first_iterations(tests, indices)
        bindings |= {var: substitute(bound, first) for var, bound in bindings.items()} | first
        conditions = tuple(x for test in tests if simplify(x := substitute(test, first)) != TRUE)
        loops, line = tuple(loop for loop in place.loops if loop.var not in first), self.context.line
        value = substitute(value, bindings)
        made = Store(buffer.data, indices, value, conditions, loops, place.loops, block, bool(first), line)
        buffer.data.stores.append(made)
        self.function.stores.append(made)

    def _first_iterations(self, tests: Sequence[Expr], indices: Sequence[Expr]) -> dict[IndexVar, Expr]:
        """The variables that are 0 whenever the store is made, as those of a reduction are in its start."""
        bound = self._bindings(self.place.blocks)
        zero = [x.var for x in self.place.init_of.vars if x.is_reduction] if self.place.init_of else []
        for test in tests:
            sides = set(test.children) if getattr(test, "function", "") == "eq" else set()
            zero += [x for x in sides if isinstance(x, IndexVar) and ZERO in sides]
        indexing = set(find(IndexVar, *indices, *(substitute(index, bound) for index in indices)))
        groups = [{var, *find(IndexVar, bound.get(var, var))} for var in zero]
        if self.place.init_of and all(map(indexing.isdisjoint, groups)):
            pieces = [Piece(x.binding, x.var, x.length) for x in self.place.init_of.vars if x.is_reduction]
            if decompose(pieces) is None:  # they may be 0 on later iterations too
                raise out_of_scope("a reduction whose axes are not splits and merges of its loops")
        return {var: ZERO for group in groups if indexing.isdisjoint(group) for var in group}

    def _bindings(self, blocks: Sequence[Block | None]) -> dict[IndexVar, Expr]:
        return {each.var: each.binding for block in blocks if block for each in block.vars}

    def _block(self) -> Block:
        if not self.place.blocks:
            raise not_understood("This statement must be inside a block.")
        return self.place.blocks[-1]

    def buffer(
        self, shape: Any, dtype: Any = "float32", data: Any = None, *rest: Any, **options: Any
    ) -> Buffer:
        sizes, scope = self.context.shape(shape, self.size), options.get("scope", "global")
        made = Buffer("", sizes, dtype_of(dtype or "float32"), self.context.line, scope)
        if isinstance(data, Buffer):
            offset = index_of(options.get("elem_offset") or 0)
            if data.dtype is not made.dtype or options.get("strides") or offset != ZERO:
                raise out_of_scope("a view of a buffer with another type, strides or an offset")
            made.base = data.data
        elif data is not None:
            raise mistaken(data, "the data of the buffer", is_object=True)
        return made

    def match_buffer(
        self, param: Any, shape: Any = None, dtype: Any = "float32", *rest: Any, **options: Any
    ) -> Buffer:
        if not isinstance(param, Handle):
            raise out_of_scope("match_buffer on a part of a buffer")
        made = self.function.parameters[param.place] = self.buffer(shape, dtype)
        made.is_parameter = True
        return made

    def allocate(self, extents: Any, dtype: Any, scope: Any = "global", *rest: Any, **options: Any) -> Buffer:
        return self.buffer(extents, dtype, scope=scope)

    def loop(self, how: str | None, start: Any, stop: Any = None, *rest: Any, **options: Any) -> Loops:
        step = 1 if options.get("step") is None else number_of(options["step"], "the step of the loop")
        if step < 1:
            raise out_of_scope("loops that count down")
        return Loops(((0, start) if stop is None else (start, stop),), how, step=step)

    def range(self, start: Any, stop: Any = None, step: Any = None, **options: Any) -> Loops:
        return self.loop(None, start, stop, step=step)

    def thread_binding(self, start: Any, stop: Any = None, thread: Any = None, **options: Any) -> Loops:
        stop, thread = (None, stop) if isinstance(stop, str) else (stop, thread)
        if not isinstance(thread, str):
            raise mistaken(thread, "the name of the thread")
        return self.loop(thread, start, stop)

    def grid(self, *extents: Any) -> Loops:
        return Loops(tuple((0, extent) for extent in extents))

    def env_thread(self, thread_tag: str, dtype: Any = None) -> Thread:
        return Thread(ZERO, tag=thread_tag)

    def launch_thread(self, thread: Any, extent: Any) -> Opening:
        def enter() -> Value:
            tag = thread.tag if isinstance(thread, Thread) else thread
            if any(loop.how == tag for loop in self.place.loops) and not tag.startswith("vthread"):
                raise out_of_scope("nested launches of the same thread axis, which lowered code can have")
            index = self.enter_loop(tag.replace(".", "_"), 0, extent, tag)
            if isinstance(thread, Thread):
                thread.expr = index.expr
            return index

        return Opening(enter)

    def block(self, name: Any = "", label: Any = "", **options: Any) -> Opening:
        """The oldest form lists its variables' ranges first, and may leave its loops to be inferred."""
        domains, name = (
            (name, label) if isinstance(name, list | tuple) else ((), options.get("name_hint", name))
        )

        def enter() -> list[Value]:
            is_bare = not self.place.loops
            made = Block(name if isinstance(name, str) else "", self.context.line)
            self.place = replace(self.place, blocks=(*self.place.blocks, made))
            loops, values = self.place.loops[len(self.place.loops) - len(domains) :], []
            for at, domain in enumerate(domains):
                is_reduction = isinstance(domain, Loops)
                ends = domain.ranges[0] if is_reduction else (0, domain)
                if is_bare:
                    index = self.enter_loop(f"i{at}", ends[0], ends[1], None)
                else:  # each variable takes the loop in its place, unless `bind` says otherwise
                    index = Value(loops[min(at, len(loops) - 1)].var)
                values.append(self.axis(is_reduction, ends, index))
            self.function.blocks[made] = self.place.loops
            return values

        return Opening(enter)

    def bind(self, variable: Any, value: Any) -> None:
        own = next(each for each in self._block().vars if each.var == value_of(variable).expr)
        own.binding = substitute(index_of(value), self._bindings(self.place.blocks[:-1]))

    def init(self) -> Opening:
        def enter() -> None:
            self.place = replace(self.place, init_of=self._block())

        return Opening(enter)

    def axis(self, is_reduction: bool, dom: Any, binding: Any, dtype: Any = None) -> Value:
        ends = dom if isinstance(dom, list | tuple) else (0, dom)
        low, high = (index_of(self.size(end), "the range of the block's axis") for end in ends)
        length = fold("sub", high, low)
        bound = substitute(rewrite(index_of(binding), _uncast), self._bindings(self.place.blocks))
        if not is_extent(length) or find(Read, bound):
            return Value(bound)
        var = self.function.counter("k" if is_reduction else "v", length)
        self._block().vars.append(BlockVar(var, length, bound if low == ZERO else bound - low, is_reduction))
        return Value(var if low == ZERO else var + low)

    def remap(self, kinds: Any, bindings: Any, dtype: Any = None) -> Value | list[Value]:
        made = []
        for kind, value in zip(kinds, bindings, strict=True):
            [var] = [var for var in find(IndexVar, index_of(value)) if var in self.function.lengths][-1:]
            start = simplify(index_of(value) - var)
            if var in find(IndexVar, start):
                raise out_of_scope("T.axis.remap of a loop with a step")
            ends = Value(start), Value(fold("add", self.function.lengths[var], start))
            made.append(self.axis(kind == "R", ends, value))
        return made[0] if len(made) == 1 else made

    def where(self, predicate: Any) -> None:
        self._block().where += conjuncts(value_of(predicate).astype("bool").expr)

    def offered(self, name: str, owner: str) -> Callable[..., Any] | None:
        if owner == "axis" and name != "remap":
            return partial(self.axis, _IS_REDUCTION[name]) if name in _IS_REDUCTION else None
        if name in _LOOPS:
            return partial(self.loop, _LOOPS[name])
        if name in ("min", "max"):
            return ELEMENTWISE[f"{name}imum"]
        return getattr(self, _METHODS[name]) if name in _METHODS else None


_IS_REDUCTION = {"spatial": False, "S": False, "opaque": False, "scan": False, "reduce": True, "R": True}
_LOOPS = {
    "serial": None,
    "reduce_axis": None,
    "parallel": "parallel",
    "vectorized": "vectorize",
    "unroll": "unroll",
}
_METHODS = {
    **dict.fromkeys(
        ("Buffer", "buffer_decl", "decl_buffer", "alloc_buffer", "sblock_alloc_buffer"), "buffer"
    ),
    **dict.fromkeys(("block", "sblock"), "block"),
    **{name: name for name in ("match_buffer", "allocate", "range", "thread_binding", "grid", "bind")},
    **{name: name for name in ("env_thread", "launch_thread", "init", "where", "remap")},
}


def _uncast(part: Expr) -> Expr:
    """A binding is within its axis, so a conversion to int32 and back does not change it."""
    match part:
        case Call("cast", (Call("cast", (index,), DType.INT32),), DType.INT64) if index.dtype is DType.INT64:
            return index
    return part
