"""The step that defines the results of each printed call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ONE, TRUE, ZERO, Call, Const, Expr, Symbol, as_int, call, cast, rewrite
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.nvfuser.cpp.library.ops import is_neutral, stored
from workbench.frontend.nvfuser.dump.definition.views import exact_view, renumbered
from workbench.frontend.nvfuser.dump.draft import Draft, NeedsTransforms, dtype_of, unmodelled
from workbench.frontend.nvfuser.dump.extensions import computed
from workbench.frontend.nvfuser.dump.printed import Axes, Domains, Statement, View, ids
from workbench.frontend.nvfuser.dump.sizes import Aliases
from workbench.ids import TensorId
from workbench.ir.domain import IterDomain
from workbench.ir.op import Load, Mapped, OpKind, Position, Reducer, as_index
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.ir_text import spellings
from workbench.ir_text.op_table import plain_calls, unsupported
from workbench.ir_text.rows import REQUIRED
from workbench.ir_text.spellings import OWN_MEANING, REDUCERS
from workbench.ops.builder import aligned
from workbench.ops.compute import element
from workbench.ops.formulas import FORMULAS
from workbench.ops.pointwise import differs_in_nvfuser, in_one_op
from workbench.schedule.primitives.define import Define
from workbench.schedule.primitives.define_tensor import DefineTensor


def reducer_of(statement: Statement) -> str | None:
    call = statement.call
    if call.name != "reduction":
        return {"Welford": "welford", "mma": "fused_multiply_sum"}.get(call.name)
    if (reducer := REDUCERS.get(str(call.options.get("op")))) is None:
        raise unmodelled(f"a reduction by {call.options.get('op')}", statement.line)
    start, printed = call.options.get("initialvalue"), statement.outputs[0].dtype
    if isinstance(start, Const):
        # Older releases print no types, and every integer as an int64.
        dtypes = [dtype_of(printed)] if printed else [start.dtype, *[DType.INT32] * start.dtype.is_integer]
        if not any(is_neutral(reducer, start.value, dtype) for dtype in dtypes):
            raise unmodelled(f"a {reducer} with the initial value {start.value}", statement.line)
    return reducer


def printed_flags(statement: Statement) -> list[bool] | None:
    flags = statement.call.options.get("flags")
    return [flag == TRUE for flag in flags] if isinstance(flags, tuple) else None


def define(operator: str, *arguments: Any, **options: Any) -> Define:
    return Define(operator, _as_operand(arguments), tuple(options.items()))


def _as_operand(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_as_operand, value))
    if not isinstance(value, Tensor | Expr | int | float | str | None):
        raise unmodelled(f"{getattr(value, 'name', 'this')} as an operand")
    return TensorRef(value.id) if isinstance(value, Tensor) else value


@dataclass(frozen=True)
class Translation:
    """One statement, other than a reduction, in the terms of the fusion that `draft` has so far.

    `step` calls one of the workbench's ops. That may take several tensors, or make other axes, where nvFuser
    prints one tensor. `exact_step` then makes just that one.
    """

    statement: Statement
    domains: Mapping[str, Domains]
    draft: Draft
    aliases: Aliases
    tensor: Callable[[View], Tensor]
    fill: Expr | None = None  # the value of a pad, or the offset of a random op

    @property
    def result(self) -> Domains:
        return self.domains[self.statement.outputs[0].name]

    @property
    def arguments(self) -> list[Any]:
        return list(self._ours(self.statement.call.arguments))

    def option(self, name: str) -> Any:
        return self._ours(self.statement.call.options.get(name))

    def _ours(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._ours, value))
        if isinstance(value, View):
            return self.tensor(value)
        return self.aliases(value) if isinstance(value, Expr) else value

    def step(self) -> Step:
        name, arguments, view = self.statement.call.name, self.arguments, self.statement.outputs[0]
        if name == "compute":
            printed, first = self.result, self.draft.state.next_axis
            made = renumbered(printed, printed.between(printed.root, printed.logical), first, self.aliases)
            return computed(self.statement, printed, made, self._ours)
        if name.startswith(OWN_MEANING) and (own := name.removeprefix(OWN_MEANING)) in FORMULAS:
            return define(own, *arguments)
        if types := spellings.cast_types(name):
            return define("cast", *arguments, dtype_of(view.dtype or types[1]).value)
        if operator := spellings.pointwise_op(name):
            if stretched := _stretched(arguments):
                value = rewrite(in_one_op(operator, arguments), partial(_unmapped, stretched))
                dtype = dtype_of(view.dtype) if view.dtype else value.dtype
                return _pointwise(operator, cast(value, dtype), len(self.result.root))
            # A dump shows the cast that nvFuser's `neg` puts before a 16-bit float, if there is one.
            is_formula = operator != "neg" and all(isinstance(x, Tensor | Expr) for x in arguments)
            options = {"nvfuser": True} if is_formula and differs_in_nvfuser(operator, arguments) else {}
            return define(operator, *arguments, **options)
        if step := self._from_its_row():
            return step
        match name, arguments:
            case "iota", [length, start, step, str(spelling)]:
                return define(name, length, start, step, dtype_of(spelling).value)
            case _, [tuple(), *rest] if name in spellings.RANDOM:
                return self._random(rest)
            case "scatter", []:
                x, index, source, combine = map(self.option, ("in", "idx", "src", "accumulate"))
                source = (
                    stored(source, x.dtype) if isinstance(source, Expr) and isinstance(x, Tensor) else source
                )
                return define(name, x, self.option("dim"), index, source, combine and _combiner(combine))
            case "eye", [Expr(), str(spelling)] if len(self.result.shape) == 2:
                value = cast(call("eq", Position(0), Position(1)), dtype_of(spelling))
                return DefineTensor(name, OpKind.COMPUTE, value, self._ours(self.result.shape))
            case _, [*_, Expr() as fill] if name == "full" or spellings.is_copy(name):
                stored_as = dtype_of(view.dtype) if view.dtype else fill.dtype
                return define("full", self._ours(self.result.shape), stored(fill, stored_as), stored_as.value)
            case _, [Tensor() as x, *rest]:
                return self._view(x, rest) or self._other(x, rest)
        raise _unknown(self.statement)

    def _random(self, rest: list[Any]) -> Step:
        """`rest` has the two parameters, unless they are 0 and 1, then the type, and perhaps a seed."""
        operator, is_general = spellings.RANDOM[self.statement.call.name]
        match rest if is_general else [0.0, 1.0, *rest]:
            case [first, second, str(spelling), *seed] if len(seed) < 2:
                if (offset := self.option("offset") or self.fill) is None and seed:
                    reason = "A dump does not show the Philox offset, so the first unused offset is assumed."
                    self.draft.assume(self.statement.outputs[0].name, reason)
                shape, dtype = self._ours(self.result.shape), dtype_of(spelling).value
                return define(operator, shape, first, second, dtype, *(seed or [None]), offset)
        raise _unknown(self.statement)

    def _from_its_row(self) -> Step | None:
        """The step for a call that the op table spells, with each argument where its template has it."""
        for row, signature in plain_calls("printed"):
            if self.statement.call.name in signature.names:
                bare = [x.name for x in signature.parameters if not x.keyword]
                given = dict(zip(bare, self.arguments, strict=False))
                given |= {x.name: self.option(x.keyword) for x in signature.parameters if x.keyword}
                required = (x.name for x in signature.parameters if x.default is REQUIRED)
                if len(self.arguments) <= len(bare) and all(given.get(x) is not None for x in required):
                    return row.step({name: _as_operand(value) for name, value in given.items()})
        return None

    def _view(self, x: Tensor, rest: list[Any]) -> Step | None:
        statement, result, draft = self.statement, self.result, self.draft
        source = self.domains[statement.operands[0].name]
        root, logical = ids(result.root), ids(result.logical)
        match statement.call.name, rest:
            case name, _ if spellings.is_copy(name) and sorted(root) == sorted(logical):
                order = list(map(root.index, logical))
                return define("set", x) if order == sorted(order) else define("permute", x, order)
            case "broadcast", _:
                return define("broadcast", x, _flags(statement, result.root, source.visible, draft))
            case "squeeze", _:
                flags = _flags(statement, source.visible, result.root, draft)
                return define("squeeze", x, [place for place, flag in enumerate(flags) if flag], True)
            case "expand", _:
                return define("expand", x, [self._ours(axis.expanded or -1) for axis in result.visible])
            case "view" | "reshape", _:
                return define("reshape", x, _inferring_unknown(result.shape, self.aliases))
            case "pad", [tuple() as widths]:
                if self.fill is None:
                    reason = "A dump does not show the fill value of a pad, so 0 is assumed."
                    draft.assume(statement.outputs[0].name, reason)
                pairs = list(zip(widths[::2], widths[1::2], strict=False))
                is_zero = isinstance(self.fill, Const) and self.fill.value == 0
                value = [stored(self.fill, x.dtype)] if self.fill and not is_zero else []
                return define("pad", x, [width for pair in reversed(pairs) for width in pair], *value)
            case "slice", [tuple() as ranges] if all(isinstance(r, tuple) and len(r) == 3 for r in ranges):
                starts, stops, steps = ([bounds[k] for bounds in ranges] for k in range(3))
                starts, stops = (list(map(_unclamped, ends, x.shape)) for ends in (starts, stops))
                return define("slice", x, starts, stops) if set(steps) <= {ONE} else None
        return None

    def _other(self, x: Tensor, rest: list[Any]) -> Step:
        name, options = self.statement.call.name, self.statement.call.options
        rank, axis = len(x.visible), options.get("dim")
        match name, rest:
            case "select", _ if isinstance(printed := options.get("axis"), IterDomain):
                at = _place(printed, self.domains[self.statement.operands[0].name].visible)
                if not isinstance(index := self.option("index"), Tensor):
                    return define("select", x, at, index)
                kept = list(map(Mapped, range(rank - 1)))
                value = element(x, [*kept[:at], element(index, []), *kept[at:]])
                return DefineTensor(name, OpKind.COMPUTE, value, (None,) * len(kept))
            case "embedding", [Tensor() as weight] if "max_norm" not in options:
                value = element(weight, [as_index(aligned(x)), Mapped(rank)])
                return DefineTensor(name, OpKind.COMPUTE, value, (None,) * (rank + 1))
            case "repeat", [] if len(self.result.visible) == rank:
                pairs = zip(x.domain(x.visible), self.result.visible, strict=True)
                shape = (self._ours(b.size) if a.is_broadcast > b.is_broadcast else None for a, b in pairs)
                return DefineTensor(name, OpKind.POINTWISE, aligned(x), tuple(shape))
            case "cat", [*others, Const(int(along))] if all(isinstance(part, Tensor) for part in others):
                return _sum_of_padded([x, *others], along)
            case "scan", []:
                combine, start = _combiner(options.get("op_type")), options.get("init")
                if isinstance(start, Const) and not is_neutral(REDUCERS[combine], start.value, x.dtype):
                    raise unmodelled(f"a scan with the initial value {start.value}")
                return define(name, x, axis, combine)
            case "argsort", []:
                return define(name, x, axis, options.get("descending") == "True")
            case "topk", [Expr() as k]:
                return define(name, x, k, axis, options.get("largest") == "True")
            case _ if name in spellings.GRID_DEPENDENCIES and all(isinstance(y, Tensor) for y in rest):
                return _grid_dependency(name, [x, *rest], self.result)
        raise _unknown(self.statement)

    def exact_step(self, made: Sequence[Tensor]) -> Step | None:
        """Given the tensors that `step` made, what to take in its place if they are not the printed one."""
        name, view, arguments = self.statement.call.name, self.statement.outputs[0], self.arguments
        if operator := spellings.pointwise_op(name):
            dtype = dtype_of(view.dtype) if view.dtype else made[-1].dtype
            if len(made) == 1 and made[0].dtype is dtype:
                return None
            return _pointwise(operator, cast(in_one_op(operator, arguments), dtype), len(made[-1].visible))
        if name not in ("view", "reshape", "pad", "slice"):
            return None
        x, operator = arguments[0], "reshape" if name == "view" else name
        fill, first = stored(self.fill or ZERO, x.dtype), self.draft.state.next_axis
        return exact_view(operator, x, self.result, made, first, self.aliases, fill)


def _pointwise(name: str, value: Expr, rank: int, **attributes: Any) -> Step:
    """One tensor with this formula, whose sizes are those of what it reads."""
    return DefineTensor(name, OpKind.POINTWISE, value, (None,) * rank, attributes=tuple(attributes.items()))


def _unclamped(end: Any, size: Expr) -> Any:
    """nvFuser prints a slice's end as `max(2, min(size, 5))`. The op here clamps 5 in the same way."""
    match end:
        case Call("min", (Const() as number, other) | (other, Const() as number)) if other == size:
            return number if number.value >= 0 else end
        case Call("max", (start, stop)):
            first, last = (as_int(_unclamped(x, size)) for x in (start, stop))
            is_within = as_int(start) == 0 or not isinstance(start, Const)
            if is_within and first is not None and last is not None and 0 <= first <= last:
                return Const(last)
    return end


