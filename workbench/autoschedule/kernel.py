"""The facts about one kernel that schedulers go by: its dimensions, and how it accesses global memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial, reduce
from itertools import takewhile
from typing import TypeVar

from workbench.analysis.dataflow import reachable
from workbench.analysis.inlining.best_effort_replay import descendants
from workbench.arith.evaluate import fold, is_extent
from workbench.arith.expr import Call, Const, Expr, Symbol, find, rewrite, walk
from workbench.arith.simplify import linear
from workbench.autoschedule import iteration_space
from workbench.autoschedule.cost import SizeHints
from workbench.autoschedule.iteration_space import Dim, Dims, IterationSpace, is_reduction, only_load, real
from workbench.ids import AxisId, TensorId
from workbench.ir.op import Load, Mapped, OutOfBoundsMode, Position
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

Axis = TypeVar("Axis", bound=int)
Layouts = dict[TensorId, tuple[AxisId, ...]]  # allocation orders that are planned, but not yet set


@dataclass(frozen=True, slots=True)
class Access:
    """A store to global memory, and how the kernel's dimensions move through it. `Read` adds to it."""

    tensor: TensorId
    itemsize: int
    order: tuple[Dim, ...]  # those that move it, from the longest stride to the shortest
    depends: frozenset[Dim]  # also through the indices that it loads
    dims: Dims | None  # of its array axes, if it is plain
    is_sole: bool = True  # the op has no other load of this tensor
    is_repeated: bool = False  # along axes of the reader for which it has not even a broadcast
    is_indirect: bool = False
    divisor: Expr | None = None  # it moves by one element in so many steps along its innermost dimension


@dataclass(frozen=True, slots=True, kw_only=True)
class Read(Access):
    """A load from global memory. `places` lists the tensor's stored axes, outermost in memory first."""

    reader: TensorId
    load: Load = field(compare=False)
    places: tuple[int, ...]
    is_scattered: bool  # neighbours in memory are picked by loaded indices
    stretched: Dims  # the dimensions that a plain read's broadcast axes are stretched along
    pass_number: int  # of the pass over the terms that it is in


class EpilogueKind(Enum):
    """How an epilogue gets its values from the kernel that it runs in."""

    RESHAPED = auto()  # through reshapes alone, so each stays in its thread's registers
    ROWS = auto()  # from anywhere in its own row, through shared memory
    COLUMNS = auto()  # as the terms of reductions over the kernel's rows
    SCALARS = auto()  # it gets none: its tensors have no axes, so any one thread can compute them


@dataclass(frozen=True, slots=True)
class Epilogue:
    """An iteration space that runs in a reduction's kernel, and reads the copies `sources` of its tensors.

    `rows` has its dimension for each of that kernel's `kept` ones, if it is of the kind `ROWS`.
    """

    kind: EpilogueKind
    kernel: Kernel
    sources: tuple[TensorId, ...]
    rows: tuple[Dim, ...] = ()


