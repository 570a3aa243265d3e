"""Halide's meaning, on texts of our own. The values come from NumPy."""

import numpy as np
import pytest

import workbench as wb
from support.round_trips import saved_and_exported

PHOTO = np.random.default_rng(0).integers(0, 256, (9, 14)).astype(np.uint8)
X = np.arange(12)


def program(body):
    return f"int main() {{\n  Var x, y, xi, yi; Func f, g, h;\n{body}\n}}"


def pasted(text, **options):
    fusion = wb.paste(text, **options)
    assert fusion.stopped is None
    return fusion


def result(fusion, *inputs):
    assert fusion.check(*inputs).ok
    [values] = fusion.run(*inputs)
    return values


def values_of(body, *inputs):
    [values] = pasted(program(f"{body}\nf.realize({{12}});")).run(*inputs, backend="reference")
    return values


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("(x - 7) / 2", ((X - 7) // 2).astype(np.int32)),
        ("(x - 7) % -3", ((X - 7) % 3).astype(np.int32)),
        ("(x - 7) / -3", (-((X - 7) // 3)).astype(np.int32)),
        ("10 / (x / 12)", np.zeros(12, np.int32)),
        ("cast<uint8_t>(x) * 50 + 200", (X * 50 + 200).astype(np.uint8)),
        ("u8(x) + i8(x) * 20", (X * 21).astype(np.int8)),
        ("abs(x - 5)", abs(X - 5).astype(np.uint32)),
        ("u8_sat(x * 60 - 100)", np.clip(X * 60 - 100, 0, 255).astype(np.uint8)),
        ("x * Expr(0.1)", X * 0.1),
        ("x * 0.5f", (X * 0.5).astype(np.float32)),
        ("select(x < 3 && x >= 1, 1, x > 9, 2, 0)", np.int32([0, 1, 1, *[0] * 7, 2, 2])),
        ("mux(x, {4, 5, 6})", np.minimum(X + 4, 6).astype(np.int32)),
        ("lerp(u8(0), u8(200), u8(x * 20))", np.rint(X * 20 * 200 / 255).astype(np.uint8)),
        ("pow(x, 3) >> 1", (X**3 >> 1).astype(np.int32)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_expressions_have_halides_types_and_values(formula, expected):
    np.testing.assert_array_equal(values_of(f"f(x) = {formula};"), expected, strict=True)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("f(x) = x; f(3) = 50; f(4) = f(3) + f(20);", [0, 1, 2, 50, 70, *range(5, 12)]),
        ("RDom r(2, 3); f(x) = 1; f(2 * r + 1) = r;", [1, 1, 1, 1, 1, 2, 1, 3, 1, 4, 1, 1]),
        ("RDom r(-2, 4); f(x) += x * r;", X * -2),
        ("RDom r(1, 3); f(x) = x; f(x) *= r;", X * 6),
        ("RDom r(0, 12); r.where(r < x); f(x) = 100; f(x) -= r;", 100 - X * (X - 1) // 2),
        ("RDom r(0, 5); f(x) = 2; f(x) = select(r > x, f(x) + 1, f(x));", 2 + np.maximum(4 - X, 0)),
        ("RDom r(0, 5); f(x) = 6; f(x) = select(x - r > f(x), x - r, f(x));", np.maximum(X, 6)),
        ("RDom r(0, 5); f(x) = 6; f(x) = select(x + r > f(x), f(x), x + r);", np.minimum(X, 6)),
        (
            "RDom r(0, 3); Expr v = floor(sqrt(x - r)); f(x) = 2.f; f(x) = select(v < f(x), v, f(x));",
            [0, 0, 0, 1, 1, 1, *[2] * 6],
        ),
        ("RDom r(0, 5); f(x) = 0; f(x) = x + r;", X + 4),
        ("RDom r(0, 5); f(x) = x; f(0) += r;", [10, *range(1, 12)]),
        ("RDom r(3, 0); g(x) = x; g.compute_root(); f(x) = 7; f(x) += g(r);", [7] * 12),
        ("RDom r(3, -4); f(x) = x + sum(r);", X),
        ("RDom r(0, 3), s(1, 2); f(x) = sum(r, maximum(s, x - r * s));", 3 * X - 3),
        ("f(x) = 1; f(x) = select(x > 8, 5, undef<int>());", [1] * 9 + [5] * 3),
        ("g(x) = 2 * x; f(_) = g(_) + 1;", 2 * X + 1),
        (
            "Func p[3]; p[0](x) = x; for (int i = 1; i < 3; i++) p[i](x) = p[i - 1](x - i) * 2; f = p[2];",
            4 * X - 12,
        ),
        ("std::vector<Expr> v; v.push_back(-3); v[0] = v[0] / 2; f(x) = x + v[0];", X - 2),
    ],
    ids=lambda value: value[:50] if isinstance(value, str) else "",
)
def test_updates_and_reductions(body, expected):
    np.testing.assert_array_equal(values_of(body), expected)


@pytest.mark.parametrize(
    ("condition", "mode"),
    [
        ("repeat_edge(in)", "edge"),
        ("constant_exterior(in, 0)", "constant"),
        ("repeat_image(in)", "wrap"),
        ("mirror_image(in)", "symmetric"),
        ("mirror_interior(in, {{0, in.width()}, {0, in.height()}})", "reflect"),
    ],
)
def test_a_boundary_condition_gives_an_output_of_the_inputs_size(condition, mode):
    fusion = pasted(
        program(f"ImageParam in(UInt(8), 2); g = BoundaryConditions::{condition}; f(x, y) = g(x - 3, y + 2);")
    )
    np.testing.assert_array_equal(result(fusion, PHOTO), np.pad(PHOTO, 3, mode)[5:14, :14])
    assert "f_width is assumed to be in_width" in str(fusion)


GENERATOR = """
class Smooth : public Halide::Generator<Smooth> {
public:
    enum class Plan { Rows, Tiles };
    GeneratorParam<int> taps{"taps", 3};
    GeneratorParam<Plan> plan{"plan", Plan::Tiles, {{"rows", Plan::Rows}, {"tiles", Plan::Tiles}}};
    Input<uint16_t> bias{"bias"};
    Input<Buffer<uint8_t, 2>> photo{"photo"};
    Output<Buffer<uint16_t, 2>> smooth{"smooth"};

    void generate() {
        Expr total = bias;
        for (int k = 0; k < taps; k++) total += photo(x + k, y);
        across(x, y) = total;
        smooth(x, y) = across(x, y) + across(x, y + 1);
    }
    void schedule() {
        if (get_target().has_gpu_feature()) {
            smooth.gpu_tile(x, y, xi, yi, 4, 2);
            across.compute_at(smooth, x).gpu_threads(x, y);
        } else if (plan == Plan::Tiles) {
            smooth.tile(x, y, xi, yi, 4, 2).parallel(y);
            across.compute_at(smooth, x).vectorize(x, 2);
        }
    }
private:
    Var x{"x"}, y{"y"}, xi, yi;
    Func across{"across"};
};
HALIDE_REGISTER_GENERATOR(Smooth, smooth)
"""


@pytest.mark.parametrize(("options", "buffer"), [({}, "local"), ({"gpu": 1, "taps": 2}, "shared")])
def test_a_generator_takes_its_inputs_in_order_and_fits_its_output_to_them(options, buffer):
    fusion, taps = pasted(GENERATOR, **options), options.get("taps", 3)
    across = 5 + sum(PHOTO[:, k : 14 - taps + 1 + k].astype(np.uint16) for k in range(taps))
    np.testing.assert_array_equal(result(fusion, 5, PHOTO), across[:-1] + across[1:], strict=True)
    assert f"across = {buffer} uint16[12]" in fusion.kernel(5, PHOTO).loop_nest
    assert fusion.check().ok


def test_a_given_output_size_lets_the_input_be_larger_but_not_smaller():
    fusion = pasted(GENERATOR, smooth_width=5, smooth_height=4)
    assert result(fusion, 0, PHOTO).shape == (4, 5)
    assert fusion.example_inputs()[1].shape == (5, 7)
    with pytest.raises(wb.Error, match="photo"):
        fusion.run(0, PHOTO[:, :6])


def test_each_step_has_its_line_and_tensors_the_names_of_their_variables():
    history = pasted(GENERATOR).history()
    lines = {
        code.partition("(")[0]: line for code, line in zip(history.code[1:], history.line[1:], strict=True)
    }
    assert lines["photo = f.input"] == 8
    assert lines["across = wb.compute"] == 14
    assert lines["smooth.split"] == 22
    assert lines["across.compute_at"] == 23


LOOKUP = """
import halide as hl

@hl.generator(name="lookup")
class Lookup:
    keys = hl.InputBuffer(hl.Int(64), 1)
    table = hl.InputBuffer(hl.Float(32), 1)
    found = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        i = hl.Var("i")
        key, doubled = hl.funcs("key doubled")
        key[i] = hl.cast(hl.Int(32), hl.select(self.keys[i] < 0, self.keys[i] + 5, self.keys[i]))
        doubled[i] = 2 * SOURCE[i]
        self.found[i] = doubled[key[i]]
        doubled.compute_root()
        self.found.set_estimates([hl.Range(0, 4)])
"""
TABLE = np.arange(1, 6, dtype=np.float32)


def test_an_unbounded_index_is_checked_when_it_runs():
    fusion = pasted(LOOKUP.replace("SOURCE", "self.table"))
    np.testing.assert_array_equal(result(fusion, np.array([0, -1, 3, -5]), TABLE), [2, 10, 8, 2])
    assert "doubled that its consumers read is unbounded" in fusion.skipped[0].reason
    with pytest.raises(wb.Error, match=r"table.*9|9.*table"):
        fusion.run(np.array([0, 9, 0, 0]), TABLE)


def test_an_unbounded_index_may_fall_outside_a_boundary():
    fusion = pasted(LOOKUP.replace("SOURCE", "hl.BoundaryConditions.constant_exterior(self.table, -1)"))
    np.testing.assert_array_equal(result(fusion, np.array([0, 9, -7, -2]), TABLE), [2, -2, -2, 8])


def test_a_reduction_may_be_read_at_an_unbounded_index():
    body = "ImageParam k(Int(32), 1); RDom r(0, 3); g(x) = sum(x * r); f(x) = g(k(x));"
    np.testing.assert_array_equal(values_of(body, np.int32(X * 1000)), X * 3000)


def test_a_reduction_domain_of_one_point_is_a_masked_load_with_no_loop():
    fusion = pasted(
        """
        ImageParam short_row(Int(16), 1);
        Var x; Func padded, out;
        RDom once(0, 1);
        once.where(x < short_row.width());
        padded(x) = cast<int16_t>(-1);
        padded(x) = short_row(unsafe_promise_clamped(x, 0, short_row.width() - 1)) + cast<int16_t>(once);
        out(x) = padded(x);
        """,
        out_width=6,
    )
    row = np.int16([4, 5, 6])
    np.testing.assert_array_equal(result(fusion, row), [4, 5, 6, -1, -1, -1])
    assert fusion.kernel(row).loop_nest.count("for ") == 1


STENCIL = "g(x, y) = x * x + y; f(x, y) = g(x, y - 1) + g(x, y + 1);\n{}\nf.realize({{10, 12}});"


@pytest.mark.parametrize(
    ("schedule", "buffer"),
    [
        ("", None),
        ("g.compute_at(f, y);", "g = local int32[30]"),
        ("f.tile(x, y, xi, yi, 4, 4); g.compute_at(f, x);", "g = local int32[24]"),
        ("f.reorder(y, x); g.store_at(f, x).compute_at(f, y);", "g = local int32[4]"),
        ("g.compute_root().reorder_storage(y, x); g.in(f).compute_at(f, x);", "g_in_f = local int32[3]"),
        ("f.gpu_tile(x, y, xi, yi, 4, 4); g.compute_at(f, x).store_in(MemoryType::GPUShared);", "g = shared"),
    ],
)
def test_a_schedule_places_the_producer_and_keeps_the_values(schedule, buffer):
    fusion = pasted(program(STENCIL.format(schedule)))
    y, x = np.mgrid[:12, :10]
    np.testing.assert_array_equal(result(fusion), 2 * (x * x + y))
    assert (buffer or "f[") in fusion.kernel().loop_nest
    assert ("g" in [tensor.name for tensor in fusion.tensors]) == bool(buffer)


def test_a_stage_at_root_is_a_kernel_of_its_own():
    assert len(pasted(program(STENCIL.format("g.compute_root();"))).segments()) == 2


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("h(x) = reinterpret<float>(x);", "bit operations on a float"),
        ("h(x) = Tuple(x, x); h(x) = x;", "h has 2 values per element, but this definition gives 1"),
        ("f.specialize(x > 2);", "does not depend on a Var"),
        ("h(x) = u8(x) + 300;", "300 does not fit in uint8"),
        ("h(x) = select(x > 0, u8(x), 0.5f);", "uint8 and float32"),
        ("h(x) = y;", "uses y"),
        ("g(x, y) += 1;", "cannot be updated after"),
        ("f.vectorize(xi);", "no loop xi in f. Its loops are: x, y"),
        ("g.vectorize(x, 4);", "g is inlined"),
        ("f.compute_at(g, x);", "f is an output"),
        ("f.parallel(y); g.store_root().compute_at(f, y);", "race"),
        ("tune(f);", "does not recognize tune"),
        ("if (rand() > 5) f.parallel(y);", "Cannot tell whether this statement runs"),
        ("f.split(x, x, xi, 4;", "not complete C++"),
    ],
)
def test_a_stop_names_its_cause_and_keeps_all_before_it(statement, message):
    fusion = wb.paste(program(STENCIL.format(statement)))
    assert fusion.stopped.line == 4
    assert message in fusion.stopped.message
    assert "f" in [tensor.name for tensor in fusion.outputs]
    assert [problem.kind for problem in fusion.check().problems] == ["paste-stopped"]


def test_code_that_fills_and_checks_buffers_is_skimmed():
    fusion = pasted(
        program("""
        const int W = 4000, H = 3;
        Buffer<float> in(W + 1, H);
        static float expected[3][4000];
        for (int y = 0; y < H; y++)
            for (int x = 0; x < W; x++) { in(x, y) = rand() % 9; expected[y][x] = 1; }
        f(x, y) = in(x + 1, y) - in(x, y);
        Buffer<float> out = f.realize({W, H});
        for (int i = 0; i < W; i++)
            if (std::abs(out(i, 0) - expected[0][i]) > 1e-3) { printf("no"); return 1; }
        f.parallel(y);
        """)
    )
    [data] = fusion.example_inputs()
    np.testing.assert_array_equal(result(fusion, data), np.diff(data))
    assert data.shape == (3, 4001)
    assert "BIDx" in fusion.history().code.iloc[-1]


def test_what_a_skimmed_loop_computes_is_not_guessed():
    body = "Buffer<int> b(9); int n = 0;\nfor (int i = 0; i < 9; i++) { b(i) = 0; n++; }\nf(x) = x * n;"
    assert "not read to its last iteration" in wb.paste(program(body)).stopped.message


def test_each_pipeline_of_a_program_is_offered():
    text = program(
        "f(x) = x; f.realize({3});\n{ Func k;\nk(x) = -x; k.realize({2}); }\nFunc z; z(x) = x; z(x) = y;"
    )
    assert [result(pasted(text, pick=pick)).tolist() for pick in (0, 1)] == [[0, 1, 2], [0, -1]]
    assert "uses the pure Var y" in wb.paste(text, pick=2).stopped.message


def test_a_fragment_may_leave_its_names_undeclared_and_its_schedule_for_later():
    fusion = pasted(
        "My blur is slow:\n```\nrows(x, y) = in(x - 1, y) + in(x + 1, y);\n"
        "out(x, y) = rows(x, y) * gain;\n```\n"
        "with this schedule:\n```\nout.split(y, yo, yi, 2);\nrows.compute_at(out, yo);\n```"
    )
    data = PHOTO.astype(np.float32)
    np.testing.assert_array_equal(result(fusion, data, 0.5), (data[:, :-2] + data[:, 2:]) / 2)
    reasons = " ".join(assumption.reason for assumption in fusion.assumptions)
    assert all(words in reasons for words in ("in, so it is assumed to be an input", "start at -1", "gain"))


def test_a_loaded_image_has_as_many_dimensions_as_its_uses_need():
    fusion = pasted(
        program("""
        Image<uint8_t> input = Tools::load_image(argv[1]);
        Var c;
        g = BoundaryConditions::repeat_edge(input);
        f(x, y, c) = g(x + 1, y, c);
        save_image(f.realize(input.width(), input.height(), 2), "out.png");
        """)
    )
    planes = np.stack([PHOTO, PHOTO // 2, PHOTO // 3])
    np.testing.assert_array_equal(result(fusion, planes), planes[:2, :, [*range(1, 14), 13]])


def test_a_float_that_sets_a_size_is_fixed_by_the_paste():
    text = program("Param<float> sigma; RDom r(0, cast<int>(ceil(3 * sigma))); f() = sum(r * sigma);")
    fusion = pasted(text, sigma=1.5)
    assert result(fusion) == 15
    assert "sigma determines a size" in str(fusion)


def test_a_param_may_set_the_bounds_of_a_func_that_is_inlined():
    body = "Param<int> p; g(x) = x; g(x) += 1; f(x) = g(x) + g(2 * x + p);"
    np.testing.assert_array_equal(values_of(body, -30), 3 * X - 28)
    np.testing.assert_array_equal(result(pasted(program(body), f_width=12), 5), 3 * X + 7)


def test_a_python_script_takes_its_sizes_from_numpy():
    fusion = pasted("""
import numpy as np
from halide import *

data = Buffer(np.random.rand(5, 7).astype(np.float32))
x, y = Var("x"), Var("y")
r = RDom([(0, data.width())])
total = Func("total")
total[y] += data[r.x, y] ** 2
total.update().split(r.x, RVar("ro"), RVar("ri"), 2).rfactor(RVar("ri"), x).compute_root()
out = total.realize([data.height()])
for j in range(5):
    assert out[j] >= 0
""")
    [data] = fusion.example_inputs()
    assert data.shape == (5, 7)
    np.testing.assert_allclose(result(fusion, data), (data**2).sum(axis=1), rtol=1e-6)
    assert fusion["total_intm"].shape == (2, 5)


def test_a_pasted_pipeline_survives_saving_and_exporting():
    fusion = pasted(GENERATOR)
    for other in saved_and_exported(fusion):
        np.testing.assert_array_equal(other.run(1, PHOTO)[0], fusion.run(1, PHOTO)[0])


@pytest.mark.parametrize(
    "body",
    [
        "Expr e = x; for (int i = 0; i < 60; i++) e = e * e + e; f(x) = e;",
        "f(x) = x; while (true) { Func k; }",
        "f(x) = x; for (;;) f.split(x, x, Var(), 2);",
    ],
)
def test_a_text_that_grows_without_end_stops(body):
    fusion = wb.paste(program(body))
    assert fusion.stopped.kind in ("too-large", "too-deep", "invalid-halide")
