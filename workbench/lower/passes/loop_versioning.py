"""Loop versioning: a copy of a loop without its predicates, behind one test that implies them all.

`hoist_predicates` makes the copy for every target. A GPU versions the loops that the schedule marks, with
`unswitch`. The CPU back end chooses its own: tiles, and runs of vector lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from workbench.arith.expr import FALSE, TRUE, Call, Expr, all_of, call, conjuncts
from workbench.arith.printer import format_expr
from workbench.arith.prover import is_never, is_static, variables_of
from workbench.arith.simplify import simplify
from workbench.arith.worst_case import worst_case
from workbench.ids import AxisId
from workbench.ir.domain import ParallelType
from workbench.lower import kernel_ir as kir
from workbench.lower.queries import cells_in, synchronises, with_loops

# From a predicate and the loops around it, a test outside those that passes only if it always holds.
Hoist = Callable[[Expr, tuple[kir.For, ...]], Expr | None]


@dataclass(frozen=True, slots=True)
class FastPath:
    """A body without some of its predicates, and the test under which it may run in the original's place."""

    test: Expr
    body: kir.Body


def hoist_predicates(body: kir.Body, hoist: Hoist, *, in_padding: bool = False) -> FastPath:
    """Take out each predicate that `hoist` finds a test for. A branch with two sides stays as it is.

    With `in_padding`, the condition of a `where` that picks between a load and a constant counts as one too.
    """
    tests: list[Expr] = []

    def remaining(condition: Expr, loops: tuple[kir.For, ...]) -> Expr:
        found = {part: hoist(part, loops) or FALSE for part in conjuncts(condition)}
        tests.extend(test for test in found.values() if test != FALSE)
        return all_of(part for part, test in found.items() if test == FALSE)

    def without_padding(expr: Expr, loops: tuple[kir.For, ...]) -> Expr:
        if not (isinstance(expr, Call) and expr.function == "where"):
            return expr
        condition, inside, padding = expr.args
        if cells_in(padding) or not cells_in(inside):
            return expr
        kept = remaining(condition, loops)
        return inside if kept == TRUE else call("where", kept, inside, padding)

    def stripped(inner: kir.Body, loops: tuple[kir.For, ...]) -> Iterator[kir.Statement]:
        for statement in inner:
            if isinstance(statement, kir.For):
                yield replace(statement, body=tuple(stripped(statement.body, (*loops, statement))))
            elif isinstance(statement, kir.If) and not statement.otherwise:
                kept = remaining(statement.condition, loops)
                yield from kir.guarded(kept, tuple(stripped(statement.body, loops)))
            elif isinstance(statement, kir.Store) and in_padding:
                yield from kir.rewrite_expressions((statement,), partial(without_padding, loops=loops))
            else:
                yield statement

    fast = tuple(stripped(body, ()))
    return FastPath(all_of(tests), fast)


def unswitch(body: kir.Body) -> kir.Body:
    """Test once, before an Unswitch or Unroll loop, that none of its iterations is out of range.

    >>> print_nest(unswitch(parse_nest('''
    ... tx in range(32)
    ... for i in range(4):  # Unroll
    ...   if i * 32 + tx < 100:
    ...     y[i * 32 + tx] = 0.0''')))
    if tx < 4:
      for i in range(4):  # Unroll
        y[i * 32 + tx] = 0.0
    else:
      for i in range(4):  # Unroll
        if i * 32 + tx < 100:
          y[i * 32 + tx] = 0.0
    """

    def suits(loop: kir.For) -> bool:
        # Threads may take different sides of the test, and must not wait for each other there.
        return loop.parallel in (ParallelType.UNSWITCH, ParallelType.UNROLL) and not synchronises(loop)

    def version(loop: kir.For) -> kir.Body:
        fast = hoist_predicates((loop,), _worst_case)
        return fast.body if fast.test == TRUE else (kir.If(simplify(fast.test), fast.body, (loop,)),)

    return kir.replace_outermost(body, suits, version)


def unswitch_notes(body: kir.Body, name_of: Callable[[AxisId], str]) -> Iterator[str]:
    """A note for each Unswitch loop that leaves a test of its own iterations inside."""
    for loop in kir.find_statements(kir.For, body):
        if loop.parallel is not ParallelType.UNSWITCH or not loop.axes:
            continue
        opening = f"The Unswitch loop of {name_of(loop.axes[-1])}"
        if synchronises(loop):
            if kir.find_statements(kir.If, loop.body):
                yield (
                    f"{opening} hoists no predicate, because it contains a sync, so all threads must take "
                    "the same branch."
                )
            continue
        for branch, loops in with_loops((loop,)):
            for test in conjuncts(branch.condition) if isinstance(branch, kir.If) else ():
                if _worst_case(test, loops) == FALSE:
                    yield (
                        f"{opening} leaves the predicate `{format_expr(test)}` inside, because it "
                        "fails in some iteration of every tile, so a branch without it would never run. The "
                        "result is correct, but each iteration evaluates that predicate."
                    )


def _worst_case(test: Expr, loops: tuple[kir.For, ...]) -> Expr | None:
    """A test outside the loops that implies this one. It is FALSE if no tile would pass that."""
    over = {loop.var for loop in loops}
    if over.isdisjoint(variables_of(test)) or not is_static(test) or not (found := worst_case(test, over)):
        return None
    return FALSE if is_never(hoisted := simplify(found.test)) else hoisted
