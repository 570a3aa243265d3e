"""Records what the real TVM makes of the cases of `tvm_cases`, in `data/tvm_answers.jsonl`.

Run it in an environment that has apache-tvm and ml-dtypes, with `tests` on PYTHONPATH:

    python -m support.record_tvm          a few choices of types for each formula, as in the repository
    python -m support.record_tvm --all    every choice of types, which takes about ten minutes

Each row is a case, then the result's type, shape and values, or nothing more if TVM refuses the case.
"""

import json
import random
import sys

import numpy as np
import tvm
from tvm import te, tirx, topi
from tvm.script import tirx as T

from support.edge_values import LENGTH, types_for
from support.tvm_cases import ANSWERS, FORMULAS, Case


def defined(case):
    """The function with the type and the shape of its result, or None if TVM refuses the text."""
    names = {"te": te, "tirx": tirx, "topi": topi, "T": T}
    try:
        if case.form == "script":
            return tvm.script.from_source(case.text(), names), "float64", [LENGTH]
        exec(case.text(), names)
    except Exception:
        return None
    return names["func"], str(names["out"].dtype.dtype), [int(size) for size in names["out"].shape]


def answer(case, func, dtype, shape):
    """None if TVM cannot compile it for a CPU, which tells nothing of what the text means."""
    try:
        compiled = tvm.compile(func, target="llvm")
    except Exception:
        return None
    out = tvm.runtime.empty(shape, dtype)
    compiled(*map(tvm.runtime.tensor, case.inputs().values()), out)
    values = out.numpy().ravel()
    if "float" in dtype:  # with only the digits that the type holds
        values = values if dtype == "float64" else np.array([float(str(x)) for x in values.astype("f4")])
    return [dtype, shape, values.tolist()]


def rows(form, formula, most_answers, most_refusals):
    """Mixed types and 8-bit ones come first, because the rules for types show in them."""
    choices = types_for(formula)
    random.Random(form + formula).shuffle(choices)
    choices.sort(key=lambda types: types[0] == types[1] and not types[0].endswith("8"))
    for case in (Case(form, formula, types) for types in choices[:1] + choices[:0:-1]):
        if (made := defined(case)) is None:
            if (most_refusals := most_refusals - 1) >= 0:
                yield [*case]
        elif most_answers > 0 and (found := answer(case, *made)):
            most_answers -= 1
            yield [*case, *found]


if __name__ == "__main__":
    limits = (100, 100) if "--all" in sys.argv else (2, 1)
    with ANSWERS.open("w") as file:
        for form, formulas in FORMULAS.items():
            for formula in formulas:
                for row in rows(form, formula, *limits):
                    print(json.dumps(row, separators=(",", ":")), file=file)
