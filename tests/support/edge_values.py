"""Inputs of every type on which to compare formulas with the real TVM and Halide.

A formula names its inputs by the letters in `INPUTS`. This file does not import the workbench, so that TVM's
environment can use it too.
"""

import math
import re

import ml_dtypes
import numpy as np

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
TYPES = ["bool", *INTEGERS, *FLOATS]
LENGTH = 12


def edges(dtype):
    if dtype in FLOATS:
        return [0, 1, -1, 0.5, -2.5, 3.5, 0.1, -7, 100.25, 60000, math.inf, math.nan]
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return [0, 1, -1, 2, -7, 7, 100, -100, 9, high // 2 + 2, high, low]


def divisors(dtype):
    """They pair with `edges`, and no integer division by them is undefined."""
    if dtype in FLOATS:
        return [0, 1, 3, -0.75, 2, math.nan, 0.3, -2, -math.inf, 7, 2, 1]
    return [3, 1, 5, -3, 3, -3, 7, -7, 9, -1, 101, 3]


def small(dtype):
    """These are shift counts for every type, and every type can hold them."""
    return [x + 0.75 * (dtype in FLOATS) for x in (0, 1, 2, 3, 4, 5, 6, 7, 1, 2, 3, 4)]


def scattered(dtype):
    """Sums and products of these overflow 8 bits, and are rounded by 16-bit floats."""
    return [(at * at * 37 + at * 11 + 5) % 199 / (16 if dtype in FLOATS else 1) - 4 for at in range(41)]


# For each letter: which of the case's two types it has, its shape, and its values.
INPUTS = {
    "a": (0, (LENGTH,), edges),
    "b": (1, (LENGTH,), divisors),
    "s": (0, (LENGTH,), small),
    "c": (1, (LENGTH,), small),
    "m": (0, (3, 4), scattered),
    "n": (1, (3, 4), scattered),
    "v": (1, (4,), scattered),
    "u": (1, (3,), scattered),
    "p": (0, (2, 2, 3), scattered),
    "q": (1, (1, 2, 3), scattered),
    "x": (0, (1, 2, 3, 2), scattered),
    "w": (1, (2, 2, 2, 2), scattered),
    "d": (1, (2, 1, 2, 2), scattered),
}
_MIXED = (
    "int8,uint8 uint8,int8 int8,int32 uint8,int16 int16,uint32 int32,uint32 uint32,int64 int64,uint64 "
    "int32,int64 bool,int8 uint8,bool bool,float32 int32,float16 float16,int64 int8,float32 float32,int32 "
    "float16,float32 float32,float16 float32,float64 float64,float32 float16,bfloat16 bfloat16,float16 "
    "bfloat16,float32 int32,bfloat16 "
)
_LETTER = re.compile(rf"(?<![\w.'])[{''.join(INPUTS)}](?![\w'])")


def numpy_type(dtype):
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def inputs_of(formula, types):
    arrays = {}
    for letter in sorted(set(_LETTER.findall(formula))):
        which, shape, values = INPUTS[letter]
        dtype = types[which]
        numbers = values(dtype) if dtype in FLOATS else [int(x) % 2**64 for x in values(dtype)]
        wide = np.resize(np.array(numbers, "f8" if dtype in FLOATS else "u8"), shape)
        arrays[letter] = (wide % 2 if dtype == "bool" else wide).astype(numpy_type(dtype))
    return arrays


def indexed(formula, subscript):
    """`indexed("a + b", "[i]")` gives `a[i] + b[i]`."""
    return _LETTER.sub(rf"\g<0>{subscript}", formula)


def types_for(formula):
    """Each type paired with itself, and many mixed pairs if the formula has inputs of both types."""
    is_mixed = len({INPUTS[letter][0] for letter in _LETTER.findall(formula)}) > 1
    mixed = [tuple(pair.split(",")) for pair in _MIXED.split()] if is_mixed else []
    return [*zip(TYPES, TYPES, strict=True), *mixed]


def each(template, *choices):
    """`each("{}(a)", "exp log")` gives `exp(a)` and `log(a)`."""
    formulas = [template]
    for words in choices:
        formulas = [formula.replace("{}", word, 1) for formula in formulas for word in words.split()]
    return formulas


def assert_close(got, expected, types, where=True, is_approximate=False):
    """Integers are equal, and floats as close as the narrowest float among `types` allows."""
    if str(got.dtype) not in FLOATS:
        np.testing.assert_array_equal(np.where(where, got, expected), expected)
        return
    tolerances = {"bfloat16": 4e-2, "float16": 5e-3, "float64": 1e-12}
    tolerance = max(tolerances.get(str(dtype), 1e-5) for dtype in (*types, got.dtype))
    tolerance = max(tolerance, 1e-2) if is_approximate else tolerance
    got, expected = (np.where(where, x.astype("f8"), 0) for x in (got, expected))
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance / 4)
