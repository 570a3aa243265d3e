"""Every operator and intrinsic, against the real Halide.

Each formula is tried with one choice of types that Halide takes. Set HALIDE_ALL_TYPES to try them all.
"""

import os
import random
import re

import numpy as np
import pytest

import workbench as wb
from support.edge_values import LENGTH, assert_close, indexed, inputs_of, types_for
from support.halide_cases import FORMULAS, HALIDE_TYPES
from support.random_halide import baseline_target

hl = pytest.importorskip("halide")
pytestmark = pytest.mark.filterwarnings("ignore:The floating-point value")

BATCH = 16
# Halide refuses these for some types, but they can mean only one thing. docs/reference/halide.md lists them.
READ_ALL_THE_SAME = re.compile(r"erf|fast_|is_|mux|clamp\(a, c|shift.*bool")
# Python has spellings that C++ lacks, and its min and max make a literal an int32.
PYTHON_ONLY = re.compile(r"//|\*\*|logical_not|f64|\d{10}|m(?:in|ax)\(.*\d")


def in_python(formula, inputs):
    params = "".join(
        f"{name} = hl.ImageParam(hl.{HALIDE_TYPES[x.dtype.name]}, 1)\n" for name, x in inputs.items()
    )
    return (
        f"import halide as hl\ni, r, out = hl.Var('i'), hl.RDom([(0, 3)]), hl.Func('out')\n{params}"
        f"out[i] = {indexed(formula, '[i]')}\n"
        f"out.compile_to_callable([{', '.join(inputs)}])\nout.realize([{LENGTH}])\n"
    )


def in_cpp(formula, inputs):
    params = "".join(f"ImageParam {name}({HALIDE_TYPES[x.dtype.name]}, 1);\n" for name, x in inputs.items())
    value = (
        indexed(formula, "(i)").replace("hl.", "").replace("True", "true").replace("[", "{").replace("]", "}")
    )
    value = re.sub(r"\d\.\d+", r"\g<0>f", value)
    return (
        f"Var i;\nRDom r(0, 3);\n{params}Func out;\nout(i) = {value};\n"
        f"out.compile_to_callable({{{', '.join(inputs)}}});\nout.realize({{{LENGTH}}});\n"
    )


def by_halide(formula, inputs):
    """Halide's expression, or None if it refuses the formula."""
    names = {"hl": hl, "i": hl.Var("i"), "r": hl.RDom([(0, 3)])}
    for name, x in inputs.items():
        names[name] = hl.Buffer(x.view(np.ulonglong) if x.dtype == np.uint64 else x).copy()
    try:
        return eval(indexed(formula, "[i]"), names)
    except (hl.HalideError, RuntimeError):
        return None


def choices_of_types(formula):
    """Mixed types and 8-bit ones come first, because the rules for types show in them."""
    choices = [types for types in types_for(formula) if "bfloat16" not in types]
    random.Random(formula).shuffle(choices)
    return sorted(choices, key=lambda types: types[0] == types[1] and not types[0].endswith("8"))


def compare(formula, types, fusions, expected):
    """Halide promises nothing of infinities and NaNs."""
    inputs = inputs_of(formula, types).values()
    for fusion in fusions:
        [got] = fusion.run(*inputs, backend="reference")
        assert got.dtype == expected.dtype, (formula, types)
        print(formula, types)
        is_finite = np.isfinite([x.astype("f8") for x in (*inputs, got)]).all(axis=0)
        assert_close(got, expected, types, is_finite, is_approximate="fast_" in formula)


def compare_all(cases):
    """One Func with a tuple of values compiles much sooner than a Func for each."""
    func = hl.Func()
    func[hl.Var("i")] = (hl.Expr(0), *(expr for *_, expr in cases))
    _, *results = func.realize([LENGTH], baseline_target())
    for (formula, types, fusions, _), result in zip(cases, results, strict=True):
        compare(formula, types, fusions, np.array(result))


@pytest.mark.parametrize("first", range(0, len(FORMULAS), BATCH))
def test_a_formula_has_halides_type_and_values_or_stops_where_halide_refuses_it(first):
    cases = []
    for formula in FORMULAS[first : first + BATCH]:
        for types in choices_of_types(formula):
            inputs = inputs_of(formula, types)
            spellings = [in_python] if PYTHON_ONLY.search(formula) else [in_python, in_cpp]
            fusions = [wb.paste(spelling(formula, inputs)) for spelling in spellings]
            stops = [fusion.stopped for fusion in fusions]
            if (expr := by_halide(formula, inputs)) is None:
                assert all(stops) or READ_ALL_THE_SAME.search(f"{formula} {types}"), (formula, types)
            elif any(stops):
                assert is_beyond_the_reader(formula, types), (formula, types, stops)
            else:
                cases.append((formula, types, fusions, expr))
                if "HALIDE_ALL_TYPES" not in os.environ:
                    break
    for start in range(0, len(cases), BATCH):
        compare_all(cases[start : start + BATCH])


def is_beyond_the_reader(formula, types):
    """Arithmetic on bools, integer functions of floats, and what needs 128 bits."""
    is_for_integers = re.search(r"[&|^]|<<|>>|shift|widen|halving|saturating_(?:add|sub)", formula)
    return "bool" in types or (is_for_integers and re.search("float|64", " ".join(types)))


@pytest.mark.parametrize(
    ("formula", "types"),
    [
        ("hl.widening_add(a, b)", ("int8", "uint8")),
        ("hl.widening_sub(a, b)", ("int16", "uint32")),
        ("hl.widening_mul(a, b)", ("uint8", "int16")),
        ("hl.fast_pow(s, c)", ("float64", "float64")),
        ("hl.lerp(a, s, hl.u16(c) * 9000)", ("float16", "float16")),
        ("100 % b", ("float16", "float16")),
    ],
)
def test_types_that_a_sample_may_miss(formula, types):
    inputs = inputs_of(formula, types)
    compare_all([(formula, types, [wb.paste(in_python(formula, inputs))], by_halide(formula, inputs))])


def test_a_hexadecimal_literal_too_large_for_an_int_is_unsigned_in_cpp():
    inputs = {"a": np.full(LENGTH, 2**31 + 5, np.uint32)}
    [got] = wb.paste(in_cpp("a + Expr(0x80000000)", inputs)).run(*inputs.values(), backend="reference")
    np.testing.assert_array_equal(got, inputs["a"] + np.uint32(0x80000000), strict=True)
