"""Cutting a kernel into regions: stretches that one thread can finish before the next starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from workbench.arith.expr import Call, Expr, Var, all_of, as_int, call, conjuncts
from workbench.backends.cpu.facts import buffers_in, is_index, synchronises, variables
from workbench.lower.kernel_ir import Allocate, Body, For, If, Statement, map_bodies


@dataclass(frozen=True, slots=True)
class Region:
    """`body`, for the threads whose indices are below `limits`."""

    body: Body
    limits: Mapping[Var, int]


def cut(body: Body, axes: list[Var], in_step: Callable[[For], bool]) -> Iterator[Region | Statement]:
    """The regions, and between them the statements that the whole block runs together.

    Those are the ones with a sync inside, and the loops that are better run `in_step`.
    """
    region = Region((), {})
    waiting: Body = ()
    for statement in _guards_inside(_allocate_late(body), axes, in_step):
        if isinstance(statement, Allocate):
            waiting += (statement,)
            continue
        if synchronises(statement) or _has_loop(statement, in_step):
            yield from [region] if region.body else []
            yield statement
            region = Region((), {})
        else:
            limits, rest = _as_limits(statement, axes)
            if limits != region.limits:
                yield from [region] if region.body else []
                region = Region((), limits)
            region = Region(region.body + waiting + rest, limits)
        waiting = ()
    yield from [region] if region.body else []


def _has_loop(statement: Statement, in_step: Callable[[For], bool]) -> bool:
    """Whether it is or holds such a loop, under conditions on indices at most."""
    if isinstance(statement, If):
        inside = statement.body + statement.otherwise
        return is_index(statement.condition) and any(_has_loop(inner, in_step) for inner in inside)
    return isinstance(statement, For) and (
        in_step(statement) or any(_has_loop(inner, in_step) for inner in statement.body)
    )


def _guards_inside(body: Body, axes: list[Var], in_step: Callable[[For], bool]) -> Iterator[Statement]:
    """Move the conditions on threads into the loops that run in step."""

    def guarded(condition: Expr, inner: Body) -> Iterator[Statement]:
        for statement in _guards_inside(_allocate_late(inner), axes, in_step):
            if _has_loop(statement, in_step):
                yield map_bodies(statement, lambda nested: tuple(guarded(condition, nested)))
            else:
                yield statement if isinstance(statement, Allocate) else If(condition, (statement,))

    for statement in body:
        if (
            isinstance(statement, If)
            and not variables(statement.condition).isdisjoint(axes)
            and not synchronises(statement)
            and _has_loop(statement, in_step)
        ):
            yield from guarded(statement.condition, statement.body)
            yield from guarded(call("not", statement.condition), statement.otherwise)
        else:
            yield statement


def _allocate_late(body: Body) -> Body:
    """Move each allocation down to its first use, so that it lands in the region that needs it."""
    result: list[Statement] = []
    waiting = {}
    for statement in body:
        if isinstance(statement, Allocate):
            waiting[statement.buffer] = statement
        else:
            used = buffers_in((statement,)) if waiting else {}
            result += [waiting.pop(buffer) for buffer in used if buffer in waiting]
            result.append(statement)
    return tuple(result)


def _as_limits(statement: Statement, axes: list[Var]) -> tuple[dict[Var, int], Body]:
    """Take `thread < n` and `thread == 0` out of a statement's predicate, to be the bounds of loops."""
    if isinstance(statement, For) and len(statement.body) == 1:
        limits, inner = _as_limits(statement.body[0], axes)
        return limits, (replace(statement, body=inner),)
    if not isinstance(statement, If) or statement.otherwise:
        return {}, (statement,)
    limits, rest = {}, []
    for part in conjuncts(statement.condition):
        axis = part.children[0] if isinstance(part, Call) and len(part.args) == 2 else None
        if isinstance(axis, Var) and axis in axes and (limit := _limit(part)) > 0:
            limits[axis] = min(limit, limits.get(axis, axis.extent))
        else:
            rest.append(part)
    return limits, (If(all_of(rest), statement.body),) if rest else statement.body


def _limit(part: Expr) -> int:
    assert isinstance(part, Call)
    number = as_int(part.args[1])
    if part.function == "lt" and number is not None:
        return number
    return int(part.function == "eq" and number == 0)
