"""The numbers that nvFuser printed for a tensor and its axes, and how the workbench's axes come by them.

An axis's id is its place in the order of making, and saved steps rely on that. Its printed number is only
shown. A reader declares the numbers before it makes the axes, so each axis has its name from its first step.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.arith.evaluate import evaluate
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.ir.domain_editor import DomainEditor, twins_of
from workbench.ir.tensor import Tensor
from workbench.ir.tensor_domain import TensorDomain
from workbench.ir.transforms import Split, Transform


@dataclass(frozen=True, slots=True)
class PrintedTensor:
    """How nvFuser printed the tensor that the state calls `name`.

    Axes are given by their printed numbers. One whose number the text does not show is negative.
    """

    name: str
    number: int  # 18 for T18
    root: tuple[AxisId, ...]
    loop: tuple[AxisId, ...]
    transforms: tuple[Transform, ...] = ()
    marks: tuple[tuple[int, str], ...] = ()  # an axis and its marks, out of "n", "rf", "_p" and "_c", spaced
    # A later kernel prints what it reads as an input of its own. Then this names a tensor of that kernel.
    read_by: str | None = None
    # What the text says and a state has no other place for. It is printed while the loops are as they were.
    call: str | None = None  # the name of its copy or its reducer, such as CpAsync or fmax
    cache_op: str | None = None
    inline_position: int = 0
    producer_position: int = 0
    lists_allocation: bool = False  # even if that domain is the logical one
    is_index: bool = False  # its type is nvfuser_index_t
    precedes: str | None = None  # for one that no output needs, the tensor whose statement comes next

    def is_current(self, tensor: Tensor) -> bool:
        """Whether the tensor has the loops that were printed."""
        printed = [number if number >= 0 else None for number in self.loop]
        loops = tensor.domain(tensor.loop)
        return [None if axis.marks is None else axis.number for axis in loops] == printed

    def numbered(self, tensor: Tensor, loops_by_place: bool = False) -> Tensor:
        """The tensor with the printed number on each axis that was made as the printed one was.

        With `loops_by_place`, a loop that was made in another way gets the number that is at its place.
        """
        numbers = self._numbers(tensor)
        if loops_by_place and len(tensor.loop) == len(self.loop):
            places = {
                own: number
                for own, number in zip(tensor.loop, self.loop, strict=True)
                if own not in tensor.logical or own not in numbers
            }
            numbers = {own: n for own, n in numbers.items() if n not in places.values()} | places
        numbers = self._with_sources(tensor, numbers)
        taken, marks, changed = set(numbers.values()), dict(self.marks), []
        for axis in tensor.axes.values():
            if (number := numbers.get(axis.id, -1)) >= 0:
                if number != axis.number or marks.get(number, "") != axis.marks:
                    changed.append(replace(axis, number=number, marks=marks.get(number, "")))
            elif axis.number in taken:
                changed.append(replace(axis, number=None, marks=None))
        return replace(tensor, domains=tensor.domains.with_axes(*changed)) if changed else tensor

    def _numbers(self, tensor: Tensor) -> dict[AxisId, AxisId]:
        """From the root on. No line is printed for an additional axis, so it is known by its first use."""
        if len(tensor.root) != len(self.root):
            return {}
        numbers = dict(zip(tensor.root, self.root, strict=True))
        unmatched = list(self.transforms)
        additional = {own.outputs[0] for own in tensor.transforms if not own.inputs}
        for own in tensor.transforms:
            known = {place: numbers.get(x) for place, x in enumerate(own.inputs) if x not in additional}
            alike = (printed for printed in unmatched if known and _does_the_same(own, printed))
            if twin := next((t for t in alike if all(t.inputs[at] == n for at, n in known.items())), None):
                numbers.update(zip((*own.inputs, *own.outputs), (*twin.inputs, *twin.outputs), strict=True))
                unmatched.remove(twin)
        return numbers

    def _with_sources(self, tensor: Tensor, numbers: dict[AxisId, AxisId]) -> dict[AxisId, AxisId]:
        """Follow numbered axes back, to those that the tensor has only so as to share another's loops."""
        makers = {printed.outputs: printed for printed in self.transforms}
        for own in reversed(tensor.transforms):
            twin = makers.get(tuple(numbers.get(axis, AxisId(-1)) for axis in own.outputs))
            if twin and _does_the_same(own, twin):
                pairs = zip(own.inputs, twin.inputs, strict=True)
                numbers = {axis: number for axis, number in pairs if number not in numbers.values()} | numbers
        return numbers


def unnumbered(tensor: Tensor) -> Tensor:
    """The tensor with its axes shown by their ids."""
    plain = [replace(x, number=None, marks=None) for x in tensor.axes.values() if x.number is not None]
    return replace(tensor, domains=tensor.domains.with_axes(*plain)) if plain else tensor


def as_input(tensor: Tensor) -> Tensor:
    """A tensor as a later kernel is given it: with its array's axes, and with no op and no schedule."""
    array = tensor.visible
    plain = (replace(x, is_rfactor=False, marks=x.marks and "") for x in tensor.domain(array))
    axes = {axis.id: replace(axis, parallel=ParallelType.SERIAL) for axis in plain}
    stored = tuple(axis for axis in tensor.allocation or () if axis in array)
    allocation = stored if tensor.allocation and len(stored) == len(array) else None
    domains = TensorDomain(axes, array, array, array, (), allocation, tensor.domains.noncontiguous)
    return Tensor(tensor.id, tensor.name, tensor.dtype, None, domains)


def read_view(tensor: Tensor, printed: PrintedTensor, next_axis: AxisId) -> Tensor:
    """The same, with the numbers and the loops that the later kernel printed on it."""
    view, array = unnumbered(as_input(tensor)), tensor.visible
    editor, own = DomainEditor(next_axis, view), dict(zip(printed.root, array, strict=False))
    for transform in printed.transforms:
        if all(axis in own for axis in transform.inputs):
            made = editor.replay(transform, twins_of(transform.inputs, own))
            own.update(zip(transform.outputs, made, strict=True))
    is_reached = len(printed.root) == len(array) and all(axis in own for axis in printed.loop)
    return printed.numbered(editor.finish(view, twins_of(printed.loop, own)) if is_reached else view)


def _does_the_same(own: Transform, printed: Transform) -> bool:
    """A symbolic factor may be spelled in other terms than the fusion's, so only a constant one counts."""
    if isinstance(own, Split) and isinstance(printed, Split):
        factor = evaluate(printed.factor, {})
        return own.factor_is_inner == printed.factor_is_inner and factor in (None, evaluate(own.factor, {}))
    return type(own) is type(printed)
