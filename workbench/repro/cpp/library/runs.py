"""Executors. Nothing is run: their arguments give the example sizes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from workbench.repro.cpp.context import Context
from workbench.repro.cpp.overloads import function, method
from workbench.repro.cpp.values import Array, TheFusion, Unknown


@dataclass(frozen=True, slots=True)
class Executor:
    pass


@function("KernelExecutor", "FusionExecutor", "FusionExecutorCache")
def executor(c: Context, *options: Any) -> Executor:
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
        _bind(c, arguments)


@method("run", "runFusion", "runFusionWithInputs")
def run(c: Context, executor: Executor, arguments: Any = None, *options: Any) -> Array:
    c.is_compiled = True
    _bind(c, arguments if isinstance(arguments, list) else [arguments])
    return Array()


@method("fusion")
def compiled_fusion(c: Context, executor: Executor) -> TheFusion:
    return TheFusion()


@method("kernel", "compiledKernel", "getMostRecentKernelRuntime", "lastLaunchParams")
def compiled(c: Context, executor: Executor) -> Unknown:
    """A copy: nothing done to it reaches the fusion."""
    return Unknown("it is part of nvFuser's own kernel")


@function("testValidate")
def validate(c: Context, *arguments: Any) -> None:
    c.note("It compares nvFuser's results; check() does that here.")


def _bind(c: Context, arguments: list[Any]) -> None:
    if not c.doubt and (why_not := c.inputs.bind(arguments)):
        c.note(why_not)
