"""The segmenter divides a fusion into kernels.

It goes from the outputs to the inputs. Each tensor joins the iteration space of its readers if it can. If it
cannot, it is substituted into them, computed per tile, computed by the first of them, or else stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.arith.expr import Call, Expr, find, walk
from workbench.arith.simplify import linear
from workbench.autoschedule import iteration_space
from workbench.autoschedule.cost import CostModel, SizeHints, cost, must_be_stored
from workbench.autoschedule.insert_transposes import Transposes, insert_transposes
from workbench.diagnostics import Error, listed
from workbench.ids import TensorId
from workbench.ir.op import Load, Mapped, Position
from workbench.ir.tensor import Tensor
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.rewrites.cache import CacheAfter
from workbench.schedule.rewrites.compute_inline import ComputeInline
from workbench.schedule.rewrites.recompute import Recompute

_MOST_ATTACHED = 4  # stages in one kernel: their halos add up
_WIDEST_HALO = 8


@dataclass
class SegmentConstraints:
    """What the planner has learnt from earlier attempts, which the segmenter must respect in the next.

    Each reason completes a sentence that starts with the tensor's name.
    """

    stored: dict[TensorId, str] = field(default_factory=dict)
    apart: dict[TensorId, str] = field(default_factory=dict)  # stored or recomputed, whichever is cheaper
    products: set[TensorId] = field(default_factory=set)  # reductions that read their operands from memory
    folded: dict[TensorId, TensorId] = field(default_factory=dict)  # by the op that lays each product out
    untiled: set[TensorId] = field(default_factory=set)  # not to be computed per tile
    transposes: Transposes = field(default_factory=dict)
    fuses_horizontally: bool = True  # whether kernels that only read the same tensor become one
    # A copy of each of these tensors, or of the terms of each of these reductions, may go to an epilogue.
    before_epilogues: set[TensorId] = field(default_factory=set)
    column_reductions: set[TensorId] = field(default_factory=set)
    repeats_broadcasts: bool = False  # whether a kernel computes a broadcast value at each point anyway


class Segmenter:
    """Takes the steps that substitute and copy tensors. It leaves `spaces`, and the `cuts` between them.

    `handovers` has each copy that an epilogue reads, with the tensor in the constraints that allowed it.

    >>> f = wb.Fusion()
    >>> rows = wb.sum(f.input("x", (64, 64)), [1], name="rows")
    >>> y = f.output(wb.max(rows, [0], name="y"))
    >>> hints = SizeHints(f._state, {})
    >>> found = Segmenter(ScheduleBuilder(f._state), hints, CostModel(f._state, hints), SegmentConstraints())
    >>> [[f._state[id_].name for id_ in space.members] for space in found.spaces]
    [['rows'], ['y']]
    >>> found.cuts[rows._id]
    "is a reduction, and its consumer's kernel reduces different axes"
    """

    def __init__(
        self, builder: ScheduleBuilder, hints: SizeHints, costs: CostModel, constraints: SegmentConstraints
    ) -> None:
        self._builder, self._hints, self._costs, self._constraints = builder, hints, costs, constraints
        self.cuts: dict[TensorId, str] = {}
        self.handovers: dict[TensorId, TensorId] = {}
        for tensor in (builder.state[id_] for id_ in sorted(constraints.folded.values())):
            reader = builder.state[tensor.consumers[0]].name
            reason = (
                f"{reader} only rearranges the matmul {tensor.name}, "
                "so the matmul is computed directly in that layout."
            )
            builder.do(ComputeInline(tensor.id), reason)
        self._stored = dict(insert_transposes(builder, constraints.transposes)) | constraints.stored
        self._partition = iteration_space.Partition(builder.state, hints)
        self._space_of = self._partition.space_of
        live = builder.state.live
        for outputs in reversed(dict.fromkeys(tensor.op.outputs for tensor in live if tensor.op)):
            self._place([builder.state[id_] for id_ in outputs])
            if (total := outputs[0]) in constraints.column_reductions:
                self._hand_over(builder.state[builder.state[total].producers[0]], (total,), total)
        if constraints.fuses_horizontally:
            for id_ in [*(tensor.id for tensor in live if tensor.is_input), *self.cuts]:
                self._fuse_horizontally(builder.state[id_])
        self.spaces = self._partition.in_running_order()

    def _readers(self, tensor: Tensor) -> list[Tensor]:
        state = self._builder.state
        return [state[id_] for id_ in state[tensor.id].consumers if id_ in self._space_of]

    def _place(self, outputs: Sequence[Tensor]) -> None:
        first = outputs[0]
        stored = next((self._stored[t.id] for t in outputs if t.id in self._stored), None)
        if first.op and first.op.ordered:
            stored = f"is not complete until the whole {first.op.name} has finished"
        for tensor in () if stored else outputs:
            if readers := self._readers_in_epilogues(tensor):
                self._hand_over(tensor, readers, tensor.id)
        outputs = [self._builder.state[tensor.id] for tensor in outputs]
        if stored or any(t.is_cut for t in outputs) or not any(map(self._readers, outputs)):
            self._store(outputs, stored or "is stored in global memory")
            return
        try:
            self._join(outputs)
        except iteration_space.CannotJoinError as refused:
            is_free = not must_be_stored(self._builder.state, first)
            is_twofold = isinstance(refused, iteration_space.BroadcastInTwoWaysError)
            if is_free and is_twofold and self._constraints.repeats_broadcasts:
                self._compute_for_each_reader(first, str(refused))
                return
            is_placed = is_free and (self._recompute(first, str(refused)) or self._attach(first))
            if not (is_placed or self._compute_in_first_reader(outputs, str(refused))):
                self._store(outputs, str(refused))

    def _readers_in_epilogues(self, tensor: Tensor) -> tuple[TensorId, ...]:
        """Its readers in the spaces that read it through a view, or that are epilogues already."""
        if tensor.id not in self._constraints.before_epilogues or tensor.is_cut:
            return ()
        readers = self._readers(tensor)
        viewing = [reader for reader in readers if not iteration_space.only_load(tensor, reader)]
        viewing += [reader for copy in self.handovers for reader in self._readers(self._builder.state[copy])]
        spaces = {self._space_of[reader.id] for reader in viewing}
        spaces = {space for space in spaces if not (space.reduced or space.attached)}
        return tuple(reader.id for reader in readers if self._space_of[reader.id] in spaces)

    def _hand_over(self, tensor: Tensor, readers: tuple[TensorId, ...], allowed_by: TensorId) -> None:
        names = listed(self._builder.state[id_].name for id_ in readers)
        reason = (
            f"This copy passes {tensor.name} to {names}, which can then use different loops "
            "in the same kernel."
        )
        copy = self._builder.make(CacheAfter(tensor.id, (), readers), reason)
        self._partition.start([self._builder.state[copy]], readers)
        self.handovers[copy] = allowed_by

    def _compute_for_each_reader(self, tensor: Tensor, reason: str) -> None:
        reason = f"{tensor.name} {reason}, so each consumer gets its own copy, which can be inlined."
        others = [reader.op.outputs for reader in self._readers(tensor) if reader.op]
        twins = [self._builder.make(Recompute(tensor.id, x), reason) for x in list(dict.fromkeys(others))[1:]]
        for id_ in (*twins, tensor.id):
            self._place([self._builder.state[id_]])

    def _store(self, outputs: Sequence[Tensor], reason: str) -> None:
        self.cuts.update((tensor.id, reason) for tensor in outputs if self._readers(tensor))
        self._partition.start(outputs, [reader.id for t in outputs for reader in self._readers(t)])

    def _join(self, outputs: Sequence[Tensor]) -> None:
        uses = [(tensor, reader) for tensor in outputs for reader in self._readers(tensor)]
        for tensor, reader in uses:
            if tensor.id in self._constraints.apart:
                raise iteration_space.CannotJoinError(self._constraints.apart[tensor.id])
            if self._is_operand(tensor, reader):
                reason = f"is an operand of the matmul {reader.name}, which loads its operands in tiles"
                raise iteration_space.CannotJoinError(reason)
        self._partition.join(outputs, uses)

    def _is_operand(self, tensor: Tensor, reader: Tensor) -> bool:
        assert reader.op
        is_product = reader.id in self._constraints.products
        return is_product and any(load.tensor == tensor.id for load in find(Load, *reader.op.values))

    def _recompute(self, tensor: Tensor, reason: str) -> bool:
        readers = self._readers(tensor)
        kernels = len({self._space_of[reader.id] for reader in readers})
        if any(self._is_better_packed(tensor, reader) for reader in readers):
            return False
        if not self._costs.favour_recomputing(tensor, readers, kernels):
            return False
        into = listed(reader.name for reader in readers)
        reason = f"{tensor.name} {reason}. Recomputing it inside {into} is cheaper than storing it."
        try:
            self._builder.do(ComputeInline(tensor.id), reason)
        except Error:
            return False
        return True

    def _is_better_packed(self, tensor: Tensor, reader: Tensor) -> bool:
        """A product reads each element of an operand many times, so it should find it ready in memory."""
        assert tensor.op
        if not self._is_operand(tensor, reader):
            return False
        is_view = all(
            iteration_space.is_plain(load, self._builder.state[load.tensor], tensor)
            for load in tensor.op.loads
        )
        is_reused = self._hints.elements(tensor) < self._hints.points(reader)
        is_both_operands = not set(tensor.producers).isdisjoint(reader.producers)
        return is_reused and bool(cost(tensor) or not is_view or is_both_operands)

    def _attach(self, tensor: Tensor) -> bool:
        """Attach a tensor to a stencil, which will compute as much of it as each tile needs."""
        readers = self._readers(tensor)
        space = self._space_of[readers[0].id]
        consumers = {space.attached.get(reader.id, reader.id) for reader in readers}
        if (
            tensor.id in self._constraints.untiled
            or len(consumers) > 1
            or len(space.attached) >= _MOST_ATTACHED
            or len(self._builder.state[tensor.id].consumers) > len(readers)
            or (found := _halo(tensor, readers, space)) is None
            or len(found[0]) < len(space.dims)
        ):
            return False
        self._partition.add(space, [tensor], found[0])
        space.attached[tensor.id], space.halo = consumers.pop(), space.halo | found[1]
        return True

    def _compute_in_first_reader(self, outputs: Sequence[Tensor], why: str) -> bool:
        """Let the first kernel that reads an op's results compute them, and store copies for later ones."""
        readers = {tensor.id: self._readers(tensor) for tensor in outputs}
        spaces = dict.fromkeys(self._space_of[reader.id] for found in readers.values() for reader in found)
        if len(spaces) < 2 or any(tensor.id in self._constraints.apart for tensor in outputs):
            return False
        later = set[iteration_space.IterationSpace]().union(*map(self._partition.after, spaces))
        home = next((s for s in spaces if s not in later and self._could_store(outputs, s)), None)
        if home is None:
            return False
        for tensor in outputs:
            reason = (
                f"The first kernel that needs {tensor.name} computes it, and later kernels read this copy."
            )
            if others := tuple(reader.id for reader in readers[tensor.id] if reader.id not in home.members):
                copy = self._builder.make(CacheAfter(tensor.id, (), others), reason)
                self._store([self._builder.state[copy]], f"is a copy of {tensor.name}, which {why}")
        try:
            self._join([self._builder.state[tensor.id] for tensor in outputs])
        except iteration_space.CannotJoinError as refused:
            self._constraints.stored[outputs[0].id] = str(refused)  # so the next attempt makes no copy
            return False
        return True

    def _could_store(self, outputs: Sequence[Tensor], space: iteration_space.IterationSpace) -> bool:
        """Whether the space has an element of each for each point, or for each result of its reductions."""
        read = [t for t in outputs if any(reader.id in space.members for reader in self._readers(t))]
        views = {self._view(tensor, space) for tensor in read}
        if len(views) > 1:
            return False
        if lacking := set(space.dims) - set(views.pop()):
            return self._partition.may_lack(outputs[0], space, lacking) and len(lacking) < len(space.dims)
        if iteration_space.is_reduction(outputs[0]):
            return not space.reduced
        return not must_be_stored(self._builder.state, outputs[0])

    def _view(self, tensor: Tensor, space: iteration_space.IterationSpace) -> tuple[iteration_space.Dim, ...]:
        """The tensor's dimensions, if the space reads it plainly and in one way; else none."""
        views = set()
        for reader in (reader for reader in self._readers(tensor) if reader.id in space.members):
            is_apart = reader.id in self._constraints.products or reader.id in space.attached
            load = None if is_apart else iteration_space.only_load(tensor, reader)
            views.add(iteration_space.real(space.view(load, tensor, reader).dims) if load else ())
        return views.pop() if len(views) == 1 else ()

    def _fuse_horizontally(self, tensor: Tensor) -> None:
        """Make one kernel of those that run over a stored tensor in the same way."""
        readers = self._readers(tensor)
        alike: dict[tuple[bool, ...], list[iteration_space.IterationSpace]] = {}
        candidates = dict.fromkeys(self._space_of[reader.id] for reader in readers)
        for space in sorted(candidates, key=lambda space: not space.reduced):
            view = self._view(tensor, space)
            if view and len(view) == len(space.dims) and not space.attached:
                reduced = tuple(dim in space.reduced for dim in view)
                if alike and not space.reduced and self._keeps_axes(space):
                    reduced = max(alike, key=lambda flags: flags[-1])  # it can run in any reduction's loops
                spaces = alike.setdefault(reduced, [])
                spaces += [space] if not spaces or self._partition.are_independent([*spaces, space]) else []
        for spaces in alike.values():
            if len(spaces) > 1 and self._partition.are_independent(spaces):
                chosen = tuple(r.id for r in readers if self._space_of[r.id] in spaces)
                step = CacheAfter(tensor.id, (), None if len(chosen) == len(tensor.consumers) else chosen)
                reason = (
                    f"The consumers of {tensor.name} share this copy, "
                    "so that they fuse into one kernel that reads it once."
                )
                copy = self._builder.make(step, reason)
                self._join([self._builder.state[copy]])
                if not tensor.is_input:
                    self._space_of[tensor.id].later_readers.append(copy)

    def _keeps_axes(self, space: iteration_space.IterationSpace) -> bool:
        """Whether the space has no permute or other view, which might cross a reduction's order in memory."""
        return all(
            tensor.root == tensor.logical for tensor in map(self._builder.state.__getitem__, space.members)
        )


