import math
import random
import re

import numpy as np
import pytest

import workbench as wb
from support.pasting import REPRODUCER, pasted
from support.random_fusions import Draw
from support.random_halide import Pipeline
from support.round_trips import read_back
from support.schedules import squeeze_then_broadcast
from support.scripts import REPORT
from workbench.ops import OPERATORS

NVFUSER_FORMS = ["cpp", "nvfuser_direct"]


def described(f):
    data = f.describe()
    return data["tensors"], {mode: sorted(map(sorted, sets)) for mode, sets in data["partitions"].items()}


def assert_same_values(f, g):
    inputs = f.example_inputs()
    for got, expected in zip(*(x.run(*inputs, backend="reference") for x in (g, f)), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_array_equal(got.astype(float), expected.astype(float))


def assert_same(f, g):
    assert described(g) == described(f)
    assert_same_values(f, g)


@pytest.mark.parametrize("form", ["python", *NVFUSER_FORMS])
def test_a_random_fusion_comes_back_the_same(form):
    refusals = []
    for seed in range(80):
        f = Draw(random.Random(seed)).fusion
        try:
            g = read_back(f, form)
        except wb.Error as error:
            refusals.append(error.diagnostic.kind)
            continue
        if len(g.tensors) == len(f.tensors):
            assert_same(f, g)
        else:
            assert "Left out, because no output needs it" in f.export(form)
            assert described(g)[0] == {tensor.name: described(f)[0][tensor.name] for tensor in g.tensors}
            assert_same_values(f, g)
    assert set(refusals) <= {"cannot-export"}
    assert len(refusals) <= (0 if form == "python" else 48)


def test_a_random_selection_keeps_its_values_and_its_loops():
    for seed in range(50):
        rng = random.Random(seed)
        f = Draw(rng).fusion
        chosen = rng.choice(f.tensors)
        g = read_back(f, "python", tensors=[chosen])
        assert [tensor.name for tensor in g.outputs[:1]] == [chosen.name]
        assert len(described(g)[0][chosen.name]["loop"]) == len(described(f)[0][chosen.name]["loop"])
        f.output(chosen)
        inputs = dict(zip((x.name for x in f.inputs), f.example_inputs(), strict=True))
        got = g.run(*(inputs[x.name] for x in g.inputs), backend="reference")[0]
        expected = f.run(*inputs.values(), backend="reference")[-1]
        np.testing.assert_array_equal(got.astype(float), expected.astype(float))


@pytest.mark.parametrize("form", ["python", *NVFUSER_FORMS])
def test_a_selection_keeps_the_schedule_that_others_gave_it(form):
    f = wb.Fusion()
    scale, unused = f.scalar("scale"), f.scalar("unused")
    inner = wb.sin(f.input("x", (6, 8)) * scale, name="inner")
    outer = f.output(wb.add(inner, f.input("y", (6, 8)) + unused, name="outer"))
    outer.merge(0).split(0, 5).propagate()
    f.inline_most()
    g = read_back(f, form, tensors=["inner"])
    assert len(g.inputs) == 2
    assert described(g)[0].keys() == {"x", "t1", "inner"}
    assert [axis["extent"] for axis in described(g)[0]["t1"]["loop"]] == [10, 5]
    assert g["t1"].inline_position == 2


def symbolic():
    f = wb.Fusion()
    x, count, scale = f.input("x", ("M", "N"), "float16"), f.scalar("count", "int64"), f.scalar("scale")
    y = wb.where(x > scale * 2, x, -math.inf)
    z = wb.reshape(wb.pad(y, [1, count], math.nan), [x.shape[0] * (x.shape[1] + count + 1)])
    f.output(z + f.iota(z.shape[0], 2, 3))
    f.output(wb.mean(wb.slice(y, [0, -3], [None, None]), [0]))
    f.output(wb.linear(x, f.full([2, x.shape[1]], scale, "float16")))
    f.output(wb.softmax(wb.var_mean(x, [0], keep_dim=True)[0]))
    f.set_sizes(M=3, N=5, count=2, scale=0.25)
    f.order_inputs([2, 0, 1])
    return f


@pytest.mark.parametrize("form", ["python", *NVFUSER_FORMS])
def test_symbolic_sizes_scalars_and_infinities_come_back(form):
    f = symbolic()
    if form != "nvfuser_direct":
        f["t1"].split(1, f.inputs[2])
    g = read_back(f, form)
    assert_same_values(f, g)
    assert [t["loop"] for t in described(g)[0].values()] == [t["loop"] for t in described(f)[0].values()]


@pytest.mark.parametrize("form", ["python", *NVFUSER_FORMS])
@pytest.mark.parametrize("text", [REPRODUCER, REPORT], ids=["test", "script"])
def test_a_pasted_fusion_comes_back(text, form):
    f = pasted(text)
    assert_same(f, read_back(f, form))


ODD_NAMES = [
    "f",
    "wb",
    "fd",
    "float",
    "class",
    "sum",
    "i0",
    "t1",
    "a b",
    'it\'s "x" \\',
    "ﬁ",
    "*/ {x}",
    "9",
    "«",
]


@pytest.mark.parametrize("form", ["python", *NVFUSER_FORMS])
def test_any_name_stays_text(form):
    f = wb.Fusion()
    x, scale = f.input("x", (4,), "int32"), f.scalar("sum")
    for name in ODD_NAMES:
        x = wb.add(x * scale, math.pi, name=name)
    f.output(wb.maximum(x, -math.inf)).split(0, 2)
    f["x"].rename("fi")
    (assert_same if form == "python" else assert_same_values)(f, read_back(f, form))


def test_formulas_come_back_exactly():
    f = wb.Fusion()
    x, picks = f.input("i0", ("N", 4), "bfloat16"), f.input("picks", (3,), "int32")
    weight = f.scalar("i1", "float32")
    formulas = [
        lambda i, j: x[(i - (j - 1)) % x.shape[0], picks[j]] / 3 - weight,
        lambda i, j: wb.where((i < j) & ~wb.eq(j, 2), wb.sigmoid(x[i, j]), math.inf),
        lambda i, j: wb.gelu(x[i, 0]) ** 2 + wb.cast(-i // 2, "float16"),
        lambda i, j: wb.minimum(i, 1) * 0.5,
    ]
    for formula in formulas:
        f.output(wb.compute([x.shape[0], 3], formula))
    g = read_back(f, "python")
    assert [tensor._ir.op for tensor in g.tensors] == [tensor._ir.op for tensor in f.tensors]


def test_only_the_steps_up_to_the_present_one_count():
    f = pasted(REPRODUCER)
    for step in (8, 0, 3):
        f.goto(step)
        assert read_back(f, "python").describe() == f.describe()


STEPS = {
    "bypass_squeezes": lambda f: f.bypass_squeezes(),
    "remove_broadcasts": lambda f: (f.remove_broadcasts(), f.restore_broadcasts()),
    "consumer_aware": lambda f: f.inline_most("consumer_aware"),
    "compute_at": lambda f: f["t6"].compute_at("t7", 1),
    "set_promotion": lambda f: f.set_promotion("minimal"),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_that_nvfuser_lacks_is_named(name):
    f = squeeze_then_broadcast().f
    STEPS[name](f)
    assert_same(f, read_back(f, "python"))
    for form in NVFUSER_FORMS:
        with pytest.raises(wb.Error, match=name):
            f.export(form)


@pytest.mark.parametrize("form", NVFUSER_FORMS)
@pytest.mark.parametrize(
    "undo",
    [
        lambda f: f.apply(f.why("s").fixes[0]),
        lambda f: f.uninline_all(),
        lambda f: f["e"].uninline(1).split(1, 4),
        lambda f: (f["s"].uninline(), f["e"].uninline(), f["e"].inline_at(1), f.uninline_all()),
    ],
)
def test_inlining_that_was_undone_is_left_out(form, undo):
    f = wb.Fusion()
    f.output(-wb.sum(wb.exp(f.input("x", (8, 16)), name="e"), [0], name="s"))
    f.inline_most()
    undo(f)
    assert_same(f, read_back(f, form))


@pytest.mark.parametrize("form", ["python", "cpp"])
def test_the_rarer_steps_come_back(form):
    f = wb.Fusion()
    a = wb.sin(f.input("x", (6, 8)), name="a")
    b = wb.neg(a, name="b")
    mean, *_ = wb.welford(b, [1], names=["m", "v", "n"])
    f.output(mean).split(1, 4)
    part = f["m"].rfactor([1], name="part")
    f.schedule_loop_domains_like([a], part, 1)
    part.propagate(2, selected=[b, a])
    b.set_allocation_order([1, 0]).set_memory("shared")
    part.parallelize(0, "BIDx")
    f.parallelize_like(part, 1, selected=[a, b], types=["BIDx"])
    f.inline_selected_at([b], part, 1, uninlinable=["b:1"])
    f.inline_most(selected=[a], uninlinable=["a:2"])
    assert_same(f, read_back(f, form))


@pytest.mark.parametrize("names", [("a", "b", "c"), ("t6", "t4", "t5"), (None, None, "c")])
def test_the_named_siblings_of_an_rfactor_need_no_internal_class(names):
    f = wb.Fusion()
    mean, *_ = wb.welford(f.input("x", (6, 8)), [1])
    f.output(mean).split(1, 4).rfactor([1])
    siblings = [f[f"t{n}"] for n in (4, 5, 6)]
    for at, (tensor, name) in enumerate(zip(siblings, names, strict=True)):
        if name:
            tensor.rename(f"spare{at}")
    for tensor, name in zip(siblings, names, strict=True):
        if name:
            tensor.rename(name)
    siblings[2].parallelize(0, "BIDx")
    assert "f.apply" not in f.export()
    assert_same(f, read_back(f, "python"))


def test_a_selection_is_written_in_public_calls():
    for seed in range(80):
        rng = random.Random(seed)
        f = Draw(rng).fusion
        assert "f.apply" not in f.export(tensors=[rng.choice(f.tensors)])


def test_a_pad_value_is_of_its_tensors_kind_as_nvfuser_demands():
    f = wb.Fusion()
    f.output(wb.pad(f.input("x", (3,)), [1, 1], 2))
    assert "fd.ops.pad(x, [1, 1], 2.0)" in f.export("nvfuser_direct")


def test_the_bindings_get_both_axes_of_a_merge_and_numbers_as_factors():
    f = wb.Fusion()
    f.output(wb.sin(f.input("x", ("M", 8)), name="y")).merge(-2).split(0, "K")
    f.set_sizes(K=5)
    code = f.export("nvfuser_direct")
    assert "y.merge(-2, -1)\n    y.split(0, 5)\n" in code
    assert "# 5 is the example value of the split factor 'K'" in code


def test_the_bindings_get_an_index_or_a_bool_as_a_scalar():
    f = wb.Fusion()
    f.output(wb.pad(wb.select(f.input("x", (3, 4), "bool"), 1, 2), [1, 1], True))
    code = f.export("nvfuser_direct")
    assert "fd.define_scalar(2, dtype=DataType.Int)" in code
    assert "fd.define_scalar(True, dtype=DataType.Bool)" in code
    assert_same(f, read_back(f, "nvfuser_direct"))


@pytest.mark.parametrize("form", NVFUSER_FORMS)
@pytest.mark.parametrize(
    ("op", "values", "expected"),
    [
        (wb.neg, np.float16([1, -2]), np.float16([-1, 2])),
        (wb.sign, np.float32([np.nan, -2]), np.float32([np.nan, -1])),
        (wb.relu, np.int32([2**24 + 1, -2]), np.int32([2**24 + 1, 0])),
        (lambda x: wb.threshold(x, 0.1, 7), np.float32([0.1, 1]), np.float32([7, 1])),
        (lambda x: wb.clamp(x, -x, 2), np.float16([-1, 3]), np.float16([1, 2])),
        (lambda x: wb.lerp(x, 3.0, 0.5), np.float32([1, 5]), np.float32([2, 4])),
    ],
)
def test_an_op_that_differs_in_nvfuser_keeps_its_values(op, values, expected, form):
    f = wb.Fusion()
    f.output(op(f.input("x", (2,), values.dtype)))
    np.testing.assert_array_equal(
        read_back(f, form).run(values, backend="reference")[0], expected, strict=True
    )


def test_a_ceiling_of_negative_integers_keeps_its_values():
    f = wb.Fusion()
    f.output(wb.ceil_div(f.input("x", (3,), "int32"), 3))
    assert read_back(f, "cpp").run(np.int32([-7, -6, 7]), backend="reference")[0].tolist() == [-2, -2, 3]


def normalised(x):
    return x - wb.max(x, [1], keep_dim=True)


@pytest.mark.parametrize("form", NVFUSER_FORMS)
@pytest.mark.parametrize(
    ("op", "shape", "comment"),
    [
        (wb.sin, (64, 64), "declared with the contiguity of its example"),
        (lambda x: wb.sum(x, [0]), (512, 64), "gets an rFactor"),
        (normalised, (6, 256), "a fixed number of registers"),
        (
            lambda x: wb.max(x, [1], keep_dim=True) - x._fusion.input("y", x.shape),
            (6, 3),
            "result to all threads",
        ),
    ],
)
def test_an_automatic_schedule_is_adapted_to_nvfuser(op, shape, comment, form):
    f = wb.Fusion()
    f.output(op(f.input("x", ("M", "N"), contiguity=False)))
    f.set_sizes(M=shape[0], N=shape[1])
    f.auto_schedule("cuda")
    assert comment in f.export(form)
    g = read_back(f, form)
    np.testing.assert_allclose(g.run(*f.example_inputs())[0], f.run(backend="reference")[0], atol=1e-4)


def test_every_op_has_a_python_spelling():
    assert all(hasattr(wb, name) or hasattr(wb.Fusion, name) for name in OPERATORS)


@pytest.mark.parametrize("options", [{"form": "cuda"}, {"tensors": []}, {"tensors": ["nobody"]}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(wb.Error):
        pasted(REPORT).export(**options)


def test_a_constant_of_another_type_is_written_as_a_cast():
    f = wb.Fusion()
    x, count = f.input("x", (4,), "int32"), f.scalar("count", "int32")
    f.output(wb.compute([4], lambda i: x[i] + (count - wb.cast(1, "int32"))))
    assert "count - wb.cast(1, 'int32')" in f.export()
    g = read_back(f, "python")
    assert [tensor._ir.op for tensor in g.tensors] == [tensor._ir.op for tensor in f.tensors]


def test_arithmetic_on_constants_alone_is_not_folded():
    f = wb.Fusion()
    f.output(f.input("x", (4,)) * (wb.cast(2.0, "float64") * 3.0))
    assert "wb.cast(2.0, 'float64') * 3.0" in f.export()
    assert_same(f, read_back(f, "python"))


def test_a_step_with_no_call_is_written_in_its_saved_form():
    f = wb.Fusion()
    x = f.input("x", (4,))
    number = {"is": "Const", "value": 2, "dtype": "int32"}
    two = {"is": "Call", "function": "cast", "args": [number], "dtype": "int64"}  # wb.cast would fold it
    f.apply({"is": "define", "operator": "mul", "arguments": [{"is": "Tensor", "id": x._id}, two]})
    f.output(f.tensors[-1])
    assert "f.apply({'is': 'define'" in f.export()
    assert not re.search(r"wb\.\w+\.", f.export())
    np.testing.assert_array_equal(
        read_back(f, "python").run(np.float32([1, 2, 3, 4]), backend="reference")[0], [2, 4, 6, 8]
    )


def test_a_computed_factor_of_a_tile_comes_back():
    f = wb.Fusion()
    x = f.input("x", ("M", "N"))
    f.output(wb.neg(x)).tile([0, 1], [x.shape[0] // 2, 4])
    assert_same(f, read_back(f, "python"))


def test_a_cast_left_around_a_constant_is_still_written_as_compute():
    f = wb.paste(Pipeline(0).cpp())
    assert "f.apply" not in f.export()
    inputs = f.example_inputs()
    np.testing.assert_equal(
        read_back(f, "python").run(*inputs, backend="reference"), f.run(*inputs, backend="reference")
    )
