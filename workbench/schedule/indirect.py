"""Facts about loads whose index comes from data: how far each can reach, why, and how to bound it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from workbench.analysis.ranges import Ranges, Sizes, index_sources, ranges
from workbench.ir.diagnostics import plural
from workbench.ir.extents import evaluate
from workbench.ir.ops import Load, Policy
from workbench.ir.scalars import find
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensors import Tensor
from workbench.schedule.arguments import spell
from workbench.schedule.policies import OutOfBounds, computed_axes, computed_loads

_CONSEQUENCES = {
    Policy.ERROR: "It is tested as the kernel runs, and the run fails if it is out of bounds.",
    Policy.CLAMP: "It is clamped, so the nearest element is read.",
    Policy.FILL: "Out of bounds, the load gives the fill value and reads nothing.",
    Policy.PROMISE: "It is promised to be in bounds, which only f.check() tests.",
}
_FAR = 2**31 - 1


@dataclass(frozen=True, slots=True)
class IndirectLoad:
    """`reader` reads `tensor` at `index` along `axis`, which has `size` elements.

    Whatever `sources` hold, the index is from `low` to `high`. `load` is its number for `out_of_bounds`.
    """

    reader: str
    tensor: str
    load: int
    axis: int
    index: str
    sources: tuple[str, ...]
    size: int
    low: int
    high: int
    policy: str
    is_bounded: bool  # then no policy costs anything
    message: str
    fixes: tuple[Step, ...] = field(repr=False)

    def __str__(self) -> str:
        return self.message


def indirect_loads(state: State, sizes: Sizes) -> tuple[IndirectLoad, ...]:
    return tuple(fact for reader in state.live for fact in _of_reader(ranges(state, sizes), reader))


def _of_reader(found: Ranges, reader: Tensor) -> Iterator[IndirectLoad]:
    state = found.state
    for load in computed_loads(state, reader) if reader.op and reader.op.outputs[0] == reader.id else ():
        for axis in computed_axes(state, load):
            if find(Load, load.indices[axis]):
                yield _fact(found, reader, load, axis)


def _fact(found: Ranges, reader: Tensor, load: Load, axis: int) -> IndirectLoad:
    state, index = found.state, load.indices[axis]
    tensor, number = state[load.tensor], computed_loads(state, reader, load.tensor).index(load)
    size = evaluate(tensor.shape[axis], found.sizes) or 0
    low, high = found.indices(reader).get((load, axis)) or found.within(reader).of(index)
    is_bounded = found.is_in_range(reader, load, axis, size)
    sources = [state[source] for source in index_sources(state, index)]
    origin = " and ".join(f"{source.name} ({source.dtype})" for source in sources) or "positions and scalars"
    reach = "anything" if -low >= _FAR and high >= _FAR else f"from {low} to {high}"
    message = (
        f"{reader.name} reads {tensor.name} along axis {axis}, which has {plural(size, 'element')}, "
        f"at an index computed from {origin}. "
    )
    if is_bounded:
        message += f"It is always {reach}, so it needs no test."
    else:
        message += f"It is unbounded: it can be {reach}. {_CONSEQUENCES[load.policy]}"
        if load.policy is Policy.ERROR:
            message += (
                f" To bound it, clamp it to 0..{size - 1}, guard the load with where, or choose a policy."
            )
    others = [] if is_bounded else [policy for policy in Policy if policy is not load.policy]
    fixes = tuple(OutOfBounds(reader.id, policy, tensor.id, 0, number) for policy in others)
    names = tuple(source.name for source in sources)
    return IndirectLoad(
        reader.name,
        tensor.name,
        number,
        axis,
        spell(state, index),
        names,
        size,
        low,
        high,
        load.policy.value,
        is_bounded,
        message,
        fixes,
    )
