"""From a name that a person or nvFuser wrote to the tensor or the axis that it means.

A loop axis is written "t1:0", and any axis as nvFuser spells it, with or without its extent. Each kernel of a
log numbers its tensors and axes by itself, so a name may mean several; "iS72 of T18" then picks one.

>>> f = wb.Fusion()
>>> y = f.output(wb.exp(f.input("x", (8,)), name="y"))
>>> [find_axis(f._state, text) for text in ("y:0", "iS1", "iS1{8}", "iS1 of y")]
[1, 1, 1, 1]
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from workbench.arith.evaluate import evaluate
from workbench.diagnostics import Error, Kind, refusal, shown
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import IterDomain
from workbench.ir.numbering import read_view
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor

T = TypeVar("T")

_AXIS = re.compile(
    r"(?P<name>(?P<kind>[irbn])(?:(?:block|thread|device)Idx\.[xyz]|[A-Z]{1,3})?(?P<number>[0-9]{1,9}))"
    r"(?:\{(?P<extent>[^{}]*)\})?(?:rf)?(?:_p)?(?:_c)?(?: of (?P<tensor>.+))?",
    re.ASCII | re.DOTALL,
)
_TENSOR = re.compile(r"T([0-9]{1,9})(?:_[gsl](?:_\w+)?)?(?:\[(.*)\].*)?", re.ASCII | re.DOTALL)
_MOST_LISTED = 6


class NamedAxis(NamedTuple):
    """An IterDomain that goes by some number, and the axes of the state that it stands for.

    That is one axis, except for a loop that a kernel prints on a tensor that it only reads. The state has no
    such loop, so it stands for the axes that it was made from.
    """

    tensor: TensorId
    printed: IterDomain
    axes: tuple[AxisId, ...]
    is_in_state: bool = True


def tensors_named(state: State, text: str) -> list[TensorId]:
    """Each tensor that a name, or a printed tensor such as `T18_l_float[iS72{8}]`, may mean."""
    if (own := state.named(text)) or not (found := _TENSOR.fullmatch(text.strip())):
        return [own.id] if own else []
    loop = tuple(int(axis["number"]) for axis in _AXIS.finditer(found[2] or ""))
    printed = [each for each in state.printed.values() if each.number == int(found[1])]
    names = [each.name for each in _narrowed(printed, lambda each: each.loop == loop)] or [f"T{found[1]}"]
    return [tensor.id for name in dict.fromkeys(names) if (tensor := state.named(name))]


def find_tensor(state: State, name: object) -> TensorId:
    found = tensors_named(state, name) if isinstance(name, str) else []
    if len(found) == 1:
        return found[0]
    if found:
        raise _ambiguous(name, "tensor", [state[id_].name for id_ in found], found)
    for id_, gone in state.gone.items():
        if gone.name == name:
            state[id_]  # which refuses, with the reason
    names = ", ".join(state.names) or "none yet"
    raise refusal(Kind.NO_SUCH_TENSOR, f"There is no tensor named {shown(name)}. The tensors are: {names}.")


def axes_named(state: State, text: str) -> list[NamedAxis]:
    """Each axis that a name in nvFuser's spelling may mean.

    Scheduling changes an axis's parallel type, so that and the extent only choose among several. The
    kind `n`, of an axis that is gathered along, is an iteration here.
    """
    if not (name := _AXIS.fullmatch(text.strip())):
        return []
    owners = tensors_named(state, name["tensor"]) if name["tensor"] else None
    found = [
        each
        for each in _by_number(state).get(int(name["number"]), ())
        if name["kind"].replace("n", "i") == each.printed.kind[0]
        and (owners is None or each.tensor in owners)
    ]
    found = _narrowed(found, lambda each: each.printed.name == name["name"])
    return _narrowed(found, lambda each: str(evaluate(each.printed.extent, {})) == name["extent"])


def find_axis(state: State, spelling: object) -> AxisId:
    text = spelling.strip() if isinstance(spelling, str) else ""
    if place := re.fullmatch(r"(.+?)\s*:\s*(-?[0-9]{1,9})", text):
        tensor = state[find_tensor(state, place[1])]
        return tensor.loop[tensor.loop_index(int(place[2]))]
    match axes_named(state, text):
        case []:
            message = (
                f'There is no axis {shown(spelling)}. Write a loop axis as "t1:0", or give the name of an '
                'IterDomain as the picture shows it, such as "iS5".'
            )
            raise refusal(Kind.NO_SUCH_AXIS, message)
        case [NamedAxis(axes=(axis,), is_in_state=True)]:
            return axis
        case [read]:
            tensor = state[read.tensor]
            sources = " and ".join(axis.name for axis in tensor.domain(read.axes))
            message = (
                f"{read.printed.name} is a loop axis that nvFuser prints for the kernel input "
                f"{tensor.name}, but an input is not computed, so that loop never runs. It is derived from "
                f"{sources}. Use that name instead, or name a loop axis of a consumer of {tensor.name}."
            )
            raise refusal(Kind.NO_SUCH_AXIS, message, tensors=[tensor.id], axes=read.axes)
        case several:
            choices = [f"{each.printed.name} of {state[each.tensor].name}" for each in several]
            raise _ambiguous(spelling, "axis", choices, [each.tensor for each in several])


@per_state
def _by_number(state: State) -> Mapping[int, list[NamedAxis]]:
    found: dict[int, dict[tuple[object, ...], NamedAxis]] = defaultdict(dict)
    for each in _named_axes(state):
        found[each.printed.shown_number].setdefault((each.axes, each.is_in_state), each)
    return {number: list(same.values()) for number, same in found.items()}


def _named_axes(state: State) -> Iterator[NamedAxis]:
    for tensor in state.order:
        yield from (NamedAxis(tensor.id, axis, (axis.id,)) for axis in tensor.axes.values())
    for printed in state.printed_reads:
        if source := state.named(printed.name):
            view = read_view(source, printed, state.next_axis)
            for axis in view.axes.values():
                if axis.number is not None:
                    yield NamedAxis(view.id, axis, _roots(view, axis.id), axis.id in view.root)


def _roots(tensor: Tensor, axis: AxisId) -> tuple[AxisId, ...]:
    used = {axis}.union(*(transform.inputs for transform in tensor.history([axis])))
    return tuple(root for root in tensor.root if root in used)


def _narrowed(items: list[T], is_wanted: Callable[[T], bool]) -> list[T]:
    return list(filter(is_wanted, items)) or items


def _ambiguous(text: object, noun: str, choices: Sequence[str], tensors: Sequence[TensorId]) -> Error:
    listed = " or ".join(f'"{choice}"' for choice in choices[:_MOST_LISTED])
    more = f", or one of {len(choices) - _MOST_LISTED} more" if choices[_MOST_LISTED:] else ""
    message = (
        f"{shown(text)} matches more than one {noun}, because nvFuser numbers each kernel separately. Write "
        f"{listed}{more}."
    )
    return refusal(Kind.AMBIGUOUS_NAME, message, tensors=tensors)
