"""Evaluates each op in NumPy, a slab of its domain at a time: at every element, or at a sample of them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import assert_never, cast

import numpy as np

from workbench.arith.expr import Call, Const, Expr, Symbol, walk
from workbench.arith.printer import repeated_parts
from workbench.backends.reference.arithmetic import Arithmetic, Estimate, working
from workbench.backends.reference.ordered import Updater, sort
from workbench.backends.runtime.arrays import Array, corner, on_host
from workbench.backends.runtime.call import Call as Arguments
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Kind, plural, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.limits import refusing_deep_recursion
from workbench.ir.op import (
    BoundsCheck,
    Current,
    Load,
    Mapped,
    Op,
    OutOfBoundsMode,
    Position,
    Reduced,
    Reducer,
    Scan,
    Sort,
)
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle

Indices = range | Array  # sorted, along one axis
Sample = Mapping[TensorId, Sequence[Indices]]  # those that are wanted along each axis of each tensor

SLAB = 1 << 18  # points
_LARGEST_FACTOR = 1 << 22  # of a sum of products, in elements, that is held at once
_ESTIMATE_BYTES = 16  # a value and its error, in float64
_EVERYWHERE = np.asarray(True)
NOWHERE = np.asarray(False)  # no point is active, so none is held to the bounds


def evaluate(arguments: Arguments, with_bounds: bool, sample: Sample | None = None) -> list[Estimate]:
    """Each output, with one element along each expanded axis. A `sample` must have all that it reads.

    >>> f = wb.Fusion()
    >>> _ = f.output(wb.sum(f.input("x", (3,))))
    >>> [total] = evaluate(f._call([[1, 2, 4]]), with_bounds=True)
    >>> float(total.value), bool(0 < total.error < 1e-5)
    (7.0, True)
    """
    state, evaluation = arguments.state, Evaluation(arguments, Arithmetic(with_bounds), sample)
    evaluation.run([x for x in state.live if sample is None or x.id in sample], state.output_ids)
    return [evaluation.done[id_] for id_ in state.outputs]


@dataclass(frozen=True)
class Evaluation:
    """`done` has the tensors that are still to be read. With a `sample`, it has only those elements."""

    arguments: Arguments
    arithmetic: Arithmetic
    sample: Sample | None = None
    done: dict[TensorId, Estimate] = field(default_factory=dict)

    @refusing_deep_recursion()
    @np.errstate(all="ignore")
    def run(self, tensors: Sequence[Tensor], wanted: Collection[TensorId]) -> None:
        """Evaluate the tensors in turn. Each one but the `wanted` is dropped after its last reader."""
        readers, done = Counter(producer for tensor in tensors for producer in tensor.producers), self.done
        for tensor in tensors:
            if tensor.op is None:
                done[tensor.id] = self.of_input(tensor)
            elif tensor.id not in done:
                done.update(zip(tensor.op.outputs, self.of_op(tensor), strict=True))
            readers.subtract(tensor.producers)
            for producer in tensor.producers:
                if not readers[producer] and producer not in wanted:
                    del done[producer]

    def domain(self, tensor: Tensor) -> list[Indices]:
        """The indices to evaluate along each logical axis. A reduction takes all of its own."""
        chosen = dict(zip(tensor.visible, self.sample[tensor.id], strict=True)) if self.sample else {}
        size, axes = self.arguments.binding.evaluate, tensor.domain(tensor.logical)
        return [
            chosen[x.id] if x.id in chosen else range(1 if x.is_broadcast else size(x.extent)) for x in axes
        ]

    def of_input(self, tensor: Tensor) -> Estimate:
        shape = tuple(map(len, self.domain(tensor)))
        require_memory(math.prod(shape) * _ESTIMATE_BYTES, f"The reference's value of {tensor.name}")
        array = on_host(self.arguments.arrays[tensor.id])
        cells = picked(array, self.sample[tensor.id]) if self.sample else corner(array, shape)
        return Estimate(working(cells if array.size else np.zeros(shape), tensor.dtype))

    def of_op(self, tensor: Tensor) -> list[Estimate]:
        """The tensor and its siblings."""
        domain = self.domain(tensor)
        if tensor.op and tensor.op.ordered:
            return self._of_ordered(tensor, tensor.op, domain)
        if tensor.op and _is_sum_of_products(tensor.op) and math.prod(map(len, domain)) > SLAB:
            return self._of_products(tensor, domain)
        return self._in_slabs(tensor, domain)

    def _in_slabs(self, tensor: Tensor, domain: Sequence[Indices]) -> list[Estimate]:
        """A large domain is cut into slabs along an axis that is not reduced."""
        lengths = list(map(len, domain))
        points, kept = math.prod(lengths), _kept_axes(tensor)
        if not kept or points <= SLAB:
            return self._of_slab(tensor, domain)
        cut = next((k for k in kept if points // lengths[k] <= SLAB), max(kept, key=lengths.__getitem__))
        return self._in_pieces(tensor, domain, cut, SLAB * lengths[cut] // points, self._of_slab)

    def _of_products(self, tensor: Tensor, domain: Sequence[Indices]) -> list[Estimate]:
        """A matmul or the like, whose two factors have far fewer elements than it has terms."""
        lengths, kept = list(map(len, domain)), _kept_axes(tensor)
        # Two indices along each axis show which axes a factor varies along.
        factors = Slab(self, tensor, [indices[:2] for indices in domain]).factors(NOWHERE)
        left, right = ([k for k, size in enumerate(x.value.shape) if size > 1] for x in factors)
        size, axes = max((math.prod(lengths[k] for k in axes), axes) for axes in (left, right, kept))
        spans_domain = all(k in left or k in right for k, length in enumerate(lengths) if length > 1)
        if spans_domain and size < math.prod(lengths):
            if size <= _LARGEST_FACTOR:
                require_memory(
                    3 * size * _bytes_per_point(tensor.op), f"The reference's terms of {tensor.name}"
                )
                return Slab(self, tensor, domain).sum_of_products() or self._in_slabs(tensor, domain)
            if cuts := [k for k in axes if k in kept]:
                cut = max(cuts, key=lengths.__getitem__)
                step = _LARGEST_FACTOR * lengths[cut] // size
                return self._in_pieces(tensor, domain, cut, step, self._of_products)
        return self._in_slabs(tensor, domain)

    def _in_pieces(
        self,
        tensor: Tensor,
        domain: Sequence[Indices],
        cut: int,
        step: int,
        of_piece: Callable[[Tensor, Sequence[Indices]], list[Estimate]],
    ) -> list[Estimate]:
        """Evaluate `step` indices of the axis `cut` at a time, or one at least."""
        lengths, kept, step = list(map(len, domain)), _kept_axes(tensor), max(step, 1)
        shape = [lengths[k] for k in kept]
        results = math.prod(shape) * (1 + len(tensor.siblings)) * _ESTIMATE_BYTES
        require_memory(
            results + SLAB * _bytes_per_point(tensor.op), f"The reference's value of {tensor.name}"
        )
        wholes: list[Estimate] = []
        for start in range(0, lengths[cut], step):
            raise_if_cancelled()
            part = slice(start, start + step)
            pieces = of_piece(tensor, [*domain[:cut], domain[cut][part], *domain[cut + 1 :]])
            wholes = wholes or [Estimate(np.empty(shape, piece.value.dtype)) for piece in pieces]
            box = (*[slice(None)] * kept.index(cut), part)
            wholes = [_placed(piece, whole, box) for piece, whole in zip(pieces, wholes, strict=True)]
        return wholes

    def _of_ordered(self, tensor: Tensor, op: Op, domain: Sequence[Indices]) -> list[Estimate]:
        """An update, a scan or a sort, which is always evaluated whole."""
        size, roots = self.arguments.binding.evaluate, tensor.domain(tensor.root)
        steps = tuple(k for k, axis in enumerate(roots) if axis.is_reduction)
        whole = [range(1 if axis.is_reduction or axis.is_broadcast else size(axis.extent)) for axis in roots]
        slab = self._slab(tensor, whole)
        starts = [slab.everywhere(value).map(lambda part: part.squeeze(steps)) for value in op.values]
        if isinstance(op.ordered, Scan):
            return [self.arithmetic.scan(op.ordered.reducer, starts[0], op.ordered.axis, tensor.dtype)]
        if isinstance(op.ordered, Sort):
            return sort(op.ordered, starts[0], len(domain[op.ordered.axis]))[-len(op.outputs) :]
        assert op.ordered
        updater = Updater(op.ordered, starts, self.arithmetic, tensor.name)
        pure = [
            range(1) if axis in tensor.constrained else x for axis, x in zip(tensor.root, whole, strict=True)
        ]

        def some_steps(chosen: Sequence[range]) -> Slab:
            ranges = [dict(zip(steps, chosen, strict=True)).get(k, indices) for k, indices in enumerate(pure)]
            made = (
                self._slab(tensor, ranges)
                if max(map(len, chosen), default=1) > 1
                else Slab(self, tensor, ranges)
            )
            made.contents = updater.contents
            return made

        return updater.run([len(domain[k]) for k in steps], some_steps)

    def _of_slab(self, tensor: Tensor, domain: Sequence[Indices]) -> list[Estimate]:
        return self._slab(tensor, domain).results()

    def _slab(self, tensor: Tensor, domain: Sequence[Indices]) -> "Slab":
        needed = math.prod(map(len, domain)) * _bytes_per_point(tensor.op) + 8 * sum(map(len, domain))
        require_memory(needed, f"The reference's terms of {tensor.name}")
        return Slab(self, tensor, domain)


def picked(array: Array, picks: Sequence[Indices]) -> Array:
    """The elements at every combination of these indices. If they are all ranges, it is a view."""
    box = tuple(slice(indices.start, indices.stop) for indices in picks if isinstance(indices, range))
    return np.asarray(array[box if len(box) == len(picks) else np.ix_(*picks)])


def _kept_axes(tensor: Tensor) -> list[int]:
    """The places in the logical domain of the axes that are not reduced."""
    return list(map(tensor.logical.index, tensor.visible))


def _is_sum_of_products(op: Op) -> bool:
    term = op.values[0]
    is_product = isinstance(term, Call) and term.function == "mul" and term.dtype.is_float
    return op.reducer is Reducer.SUM and is_product


def _placed(piece: Estimate, whole: Estimate, box: tuple[slice, ...]) -> Estimate:
    """Write a slab into the whole, which gets its array of errors from the first slab that has any."""
    whole.value[box] = piece.value
    if piece.error is None:
        return whole
    error = np.zeros(whole.value.shape) if whole.error is None else whole.error
    error[box] = piece.error
    return Estimate(whole.value, error)


@lru_cache(256)
def _bytes_per_point(op: Op | None) -> int:
    """An upper limit on what a slab holds at once: the operands in hand, and the work of one operation."""
    assert op

    @cache
    def in_hand(expr: Expr) -> int:
        operands = [child for child in expr.children if not isinstance(child, Const | Symbol | Mapped)]
        return max((place + in_hand(child) for place, child in enumerate(operands)), default=1)

    expressions = op.expressions
    is_computed = any(isinstance(x, Call | BoundsCheck) for x in walk(*expressions))
    held = max(map(in_hand, expressions)) + len(repeated_parts(expressions, 0)) + 3 * is_computed
    return _ESTIMATE_BYTES * (held + (8 if op.reducer is Reducer.WELFORD else 2))


@lru_cache(256)
def _shared_parts(formulas: tuple[Expr, ...]) -> Mapping[Expr, int]:
    return repeated_parts(formulas, 0)


class Slab:
    """Some indices along each logical axis of a tensor, and its op's values at every combination of them."""

    def __init__(self, evaluation: Evaluation, tensor: Tensor, domain: Sequence[Indices]) -> None:
        assert tensor.op
        self._evaluation, self._tensor, self._op, self._domain = evaluation, tensor, tensor.op, domain
        self._binding, self._arithmetic = evaluation.arguments.binding, evaluation.arithmetic
        self._state = evaluation.arguments.state
        self._mesh = np.ix_(*(np.arange(x.start, x.stop) if isinstance(x, range) else x for x in domain))
        self._at: dict[AxisId, Array] = dict(zip(tensor.logical, self._mesh, strict=True))
        self._exists = _EVERYWHERE  # false where a split overruns
        self._find_root_indices()
        self._total = Estimate(np.zeros(()))  # what `Reduced` stands for
        self.contents: Sequence[Estimate] = ()  # what `Current` reads, in the steps of an update
        self._shared = _shared_parts(tensor.op.expressions)
        self._known: dict[Expr, list[tuple[Array, Estimate]]] = {}

    def _find_root_indices(self) -> None:
        at, tensor = self._at, self._tensor

        def size(axis: AxisId) -> int:
            return self._binding.evaluate(tensor.axes[axis].extent)

        for step in reversed(tensor.history(tensor.logical)):
            match step:
                case Merge():
                    at[step.outer], at[step.inner] = np.divmod(at[step.merged], size(step.inner))
                case Split():
                    at[step.source] = at[step.outer] * size(step.inner) + at[step.inner]
                    self._exists = self._exists & (at[step.source] < size(step.source))
                case Resize():
                    at[step.source] = at[step.resized] - self._binding.evaluate(step.left)
                case Swizzle() | Additional():
                    pass  # no logical domain is made by one
                case _:
                    assert_never(step)

    def results(self) -> list[Estimate]:
        op = self._op
        values = [self.value(value, self._exists) for value in op.values]
        if op.reducer is None:
            return list(map(self._stretched, values))
        dtypes = [value.dtype for value in op.values]
        if self._exists is not _EVERYWHERE:
            blanks = [self.value(blank, _EVERYWHERE) for blank in op.reducer.identity(dtypes)]
            exists, choices = Estimate(self._exists), zip(values, blanks, dtypes, strict=True)
            values = [self._arithmetic.apply("where", [exists, x, blank], t) for x, blank, t in choices]
        terms = list(map(self._stretched, values))
        return self._finished(self._arithmetic.reduce(op.reducer, terms, self._reduced_axes, dtypes[0]))

    def factors(self, active: Array) -> list[Estimate]:
        """The two factors of a sum of products. Each has one element along an axis that it does not use."""
        factors = [self.value(factor, active) for factor in self._op.values[0].children]
        if self._exists is not _EVERYWHERE:
            factors = [factor.map(lambda part: np.where(self._exists, part, 0)) for factor in factors]
        return [
            factor.map(lambda part: np.array(part, ndmin=len(self._domain), copy=None)) for factor in factors
        ]

    def sum_of_products(self) -> list[Estimate] | None:
        """The same as `results`, or None if the terms have to be added one by one."""
        a, b = self.factors(self._exists)
        total = self._arithmetic.sum_of_products(a, b, self._reduced_axes, self._op.values[0].dtype)
        return None if total is None else self._finished([total])

    @property
    def _reduced_axes(self) -> tuple[int, ...]:
        return tuple(k for k, axis in enumerate(self._tensor.logical) if axis not in self._tensor.visible)

    def _finished(self, totals: list[Estimate]) -> list[Estimate]:
        """A reduction's results, after its epilogue."""
        op, tensor, axes = self._op, self._tensor, self._reduced_axes
        if op.epilogue is None:
            return totals
        domain = [range(1) if k in axes else indices for k, indices in enumerate(self._domain)]
        elements = Slab(self._evaluation, tensor, domain)
        elements._total = totals[0].map(lambda part: np.expand_dims(part, axes))
        finished = elements._stretched(elements.value(op.epilogue, elements._exists))
        return [finished.map(lambda part: part.squeeze(axes))]

    def everywhere(self, expr: Expr, active: Array | None = None) -> Estimate:
        """With a value for each point, even along the axes that it does not depend on."""
        return self._stretched(self.value(expr, _EVERYWHERE if active is None else active))

    def own_element(self, read: Current, active: Array, writes: bool = False) -> list[Estimate]:
        """The indices of an update's access to its own result, kept in range at the points that skip it."""
        indices, shape = (
            [self.value(index, active) for index in read.indices],
            self._binding.shape(self._tensor),
        )
        for axis, (index, size) in enumerate(zip(indices, shape, strict=True)):
            if not self._inside(read, axis, index.value, size, active, writes).all():
                indices[axis] = Estimate(np.clip(index.value, 0, size - 1), index.error)
        return indices

    def _stretched(self, estimate: Estimate) -> Estimate:
        shape = tuple(map(len, self._domain))
        return estimate.map(lambda part: part if part.shape == shape else np.broadcast_to(part, shape))

    def value(self, expr: Expr, active: Array) -> Estimate:
        """`active` marks the points at which a kernel would evaluate it. Only those must be in bounds."""
        if expr not in self._shared:
            return self._evaluated(expr, active)
        # Inlining repeats parts of a formula, at worst twice as often for each stage.
        known = self._known.setdefault(expr, [])
        for where, value in known:
            if where is active or not (active & ~where).any():
                return value
        known.append((active, self._evaluated(expr, active)))
        return known[-1][1]

    def _evaluated(self, expr: Expr, active: Array) -> Estimate:
        match expr:
            case Reduced():
                return self._total
            case Const():
                return Estimate(working(expr.value, expr.dtype))
            case Symbol():
                given = self._evaluation.arguments.scalars.get(expr, self._binding.sizes.get(expr.name))
                return Estimate(working(given, expr.dtype))
            case Position() | Mapped():
                return Estimate(self._at[self._tensor.root[expr.axis]])
            case Load():
                return self._load(expr, active)
            case Current():
                indices = self.own_element(expr, active)
                at = tuple(index.value for index in indices)
                return _doubted(self.contents[expr.output].map(lambda part: np.array(part[at])), indices)
            case BoundsCheck():
                index, size = self.value(expr.index, active).value, self._binding.evaluate(expr.size)
                valid = self._inside(expr, expr.axis, index, size, active)
                return _filled(
                    expr, valid, self.value(expr.value, active if expr.fill is None else active & valid)
                )
        assert isinstance(expr, Call)
        first = self.value(expr.args[0], active)
        sides = [active & first.value, active & ~first.value] if expr.function == "where" else [active] * 3
        rest = [self.value(arg, side) for arg, side in zip(expr.args[1:], sides, strict=False)]
        return self._arithmetic.apply(expr.function, [first, *rest], expr.dtype)

    def _load(self, load: Load, active: Array) -> Estimate:
        producer, valid = self._state[load.tensor], _EVERYWHERE
        indices = [self.value(index, active) for index in load.indices]
        for axis, extent in enumerate(producer.shape):
            if not load.is_in_step(axis, producer.axes[producer.visible[axis]].is_broadcast):
                size = self._binding.evaluate(extent)
                valid = valid & self._inside(load, axis, indices[axis].value, size, active)
        found = _filled(load, valid, self._nearest(load, [x.value for x in indices], bool(valid.all())))
        return _doubted(found, indices)

    def _inside(
        self,
        read: Load | BoundsCheck | Current,
        axis: int,
        index: Array,
        size: int,
        active: Array,
        writes: bool = False,
    ) -> Array:
        """Where one index of a read is in bounds. Any other fails the run, unless the policy allows it."""
        valid, reader = (index >= 0) & (index < size), self._tensor
        policy = OutOfBoundsMode.ERROR if isinstance(read, Current) else read.policy
        if policy is OutOfBoundsMode.FILL or (policy is OutOfBoundsMode.CLAMP and size) or valid.all():
            return valid
        outside, index, *positions = np.broadcast_arrays(active & ~valid, index, *self._mesh)
        if not outside.any():
            return valid
        first = np.unravel_index(np.argmax(outside), outside.shape)
        axes = reader.domains.looped(reader.logical) if self.contents else reader.visible
        element = ", ".join(str(positions[reader.logical.index(x)][first]) for x in axes)
        source = (
            self._state[read.tensor].name if isinstance(read, Load) else getattr(read, "label", reader.name)
        )
        message = (
            f"{reader.name}{' at step ' * bool(self.contents)}[{element}] {'writes' if writes else 'reads'} "
            f"{source} out of bounds: at index {index[first]} "
            f"along axis {axis}, which has {plural(size, 'element')}."
        )
        kind = Kind.BROKEN_PROMISE if policy is OutOfBoundsMode.PROMISE else Kind.OUT_OF_BOUNDS
        raise refusal(kind, message, tensors=[reader.id, *([read.tensor] if isinstance(read, Load) else [])])

    def _nearest(self, load: Load, indices: Sequence[Array], is_inside: bool) -> Estimate:
        source, sample = self._evaluation.done[load.tensor], self._evaluation.sample
        shape = source.value.shape
        if 0 in shape:
            return Estimate(working(0, load.dtype))
        held = sample[load.tensor] if sample else list(map(range, shape))
        is_in_step = is_inside and list(map(id, indices)) == list(map(id, self._mesh))
        if is_in_step and all(isinstance(x, range) for x in (*held, *self._domain)):  # a view will do
            box = list(map(_range_among, cast(Sequence[range], held), cast(Sequence[range], self._domain)))
            return source.map(lambda part: picked(part, box))
        places = tuple(map(_places_among, held, indices))
        return source.map(lambda part: np.asarray(part[places]))


