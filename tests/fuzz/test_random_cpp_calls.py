"""Any call that the C++ reader knows, on any arguments, is followed or refused with a diagnostic.

For a longer run: python tests/fuzz/test_random_cpp_calls.py COUNT
"""

import random
import sys
import traceback

import workbench as wb
from workbench.frontend.interp.cpp import standard
from workbench.frontend.nvfuser.cpp import dialect, fusions

START = """Fusion fusion; FusionGuard fg(&fusion);
auto x = makeConcreteTensor({4, 6}); auto at = makeSymbolicTensor(2, DataType::Int);
fusion.addInput(x); fusion.addInput(at);
auto t = reshape(neg(x), {4, 6}, {24}); auto y = sum(t, {0}); fusion.addOutput(y); y->split(0, 4);
IdModel model(&fusion); auto graph = model.buildLoopGraph(); KernelExecutor ke;
std::vector<int64_t> v{1, 0}; std::map<int, int> m{{1, 2}}; std::set<int> s{2};
auto f = [](auto a) { return a; };
"""
VALUES = (
    *("x", "at", "t", "y", "x", "t", "y", "&fusion", "fusion", "model", "graph", "ke", "v", "m", "s", "f"),
    *(
        "0",
        "1",
        "-1",
        "2",
        "7",
        "1e300",
        "9223372036854775807",
        "true",
        "nullptr",
        '"a"',
        "{}",
        "{0}",
        "{1, 0}",
    ),
    *("{x, t}", "{{0, 1}}", "{true, false}", "y->axis(0)", "x->axis(1)", "t->getLoopDomain()", "missing"),
    *("t->definition()", "y->axis(0)->definition()", "t->domain()", "x->axis(0)->extent()", "v.begin()"),
    *(
        "v.end()",
        "m.begin()",
        "v.rbegin()",
        "IrBuilder::create<Val>(2)",
        "IrBuilder::create<Val>(DataType::Double)",
    ),
    *("DataType::Half", "ParallelType::TIDx", "IdMappingMode::EXACT", "BinaryOpType::Add", "at::kFloat"),
    *("at::randn({4, 6})", "graph.toGroup(t->axis(0))", "model.loopPromotionMap()", "TensorViewBuilder()"),
    *("std::back_inserter(v)", "(v | std::views::reverse)", "Welford(x, {1})", "std::plus<>()"),
)
TEMPLATES = ("", "", "", "<Val>", "<TensorView>", "<Fusion>", "<Split>", "<0>", "<float>")


def overloads(*libraries):
    return [
        (name, each)
        for library in libraries
        for name in library.overloads
        for each in library.overloads[name]
    ]


FUNCTIONS = overloads(dialect.FUNCTIONS, standard.FUNCTIONS, fusions.FUNCTIONS)
METHODS = overloads(dialect.METHODS, standard.METHODS, fusions.METHODS)
# For each word of an annotation, values that are likely to fit, so that most calls get past the binder.
FITTING = {
    **{
        "list": ("{0}", "{1, 0}", "{x, t}", "t->getLoopDomain()", "v", "{}", "{{0, 1}}"),
        "Fusion": ("&fusion",),
    },
    **{
        "Tensor": ("x", "at", "t", "y"),
        "Axis": ("y->axis(0)", "x->axis(1)"),
        "Cursor": ("v.begin()", "v.end()"),
    },
    **{
        "int": ("0", "1", "-1", "7"),
        "Expr": ("2", "0", "-1", "1.5"),
        "DType": ("DataType::Half", "DataType::Int"),
    },
    **{"ValGraph": ("graph",), "IdModel": ("model",), "OpRef": ("t->definition()",), "Function": ("f",)},
}


def statement(rng):
    is_method = rng.random() < 0.5
    name, overload = rng.choice(METHODS if is_method else FUNCTIONS)
    arguments = []
    for parameter in overload.signature.parameters.values():
        if parameter.default is not parameter.empty and rng.random() < 0.5:
            break
        hint = str(overload.hints[parameter.name])
        fitting = [value for word, values in FITTING.items() if word in hint for value in values]
        arguments.append(rng.choice(fitting if fitting and rng.random() < 0.8 else VALUES))
    owner = f"({arguments.pop(0)})->" if is_method and arguments else ""
    call = f"{owner}{name}{rng.choice(TEMPLATES)}({', '.join(arguments)});"
    return rng.choice(["", "x = ", "auto r = "]) + call


def read(seed):
    text = statement(random.Random(seed))
    f = wb.paste(START + text)
    assert not f.stopped or f.stopped.line == START.count("\n") + 1, text
    return f.stopped is None


def test_a_call_is_followed_or_refused():
    assert {read(seed) for seed in range(100)} == {True, False}


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        try:
            read(number)
        except Exception:
            print(number, statement(random.Random(number)), traceback.format_exc(limit=-2))
