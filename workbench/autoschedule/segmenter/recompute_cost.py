"""Whether a tensor that cannot share its readers' loops is computed again in each, or stored."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.arith.expr import Call, Expr, walk
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.segmenter.iteration_space import real
from workbench.autoschedule.size_hints import Hints
from workbench.ir.op import Load, OpKind, TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

_CHEAP = (
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "min",
    "max",
    "where",
    "lt",
    "le",
    "eq",
    "ne",
    "not",
    "and",
    "or",
)
_COSTS = {**dict.fromkeys(_CHEAP, 1), "cast": 0, "div": 4, "truediv": 4}
_DEAR_OPERATION = 8
_WORTH_HOISTING = 1 << 16  # repeated evaluations
_WORTH_A_STORE = 32  # the operations that take as long as storing an element and loading it again
_WORTH_A_LAUNCH = 20_000
_LONGEST_FORMULA = 300
_MOST_LOADS = 32
_DEEPEST_INDEX = 7  # each further reshape multiplies the length of an index


def own_cost(tensor: Tensor) -> int:
    """The arithmetic on values, in additions. Casts and indices count for nothing."""
    assert tensor.op
    on_indices: set[Expr] = set(walk(*tensor.op.loads))
    calls = (x for x in walk(*tensor.op.expressions) if isinstance(x, Call) and x not in on_indices)
    if tensor.op.kind is OpKind.PAD:
        return 0
    return sum(_COSTS.get(x.function, _DEAR_OPERATION) for x in calls)


def _is_deeper(load: Load, depth: int) -> bool:
    level = set(load.indices)
    for _ in range(depth):
        level = {child for part in level if not isinstance(part, Load) for child in part.children}
    return bool(level)


def must_be_stored(state: State, tensor: Tensor) -> bool:
    return tensor.op is None or bool(tensor.op.reducer) or tensor.is_cut or tensor.id in state.output_ids


class Costs:
    """What it takes to compute an element of each tensor from those that are stored anyway."""

    def __init__(self, state: State, hints: Hints) -> None:
        self._hints = hints
        self._operations: dict[TensorId, int] = {}
        self._sources: dict[TensorId, dict[TensorId, int]] = {}  # with their bytes
        for tensor in state.live:
            if tensor.op is None or must_be_stored(state, tensor):
                self._operations[tensor.id], self._sources[tensor.id] = 0, {tensor.id: hints.nbytes(tensor)}
                continue
            operations = own_cost(tensor) + sum(self._operations[load.tensor] for load in tensor.op.loads)
            self._operations[tensor.id] = min(operations, _LONGEST_FORMULA)
            is_hopeless = operations >= _LONGEST_FORMULA
            behind = () if is_hopeless else (self._sources[id_] for id_ in tensor.producers)
            self._sources[tensor.id] = {id_: size for sources in behind for id_, size in sources.items()}

    def favour_recomputing(self, tensor: Tensor, readers: Sequence[Tensor], kernels: int) -> bool:
        loads = [(r, load) for r in readers if r.op for load in r.op.loads if load.tensor == tensor.id]
        assert tensor.op
        operations = self._operations[tensor.id]
        if len(loads) * len(tensor.op.loads) > max(_MOST_LOADS, len(loads), len(tensor.op.loads)):
            return False
        is_shifting = tensor.history(tensor.logical) or any(load.is_computed for load in tensor.op.loads)
        if is_shifting and any(_is_deeper(load, _DEEPEST_INDEX) for _, load in loads):
            return False
        if len(tensor.op.loads) <= 1 and not own_cost(tensor):
            return True
        elements = self._hints.elements(tensor)
        repeats = max(sum(self._evaluations(reader, elements) for reader, _ in loads) - elements, 0)
        read_again = (kernels - 1) * sum(self._sources[tensor.id].values())
        return (
            operations < _LONGEST_FORMULA
            and repeats * operations <= _WORTH_A_STORE * elements + _WORTH_A_LAUNCH
            and read_again <= (kernels + 1) * self._hints.nbytes(tensor)
        )

    def _evaluations(self, reader: Tensor, elements: int) -> int:
        count = self._hints.volume(reader.domain(reader.logical))
        return min(count, elements) if reader.op and reader.op.kind in (OpKind.PAD, OpKind.CAT) else count


def repeated_in_vain(kernel: Kernel) -> list[TensorId]:
    """Dear tensors that are broadcast along outer loops. A CPU would compute them anew for each row."""
    points, innermost = kernel.size(kernel.order), kernel.innermost(kernel.order)
    behind: dict[TensorId, int] = {}
    for tensor in kernel.tensors:
        assert tensor.op
        if not tensor.op.reducer:
            behind[tensor.id] = own_cost(tensor) + max(
                (behind.get(p, 0) for p in tensor.producers), default=0
            )
    sizes = {id_: kernel.size(real(dims)) for id_, dims in kernel.dims_of.items()}
    return [
        id_
        for id_, cost in behind.items()
        if cost >= _DEAR_OPERATION
        and innermost in kernel.dims_of[id_]
        and points - _DEAR_OPERATION * sizes[id_] >= _WORTH_HOISTING
        and any(sizes.get(reader, 0) == points for reader in kernel.state[id_].consumers)
        and (innermost in kernel.reduced or not kernel.reduced)
    ]
