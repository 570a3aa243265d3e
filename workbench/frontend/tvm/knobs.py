"""AutoTVM's configurations. Nothing is tuned: each knob has its first value, as in TVM's fallback."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from workbench.frontend.interp.python.values import Instance
from workbench.frontend.interp.values import not_understood
from workbench.frontend.tvm.values import Modelled, number_of

if TYPE_CHECKING:
    from workbench.frontend.tvm.session import Session

_MOST_PIECES = 16


@dataclass(eq=False)
class Entity(Modelled):
    """A split into pieces of these sizes, or with none an order or marks that leave the loops as they are."""

    OFFERS = ("size", "apply")
    session: Session
    size: list[Any]

    def apply(self, sch: Any, op: Any, axis: Any, *others: Any, **options: Any) -> Any:
        if not self.size:
            return axis
        session, made, rest = self.session, [], axis
        split = session.attribute(session.item(sch, op), "split")
        for at in range(1, len(self.size)):
            factor = 1
            for size in self.size[at:]:
                factor *= number_of(size, "the size of a tile")
            halves = session.apply(split, [rest, factor], {})
            if not isinstance(halves, tuple):
                return halves
            made.append(halves[0])
            rest = halves[1]
        return [*made, rest]


@dataclass(eq=False)
class Config(Modelled):
    OFFERS = (
        *("define_knob", "define_split", "define_reorder", "define_annotate"),
        *("axis", "reduce_axis", "add_flop", "is_fallback"),
    )
    session: Session
    chosen: dict[str, Any] = field(default_factory=dict)
    is_fallback: bool = True

    def item(self, key: Any) -> Any:
        if key not in self.chosen:
            raise not_understood("This configuration has no such knob.")
        return self.chosen[key]

    def choose(self, name: Any, entity: Any) -> None:
        self.chosen[name] = entity

    def define_knob(self, name: str, candidate: Any) -> None:
        given = self.session.given(name)
        if given is None:
            self.session.assume(f"{name} takes its first value. Give paste another: {name}=…")
        self.choose(name, Instance({"val": candidate[0] if given is None else given}))

    def define_split(
        self, name: str, axis: Any, policy: Any = None, num_outputs: Any = 2, **options: Any
    ) -> None:
        given, count = self.session.given(name), min(number_of(num_outputs, "num_outputs"), _MOST_PIECES)
        size = list(options["candidate"][0]) if "candidate" in options else [-1, *[1] * (count - 1)]
        if given is None:
            self.session.assume(f"{name} takes its first value, {size}. Give paste the last size: {name}=…")
        self.choose(name, Entity(self.session, size if given is None else [*size[:-1], given]))

    def define_reorder(self, name: str, *axes: Any, **options: Any) -> None:
        self.session.assume(f"{name} leaves the loops as they are.")
        self.choose(name, Entity(self.session, []))

    define_annotate = define_reorder

    def axis(self, loop: Any) -> Any:
        return loop

    reduce_axis = add_flop = axis


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "get_config": lambda session: Config(session),
    "SplitEntity": lambda session, size: Entity(session, list(size)),
    "OtherOptionEntity": lambda session, val: Instance({"val": val}),
}
