"""Modules of functions, from each of which a schedule can start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workbench.frontend.interp.values import not_understood
from workbench.frontend.tvm.plan import Plan
from workbench.frontend.tvm.values import Modelled


@dataclass(eq=False)
class Module(Modelled):
    """An `IRModule` or a `PrimFunc`. Each function is a way to get a new plan of it."""

    OFFERS = ("with_attr", "with_attrs", "main")
    functions: dict[str, Callable[[], Plan]]

    def item(self, key: Any) -> Module:
        return Module({"main": self.functions[self.chosen(key)]})

    @property
    def main(self) -> Module:
        return self.item("main")

    def with_attr(self, *attribute: Any) -> Module:
        return self

    with_attrs = with_attr

    def chosen(self, name: Any) -> str:
        if isinstance(name, str) and name in self.functions:
            return name
        if len(self.functions) == 1 or (name is None and self.functions):
            return "main" if "main" in self.functions else next(iter(self.functions))
        raise not_understood(
            f"The module has no such function. It has {', '.join(self.functions) or 'none'}."
        )


def continuing(plan: Plan) -> Callable[[], Plan]:
    """A schedule that starts where this one is now."""
    snapshot = plan.copy()

    def continued() -> Plan:
        twin = snapshot.copy()
        twin.built, twin.site = None, (*plan.site[:-1], plan.context.line)
        if len(plan.moves) == len(twin.moves):
            twin.site, twin.supersedes = plan.site, plan
        twin.starts_at = len(twin.moves)
        plan.context.plans.append(twin)
        return twin

    return continued
