import numpy as np
import pytest

import workbench as wb
from support.pasting import pasted, steps
from support.scripts import REPORT, assert_gives, script

MATRIX, INTEGERS = "torch.randn(4, 6)", "torch.randint(0, 9, (4, 6))"


def randn(*shapes):
    return ", ".join(f"torch.randn({shape})" for shape in shapes)


CASES = [
    ("pad(x, [1, 0, 0, 2], 7.0)", MATRIX, lambda x: np.pad(x, [(0, 2), (1, 0)], constant_values=7)),
    ("pad(x, pad_widths=[-1, -4])", MATRIX, lambda x: x[:, 1:2]),
    ("var_mean(x, [1])[0]", MATRIX, lambda x: x.var(1, ddof=1)),
    ("var_mean(x, axes=[0], correction=0, keepdim=True)[1]", MATRIX, lambda x: x.mean(0, keepdims=True)),
    ("var(x, [0, 1], 2)", MATRIX, lambda x: x.var(ddof=2)),
    ("welford(x, [1])[1]", MATRIX, lambda x: x.var(1) * 6),
    ("div(x, 4)", INTEGERS, lambda x: np.trunc(x / 4)),
    ("truediv(x, 4)", INTEGERS, lambda x: x / 4),
    ("remainder(x, 4)", INTEGERS, lambda x: x % 4),
    ("mod(x, 4)", INTEGERS, lambda x: np.fmod(x, 4)),
    ("bitwise_right_shift(x, 2)", INTEGERS, lambda x: x >> 2),
    ("bitwise_left_shift(x, 3)", INTEGERS, lambda x: x << 3),
    ("signbit(fd.ops.mul(x, 0.0))", MATRIX, np.signbit),
    ("isneginf(fd.ops.div(x, 0.0))", MATRIX, lambda x: x < 0),
    ("clamp(x, None, 0.5)", MATRIX, lambda x: np.minimum(x, 0.5)),
    ("addcmul(x, x, x, 3.0)", MATRIX, lambda x: x + 3 * x * x),
    ("sum(x)", MATRIX, np.sum),
    ("sum(x, DataType.Double)", MATRIX, np.sum),
    ("min(x, -1, True)", MATRIX, lambda x: x.min(-1, keepdims=True)),
    ("broadcast_in_dim(x, [4, 3, 6], [0, 2])", MATRIX, lambda x: np.stack([x] * 3, 1)),
    ("expand(x, [4, 3])", randn((4, 1)), lambda x: np.tile(x, 3)),
    ("squeeze(x, original_shape=[4, 1], dims=[1])", randn((4, 1)), lambda x: x[:, 0]),
    ("squeeze(fd.ops.slice(x, [2, 0], [3, 6]), [0])", MATRIX, lambda x: x[2]),
    ("slice(x, [1, 0], [9, 5], strides=[2, 3])", MATRIX, lambda x: x[1:9:2, 0:5:3]),
    ("slice(x, [0, 1], [4, 3], strides=[1, 5])", MATRIX, lambda x: x[:, 1:3:5]),
    ("reshape(x, [fd.ops.mul(x.size(0), 2), -1])", MATRIX, lambda x: x.reshape(8, 3)),
    ("view(x, original_shape=[4, 6], new_shape=[3, 8])", MATRIX, lambda x: x.reshape(3, 8)),
    ("cat(xs, dim=-1)", randn((4, 0), (4, 2)), lambda x, y: y),
    (
        "cat([fd.ops.pad(x, [0, 2]), fd.ops.pad(xs[1], [6, 0])], 1, manual_padding=True)",
        randn((4, 6), (4, 2)),
        lambda x, y: np.hstack([x, y]),
    ),
    ("full(1.5, shape=[2], dtype=DataType.Float)", MATRIX, lambda x: np.full(2, 1.5)),
    ("reshape(x, [])", randn((1, 1)), lambda x: x[0, 0]),
    ("sum(x, [1])", randn((4, 0)), lambda x: np.zeros(4)),
    ("triu(x, -1)", MATRIX, lambda x: np.triu(x, -1)),
    ("iota(x.size(1), 3, -2, DataType.Int)", MATRIX, lambda x: 3 - 2 * np.arange(6)),
    ("full(x.shape(), 2.5, DataType.Half)", MATRIX, lambda x: np.full((4, 6), 2.5)),
    ("select(x, 2, dim=0)", MATRIX, lambda x: x[2]),
    ("index_select(*xs, 1)", f"{MATRIX}, torch.randint(6, (9,))", lambda x, i: x[:, i]),
    ("index_select(*xs, 0)", f"{MATRIX}, torch.tensor(1)", lambda x, i: x[i][None]),
    ("gather(*xs, dim=0)", f"{MATRIX}, {INTEGERS}", lambda x, i: np.take_along_axis(x, i, 0)),
    ("take_along_axis(*xs, dim=1)", f"{MATRIX}, {INTEGERS}", lambda x, i: np.take_along_axis(x, i, 1)),
    ("embedding_fwd(*xs, None, None)", f"{INTEGERS}, {randn((5, 3))}", lambda i, w: w[i]),
    ("linear(*xs)", randn((2, 4, 6), (3, 6), (3,)), lambda x, w, b: x @ w.T + b),
    ("linear(*xs)", randn((4, 6), (6,)), lambda x, w: x @ w),
    *(
        ("matmul(*xs)", randn(*shapes), np.matmul)
        for shapes in [
            [(4, 6), (6, 3)],
            [(6,), (6,)],
            [(6,), (2, 6, 3)],
            [(2, 4, 6), (6,)],
            [(2, 1, 4, 6), (3, 6, 5)],
            [(4, 1), (1, 3)],
        ]
    ),
    (
        "batch_norm(x, xs[1], None, None, None, 0.1, 0.5, True)[0]",
        randn((4, 3, 2), (3,)),
        lambda x, w: (x - x.mean((0, 2))[:, None]) / np.sqrt(x.var((0, 2))[:, None] + 0.5) * w[:, None],
    ),
    ("neg(abs(x) * 2 - x / 4)", MATRIX, lambda x: x / 4 - abs(x) * 2),
]


