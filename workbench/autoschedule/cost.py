"""The cost model: the sizes that a schedule is tuned for, and what it costs to compute a tensor again."""

import math
from collections.abc import Container, Mapping, Sequence
from copy import copy
from typing import Self

from workbench.analysis.sizes import agreements, check_sizes, example_sizes, propagate_sizes, size_symbols
from workbench.analysis.union_find import UnionFind
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Call, Expr, Number, find, walk
from workbench.diagnostics import Error
from workbench.ids import TensorId
from workbench.ir.op import Load, OpKind
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

# For a size that nobody named, by the rank of the largest input: a few million elements in all.
_ASSUMED = (1024, 1 << 22, 2048, 256, 64, 32, 16)
# To try a schedule at: large enough for several blocks, and small enough to prove quickly.
_TRIED = (1024, 4096, 192, 48, 16, 8, 8)

EXPENSIVE = 8  # the cost of each function that is not listed here, such as exp
_ARITHMETIC = ("add", "sub", "mul", "neg", "abs", "min", "max")
_LOGIC = ("where", "lt", "le", "eq", "ne", "not", "and", "or")
_COSTS = dict.fromkeys(_ARITHMETIC + _LOGIC, 1) | {"cast": 0, "div": 4, "truediv": 4, "philox": 60}
_WORTH_A_STORE = 32  # the operations that take as long as storing an element and loading it again
_WORTH_A_LAUNCH = 20_000
_LONGEST_FORMULA = 300
_MOST_LOADS = 32
_DEEPEST_INDEX = 7  # each further reshape multiplies the length of an index


class SizeHints:
    """The sizes that a schedule is tuned for. They decide how fast it is, never whether it is correct.

    `assumed` has a guess for each size that nobody gave, and `trial` the sizes at which lowering verifies it.
    """

    def __init__(self, state: State, given: Mapping[str, Number]) -> None:
        known = propagate_sizes(state, {**state.sizes, **given})
        rank = max((len(tensor.visible) for tensor in state.live if tensor.is_input), default=0)
        assumed = _ASSUMED[min(rank, len(_ASSUMED) - 1)]
        self.assumed = {name: assumed for name in size_symbols(state) if name not in known}
        self._sizes = {**known, **self.assumed}
        rank = min(max(len(tensor.logical) for tensor in state.live), len(_TRIED) - 1)
        self.trial: dict[str, Number] = dict.fromkeys(size_symbols(state), _TRIED[rank]) | known
        try:
            check_sizes(state, self.trial)
        except Error:
            self.trial = {**example_sizes(state), **known}
        self._equal = _equal_sizes(state)

    def for_state(self, state: State) -> Self:
        """The same sizes, for a fusion that computes the same by other ops."""
        hints = copy(self)
        hints._equal = _equal_sizes(state)
        return hints

    def are_equal(self, a: Expr, b: Expr) -> bool:
        """Whether two extents are equal in every call, and not just at the hinted sizes."""
        return self._equal.root.get(a, a) == self._equal.root.get(b, b)

    def value(self, extent: Expr) -> int:
        return evaluate(extent, self._sizes) or 0

    def size(self, extent: Expr) -> int:
        return max(self.value(extent), 1)

    def elements(self, tensor: Tensor) -> int:
        return math.prod(self.size(x.extent) for x in tensor.domain(tensor.visible) if not x.is_broadcast)

    def points(self, tensor: Tensor) -> int:
        """How often its formula is evaluated: for each element, and for each term of a reduction."""
        return math.prod(self.size(x.extent) for x in tensor.domain(tensor.logical) if not x.is_broadcast)

    def nbytes(self, tensor: Tensor) -> int:
        return self.elements(tensor) * tensor.dtype.itemsize


def _equal_sizes(state: State) -> UnionFind[Expr]:
    sets = UnionFind({side for item in agreements(state) for side in (item.left, item.right)})
    for item in agreements(state):
        sets.union(item.left, item.right)
    return sets


