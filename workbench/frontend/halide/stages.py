"""The stages that a pipeline's outputs need, and their formulas with coordinates as 64-bit indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from workbench.arith.dtypes import DType
from workbench.arith.expr import COMPARISONS, Call, Const, Expr, call, cast, find, rewrite
from workbench.frontend.halide.arithmetic import UNWRAPPED
from workbench.frontend.halide.language import (
    Access,
    Definition,
    Func,
    Image,
    Measure,
    Param,
    Promise,
    RVar,
    Var,
)
from workbench.frontend.halide.model import Model

_ON_INDICES = {"add", "sub", "mul", "neg", "abs", "floordiv", "ceildiv", "mod", "div", "fmod", "min", "max"}


def needed(m: Model, outputs: Sequence[Func]) -> dict[Definition, Expr]:
    """Each stage, after those that it reads. The formulas read images and stages, no longer Funcs."""
    formulas: dict[Definition, Expr] = {}
    pending = [func.definitions[-1] for func in outputs]
    while pending:
        if (stage := pending.pop()) not in formulas:
            formulas[stage] = _linked(stage)
            pending += producers(formulas[stage])
    ordered: dict[Definition, Expr] = {}
    pending = [stage for stage in reversed(m.definitions) if stage in formulas]
    while pending:
        if waiting := [stage for stage in producers(formulas[pending[-1]]) if stage not in ordered]:
            pending += waiting
        else:
            ordered[pending[-1]] = formulas[pending[-1]]
            pending.pop()
    return ordered


def producers(formula: Expr) -> list[Definition]:
    return [read.source for read in find(Access, formula) if isinstance(read.source, Definition)]


def _linked(stage: Definition) -> Expr:
    def rule(part: Expr) -> Expr:
        if not isinstance(part, Access):
            return part
        if isinstance(part.source, Definition):  # a constant start is no stage of its own
            return part.source.formula if isinstance(part.source.formula, Const) else part
        source = _stand_in(part.source, stage.func)
        return replace(part, source=source.definitions[-1] if isinstance(source, Func) else source)

    load = stage.func.as_load
    is_direct = load and isinstance(load.source, Image) and _stand_in(load.source, stage.func) is load.source
    return load if load and is_direct and not stage.index else rewrite(stage.formula, rule)


def _stand_in(source: Func | Image, reader: Func) -> Func | Image:
    while reader not in source.wrappers.values():
        if (wrapper := source.wrappers.get(reader) or source.wrappers.get(None)) is None:
            break
        source = wrapper
    return source


def is_static(expr: Expr) -> bool:
    return not find(Access, expr)


class Widener:
    """Halide's coordinates are int32. Indices and tests on them go to int64, for the simplifier."""

    def __init__(self, resolve: Callable[[Measure | Param], Expr]) -> None:
        self._resolve = resolve
        self.value = cache(self._value)
        self.index = cache(self._index)

    def _value(self, expr: Expr) -> Expr:
        match expr:
            case Var() | RVar() | Measure():
                return cast(self.index(expr), expr.dtype)
            case Param():
                return cast(self._resolve(expr), expr.dtype)
            case Access():
                return expr.with_children(tuple(map(self.index, expr.args)))
            case Call(args=(a, b)) if (
                expr.function in COMPARISONS and a.dtype in UNWRAPPED and is_static(expr)
            ):
                return call(expr.function, self.index(a), self.index(b))
        return expr.with_children(tuple(map(self.value, expr.children)))

    def _index(self, expr: Expr) -> Expr:
        match expr:
            case Var() | RVar():
                return replace(expr, dtype=DType.INT64)
            case Measure() | Param():
                return cast(self._resolve(expr), DType.INT64)
            case Promise() if expr.dtype in UNWRAPPED:
                return expr.with_children(tuple(map(self.index, expr.children)))
            case Call() if expr.dtype in UNWRAPPED:
                return self._arithmetic(expr)
        return cast(self.value(expr), DType.INT64)

    def _arithmetic(self, expr: Call) -> Expr:
        match expr.function, expr.args:
            case function, args if function in _ON_INDICES:
                return call(function, *map(self.index, args))
            case "where", (test, chosen, other):
                return call("where", self.value(test), self.index(chosen), self.index(other))
            case "cast", (
                Call(function="cast", args=(Call(function="abs", args=(x,)),), dtype=DType.UINT32),
            ):
                if x.dtype is DType.INT32:
                    return call("max", self.index(x), -self.index(x))
            case "cast", (x,) if x.dtype is DType.INT32 or (isinstance(x, Param) and x.dtype is DType.INT64):
                return self.index(x)
        return cast(self.value(expr), DType.INT64)
