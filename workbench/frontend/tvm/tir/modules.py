"""Modules of functions, and the schedules that start from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workbench.frontend.tvm.library import FUNCTIONS, TIR_SCHEDULE
from workbench.frontend.tvm.schedule import Scheduling, TvmSchedule
from workbench.frontend.tvm.survey import Candidate, Module, Survey
from workbench.frontend.tvm.te.schedule import TITLE, arguments_of, schedule_of
from workbench.frontend.tvm.tensors import Tensor, listed
from workbench.frontend.tvm.values import Value, mistaken


class TirSchedule(Scheduling):
    OFFERS, METHODS = ("mod", "copy", "work_on"), TIR_SCHEDULE

    def __init__(self, context: Survey, module: Module, function: Any = None) -> None:
        self._context, self._module, self._schedules = context, module, dict[str, TvmSchedule]()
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
        return self._with(self._schedules)

    def copy(self) -> TirSchedule:
        return TirSchedule(self._context, self._with({self._function: self.sch}), self._function)

    def _with(self, schedules: dict[str, TvmSchedule]) -> Module:
        continued = {name: _continuing(self._context, sch) for name, sch in schedules.items()}
        return Module(self._module.functions | continued)


def _continuing(context: Survey, sch: TvmSchedule) -> Callable[[], TvmSchedule]:
    """A schedule that starts where this one is now."""
    snapshot = sch.fork()

    def continued() -> TvmSchedule:
        twin = snapshot.fork()
        twin.built, twin.unquoted, twin.starts_at = None, None, len(twin.changes)
        if len(sch.changes) == len(twin.changes):
            twin.supersedes = sch
        else:
            twin.site = (*sch.site[:-1], context.line)
        context.schedules.append(twin)
        return twin

    return continued


def module_of(context: Survey, function: Candidate) -> Module:
    """The function is a program of its own, unless a schedule takes it up."""

    def scheduled() -> TvmSchedule:
        context.unscheduled = [x for x in context.unscheduled if x is not function]
        context.schedules.append(sch := function.schedule())
        sch.title, sch.scheduled_at = f"{function.title}, with a schedule", context.site
        return sch

    context.unscheduled.append(function)
    context.modules.append(Module({"main": scheduled}))
    return context.modules[-1]


@FUNCTIONS.entry()
def create_prim_func(context: Survey, ops: Any, index_dtype_override: Any = None) -> Module:
    site, made = context.site, list(context.tensors)
    results = [
        x for x in listed(ops) if not (isinstance(x, Value) or (isinstance(x, Tensor) and x.formula is None))
    ]

    def schedule() -> TvmSchedule:
        sch = schedule_of(context, results, site, made)
        sch.arguments, names = arguments_of(ops), [stage.name for stage in sch.in_order]
        for at, stage in enumerate(sch.in_order):  # TVM numbers blocks that share a name
            stage.name += f"_{count}" if (count := names[:at].count(names[at])) else ""
        return sch

    return module_of(context, Candidate(site, TITLE, schedule))


@FUNCTIONS.entry("Schedule")
def tir_schedule(context: Survey, mod: Any, **options: Any) -> TirSchedule:
    if isinstance(mod, Module):
        return TirSchedule(context, mod)
    sch = TvmSchedule(context=context, title="a TensorIR schedule", site=context.site, is_excerpt=True)
    sch.stopped = context.cause(mistaken(mod, "the module", is_object=True))
    context.schedules.append(sch)
    return TirSchedule(context, Module({"main": lambda: sch}))


@FUNCTIONS.entry("IRModule", "from_expr")
def ir_module(context: Survey, functions: Any = None, *others: Any, **options: Any) -> Module:
    if isinstance(functions, Module):
        return functions
    if not isinstance(functions, dict):
        raise mistaken(functions, "the module's functions", is_object=True)
    return Module(
        {name: x.item().functions["main"] for name, x in functions.items() if isinstance(x, Module)}
    )
