"""Pasted ops compute what NumPy does, at the sizes that the text names."""

import numpy as np
import pytest

import workbench as wb
from support.pasting import REPRODUCER, pasted

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((4, 6), np.float32), RNG.standard_normal(6, np.float32)
INDEX = RNG.integers(0, 4, (4, 3))
CENTRED = X - X.mean(1, keepdims=True)
INPUTS = """auto x = makeConcreteTensor({4, 6}); auto w = makeSymbolicTensor(1);
auto index = makeConcreteTensor({4, 3}, DataType::Int);
for (auto tv : {x, w, index}) fusion.addInput(tv);
auto num = [](auto value) { return IrBuilder::create<Val>(value); };
"""


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("binaryOp(BinaryOpType::Max, x, new Double(0.5))", np.maximum(X, 0.5)),
        ("unaryOp(UnaryOpType::Abs, add(x, new Float(1)))", abs(X + 1)),
        ("reductionOp(BinaryOpType::Mul, {0}, IrBuilder::create<Double>(1), x)", X.prod(0)),
        ("mul(x, div(num(7L), num(2L)))", X * 3),
        ("div(x, x->axis(1)->extent())", X / 6),
        ("mod(neg(index), num(3L))", -(INDEX % 3)),
        ("andOp(index, num(2L))", INDEX & 2),
        ("addcmul(x, x, w, num(2.0))", X + X * W * 2),
        ("sub_alpha(x, w, num(3.0))", X - 3 * W),
        ("sum(x, {{0, 1}})", X.sum()),
        ("sum_to(x, {4, 1})", X.sum(1, keepdims=True)),
        ("variance(x, {1}, true, false)", X.var(1, ddof=1)),
        ("standard_deviation(x, {0}, false, true)", X.std(0, keepdims=True)),
        ("variance_mean(x, {1}, 0, false).var", X.var(1)),
        ("log_softmax(x, -1)", X - np.log(np.exp(X).sum(1, keepdims=True))),
        ("layer_norm(x, 1, w, w, num(0.1)).output", CENTRED / np.sqrt(X.var(1, keepdims=True) + 0.1) * W + W),
        ("rms_norm(x, {6}, nullptr, num(0.1)).output", X / np.sqrt((X * X).mean(1, keepdims=True) + 0.1)),
        ("biasEpilogue(transpose(x), w)", X.T + W[:, None]),
        ("squeeze(unsqueeze(x, -1), std::vector<bool>{false, false, true})", X),
        ("permute(reshape(x, {4, 6}, {2, 3, 4}), {{0, -1}})", X.reshape(2, 3, 4).transpose(1, 2, 0)),
        (
            "permute(reshape(x, {num(2L), num(3L), num(-1L)}), {2, 0, 1})",
            X.reshape(2, 3, 4).transpose(2, 0, 1),
        ),
        ("slice(x, {Slice(), {num(1L), sub(x->axis(1)->extent(), num(2L))}})", X[:, 1:4]),
        ("pad(x, {num(1L), num(0L)}, num(9.0))", np.pad(X, [(0, 0), (1, 0)], constant_values=9)),
        ("takeAlongAxis(x, index, 1)", np.take_along_axis(X, INDEX, 1)),
        ("gather(x, 0, index)", np.take_along_axis(X[:, :3], INDEX, 0)),
        ("indexSelect(x, 1, select(index, 0, num(2L)))", X[:, INDEX[2]]),
        ("add(ones_like(x), arange(num(6L), DataType::Float))", np.ones((4, 6)) + np.arange(6)),
    ],
)
def test_an_op_gives_numpys_values(expression, expected):
    f = pasted(f"{INPUTS}fusion.addOutput({expression});")
    [got] = f.run(X, W, INDEX)
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def shapes(fusion):
    return [np.shape(x) for x in fusion.example_inputs()]


def test_a_whole_test_runs_at_its_own_sizes():
    f = pasted(REPRODUCER)
    [x] = f.example_inputs()
    assert x.shape == (5, 18)
    np.testing.assert_allclose(f.run(x)[0], (-2 * x).sum(1), rtol=1e-4, atol=1e-5)