class Kernel:
    """An iteration space, with its accesses and the `order` in which its dimensions lie in memory.

    It adds to `layouts` those of the tensors that it stores for later kernels, where it is free to choose.
    Those that are read at computed indices get their layout in `inherited`, if they have one.
    """

    def __init__(
        self,
        state: State,
        space: IterationSpace,
        target: str,
        hints: SizeHints,
        layouts: Layouts,
        inherited: Layouts,
    ) -> None:
        self.target, self.epilogues = target, list[Epilogue]()
        self.state, self.hints, self.space, self._layouts = state, hints, space, layouts
        self.dims_of, self.attached, self.halo = space.members, space.attached, space.halo
        self.tensors = [tensor for tensor in state.live if tensor.id in space.members]
        firsts = [(t, t.op) for t in self.tensors if t.op and t.op.outputs[0] == t.id]
        self.reductions = [tensor for tensor, op in firsts if op.reducer]  # one for each op
        self.reads = [self._read(x, t) for t, op in firsts for x in op.loads if x.tensor not in space.members]
        stored = [t for t in self.tensors if t.id in state.output_ids or self._later_readers(t)]
        free = [tensor for tensor in stored if self._is_free(tensor)]
        fixed = [tensor for tensor in stored if tensor not in free]
        layouts.update({t.id: inherited[t.id] for t in fixed if t.id in inherited})
        self.order = self._order(list(map(self._write, fixed)))
        self.reduced = tuple(dim for dim in self.order if dim in space.reduced)
        self.kept = tuple(dim for dim in self.order if dim not in space.reduced)
        layouts.update({t.id: laid for t in free if (laid := self._laid_out(t)) != t.logical})
        self.writes = list(map(self._write, stored))

    @property
    def accesses(self) -> list[Access]:
        return [*self.reads, *self.writes]

    @property
    def all_tensors(self) -> list[Tensor]:
        """Its own, and then those of its epilogues."""
        return [*self.tensors, *(tensor for each in self.epilogues for tensor in each.kernel.tensors)]

    def epilogues_of(self, kind: EpilogueKind) -> list[Epilogue]:
        return [epilogue for epilogue in self.epilogues if epilogue.kind is kind]

    def keep_handovers(self) -> None:
        """What its epilogues take from registers is no store."""
        shared = {id_ for each in self.epilogues_of(EpilogueKind.ROWS) for id_ in each.sources}
        handed = {id_ for each in self.epilogues for id_ in each.sources}
        self.writes = [access for access in self.writes if access.tensor not in handed - shared]
        for id_ in handed:
            self._layouts.pop(id_, None)

    def _places(self, tensor: Tensor) -> tuple[int, ...]:
        """The places of its array axes that are stored, outermost in memory first."""
        axes = tensor.domain(self._layouts.get(tensor.id) or tensor.in_memory)
        return tuple(tensor.visible.index(x.id) for x in axes if not (x.is_reduction or x.is_broadcast))

    def _write(self, tensor: Tensor) -> Access:
        dims = array_dims(tensor, self.dims_of[tensor.id])
        order = real(dims[place] for place in self._places(tensor))
        return Access(tensor.id, tensor.dtype.itemsize, order, frozenset(order), dims)

    def _read(self, load: Load, reader: Tensor) -> Read:
        tensor, dims = self.state[load.tensor], self.dims_of[reader.id]

        def behind(position: Position | Mapped) -> tuple[Dim, ...]:
            made = descendants(reader, [reader.root[position.axis]])
            return real(dim for dim, axis in zip(dims, reader.logical, strict=True) if axis in made)

        places, is_plain = self._places(tensor), iteration_space.is_plain(load, tensor, reader)
        indices = [load.indices[place] for place in places]
        moving = [dim for index in indices for position in by_stride(index) for dim in behind(position)]
        everywhere = (x for x in walk(*indices) if isinstance(x, Position | Mapped))
        view = self.space.view(load, tensor, reader) if is_plain else None
        return Read(
            tensor.id,
            tensor.dtype.itemsize,
            order=tuple(reversed(dict.fromkeys(reversed(moving)))),
            depends=frozenset(dim for position in everywhere for dim in behind(position)),
            dims=view.dims if view else None,
            is_sole=len(iteration_space.loads_of(tensor, reader)) == 1,
            is_repeated=self.space.repeats(load, reader),
            is_indirect=bool(find(Load, *indices)),
            divisor=_divisor(indices[-1], reader) if indices else None,
            reader=reader.id,
            load=load,
            places=places,
            is_scattered=bool(indices and find(Load, indices[-1]) and not by_stride(indices[-1])),
            stretched=view.resolved if view else (),
            pass_number=self.space.passes.get(reader.id, 0),
        )

    def _later_readers(self, tensor: Tensor) -> list[Tensor]:
        return [self.state[id_] for id_ in tensor.consumers if id_ in self.space.later_readers]

    def _is_free(self, tensor: Tensor) -> bool:
        """Whether any layout would do. Computed indices, as in a reshape, are written for the logical one."""
        is_set = tensor.allocation is not None or tensor.id in self.state.output_ids
        return not is_set and all(only_load(tensor, reader) for reader in self._later_readers(tensor))

    def _order(self, fixed_writes: Sequence[Access]) -> tuple[Dim, ...]:
        """The dimensions as the widest access has them in memory."""
        reduces = bool(self.space.reduced)
        reads = [x for x in self.reads if x.dims is not None or (reduces and not x.is_scattered)]
        candidates = [*reads, *fixed_writes] if reduces else [*fixed_writes, *reads]
        widest = max(candidates, key=lambda access: self.size(access.order), default=None)
        spanning = max(map(real, self.dims_of.values()), key=len)
        return rearranged(dict.fromkeys((*spanning, *self.space.dims)), widest.order if widest else ())

    def _laid_out(self, tensor: Tensor) -> tuple[AxisId, ...]:
        of_dim = dict(zip(self.dims_of[tensor.id], tensor.logical, strict=True))
        moving = [of_dim[dim] for dim in self.order if dim in of_dim and of_dim[dim] in tensor.visible]
        return rearranged(tensor.logical, moving)

    def extent(self, dim: Dim) -> Expr:
        return self.state.axes[dim].extent

    def size(self, dims: Iterable[Dim]) -> int:
        """The number of points, at the hinted sizes."""
        return math.prod(self.hints.size(self.extent(dim)) for dim in dims)

    def is_known(self, dims: Iterable[Dim]) -> bool:
        """Whether the user gave their sizes, so that what divides them is no guess."""
        return self.hints.assumed.keys().isdisjoint(s.name for s in find(Symbol, *map(self.extent, dims)))

    def innermost(self, order: Sequence[Dim]) -> Dim | None:
        return next((dim for dim in reversed(order) if self.size([dim]) > 1), None)

    def spans(self, access: Access) -> bool:
        """Whether it touches an element for each point of the kernel."""
        return self.size(access.depends) == self.size(self.order)

    def is_window(self, read: Read) -> bool:
        """Whether the innermost result and the innermost term both move it, as in `x[i + k]`."""
        return read.dims is None and set(read.order[-2:]) == {*self.kept[-1:], *self.reduced[-1:]}

    def rereads(self, read: Read) -> bool:
        """Whether it has more distinct points than its tensor has elements, as overlapping windows do."""
        return self.size(read.depends) > self.size(self.state[read.tensor].visible)

    def has_terms(self, id_: TensorId) -> bool:
        """Whether one of its tensors runs along a reduced dimension."""
        return not set(self.reduced).isdisjoint(self.dims_of[id_])

    def is_read_inside(self, tensor: Tensor) -> bool:
        return not self.dims_of.keys().isdisjoint(tensor.consumers)

    @property
    def reduces_innermost(self) -> bool:
        return self.innermost(self.order) in (*self.reduced, None)

    @cached_property
    def broadcast_back(self) -> Tensor | None:
        """A tensor that runs along a reduced dimension, and needs a reduction's result."""
        later: set[TensorId] = set()
        for tensor in self.tensors:
            is_later = not later.isdisjoint(tensor.producers)
            if is_later and self.has_terms(tensor.id):
                return tensor
            if is_later or is_reduction(tensor):
                later.add(tensor.id)
        return None

    def unplaceable(self) -> list[TensorId]:
        """The tensors that lack a dimension, if one tensor is read along different ones, as in `a + a.T`.

        The ID graphs then take two dimensions for one, and cannot tell which of them is lacking.
        """
        ways: dict[TensorId, dict[TensorId, Dims]] = {}
        for access in self.reads:
            if access.dims is not None:
                ways.setdefault(access.tensor, {})[access.reader] = access.dims
        if all(len(set(found.values())) == 1 for found in ways.values()):
            return []
        whole = set(self.order), set(self.kept)
        lacking = (tensor for tensor in self.tensors if set(real(self.dims_of[tensor.id])) not in whole)
        return [tensor.id for tensor in lacking if self.is_read_inside(tensor)]

    def alignment(self, read: Read, dim: Dim) -> list[Expr]:
        """The numbers that the width must divide, for a read at computed indices to be vectors along `dim`.

        For `x[i, j + 4]` these are 4 and the length of a row. The list is empty if no width would do.
        """
        reader, dims = self.state[read.reader], self.dims_of[read.reader]
        is_simple = read.is_sole and not (read.is_indirect or read.load.policy is OutOfBoundsMode.CLAMP)
        has_one_value = reader.op and len(reader.op.expressions) == 1
        if not (is_simple and has_one_value and read.places and dim in dims):
            return []
        *outer, last = (_over_logical(read.load.indices[place], reader) for place in read.places)
        lane, found = Position(dims.index(dim)), [self.state[read.tensor].shape[read.places[-1]]]
        is_aligned = _steps_by_one(last, lane, found) and all(_stands_still(x, lane, found) for x in outer)
        return found if is_aligned else []


