"""Executors. Nothing is run: their arguments give the example sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.frontend.interp.cpp.values import Record
from workbench.frontend.interp.values import Unknown, check_length, out_of_scope
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.overloads import METHODS, function, method
from workbench.frontend.nvfuser.cpp.values import Array, Executor, TheFusion

_COMPILED = Unknown("it is part of nvFuser's own kernel")  # a copy: nothing done to it reaches the fusion


@function("KernelExecutor", "FusionExecutor", "ExprEvalExecutor", "FusionExecutorCache")
def executor(c: Context, *options: Any, name: str) -> Executor:
    if name == "FusionExecutorCache":
        c.note(
            "nvFuser would schedule the fusion automatically at this point. The workbench shows only the "
            "schedule that the text sets. f.ask_nvfuser() shows nvFuser's."
        )
    return Executor()


@function("KernelArgumentHolder", "KernelArgumentHolder::createKernelArgumentHolder")
def argument_holder(c: Context, *arguments: Any) -> list[Any]:
    return list(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list) else arguments)


@method("compile", "compileFusion")
def compile_(c: Context, executor: Executor, fusion: TheFusion, arguments: Any = None, *options: Any) -> None:
    if c.unread:
        raise c.unread
    c.is_compiled = True
    if isinstance(arguments, list) and arguments:
        _bind(c, arguments, options)


@method("run", "runFusion", "runFusionWithInputs")
def run(c: Context, executor: Executor, arguments: Any = None, *options: Any) -> Array:
    c.is_compiled = True
    _bind(c, arguments if isinstance(arguments, list) else [arguments], options)
    return Array()


METHODS.table(
    Executor,
    {
        "fusion": lambda c, _: TheFusion(),
        "kernel compiledKernel getMostRecentKernelRuntime lastLaunchParams": lambda c, _: _COMPILED,
    },
)


@method("push")
def push_arguments(c: Context, holder: list[Any], arguments: list[Any]) -> None:
    c.require_certain()
    holder += arguments
    check_length(len(holder))


@function("testValidate")
def validate(c: Context, *arguments: Any) -> None:
    c.note("It validates nvFuser's results. Use f.check() to validate the fusion here.")


@function("GpuLower")
def lowered(c: Context, fusion: TheFusion, *options: Any) -> Unknown:
    c.is_compiled = True
    c.passed_over = "It lowers a copy of the fusion. Use f.kernel() to lower the fusion here."
    return _COMPILED


@function("scheduleAndRun", "SchedulerEntry::scheduleWith")
def schedule_automatically(
    c: Context, fusion: TheFusion, scheduler: Any, arguments: list[Any], *options: Any
) -> None:
    _bind(c, arguments, options)
    raise out_of_scope("nvFuser's automatic schedulers")


def _bind(c: Context, arguments: list[Any], options: Sequence[Any]) -> None:
    if c.unknown_condition:
        return
    if why_not := c.inputs.bind(arguments):
        c.recording.assume("the arguments of the run", why_not)
    for option in options:
        if isinstance(option, Record):
            c.inputs.bind_launch(option.fields)
