"""A tensor's op as its author wrote it, with the names of its root axes for indices."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate

from workbench.arith.expr import Call, Const, Expr
from workbench.arith.printer import format_expr
from workbench.draw.style import shortened
from workbench.ir.op import BoundsCheck, Load, Mapped, OpKind, Position, Reduced
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

# Inlining shares subexpressions, so the whole text can be exponentially longer than the op.
_MOST_PARTS = 240
_TIGHTEST = 6
_BREAKS = {"over": 0, ",": 1, "or": 2, "and": 2, "+": 3, "-": 3, "*": 4, "/": 4}


def spelled(state: State, tensor: Tensor, expr: Expr) -> str:
    """A part of the tensor's op."""
    return _Speller(state, tensor).text(expr)


def body(state: State, tensor: Tensor) -> str:
    assert tensor.op
    op = tensor.op
    whole = Reduced(tensor.dtype) if op.reducer else op.values[op.outputs.index(tensor.id)]
    return spelled(state, tensor, op.epilogue or whole)


def equation(state: State, tensor: Tensor) -> str:
    indices = ", ".join(axis.name for axis in tensor.domain(tensor.root) if not axis.is_reduction)
    return f"{f'[{indices}] ' if indices else ''}= {body(state, tensor)}"


def broken(text: str, longest: int, most: int) -> list[str]:
    """In at most `most` lines, each ending where few brackets are open."""
    depths = list(accumulate((letter in "([{") - (letter in ")]}") for letter in text))
    lines, start = list[str](), 0
    while len(text) - start > longest and len(lines) < most - 1:
        spaces = [at for at in range(start + longest // 3, start + longest + 1) if text[at] == " "]
        end = min(spaces, key=lambda at: (depths[at], _awkwardness(text, at), -at), default=start + longest)
        lines.append(text[start:end])
        start = end + (text[end] == " ")
    return [*lines, shortened(text[start:], longest)]


def _awkwardness(text: str, space: int) -> int:
    """A line ends after a comma, or before the operator that binds least."""
    after = text[space + 1 : space + 6].partition(" ")[0]
    return _BREAKS.get("," if text[space - 1] == "," else after, len(_BREAKS))


class _Speller:
    def __init__(self, state: State, tensor: Tensor) -> None:
        assert tensor.op
        self._state, self._tensor, self._op, self._parts = state, tensor, tensor.op, 0

    def _each(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.text, exprs))

    def text(self, expr: Expr, above: int = 0) -> str:
        return format_expr(expr, self._special, above)

    def _special(self, expr: Expr) -> str | None:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            return "…"
        match expr:
            case BoundsCheck(value):
                return self.text(value, _TIGHTEST)
            case Position(axis) | Mapped(axis):
                return self._tensor.axes[self._tensor.root[axis]].name
            case Load(tensor, indices):
                is_indexed = indices and (self._op.kind is OpKind.COMPUTE or expr.is_computed)
                name = shortened(self._state[tensor].name, 32)
                return f"{name}[{self._each(map(as_written, indices))}]" if is_indexed else name
            case Reduced():
                axes = [axis.name for axis in self._tensor.domain(self._tensor.root) if axis.is_reduction]
                over = f" over {', '.join(axes)}" if axes else ""
                return f"{self._op.reducer}({self.text(self._op.values[0])}{over})"
            case Const(float(value)):
                return repr(float(f"{value:.6g}"))
            case Call("neg", (inner,)):
                return f"-{self.text(inner, _TIGHTEST)}"
            case Call("max", (Call("min", (value, high)), Const() as low)) | Call(
                "min", (Call("max", (value, Const() as low)), high)
            ) if _is_ordered(low, high, expr.function):
                return f"clamp({self._each([value, low, high])})"
        return None


def _is_ordered(low: Const, high: Expr, outer: str) -> bool:
    """Whether the two ways to clamp agree. Where they might not, `clamp` stands for the usual one alone."""
    return low.value <= high.value if isinstance(high, Const) else outer == "max"


def as_written(index: Expr) -> Expr:
    """Without the widening that every index is given."""
    is_widened = isinstance(index, Call) and index.function == "cast" and index.args[0].dtype.is_integer
    return index.children[0] if is_widened else index
