"""The less plain forms of Halide texts: classes, arrays, fixed point and shared producers."""

import numpy as np
import pytest

import workbench as wb

ROW = np.random.default_rng(1).integers(-32768, 32768, 12).astype(np.int16)
X = np.arange(12)
WIDE = ROW.astype(np.int64)
BITS = [f"{value:016b}" for value in ROW.view(np.uint16)]


def pasted(text, **options):
    fusion = wb.paste(text, **options)
    assert fusion.stopped is None
    return fusion


def result(fusion, *inputs):
    assert fusion.check(*inputs).ok
    [values] = fusion.run(*inputs)
    return values


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("rounding_shift_right(a(x), 3)", np.int16((WIDE + 4) >> 3)),
        ("rounding_shift_left(a(x), i16(x - 11))", np.int16(np.floor(WIDE * 2.0 ** np.arange(-11, 1) + 0.5))),
        ("mul_shift_right(a(x), a(x), 14)", np.int16(np.minimum(WIDE**2 >> 14, 32767))),
        ("rounding_mul_shift_right(a(x), a(x), 16)", np.int16((WIDE**2 + 2**15) >> 16)),
        ("widening_shift_left(a(x), 4)", np.int32(WIDE * 16)),
        ("widen_right_sub(x, a(x))", np.int32(np.arange(12) - WIDE)),
        ("fast_integer_divide(a(x), u8(200))", np.int16(WIDE // 200)),
        ("popcount(a(x))", np.int16([bits.count("1") for bits in BITS])),
        ("count_leading_zeros(a(x))", np.int16([bits.index("1") for bits in BITS])),
        ("count_trailing_zeros(a(x))", np.int16([bits[::-1].index("1") for bits in BITS])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fixed_point_functions(formula, expected):
    fusion = pasted(f"ImageParam a(Int(16), 1); Var x; Func f;\nf(x) = {formula};")
    np.testing.assert_array_equal(fusion.run(ROW, backend="reference")[0], expected, strict=True)


@pytest.mark.parametrize(
    ("index", "places"),
    [
        ("x / p", X // 3),
        ("-x / -p", -(-X // 3)),
        ("(x - 5) % p", (X - 5) % 3),
        ("(x - 1) % a.width()", (X - 1) % 12),
        ("x / byte + byte", X // 2 + 2),
        ("x / (byte * 130 + 255)", X // 3),
        ("cast<int>(absd(x, 5))", abs(X - 5)),
        ("select(p > 2, x, x - 9)", X),
        ("select(x < 5, x + 1, x - 5)", np.where(X < 5, X + 1, X - 5)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_func_at_root_covers_no_more_than_halide_would_ask_for(index, places):
    fusion = pasted(f"""
        ImageParam a(Int(16), 1); Param<int> p; Param<uint8_t> byte; Func f, g;
        g(x) = a(x) / 2;
        f(x) = g({index});
        g.compute_root();
        f.compile_to_callable({{a, p, byte}});
        f.realize({{12}});""")
    np.testing.assert_array_equal(result(fusion, ROW[: places.max() + 1], 3, 2), ROW[places] // 2)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a(x - x % 4)", ROW[X - X % 4]),
        ("select(x == 0, a(0), a(x - 1))", ROW[np.maximum(X - 1, 0)]),
        ("maximum(select(r <= x, a(x - r), a(0)))", [ROW[max(x - 2, 0) : x + 1].max() for x in X]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_input_that_only_seems_to_be_read_before_0_starts_at_0(formula, expected):
    fusion = pasted(f"ImageParam a(Int(16), 1); RDom r(0, 3); Func f;\nf(x) = {formula};\nf.realize({{12}});")
    np.testing.assert_array_equal(result(fusion, ROW), expected)


def test_shrinking_keeps_a_strided_read_inside_its_producer():
    fusion = pasted("""
        Func f, g, h;
        h(x) = x; g(x) = h(2 * x); f(x) = g(2 * x);
        g.compute_root(); h.compute_root();
        f.realize({100});""")
    assert fusion.shrink(50).check().ok


@pytest.mark.parametrize(
    ("formula", "shape"),
    [
        ("b((x + 1) / 2, y / 3)", (15, 13)),
        ("repeat_edge(b)(y, x)", (7, 5)),
        ("sum(a(r.x, r.y) * repeat_edge(b)(x + r.x, y + r.y))", (5, 7)),
    ],
)
def test_an_output_with_no_size_follows_the_input_that_its_coordinates_read(formula, shape):
    fusion = pasted(f"""
        ImageParam a(Int(32), 2), b(Int(32), 2); RDom r(a); Func f;
        f(x, y) = {formula};
        f.compile_to_callable({{a, b}});""")
    assert result(fusion, np.ones((2, 3), np.int32), np.ones((5, 7), np.int32)).shape == shape


def test_a_class_may_hold_the_pipeline():
    fusion = pasted("""
    class Edges {
    public:
        Var x;
        Func wide{"wide"}, slope;
        int step = 1;
        Edges(Buffer<int16_t> given, int step) : row(std::move(given)), gain{3} {
            this->step = step;
            define();
        }
        void schedule() { wide.compute_at(slope, x); }
    private:
        Buffer<int16_t> row;
        int gain;
        void define() {
            wide(x) = cast<int>(row(x)) * gain;
            slope(x) = wide(x + step) - wide(x);
        }
    };
    int main() {
        Buffer<int16_t> row(12);
        Edges edges(row, 2);
        edges.schedule();
        edges.slope.realize({10});
    }""")
    np.testing.assert_array_equal(result(fusion, ROW), 3 * (WIDE[2:] - WIDE[:-2]))
    assert fusion["wide"].region().shape == (3,)


def test_a_generator_may_be_a_template_with_arrays_and_types_from_its_command_line():
    fusion = pasted("""
    template<typename T> class Mix : public Generator<Mix<T>> { public:
        Input<Buffer<T>[2]> rows{"rows", 1};
        Output<Buffer<void, 1>> mixed{"mixed"};
        void generate() { Var x; mixed(x) = cast(mixed.type(), rows[0](x) - rows[1](x)); }
    };
    HALIDE_REGISTER_GENERATOR(Mix<int16_t>, mix)

    I build it with mix -g mix mixed.type=uint8 target=host""")
    expected = (ROW - ROW[::-1]).astype(np.uint8)
    np.testing.assert_array_equal(result(fusion, ROW, ROW[::-1]), expected, strict=True)


def test_a_python_generator_may_name_pythons_types():
    fusion = pasted("""
import halide as hl
@hl.generator()
class Halve:
    row = hl.InputBuffer(int, 1)
    by = hl.InputScalar(int)
    is_on = hl.InputScalar(bool)
    out = hl.OutputBuffer(int, 1)
    def generate(g):
        x = hl.Var()
        g.out[x] = hl.select(g.is_on, g.row[x] / g.by, 0)
""")
    np.testing.assert_array_equal(result(fusion, np.int32(ROW), 7, True), np.int32(ROW // 7), strict=True)


def test_a_program_is_read_as_run_with_no_arguments():
    fusion = pasted("""
    namespace hl = Halide;
    int main(int argc, char **argv) {
        int n = argc > 1 ? atoi(argv[1]) : 3;
        hl::Var x; hl::Func f;
        f(x) = n - x;
        f.realize({n});
    }""")
    assert result(fusion).tolist() == [3, 2, 1]
    assert "no arguments" in fusion.assumptions[0].reason


def test_a_first_line_of_several_declarations_is_not_taken_for_a_sentence():
    fusion = pasted("Func f, g; Var x, y, z; Param<bool> on;\nf(x) = select(on, x, 7);\nf.realize({3});")
    assert result(fusion, False).tolist() == [7, 7, 7]


def test_each_stage_of_a_consumer_computes_its_own_producers():
    fusion = pasted("""
        Var x, y; Func ramp, square, f; RDom r(0, 3);
        ramp(x, y) = x - y;
        square(x, y) = ramp(x, y) * ramp(x, y);
        f(x, y) = square(x, y);
        f(x, y) += square(x + r, y);
        square.compute_at(f, y).unroll(x, 2);
        ramp.compute_at(square, x);
        f.realize({6, 4});""")
    y, x = np.mgrid[:4, :6]
    np.testing.assert_array_equal(result(fusion), sum((x + r - y) ** 2 for r in (0, 0, 1, 2)))
    assert not fusion.skipped
    assert [fusion[name].region().shape for name in ("square", "square_at_f_s1")] == [(1, 6), (1, 8)]
    assert fusion["ramp_at_f_s1"].region().shape == (1, 2)


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ("f.tile(x, y, xi, yi, 4, 2).vectorize(xi).vectorize(yi);", "unrolled"),
        ("f.split(x, x, xi, 4).vectorize(xi); g.compute_at(f, xi).vectorize(x);", "unrolled"),
        (
            "f.gpu_tile(x, xi, 4); g.compute_at(f, x).gpu_lanes(x).store_in(MemoryType::Register);",
            "shared memory",
        ),
    ],
)
def test_a_schedule_that_is_changed_in_order_to_run_says_so(schedule, reason):
    algorithm = "Var x, y, xi, yi; Func f, g;\ng(x, y) = x * y; f(x, y) = g(x + 1, y) - g(x, y);"
    fusion = pasted(f"{algorithm}\n{schedule}\nf.realize({{8, 4}});")
    np.testing.assert_array_equal(result(fusion), np.mgrid[:4, :8][0])
    assert reason in fusion.skipped[0].reason


def test_an_output_may_be_a_moved_part_of_a_buffer():
    text = "Func f;\nf(x) = x;\nBuffer<int> b(9);\nb.translate(0, -4);\nf.realize(b.cropped(0, -2, 3));"
    assert result(pasted(text)).tolist() == [-2, -1, 0]


def test_every_example_input_suffices_for_an_output_that_one_of_them_sizes():
    fusion = pasted(
        "ImageParam a(Int(32), 1), b(Int(32), 1); Func f;\nf(x) = a(x) + b(x + 1);\nf.vectorize(x, 8);"
    )
    a, b = fusion.example_inputs()
    np.testing.assert_array_equal(result(fusion, a, b), a + b[1 : len(a) + 1])


def test_the_check_allows_for_an_index_that_rounding_tips():
    fusion = pasted("ImageParam a(Int(16), 1); Func f;\nf(x) = a(cast<int>(x * 0.7f));\nf.realize({16});")
    places = (np.arange(16, dtype=np.float32) * np.float32(0.7)).astype(int)
    np.testing.assert_array_equal(result(fusion, ROW), ROW[places])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("HalideExtern_1(int, tally, int);\nFunc f;\nf(x) = tally(x);", "the extern function tally"),
        ("Func f;\nf(x) = squash(x * 0.5f);", "does not recognize squash"),
    ],
)
def test_a_function_that_is_not_halides_is_named(text, message):
    assert message in wb.paste(text).stopped.message


_SCRIPT = """import halide as hl, numpy as np
x, y, t, out = hl.Var("x"), hl.Var("y"), hl.Var("t"), hl.Func("out")
"""


@pytest.mark.parametrize(
    "body",
    [
        "out[x] = hl.u8(x + 90)\nout[x] *= 3\nout[x] -= 7",
        "b = hl.Buffer(hl.Float(32), [3, 5])\nb.transpose(0, 1)\nout[x] = b.width() + x",
    ],
)
def test_a_script_has_the_values_that_halide_gives_it(body):
    pytest.importorskip("halide")
    exec(_SCRIPT + body, names := {})
    [ours] = wb.paste(f"{_SCRIPT}{body}\nout.realize([4])").run()
    assert ours.tolist() == np.array(names["out"].realize([4])).tolist()


def test_the_keywords_of_fuse_name_the_inner_loop_first():
    text = _SCRIPT + "out[x, y] = x + y\nout.fuse({})\nout.realize([4, 3])"
    assert (
        wb.paste(text.format("outer=y, inner=x, fused=t")).export()
        == wb.paste(text.format("x, y, t")).export()
    )


def test_the_host_rounds_a_half_away_from_zero_and_halide_to_even():
    f = wb.paste(
        "Var x;\nFunc out;\nint n = std::round(2.5);\nout(x) = round(x + 0.5f) + n;\nout.realize({3});"
    )
    assert f.run()[0].tolist() == [3, 5, 5]


@pytest.mark.parametrize(
    ("asked", "inner"), [({}, 4), ({"specialization": 6}, 2), ({"specialization": 0}, 3)]
)
def test_any_specialization_can_be_read_and_runs_at_any_size(asked, inner):
    text = """ImageParam data(Float(32), 1);
Var x, tile;
Func out;
out(x) = data(x) * 2;
out.specialize(data.width() % 4 == 0).vectorize(x, 4, TailStrategy::RoundUp);
out.specialize(data.dim(0).stride() == 1).unroll(x, 2);
out.split(x, tile, x, 3);
"""
    f, data = wb.paste(text, **asked), np.arange(7, dtype=np.float32)
    assert f["out"].loop_domain[-1].extent == inner
    assert f.run(data)[0].tolist() == (data * 2).tolist()
    assert "Use one of the lines 5, 6, or 0" in wb.paste(text, specialization=4).stopped.message
