"""The tensors and axes of a state that an error's message names."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.ids import AxisId, TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Tensor

_AXIS = re.compile(r"(?<![\w.])([ibrn?])((?:thread|block|device)Idx\.[xyz]|[A-Za-z]{1,9}?)(\d{1,9})\{")
# `T3_l_float[iS4{i0}]`, whose extents may hold brackets of their own; or `T3`, `TV3` and `tensor t3`.
_TENSOR = re.compile(
    r"\b(?:TV?|tensor t)(\d{1,9})(?:_[glst]\w*+\[((?:[^\[\]{}]|\{[^{}]*+\})*+)\]|_[glst]|\b)"
)
# A set of the ID graph. An indexing error lists those that it could not reach, and then "(from:" the others.
_GROUP = re.compile(r"idg\{((?:\d{1,9}+ ?)++)\}")
# Some messages go on to print everything, which singles out nothing.
_WHOLE_FUSION = re.compile(r"Compute at map \{|IdGraphs? ?\{|%kernel|^Inputs:", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Mentions:
    """`agreeing` counts the tensors that the message prints with the loops that they have in the state."""

    tensors: tuple[TensorId, ...] = ()
    axes: tuple[AxisId, ...] = ()
    agreeing: int = 0
    differing: int = 0


def mentions(message: str, find: Callable[[int], Tensor | None], kernel: Sequence[Tensor] = ()) -> Mentions:
    """`find` gives the tensor that nvFuser would call T3, for 3.

    That is a guess, and is kept only if the loops agree, unless the message is known to be about `kernel`.
    The axes are those that the message names by themselves, or else the loops of the tensors that it prints.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 4)), name="y")).parallelize(0, "TIDx")
    >>> mentions("T1_g_float[ithreadIdx.x7{8}, iS8{4}] at iS8{4}", lambda n: f._state[n])
    Mentions(tensors=(1,), axes=(3,), agreeing=1, differing=0)
    """
    has_numbers, message = bool(kernel), _WHOLE_FUSION.split(message, maxsplit=1)[0]
    named: dict[TensorId, Tensor] = {}
    loops: dict[int, AxisId] = {}
    agreeing, differing = set[int](), set[int]()
    for found in _TENSOR.finditer(message):
        tensor, printed = find(int(found[1])), _AXIS.findall(found[2] or "")
        agrees = tensor is not None and found[2] is not None and _agrees(tensor, printed, has_numbers)
        if found[2] is not None:
            (agreeing if agrees else differing).add(int(found[1]))
        if tensor and (agrees or has_numbers):
            named[tensor.id] = tensor
        if tensor and agrees:
            loops.update(zip((int(number) for *_, number in printed), tensor.loop, strict=True))
    own = (axis for tensor in (*kernel, *named.values()) for axis in tensor.axes.values() if has_numbers)
    known = {axis.number: axis.id for axis in own} | loops
    numbers = [number for *_, number in _AXIS.findall(_TENSOR.sub("", message))]
    numbers += " ".join(_GROUP.findall(message.partition("(from:")[0])).split() if has_numbers else []
    alone = [known[number] for number in map(int, numbers) if number in known]
    axes = tuple(dict.fromkeys(alone or loops.values()))
    owners = (tensor.id for tensor in kernel if not tensor.axes.keys().isdisjoint(axes))
    return Mentions(tuple(named or owners), axes, len(agreeing), len(differing))


def _agrees(tensor: Tensor, printed: list[tuple[str, str, str]], has_numbers: bool) -> bool:
    """Lowering spreads parallel types over shared loops, so a serial loop may be printed with one."""
    own = tensor.domain(tensor.loop)
    if len(own) != len(printed):
        return False
    pairs = list(zip(own, printed, strict=True))
    if any(
        x.parallel is not ParallelType.SERIAL and x.parallel.printed != type_ for x, (_, type_, _) in pairs
    ):
        return False
    if has_numbers:
        return all(axis.number in (None, int(number)) for axis, (*_, number) in pairs)
    if any(axis.kind[0] != kind for axis, (kind, *_) in pairs):
        return False
    is_parallel = any(axis.parallel is not ParallelType.SERIAL for axis in own)
    return is_parallel or (bool(own) and all(axis.shown_number == int(n) for axis, (*_, n) in pairs))
