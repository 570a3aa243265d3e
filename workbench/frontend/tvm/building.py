"""The calls that start a schedule, or say what its arguments are."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.diagnostics import Error
from workbench.frontend.interp.python.values import Function, Instance
from workbench.frontend.tvm.modules import Module
from workbench.frontend.tvm.plan import Plan
from workbench.frontend.tvm.schedules import Operation, Schedule
from workbench.frontend.tvm.tensors import Tensor, listed, sinks, tensor_of
from workbench.frontend.tvm.tir import TirSchedule
from workbench.frontend.tvm.values import Value, mistaken

if TYPE_CHECKING:
    from workbench.frontend.tvm.session import Session

TITLE = "a TVM tensor expression"


def plan_for(session: Session, given: list[Any], site: tuple[int, ...], made: list[Tensor]) -> Plan:
    """`made` are the tensors so far. If what is `given` cannot be read, the latest of them are kept."""
    plan = Plan(session, TITLE, site)
    try:
        tensors = [tensor_of(x.tensor if isinstance(x, Operation) else x) for x in given]
    except Error as error:
        stop = session.cause(error)
        used = {tensor for other in session.plans for tensor in other.numbers}
        kept = [tensor for tensor in made if tensor not in used]
        plan.define(sinks(kept), kept)
        plan.stopped = stop
    else:
        plan.define([output for tensor in tensors for output in tensor.outputs or [tensor]])
    plan.is_excerpt = not plan.definitions
    return plan


def create_schedule(session: Session, ops: Any) -> Schedule:
    session.plans.append(plan := plan_for(session, listed(ops), session.site, session.tensors))
    plan.title = f"{TITLE}, with a schedule"
    return Schedule(plan)


def default_schedule(session: Session, outs: Any, *others: Any) -> Schedule:
    session.assume("TOPI's schedules are not read: every stage is left at root.")
    return create_schedule(session, others[0] if others and not isinstance(listed(outs)[0], Tensor) else outs)


def _arguments(given: Any) -> list[Tensor | Value] | None:
    items: list[Any] = list(given) if isinstance(given, list | tuple) else [None]
    return items if all(isinstance(item, Tensor | Value) for item in items) else None


def build(session: Session, inputs: Any = None, args: Any = None, *others: Any, **options: Any) -> Any:
    session.runs += 1
    inputs = options.get("sch", options.get("inp", options.get("mod", inputs)))
    if isinstance(inputs, Schedule):
        inputs.plan.mark_built()
        inputs.plan.arguments = _arguments(args) or inputs.plan.arguments
        if inputs.plan.arguments is None and args is not None:
            inputs.plan.remark("The arguments are not known, so the inputs are in the order of their making.")
    else:
        session.argument_lists += filter(None, [_arguments(args)])
    return (
        session.passed_over("what TVM builds")
        if not isinstance(inputs, Schedule | Module)
        else session.unknown_here()
    )


def create_prim_func(session: Session, ops: Any, index_dtype_override: Any = None) -> Module:
    site, made = session.site, list(session.tensors)
    given = [x for x in listed(ops) if not isinstance(x, Value)]

    def plan() -> Plan:
        results = [x for x in given if not isinstance(x, Tensor) or x.formula is not None]
        found = plan_for(session, results, site, made)
        found.arguments = _arguments(ops)
        names = [stage.name for stage in found.present]
        for at, stage in enumerate(found.present):  # TVM numbers blocks that share a name
            stage.name += f"_{count}" if (count := names[:at].count(names[at])) else ""
        return found

    return session.module(site, plan, TITLE)


def tir_schedule(session: Session, mod: Any, **options: Any) -> TirSchedule:
    if not isinstance(mod, Module):
        stop = session.cause(mistaken(mod, "the module"))
        session.plans.append(
            plan := Plan(session, "a TensorIR schedule", session.site, stopped=stop, is_excerpt=True)
        )
        mod = Module({"main": lambda: plan})
    return TirSchedule(mod)


def ir_module(session: Session, functions: Any = None, *others: Any, **options: Any) -> Module:
    if isinstance(functions, Module):
        return functions
    if not isinstance(functions, dict):
        raise mistaken(functions, "the module's functions")
    return Module({name: x.main.functions["main"] for name, x in functions.items() if isinstance(x, Module)})


def target(session: Session, target: Any = None, host: Any = None, **options: Any) -> Any:
    if not isinstance(target, str):
        return target if isinstance(target, Instance) else session.unknown_here()
    kind = "cuda" if target.startswith("nvidia/") else target.partition(" ")[0]
    limits = {"max_num_threads": 1024, "thread_warp_size": 32} if kind == "cuda" else {}
    keys = {"keys": {"cuda": ["cuda", "gpu"], "llvm": ["cpu"]}[kind]} if kind in ("cuda", "llvm") else {}
    return Instance({"kind": Instance({"name": kind}), "target_name": kind, **limits, **keys})


def current_target(session: Session, allow_none: Any = True) -> Any:
    session.assume("The current target is taken to be CUDA.")
    return target(session, "cuda")


def task(session: Session, func: Any = None, args: Any = (), *others: Any, **options: Any) -> Any:
    """A tuning task calls its function, whose knobs take their first values."""
    function = options.get("task_name", func)
    function = session.templates.get(function) if isinstance(function, str) else function
    if isinstance(function, Function) and isinstance(args, list | tuple):
        session.argument_lists += filter(None, [_arguments(session.apply(function, list(args), {}))])
    return session.passed_over("a tuning task")


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "create_schedule": create_schedule,
    "create_prim_func": create_prim_func,
    "Schedule": tir_schedule,
    **dict.fromkeys(("build", "lower", "compile"), build),
    **dict.fromkeys(("IRModule", "from_expr"), ir_module),
    **dict.fromkeys(("create", "SearchTask", "create_task"), task),
    "Target": target,
    **dict.fromkeys(("current", "current_target"), current_target),
}
