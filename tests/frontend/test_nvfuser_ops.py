"""Pasted ops have nvFuser's types and values.

`nvfuser_types.jsonl` holds the type that nvFuser 0.2.36 gives each call, for every type of its operands `x`
and `y`. Each operand is a tensor (T), a scalar input (S), a 0-d input (Z) or a whole tensor's maximum (R).
`results` has a letter of `TYPES` for each combination, with the type of `y` changing fastest, or "-" where
nvFuser refuses. The expected values are NumPy's, computed as nvFuser's kernels compute them.
"""

import itertools
import json
import math

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from support.paths import DATA
from support.round_trips import saved_and_exported

TYPES = {
    "b": ("Bool", np.bool_),
    "i": ("Int32", np.int32),
    "l": ("Int", np.int64),
    "h": ("Half", np.float16),
    "r": ("BFloat16", ml_dtypes.bfloat16),
    "f": ("Float", np.float32),
    "d": ("Double", np.float64),
}
ROWS = [json.loads(line) for line in (DATA / "nvfuser_types.jsonl").open()]
RESULTS = {
    (call, row["operands"]): dict(
        zip(itertools.product(TYPES, repeat=len(row["operands"])), row["results"], strict=True)
    )
    for row in ROWS
    for call in row["calls"]
}
FLOATS = {"x": [-7.25, -2.5, -0.75, 0.0, 0.5, 1.5, np.inf, np.nan], "y": [2.5, -3, 0.25, 1, 0.5, -1.5, 2, 4]}
INTEGERS = {"x": [-7, -4, -1, 0, 1, 2, 7, 100], "y": [2, 3, 1, 1, 5, 2, 4, 3]}
CONDITION = np.arange(8) % 2 == 0


def quotient(x, y):
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def lerp(start, end, weight):
    return np.where(weight < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


# Any other op has NumPy's name.
MEANINGS = {
    **{"sub": np.subtract, "mul": np.multiply, "div": quotient, "truediv": np.divide, "mod": np.fmod},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "neg": np.negative, "set": np.copy, "lerp": lerp},
    **{"erf": np.vectorize(math.erf), "erfc": np.vectorize(math.erfc), "cat": np.concatenate},
    "frac": lambda x: x - np.trunc(x),
    "relu": lambda x: np.where(x <= 0, 0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -1, 0)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "clamp": np.clip,
    "threshold": lambda x, limit, value: np.where(x <= limit, value, x),
    "addcmul": lambda x, y, z, scale: x + y * (z * scale),
    "pad": lambda x, widths, value=0: np.pad(x, widths, constant_values=value),
    **{name: lambda x, _, name=name: getattr(x, name)() for name in ("sum", "prod", "max", "min")},
    "var": lambda x, _: x.var(ddof=1),
    "var_mean": lambda x, _: (x.var(ddof=1), x.mean()),
    "welford": lambda x, _: (x.mean(), x.var() * x.size, x.size),
}


def operand(name, kind, letter, is_finite):
    """Its declaration, the argument to pass, and the value that the op sees."""
    dtype, held = f"dtype=DataType.{TYPES[letter][0]}", TYPES[letter][1]
    numbers = (FLOATS if letter in "hrfd" else INTEGERS)[name]
    array = np.nan_to_num(numbers, posinf=3).astype(held) if is_finite else np.array(numbers).astype(held)
    tensor = f"fd.define_tensor([8], contiguity=[True], {dtype})"
    return {
        "T": (tensor, array, array),
        "S": (f"fd.define_scalar(None, {dtype})", array[0].item(), array[0]),
        "Z": (f"fd.define_tensor([], contiguity=[], {dtype})", np.array(array[0]), array[0]),
        "R": (f"fd.ops.max({tensor}, [0])", array, array.max()),
    }[kind]


def is_modelled(call, letters, result):
    """The exceptions are listed in docs/reference/nvfuser.md."""
    if call.startswith(("welford", "var_mean")) and letters[0] in "bil":
        return False
    if call == "lerp(x, y, y)" and "".join(letters) in ("il", "hd", "rd", "fd"):
        return False
    return result != "-" and not (call.startswith("pow") and result in "bil")


def expected(call, kinds, letters, values):
    name, result = call.partition("(")[0], RESULTS[call, kinds][letters]
    if name in ("lt", "le", "gt", "ge", "eq", "ne"):
        common = RESULTS["add(x, y)", kinds][letters]
    else:
        common = letters[0] if name.startswith(("is", "signbit", "welford")) else result
    wide = (
        np.float64 if common in "hrfd" else bool if name.startswith("bitwise") and common == "b" else np.int64
    )
    given = {key: np.asarray(value).astype(TYPES[common][1]).astype(wide) for key, value in values.items()}
    function = MEANINGS.get(name) or getattr(np, name)
    return np.asarray(eval(call, {name: function, "c": CONDITION, **given})).astype(TYPES[result][1])


