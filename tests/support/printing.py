"""What must be the same in a fusion and in its `ir()` pasted back, whose tensors have other names."""

import workbench as wb
from workbench.analysis.dataflow import in_use


def schedule_of(fusion: wb.Fusion):
    """`describe()` and the placements, with each tensor known by its place in the dataflow."""
    state, described = fusion._state, fusion.describe()
    order = {id_: None for id_ in state.inputs if isinstance(id_, int)}

    def visit(id_):
        if id_ not in order:
            for producer in state[id_].producers:
                visit(producer)
            order.update(dict.fromkeys(state[id_].op.outputs))

    for id_ in (*state.outputs, *(tensor.id for tensor in in_use(state))):
        visit(id_)
    place = {state[id_].name: number for number, id_ in enumerate(order)}

    def point(attached):
        return attached and (place[state[attached.consumer].name], attached.position)

    found = {
        place[t.name]: described["tensors"][t.name]
        | {
            "dtype": t.dtype,
            "placed": point(t.placement),
            "stored": point(t.stored_at),
            "ends": t.ends_kernel,
        }
        for t in map(state.__getitem__, order)
    }
    for mode, sets in described["partitions"].items():
        labels = ([label.rpartition(":") for label in each] for each in sets)
        found[mode] = {frozenset((place[name], axis) for name, _, axis in each) for each in labels}
    return found