@pytest.mark.parametrize(("call", "inputs", "expected"), CASES, ids=[case[0] for case in CASES])
def test_an_op_means_what_it_does_in_numpy(call, inputs, expected):
    assert_gives(script(f"fd.add_output(fd.ops.{call})", inputs), expected)


def test_a_report_runs_at_its_own_sizes_and_at_others():
    f = assert_gives(REPORT, lambda x, y: np.where(x > y, x, -np.inf).max(1))
    assert [a.shape for a in f.example_inputs()] == [(5, 6), (6,)]
    assert f.run(np.ones((2, 3), "float32"), np.zeros(3, "float32"))[0].tolist() == [1, 1]


def test_contiguity_is_listed_in_memory_order():
    f = pasted("""
        T0 = fd.define_tensor(shape=[2, 3, 4], contiguity=[None, True, True], stride_order=[0, 2, 1])
        T1 = fd.ops.neg(T0)
        fd.add_output(T1, stride_order=[1, 0, 2])
    """)
    assert f.example_inputs()[0].strides == (4, 0, 8)
    assert f.describe()["tensors"]["T1"]["allocation"] == [2, 0, 1]


def test_the_strides_of_an_array_give_its_order_and_its_expanded_axes():
    f = pasted(script("fd.add_output(x)", "torch.randn(3, 5).half().t().unsqueeze(1).expand(-1, 7, -1)"))
    [x] = f.example_inputs()
    assert (x.shape, x.strides, x.dtype) == ((5, 7, 3), (2, 0, 10), np.float16)


def test_scalars_and_vectors_take_their_values_from_the_run():
    text = """
        with FusionDefinition() as fd:
            S0 = fd.define_scalar(None, dtype=DataType.Double)
            V1 = fd.define_vector(2)
            T2 = fd.define_tensor(shape=[-1], contiguity=[True])
            fd.add_output(fd.ops.mul(fd.ops.reshape(T2, V1), S0))
        fd.execute([0.25, [3, 4], torch.randn(12)])
    """
    f = assert_gives(text, lambda s, rows, columns, x: x.reshape(3, 4) * 0.25)
    assert wb.paste(text, S0=2.0).example_inputs()[0] == 2
    assert f.run(1.0, 2, 6, np.ones(12, "float32"))[0].shape == (2, 6)


def test_a_size_may_be_worked_out_in_floats():
    body = "fd.add_output(fd.ops.pad(x, [fd.ops.cast(fd.ops.mul(x.size(0), 0.6), DataType.Int), 0]))"
    f = assert_gives(script(body), lambda x: np.pad(x, [(0, 0), (2, 0)]))
    assert any("fixed" in assumption.reason for assumption in f.assumptions)


