"""Halide's operations as formulas over the inputs of `edge_values`, a Var `i` and an RDom `r`."""

from support.edge_values import each

HALIDE_TYPES = {
    "bool": "Bool()",
    **{f"{code.lower()}{bits}": f"{code}({bits})" for code in ("Int", "UInt") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"Float({bits})" for bits in (16, 32, 64)},
}
OPERATORS = "+ - * / // % < <= > >= == != & | ^"
MATHS = (
    "sqrt exp log erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh floor ceil trunc fract "
    "abs is_nan is_inf is_finite popcount count_leading_zeros count_trailing_zeros logical_not likely "
    "strict_float "
)
OF_TWO = (
    "min max absd atan2 div_round_to_zero mod_round_to_zero widening_add widening_sub widening_mul "
    "widen_right_add widen_right_sub widen_right_mul saturating_add saturating_sub halving_add halving_sub "
    "rounding_halving_add"
)
SHIFTS = "widening_shift_left widening_shift_right rounding_shift_left rounding_shift_right"
_TYPES = " ".join(HALIDE_TYPES.values())
FORMULAS = [
    *each("a {} b", OPERATORS),
    *each("a {} {}", OPERATORS, "3 -3 300 0.5"),
    *each("{} {} b", "100 0.5", "- / % < &"),
    *each("b {} (s - 3)", "/ %"),
    *each("hl.i32(s) {} 0", "/ %"),
    *each("a {} {}", "<< >>", "c 3 -3"),
    *each("{} {} c", "1 100", "<< >>"),
    *each("a {} {}", "+ & <", "True 2049 16777217 2147483648 4294967295"),
    *each("s ** {}", "c 0 3 -2 0.5"),
    *each("{}a", "- ~"),
    "2 ** s",
    "a * 0.1",
    "hl.round(s - 0.25)",
    "(s << 5) >> 4",
    "(s + i) * 3",
    *each("hl.{}(a)", MATHS),
    *each("hl.fast_{}(s + 1)", "exp log sin cos"),
    *each("hl.fast_{}(hl.f32(s) + 1)", "inverse inverse_sqrt"),
    *each("hl.{}(hl.select(r < 2, a, s))", "sum product maximum minimum"),
    *each("hl.{}(s, {})", "pow fast_pow hypot", "c 3"),
    *each("hl.{}(a, {})", OF_TWO, "b 3"),
    *each("hl.{}(3, a)", "min max absd"),
    *each("hl.{}(a, {})", "min max", "0.5 300 b,3 3,b"),
    *each("hl.{}(a, {})", SHIFTS, "c 3 -3 hl.u16(3)"),
    *each("hl.{}(a, b, {})", "mul_shift_right rounding_mul_shift_right", "c 3 hl.u16(3)"),
    *each("hl.clamp(a, {})", "1,7 -3,300 0.5,2.5 1.0,7.0 7,1 c,100"),
    *each("hl.select(i < 6, a, {})", "b 3 300 0.5 i<9,1,2"),
    *each("hl.select(i < 6, {})", "1,a 1,0.5"),
    "hl.select(a, 1, 2)",
    *each("hl.mux({})", "i%2,[a,b] i%2,[a,3] c,[a,s,a]"),
    *each("hl.lerp(a, s, {})", "hl.u16(c)*9000 0.25 hl.u8(77)"),
    *each("hl.lerp({}, hl.f32(c) / 8)", "a,s 0,a"),
    *each("hl.cast(hl.{}, s)", _TYPES),
    *each("hl.cast(hl.{}, a)", "Bool() Float(16) Float(32) Float(64)"),
    *each("hl.saturating_cast(hl.{}, {})", _TYPES, "a"),
    *each("a + hl.cast(a.type(), {})", "3 -3 300 2.7"),
    *each("hl.min(a, a.type().{}())", "min max"),
    *each("a + hl.{}", "i8(300) u8(3) u16(3) i64(3) f32(0.1) f64(0.1) Expr(3)"),
    *each("hl.{}(a)", "i8_sat u8_sat u32_sat"),
]
