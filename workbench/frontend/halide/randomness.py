"""Halide's random numbers. Each is a hash of its seed, its call, its definition and its coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, find, rewrite
from workbench.frontend.halide import operands
from workbench.frontend.halide.arithmetic import binary, cast, constant, literal
from workbench.frontend.halide.language import Compound, Image, RDom, Var, invalid
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.values import out_of_scope

_TYPES = {"random_float": DType.FLOAT32, "random_int": DType.INT32, "random_uint": DType.UINT32}
_PERMUTATION = (1040796640, 1121052041, 576942909)  # the coefficients of a quadratic, the highest first
_MANTISSA = 23


class Draw(Compound):
    """A random number, of these seeds, that no definition has used yet."""


def draw(m: Model, seed: Any = None, *, name: str) -> Expr:
    seeds = [] if seed is None else [operands.expression(m, seed)]
    if seeds and seeds[0].dtype not in (DType.INT32, DType.UINT32):
        raise invalid(f"The seed of {name} must be an int32, not {seeds[0].dtype}. Cast it.")
    m.assume(
        "Halide's random seed depends on how many calls and definitions the process has made so far. The "
        "workbench counts only those in this text, so a real run may produce different numbers."
    )
    m.draws += 1
    return Draw((*seeds, literal(m.draws - 1)), _TYPES[name])


def drawn(m: Model, args: Sequence[Expr], value: Expr, domain: RDom | None) -> list[Expr]:
    """The value and then the coordinates of a new definition, with each `Draw` as its hash."""
    if domain and find(Draw, *domain.conditions):
        raise out_of_scope("a random number in the condition of an RDom")
    if not find(Draw, value, *args):
        return [value, *args]
    made = sum(not stage.func.of_image for stage in m.definitions)
    made += sum(isinstance(given, Image) and not given.is_buffer for given in m.inputs)  # each has a Func
    free = [*(arg for arg in args if isinstance(arg, Var)), *(domain.vars if domain else ())]

    def rule(part: Expr) -> Expr:
        return _hash([*part.args, literal(made), *free[::-1]], part.dtype) if isinstance(part, Draw) else part

    return [rewrite(each, rule) for each in (value, *args)]


def _hash(terms: Sequence[Expr], dtype: DType) -> Expr:
    bits: Expr = constant(0, DType.UINT32)
    a, b, c = (constant(each, DType.UINT32) for each in _PERMUTATION)
    for term in terms:
        x = binary("+", bits, cast(term, DType.UINT32))
        bits = binary("+", binary("*", binary("+", binary("*", a, x), b), x), c)
    bits = binary("^", bits, binary(">>", bits, 16))
    if not dtype.is_float:
        return cast(bits, dtype)
    return binary("*", cast(binary(">>", bits, 32 - _MANTISSA), dtype), 2.0**-_MANTISSA)