def _stretched(operands: Sequence[Any]) -> set[tuple[TensorId, int]]:
    """The expanded axes that meet an axis of another size. To nvFuser they are still just broadcasts."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    return {
        (x.id, place)
        for x, y in permutations(tensors, 2)
        if len(x.visible) == len(y.visible)
        for place in x.expanded
        if not y.axes[y.visible[place]].is_broadcast
        and len({as_int(x.shape[place]), as_int(y.shape[place])} - {None}) == 2
    }


def _unmapped(axes: set[tuple[TensorId, int]], expr: Expr) -> Expr:
    if not isinstance(expr, Load):
        return expr
    indices = (ZERO if (expr.tensor, k) in axes else x for k, x in enumerate(expr.indices))
    return expr.with_children(tuple(indices))


def _sum_of_padded(parts: Sequence[Tensor], axis: int) -> Step:
    """A cat whose parts were padded with zeros elsewhere. nvFuser's kernel adds them too."""
    if len({len(part.visible) for part in parts}) > 1:
        raise refusal(Kind.SHAPE_MISMATCH, "The inputs of a cat must have the same number of axes.")
    dtype = parts[0].dtype
    terms = [cast(aligned(part), dtype.arithmetic) for part in parts]
    while len(terms) > 1:  # in pairs, so that the formula stays shallow
        pairs = (terms[k : k + 2] for k in range(0, len(terms), 2))
        terms = [Reducer.SUM.combine(pair[:1], pair[1:])[0] if pair[1:] else pair[0] for pair in pairs]
    return _pointwise("cat", cast(terms[0], dtype), len(parts[0].visible), axis=axis)


