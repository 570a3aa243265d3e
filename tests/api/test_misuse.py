"""An argument of the wrong kind gets a short `wb.Error`, never a raw exception or the IR's internals."""

import inspect
import math
import re
from functools import reduce

import numpy as np
import pytest

import workbench as wb


def fusion():
    f = wb.Fusion()
    x = f.input("x", [4, 6])
    f.input("at", [4, 6], "int64")
    f.input("n", ["N"])
    f.output(wb.neg(wb.sum(wb.neg(x, name="t"), [1], name="total"), name="out"))
    return f


WRONG = [
    lambda f: f["x"],
    lambda f: [f["x"], f["x"]],
    lambda f: f["x"][0, 0],
    lambda f: f["n"].shape[0] + 1,
    lambda f: None,
    lambda f: "a\n" * 5000,
    lambda f: np.ones((20, 30)),
    lambda f: 1.5,
    lambda f: 10**5000,
    lambda f: reduce(lambda inner, _: [inner], range(3000), []),
]
# What stands in for the arguments that are not under test, by name. Any other is 0.
RIGHT = {
    **dict.fromkeys(("x", "y", "weight"), lambda f: f["x"]),
    **dict.fromkeys(("reference", "consumer"), lambda f: f["total"]),
    **dict.fromkeys(("shape", "widths", "starts", "stops", "indices"), lambda f: [4, 6]),
    "tensor": lambda f: f["t"],
    "tensors": lambda f: [f["x"], f["t"]],
    "index": lambda f: f["at"],
    "name": lambda f: "new",
    "dtype": lambda f: "float32",
    "formula": lambda f: lambda i, j: f["x"][i, j],
    "factor": lambda f: 2,
}
OPS = [op for op in vars(wb).values() if getattr(op, "__module__", "") == "workbench.api.ops"]
CALLS = {
    **{op.__name__: lambda f, op=op: op for op in (*OPS, wb.matmul, wb.linear, wb.reduce_axis)},
    **{
        f"t.{name}": lambda f, name=name: getattr(f["t"], name)
        for name, _ in inspect.getmembers(wb.Tensor, inspect.isfunction)
        if not name.startswith("_")
    },
    **{
        f"f.{name}": lambda f, name=name: getattr(f, name)
        for name in (
            "input",
            "scalar",
            "full",
            "iota",
            "output",
            "goto",
            "inline_most",
            "inline_all_at",
            "parallelize_like",
            "set_promotion",
        )
    },
    "operators": lambda f: lambda x, y: wb.where(f["x"] > x, y, f["x"] @ y),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_argument_is_taken_or_refused_briefly(name):
    f = fusion()
    start, parameters = f.step, inspect.signature(CALLS[name](f)).parameters
    needed = [key for key, p in parameters.items() if p.default is p.empty and p.kind is not p.VAR_POSITIONAL]
    for key, parameter in parameters.items():
        for wrong in WRONG:
            given = {other: RIGHT.get(other, lambda f: 0)(f) for other in needed}
            is_rest = parameter.kind is parameter.VAR_POSITIONAL
            message = ""
            try:
                CALLS[name](f)(*[wrong(f)] * is_rest, **given | ({} if is_rest else {key: wrong(f)}))
            except wb.Error as error:
                message = str(error)
            assert len(message) < 400, key
            assert not re.search(r"(IterDomain|TensorRef|Call|Load|Symbol)\(", message), key
            f.goto(start)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, n: wb.max(x, x), "not the tensor x. .* use wb.maximum"),
        (lambda x, n: wb.min(x, 0.5), "use wb.minimum"),
        (lambda x, n: wb.compute([4], lambda i: wb.max(x[i, 0], 0)), "use wb.maximum"),
        (lambda x, n: x / math.sqrt(n), "N has no value until the fusion runs"),
        (lambda x, n: range(n), "N has no value until the fusion runs"),
        (lambda x, n: x * wb.reduce_axis(3), "Use it in the formula of compute"),
        (lambda x, n: wb.reshape(x, range(10**12)), "at most 100,000 items"),
        (lambda x, n: x * reduce(lambda value, _: wb.sin(value), range(1000), n), "is nested over"),
        (lambda x, n: reduce(lambda at, _: wb.cast(x[at, 0], "int64"), range(1000), n), "is nested over"),
    ],
)
def test_a_common_mistake_gets_advice(mistake, message):
    f = fusion()
    with pytest.raises(wb.Error, match=message):
        mistake(f["x"], f["n"].shape[0])


def test_long_runs_need_no_recursion():
    f = wb.Fusion()
    x, s = f.input("x", [2], "int64"), f.scalar("s", "int64")
    f.output(x + sum([s] * 600))
    f.output(wb.compute([2], lambda i: sum(x[i] + k for k in range(600)) - sum(x[i] + k for k in range(600))))
    f.output(wb.cat([x, -x] * 200))
    shifted, nothing, joined = f.run(np.array([1, 2]), 2, backend="reference")
    assert (shifted.tolist(), nothing.tolist(), joined.tolist()) == (
        [1201, 1202],
        [0, 0],
        [1, 2, -1, -2] * 200,
    )
