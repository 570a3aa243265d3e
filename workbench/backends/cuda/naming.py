"""The names in CUDA source: values after their tensors, and loops after their axes.

`labels_of` reads from a state what each tensor and axis could be called. Those labels may hold users' text,
so only `Identifiers` turns them into names, which are plain ASCII and unique in a program.
"""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass
from functools import cache

from workbench.arith.expr import Call, Expr, Symbol, Var
from workbench.backends.cuda.prelude import MODULE_NAMES
from workbench.ids import AxisId, TensorId
from workbench.ir.loop_names import LoopName, named_axes
from workbench.ir.op import Load, Op, OutOfBoundsMode
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Split
from workbench.lower import kernel_ir as kir

_LONGEST_DERIVED = 24  # characters; a longer name is replaced with that of the op alone
_MOST_OPS = 4  # in the comment on a formula
_RESERVED = {*dir(builtins), *keyword.kwlist, *MODULE_NAMES, *kir.LAUNCH_NAMES.values()}


@dataclass(frozen=True, slots=True)
class TensorLabel:
    name: str
    ops: tuple[str, ...] = ()
    producers: tuple[TensorId, ...] = ()
    only_moves: bool = False  # it copies, rearranges or casts one operand
    automatic_name: str = ""  # such as "t19", if `name` stands in for it


@dataclass(frozen=True, slots=True)
class Labels:
    """It is hashable, so that it can be part of the key of a compiled module."""

    tensors: tuple[tuple[TensorId, TensorLabel], ...] = ()
    axes: tuple[tuple[AxisId, str], ...] = ()
    pasted_loops: tuple[tuple[AxisId, str], ...] = ()  # what a TVM or Halide text calls them


@per_state
def labels_of(state: State, loop_names: tuple[LoopName, ...] = ()) -> Labels:
    """The labels of a state's tensors and loop axes.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.exp(wb.set(f.input("x", ("M", 64))))).split(1, 8)
    >>> labels = labels_of(f._state)
    >>> [label.name for _, label in labels.tensors], [dict(labels.axes)[axis] for axis in y._ir.loop]
    (['x', 'x_local', 'out'], ['m', 'col_outer', 'col_inner'])
    """
    tensors: dict[TensorId, TensorLabel] = {}
    stems: dict[TensorId, str] = {}  # the name of the value, which a copy or a cast of it shares
    for tensor in state.order:
        op, only_moves = tensor.op, _only_moves(tensor)
        name = tensor.name
        if is_automatic := op is not None and not tensor.is_named and bool(re.fullmatch(r"t\d+", name)):
            name = _derived_name(state, tensor, [stems[producer] for producer in tensor.producers])
        is_alias = only_moves and not tensor.is_named and tensor.id not in state.output_ids
        stems[tensor.id] = stems[tensor.producers[0]] if is_alias else name
        tensors[tensor.id] = TensorLabel(
            name, _ops(op) if op else (), tensor.producers, only_moves, tensor.name * is_automatic
        )
    axes = tuple((axis, _axis_name(tensor, axis)) for tensor in state for axis in tensor.loop)
    pasted = tuple((axis, found.name) for axis, found in named_axes(state, loop_names).items())
    return Labels(tuple(tensors.items()), axes, pasted)


def _ops(op: Op) -> tuple[str, ...]:
    """Its name. A formula, such as inlining leaves, has none, and gives its last few operations."""

    @cache
    def inside(expr: Expr) -> tuple[str, ...]:
        if isinstance(expr, Load):
            return ("pad",) if expr.policy is OutOfBoundsMode.FILL else ()
        if not isinstance(expr, Call):
            return ()
        operands = expr.args[1:] if expr.function == "where" else expr.args
        own = () if expr.function == "cast" else (expr.function,)
        return (*dict.fromkeys(word for x in operands for word in inside(x) if word not in own), *own)

    if op.name != "compute":
        return (op.name,)
    return (*inside(op.values[0]), *([str(op.reducer)] if op.reducer else []))[-_MOST_OPS:] or ("load",)


def _only_moves(tensor: Tensor) -> bool:
    if tensor.op is None or not tensor.op.is_elementwise or len(tensor.producers) != 1:
        return False
    value = tensor.op.values[0]
    return isinstance(value.args[0] if isinstance(value, Call) and value.function == "cast" else value, Load)


def _derived_name(state: State, tensor: Tensor, operands: list[str]) -> str:
    """A name such as `x_local`, `x_float32`, `x_exp` or `x_mul_y`."""
    assert tensor.op is not None
    if tensor.id in state.output_ids:
        return "out"
    op, readers = _ops(tensor.op)[-1], [state[consumer] for consumer in tensor.consumers]
    memory = state.memory(tensor)
    if (
        len(readers) == 1
        and readers[0].id in state.output_ids
        and readers[0].op
        and readers[0].op.name == "set"
    ):
        return f"{readers[0].name if readers[0].is_named else 'out'}_{memory}"
    word = {"set": memory.value, "cast": tensor.dtype.value}.get(op, op)
    is_plain = len(operands) == 1 or (len(operands) == 2 and all(map(state.named, operands)))
    name = "_".join([operands[0], word, *operands[1:]]) if is_plain else word
    name = name if len(name) <= _LONGEST_DERIVED else word
    return f"{name}_shared" if memory is Memory.SHARED and op != "set" else name


