"""Modules of functions, and the schedules that start from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workbench.frontend.interp.values import not_understood
from workbench.frontend.tvm.library import FUNCTIONS, TIR_SCHEDULE
from workbench.frontend.tvm.schedule import Scheduling, TvmSchedule
from workbench.frontend.tvm.session import Candidate, Session
from workbench.frontend.tvm.te.schedule import TITLE, arguments_of, schedule_of
from workbench.frontend.tvm.tensors import Tensor, listed
from workbench.frontend.tvm.values import Modelled, Value, mistaken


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


class TirSchedule(Scheduling):
    OFFERS, METHODS = ("mod", "copy", "work_on"), TIR_SCHEDULE

    def __init__(self, module: Module, function: Any = None) -> None:
        self._module, self._schedules = module, dict[str, TvmSchedule]()
        self.work_on(function)

    @property
    def sch(self) -> TvmSchedule:  # type: ignore[override]
        """That of the function being worked on. One that the text never schedules gets none."""
        if self._function not in self._schedules:
            self._schedules[self._function] = self._module.functions[self._function]()
        return self._schedules[self._function]

    def work_on(self, func_name: Any) -> None:
        self._function = self._module.chosen(func_name)

    @property
    def mod(self) -> Module:
        for sch in self._schedules.values():
            sch.mark_built()
        return Module(self._module.functions | {name: _continuing(x) for name, x in self._schedules.items()})

    def copy(self) -> TirSchedule:
        return TirSchedule(
            Module(self._module.functions | {self._function: _continuing(self.sch)}), self._function
        )


def _continuing(sch: TvmSchedule) -> Callable[[], TvmSchedule]:
    """A schedule that starts where this one is now."""
    snapshot = sch.fork()

    def continued() -> TvmSchedule:
        twin = snapshot.fork()
        twin.built, twin.unquoted, twin.starts_at = None, None, len(twin.changes)
        if len(sch.changes) == len(twin.changes):
            twin.supersedes = sch
        else:
            twin.site = (*sch.site[:-1], sch.session.line)
        sch.session.schedules.append(twin)
        return twin

    return continued


def module_of(session: Session, function: Candidate) -> Module:
    """The function is a program of its own, unless a schedule takes it up."""

    def scheduled() -> TvmSchedule:
        session.unscheduled = [x for x in session.unscheduled if x is not function]
        session.schedules.append(sch := function.schedule())
        sch.title, sch.scheduled_at = f"{function.title}, with a schedule", session.site
        return sch

    session.unscheduled.append(function)
    session.modules.append(Module({"main": scheduled}))
    return session.modules[-1]


@FUNCTIONS.entry()
def create_prim_func(session: Session, ops: Any, index_dtype_override: Any = None) -> Module:
    site, made = session.site, list(session.tensors)
    results = [
        x for x in listed(ops) if not (isinstance(x, Value) or (isinstance(x, Tensor) and x.formula is None))
    ]

    def schedule() -> TvmSchedule:
        sch = schedule_of(session, results, site, made)
        sch.arguments, names = arguments_of(ops), [stage.name for stage in sch.in_order]
        for at, stage in enumerate(sch.in_order):  # TVM numbers blocks that share a name
            stage.name += f"_{count}" if (count := names[:at].count(names[at])) else ""
        return sch

    return module_of(session, Candidate(site, TITLE, schedule))


@FUNCTIONS.entry("Schedule")
def tir_schedule(session: Session, mod: Any, **options: Any) -> TirSchedule:
    if isinstance(mod, Module):
        return TirSchedule(mod)
    sch = TvmSchedule(session=session, title="a TensorIR schedule", site=session.site, is_excerpt=True)
    sch.stopped = session.cause(mistaken(mod, "the module"))
    session.schedules.append(sch)
    return TirSchedule(Module({"main": lambda: sch}))


@FUNCTIONS.entry("IRModule", "from_expr")
def ir_module(session: Session, functions: Any = None, *others: Any, **options: Any) -> Module:
    if isinstance(functions, Module):
        return functions
    if not isinstance(functions, dict):
        raise mistaken(functions, "the module's functions")
    return Module(
        {name: x.item().functions["main"] for name, x in functions.items() if isinstance(x, Module)}
    )