def test_a_script_without_inputs_gets_sizes_that_fit_its_ops():
    text = """
def fusion(fd):
    T0 = fd.define_tensor(shape=[-1, -1], contiguity=[True, True])
    T1 = fd.define_tensor(shape=[-1], contiguity=[True])
    T2 = fd.ops.reshape(T0, new_shape=[7, 3, 10])
    T3 = fd.ops.slice(T1, start_indices=[90], end_indices=[100])
    fd.add_output(fd.ops.add(T2, fd.ops.broadcast_in_dim(T3, [7, 3, 10], [2])))
"""
    f = assert_gives(text, lambda x, y: x.reshape(7, 3, 10) + y[90:100])
    assert f.assumptions


def test_the_earliest_spellings_are_read():
    text = """
fusion = Fusion()
with FusionDefinition(fusion) as fd:
    t0 = fd.define_tensor(2, DataType.Half)
    s0 = fd.define_scalar()
    fd.add_input(t0)
    fd.add_input(s0)
    fd.add_output(fd.Ops.sum(fd.Ops.mul(t0, s0), [-1], False, DataType.Float))
fusion.execute([torch.ones(2, 4).half(), 2.0])
"""
    assert_gives(text, lambda x, s: (x.astype("float32") * 2).sum(-1))


def test_both_ways_to_schedule_take_the_same_steps():
    definition = "t = fd.ops.sum(fd.ops.exp(x), [1])\nfd.add_output(t)\n"
    older = """
fd.sched.split(t, dim=1, factor=4)
part = fd.sched.rfactor(t, dims=[1])
fd.sched.transform_like(part)
fd.sched.parallelize(part, axis := 0, ParallelType.grid_x)
fd.sched.parallelize(part, axis := -1, ParallelType.block_x)
"""
    direct = """
t.split(1, 4)
part = t.rfactor(axes=[1])
fd.sched.transform_like(part)
part.axis(0).parallelize(ParallelType.grid_x)
part.axis(-1).parallelize(ParallelType.block_x)
"""
    ending = (
        "fd.sched.parallelize_like(part)\nfd.sched.inline_most()\nassert len(part.get_loop_domain()) == 3"
    )
    a, b = (
        assert_gives(script(definition + s + ending), lambda x: np.exp(x).sum(1)) for s in (older, direct)
    )
    assert steps(a) == steps(b)
    assert [x["parallel"] for x in a.describe()["tensors"]["part"]["loop"]] == ["BIDx", "Serial", "TIDx"]
    assert [assertion.holds for assertion in a.assertions] == [True]


def test_a_subclass_is_defined_and_scheduled_when_it_is_run():
    text = """
class Scaled(FusionDefinition):
    def __init__(self, scale, tile=2):
        super().__init__()
        self.scale, self.tile = scale, tile

    def definition(self):
        self.x = self.define_tensor([-1], contiguity=True)
        self.y = self.ops.mul(self.x, self.scale)
        self.add_output(self.y)

    def schedule(self):
        for tensor in self.sched.tensors():
            self.sched.split(tensor, 0, self.tile)

Scaled(3.0, tile=5).execute([torch.randn(12)])
"""
    f = assert_gives(text, lambda x: 3 * x)
    assert [axis["extent"] for axis in f.describe()["tensors"]["y"]["loop"]] == [3, 5]


def with_length(lines):
    body = "".join(f"    {line}\n" for line in lines)
    return wb.paste(f"with FusionDefinition() as fd:\n{body}    fd.add_output(fd.define_tensor(shape=[n]))")


@pytest.mark.parametrize(
    ("lines", "length"),
    [
        (["n = list({3, 2, 4})[0]"], 2),
        (["n = list(set([3, 2, 3]))[0]"], 2),
        (["n = len({k % 3 for k in range(9)}) + len({1, 1})"], 4),
        (["x = torch.randn(3, 5)", "x.transpose_(0, 1)", "n = x.size(0)"], 5),
        (["x = torch.randn(3, 5)", "x.unsqueeze_(0)", "n = x.dim()"], 3),
    ],
)
def test_sets_and_arrays_changed_in_place_mean_what_python_makes_of_them(lines, length):
    assert with_length(lines).inputs[0].shape == (length,)


@pytest.mark.parametrize("statement", ["n = 6", "fd.add_output(x)"])
def test_a_case_on_one_line_is_not_taken_for_prose(statement):
    start = ["x = fd.define_tensor(shape=[2])", "n = 2", "match n:", f"    case 2: {statement}"]
    assert with_length([*start, "fd.ops.sum(x, [n - 2])"]).stopped


def test_a_decorator_from_the_text_is_not_ignored():
    lines = [
        "def twice(g):",
        "    return lambda: 2 * g()",
        "@twice",
        "def size():",
        "    return 3",
        "n = size()",
    ]
    assert with_length(lines).stopped.line == 8  # where n is used
