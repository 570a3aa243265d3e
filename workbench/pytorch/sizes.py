"""PyTorch's symbolic sizes, which are SymPy expressions, as the fusion's scalars."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import sympy
import torch

from workbench.api.fusion import Fusion
from workbench.api.values import Scalar, elementwise
from workbench.arith.expr import Symbol, as_expr
from workbench.diagnostics import Kind, refusal
from workbench.pytorch.signature import unused_name

# For each of SymPy's and PyTorch's functions, the pointwise op that computes it from two operands.
_BINARY = {
    function: op
    for op, functions in {
        "add": ["Add"],
        "mul": ["Mul"],
        "maximum": ["Max"],
        "minimum": ["Min"],
        "logical_and": ["And"],
        "logical_or": ["Or"],
        "floordiv": ["FloorDiv", "CleanDiv"],
        "ceil_div": ["CeilDiv"],
        "remainder": ["Mod", "PythonMod"],
        "truediv": ["IntTrueDiv", "FloatTrueDiv"],
        "pow": ["Pow", "FloatPow", "PowByNatural"],
        "eq": ["Equality"],
        "ne": ["Unequality"],
        "lt": ["StrictLessThan"],
        "le": ["LessThan"],
        "gt": ["StrictGreaterThan"],
        "ge": ["GreaterThan"],
    }.items()
    for function in functions
}


class Sizes:
    """Each symbol is named after the first axis that has it: `x_0` is the size of axis 0 of `x`."""

    def __init__(self, fusion: Fusion, shape_env: Any, inputs: Mapping[str, torch.Tensor]) -> None:
        self._fusion, self._env, self._names = fusion, shape_env, dict[sympy.Symbol, str]()
        axes = [
            (f"{name}_{axis}", self._expression(size))
            for name, tensor in inputs.items()
            for axis, size in enumerate(tensor.shape)
        ]
        for name, size in sorted(axes, key=lambda axis: not axis[1].is_Symbol):  # `n` comes before `n + 2`
            for symbol in sorted(size.free_symbols - self._names.keys(), key=str):
                self._names[symbol] = unused_name(name, {*inputs, *self._names.values()})

    @property
    def examples(self) -> dict[str, int]:
        """The value of each size in the inputs that were traced."""
        return {name: int(self._env.guarding_hint_or_throw(symbol)) for symbol, name in self._names.items()}

    @property
    def guards(self) -> list[Scalar]:
        """The conditions on the sizes that tracing relied on, such as those of the function's `if`s."""
        deferred = [check for checks in self._env.deferred_runtime_asserts.values() for check in checks]
        conditions = (self._env.replace(guard.expr) for guard in (*self._env.guards, *deferred))
        parts = dict.fromkeys(part for condition in conditions for part in sympy.And.make_args(condition))
        return [self._scalar(x) for x in parts if x.free_symbols and x.free_symbols <= self._names.keys()]

    def is_known(self, number: Any) -> bool:
        """Whether it follows from the sizes of the inputs, rather than from their values."""
        return bool(self._expression(number).free_symbols <= self._names.keys())

    def of(self, number: Any) -> Any:
        """A plain number, or a `Scalar` for a symbolic one."""
        return self._scalar(self._expression(number))

    def _expression(self, number: Any) -> sympy.Basic:
        is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
        return self._env.replace(number.node.expr) if is_symbolic else sympy.sympify(number)

    def _scalar(self, expr: sympy.Basic) -> Any:
        if not expr.free_symbols:
            return bool(expr) if expr.is_Boolean else int(expr) if expr.is_Integer else float(expr)
        if expr.is_Symbol:
            return Scalar(self._fusion, Symbol(self._names[expr]))
        function, operands = type(expr).__name__, [self._scalar(operand) for operand in expr.args]
        if function in _BINARY:
            first = operands[0] if isinstance(operands[0], Scalar) else Scalar(None, as_expr(operands[0]))
            return reduce(lambda a, b: elementwise(_BINARY[function], a, b), operands[1:], first)
        match function:
            case "Identity":
                return operands[0]
            case "ToFloat":
                return operands[0] * 1.0
            case "Not":
                return elementwise("logical_not", *operands)
            case "OpaqueUnaryFn_sqrt":
                return elementwise("sqrt", operands[0] * 1.0)
        message = (
            f"from_torch cannot compute {function} of a symbolic size. "
            "Pass dynamic=False to make the sizes constant."
        )
        raise refusal(Kind.OUT_OF_SCOPE, message)
