"""Steps as calls of the public API: which calls there are, what they accept, and which one took a step."""

from __future__ import annotations

from enum import EnumType
from typing import Any, get_args

from workbench.analysis.promotion.loop_promotion import POLICIES as PROMOTIONS
from workbench.api.fusion import Fusion
from workbench.api.tensor import Tensor
from workbench.api.values import Scalar
from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import STEP_TYPES, parameters
from workbench.ops import OPERATORS
from workbench.ops.formulas import FORMULAS
from workbench.schedule.policies.inline import POLICIES
from workbench.schedule.primitives.define import Define
from workbench.schedule.primitives.segment import Cut

# The choices that no step's field gives by its type, by parameter or by method and parameter.
_WORDS: dict[str, Any] = {
    "dtype": DType,
    "policy": POLICIES,
    "set_promotion.policy": PROMOTIONS,
    "replay_and_inline.mode": ("standard", "best_effort", "most_inlined"),
    "infer_allocation_order.rule": ("nvfuser", "per_op"),
    "bind.index": [f"{kind}.{letter}" for kind in ("blockIdx", "threadIdx") for letter in "xyz"],
}


def call_of(fusion: Fusion, step: int, fork: Fusion) -> tuple[str, list[Any], dict[str, Any]]:
    """The call that took a step, with its tensors and scalars those of `fork`, a fork of the state before it.

    That is the name of an op or a method, or "" if no call takes the step; an op's positional arguments; and
    the other arguments, named as the fields of the step are.

    >>> from workbench.inspector import StateView
    >>> f = wb.Fusion()
    >>> y = wb.neg(f.input("x", (8, 4)), name="y").reorder([1, 0])
    >>> call_of(f, 3, StateView(f, 2).fork())
    ('reorder', [], {'tensor': y[i2{8}, i3{4}], 'moves': {0: 1, 1: 0}})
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
        return taken.operator, public(taken.arguments), dict(public(taken.options)) | names
    if taken.is_internal:
        return "", [], {}
    by_name: dict[str, Any] = {"tensor": TensorRef, "axis": lambda x: axes[x].name if x in axes else f"i{x}"}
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
    (['local', 'shared', 'global'], [])
    """
    steps = (kind for kind in STEP_TYPES.values() if kind.method == method)
    types = [field.type for kind in steps for field in parameters(kind) if field.name == parameter]
    enums = [each for type_ in types for each in (type_, *get_args(type_)) if isinstance(each, EnumType)]
    words: Any = enums[0] if enums else _WORDS.get(f"{method}.{parameter}") or _WORDS.get(parameter, ())
    return list(map(str, words))
