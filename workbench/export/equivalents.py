"""Pointwise ops as calls that have the same type and values in nvFuser."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Const, Expr, Symbol, cast
from workbench.diagnostics import Kind, refusal
from workbench.ir.tensor import Tensor
from workbench.ops.pointwise import differs_in_nvfuser


@dataclass(frozen=True, slots=True)
class Applied:
    """A call of nvFuser's pointwise op of this name, whose result is cast to `dtype` if that is given."""

    name: str
    operands: tuple[Tensor | Expr | Applied, ...]
    dtype: DType | None = None

    @property
    def makes_one_tensor(self) -> bool:
        return self.dtype is None and not any(isinstance(x, Applied) for x in self.operands)


def _call(name: str, *operands: Tensor | Expr | Applied) -> Applied:
    return Applied(name, operands)


_IN_OTHER_OPS: dict[str, Callable[..., Applied]] = {
    "neg": lambda x: _call("neg", x),  # only its type differs
    "sign": lambda x: _call("where", _call("isnan", x), x, _call("sign", x)),
    "relu": lambda x: _call("maximum", x, cast(ZERO, x.dtype)),
    "ceil_div": lambda x, y: _call("div", _call("add", x, _call("remainder", _call("neg", x), y)), y),
    "clamp": lambda x, low, high: _call("minimum", _call("maximum", x, low), high),
    "threshold": lambda x, limit, value: _call("where", _call("le", x, limit), value, x),
}


def equivalent(name: str, operands: Sequence[Tensor | Expr], result: Tensor) -> Applied:
    """For an op whose tensor operands already have the type in which it computes."""
    if _is_same(name, operands):
        return _call(name, *operands)
    # The op's tensors show the type that a scalar takes, apart from the condition of a `where`.
    skipped = int(name == "where")
    dtype = next((x.dtype for x in operands[skipped:] if isinstance(x, Tensor)), result.dtype)
    typed = [
        *operands[:skipped],
        *(x if isinstance(x, Tensor) else cast(x, dtype) for x in operands[skipped:]),
    ]
    if _is_same(name, typed) or (name == "ceil_div" and dtype.is_float):
        return _call(name, *typed)
    if name not in _IN_OTHER_OPS:
        message = f"nvFuser's {name} would give {result.name} other values. Export as Python."
        raise refusal(Kind.CANNOT_EXPORT, message, tensors=[result.id])
    other = _IN_OTHER_OPS[name](*typed)
    return Applied(other.name, other.operands, result.dtype) if result.dtype.is_half else other


def _is_same(name: str, operands: Sequence[Tensor | Expr]) -> bool:
    if name in ("clamp", "threshold") and any(isinstance(bound, Tensor) for bound in operands[1:]):
        return False
    # How a scalar is computed does not matter here, as it is spelt by itself.
    plain = [x if isinstance(x, Tensor | Const) else Symbol(f"s{k}", x.dtype) for k, x in enumerate(operands)]
    return not differs_in_nvfuser(name, plain)
