"""The facts about one kernel that schedulers go by."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from workbench.arith.expr import Expr, Symbol, find
from workbench.autoschedule.accesses import Access, read, store
from workbench.autoschedule.layouts import Layouts
from workbench.autoschedule.segmenter.iteration_space import Dim, Dims, Space, only_load, real
from workbench.autoschedule.size_hints import Hints
from workbench.ir.domain import AxisId
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor


class Kernel:
    """Adds to `layouts` those of the tensors that it stores for later kernels, where it is free to choose.

    Those that are read at computed indices get their layout in `inherited`, if they have one.
    """

    def __init__(
        self, state: State, space: Space, hints: Hints, layouts: Layouts, inherited: Layouts
    ) -> None:
        self.state, self.dims_of, self._hints = state, space.members, hints
        self.tensors = [tensor for tensor in state.live if tensor.id in space.members]
        self._dims, self._reduced = space.dims, space.reduced
        self.guests, self.halo, self.layouts = space.guests, space.halo, layouts
        self.reads = [
            read(load, state[load.tensor], layouts.get(load.tensor), tensor, space)
            for tensor in self.tensors
            if tensor.op and tensor.op.outputs[0] == tensor.id
            for load in tensor.op.loads
            if load.tensor not in space.members
        ]
        stored = [t for t in self.tensors if t.id in state.output_ids or self._later_readers(t, space)]
        free = [tensor for tensor in stored if self._is_free(tensor, space)]
        fixed = [tensor for tensor in stored if tensor not in free]
        layouts.update({t.id: inherited[t.id] for t in fixed if t.id in inherited})
        self.order = self._order([store(t, self.dims_of[t.id], layouts.get(t.id)) for t in fixed])
        layouts.update({t.id: laid for t in free if (laid := self._laid_out(t)) != t.logical})
        self.writes = [store(t, self.dims_of[t.id], layouts.get(t.id)) for t in stored]

    def _later_readers(self, tensor: Tensor, space: Space) -> list[Tensor]:
        return [self.state[id_] for id_ in tensor.consumers if id_ in space.later_readers]

    def _is_free(self, tensor: Tensor, space: Space) -> bool:
        """Computed indices, as in a reshape, are written for the order of the axes."""
        is_set = tensor.allocation is not None or tensor.id in self.state.output_ids
        return not is_set and all(only_load(tensor, reader) for reader in self._later_readers(tensor, space))

    def _order(self, fixed_writes: Sequence[Access]) -> tuple[Dim, ...]:
        """The dimensions as the widest access has them in memory."""
        reads = [x for x in self.reads if x.dims is not None or (self._reduced and not x.is_scattered)]
        candidates = [*reads, *fixed_writes] if self._reduced else [*fixed_writes, *reads]
        widest = max(candidates, key=lambda access: self.size(access.order), default=None)
        known = widest.order if widest else ()
        spanning = max(self.dims_of.values(), key=lambda dims: len(real(dims)))
        rest = iter(known)
        return tuple(
            next(rest) if dim in known else dim for dim in dict.fromkeys((*real(spanning), *self._dims))
        )

    def _laid_out(self, tensor: Tensor) -> tuple[AxisId, ...]:
        of_dim = dict(zip(self.dims_of[tensor.id], tensor.logical, strict=True))
        moving = [of_dim[dim] for dim in self.order if dim in of_dim and of_dim[dim] in tensor.visible]
        rest = iter(moving)
        return tuple(next(rest) if axis in moving else axis for axis in tensor.logical)

    def extent(self, dim: Dim) -> Expr:
        return self.state.axes[dim].extent

    def size(self, dims: Iterable[Dim]) -> int:
        """The number of points, at the hinted sizes."""
        return math.prod(self._hints.size(self.extent(dim)) for dim in dims)

    def value(self, extent: Expr) -> int:
        return self._hints.value(extent)

    def is_known(self, dims: Iterable[Dim]) -> bool:
        """Whether the user gave their sizes, so that what divides them is no guess."""
        return self._hints.assumed.keys().isdisjoint(s.name for s in find(Symbol, *map(self.extent, dims)))

    def innermost(self, order: Sequence[Dim]) -> Dim | None:
        return next((dim for dim in reversed(order) if self.size([dim]) > 1), None)

    def spans(self, access: Access) -> bool:
        """Whether it touches an element for each point of the kernel."""
        return self.size(access.depends) == self.size(self.order)

    @property
    def accesses(self) -> list[Access]:
        return [*self.reads, *self.writes]

    @cached_property
    def reduced(self) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.order if dim in self._reduced)

    @cached_property
    def kept(self) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.order if dim not in self._reduced)

    @cached_property
    def reductions(self) -> list[Tensor]:
        """One tensor for each op."""
        return [t for t in self.tensors if t.op and t.op.reducer and t.op.outputs[0] == t.id]

    @property
    def reduces_innermost(self) -> bool:
        return self.innermost(self.order) in (*self.reduced, None)

    @cached_property
    def broadcast_back(self) -> Tensor | None:
        """A tensor that runs along a reduced dimension, and needs a reduction's result."""
        later: set[TensorId] = set()
        for tensor in self.tensors:
            is_later = not later.isdisjoint(tensor.producers)
            if is_later and not set(self.reduced).isdisjoint(self.dims_of[tensor.id]):
                return tensor
            if is_later or (tensor.op and tensor.op.reducer):
                later.add(tensor.id)
        return None

    def unplaceable(self) -> list[TensorId]:
        """The tensors that lack a dimension, if one tensor is read along different ones, as in `a + a.T`.

        The ID graphs then take two dimensions for one, and cannot tell which of them is lacking.
        """
        ways: dict[TensorId, dict[TensorId, Dims]] = {}
        for access in self.reads:
            if access.reader is not None and access.dims is not None:
                ways.setdefault(access.tensor, {})[access.reader] = access.dims
        if all(len(set(found.values())) == 1 for found in ways.values()):
            return []
        whole = set(self.order), set(self.kept)
        lacking = (tensor for tensor in self.tensors if set(real(self.dims_of[tensor.id])) not in whole)
        return [tensor.id for tensor in lacking if not self.dims_of.keys().isdisjoint(tensor.consumers)]

    def run(self, order: Sequence[Dim], among: Iterable[Dim]) -> tuple[Dim, ...]:
        """The innermost dimensions of `order`, as far as they are all `among` these."""
        allowed, start = set(among), len(order)
        while start and order[start - 1] in allowed:
            start -= 1
        return tuple(order[start:])


def common_run(a: Sequence[Dim], b: Sequence[Dim]) -> tuple[Dim, ...]:
    """The innermost dimensions that two orders share."""
    count = 0
    while count < min(len(a), len(b)) and a[-1 - count] == b[-1 - count]:
        count += 1
    return tuple(a[len(a) - count :])