def assert_agrees(call, kinds):
    is_finite = "[0]" in call or "matmul" in call or "R" in kinds
    lines = [
        "with FusionDefinition() as fd:",
        "c = fd.define_tensor([8], contiguity=[True], dtype=DataType.Bool)",
    ]
    lines.append("no = fd.define_tensor([], contiguity=[], dtype=DataType.Bool)")
    arguments, values, wanted = [CONDITION, np.array(False)], {}, {}
    for (name, kind), letter in itertools.product(zip("xy", kinds, strict=False), TYPES):
        declaration, argument, values[name, letter] = operand(name, kind, letter, is_finite)
        lines.append(f"{name}{letter} = {declaration}")
        arguments.append(argument)
    for letters, result in RESULTS[call, kinds].items():
        if is_modelled(call, letters, result):
            pairs = list(zip("xy", letters, strict=False))
            lines += [f"{name} = {name}{letter}" for name, letter in pairs]
            is_scalar = set(kinds) == {"S"} and not call.startswith("where")  # so it was recorded with an add
            lines.append(
                f"fd.add_output({f'fd.ops.add(no, fd.ops.{call})' if is_scalar else f'fd.ops.{call}'})"
            )
            with np.errstate(all="ignore"):
                wanted[letters] = expected(call, kinds, letters, {pair[0]: values[pair] for pair in pairs})
    f = wb.paste("\n    ".join(lines))
    assert not f.stopped, call
    for (letters, want), got in zip(wanted.items(), f.run(*arguments, backend="reference"), strict=True):
        case = f"{call} of {kinds} {letters}"
        assert got.dtype == want.dtype, case
        tolerance = 1e-2 if {"h", "r"} & set(letters) else 1e-6
        np.testing.assert_allclose(got.astype(float), want.astype(float), tolerance, 1e-12, err_msg=case)


@pytest.mark.parametrize("kinds", sorted({kinds for _, kinds in RESULTS}))
def test_every_op_has_nvfusers_type_and_values(kinds):
    """With a scalar first, one call stands for all those that have the same types."""
    for row in (row for row in ROWS if row["operands"] == kinds):
        for call in row["calls"][: 1 if kinds.startswith("S") else None]:
            assert_agrees(call, kinds)


def val(*arguments):
    return f"IrBuilder::create<Val>({', '.join(map(str, arguments))})"


BIG = 2**32 + 5
CPP_CASES = [
    ("neg(tv0)", "h", [1, 2], "f", [-1, -2]),
    ("silu(tv0)", "h", [0, 20], "h", [0, 20]),
    ("sign(tv0)", "f", [np.nan, -3], "f", [0, -1]),
    ("gelu(tv0)", "i", [0, 1], "d", [0, (1 + math.erf(0.5**0.5)) / 2]),
    ("relu(tv0)", "l", [-1, 2**24 + 1], "l", [0, 2**24]),
    (f"clamp(tv0, {val(0.5)}, {val(2.5)})", "i", [-4, 7], "i", [0, 2]),
    (f"clamp(tv0, {val(-BIG)}, {val(BIG)})", "i", [-4, 7], "i", [-4, 7]),
    (f"clamp(tv0, nullptr, {val(2.0)})", "h", [-4, 7], "h", [-4, 2]),
    (f"threshold(tv0, {val(0.5)}, {val(2.5)})", "i", [-4, 7], "i", [2, 7]),
    (f"threshold(tv0, {val(0.1)}, {val(9.0)})", "f", [0.1, 0], "f", [0.1, 9]),
    (f"lerp(tv0, {val(1.0)}, {val(1.0)})", "f", [1e8, 0], "f", [1, 1]),
    (f"ceilDiv(tv0, {val(2)})", "i", [-4, 7], "i", [-1, 4]),
    (f"ceilDiv(tv0, {val(-2)})", "l", [-4, 7], "l", [3, -2]),
    (f"ceilDiv(tv0, {val(0.1)})", "d", [1.1, np.inf], "d", [math.ceil(1.1 / 0.1), np.inf]),
    (f"add(tv0, ceilDiv({val(-4)}, {val(2)}))", "l", [0, 1], "l", [-1, 0]),
    (f"add(tv0, {val('ceilDiv(-4, 2)')})", "l", [0, 1], "l", [-1, 0]),
    (f"add(tv0, ceilDiv(sub(size(tv0, 0), {val(6)}), {val(2)}))", "l", [0, 1], "l", [-1, 0]),
    (f"add(tv0, {val(BIG)})", "i", [0, 1], "i", [5, 6]),
    (f"lt(tv0, mul(size(tv0, 0), {val(BIG)}))", "i", [9, 10], "b", [True, False]),
    ("mul(tv0, reciprocal(size(tv0, 0)))", "d", [1, 1, 1], "d", [np.float32(1 / 3)] * 3),
    (f"mul(tv0, {val(0.1, 'DataType::Half')})", "f", [1, 2], "f", [0.1, 0.2]),
    (f"add_alpha(tv0, tv0, {val(2.5)})", "i", [1, 2], "i", [3, 6]),
    (f"sub_alpha(tv0, tv0, {val(2)})", "h", [1, 2], "f", [-1, -2]),
    ("mean(tv0, {0}, false)", "i", [1, 2**24 + 2], "d", 2**23 + 1.5),
    ("mean(tv0, {0}, false)", "b", [1, 0], "d", 0.5),
    ("mean(tv0, {0}, true)", "h", [1, 2], "f", [1.5]),
    ("standard_deviation(tv0, {0}, false, false)", "l", [1, 2], "d", 0.5),
    (f"layer_norm(tv0, 1, nullptr, nullptr, {val(0.0)}).mean", "h", [1, 2], "h", [1.5]),
    (f"pad(tv0, {{{val(0)}, {val(1)}}}, {val(BIG)})", "i", [1], "i", [1, 5]),
    (f"full_like(tv0, {val(2.5)})", "i", [0, 0], "i", [2, 2]),
    (f"full_like(tv0, mul(size(tv0, 0), {val(1.25)}))", "i", [0, 0], "i", [2, 2]),
    ("unaryOp(UnaryOpType::Neg, tv0)", "h", [1, 2], "h", [-1, -2]),
    ("unaryOp(UnaryOpType::Sqrt, tv0)", "i", [4, 8], "i", [2, 2]),
    (f"binaryOp(BinaryOpType::Add, tv0, {val(2.0)})", "f", [1, 2], "d", [3, 4]),
    (f"binaryOp(BinaryOpType::LT, tv0, {val(2.0)})", "f", [1, 2], "b", [True, False]),
]