def cost(tensor: Tensor) -> int:
    """The arithmetic for one element, counted in additions. Casts, indices and padding are free."""
    if tensor.op is None or tensor.op.kind is OpKind.PAD:
        return 0
    on_indices = set(walk(*tensor.op.loads))
    calls = (call for call in find(Call, *tensor.op.expressions) if call not in on_indices)
    return sum(_COSTS.get(call.function, EXPENSIVE) for call in calls)


def _is_deeper(load: Load, depth: int) -> bool:
    level = set(load.indices)
    for _ in range(depth):
        level = {child for part in level if not isinstance(part, Load) for child in part.children}
    return bool(level)


def must_be_stored(state: State, tensor: Tensor) -> bool:
    return tensor.op is None or not tensor.op.is_elementwise or tensor.is_cut or tensor.id in state.output_ids


class CostModel:
    """What it takes to compute an element of each tensor from those that are stored anyway.

    Here each element of `t` would be computed 512 times. That is worth it for a copy, but not for an `exp`.

    >>> def is_recomputed(op):
    ...     f = wb.Fusion()
    ...     t = op(f.input("w", (512,)))
    ...     y = f.output(wb.compute((512, 512), lambda i, j: t[(i + j) % 512]))
    ...     model = CostModel(f._state, SizeHints(f._state, {}))
    ...     return model.favour_recomputing(f._state[t._id], [f._state[y._id]], kernels=1)
    >>> is_recomputed(wb.set), is_recomputed(wb.exp)
    (True, False)
    """

    def __init__(self, state: State, hints: SizeHints, handed_over: Container[TensorId] = ()) -> None:
        """The tensors `handed_over` are there for an epilogue to read, as if they were stored."""
        self._hints = hints
        self._operations: dict[TensorId, int] = {}
        self._sources: dict[TensorId, dict[TensorId, int]] = {}  # with their bytes
        for tensor in state.live:
            if tensor.op is None or must_be_stored(state, tensor):
                self._operations[tensor.id], self._sources[tensor.id] = 0, {tensor.id: hints.nbytes(tensor)}
                continue
            operands = [load.tensor for load in tensor.op.loads]
            operands = [id_ for id_ in operands if tensor.id in handed_over or id_ not in handed_over]
            operations = cost(tensor) + sum(self._operations[id_] for id_ in operands)
            self._operations[tensor.id] = min(operations, _LONGEST_FORMULA)
            is_hopeless = operations >= _LONGEST_FORMULA
            behind = () if is_hopeless else (self._sources[id_] for id_ in tensor.producers)
            self._sources[tensor.id] = {id_: size for sources in behind for id_, size in sources.items()}

    def favour_recomputing(self, tensor: Tensor, readers: Sequence[Tensor], kernels: int) -> bool:
        """Whether to substitute a tensor into its readers, which lie in so many kernels, or to store it."""
        loads = [(r, load) for r in readers if r.op for load in r.op.loads if load.tensor == tensor.id]
        assert tensor.op
        operations = self._operations[tensor.id]
        if len(loads) * len(tensor.op.loads) > max(_MOST_LOADS, len(loads), len(tensor.op.loads)):
            return False
        is_shifting = tensor.history(tensor.logical) or any(load.is_computed for load in tensor.op.loads)
        if is_shifting and any(_is_deeper(load, _DEEPEST_INDEX) for _, load in loads):
            return False
        if len(tensor.op.loads) <= 1 and not cost(tensor):
            return True
        elements = self._hints.elements(tensor)
        repeats: float = -elements
        for reader, _ in loads:  # a pad or a cat reads each element at most once
            is_once = reader.op and reader.op.kind in (OpKind.PAD, OpKind.CAT)
            repeats += min(self._hints.points(reader), elements if is_once else math.inf)
        read_again = (kernels - 1) * sum(self._sources[tensor.id].values())
        return (
            operations < _LONGEST_FORMULA
            and repeats * operations <= _WORTH_A_STORE * elements + _WORTH_A_LAUNCH
            and read_again <= (kernels + 1) * self._hints.nbytes(tensor)
        )