def _halo(
    tensor: Tensor, readers: Sequence[Tensor], space: iteration_space.IterationSpace
) -> tuple[iteration_space.Dims, frozenset[iteration_space.Dim]] | None:
    """The tensor's dimensions, and those along which a tile of its readers needs a larger tile of it.

    The result is None unless they read just a small neighbourhood, as in `t[i - 1] + t[i + 1]`.
    """
    found: list[list[tuple[iteration_space.Dim | None, int]]] = [[] for _ in tensor.visible]
    for reader in readers:
        if not (reader.op and reader.op.is_elementwise) or reader.root != reader.logical:
            return None
        for load in iteration_space.loads_of(tensor, reader):
            for seen, index in zip(found, load.indices, strict=True):
                if (shift := _shift(index)) is None:
                    return None
                seen.append((space.members[reader.id][shift[0]], shift[1]))
    dims = tuple(seen[0][0] for seen in found)
    widths = [max(offset for _, offset in seen) - min(offset for _, offset in seen) for seen in found]
    is_regular = len(set(dims) - {None}) == len(dims) and all(len(dict(seen)) == 1 for seen in found)
    if not is_regular or max(widths, default=0) > _WIDEST_HALO:
        return None
    return dims, frozenset(dim for dim, width in zip(dims, widths, strict=True) if width and dim is not None)


def _shift(index: Expr) -> tuple[int, int] | None:
    """The axis and the constant of `position + constant`, clamped or not."""
    while isinstance(index, Call) and index.function in ("min", "max"):
        moving = [arg for arg in index.args if any(isinstance(x, Position | Mapped) for x in walk(arg))]
        if len(moving) != 1:
            return None
        [index] = moving
    form = linear(index)
    match list(form.terms.items()):
        case [(Position(axis) | Mapped(axis), 1)]:
            return axis, form.constant
    return None
