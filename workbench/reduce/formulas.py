"""What resizing a stage must respect: its reduce axes, and the block sizes that its formula spells out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from workbench.arith.expr import COMPARISONS, Call, Const, Expr, as_int, find, rewrite
from workbench.arith.simplify import linear
from workbench.diagnostics import Kind, refusal
from workbench.ir.box import Box, is_arithmetic
from workbench.ir.op import Mapped, Position, ReduceIndex, TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

HALO = 8  # an offset up to this is a border, which keeps its width; a larger one is a share of the axis


def with_extents(formula: Expr, resize: Callable[[Expr], Expr]) -> Expr:
    return rewrite(
        formula, lambda e: replace(e, extent=resize(e.extent)) if isinstance(e, ReduceIndex) else e
    )


def with_edges(formula: Expr, change: Mapping[int, int]) -> Expr:
    """A test of an index against the far edge of an axis, as padding has, follows that edge."""

    def moved(side: Expr) -> Expr:
        number = as_int(side) or 0
        was = min(change, key=lambda size: abs(size - number), default=0)
        return Const(number + change[was] - was) if number > HALO >= abs(was - number) else side

    def rule(part: Expr) -> Expr:
        is_test = (
            isinstance(part, Call) and part.function in COMPARISONS and all(map(is_arithmetic, part.args))
        )
        return part.with_children(tuple(map(moved, part.children))) if is_test else part

    return rewrite(formula, rule)


@dataclass(frozen=True, slots=True)
class Blocks:
    """An axis of a blocked layout: it holds one block, or counts those that cover `whole` elements."""

    size: int
    whole: int | None = None

    def length(self, change: Mapping[int, int]) -> int:
        return self.size if self.whole is None else -(-change.get(self.whole, self.whole) // self.size)


def blocked_axes(state: State, stage: Tensor) -> Iterator[tuple[tuple[TensorId, int], Blocks]]:
    """The array axes that are read at `i // 16` or `i % 16`, and the stage's own in `outer * 16 + inner`."""
    extents = {Position(k): as_int(axis.extent) for k, axis in enumerate(stage.domain(stage.root))}
    for load in stage.op.loads if stage.op else ():
        for place, (index, size) in enumerate(zip(load.indices, state[load.tensor].shape, strict=True)):
            found: list[tuple[TensorId, int, Blocks]] = []
            if isinstance(index, Call) and (block := as_int(index.args[-1]) or 0) > 1:
                if index.function == "mod":
                    found.append((load.tensor, place, Blocks(block)))
                elif index.function == "floordiv" and isinstance(index.args[0], Position):
                    found.append((load.tensor, place, Blocks(block, extents[index.args[0]])))
            terms = linear(index).terms if is_arithmetic(index) else {}
            digits = sorted((k, atom.axis) for atom, k in terms.items() if isinstance(atom, Position))
            if len(digits) == 2 and digits[0][0] == 1 and digits[1][0] > 1:
                (_, inner), (block, outer) = digits
                found += [(stage.id, inner, Blocks(block)), (stage.id, outer, Blocks(block, as_int(size)))]
            for tensor, axis, blocks in found:
                if state[tensor].shape[axis : axis + 1] == (Const(blocks.length({})),):
                    yield (tensor, axis), blocks


@dataclass(frozen=True, slots=True)
class Window:
    """A stage's `axis` sweeps an axis of `source` in steps of `stride`, and stops `spare` short of a step."""

    axis: int
    source: TensorId
    source_axis: int
    stride: int
    spare: int
    widths: tuple[int, ...]  # of the reduce axes that run over the window

    def length(self, was: int, growth: int) -> int:
        return was + (growth + self.spare) // self.stride


def windows(state: State, stage: Tensor) -> Iterator[Window]:
    """The axes whose size follows from a producer's, as in padding, pooling and convolution."""
    extents = {Position(k): as_int(axis.extent) or 0 for k, axis in enumerate(stage.domain(stage.root))}
    for load in stage.op.loads if stage.op else ():
        for place, (index, size) in enumerate(zip(load.indices, state[load.tensor].shape, strict=True)):
            if not is_arithmetic(index) or not (length := as_int(size)):
                continue
            form = linear(index)
            terms = {p: k for p, k in form.terms.items() if isinstance(p, Position) and k > 0 and extents[p]}
            own = [position for position in terms if position.axis < len(stage.visible)]
            if len(own) != 1 or len(terms) != len(form.terms):
                continue
            slack = length - 1 - form.constant - sum(k * (extents[p] - 1) for p, k in terms.items())
            widths, stride = tuple(extents[p] for p in terms if p not in own), terms[own[0]]
            if -HALO <= slack < HALO + stride and max(widths, default=0) <= 2 * HALO:
                yield Window(own[0].axis, load.tensor, place, stride, slack % stride, widths)


def require_same_reads(old: State, new: State, stage: TensorId) -> None:
    """A formula with sizes of its own is resized only if each read still ends as near the edge as it did."""
    was = old[stage].op
    assert was
    indices = [index for load in was.loads for index in load.indices]
    before, after = (list(_reaches(state, state[stage])) for state in (old, new))
    has_sizes = any(abs(number.value) > HALO for number in find(Const, *indices))
    if after.count("beyond") > before.count("beyond") or (
        has_sizes and (before != after or "beyond" in after)
    ):
        raise refusal(Kind.CANNOT_SHRINK, "A formula holds sizes of its own.")


def _reaches(state: State, stage: Tensor) -> Iterator[str]:
    assert stage.op
    box = Box({Position(place): axis.extent for place, axis in enumerate(stage.domain(stage.root))})
    tests = find(Call, *stage.op.expressions)  # among them, those that guard the padding of a block
    for load in stage.op.loads:
        for index, size in zip(load.indices, state[load.tensor].shape, strict=True):
            position = Position(index.axis) if isinstance(index, Mapped) else index
            if box.is_within(position, size):
                yield "short of the edge" if box.is_within(position, size - 1) else "to the edge"
            else:
                yield "into padding" if (index < size) in tests else "beyond"