def _combiner(printed: Any) -> str:
    if printed not in REDUCERS:
        raise unmodelled(f"a scan or a scatter by {printed}")
    return spellings.REDUCER_NAMES[REDUCERS[printed]]


def _grid_dependency(name: str, operands: Sequence[Tensor], printed: Domains) -> Step:
    """It only orders two kernels, and here each ends before the next starts. No output needs its value."""
    rank = len(printed.root)
    value: Expr = ZERO
    for x in reversed(operands):
        load = aligned(x) if len(x.visible) == rank else Load(x.id, (ZERO,) * len(x.visible), x.dtype)
        value = load if value == ZERO else call("where", TRUE, load, cast(value, x.dtype))
    return DefineTensor(name, OpKind.POINTWISE, value, (ONE,) * rank)


def _inferring_unknown(shape: tuple[Expr, ...], aliases: Aliases) -> tuple[Expr | int, ...]:
    """nvFuser may give a size a name of its own, which only the number of elements ties to the inputs."""
    unknown = [size for size in shape if isinstance(size, Symbol) and not aliases.is_known(size)]
    return tuple(-1 if [size] == unknown else aliases(size) for size in shape)


def _place(axis: IterDomain, axes: Axes) -> int:
    same = [k for k, other in enumerate(axes) if other.id == axis.id]
    same = same or [k for k, other in enumerate(axes) if other.extent == axis.extent]
    if len(same) != 1:
        raise NeedsTransforms(Kind.NOT_UNDERSTOOD, "Cannot tell which axis this op selects from.")
    return same[0]


