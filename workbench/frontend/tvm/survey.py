"""The programs that a text makes: its schedules, and the functions that no schedule has taken."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from workbench.frontend.interp.python.values import Function
from workbench.frontend.interp.values import not_understood
from workbench.frontend.tvm.context import Context
from workbench.frontend.tvm.schedule import TvmSchedule
from workbench.frontend.tvm.tensors import Tensor
from workbench.frontend.tvm.values import Modelled, Value


@dataclass(eq=False)
class Candidate:
    """A program that the text may be read as. `site` has the lines of the calls that made it."""

    site: tuple[int, ...]
    title: str
    schedule: Callable[[], TvmSchedule]
    is_excerpt: bool = False


@dataclass(eq=False)
class Module(Modelled):
    """An `IRModule` or a `PrimFunc`. Each function is a way to get a new schedule of it."""

    OFFERS = ("with_attr", "with_attrs", "main")
    functions: dict[str, Callable[[], TvmSchedule]]

    def item(self, key: Any = "main") -> Module:
        return Module({"main": self.functions[self.chosen(key)]})

    def with_attr(self, *attribute: Any) -> Module:
        return self

    main, with_attrs = property(item), with_attr

    def chosen(self, name: Any) -> str:
        if isinstance(name, str) and name in self.functions:
            return name
        if len(self.functions) == 1 or (name is None and self.functions):
            return "main" if "main" in self.functions else next(iter(self.functions))
        raise not_understood(
            f"The module has no such function. It has {', '.join(self.functions) or 'none'}."
        )


@dataclass(eq=False)
class Survey(Context):
    """A context that also collects the programs."""

    schedules: list[TvmSchedule] = field(default_factory=list)
    unscheduled: list[Candidate] = field(default_factory=list)  # the functions that no schedule has taken
    modules: list[Module] = field(default_factory=list)
    builds: int = 0  # the calls of `build` and `lower` so far
    templates: dict[Any, Function] = field(default_factory=dict)  # AutoTVM's, by name
    argument_lists: list[list[Tensor | Value]] = field(default_factory=list)  # that no schedule has taken
