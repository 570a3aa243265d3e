"""Steps as calls of the public API: which there are, which one took a step, and their arguments as text.

What a user types for an argument is parsed, never executed.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from enum import EnumType
from functools import reduce
from itertools import starmap
from typing import Any, get_args

from workbench.analysis.promotion.loop_promotion import POLICIES as PROMOTIONS
from workbench.api import ops
from workbench.api.fusion import Fusion
from workbench.api.ordered import Store, store
from workbench.api.tensor import Tensor
from workbench.api.values import Scalar, cast_value, elementwise, expression
from workbench.arith.dtypes import DType
from workbench.arith.expr import TRUE, ZERO, Call, Const, Expr, Symbol, call, find
from workbench.arith.printer import format_expr
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal
from workbench.ir.op import Load, Position, Reduce, ReduceIndex
from workbench.ir.python_syntax import TensorRef, format_load, reduce_variables
from workbench.ir.state import State
from workbench.ir.step import STEP_TYPES, parameters
from workbench.ops import OPERATORS
from workbench.ops.formulas import FORMULAS
from workbench.schedule.policies.allocation_order import RULES
from workbench.schedule.policies.inline import MODES, POLICIES
from workbench.schedule.primitives.define import Define
from workbench.schedule.primitives.segment import Cut

# The choices that no step's field gives by its type, by parameter or by method and parameter.
_CHOICES: dict[str, Any] = {
    "dtype": DType,
    "combine": ("add", "mul", "max", "min"),
    "circular_buffer.warp_specialized": ("TIDx", "TIDy", "TIDz"),
    "policy": POLICIES,
    "set_promotion.policy": PROMOTIONS,
    "replay_and_inline.mode": MODES,
    "infer_allocation_order.rule": RULES,
    "bind.index": [f"{kind}.{letter}" for kind in ("blockIdx", "threadIdx") for letter in "xyz"],
}
_LONGEST = 2000
_WORDS = {"true": True, "false": False, "inf": float("inf"), "nan": float("nan")}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda x, y: x**y if Scalar in (type(x), type(y)) else math.pow(x, y),
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: lambda x, y: elementwise("bitwise_left_shift", x, y),
    ast.RShift: lambda x, y: elementwise("bitwise_right_shift", x, y),
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: lambda x: elementwise("logical_not", x),
    ast.And: lambda x, y: elementwise("logical_and", x, y),
    ast.Or: lambda x, y: elementwise("logical_or", x, y),
    ast.Eq: lambda x, y: elementwise("eq", x, y),
    ast.NotEq: lambda x, y: elementwise("ne", x, y),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_REDUCERS = ("sum", "prod", "max", "min")
_PAIRWISE = {"max": "maximum", "min": "minimum"}
# The primitives in sizes that no op is named after, by their spellings here.
_ON_INTEGERS = {"ceilDiv": "ceildiv", "truncdiv": "div"} | {x: x for x in ("ceildiv", "shl", "shr", "xor")}


def call_of(fusion: Fusion, step: int, fork: Fusion) -> tuple[str, list[Any], dict[str, Any]]:
    """The call that took a step, with its tensors and scalars those of `fork`, a fork of the state before it.

    That is the name of an op or a method, or "" if no call takes the step; an op's positional arguments; and
    the other arguments, named as the fields of the step are.

    >>> from workbench.inspector import StateView
    >>> f = wb.Fusion()
    >>> y = wb.neg(f.input("x", (8, 4)), name="y").reorder([1, 0])
    >>> call_of(f, 3, StateView(f, 2).fork())
    ('reorder', [], {'tensor': y[iS2{8}, iS3{4}], 'moves': {0: 1, 1: 0}})
    """
    taken, axes = fusion._history.nodes[step].transition.step, fork._state.axes

    def public(value: Any) -> Any:
        if isinstance(value, tuple):
            return [public(item) for item in value]
        if isinstance(value, TensorRef):
            return Tensor(fork, value.id)
        return Scalar(fork, value) if isinstance(value, Expr) and not isinstance(value, Const) else value

    if isinstance(taken, Define):
        names = {"name": next(iter(taken.names), None), "names": list(taken.names)}
        operands = public(taken.arguments)
        if taken.operator == "update":
            starts, over, indices, values, condition = operands
            operands = [starts, store(indices, values, over=over, where=condition)]
        return taken.operator, operands, dict(public(taken.options)) | names
    if taken.is_internal:
        return "", [], {}
    by_name: dict[str, Any] = {"tensor": TensorRef, "axis": lambda x: axes[x].name if x in axes else f"iS{x}"}
    arguments = {name: public(value) for name, value in taken.map_ids(**by_name).fields.items()}
    arguments |= {name: dict(arguments[name]) for name in ("moves", "sizes") if name in arguments}
    return taken.method, [], arguments | ({"alone": True} if isinstance(taken, Cut) else {})


def scheduling_methods() -> list[str]:
    """The names of the methods of `Fusion` and `Tensor` that take a step, other than an op."""
    return [kind.method for kind in STEP_TYPES.values() if not kind.is_internal and kind is not Define]


def operators() -> dict[str, tuple[str, int]]:
    """For each op, its family, such as "views", and if it is a scalar formula its number of operands."""
    # An op may be a partial.
    modules = {name: getattr(op, "func", op).__module__.rpartition(".")[2] for name, op in OPERATORS.items()}
    return {
        name: (family, FORMULAS[name].arity if name in FORMULAS else 0) for name, family in modules.items()
    }


def choices(method: str, parameter: str) -> list[str]:
    """The words that a parameter accepts, if they can be listed. An enum in the step's field gives them.

    >>> choices("set_memory", "memory"), choices("split", "factor")
    (['local', 'shared', 'global', 'tensor'], [])
    >>> choices("inline_at", "policy"), choices("set_promotion", "policy")
    (['classic', 'consumer_aware'], ['classic', 'minimal'])
    """
    steps = (kind for kind in STEP_TYPES.values() if kind.method == method)
    types = [field.type for kind in steps for field in parameters(kind) if field.name == parameter]
    enums = [each for type_ in types for each in (type_, *get_args(type_)) if isinstance(each, EnumType)]
    words: Any = _CHOICES.get(f"{method}.{parameter}") or (enums[0] if enums else _CHOICES.get(parameter, ()))
    return list(map(str, words))


def parse_value(fusion: Fusion, text: str, *, rank: int | None = None, is_operand: bool = False) -> Any:
    """A number, a scalar, or a list of those. With a `rank` it is a formula, with indices from `i0` on.

    An unknown name is a new symbolic size, except in a formula or an operand. The formula of an update is
    `store(indices, value) for r in range(…) if condition`.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (9,))
    >>> format_value(parse_value(f, "4, N - 2")), format_value(parse_value(f, "x[i0 + 1] * 2", rank=1))
    ('4, N - 2', 'x[i0 + 1] * 2.0')
    """
    is_store = rank is not None and text.strip().startswith("store(")
    try:
        if len(text) > _LONGEST:
            raise ValueError("it is too long")
        tree = ast.parse(f"({text})" if is_store else text.strip(), mode="eval").body
        reader = _Reader(fusion, rank or 0)
        value = reader.store(tree) if is_store else reader.value(tree)
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError):
        example = "2 * x[i0 + 1], or sum(x[i0 + k] for k in range(3))" if rank else "4, or N - 2"
        example = "store([r], x[r - 1] + x[r]) for r in range(1, 8)" if is_store else example
        message = f"Cannot read {text.strip()!r:.80}. Write something like {example}."
        raise refusal(Kind.BAD_ARGUMENT, message) from None
    if isinstance(value, Store):
        for item in (item for part in value.parts for item in part):
            _require_known_symbols(fusion._state, expression(item))
        return value
    if isinstance(value, Scalar) and (is_operand or rank is not None):
        _require_known_symbols(fusion._state, value._expr)
    return value if rank is None else Scalar(fusion, expression(value))


def _require_known_symbols(state: State, expr: Expr) -> None:
    """A misspelt scalar would otherwise become a size that nothing ever gives a value to."""
    known = {*state.inputs, *find(Symbol, *(size for tensor in state for size in tensor.shape))}
    for symbol in find(Symbol, expr):
        if symbol not in known:
            message = f"There is no size or scalar named {symbol.name}. Add it first, or write a number."
            if re.fullmatch("[ijk]|i[0-9]+", symbol.name):
                message += " A formula's indices are i0, i1 and so on, one for each size in its shape."
            raise refusal(Kind.NO_SUCH_SCALAR, message)


def format_value(value: Any) -> str:
    """An argument of a call, as `parse_value` takes it. A tensor is its name, and a mapping is `a=1, b=2`."""
    if isinstance(value, list):
        return ", ".join(map(format_value, value))
    if isinstance(value, dict):
        return ", ".join(f"{key}={'' if item is None else item}" for key, item in value.items())
    if isinstance(value, Store):
        return _format_store(value)
    if isinstance(value, Scalar) and value._fusion:
        return _format_formula(value._fusion._state, value._expr)
    return (
        value.name if isinstance(value, Tensor) else str(value.value if isinstance(value, Const) else value)
    )


def _format_store(given: Store) -> str:
    over, [condition] = list(map(expression, given.over)), given.condition

    def text(*items: Any) -> str:
        return ", ".join(
            _format_formula(x._fusion._state, x._expr, over)
            if isinstance(x, Scalar) and x._fusion
            else format_value(x).lower()
            for x in items
        )

    values = f"[{text(*given.values)}]" if given.values[1:] else text(*given.values)
    test = "" if expression(condition) == TRUE else f" if {text(condition)}"
    loops = "".join(starmap(_format_loop, reduce_variables(over).items())) or (test and " for _ in range(1)")
    return f"store([{text(*given.indices)}], {values}){loops}{test}"


def _format_loop(index: ReduceIndex, name: str) -> str:
    ends = [index.extent] if index.start == ZERO else [index.start, simplify(index.start + index.extent)]
    return f" for {name} in range({', '.join(map(format_expr, ends))})"


def _format_formula(state: State, formula: Expr, over: Sequence[Expr] = ()) -> str:
    names = reduce_variables([*over, formula])

    def leaf(expr: Expr) -> str | None:
        if isinstance(expr, Position):
            return f"i{expr.axis}"
        if isinstance(expr, ReduceIndex):
            return names[expr]
        if isinstance(expr, Load):
            return format_load(state, expr, ", ".join(format_expr(index, leaf) for index in expr.indices))
        if isinstance(expr, Call) and expr.function == "div" and expr.dtype.is_integer:  # `/` gives a float
            return f"truncdiv({', '.join(format_expr(operand, leaf) for operand in expr.args)})"
        if isinstance(expr, Reduce):
            loops = "".join(_format_loop(index, names[index]) for index in expr.over)
            text = f"{expr.reducer}({format_expr(expr.term, leaf)}{loops})"
            return f"{expr.dtype}({text})" if expr.dtype.is_integer and expr.dtype != "int64" else text
        return str(expr.value).lower() if isinstance(expr, Const) else None

    return format_expr(formula, leaf)


class _Reader:
    """Evaluates the syntax tree of an argument with the public API's own operators."""

    def __init__(self, fusion: Fusion, rank: int) -> None:
        self._fusion, self._rank = fusion, rank
        self._reduce_axes: dict[str, Scalar] = {}

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value) if value is None or isinstance(value, int | float | str):
                return value
            case ast.Tuple(items) | ast.List(items):
                return [self.value(item) for item in items]
            case ast.Name(name):
                return self._named(name)
            case ast.Attribute(ast.Name("blockDim" | "gridDim" as launch), "x" | "y" | "z" as letter):
                return self._named(f"{launch}.{letter}")
            case ast.Subscript(ast.Name("f"), ast.Constant(str(name))):
                return self._fusion[name]
            case ast.Subscript(base, indices):
                at = self.value(indices)
                return self._tensor(base)[tuple(at) if isinstance(at, list) else at]
            case ast.Call(ast.Attribute(base, "load"), arguments, options):
                named = {str(option.arg): self.value(option.value) for option in options}
                return self._tensor(base).load(*map(self.value, arguments), **named)
            case ast.Call(ast.Name(name), [ast.GeneratorExp(term, loops)], []) if name in _REDUCERS:
                return self._reduction(name, term, loops)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._number(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._number(left), self._number(right))
            case ast.BoolOp(op, operands):
                return reduce(_OPERATORS[type(op)], map(self._number, operands))
            case ast.Compare(left, [op, *ops], [middle, *rest]) if ops:  # 0 <= i0 < 4
                parts: list[ast.expr] = [ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)]
                return self.value(ast.BoolOp(ast.And(), parts))
            case ast.IfExp(test, chosen, otherwise):
                return elementwise("where", *map(self._number, (test, chosen, otherwise)))
            case ast.Call(ast.Name(name), [operand], []) if name in list(DType):
                if isinstance(number := self._number(operand), Scalar):
                    return cast_value(number, name, None)
            case ast.Call(ast.Name(name), operands, []) if _PAIRWISE.get(name, name) in FORMULAS:
                return elementwise(_PAIRWISE.get(name, name), *map(self._number, operands))
            case ast.Call(ast.Name(name), [left, right], []) if name in _ON_INTEGERS:
                a, b = (expression(self._number(operand)) for operand in (left, right))
                if a.dtype.is_integer and b.dtype.is_integer:
                    return Scalar(self._fusion, call(_ON_INTEGERS[name], a, b))
        raise ValueError("it is not arithmetic")

    def _tensor(self, node: ast.expr) -> Tensor:
        tensor = self._fusion[node.id] if isinstance(node, ast.Name) else self.value(node)
        if not isinstance(tensor, Tensor):
            raise TypeError("it is not a tensor")
        return tensor

    def _reduction(self, reducer: str, term: ast.expr, loops: list[ast.comprehension]) -> Any:
        """`sum(x[k] for k in range(8) if k <= i0)`."""
        outer, (axes, where) = dict(self._reduce_axes), self._loops(loops)
        total = getattr(ops, reducer)(self._number(term), axes, where=where)
        self._reduce_axes = outer
        return total

    def store(self, node: ast.expr) -> Store:
        """`store([i0, r], x[i0, r - 1]) for r in range(1, 8) if r < i0`."""
        call, loops = (node.elt, node.generators) if isinstance(node, ast.GeneratorExp) else (node, [])
        match call:
            case ast.Call(ast.Name("store"), [indices, value], []):
                axes, where = self._loops(loops)
                return store(self.value(indices), self.value(value), over=axes, where=where)
        raise ValueError("it is not a store")

    def _loops(self, loops: list[ast.comprehension]) -> tuple[list[Scalar], Any]:
        """Declare a reduce axis for each loop. The second result joins their tests, if they have any."""
        axes = []
        for loop in loops:
            match loop.target, loop.iter:
                case ast.Name(name), ast.Call(ast.Name("range"), ends, []) if len(ends) in (1, 2):
                    span = [0, *map(self._number, ends)][-2:]
                    self._reduce_axes[name] = ops.reduce_axis(span, name=name)
                    axes.append(self._reduce_axes[name])
                case _:
                    raise ValueError("it is not a loop over a range")
        tests = [self._number(test) for loop in loops for test in loop.ifs]
        return axes, reduce(operator.and_, tests) if tests else None

    def _number(self, node: ast.expr) -> Any:
        if not isinstance(value := self.value(node), int | float | Scalar):
            raise TypeError("it is not a number")
        return value

    def _named(self, name: str) -> Any:
        state = self._fusion._state
        if name in self._reduce_axes:
            return self._reduce_axes[name]
        if (index := re.fullmatch(r"i([0-9])", name)) and int(index[1]) < self._rank:
            return Scalar(None, Position(int(index[1])))
        if name in _WORDS:
            return _WORDS[name]
        scalars = {item.name: item for item in state.inputs if isinstance(item, Symbol)}
        return Scalar(self._fusion, scalars.get(name) or Symbol(name))