def _range_among(held: range, wanted: range) -> range:
    """Where the wanted indices are among those that are held. The one element of a broadcast serves all."""
    return range(1) if len(held) == 1 else range(wanted.start - held.start, wanted.stop - held.start)


def _places_among(held: Indices, wanted: Array) -> Array:
    """Where the wanted indices are among those that are held, or the nearest place for one that is not."""
    if len(held) == 1:
        return np.zeros((1,) * wanted.ndim, np.int64)
    places = (
        wanted.astype(np.int64, copy=False) - held.start
        if isinstance(held, range)
        else np.searchsorted(held, wanted)
    )
    return np.asarray(np.clip(places, 0, len(held) - 1))


def _doubted(found: Estimate, indices: Sequence[Estimate]) -> Estimate:
    """Where rounding could tip an index that comes from a float, a kernel may read any other value."""
    for index in indices:
        if index.error is not None and index.error.any():
            error = np.where(index.error > 0, np.inf, 0 if found.error is None else found.error)
            found = Estimate(*np.broadcast_arrays(found.value, error))
    return found


def _filled(read: Load | BoundsCheck, valid: Array, nearest: Estimate) -> Estimate:
    if read.fill is None:
        return nearest
    value = np.where(valid, nearest.value, working(read.fill.value, read.dtype))
    return Estimate(value, None if nearest.error is None else np.where(valid, nearest.error, 0))
