"""Loop versioning for the CPU: predicates are tested once for a tile or a run of lanes, so only edges pay."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.arith.expr import FALSE, TRUE, Call, Expr, Var, all_of, call, conjuncts, find
from workbench.arith.prover import variables_of
from workbench.arith.simplify import simplify
from workbench.backends.cpu.queries import Lanes, in_all_lanes, is_index, pattern, varies
from workbench.ir.domain import ParallelType
from workbench.lower.kernel_ir import (
    Body,
    For,
    If,
    expressions,
    find_statements,
    replace_outermost,
    statements,
)
from workbench.lower.passes.loop_versioning import FastPath, hoist_predicates
from workbench.lower.queries import accesses, trips

_SHORT = 16  # a predicate is tested for all the iterations at once of loops with so few between them
_WORTH_A_COPY = 3  # so many accesses, each with a test of its own


@dataclass(frozen=True, slots=True)
class WholeOrEdge(If):
    """A versioned loop. Its second side is cold, so short code matters more there than fast code."""


def interior(body: Body, lanes: Lanes) -> FastPath:
    """The body of a run of lanes, without the predicates that differ from lane to lane.

    The test also makes sure that accesses which divide or clamp their indices are plain vectors.

    >>> [run] = parse_nest('''
    ... bx in range(13)
    ... for i in range(8):  # Vectorize
    ...   if bx * 8 + i < 100:
    ...     y[bx * 8 + i] = 0.0''')
    >>> fast = interior(run.body, (run.var,))
    >>> print_nest([If(fast.test, fast.body)])
    if bx < 12:
      y[bx * 8 + i] = 0.0
    """

    def hoist(part: Expr, loops: tuple[For, ...]) -> Expr | None:
        over, inner_lanes = _covered(part, loops), tuple(loop.var for loop in loops if loop.is_vectorized)
        if over is None or part in opposed or not varies(part, lanes + inner_lanes):
            return None
        return in_all_lanes(part, lanes + over)

    opposed = _opposed_conditions(body)
    inside = hoist_predicates(body, hoist, in_padding=True)
    regular = {}
    for cell, loops in accesses(inside.body):
        own = pattern(cell.index, lanes) if is_index(cell.index) else None
        if own and own.holds not in (TRUE, FALSE) and not varies(own.holds, [loop.var for loop in loops]):
            regular[cell] = own.holds
    if inside.test == TRUE and len(regular) < _WORTH_A_COPY:
        return inside
    return FastPath(all_of([inside.test, *regular.values()]), inside.body)


def _opposed_conditions(body: Body) -> set[Expr]:
    """The conditions whose opposites are tested too, as for the parts of a cat. No run could pass both."""
    calls = find(Call, *(expr for statement in statements(body) for expr in expressions(statement)))
    tests = {part for x in calls if x.function == "where" for part in conjuncts(x.args[0]) if is_index(part)}
    simplified = set(map(simplify, tests))
    return {test for test in tests if _opposite(test) in simplified}


def _opposite(test: Expr) -> Expr | None:
    match test:
        case Call("lt" | "le" as function, (left, right)):
            return simplify(call("le" if function == "lt" else "lt", right, left))
    return None


def version_tile_loops(body: Body) -> Body:
    """Give each long loop around a tile a copy for the tiles that are whole, which can stay in registers.

    >>> print_nest(version_tile_loops(parse_nest('''
    ... bx in range(3)
    ... for k in range(64):
    ...   for i in range(4):  # Unroll
    ...     if bx * 4 + i < 10:
    ...       y[i] = y[i] + x[k]''')))
    if bx < 2:
      for k in range(64):
        for i in range(4):  # Unroll
          y[i] = y[i] + x[k]
    else:
      for k in range(64):
        for i in range(4):  # Unroll
          if bx * 4 + i < 10:
            y[i] = y[i] + x[k]
    """

    def version(loop: For) -> Body:
        def hoist(part: Expr, loops: tuple[For, ...]) -> Expr | None:
            over = None if loop.var in variables_of(part) else _covered(part, loops)
            return None if over is None else in_all_lanes(part, over) if over else part

        if loop.is_vectorized:  # code generation versions what is inside it, with `interior`
            return (loop,)
        whole = hoist_predicates(loop.body, hoist, in_padding=True)
        fast = (replace(loop, body=whole.body),)
        return fast if whole.test == TRUE else (WholeOrEdge(whole.test, fast, (loop,)),)

    return replace_outermost(body, lambda loop: loop.is_vectorized or _is_around_tile(loop), version)


def _is_around_tile(loop: For) -> bool:
    inner = [each for each in find_statements(For, loop.body) if not each.is_vectorized]
    is_unrolled = any(each.parallel is ParallelType.UNROLL for each in inner)
    is_tile = is_unrolled and all(each.var.extent <= _SHORT for each in inner)
    return is_tile and loop.parallel is ParallelType.SERIAL and loop.var.extent >= _SHORT // 2


def _covered(condition: Expr, loops: tuple[For, ...]) -> tuple[Var, ...] | None:
    """The variables that a test outside `loops` must range over. None for too many values, or for data."""
    used = [loop for loop in loops if loop.var in variables_of(condition)]
    is_short = trips(loop for loop in used if not loop.is_vectorized) <= _SHORT
    return tuple(loop.var for loop in used) if is_short and is_index(condition) else None
