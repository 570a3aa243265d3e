"""What `Fusion.indices` returns: a derivation as Python formulas and tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from html import escape
from typing import Any, Self

import pandas as pd

from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import Call, Expr, IndexVar, Symbol, Var, all_of, as_int, find, walk
from workbench.arith.printer import format_expr
from workbench.arith.simplify import is_short, linear
from workbench.arith.worst_case import End, WorstCase
from workbench.diagnostics import Error, Kind, listed, refusal
from workbench.ids import TensorId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.limits import refusing_deep_recursion
from workbench.ir.op import BoundsCheck, Load
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Merge, Resize, Split, Swizzle, Transform
from workbench.lower.binding import Binding
from workbench.lower.derivation.access import derive
from workbench.lower.derivation.model import LoopVariable, Predicate
from workbench.lower.derivation.setting import identifier
from workbench.lower.derivation.vector import Condition, VectorAccess, vector_accesses
from workbench.lower.pipeline import lower

_LONGEST = 20_000  # operations in a formula that is written out
_HOLDS = {
    Condition.INNERMOST: "the vectorized loop runs along the axis that is innermost in memory",
    Condition.CONTIGUOUS: "the elements of every vector are adjacent in memory",
    Condition.DIVISIBLE: "every vector is either entirely in bounds or entirely out of bounds",
    Condition.ALIGNED: "every vector starts at a multiple of its width",
}
_BROKEN = {each.value: f"not {each}" for each in Condition} | {"aligned": "misaligned"}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}


class Formula(str):
    """An index expression as a string of Python, in terms of loop variables, sizes and `ceilDiv`.

    An index that is read from a tensor appears as a subscript, such as `ids[i3]`.
    """

    __slots__ = ("_sizes", "expr")
    expr: Expr
    _sizes: Mapping[str, int]

    @classmethod
    def of(cls, expr: Expr, state: State, sizes: Mapping[str, int]) -> Self:
        if not is_short(expr, _LONGEST):
            message = f"An index here has over {_LONGEST:,} operations, too many to show. Use fewer reshapes."
            raise refusal(Kind.TOO_LARGE, message)
        formula = cls(_python(expr, state))
        formula.expr, formula._sizes = expr, sizes
        return formula

    def at(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> Any:
        """Evaluate the formula for these values of the loop variables, which may be arrays.

        A size that you do not give takes its value from `Indices.sizes`.
        """
        given = {**self._sizes, **(values or {}), **more}
        if find(Load, self.expr):
            raise refusal(
                Kind.BAD_ARGUMENT,
                f"{self} depends on tensor data, so it cannot be evaluated from the loop indices.",
            )
        leaves = [leaf for leaf in walk(self.expr) if isinstance(leaf, Var | IndexVar | Symbol)]
        if missing := list(dict.fromkeys(leaf.name for leaf in leaves if leaf.name not in given)):
            raise refusal(Kind.BAD_ARGUMENT, f"{self} needs a value for {listed(missing)}.")
        value = evaluate_at(self.expr, {leaf: given[leaf.name] for leaf in leaves})
        return value.item() if getattr(value, "ndim", None) == 0 else value

    def __repr__(self) -> str:
        return str(self)


def _python(expr: Expr, state: State) -> str:
    def text(part: Expr, above: int = 0) -> str:
        return format_expr(part, spell, above)

    def spell(part: Expr) -> str | None:
        match part:
            case Load(tensor, indices):
                return f"{identifier(state[tensor].name)}[{', '.join(map(text, indices)) or '()'}]"
            case BoundsCheck(value):
                return text(value, 9)
            case Call("ceildiv", (a, b)):
                return f"ceilDiv({text(a)}, {text(b)})"
            case Call("floordiv", (a, b)) if _is_rounded_up(a, as_int(b)):
                return f"ceilDiv({text(linear(a - b + 1).expr())}, {text(b)})"
            case Call("where", (condition, a, b)):
                return f"({text(a)} if {text(condition)} else {text(b)})"
            case Call("not", (a,)):
                return f"(~{text(a, 9)})" if part.dtype.is_integer else f"(not {text(a, 9)})"
            case Call("neg", (a,)):
                return f"(-{text(a, 9)})"
            case Call("cast", (a,)) if part.dtype.is_integer:
                return f"int({text(a)})"
            case Call("div", (a, b)) if part.dtype.is_integer:
                return f"int({text(a, 5)} / {text(b, 9)})"
            case Call("fmod", (a, b)) if part.dtype.is_integer:
                return f"({text(a, 9)} - int({text(a, 9)} / {text(b, 9)}) * {text(b, 9)})"
            case Call(function, (a, b)) if function in _BITWISE and (
                part.dtype.is_integer or function == "xor"
            ):
                return f"({text(a, 9)} {_BITWISE[function]} {text(b, 9)})"
        return None

    return text(expr)


def _is_rounded_up(size: Expr, divisor: int | None) -> bool:
    """The simplifier writes `ceilDiv(N, 4)` as `(N + 3) // 4`, which is turned back for the reader."""
    is_size = not any(isinstance(part, Var | IndexVar | Load) for part in walk(size))
    return is_size and divisor is not None and divisor > 1 and linear(size).constant == divisor - 1


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=list(columns), dtype=object)


def _vector_row(access: VectorAccess, condition: Condition) -> tuple[object, ...]:
    tensor, sides = access.tensor, (access.declared, access.real)
    declared, real = (side.obstacle(condition, access.width) for side in sides)
    is_open = condition is Condition.ALIGNED and tensor.is_input and tensor.noncontiguous and not declared
    why = real or (declared and "an axis that is not declared contiguous may leave a gap inside a vector")
    name, widest = (
        f"{'store' if access.is_write else 'load'} {tensor.name}",
        min(x.widest(condition) for x in sides),
    )
    return (
        name,
        condition.value,
        None if is_open else not declared,
        not real,
        widest,
        why or _HOLDS[condition],
    )


class Indices:
    """The derivation of the index and the predicates of one access. `Fusion.indices` returns it."""

    def __init__(
        self,
        state: State,
        binding: Binding,
        tensor: Tensor,
        consumer: Tensor | None = None,
        read: int = 0,
        starts: Mapping[TensorId, int] | None = None,
    ) -> None:
        self._state, self._binding, self._read = state, binding, read
        with refusing_deep_recursion():
            self._found = derive(state, binding, tensor, consumer, read)
        examples = {each.id: each.given_layout.offset for each in state.live if each.given_layout}
        self._starts = examples if starts is None else starts

    @cached_property
    def loops(self) -> dict[str, int | Formula]:
        """The extent of each loop after loop promotion, by the name of its variable, outermost first."""
        return {loop.name: self._number(loop.extent) for loop in self._found.loops}

    @property
    def sizes(self) -> dict[str, int]:
        """The value of each symbolic size for the given inputs."""
        return dict(self._found.sizes)

    @cached_property
    def axes(self) -> pd.DataFrame:
        """A table of each IterDomain from the loops to the tensor, with its raw and its simplified index."""
        rows = (
            (
                x.axis.name,
                self._owner(x.axis),
                self._number(x.extent),
                self._via(x.via),
                self._formula(x.raw),
                self._formula(x.value),
            )
            for x in self._found.axes
        )
        return _table(["axis", "tensor", "extent", "transform", "raw", "simplified"], rows)

    @cached_property
    def element(self) -> tuple[Formula, ...]:
        """The index along each axis of the array, as a `Formula`."""
        return tuple(map(self._formula, self._found.element))

    @cached_property
    def address(self) -> Formula:
        """The offset into the buffer in elements, as a `Formula`."""
        return self._formula(self._found.address)

    @cached_property
    def predicates(self) -> pd.DataFrame:
        """A table of each predicate's `condition`, the `axis` it guards and the `transform` behind it."""
        return self._tests(self._found.predicates)

    @cached_property
    def dropped(self) -> pd.DataFrame:
        """A table of the predicates that were proved unnecessary, each with the `reason`."""
        return self._tests(self._found.dropped)

    @cached_property
    def repeats(self) -> dict[str, Formula]:
        """The index along each axis that the loops cover but the tensor lacks, as after loop promotion."""
        return {row.axis.name: self._formula(row.value) for row in self._found.repeats}

    @cached_property
    def unswitch(self) -> pd.DataFrame | None:
        """A table of how each predicate is `hoisted` out of an Unswitch or Unroll loop, or None without one.

        It shows which value each loop variable `takes` in the hoisted predicate, and `why`.
        """
        if (tile := self._found.tile) is None:
            return None
        rows: list[tuple[object, ...]] = []
        for predicate, case in tile.cases:
            head = self._formula(predicate.condition), case and self._formula(case.test)
            moving = [loop for loop in tile.loops if case and loop.index in case.ends]
            rows += [(*head, loop.name, *self._choice(loop, case)) for loop in moving if case]
            if not moving:
                why = (
                    "the predicate is the same in the whole tile"
                    if case
                    else "the predicate is not an inequality of indices, so it is not hoisted"
                )
                rows.append((*head, None, None, why))
        return _table(["condition", "hoisted", "variable", "takes", "why"], rows)

    @cached_property
    def tile_predicate(self) -> Formula | None:
        """The condition under which every iteration of the unswitched tile passes the hoisted predicates."""
        if (tile := self._found.tile) is None:
            return None
        return self._formula(all_of(case.test for _, case in tile.cases if case))

    @cached_property
    def vector(self) -> pd.DataFrame | None:
        """A table of the conditions for vectorizing each access, or None if no loop is vectorized.

        Accesses to registers are left out. `declared` says whether the declared contiguity guarantees the
        condition, and is None if that depends on the strides. `real` says whether it holds for the actual
        strides. `widest` is the vector width that both allow.
        """
        rows = [_vector_row(access, condition) for access in self._vectors for condition in Condition]
        return _table(["access", "condition", "declared", "real", "widest", "why"], rows) if rows else None

    @cached_property
    def widest_vector(self) -> int | None:
        """The largest width in elements, up to 16 bytes, that meets all the conditions in `vector`."""
        sides = [side for access in self._vectors for side in (access.declared, access.real)]
        return min((side.widest(*Condition) for side in sides), default=None)

    @cached_property
    def _vectors(self) -> list[VectorAccess]:
        if all(loop.parallel is not ParallelType.VECTORIZE for loop in self._found.loops):
            return []
        owner = self._found.consumer or self._found.tensor
        return vector_accesses(self._state, self._binding, owner, self._starts)

    @cached_property
    def notes(self) -> list[str]:
        """Sentences about the limits of this derivation, and about any problem that affects the access."""
        found, notes = self._found, list(self._found.notes)
        if found.fixed_because:
            notes.insert(0, f"This holds only at the sizes of this call, because {found.fixed_because}.")
        if found.consumer and (count := len(found.consumer.loads_of(found.tensor.id))) > 1:
            notes.append(
                f"The consumer has {count} reads, and this is read={self._read}. Pass another to see it."
            )
        return [*notes, *(f"The schedule is incorrect here. {fault}" for fault in self._faults())]

    def _faults(self) -> list[str]:
        """A read on chip has an address even if the element is not there, so lowering is asked."""
        tensor, consumer = self._found.tensor, self._found.consumer
        if consumer is None or self._state.memory(tensor) is Memory.GLOBAL:
            return []
        try:
            problems = lower(self._state, self._binding).problems
        except Error as error:
            problems = (error.diagnostic,)
        return [each.message for each in problems if {tensor.id, consumer.id} <= set(each.tensors)]

    def _choice(self, loop: LoopVariable, case: WorstCase) -> tuple[str, str]:
        last = self._formula(linear(loop.extent - 1).expr())
        if remainder := case.wraps.get(loop.index):
            why = (
                f"{self._formula(remainder)} wraps around, so its maximum may not be in the last iteration. "
                "The bound is its first value plus the loop's span, capped at the largest remainder"
            )
            return f"0 to {last}", why
        if case.ends[loop.index] == {End.LAST}:
            return f"its last value, {last}", "the predicate gets closer to failing as this variable grows"
        if case.ends[loop.index] == {End.FIRST}:
            return "its first value, 0", "the predicate gets closer to failing as this variable shrinks"
        return f"0 and {last}", "it raises one term and lowers another, so each term takes its worst case"

    def _formula(self, expr: Expr) -> Formula:
        return Formula.of(expr, self._state, self._found.sizes)

    def _number(self, expr: Expr) -> int | Formula:
        return self._formula(expr) if (known := as_int(expr)) is None else known

    def _owner(self, axis: IterDomain) -> str | None:
        """An axis that promotion made belongs to no tensor."""
        return self._state[self._state.owners[axis.id]].name if axis.id in self._state.owners else None

    def _via(self, via: Transform | str) -> str:
        if isinstance(via, str):
            return via
        axes = loop_promotion(self._state).axes
        inputs, outputs = (", ".join(axes[x].name for x in side) for side in (via.inputs, via.outputs))
        match via:
            case Split():
                kind = "split" if via.factor_is_inner else "outer split"
                return f"{kind} {inputs} by {self._formula(via.factor)} -> {outputs}"
            case Swizzle(kind=swizzle):
                return f"{swizzle} swizzle {inputs} -> {outputs}"
            case Resize():
                return (
                    f"resize {inputs} by {self._formula(via.left)}, {self._formula(via.right)} -> {outputs}"
                )
        return f"merge {inputs} -> {outputs}" if isinstance(via, Merge) else f"additional {outputs}"

    def _tests(self, tests: Iterable[Predicate]) -> pd.DataFrame:
        rows = (
            (
                self._formula(x.condition),
                x.axis and x.axis.name,
                x.transform and self._via(x.transform),
                x.holes and self._number(x.holes),
                x.reason,
            )
            for x in tests
        )
        return _table(["condition", "axis", "transform", "holes", "reason"], rows)

    @property
    def _title(self) -> str:
        found = self._found
        what = f"{found.consumer.name} reads {found.tensor.name}" if found.consumer else None
        return f"{what or f'{found.tensor.name} is written'}, in {self._state.memory(found.tensor)} memory"

    @property
    def _nest(self) -> str:
        found, lines = self._found, []
        for loop in found.loops:
            kind = "" if loop.parallel is ParallelType.SERIAL else f"  # {loop.parallel}"
            lines.append(f"for {loop.name} in range({self.loops[loop.name]}):{kind}")
        if found.predicates:
            lines.append(f"if {self._formula(all_of(each.condition for each in found.predicates))}:")
        lines.append(f"{found.tensor.name}[{self.address}]")
        return "\n".join("  " * depth + line for depth, line in enumerate(lines))

    @property
    def _vector_summary(self) -> list[str]:
        if self.vector is None:
            return []
        lines = [
            f"The {access} is {_BROKEN[condition]}: {why}."
            for access, condition, declared, real, _, why in self.vector.to_numpy()
            if not real or declared is False
        ]
        return [
            f"The vector width is {self._vectors[0].width}. The widest allowed is {self.widest_vector}.",
            *lines,
        ]

    @property
    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = {
            name: getattr(self, name) for name in ("axes", "predicates", "dropped", "unswitch", "vector")
        }
        return {
            name: table.where(table.notna(), "")
            for name, table in tables.items()
            if table is not None and len(table)
        }

    def __repr__(self) -> str:
        tests = [
            f"{condition}: {reason}" + (f" ({transform or axis})" if axis else "")
            for condition, axis, transform, _, reason in self.predicates.to_numpy()
        ]
        tile = (
            [f"The whole tile is in bounds if {self.tile_predicate}"] if self.tile_predicate and tests else []
        )
        return "\n".join([f"{self._title}:", self._nest, *tests, *tile, *self._vector_summary, *self.notes])

    def _repr_html_(self) -> str:
        parts = [f"<b>{escape(self._title)}</b><pre>{escape(self._nest)}</pre>"]
        parts += [f"<p>{escape(note)}</p>" for note in (*self._vector_summary, *self.notes)]
        for name, table in self._tables.items():
            with pd.option_context("display.max_colwidth", None):
                parts.append(f"<p><code>.{name}</code></p>{table.to_html(index=False)}")
        return f"<div>{''.join(parts)}</div>"
