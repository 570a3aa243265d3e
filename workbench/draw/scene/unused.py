"""The tensors that are not computed, because no output depends on them."""

from __future__ import annotations

from workbench.analysis.dataflow import in_use
from workbench.ids import TensorId
from workbench.ir.history import Node
from workbench.ir.state import State, per_state


@per_state
def unused(state: State) -> frozenset[TensorId]:
    """Until the fusion has an output, every tensor counts as used."""
    return frozenset(tensor.id for tensor in state).difference(tensor.id for tensor in in_use(state))


def bypassed(node: Node) -> set[TensorId]:
    """The unused tensors that an output depended on, until a step made their consumers read other tensors.

    >>> f = wb.Fusion()
    >>> t = wb.exp(f.input("x", (8, 64)), name="t")
    >>> y, spare = f.output(wb.slice(t, [0, 32], [8, 64])), wb.neg(t, name="spare")
    >>> _ = f.auto_schedule("cuda")
    >>> unused(f._state) == {t._id, spare._id}, bypassed(f._history.current) == {t._id}
    (True, True)
    """
    candidates, found = unused(node.state), set[TensorId]()
    while node.parent and node.parent.state.outputs and found != candidates:
        before = node.parent.state
        changed = node.state.tensors.changed_since(before.tensors)
        if any(t.id in before and t.producers != before[t.id].producers for t in changed):
            found |= candidates.intersection(tensor.id for tensor in before.live)
        node = node.parent
    return found
