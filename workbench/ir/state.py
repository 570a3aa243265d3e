"""A whole fusion and its schedule at one moment."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import chain, zip_longest
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from workbench.arith.expr import Expr, Number, Symbol
from workbench.diagnostics import Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import IterDomain
from workbench.ir.limits import Fit, refusing_deep_recursion
from workbench.ir.numbering import PrintedTensor, unnumbered
from workbench.ir.tensor import AttachPoint, Memory, Root, Storage, Tensor

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
_CHUNK = 64


@dataclass(frozen=True, slots=True)
class PersistentList(Generic[T]):
    """An immutable sequence whose versions share most of their storage.

    A history keeps every state, so a step must not copy all the tensors.
    """

    chunks: tuple[tuple[T, ...], ...] = ()

    def __len__(self) -> int:
        return (len(self.chunks) - 1) * _CHUNK + len(self.chunks[-1]) if self.chunks else 0

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.chunks)

    def __getitem__(self, index: int) -> T:
        return self.chunks[index // _CHUNK][index % _CHUNK]

    def find(self, item: T) -> int | None:
        for number, chunk in enumerate(self.chunks):
            if item in chunk:
                return number * _CHUNK + chunk.index(item)
        return None

    def changed_since(self, earlier: PersistentList[T]) -> Iterator[T]:
        """The items that were replaced or appended. Chunks that the two versions share are not looked at."""
        for chunk, old in zip_longest(self.chunks, earlier.chunks, fillvalue=()):
            if chunk is not old:
                yield from (item for at, item in enumerate(chunk) if at >= len(old) or item is not old[at])

    def put(self, index: int, item: T) -> PersistentList[T]:
        """Replace an item, or append one if `index` is the length."""
        number, offset = divmod(index, _CHUNK)
        old = self.chunks[number] if number < len(self.chunks) else ()
        new = (*old[:offset], item, *old[offset + 1 :])
        return PersistentList((*self.chunks[:number], new, *self.chunks[number + 1 :]))


@dataclass(frozen=True, slots=True)
class GoneTensor:
    """What is left of a tensor that a step removed."""

    name: str
    into: tuple[TensorId, ...]  # those that took over its work, which may be gone too
    reason: str  # completes "… is gone:"


@dataclass(frozen=True, slots=True)
class InlinedTensor(GoneTensor):
    """Its formula was substituted `into` the tensors that read it then."""

    shape: tuple[Expr, ...] = ()
    reads: tuple[Expr, ...] = ()  # how many of its elements each element of each of `into` read
    is_copy: bool = False  # it only moved elements, so evaluating it again computes nothing


@dataclass(frozen=True, slots=True)
class Group:
    """A segment that nvFuser made: one kernel computes all these outputs, even where no op joins them."""

    outputs: tuple[TensorId, ...]
    scheduler: str | None = None


@dataclass(frozen=True, slots=True)
class OutputAlias:
    """A call overwrites the array of `input` with the values of `output`."""

    output: TensorId
    input: TensorId
    is_hidden: bool = False  # the call does not return it, as with the running mean of a batch norm


@dataclass(frozen=True, eq=False)
class State:
    """The tensors of a fusion, with their schedules. A state never changes: a step makes a new one.

    A tensor's id is its place in `tensors`, and axis ids count up from 0 across all tensors.
    An id in `gone` is never used again, and nothing but `len(tensors)` counts it.
    """

    tensors: PersistentList[Tensor] = field(default_factory=PersistentList)
    name_of: PersistentList[str | None] = field(default_factory=PersistentList)
    attached: frozenset[TensorId] = frozenset()  # the stages that are `ComputedAt` some point
    inputs: tuple[TensorId | Symbol, ...] = ()  # tensors and scalars, in the order of a call
    outputs: tuple[TensorId, ...] = ()
    sizes: Mapping[str, Number] = field(default_factory=dict)  # example values of symbols
    next_axis: AxisId = field(default=AxisId(0))
    promotion: str = "classic"  # the policy of loop promotion
    gone: Mapping[TensorId, GoneTensor] = field(default_factory=dict)
    fits: tuple[Fit, ...] = ()  # the sizes and scalar inputs that a call must not let wrap
    size_conditions: tuple[Expr, ...] = ()  # what the sizes of a call must satisfy, beyond fitting together
    groups: tuple[Group, ...] = ()  # in running order
    aliases: tuple[OutputAlias, ...] = ()  # at most one for each output, and one for each input
    printed: Mapping[tuple[str, str | None], PrintedTensor] = field(default_factory=dict)  # by name, read_by
    fused: Mapping[TensorId, AttachPoint] = field(default_factory=dict)  # each runs in another stage's loops
    reduction_groups: tuple[tuple[TensorId, ...], ...] = ()  # the reductions in each run in one loop nest
    cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, tensor: TensorId) -> Tensor:
        if not 0 <= tensor < len(self.tensors):
            raise refusal(Kind.NO_SUCH_TENSOR, f"This fusion has no tensor number {tensor}.")
        if tensor in self.gone:
            gone = self.gone[tensor]
            raise refusal(Kind.TENSOR_GONE, f"{gone.name} is gone: {gone.reason}.")
        return self.tensors[tensor]

    def __contains__(self, tensor: TensorId) -> bool:
        return 0 <= tensor < len(self.tensors) and tensor not in self.gone

    def __iter__(self) -> Iterator[Tensor]:
        return (t for t in self.tensors if t.id not in self.gone) if self.gone else iter(self.tensors)

    @property
    def next_tensor(self) -> TensorId:
        """The id that the next tensor to be made will have."""
        return TensorId(len(self.tensors))

    def ids_from(self, first: int) -> list[TensorId]:
        """The ids given out from `first` on, including those of tensors that are gone."""
        return [TensorId(number) for number in range(first, len(self.tensors))]

    @property
    def names(self) -> list[str]:
        return [name for name in self.name_of if name is not None]

    def named(self, name: str) -> Tensor | None:
        found = self.name_of.find(name)
        return None if found is None else self.tensors[found]

    def free_name(self, stem: str = "t", number: int | None = None) -> str:
        """An unused name for a tensor: by default, after the next id."""
        number = len(self.tensors) if number is None else number
        while self.name_of.find(f"{stem}{number}") is not None:
            number += 1
        return f"{stem}{number}"

    def attached_to(self, consumer: TensorId) -> dict[TensorId, int]:
        """The stages that `compute_at` attached to this tensor's loops, each with its position."""
        points = ((id_, self.tensors[id_].placement) for id_ in sorted(self.attached))
        return {id_: point.position for id_, point in points if point and point.consumer == consumer}

    def levels(self, point: AttachPoint | None) -> Iterator[AttachPoint]:
        """An attach point, then the one that its consumer is attached to, and so on outwards."""
        while point:
            yield point
            point = self.tensors[point.consumer].placement

    def loop_partners(self, tensor: TensorId) -> dict[TensorId, int]:
        """The tensor, its siblings and the stages fused with it, each with how many loops it shares."""
        shared = {tensor: len(self.tensors[tensor].loop)}
        for id_ in (pending := [tensor]):
            links = [(sibling, shared[id_]) for sibling in self.tensors[id_].siblings]
            links += [(own, at.position) for own, at in self.fused.items() if at.consumer == id_]
            links += [(at.consumer, at.position) for own, at in self.fused.items() if own == id_]
            for partner, depth in links:
                if partner not in shared:
                    shared[partner] = min(depth, shared[id_])
                    pending.append(partner)
        return shared

    def reduction_group(self, tensor: TensorId) -> tuple[TensorId, ...]:
        """The reductions that `group_reductions` made one op with this one, itself included, if any."""
        return next((group for group in self.reduction_groups if tensor in group), ())

    def op_outputs(self, tensor: TensorId) -> tuple[TensorId, ...]:
        """The results of the tensor's op as nvFuser sees it, where a group of reductions is one op."""
        op = self.tensors[tensor].op
        return self.reduction_group(tensor) or (op.outputs if op else (tensor,))

    def enclosing_axes(self, point: AttachPoint | None) -> list[IterDomain]:
        """The loops around an attach point, outermost first."""
        nests = [(self.tensors[level.consumer], level.position) for level in self.levels(point)]
        return [axis for tensor, depth in reversed(nests) for axis in tensor.domain(tensor.loop[:depth])]

    def memory(self, tensor: Tensor) -> Memory:
        """Where its buffer is. By default, an attached stage that several threads use is in shared memory."""
        if tensor.is_input or tensor.id in self.output_ids or tensor.ends_kernel:
            return Memory.GLOBAL
        if tensor.placement is None or tensor.is_memory_chosen:
            return tensor.memory
        outside = [axis.parallel for axis in self.enclosing_axes(tensor.placement)]
        own = (axis for axis in tensor.domain(tensor.loop) if axis.parallel.is_thread)
        # Threads that reduce together each get the result, unless they stand for different elements too.
        if any(not axis.is_reduction or axis.parallel in outside for axis in own):
            return Memory.SHARED
        is_per_block = any(p.is_block for p in outside) and not any(p.is_thread for p in outside)
        has_threaded_reader = any(
            axis.parallel.is_thread
            for reader in (self.tensors[id_] for id_ in tensor.consumers)
            for axis in (*self.enclosing_axes(reader.placement), *reader.domain(reader.loop))
        )
        return Memory.SHARED if is_per_block and has_threaded_reader else Memory.LOCAL

    @cached_property
    def substituted(self) -> Mapping[TensorId, InlinedTensor]:
        """The tensors that are gone because their formulas went into others, in the order that they went."""
        return {id_: gone for id_, gone in self.gone.items() if isinstance(gone, InlinedTensor)}

    @property
    def input_tensors(self) -> list[Tensor]:
        """The inputs that are not scalars, in order."""
        return [self[item] for item in self.inputs if not isinstance(item, Symbol)]

    @cached_property
    def output_ids(self) -> frozenset[TensorId]:
        return frozenset(self.outputs)

    def alias_of(self, tensor: TensorId) -> OutputAlias | None:
        """The update in place of which this tensor is the output or the input."""
        return next((alias for alias in self.aliases if tensor in (alias.output, alias.input)), None)

    def with_outputs_replaced(self, heirs: Mapping[TensorId, TensorId]) -> State:
        """Each heir takes an output's place among the results, and updates what that one updated."""
        aliases = tuple(replace(x, output=heirs.get(x.output, x.output)) for x in self.aliases)
        return replace(self, outputs=tuple(heirs.get(id_, id_) for id_ in self.outputs), aliases=aliases)

    @cached_property
    def order(self) -> tuple[Tensor, ...]:
        """Every tensor, producers first."""
        return self._producers_first(tensor.id for tensor in self)

    @cached_property
    def live(self) -> tuple[Tensor, ...]:
        """The inputs, and the tensors that an output needs, with their siblings; producers first."""
        needed = {tensor.id for tensor in self._producers_first(self.outputs)}
        return tuple(t for t in self.order if t.is_input or not needed.isdisjoint((t.id, *t.siblings)))

    @cached_property
    def axes(self) -> Mapping[AxisId, IterDomain]:
        return {id_: axis for tensor in self for id_, axis in tensor.axes.items()}

    @cached_property
    def owners(self) -> Mapping[AxisId, TensorId]:
        return {axis: tensor.id for tensor in self for axis in tensor.axes}

    @cached_property
    def printed_reads(self) -> list[PrintedTensor]:
        """How kernels printed the tensors that they read, where that is not with the tensors' own loops."""
        reads = ((x, self.printed.get((x.name, None))) for x in self.printed.values() if x.read_by)
        return [
            read for read, own in reads if own is None or (own.number, own.loop) != (read.number, read.loop)
        ]

    def with_tensors(self, *changed: Tensor) -> State:
        """Replace tensors, or add ones with the next ids.

        All that is derived from them is brought up to date here, so that no step has to: the index of names,
        the set of attached stages, the next axis id, the printed numbers, and each tensor's `consumers`.
        """
        tensors, names, attached, next_axis = self.tensors, self.name_of, self.attached, self.next_axis
        rewired: list[tuple[Tensor, tuple[TensorId, ...]]] = []
        for tensor in changed:
            old = tensors[tensor.id] if tensor.id < len(tensors) else None
            tensor = self._numbered(tensor, old) if self.printed else tensor
            consumers = old.consumers if old else ()
            if old is None or old.op is not tensor.op:
                rewired.append((tensor, old.producers if old else ()))
            if old is None or old.name != tensor.name:
                names = names.put(tensor.id, tensor.name)
            if bool(tensor.placement) != (tensor.id in attached):
                attached ^= {tensor.id}
            kept = tensor if tensor.consumers == consumers else replace(tensor, consumers=consumers)
            tensors = tensors.put(tensor.id, kept)
            next_axis = AxisId(max(next_axis, max(tensor.axes, default=-1) + 1))
        for tensor, before in rewired:
            for id_ in sorted(set(before) ^ set(tensor.producers)):
                others = tuple(consumer for consumer in tensors[id_].consumers if consumer != tensor.id)
                consumers = others if id_ in before else (*others, tensor.id)
                tensors = tensors.put(id_, replace(tensors[id_], consumers=consumers))
        return replace(self, tensors=tensors, name_of=names, attached=attached, next_axis=next_axis)

    def _numbered(self, tensor: Tensor, old: Tensor | None) -> Tensor:
        """A new tensor may take over the axes of another, but not the numbers that were printed for that."""
        if old and old.domains is tensor.domains and old.name == tensor.name:
            return tensor
        tensor = tensor if old else unnumbered(tensor)
        printed = self.printed.get((tensor.name, None))
        return printed.numbered(tensor) if printed else tensor

    def without(self, tensor: TensorId, gone: GoneTensor) -> State:
        """Remove a tensor that nothing reads any more."""
        after = self.with_tensors(replace(self[tensor], op=None, location=Root(), storage=Storage()))
        fused = {id_: at for id_, at in self.fused.items() if tensor not in (id_, at.consumer)}
        names = after.name_of.put(tensor, None)
        groups = (tuple(id_ for id_ in group if id_ != tensor) for group in self.reduction_groups)
        after = replace(after, fused=fused, reduction_groups=tuple(filter(None, groups)))
        return replace(after, name_of=names, gone={**self.gone, tensor: gone})

    def _producers_first(self, starts: Iterable[TensorId]) -> tuple[Tensor, ...]:
        done: dict[TensorId, Tensor] = {}
        pending = list(starts)[::-1]
        while pending:
            tensor = self.tensors[pending[-1]]
            if missing := [producer for producer in tensor.producers if producer not in done]:
                pending.extend(reversed(missing))
            else:
                done.setdefault(pending.pop(), tensor)
        return tuple(done.values())


def per_state(analysis: Callable[Concatenate[State, P], R]) -> Callable[Concatenate[State, P], R]:
    """Cache an analysis on the state that it is given. Its other arguments must be hashable."""

    @wraps(analysis)
    def cached(state: State, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = (analysis, args, tuple(kwargs.items()))
        if key not in state.cache:
            with refusing_deep_recursion():
                state.cache[key] = analysis(state, *args, **kwargs)
        result: R = state.cache[key]
        return result

    return cached
