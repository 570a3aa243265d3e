"""The ops of the Python API that work on whole axes, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

from workbench.api.tensor import Tensor, define_one
from workbench.api.values import Operand, Scalar, Size, define, expression, formula_of, fusion_if_any
from workbench.arith.expr import TRUE, Expr, find, substitute
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.op import ReduceIndex
from workbench.ops.arguments import flag
from workbench.ops.compute import shallow

__all__ = ["argsort", "cumsum", "scan", "scatter", "store", "topk", "update"]


@dataclass(frozen=True)
class Store:
    """The arguments of `store`, each as a tuple."""

    over: tuple[Any, ...]
    indices: tuple[Any, ...]
    values: tuple[Any, ...]
    condition: tuple[Any]

    @property
    def parts(self) -> tuple[tuple[Any, ...], ...]:
        return self.over, self.indices, self.values, self.condition


def _listed(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def store(indices: Any, value: Any, *, over: Scalar | Sequence[Scalar] = (), where: Any = None) -> Store:
    """What the formula of `update` returns: store `value` at `indices`, at each step `where` a test holds.

    The steps are the points of the reduce axes in `over`, in order, with the last axis moving fastest.
    """
    return Store(_listed(over), _listed(indices), _listed(value), (TRUE if where is None else where,))


@overload
def update(
    start: Tensor, formula: Callable[..., Store], *, ordered: bool = ..., name: str | None = ...
) -> Tensor: ...
@overload
def update(
    start: Sequence[Tensor], formula: Callable[..., Store], *, ordered: bool = ..., names: Sequence[str] = ...
) -> list[Tensor]: ...
def update(
    start: Any, formula: Any, *, ordered: bool = True, name: str | None = None, names: Sequence[str] = ()
) -> Any:
    """A stage that begins as `start`, and is then updated step by step, as by one of Halide's updates.

    `update(x, lambda i, j: wb.store([i, r], x[i, r - 1] + x[i, r], over=r))` sums along each row. In the
    formula, `x[…]` reads what the earlier steps left. Several tensors of one shape are updated together, and
    each gets a value. With `ordered=False` you vouch that the steps may run in any order, or in parallel.
    """
    starts = _listed(start)
    if not starts or not isinstance(starts[0], Tensor):
        raise refusal(Kind.BAD_ARGUMENT, f"update needs a tensor or a list of them, not {shown(start)}.")
    made = formula_of(
        "update", formula, len(starts[0].shape), lambda x: x.parts if isinstance(x, Store) else ()
    )
    if not isinstance(made, Store):
        message = f"The formula of update must return wb.store(indices, value), not {shown(made)}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    owner = fusion_if_any("update", starts, made.parts)
    parts = [[shallow(expression(item)) for item in part] for part in made.parts]
    # The reduce axes are numbered from 0, so that a step does not depend on what was built before it.
    axes = enumerate(find(ReduceIndex, *(formula for part in parts for formula in part)))
    numbers: dict[ReduceIndex, Expr] = {index: replace(index, number=k) for k, index in axes}
    over, indices, values, [condition] = ([substitute(x, numbers) for x in part] for part in parts)
    options: dict[str, Any] = {} if flag(ordered, "ordered") else {"ordered": 0}
    labels = names if name is None else [name]
    results = define(
        "update", starts, over, indices, values, condition, names=labels, fusion=owner, **options
    )
    return results[0] if isinstance(start, Tensor) else results


def scatter(
    x: Tensor,
    axis: int,
    index: Tensor,
    source: Operand,
    combine: str | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """As `torch.scatter`: a copy of `x`, with `source` stored where `index` says along an axis.

    `combine` is "add", "mul", "max" or "min". Without it, a schedule decides which of equal indices wins.
    """
    return define_one("scatter", x, axis, index, source, name=name, combine=combine)


def scan(x: Tensor, axis: int, combine: str = "add", *, name: str | None = None) -> Tensor:
    """The running "add", "mul", "max" or "min" along an axis, in the type of `x`."""
    return define_one("scan", x, axis, combine, name=name)


def cumsum(x: Tensor, axis: int, *, name: str | None = None) -> Tensor:
    """`scan(x, axis, "add")`. As in nvFuser, and unlike NumPy, small integers are not widened."""
    return scan(x, axis, name=name)


def argsort(x: Tensor, axis: int = -1, descending: bool = False, *, name: str | None = None) -> Tensor:
    """The positions that sort `x` along an axis. Equal elements keep their order, and NaN is the largest."""
    return define_one("argsort", x, axis, descending, name=name)


def topk(
    x: Tensor, k: Size, axis: int = -1, largest: bool = True, *, names: Sequence[str] = ()
) -> list[Tensor]:
    """Two siblings: the `k` largest or smallest elements along an axis, in order, and their positions."""
    return define("topk", x, k, axis, largest, names=names)