def _flags(statement: Statement, longer: Axes, shorter: Axes, draft: Draft) -> list[bool]:
    """Which axes of `longer` are missing from `shorter`. Of neighbouring broadcasts, the last are."""
    if (flags := printed_flags(statement)) is not None and len(flags) == len(longer):
        return flags
    flags, waiting = [], list(shorter)
    for axis in longer:
        is_kept = bool(waiting) and (not axis.is_broadcast or _is_same_broadcast(axis, waiting[0]))
        flags.append(not is_kept)
        del waiting[:is_kept]
    kept = [axis.is_broadcast and not flag for axis, flag in zip(longer, flags, strict=True)]
    if any(a and b for a, b in zip(kept, flags[1:], strict=False)):
        places = [place for place, flag in enumerate(flags) if flag]
        doubt = f"The dump does not say which broadcast axes this {statement.call.name} applies to"
        draft.assume(statement.outputs[0].name, f"{doubt}, so the axes {places} are assumed.")
    return flags


def _is_same_broadcast(a: IterDomain, b: IterDomain) -> bool:
    return b.is_broadcast and evaluate(a.size, {}) == evaluate(b.size, {})


def _unknown(statement: Statement) -> Error:
    name = statement.call.name
    return unmodelled(unsupported(name, "printed") or f"this use of `{name}`")