def _axis_name(tensor: Tensor, axis: AxisId) -> str:
    """The logical axis that it comes from, and which piece of that it is. Several merged axes are `flat`."""
    sides: set[bool] = set()
    while axis not in tensor.logical and (made := tensor.definitions.get(axis)) and len(made.inputs) == 1:
        if isinstance(made, Split):
            sides.add(axis == made.inner)
        [axis] = made.inputs
    piece = "" if not sides else "_middle" if len(sides) > 1 else "_inner" if True in sides else "_outer"
    return (_logical_name(tensor, axis) if axis in tensor.logical else "flat") + piece


def _logical_name(tensor: Tensor, axis: AxisId) -> str:
    extent = tensor.axes[axis].extent
    if isinstance(extent, Symbol) and not extent.name[-1:].isdigit():
        return extent.name.lower()
    for matrix in (tensor.logical, tensor.visible):
        if len(matrix) == 2 and axis in matrix:
            return ("row", "col")[matrix.index(axis)]
    if len(tensor.logical) == 1:
        return "i"
    return "k" if tensor.axes[axis].is_reduction else f"dim{tensor.logical.index(axis)}"


def _word(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", text)[:40].strip("_")


class Identifiers:
    """The names in a program's kernels. None hides a helper, a built-in function or another name."""

    def __init__(self, labels: Labels, buffers: Iterable[kir.Buffer]) -> None:
        self._tensors, self._axes = dict(labels.tensors), dict(labels.axes)
        self._pasted_loops = dict(labels.pasted_loops)
        self._names: dict[Hashable, str] = {}
        self._taken = set(_RESERVED)
        self._buffers = list(buffers)
        self._stored = {buffer.tensor for buffer in self._buffers}
        # The names that users chose go first, so that a made-up name is the one that gets a number.
        for buffer in sorted(self._buffers, key=lambda buffer: bool(self._label(buffer).automatic_name)):
            self.of(buffer)

    def name(self, key: Hashable, hint: str) -> str:
        """The same key always gets the same name."""
        if key not in self._names:
            stem = _word(hint) or "t"
            stem = f"t_{stem}" if stem[0].isdigit() else stem
            name, number = f"{stem}_" if stem in _RESERVED else stem, 1
            while name in self._taken:
                number += 1
                name = f"{stem}_{number}"
            self._names[key] = name
            self._taken.add(name)
        return self._names[key]

    def of(self, item: kir.Buffer | Symbol | Var) -> str:
        """The name of a buffer, a scalar or a counter of the host."""
        if not isinstance(item, kir.Buffer):
            return self.name(item, item.name)
        label = self._label(item)
        # Lowering puts `t_` before some names, and calls a tensor's temporaries `t3_subtotal` and the like.
        found = re.fullmatch(rf"(?:t_)?{re.escape(_word(item.label))}(_[a-z].*)?(?:_\d+)?", item.name)
        hint = label.name + (found[1] or "") if found and label.name else item.name
        # Where only one copy of a loop runs in pairs, a buffer has two forms, and each needs a variable.
        return self.name((item.name, item.dtype, item.size == 1), hint)

    def _label(self, buffer: kir.Buffer) -> TensorLabel:
        return (
            self._tensors.get(buffer.tensor, TensorLabel(""))
            if buffer.tensor is not None
            else TensorLabel("")
        )

    def loop(self, loop: kir.For, enclosing: Container[str]) -> str:
        """Loops of one axis have one name, unless one is inside the other."""
        known = [
            names[axis]
            for names in (self._pasted_loops, self._axes)
            for axis in loop.axes[::-1]
            if axis in names
        ]
        hint = known[0] if known else "turn" if re.fullmatch(r"[ij][\d_]+", loop.var.name) else loop.var.name
        depth = 0
        while (name := self.name(("loop", hint, depth), hint)) in enclosing:
            depth += 1
        return name

    def comment(self, tensor: TensorId) -> str:
        """A stage's op, after those that were folded into it, and the tensor's name if it has a new one."""
        if (label := self._tensors.get(tensor)) is None:
            return ""
        ops, inner = list(label.ops), label
        while inner.only_moves and inner.producers[0] not in self._stored:
            inner = self._tensors[inner.producers[0]]
            ops[:0] = [] if inner.only_moves else inner.ops
        return ", ".join(map(_word, ops)) + (f" ({label.automatic_name})" if label.automatic_name else "")

    @property
    def tensors(self) -> dict[str, TensorId]:
        """The tensor that each buffer's name stands for."""
        return {self.of(buffer): buffer.tensor for buffer in self._buffers if buffer.tensor is not None}