def cpp(expression, letter):
    return wb.paste(f"""
        Fusion fusion; FusionGuard fg(&fusion);
        auto tv0 = makeSymbolicTensor(1, DataType::{TYPES[letter][0]});
        fusion.addInput(tv0);
        fusion.addOutput({expression});""")


@pytest.mark.parametrize(("expression", "letter", "given", "result", "want"), CPP_CASES)
def test_cpp_ops_compute_what_nvfusers_kernels_do(expression, letter, given, result, want):
    f = cpp(expression, letter)
    assert not f.stopped
    array = np.array(given).astype(TYPES[letter][1])
    [got] = f.run(array, backend="cpu")
    assert got.dtype == TYPES[result][1]
    np.testing.assert_allclose(got, np.array(want).astype(got.dtype), rtol=1e-14)

    for twin in saved_and_exported(f):
        assert [t.op for t in twin._state] == [t.op for t in f._state]


@pytest.mark.parametrize(
    ("expression", "letter", "message"),
    [
        ("Welford(tv0, {0}).avg", "i", "Welford reduction in int32"),
        (f"reductionOp(BinaryOpType::Max, {{0}}, {val(-1e10)}, tv0)", "f", "initial value"),
        (f"reductionOp(BinaryOpType::Min, {{0}}, {val(2**31)}, tv0)", "l", "initial value"),
    ],
)
def test_what_would_differ_from_nvfuser_stops_the_paste(expression, letter, message):
    assert message in cpp(expression, letter).stopped.message


@pytest.mark.parametrize(
    ("printed", "letter", "value", "given", "want"),
    [
        ("int", "i", "ceilDiv({}, 2)", [-4, 7], [-1, 4]),
        ("int", "i", f"{{}} + {BIG}", [0, 1], [5, 6]),
        ("float", "f", "threshold({}, double(0.1), double(9))", [0.1, 0], [0.1, 9]),
        ("float", "f", "lerp({}, float(1), float(1))", [1e8, 0], [1, 1]),
        ("int", "i", "{} << __to_int32(double(2.5))", [-4, 7], [-16, 28]),
        ("float", "f", "{} / __to_double(8)", [1, 2], [0.125, 0.25]),
        ("__half", "h", "silu({})", [0, 20], [0, 20]),
        ("__half", "h", "-{}", [1, 2], [-1, -2]),
    ],
)
def test_a_dump_means_the_same_and_gains_no_tensor(printed, letter, value, given, want):
    source, result = f"T0_g_{printed}[iS0{{i0}}]", f"T1_g_{printed}[iS1{{i0}}]"
    kernel = f"%kernel_math {{\n{result}\n = {value.format(source)};\n}}"
    f = wb.paste(f"Inputs:\n  {source}\nOutputs:\n  {result}\n\n{kernel}")
    [got] = f.run(np.array(given, TYPES[letter][1]))
    np.testing.assert_array_equal(got, np.array(want, TYPES[letter][1]), strict=True)
    assert len(f.tensors) == 2