def array_dims(tensor: Tensor, dims: Dims) -> Dims:
    """Those of a tensor's dimensions that it does not reduce."""
    return tuple(dim for dim, axis in zip(dims, tensor.logical, strict=True) if axis in tensor.visible)


def inner_run(order: Sequence[Dim], among: Iterable[Dim]) -> tuple[Dim, ...]:
    """The innermost dimensions of `order`, as far as they are all `among` these."""
    return tuple(takewhile(set(among).__contains__, reversed(order)))[::-1]


def common_run(a: Sequence[Dim], b: Sequence[Dim]) -> tuple[Dim, ...]:
    """The innermost dimensions that two orders share."""
    return inner_run(a, (x for x, y in zip(reversed(a), reversed(b), strict=False) if x == y))


def rearranged(axes: Iterable[Axis], order: Sequence[Axis]) -> tuple[Axis, ...]:
    """Those of `axes` that are in `order` change places to follow it. The others stay where they are."""
    rest = iter(order)
    return tuple(next(rest) if axis in order else axis for axis in axes)


def _over_logical(index: Expr, reader: Tensor) -> Expr:
    """An index of one of the reader's loads, with positions along its logical axes in place of its root's."""
    at = reader.root_indices({axis: Position(place) for place, axis in enumerate(reader.logical)})
    return rewrite(index, lambda x: at[reader.root[x.axis]] if isinstance(x, Position | Mapped) else x)


