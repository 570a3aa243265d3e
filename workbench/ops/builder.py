"""What operators make tensors with.

An operator checks its arguments, writes the body of its op over loads of its operands, and says which axes
the result has. This one doubles a tensor:

>>> f = wb.Fusion()
>>> _ = f.input("x", (4, "N"))
>>> b, x = Builder(f._state, "double"), f._state.named("x")
>>> with_shape(b.add(b.op(OpKind.POINTWISE, "double", aligned(x) * 2), array_domain(x)))
't1 [4, N]'
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, TypeVar

from workbench.arith.dtypes import DType
from workbench.arith.expr import NARROW, ONE, Call, Const, Expr, Symbol, as_expr, cast, find, rewrite, walk
from workbench.arith.printer import format_extent
from workbench.diagnostics import Kind, refusal, shown
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.limits import Fit
from workbench.ir.op import Load, Mapped, Op, OpKind, Position
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.tensor_domain import TensorDomain
from workbench.ops.arguments import extent, sequence, with_shape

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

    def editor(self, root: Iterable[IterDomain]) -> DomainEditor:
        """An editor for the next tensor, whose root axes are new ones with these extents and kinds."""
        editor = DomainEditor(self.state.next_axis)
        for axis in root:
            editor.new(axis.extent, axis.kind, expanded=axis.expanded)
        return editor

    def scalar(self, value: Any) -> Expr:
        if not isinstance(value, Expr | int | float):
            raise refusal(Kind.BAD_ARGUMENT, f"{self.calling} takes tensors and numbers, not {shown(value)}.")
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise refusal(Kind.BAD_ARGUMENT, f"{shown(value)} does not fit in 64 bits. Write it as a float.")
        if isinstance(value, Expr) and any(isinstance(part, Load | Position) for part in walk(value)):
            message = (
                f"{self.calling} cannot mix a whole tensor with a single element. Write the formula in "
                "wb.compute instead."
            )
            raise refusal(Kind.BAD_ARGUMENT, message)
        return as_expr(value)

    def sizes(self, shape: Any, least: int = 0) -> tuple[Expr, ...]:
        given = sequence(shape, f"The shape of {self.calling}")
        return tuple(extent(size, f"Each size of {self.calling}", least) for size in given)

    def tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if isinstance(value, Expr) and not isinstance(value, Const):
            reason = "takes a whole tensor, not a scalar or an element. Use it outside compute"
        else:
            reason = f"needs a tensor, not {shown(value)}"
        raise refusal(Kind.BAD_ARGUMENT, f"{self.calling} {reason}.")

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

    def stored(self, value: Any, dtype: DType) -> Expr:
        """A scalar as an element of the next tensor, whose type it must fit in."""
        scalar = self.checked(self.scalar(value))
        if scalar.dtype is not dtype:
            self.require_fit(scalar, dtype)
        return cast(scalar, dtype)

    def op(self, kind: OpKind, name: str, body: Expr, **attributes: Any) -> Op:
        """The op of the next tensor."""
        return Op(kind, name, (self.state.next_tensor,), (body,), attributes=attributes)

    def add(self, op: Op, root: Iterable[IterDomain]) -> Tensor:
        """Add the next tensor, with new axes that are like those of `root`."""
        editor = self.editor(root)
        return self.add_view(op, editor, editor.axes)

    def add_view(self, op: Op, editor: DomainEditor, logical: Iterable[AxisId]) -> Tensor:
        """Add the next tensor, whose logical domain `editor` has made from its root."""
        for symbol in find(Symbol, *op.expressions):
            if not symbol.dtype.is_integer and symbol not in self.state.inputs:
                message = f"The scalar {symbol.name} is not an input of this fusion."
                raise refusal(Kind.NO_SUCH_SCALAR, message)
        made = {axis for transform in editor.transforms for axis in transform.outputs}
        rfactor = made.union(*(transform.inputs for transform in editor.transforms))
        axes = {id_: replace(a, is_rfactor=True) if id_ in rfactor else a for id_, a in editor.axes.items()}
        root, logical = tuple(axis for axis in axes if axis not in made), tuple(logical)
        id_ = self.state.next_tensor
        domains = TensorDomain(axes, root, logical, logical, tuple(editor.transforms))
        dtype = op.dtypes[op.outputs.index(id_)]
        self.state = self.state.with_tensors(Tensor(id_, self.state.free_name(), dtype, op, domains))
        return self.state[id_]

    def copy(self, x: Tensor) -> Tensor:
        return self.add(self.op(OpKind.SET, "set", aligned(x)), array_domain(x))


def array_domain(tensor: Tensor) -> tuple[IterDomain, ...]:
    """The axes that consumers see: the logical ones that are not reductions."""
    return tensor.domain(tensor.visible)


def new_axis(size: Expr, kind: AxisKind = AxisKind.ITERATION, expanded: Expr | None = None) -> IterDomain:
    """A model for an axis of the next tensor, which gets its id when that is added."""
    return IterDomain(AxisId(-1), size, kind, expanded=expanded)


def aligned(tensor: Tensor) -> Load:
    """The load of a tensor whose axes are mapped to the consumer's, one for one."""
    return Load(tensor.id, tuple(map(Mapped, range(len(tensor.visible)))), tensor.dtype)


def joined_axis(b: Builder, tensors: Sequence[Tensor], axis: int, given: Sequence[Tensor]) -> IterDomain:
    """The result's axis where those of `tensors` meet. `given` are the tensors as the user knows them."""
    axes = [array_domain(tensor)[axis] for tensor in tensors]
    sized = [(source, a) for source, a in zip(given, axes, strict=True) if a.expanded or not a.is_broadcast]
    constant = [(source, a) for source, a in sized if isinstance(a.size, Const)]
    for (x, ours), (y, theirs) in product(constant[:1], constant[1:]):
        if ours.size != theirs.size:
            message = (
                f"Cannot {b.calling} {with_shape(x)} and {with_shape(y)}: along axis {axis} one has "
                f"{format_extent(ours.size)} elements and the other {format_extent(theirs.size)}. "
                "Sizes must be equal, unless one axis is a broadcast."
            )
            raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id, y.id], axes=[ours.id, theirs.id])
    best_first = [a for _, a in (*constant, *sized)]
    if real := [a for a in best_first if not a.is_broadcast]:
        return new_axis(real[0].extent)
    return new_axis(ONE, AxisKind.BROADCAST, expanded=best_first[0].size if sized else None)
