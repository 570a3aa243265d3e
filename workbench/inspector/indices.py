"""A derivation as plain data: the graph of its axes, with the numbers of one iteration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench.api.fusion import Fusion
from workbench.api.indices import Formula, Indices
from workbench.arith.expr import Expr
from workbench.diagnostics import Error
from workbench.ids import TensorId
from workbench.ir.state import State, per_state
from workbench.lower.binding import Binding


def accesses_of(fusion: Fusion, tensor: int) -> list[dict[str, Any]]:
    """The write of a tensor, its own reads, and the reads of it. Each has the arguments of `index_view`."""
    state = fusion._state
    chosen = state[TensorId(tensor)]
    readers = (state[id_] for id_ in chosen.consumers if state[id_] in state.live)
    pairs = [*((state[id_], chosen) for id_ in chosen.producers), *((chosen, reader) for reader in readers)]
    write = {"label": f"{chosen.name} is written", "tensor": tensor, "consumer": None, "read": 0}
    found = [] if chosen.is_input else [write]
    for producer, consumer in pairs:
        count = len(consumer.loads_of(producer.id))
        for read in range(count):
            label = f"{consumer.name} reads {producer.name}" + f" ({read + 1} of {count})" * (count > 1)
            found.append({"label": label, "tensor": producer.id, "consumer": consumer.id, "read": read})
    return found


def index_view(
    fusion: Fusion, tensor: int, consumer: int | None, read: int, point: Mapping[str, int]
) -> dict[str, Any]:
    """One access at the example sizes, with each loop variable at its value in `point`, or else at 0.

    A number is None where data decides it. Each of the `nodes` comes after its `sources`.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (6,)))).split(0, 4)
    >>> [node] = index_view(f, 1, None, 0, {"i2": 1, "i3": 3})["nodes"][2:]
    >>> node["formula"], node["value"], node["size"], node["holes"]
    ('i2 * 4 + i3', 7, 6, 2)
    """
    indices = _indices(fusion._state, fusion._binding(()), tensor, consumer, read)
    found, at = indices._found, dict[str, int]()

    def number(expr: Expr) -> int | None:
        try:
            return int(Formula.of(expr, fusion._state, found.sizes).at(at))
        except Error:
            return None

    loops = []
    for loop in found.loops:
        size = number(loop.extent) or 0
        at[loop.name] = max(min(point.get(loop.name, 0), size - 1), 0)
        loops.append(
            {"name": loop.name, "size": size, "value": at[loop.name], "parallel": loop.parallel.value}
        )
    holes = {x.axis.id: number(x.holes) for x in (*found.predicates, *found.dropped) if x.axis and x.holes}
    nodes, places = list[dict[str, Any]](), dict[int, int]()
    for row, text in zip(found.axes, indices.axes.to_dict("records"), strict=True):
        sources = [places[axis] for axis in dict.fromkeys(row.sources) if axis in places]
        places[row.axis.id] = len(nodes)
        nodes.append(
            {
                "axis": row.axis.id,
                "name": row.axis.name,
                "tensor": text["tensor"] or "",
                "extent": str(text["extent"]),
                "size": number(row.extent) or 0,
                "holes": holes.pop(row.axis.id, 0) or 0,
                "via": text["transform"],
                "sources": sources,
                "raw": str(text["raw"]),
                "formula": str(text["simplified"]),
                "value": number(row.value),
            }
        )

    def tests(table: Any) -> list[dict[str, Any]]:
        return [
            {
                "condition": str(row.condition),
                "holds": None if (value := number(row.condition.expr)) is None else bool(value),
                "reason": f"{row.axis}: {row.reason}" if row.axis else row.reason,
            }
            for row in table.itertuples()
        ]

    tile = indices.tile_predicate
    return {
        "loops": loops,
        "nodes": nodes,
        "name": found.tensor.name,
        "element": [number(index) for index in found.element],
        "address": (str(indices.address), number(found.address)),
        "predicates": tests(indices.predicates),
        "dropped": tests(indices.dropped),
        "tile": tile and (str(tile), bool(number(tile.expr))),
        "choices": _choices(indices),
        "vector": _vector(indices),
        "widest": indices.widest_vector,
        "sizes": ", ".join(f"{name} = {size}" for name, size in found.sizes.items()),
        "notes": [note for note in indices.notes if "read=" not in note],
    }


@per_state
def _indices(state: State, binding: Binding, tensor: int, consumer: int | None, read: int) -> Indices:
    """It is kept, since each move of a slider asks again."""
    reader = None if consumer is None else state[TensorId(consumer)]
    return Indices(state, binding, state[TensorId(tensor)], reader, read)


def _choices(indices: Indices) -> list[str]:
    return [
        f"In {condition}, {variable} takes {takes}: {why}." if variable else f"{condition}: {why}."
        for condition, _, variable, takes, why in (
            [] if indices.unswitch is None else indices.unswitch.to_numpy()
        )
    ]


def _vector(indices: Indices) -> list[dict[str, Any]]:
    declared = {
        True: "holds for the declared layout",
        False: "fails for the declared layout",
        None: "is not decided by the declared layout",
    }
    return [
        {
            "condition": f"{row['access']}: {row['condition']}, up to {row['widest']}",
            "holds": row["real"] and row["declared"] is not False,
            "reason": f"It {declared[row['declared']]}, and {'holds' if row['real'] else 'fails'} with the "
            f"real strides: {row['why']}.",
        }
        for row in ([] if indices.vector is None else indices.vector.to_dict("records"))
    ]