def _divisor(index: Expr, reader: Tensor) -> Expr | None:
    """The `n` of an index such as `i // n % m`, where `i` runs along one of the reader's logical axes."""
    index, factors = _over_logical(index, reader), []
    while isinstance(index, Call) and index.function in ("floordiv", "mod") and is_extent(index.args[1]):
        factors += [index.args[1]] if index.function == "floordiv" else []
        index = index.args[0]
    return reduce(partial(fold, "mul"), factors) if factors and isinstance(index, Position) else None


def by_stride(index: Expr) -> list[Position | Mapped]:
    """The positions in an index, from the longest stride to the shortest, but not those in its loads."""
    terms = linear(index).terms.items()
    found = [(abs(factor), position) for atom, factor in terms for position in _outside_loads(atom)]
    return [position for _, position in sorted(found, key=lambda pair: (-pair[0], pair[1].axis))]


def _outside_loads(expr: Expr) -> list[Position | Mapped]:
    parts = reachable([expr], lambda part: () if isinstance(part, Load) else part.children)
    return [part for part in parts if isinstance(part, Position | Mapped)]


def _steps_by_one(index: Expr, lane: Position, found: list[Expr]) -> bool:
    """Whether it is the lane plus a multiple of the width, if the width divides all that is `found`."""
    form = linear(index)
    moving = [atom for atom in form.terms if lane in find(Position, atom)]
    if len(moving) != 1 or form.terms[moving[0]] != 1:
        return False
    found.append(Const(abs(form.constant)))
    found += (_known_factor(atom, k) for atom, k in form.terms.items() if atom != moving[0])
    match moving[0]:
        case Call("mod", (inner, size)) if is_extent(size):
            found.append(size)
            return _steps_by_one(inner, lane, found)
    return moving[0] == lane


def _known_factor(atom: Expr, factor: int) -> Expr:
    sizes = atom.args if isinstance(atom, Call) and atom.function == "mul" else (atom,)
    size = next(filter(is_extent, sizes), None)
    return Const(abs(factor)) if size is None else size if abs(factor) == 1 else size * abs(factor)


def _stands_still(index: Expr, lane: Position, found: list[Expr]) -> bool:
    """Whether it is the same for all lanes of a vector, if the width divides all that is `found`."""
    if lane not in find(Position, index) or not isinstance(index, Call):
        return index != lane
    if index.function == "floordiv" and is_extent(index.args[1]):
        more = [index.args[1]]
        if _steps_by_one(index.args[0], lane, more):
            found += more
            return True
    return all(_stands_still(arg, lane, found) for arg in index.args)
