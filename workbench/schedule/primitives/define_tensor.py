"""The step that defines exactly one tensor, for a reader that must match another compiler's tensors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, ZERO, Call, Expr, conjuncts, find, rewrite, walk
from workbench.arith.simplify import simplify
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import Load, Mapped, OpKind, Position, Reducer
from workbench.ir.python_syntax import variable
from workbench.ir.state import State
from workbench.ir.step import Outcome, TensorStep
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize, Swizzle, Transform
from workbench.ops.arguments import extent, format_shape
from workbench.ops.builder import Builder, array_domain, new_axis
from workbench.ops.compute import element
from workbench.schedule.primitives.define import with_results


class DefineTensor(TensorStep):
    """Add one tensor, with no cast, broadcast or squeeze beside it as `Define` may put in.

    `value` is an element, over the root domain. Where `shape` has None, that root axis is like the axes
    that the loads map to it. The root axes, and then the outputs of `transforms`, take the next free ids.
    `logical` lists some of them, by default the root. Those at the places in `broadcasts` must turn out
    to have one element, and are broadcasts.

    >>> from workbench.ir.transforms import Merge
    >>> from workbench.ops.builder import aligned
    >>> f = wb.Fusion()
    >>> x = f.input("x", (4, 6))
    >>> flat = (Merge(3, 2, 4),), (4,)  # the columns, one after another
    >>> f.apply(DefineTensor("reshape", OpKind.RESHAPE, aligned(x._ir), (None, None), *flat, names=("y",)))
    >>> print(f.history()["code"].iloc[-1])
    # y = reshape(x), of shape [24]
    """

    kind = "define_tensor"
    defines = True
    is_internal = True
    operator: str
    op_kind: OpKind
    value: Expr
    shape: tuple[Expr | None, ...]
    transforms: tuple[Transform, ...] = ()
    logical: tuple[AxisId, ...] | None = None
    broadcasts: tuple[int, ...] = ()
    attributes: tuple[tuple[str, Any], ...] = ()
    names: tuple[str | None, ...] = ()
    kinds: tuple[AxisKind, ...] | None = None  # of all its axes, in the order of their ids, as for a stage
    reducer: Reducer | None = None
    epilogue: Expr | None = None

    def run(self, state: State) -> Outcome:
        builder = Builder(state, self.operator)
        editor = builder.editor(self._root(state))
        logical = tuple(editor.axes) if self.logical is None else self.logical
        for transform in self.transforms:
            self._transform(editor, transform)
        if not editor.axes.keys() >= set(logical) or not set(self.broadcasts) <= set(range(len(logical))):
            raise self._malformed(
                "its logical domain has an axis that is neither a root axis nor the output of a transform"
            )
        if self.kinds is not None and len(self.kinds) != len(editor.axes):
            raise self._malformed("it does not give a kind for each axis")
        for id_, kind in zip(list(editor.axes), self.kinds or (), strict=False):
            editor.update(id_, kind=kind)
        is_reduced = any(axis.is_reduction for axis in editor.axes.values())
        if self.reducer is Reducer.WELFORD or (not self.reducer and (is_reduced or self.epilogue)):
            raise self._malformed("it has a reduction, but no supported reduction operator")
        units = [editor.axes[logical[place]] for place in self.broadcasts]
        for axis in units:
            editor.update(axis.id, kind=AxisKind.BROADCAST, extent=ONE)
        op = builder.op(self.op_kind, self.operator, builder.checked(self.value), **dict(self.attributes))
        tensor = builder.add_view(replace(op, reducer=self.reducer, epilogue=self.epilogue), editor, logical)
        if not tensor.domains.is_domain(logical):
            raise self._malformed("its logical domain would not cover each element once")
        where = f"a broadcast axis of the result of {self.operator} and its size"
        agreements = [(axis.extent, ONE, where) for axis in units]
        if self.op_kind is not OpKind.PAD and not self._tests_its_reads(tensor):
            widths = (
                x for made in self.transforms if isinstance(made, Resize) for x in (made.left, made.right)
            )
            where = f"the ends of a {self.operator} and of its operand"
            agreements += [(fold("max", width, ZERO), ZERO, where) for width in widths]
        tensor = tensor.with_provenance(agreements=tuple(agreements))
        return with_results(builder.state.with_tensors(tensor), [tensor.id], self.names)

    def _tests_its_reads(self, tensor: Tensor) -> bool:
        """Whether it reads along a resized axis only inside that, as a pad that was inlined into does."""
        resized = [made.source for made in self.transforms if isinstance(made, Resize)]
        if not resized or not set(resized) <= set(tensor.root):
            return False
        sizes = {tensor.root.index(axis): tensor.axes[axis].size for axis in resized}
        tests = {test for at, size in sizes.items() for test in (Position(at) >= 0, Position(at) < size)}

        def untested(part: Expr) -> Expr:
            is_choice = isinstance(part, Call) and part.function == "where"
            return part.children[2] if is_choice and tests <= set(conjuncts(part.children[0])) else part

        rest = (rewrite(formula, untested) for formula in (self.value, self.epilogue or ZERO))
        return not any(index.axis in sizes for index in find(Mapped, *rest))

    def _root(self, state: State) -> list[IterDomain]:
        mapped: list[list[IterDomain]] = [[] for _ in self.shape]
        formulas = self.value, self.epilogue or self.value
        loads = find(Load, *formulas)
        places = (part.axis for part in walk(*formulas) if isinstance(part, Position | Mapped))
        if not all(0 <= place < len(self.shape) for place in places):
            raise self._malformed("its formula uses an axis that the tensor does not have")
        for load in loads:
            element(state[load.tensor], load.indices)
            for index, axis in zip(load.indices, array_domain(state[load.tensor]), strict=True):
                if isinstance(index, Mapped):
                    mapped[index.axis].append(axis)
        root = []
        for place, (size, axes) in enumerate(zip(self.shape, mapped, strict=True)):
            if size is not None and self.kinds and self.kinds[place : place + 1] == (AxisKind.BROADCAST,):
                root.append(new_axis(ONE, AxisKind.BROADCAST, None if size == ONE else size))
            elif size is not None:
                size = extent(size, f"Each size of {self.operator}")
                root.append(new_axis(size, AxisKind.BROADCAST if size == ONE else AxisKind.ITERATION))
            elif axes:
                root.append(min(axes, key=lambda axis: (axis.is_broadcast, not axis.expanded)))
            else:
                raise self._malformed("one of its axes has no size")
        return root

    def _transform(self, editor: DomainEditor, transform: Transform) -> None:
        if not transform.inputs or not editor.axes.keys() >= set(transform.inputs):
            raise self._malformed("a transform does not match its axes")
        for axis in transform.inputs if transform.only_regroups else ():
            if expanded := editor.axes[axis].expanded:  # as in any reshape, its copies become real
                editor.update(axis, extent=expanded, expanded=None, kind=AxisKind.ITERATION)
        if isinstance(transform, Swizzle) or editor.replay(transform, transform.inputs) != transform.outputs:
            raise self._malformed("a transform does not match its axes")
        for axis in () if transform.only_regroups else transform.outputs:  # `N + (min(N, 2) - N)` is short
            editor.update(axis, extent=simplify(editor.axes[axis].extent))

    def _malformed(self, reason: str) -> Error:
        message = f"Cannot define this {self.operator}: {reason}. Use one of the workbench's own ops."
        return refusal(Kind.BAD_ARGUMENT, message)

    def summary(self, state: State) -> str:
        after, [id_] = self.run(state)
        tensor = after[id_]
        operands = ", ".join(variable(state, producer) for producer in tensor.producers)
        return f"# {tensor.name} = {self.operator}({operands}), of shape {format_shape(tensor)}"
