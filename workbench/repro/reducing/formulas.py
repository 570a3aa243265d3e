"""What resizing a stage must respect: its reduce axes, and the block sizes that its formula spells out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.ir.box import Box, is_arithmetic
from workbench.ir.diagnostics import refusal
from workbench.ir.ops import Position, ReduceIndex, TensorId
from workbench.ir.scalars import Call, Const, Expr, as_int, find, rewrite
from workbench.ir.simplify import linear
from workbench.ir.state import State
from workbench.ir.tensors import Tensor

HALO = 8  # an offset up to this is a border, which keeps its width; a larger one is a share of the axis


def with_extents(formula: Expr, resize: Callable[[Expr], Expr]) -> Expr:
    return rewrite(
        formula, lambda e: replace(e, extent=resize(e.extent)) if isinstance(e, ReduceIndex) else e
    )


def block_axes(state: State, stage: Tensor) -> Iterator[tuple[TensorId, int]]:
    """The array axes that hold one block: one read at `x % 16`, or the stage's `i` in `o * 16 + i`."""
    for load in stage.op.loads if stage.op else ():
        for place, (index, size) in enumerate(zip(load.indices, state[load.tensor].shape, strict=True)):
            if isinstance(index, Call) and index.function == "mod" and index.args[1] == size:
                yield load.tensor, place
            terms = linear(index).terms if is_arithmetic(index) else {}
            for own, block in enumerate(stage.shape):
                if terms.get(Position(own)) == 1 and as_int(block) in terms.values():
                    yield stage.id, own


def require_same_reads(old: State, new: State, stage: TensorId) -> None:
    """A formula with sizes of its own is resized only if its reads are known to stay in bounds."""
    was, now = old[stage], new[stage]
    assert was.op
    indices = [index for load in was.op.loads for index in load.indices]
    has_sizes = any(abs(number.value) > HALO for number in find(Const, *indices))
    if has_sizes and not all(_reads_in_bounds(new, now)):
        raise refusal("cannot-shrink", "A formula holds sizes of its own.")


def _reads_in_bounds(state: State, stage: Tensor) -> Iterator[bool]:
    assert stage.op
    box = Box({Position(place): axis.extent for place, axis in enumerate(stage.domain(stage.root))})
    tests = find(Call, *stage.op.expressions)  # among them, those that guard the padding of a block
    for load in stage.op.loads:
        for place, (index, size) in enumerate(zip(load.indices, state[load.tensor].shape, strict=True)):
            yield (index < size) in tests or load.is_in_step(place, False) or box.is_within(index, size)
