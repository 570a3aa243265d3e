"""How an index or a condition varies over lanes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import lru_cache

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, Call, Expr, Var, all_of, call, conjuncts
from workbench.arith.simplify import Linear, linear, simplify
from workbench.backends.cpu.queries import division_by_constant, is_index
from workbench.lower.queries import variables

Lanes = tuple[Var, ...]  # a vector holds every combination of their values, with the last moving fastest


@dataclass(frozen=True, slots=True)
class Pattern:
    """Where `holds` does, lane `n` of an index is `base + offsets[n]`. Neither expression has lanes."""

    base: Expr
    offsets: tuple[int, ...]
    holds: Expr = TRUE


def varies(expr: Expr, lanes: Lanes) -> bool:
    return not variables(expr).isdisjoint(lanes)


@lru_cache(256)
def lane_values(lanes: Lanes, var: Var) -> tuple[int, ...]:
    position = lanes.index(var)
    return tuple(point[position] for point in itertools.product(*(range(lane.extent) for lane in lanes)))


@lru_cache(1 << 12)
def pattern(index: Expr, lanes: Lanes) -> Pattern | None:
    """None if the offsets are not known before the kernel runs."""
    whole = linear(index)
    base, offsets, holds = Linear({}, whole.constant), [0] * len(lane_values(lanes, lanes[0])), []
    for atom, coefficient in whole.terms.items():
        if not varies(atom, lanes):
            base += Linear({atom: coefficient})
        elif part := _atom_pattern(atom, lanes):
            base += linear(part.base) * coefficient
            offsets = [total + coefficient * own for total, own in zip(offsets, part.offsets, strict=True)]
            holds.append(part.holds)
        else:
            return None
    lowest = min(offsets)
    start = simplify((base + Linear({}, lowest)).expr())
    return Pattern(start, tuple(offset - lowest for offset in offsets), all_of(holds))


def _atom_pattern(atom: Expr, lanes: Lanes) -> Pattern | None:
    if isinstance(atom, Var):
        return Pattern(Linear({}).expr(), lane_values(lanes, atom))
    if isinstance(atom, Call) and atom.function in ("min", "max") and is_index(atom):
        return _clamp_pattern(atom, lanes)
    division = division_by_constant(atom)
    if not division or not (inner := pattern(division[1], lanes)):
        return None
    function, _, divisor = division
    quotient, rest = linear(inner.base).divide(divisor)
    if not rest.terms:
        pairs = [divmod(rest.constant + offset, divisor) for offset in inner.offsets]
        base = Linear({}) if function == "mod" else quotient
        return Pattern(base.expr(), tuple(pair[function == "mod"] for pair in pairs), inner.holds)
    if max(inner.offsets) >= divisor:
        return None
    # Most runs of lanes lie between two multiples of the divisor.
    remainder = simplify(inner.base % divisor)
    holds = all_of([inner.holds, simplify(remainder < divisor - max(inner.offsets))])
    if function == "mod":
        return Pattern(remainder, inner.offsets, holds)
    return Pattern(simplify(inner.base // divisor), (0,) * len(inner.offsets), holds)


def _clamp_pattern(clamp: Call, lanes: Lanes) -> Pattern | None:
    """Most runs of lanes do not reach the limit."""
    limit, moving = sorted(clamp.args, key=lambda arg: varies(arg, lanes))
    if varies(limit, lanes) or not (inner := pattern(moving, lanes)):
        return None
    clear = inner.base + max(inner.offsets) <= limit if clamp.function == "min" else limit <= inner.base
    return Pattern(inner.base, inner.offsets, all_of([inner.holds, simplify(clear)]))


def excess(condition: Expr) -> Expr | None:
    """For an inequality between indices, what is negative just where it holds."""
    if not isinstance(condition, Call) or condition.function not in ("lt", "le") or not is_index(condition):
        return None
    left, right = condition.args
    return left - right - int(condition.function == "le") if left.dtype is DType.INT64 else None


def excess_pattern(condition: Expr, lanes: Lanes) -> Pattern | None:
    over = excess(condition)
    return None if over is None else pattern(over, lanes)


def _negated(condition: Expr) -> Expr | None:
    is_negation = isinstance(condition, Call) and condition.function == "not" and is_index(condition)
    return condition.children[0] if is_negation else None


@lru_cache(1 << 12)
def in_all_lanes(condition: Expr, lanes: Lanes) -> Expr | None:
    """A test without lanes that passes only if the condition holds in all of them, if there is one."""
    tests = []
    for part in conjuncts(condition):
        if over := excess_pattern(part, lanes):
            tests += [over.holds, simplify(over.base + max(over.offsets) < 0)]
        elif not varies(part, lanes):
            tests.append(part)
        elif (negated := _negated(part)) is not None and in_all_lanes(negated, lanes) is not None:
            tests.append(in_no_lane(negated, lanes))
        else:
            return None
    return all_of(tests)


@lru_cache(1 << 12)
def in_no_lane(condition: Expr, lanes: Lanes) -> Expr:
    """A test without lanes that passes only if the condition fails in all of them."""
    test: Expr = FALSE
    for part in conjuncts(condition):
        if over := excess_pattern(part, lanes):
            test = call("or", test, all_of([over.holds, over.base >= 0]))
        elif is_index(part) and not varies(part, lanes):
            test = call("or", test, call("not", part))
        elif (negated := _negated(part)) is not None:
            test = call("or", test, in_all_lanes(negated, lanes) or FALSE)
    return simplify(test)
