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
    """Describe the store that an `update` performs. The formula of `update` must return this.

    Args:
        indices: Where to store.
        value: What to store. If several tensors are updated together, pass a value for each.
        over: The reduce axes to iterate over, in order. The last one varies fastest.
        where: A condition. Iterations in which it is false store nothing.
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
    """Return a copy of a tensor that is modified by a sequence of stores, like a Halide update definition.

    Args:
        start: The tensor with the initial values, or a list of tensors of one shape to update together.
        formula: A function that takes an index for each axis and returns a `wb.store`. When it reads `start`,
            it sees the values that the earlier iterations stored.
        ordered: Pass False to promise that the iterations may run in any order, or in parallel.
        name: The result's name.
        names: The names of the results, if `start` is a list.

    >>> f = wb.Fusion()
    >>> x, r = f.input("x", [4]), wb.reduce_axis((1, 4))
    >>> _ = f.output(wb.update(x, lambda i: wb.store([r], x[r - 1] + x[r], over=r)))
    >>> f.run([1, 2, 3, 4], backend="reference")
    [array([ 1.,  3.,  6., 10.], dtype=float32)]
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
    """Return a copy of `x` with `source` stored at `index` along an axis, like `torch.scatter`.

    `combine` is "add", "mul", "max" or "min", and combines each new value with the old one. Without it, the
    schedule determines which value is kept when an index is repeated.
    """
    return define_one("scatter", x, axis, index, source, name=name, combine=combine)


def scan(x: Tensor, axis: int, combine: str = "add", *, name: str | None = None) -> Tensor:
    """Compute a running "add", "mul", "max" or "min" along an axis. The result has the type of `x`."""
    return define_one("scan", x, axis, combine, name=name)


def cumsum(x: Tensor, axis: int, *, name: str | None = None) -> Tensor:
    """Compute a running sum along an axis. As in nvFuser, and unlike NumPy, integers are not widened."""
    return scan(x, axis, name=name)


def argsort(x: Tensor, axis: int = -1, descending: bool = False, *, name: str | None = None) -> Tensor:
    """Return the indices that sort `x` along an axis. The sort is stable, and NaN is the largest value."""
    return define_one("argsort", x, axis, descending, name=name)


def topk(
    x: Tensor, k: Size, axis: int = -1, largest: bool = True, *, names: Sequence[str] = ()
) -> list[Tensor]:
    """Return the `k` largest or smallest elements along an axis, sorted, and their indices."""
    return define("topk", x, k, axis, largest, names=names)
