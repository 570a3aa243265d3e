"""The conditions for a vector access, under the declared contiguity and under the real strides.

Each is proved or refuted on the derivation's address, with the vector's axis split by each width in turn.

>>> f = wb.Fusion()
>>> y = f.output(wb.set(f.input("x", (3, 8), strides=(10, 1)))).split(1, 4).parallelize(2, "Vectorize")
>>> [load, store] = vector_accesses(f._state, f._binding(()), y._ir, {})
>>> load.real.obstacle(Condition.ALIGNED, 4), load.real.widest(Condition.ALIGNED)
('the vector at x[1, 0] starts at offset 10, which is not a multiple of 4', 2)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial

from workbench.arith.expr import ZERO, Expr, Var, all_of, call, find, substitute
from workbench.arith.prover import Point, counterexample, is_static, value_at, witness
from workbench.arith.simplify import simplify
from workbench.diagnostics import Diagnostic, Kind
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Split
from workbench.lower.binding import Binding, dense_strides, offset
from workbench.lower.derivation.access import access
from workbench.lower.derivation.setting import Setting, setting_of
from workbench.lower.derivation.walk import Walk
from workbench.lower.kernel_ir import WIDEST_ACCESS
from workbench.lower.plan.stage import Stage
from workbench.schedule.primitives.loops import Parallelize


class Condition(StrEnum):
    INNERMOST = "innermost"  # the lanes step along the axis that is innermost in memory
    CONTIGUOUS = "contiguous"  # the lanes of every vector are adjacent
    DIVISIBLE = "divisible"  # every vector is wholly inside the predicates, or wholly outside
    ALIGNED = "aligned"  # every vector starts at a multiple of its width


@dataclass(frozen=True, slots=True)
class Lanes:
    """An access in vectors of one width. It is `scattered` if data picks an element for each lane."""

    lane: Var
    element: tuple[Expr, ...]
    address: Expr
    premise: Expr
    is_scattered: bool


@dataclass(frozen=True, slots=True)
class Placement:
    """An access under one set of strides. A buffer on chip has none, since its address is already known."""

    tensor: Tensor
    lanes: Callable[[int], Lanes]
    widths: tuple[int, ...]  # those that can be tried, widest first
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    start: int = 0  # how many elements the array begins past an aligned address

    def widest(self, *conditions: Condition) -> int:
        allowed = (w for w in self.widths if not any(self.obstacle(each, w) for each in conditions))
        return next(allowed, 1)

    def obstacle(self, condition: Condition, width: int) -> str | None:
        """Why vectors of this width break the condition, with a witness, if they do."""
        if width == 1:
            return None
        lanes = self.lanes(width)
        lane, premise = lanes.lane, lanes.premise
        address = lanes.address if self.strides is None else offset(lanes.element, self.strides)
        first, first_passes = (simplify(substitute(x, {lane: ZERO})) for x in (address, premise))

        def element(point: Point) -> str:
            return f"{self.tensor.name}[{', '.join(str(value_at(x, point)) for x in lanes.element)}]"

        if lanes.is_scattered and condition is not Condition.DIVISIBLE:
            return "the index of each lane comes from data"
        match condition:
            case Condition.INNERMOST:
                if self.strides is not None:
                    order = ArrayLayout(self.shape, self.strides).order
                    address = offset(lanes.element, dense_strides(self.shape, order))
                if value_at(address, {lane: 1}) - value_at(address, {}) != 1:
                    return f"the lanes go from {element({})} to {element({lane: 1})}, not along that axis"
            case Condition.CONTIGUOUS if point := _failure(premise, call("eq", address, first + lane)):
                gap = value_at(address - first, point)
                return (
                    f"{element(point)} is lane {point.get(lane, 0)}, but is {gap} elements from the start "
                    "of its vector"
                )
            case Condition.DIVISIBLE if point := (
                _failure(first_passes, premise) or _failure(premise, first_passes)
            ):
                return f"the vector at {element(point | {lane: 0})} is partly out of range"
            case Condition.ALIGNED if point := _failure(
                first_passes, call("eq", (first + self.start) % width, 0)
            ):
                start = value_at(first, point) + self.start
                return (
                    f"the vector at {element(point | {lane: 0})} starts at offset {start}, which is not a "
                    f"multiple of {width}"
                )
        return None


def _failure(premise: Expr, goal: Expr) -> Point | None:
    """A point where the goal fails. It is never empty, so that it counts as true."""
    return None if counterexample(premise, [goal]) is None else witness(premise, [goal]) or {Var("", 1): 0}


@dataclass(frozen=True, slots=True)
class VectorAccess:
    """One access outside registers, by a stage whose Vectorize loop has `width` iterations."""

    tensor: Tensor
    is_write: bool
    width: int
    declared: Placement
    real: Placement


def vector_accesses(
    state: State, binding: Binding, owner: Tensor, starts: Mapping[TensorId, int]
) -> list[VectorAccess]:
    """The loads and the store of a tensor's stage, if it has a Vectorize loop. `starts` are the inputs'."""
    setting = setting_of(state, binding, owner, is_symbolic=False)
    stage, found = setting.nest.stage_of[owner.id], list[VectorAccess]()
    places = [at for at, loop in enumerate(stage.loops) if loop.parallel is ParallelType.VECTORIZE]
    reads = [(state[id_], k) for id_ in owner.producers for k in range(len(owner.loads_of(id_)))]
    for tensor, read in [*reads, (owner, None)] if places else ():
        if (memory := state.memory(tensor)) is Memory.LOCAL:
            continue
        width = stage.loops[places[-1]].var.extent
        has_strides = memory is Memory.GLOBAL and not binding.packing(tensor)
        lanes = cache(partial(_lanes, setting, stage, places[-1], tensor, read))
        is_copied = read is None or stage.op.values == (owner.loads_of(tensor.id)[read],)
        if not (
            is_copied or lanes(width).is_scattered or lanes(width).lane in find(Var, *lanes(width).element)
        ):
            continue  # all lanes share one element, such as the number of a row to gather
        widths = tuple(w for w in (16, 8, 4, 2) if w * tensor.dtype.itemsize <= WIDEST_ACCESS)
        shape, strides = binding.stored_shape(tensor), binding.strides(tensor) if has_strides else None
        real = Placement(tensor, lanes, widths, shape, strides, starts.get(tensor.id, 0) * has_strides)
        declared = replace(real, strides=_declared_strides(tensor, shape) if has_strides else None, start=0)
        found.append(VectorAccess(tensor, read is None, width, declared, real))
    return found


def _declared_strides(tensor: Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    """An axis that is not declared contiguous may leave any gap, so it gets one, which keeps it aligned."""
    strides, span = [0] * len(shape), 1
    for axis in reversed([axis for axis in tensor.in_memory if axis in tensor.visible]):
        if shape[place := tensor.visible.index(axis)] > 1:
            has_gap = tensor.is_input and tensor.logical.index(axis) in tensor.noncontiguous
            strides[place] = (span // WIDEST_ACCESS + 1) * WIDEST_ACCESS if has_gap else span
            span = strides[place] * shape[place]
    return tuple(strides)


def _lanes(setting: Setting, stage: Stage, place: int, tensor: Tensor, read: int | None, width: int) -> Lanes:
    """Split the vector's axis again, by `width`. On chip cells follow the loops, so the loop is split."""
    node, var = stage.index_map.loops[place], stage.loops[place].var
    made_by = (s for s in stage.index_map.steps if isinstance(s.transform, Split) and s.outputs[1] is node)
    split = (
        next(made_by, None) if width != var.extent and setting.state.memory(tensor) is Memory.GLOBAL else None
    )
    size, lane = stage.extents[split.inputs[0].axis] if split else var.extent, Var("lane", width)
    index = Var("vector", -(-size // width)) * width + lane
    path = Walk(setting, stage, {split.inputs[0]: index} if split else None)
    found = access(path, tensor, None if read is None else stage.tensor, read or 0)
    tests = all_of(filter(is_static, (each.condition for each in found.predicates)))
    *element, address, premise = (
        substitute(each, {} if split else {var: index}) for each in (*found.element, found.address, tests)
    )
    from_data = [each for each in element if not is_static(each)]
    shape = setting.binding.stored_shape(tensor)
    element = [x if is_static(x) else Var(f"data{k}", max(shape[k], 1)) for k, x in enumerate(element)]
    is_on_chip = setting.state.memory(tensor) is not Memory.GLOBAL
    is_scattered = lane in find(Var, *from_data) or (is_on_chip and bool(from_data))
    return Lanes(lane, tuple(element), address, all_of([premise, index < size]), is_scattered)


def misaligned_loads(state: State, binding: Binding, starts: Mapping[TensorId, int]) -> Iterator[Diagnostic]:
    """The vector loads that an input's declaration allows, and that only its real strides or start break.

    nvFuser reads such an array in place, so its kernel would fault. An array that contradicts its
    declaration is not one of these, since nvFuser refuses it.
    """
    for id_ in dict.fromkeys([*dict(binding.input_strides), *(id_ for id_ in starts if starts[id_])]):
        tensor, strides = state[id_], binding.strides(state[id_])
        if binding.packing(tensor) or tensor.contradiction(ArrayLayout(binding.shape(tensor), strides)):
            continue
        for reader in filter(_is_copy, (state[x] for x in tensor.consumers if state[x] in state.live)):
            for load in (x for x in vector_accesses(state, binding, reader, starts) if x.tensor is tensor):
                dense = replace(
                    load.real, strides=replace(binding, input_strides=()).strides(tensor), start=0
                )
                if not (reason := load.real.obstacle(Condition.ALIGNED, load.width)):
                    continue
                if not (
                    load.real.obstacle(Condition.CONTIGUOUS, load.width)
                    or dense.obstacle(Condition.ALIGNED, load.width)
                ):
                    yield _misaligned(load, reader, reason)


def _is_copy(tensor: Tensor) -> bool:
    """TVM's and Halide's stages are left out, since those vectorize only what they can."""
    op = tensor.op
    is_stage = tensor.is_stage or tensor.placement or (op and op.kind is OpKind.COMPUTE)
    return op is not None and not is_stage and op.is_elementwise and op.values == op.loads


def _misaligned(load: VectorAccess, reader: Tensor, reason: str) -> Diagnostic:
    name, real = load.tensor.name, load.real
    axes = [axis.id for axis in reader.domain(reader.loop) if axis.parallel is ParallelType.VECTORIZE]
    start = f" and start at offset {real.start}" if real.start else ""
    message = (
        f"{reader.name} loads {name} in misaligned vectors of {load.width}: with its strides "
        f"{list(real.strides or ())}{start}, {reason}. The largest vector width that {name} allows is "
        f"{real.widest(*Condition)}. Use that width, or pass an aligned array. (f.run reads an aligned copy "
        "instead.)"
    )
    fixes = tuple(Parallelize(reader.id, reader.loop.index(axis), ParallelType.UNROLL) for axis in axes)
    return Diagnostic(Kind.MISALIGNED, message, (reader.id, load.tensor.id), tuple(axes), fixes=fixes)