def test_inputs_come_in_the_order_of_add_input_with_the_values_of_the_run():
    f = pasted("""
        auto a = makeSymbolicTensor({-1, 1}); auto b = makeContigTensor(1, DataType::Double);
        auto gain = IrBuilder::create<Val>(DataType::Double);
        fusion.addInput(b); fusion.addInput(gain); fusion.addInput(a);
        fusion.addOutput(mul(add(a, b), gain));
        auto unused = at::randn({9}, options), ta = at::randn({3}, options).unsqueeze(1);
        KernelArgumentHolder args;
        args.push(at::rand({20}, options).as_strided({7}, {2})); args.push(0.25); args.push(ta);
        KernelExecutor ke; ke.compile(&fusion); ke.run(args);
    """)
    b, gain, a = f.example_inputs()
    assert (b.shape, b.dtype, gain, a.shape) == ((7,), np.float64, 0.25, (3, 1))
    np.testing.assert_allclose(f.run(b, gain, a)[0], (a + b) * 0.25)


def test_a_builder_gives_order_and_expansion():
    f = pasted("""
        auto x = TensorViewBuilder().shape({2, 3, 4}).strideOrder({0, 2, 1}).dtype(DataType::Half).build();
        auto y = TensorViewBuilder().ndims(1).shape({4}).expanded({true}).contiguity({std::nullopt}).build();
        fusion.addInput(x); fusion.addInput(y); fusion.addOutput(add(x, y));
    """)
    x, y = f.example_inputs()
    assert (x.strides, y.shape, y.strides) == ((2, 16, 4), (4,), (0,))


def test_a_split_by_the_block_size_takes_the_launch_parameters():
    f = pasted("""
        auto x = makeSymbolicTensor(1); fusion.addInput(x); auto y = neg(x); fusion.addOutput(y);
        y->split(0, NamedScalar::getParallelDim(ParallelType::TIDx));
        FusionExecutor fe; fe.runFusion({at::randn({100})}, LaunchParams(-1, -1, -1, 32, -1, -1));
    """)
    assert [axis["extent"] for axis in f.describe()["tensors"]["y"]["loop"]] == [4, 32]


FRAGMENT = """auto a = makeConcreteTensor(a_shape); auto b = makeConcreteTensor({n});
auto c = add(a, broadcast(b, {true, true, false}));
fusion->addInput(a); fusion->addInput(b); fusion->addOutput(broadcast(a, {false, false, false, true}));
fusion->addOutput(c);"""


def test_undefined_shapes_are_inferred_from_use_and_can_be_given():
    f = pasted(FRAGMENT, n=4, a_shape_0=2, a_shape_1=3)
    assert shapes(f) == [(2, 3, 4), (4,)]
    assert "a_shape_0, a_shape_1, a_shape_2" in f.assumptions[0].reason


def test_the_parameters_of_a_test_are_given_as_sizes():
    text = """TEST_P(T, P) { auto [rank, factor] = GetParam(); Fusion fusion;
        auto x = makeSymbolicTensor(rank); fusion.addInput(x); x->split(0, factor); }"""
    assert "rank=…" in wb.paste(text).stopped.message
    assert len(pasted(text, rank=3, factor=2).describe()["tensors"]["x"]["loop"]) == 4


def test_a_size_overrides_an_example_value():
    assert shapes(pasted(REPRODUCER, i1=7)) == [(5, 7)]


@pytest.mark.parametrize(
    ("sizes", "complaint"),
    [
        ({"typo": 3}, "typo, but the text has no undefined size"),
        ({"i0": -1}, "at least 0"),
        ({"i0": "3"}, "must be a number"),
    ],
)
def test_a_size_that_cannot_be_used_is_refused(sizes, complaint):
    with pytest.raises(wb.Error, match=complaint):
        wb.paste(REPRODUCER, **sizes)


def test_matmul_and_linear_have_their_values():
    f = pasted(
        "auto a = makeConcreteTensor({3, 3}); auto b = makeConcreteTensor({3});\n"
        "fusion.addInput(a); fusion.addInput(b); fusion.addOutput(linear(matmul(a, a), a, b));"
    )
    a, b = f.example_inputs()
    np.testing.assert_allclose(f.run(a, b)[0], a @ a @ a.T + b, rtol=1e-4, atol=1e-5)
