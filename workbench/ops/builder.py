"""What operators make tensors with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from workbench.arith.dtypes import DType
from workbench.arith.expr import NARROW, Call, Const, Expr, Symbol, cast, find, rewrite
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.domain import AxisId, AxisKind, IterDomain
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.limits import Fit
from workbench.ir.op import Load, Mapped, Op, OpKind, Reducer
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.tensor_domain import TensorDomain

Operator = Callable[..., Tensor | Sequence[Tensor]]
F = TypeVar("F", bound=Operator)

OPERATORS: dict[str, Operator] = {}


def operator(function: F) -> F:
    """Offer a function to `Define`, under its name less any trailing underscore."""
    OPERATORS[function.__name__.rstrip("_")] = function
    return function


class Builder:
    """Holds the state while an operator adds its tensors. `calling` names the operator in messages."""

    def __init__(self, state: State, calling: str) -> None:
        self.state = state
        self.calling = calling

    def editor(self) -> DomainEditor:
        return DomainEditor(self.state.next_axis)

    def tensor(self, value: Any) -> Tensor:
        if isinstance(value, Expr) and not isinstance(value, Const):
            message = (
                f"{self.calling} takes a whole tensor, not a scalar or an element. Use it outside compute."
            )
            raise refusal(Kind.BAD_ARGUMENT, message)
        if not isinstance(value, Tensor):
            raise refusal(Kind.BAD_ARGUMENT, f"{self.calling} needs a tensor, not {shown(value)}.")
        return value

    def require_fit(self, value: Expr, dtype: DType) -> None:
        """Record that the next tensor needs this scalar to fit in a type."""
        need = Fit(value, dtype, self.state.next_tensor)
        self.state = replace(self.state, fits=(*self.state.fits, need))

    def checked(self, value: Expr) -> Expr:
        """The next tensor's formula with a cast for each `NARROW`, which each call will check.

        A call also checks that no product or shift of sizes overflows, as none does when the sizes are fixed.
        """
        of_sizes: set[Expr] = {symbol for symbol in find(Symbol, value) if symbol not in self.state.inputs}

        def rule(expr: Expr) -> Expr:
            if not isinstance(expr, Call):
                return expr
            if expr.function == NARROW:
                self.require_fit(expr.args[0], expr.dtype)
                return cast(expr.args[0], expr.dtype)
            variables = [arg for arg in expr.args if not isinstance(arg, Const)]
            if variables and of_sizes.issuperset(variables):
                of_sizes.add(expr)
                if expr.function in ("mul", "shl") and expr.dtype is DType.INT64:
                    self.require_fit(expr, expr.dtype)
            return expr

        return rewrite(value, rule)

    def stored(self, value: Expr, dtype: DType) -> Expr:
        """A scalar as an element of the next tensor, whose type it must fit in."""
        value = self.checked(value)
        if value.dtype is not dtype:
            self.require_fit(value, dtype)
        return cast(value, dtype)

    def add(
        self,
        kind: OpKind,
        name: str,
        body: Expr,
        editor: DomainEditor,
        root: Iterable[AxisId],
        logical: Iterable[AxisId] | None = None,
        reducer: Reducer | None = None,
        **attributes: Any,
    ) -> Tensor:
        op = Op(kind, name, (self.state.next_tensor,), (body,), reducer, attributes=attributes)
        return self.add_output_of(op, editor, root, logical)

    def add_output_of(
        self, op: Op, editor: DomainEditor, root: Iterable[AxisId], logical: Iterable[AxisId] | None = None
    ) -> Tensor:
        for symbol in find(Symbol, *op.expressions):
            if not symbol.dtype.is_integer and symbol not in self.state.inputs:
                raise refusal(
                    Kind.NO_SUCH_SCALAR, f"The scalar {symbol.name} is not an input of this fusion."
                )
        id_, root = self.state.next_tensor, tuple(root)
        logical = root if logical is None else tuple(logical)
        made = {axis for transform in editor.transforms for axis in (*transform.inputs, *transform.outputs)}
        axes = {id_: replace(a, is_rfactor=True) if id_ in made else a for id_, a in editor.axes.items()}
        dtype = op.dtypes[op.outputs.index(id_)]
        name, transforms = self.state.free_name(), tuple(editor.transforms)
        self.state = self.state.with_tensors(
            Tensor(id_, name, dtype, op, TensorDomain(axes, root, logical, logical, transforms))
        )
        return self.state[id_]


def array_domain(tensor: Tensor) -> tuple[IterDomain, ...]:
    return tensor.domain(tensor.visible)


def clone(editor: DomainEditor, axis: IterDomain, kind: AxisKind | None = None) -> AxisId:
    return editor.new(axis.extent, kind or axis.kind, expanded=axis.expanded)


def aligned(tensor: Tensor) -> Load:
    """The load whose axes are the consumer's, one for one."""
    return Load(tensor.id, tuple(map(Mapped, range(len(tensor.visible)))), tensor.dtype)


def same_shape(b: Builder, kind: OpKind, name: str, value: Expr, like: Tensor, **attributes: Any) -> Tensor:
    editor = b.editor()
    return b.add(
        kind, name, value, editor, [clone(editor, axis) for axis in array_domain(like)], **attributes
    )
