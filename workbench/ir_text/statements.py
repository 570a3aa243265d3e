"""An op as the statement that nvFuser prints for it.

A rewrite may change an op's formula and leave its name, so each spelling is checked against the formula. One
that none of nvFuser's ops has is written out as a `compute`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, ZERO, Call, Const, Expr, cast, const, find, walk
from workbench.arith.printer import LONGEST_REPEAT, repeated_parts
from workbench.arith.simplify import simplify
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import TensorId
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.op import (
    BoundsCheck,
    Current,
    Load,
    Mapped,
    Op,
    OpKind,
    OutOfBoundsMode,
    Position,
    Reduced,
    Reducer,
    Scan,
    Sort,
    as_index,
)
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize
from workbench.ir_text import spellings
from workbench.ir_text.op_table import OPS, templates
from workbench.ir_text.rows import fill
from workbench.ir_text.scalars import Scalars, constant, spelled_op
from workbench.ops import random
from workbench.ops.builder import aligned
from workbench.ops.formulas import FORMULAS, body
from workbench.ops.pointwise import in_one_op

_NEXT_LINE = "\n  "
_SCAN_BREAK = ",\n          "
_FOLD_A_COUNT = ("pow", "bitwise_left_shift", "bitwise_right_shift")  # a constant one is not in the formula
_MOST_CANDIDATES = 8  # for the operands of a pointwise op


class Statement:
    """The statement that computes one tensor, with its siblings. `view` gives the text of any tensor."""

    def __init__(self, state: State, tensor: Tensor, scalars: Scalars, view: Callable[[TensorId], str]):
        assert tensor.op
        self.state, self.tensor, self.scalars, self.view = state, tensor, scalars, view
        self.op: Op = tensor.op
        self.value = self.op.values[0]
        self.printed = state.printed.get((tensor.name, None))

    def text(self) -> str:
        """With the statements of its scalars before it."""
        result = self.view(self.tensor.id)
        if self.op.reducer is Reducer.WELFORD:
            text = self._welford()
        elif call := self._sort():
            results = ", ".join(map(self.view, self.op.outputs))
            text = f"( {results} ) = {call}" if self.tensor.siblings else f"{result} = {call}"
        elif call := self._on_one_line():
            text = f"{result} = {call}"
        else:
            text = f"{result}\n   = {self._call() or self._compute()}"
        return f"{self.scalars.take_statements()}{text}\n"

    def _source(self, value: Expr) -> str | None:
        """The tensor of which this is the element at the same place."""
        return self.view(value.tensor) if isinstance(value, Load) and self._is_whole(value) else None

    def _is_whole(self, load: Load) -> bool:
        """After `remove_broadcasts` an operand may lack axes, and only a formula says which."""
        return load == aligned(self.state[load.tensor]) and len(load.indices) in (0, len(self.tensor.root))

    def _on_one_line(self) -> str | None:
        if self.op.kind in (OpKind.RESHAPE, OpKind.EXPAND) and (source := self._source(self.value)):
            return f"{self.op.kind}( {source} )"
        if self.op.name in spellings.GRID_DEPENDENCIES:
            return f"{self.op.name}({', '.join(map(self.view, self.op.producers))})"
        return None

    def _call(self) -> str | None:
        if self.op.epilogue:
            return None
        if self.op.reducer:
            return self._reduction(self.op.reducer) if self.op.kind is OpKind.REDUCTION else None
        match self.op.kind, self.op.name:
            case OpKind.PAD, _:
                return self._pad()
            case OpKind.SLICE, _:
                return self._slice()
            case OpKind.CAT | OpKind.POINTWISE, "cat":
                return self._cat()
            case OpKind.BROADCAST | OpKind.SQUEEZE | OpKind.SET, _:
                return self._copy()
            case OpKind.POINTWISE, "full" | "iota":
                return self._factory()
            case OpKind.POINTWISE, "uniform" | "normal":
                return self._random()
            case OpKind.ORDERED, "scan":
                return self._scan()
            case OpKind.ORDERED, "scatter":
                return self._scatter()
            case OpKind.POINTWISE, _:
                return self._pointwise()
            case _, "select" | "gather" | "index_select" | "take_along_axis":
                return self._lookup()
        return None

    def _copy(self) -> str | None:
        load, root = self.value, list(map(Mapped, range(len(self.tensor.root))))
        if not isinstance(load, Load) or load.is_computed:
            return None
        source, kept = self.view(load.tensor), [index for index in load.indices if index != ZERO]
        if list(load.indices) == root:
            name, cache = self._instruction()
            permute = ".Permute" * (self.tensor.root != self.tensor.logical)
            return f"{name}{permute}( {source}{f', cache_op={cache}' * bool(cache)} )"
        if kept == root:
            return f"squeeze( {source}, flags = {_flags(index == ZERO for index in load.indices)} )"
        if list(load.indices) == [axis for axis in root if axis in kept]:
            return f"broadcast( {source}, flags = {_flags(axis not in kept for axis in root)} )"
        return None

    def _instruction(self) -> tuple[str, str | None]:
        """The name of a copy, and its cache operator. A plain one that was pasted keeps those of its text."""
        op_type, printed = self.tensor.op_type, self.printed
        if op_type is not LoadStoreOpType.SET:
            return op_type, self.tensor.cache_op if op_type is LoadStoreOpType.CP_ASYNC else None
        if printed and printed.call and "Set" in printed.call:
            return printed.call.removesuffix(".Permute"), printed.cache_op
        return op_type, "Streaming"

    def _resizes(self) -> list[tuple[Expr, Expr, Expr]]:
        """For each root axis, its size and what is added on its left and on its right."""
        made = self.tensor.history(self.tensor.logical)
        widths = {t.source: (t.left, t.right) for t in made if isinstance(t, Resize)}
        return [(x.size, *widths.get(x.id, (ZERO, ZERO))) for x in self.tensor.domain(self.tensor.root)]

    def _pad(self) -> str | None:
        match self.value:
            case Call("where", (_, load, other)) if (source := self._source(load)) and _is_scalar(other):
                widths = ", ".join(self.scalars.operand(x) for _, *pair in self._resizes() for x in pair)
                given = _uncast(other)[-1]
                is_zero = isinstance(given, Const) and str(given.value) in ("0", "0.0", "False")
                value = "" if is_zero else f", value = {self.scalars.operand(given)}"
                return f"pad( {source}, {{{widths}}}{value} )"
        return None

    def _slice(self) -> str | None:
        if not (source := self._source(self.value)):
            return None
        ranges = ((simplify(-left), simplify(size + right), ONE) for size, left, right in self._resizes())
        listed = "".join(f" {{{', '.join(map(self.scalars.operand, ends))}}}" for ends in ranges)
        return f"slice( {source}, {{{listed} }} )"

    def _cat(self) -> str | None:
        parts = [self._source(load) or "" for load in self.op.loads]
        axis = self.op.attributes.get("axis")
        return f"cat( {', '.join(parts)}, {axis} )" if all(parts) and axis is not None else None

    def _factory(self) -> str | None:
        given, shape = self.op.attributes, self.tensor.shape
        if _is_scalar(self.value):
            return f"full({{{', '.join(map(self.scalars.size, shape))}}}, {self._typed(self.value)});"
        if "start" not in given or len(shape) != 1:
            return None
        arguments = map(self.scalars.operand, (shape[0], given["start"], given["step"]))
        return f"iota({', '.join(arguments)}, {type_name(self.state, self.tensor)});"

    def _random(self) -> str | None:
        """nvFuser prints no offset. One that a reader would not come to by itself follows the seed."""
        given, name, shape = self.op.attributes, self.op.name, self.tensor.shape
        if "offset" not in given:
            return None
        parameters, seed, offset = given["parameters"], given["seed"], given["offset"]
        if self.value != random.element(name, shape, parameters, self.tensor.dtype, seed or ZERO, offset):
            return None
        is_general = parameters != random.STANDARD
        parts = [
            f"{{{', '.join(map(self.scalars.size, shape))}}}",
            *map(self.scalars.operand, parameters * is_general),
        ]
        parts += [type_name(self.state, self.tensor), *([self.scalars.operand(seed)] if seed else [])]
        parts += [f"offset = {self.scalars.operand(offset)}"] if offset != ZERO and not self.printed else []
        call = next(call for call, meaning in spellings.RANDOM.items() if meaning == (name, is_general))
        return f"{call}({', '.join(parts)});"

    def _scan(self) -> str | None:
        if not isinstance(scan := self.op.ordered, Scan) or not (source := self._source(self.value)):
            return None
        [start] = scan.reducer.identity([self.tensor.dtype])
        assert isinstance(start, Const)
        parts = source, f"dim={scan.axis}", f"op_type={spellings.REDUCER_NAMES[scan.reducer]}"
        initial = const(start.value) if math.isinf(start.value) else start
        return f"scan({_SCAN_BREAK.join(parts)}{_SCAN_BREAK}init={constant(initial)})"

    def _sort(self) -> str | None:
        if not isinstance(sort := self.op.ordered, Sort) or not (source := self._source(self.value)):
            return None
        if not self.tensor.siblings:
            return f"argsort( {source}, dim = {sort.axis}, descending = {sort.descending}, stable = True )"
        k = self.scalars.operand(self.tensor.shape[sort.axis])
        return f"topk( {source}, {k}, dim = {sort.axis}, largest = {sort.descending}, sorted = True )"

    def _scatter(self) -> str | None:
        update, given = self.op.update, self.op.attributes
        if not update or "axis" not in given or not isinstance(self.value, Load):
            return None
        at, stored = update.target.indices[given["axis"]], _uncast(update.values[0])[-1]
        stored = _uncast(stored.children[1])[-1] if given["combine"] else stored
        index = _uncast(at)[-1]
        if not isinstance(index, Load) or not (isinstance(stored, Load) or _is_scalar(stored)):
            return None
        if not all(isinstance(x, Mapped | Position) for load in self.op.loads for x in load.indices):
            return None
        source = self.view(stored.tensor) if isinstance(stored, Load) else self.scalars.operand(stored)
        parts = [f"in = {self.view(self.value.tensor)}", f"dim = {given['axis']}", f"src = {source}"]
        parts += [
            f"idx = {self.view(index.tensor)}",
            *[f"accumulate = {given['combine']}"] * bool(given["combine"]),
        ]
        return f"scatter({', '.join(parts)} )"

    def _typed(self, value: Expr) -> str:
        """A scalar that is stored as it is."""
        if (
            isinstance(value, Call)
            and isinstance(inner := _uncast(value)[-1], Const)
            and value.dtype.is_narrow_float
        ):
            return constant(const(inner.value, value.dtype))
        return self.scalars.inline(value, lambda _: None)

    def _lookup(self) -> str | None:
        load, name = self.value, self.op.name
        if not isinstance(load, Load) or load.policy is not OutOfBoundsMode.ERROR:
            return None
        places = [at for at, index in enumerate(load.indices) if not isinstance(index, Mapped | Position)]
        if len(places) != 1:
            return None
        [axis] = places
        table, index = self.state[load.tensor], load.indices[axis]
        indices = next((x for x in find(Load, index) if index == as_index(x)), None)
        chosen = self.scalars.operand(index) if _is_scalar(index) else indices and self._source(indices)
        if not chosen:
            return None
        if name == "select":
            along = table.axes[table.visible[axis]].spelled(self.scalars.size)
            return f"select( {self.view(table.id)}, axis = {along}, index = {chosen} )"
        texts = {"x": self.view(table.id), "axis": str(axis), "index": chosen}
        return fill(templates(OPS, "printed")[name], lambda hole, _: texts[hole])

    def _reduction(self, reducer: Reducer) -> str | None:
        if source := self._source(self.value):
            [start] = reducer.identity([self.tensor.dtype])
            assert isinstance(start, Const)
            is_extreme = reducer in (Reducer.MAX, Reducer.MIN) and start.dtype.is_float
            initial = constant(const(start.value) if is_extreme else start)
            name = self.printed and self.printed.call
            name = name if spellings.REDUCERS.get(name or "") == reducer else spellings.REDUCER_NAMES[reducer]
            return f"reduction( {source}, op = {name}, initial value = {initial}, allreduce = false )"
        match self.value:
            case Call("mul", factors) if reducer is Reducer.SUM:
                sources = [self._source(_uncast(factor)[-1]) or "" for factor in factors]
                return f"mma({', '.join(sources)})" if all(sources) else None
        return None

    def _welford(self) -> str:
        tags = "(Avg)", "(Var)", "(Count)"
        results = ",\n".join(self.view(id_) + tag for id_, tag in zip(self.op.outputs, tags, strict=True))
        parts = [self._source(x) or self.scalars.inline(x, self._element) for x in self.op.values]
        if self.op.values[1:] == (const(0, self.value.dtype), ONE):
            operands = f"{parts[0]}(Avg), "
        else:
            operands = _NEXT_LINE.join(part + tag for part, tag in zip(parts, tags, strict=True))
        return f"{results}\n = Welford ( {operands}\n  allreduce = false )"

    def _pointwise(self) -> str | None:
        value, name = self.value, self.op.name
        if name == "cast" and isinstance(value, Call) and (source := self._source(value.args[0])):
            target = "__to_index" if type_name(self.state, self.tensor) == spellings.INDEX_TYPE else None
            return f"{target or spellings.cast_name(value.args[0].dtype, value.dtype)}({source});"
        if name not in FORMULAS or not all(map(self._is_whole, self.op.loads)):
            return None
        name = "div" if name == "truediv" else name
        for prefix, meaning in (("", in_one_op), (spellings.OWN_MEANING, _own_meaning)):
            for operands in self._operand_choices(FORMULAS[name].arity):
                with suppress(Error):
                    if cast(meaning(name, operands), value.dtype) == value:
                        texts = [self._operand(operand) for operand in operands]
                        if prefix:
                            return f"{prefix}{name}({f'{_NEXT_LINE}, '.join(texts)});"
                        return f"{spelled_op(name, value.dtype, texts, _NEXT_LINE)};"
        return None

    def _operand(self, operand: Tensor | Expr) -> str:
        return self.view(operand.id) if isinstance(operand, Tensor) else self.scalars.operand(operand)

    def _operand_choices(self, arity: int) -> Iterator[tuple[Tensor | Expr, ...]]:
        """An op keeps only its formula, so its operands are sought among the tensors and scalars in that."""
        tensors = [self.state[id_] for id_ in self.op.producers]
        scalars = dict.fromkeys(form for x in _scalar_parts(self.value, set()) for form in _as_written(x))
        if self.op.name in _FOLD_A_COUNT and self.value.dtype.is_integer:
            scalars |= dict.fromkeys(map(Const, range(64)))
        most = _MOST_CANDIDATES if arity == 3 else None
        candidates: list[Tensor | Expr] = [*tensors, *list(scalars)[:most]]
        for operands in product(candidates, repeat=arity):
            if tensors and all(any(tensor is x for x in operands) for tensor in tensors):
                yield operands

    def _compute(self) -> str:
        if repeated_parts(self.op.expressions, LONGEST_REPEAT):
            message = (
                f"The formula of {self.tensor.name} repeats long subexpressions, and nvFuser's IR text "
                'cannot give them names. Inline fewer stages into it, or use f.export("python").'
            )
            raise refusal(Kind.TOO_LARGE, message, tensors=[self.tensor.id])
        parts = [self.scalars.inline(self.value, self._element)]
        if self.op.kind is not OpKind.COMPUTE:
            parts.append(f"kind = {self.op.kind}")
        if self.op.reducer:
            parts.append(f"op = {spellings.REDUCER_NAMES[self.op.reducer]}")
        if self.op.epilogue:
            parts.append(f"epilogue = {self.scalars.inline(self.op.epilogue, self._element)}")
        if update := self.op.update:
            stores = {
                "stores_at": update.target.indices,
                "stores": update.values,
                "where": [update.condition],
            }
            for name, formulas in stores.items():
                parts.append(
                    f"{name} = {{{', '.join(self.scalars.inline(x, self._element) for x in formulas)}}}"
                )
        elif self.op.ordered:
            parts.append(
                f"then = {self.op.name}, dim = {self.tensor.logical.index(self.tensor.constrained[0])}"
            )
        return f"compute( {', '.join(parts)} )"

    def _element(self, value: Expr) -> str | None:
        """The parts of a stage's formula that nvFuser's scalars lack."""

        def text(*parts: Expr) -> str:
            return ", ".join(self.scalars.inline(part, self._element) for part in parts)

        match value:
            case Mapped(axis):
                return f"axis({axis})"
            case Position(axis):
                return f"index({axis})"
            case Reduced(dtype):
                return f"total({spellings.TYPE_NAMES[dtype]})"
            case Load(tensor, indices):
                return f"load( {self.view(tensor)}, {{{text(*indices)}}}{_policy(value)} )"
            case Current(output, indices):
                return f"load( {self.view(self.op.outputs[output])}, {{{text(*indices)}}} )"
            case BoundsCheck(inner, index, size):
                return f"checked( {text(inner, index, size)}{_policy(value)} )"
            case Const(number, dtype) if dtype.is_integer and dtype is not DType.INT64:
                return f"{spellings.cast_name(DType.INT64, dtype)}({number})"
        return None


def type_name(state: State, tensor: Tensor) -> str:
    """nvFuser has a type of its own for indices, which is int64 here."""
    printed = state.printed.get((tensor.name, None))
    is_count = tensor.op and tensor.op.reducer is Reducer.WELFORD and tensor.id == tensor.op.outputs[-1]
    is_index = printed.is_index if printed else is_count
    name = spellings.TYPE_NAMES[tensor.dtype]
    return spellings.INDEX_TYPE if is_index and tensor.dtype is DType.INT64 else name


def _flags(flags: Iterator[bool]) -> str:
    return f"{{{', '.join(map(str, flags)).lower()}}}"


def _policy(read: Load | BoundsCheck) -> str:
    policy = "" if read.policy is OutOfBoundsMode.ERROR else f", out_of_bounds = {read.policy}"
    return policy + ("" if read.fill is None else f", value = {constant(const(read.fill.value))}")


def _own_meaning(name: str, operands: Sequence[Tensor | Expr]) -> Expr:
    dtype = [x.dtype for x in operands if isinstance(x, Tensor)][-1]
    return body(name, [aligned(x) if isinstance(x, Tensor) else cast(x, dtype) for x in operands])


def _is_scalar(value: Expr) -> bool:
    return not any(isinstance(part, Load | Position) for part in walk(value))


def _scalar_parts(value: Expr, seen: set[Expr]) -> Iterator[Expr]:
    """The largest parts of a formula that are the same for every element. Each is visited once."""
    seen.add(value)
    if _is_scalar(value):
        yield value
    elif not isinstance(value, Load):
        for child in value.children:
            yield from () if child in seen else _scalar_parts(child, seen)


def _uncast(value: Expr) -> list[Expr]:
    """The value, and then what it was before each cast around it."""
    is_cast = isinstance(value, Call) and value.function == "cast"
    return [value, *_uncast(value.children[0])] if is_cast else [value]


def _as_written(scalar: Expr) -> Iterator[Expr]:
    """What an operand may have been before its op converted it, the plainest first."""
    for form in reversed(_uncast(scalar)):
        if not isinstance(form, Const):
            yield form
            continue
        yield const(form.value)
        yield form if form.dtype.is_float else Call("cast", (const(form.value),), form.dtype)
