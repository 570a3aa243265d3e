"""Halide's scans, histograms, tuples, fused loops and specializations. The values come from NumPy."""

import numpy as np
import pytest

import workbench as wb
from support.round_trips import saved_and_exported

PHOTO = np.random.default_rng(0).integers(0, 256, (6, 10)).astype(np.uint8)
WIDE = PHOTO.astype(np.int32)


def pasted(body, **options):
    text = f"ImageParam in(UInt(8), 2); Var x, y, u, xo, xi; RVar ro, ri; Func f, g, h;\n{body}"
    fusion = wb.paste(f"int main() {{\n{text}\n}}", **options)
    assert fusion.stopped is None
    return fusion


def results(fusion, *inputs):
    assert fusion.check(*inputs).ok
    return fusion.run(*inputs)


def steps(fusion):
    return list(fusion.history().code)


def test_a_scan_takes_its_size_from_its_steps_and_keeps_its_rows_parallel():
    fusion = pasted("""
        RDom r(1, in.width() - 1);
        f(x, y) = i32(in(x, y));
        f(r, y) += f(r - 1, y);
        f.update().parallel(y).parallel(r);""")
    np.testing.assert_array_equal(results(fusion, PHOTO)[0], WIDE.cumsum(1))
    assert "f['f'].parallelize(0, 'BIDx')" in steps(fusion)
    assert "stays serial" in fusion.skipped[0].reason


@pytest.mark.parametrize(
    ("rest", "bins"),
    [
        ("", 8),
        ("f.realize({3});", 3),  # the buffer grows to hold every bin, and the output is a part of it
        ("f.update().split(r.x, ro, ri, 4).rfactor(ro, u).compute_root().update().parallel(u);", 8),
    ],
)
def test_a_histogram(rest, bins):
    fusion = pasted(f"RDom r(in); f(in(r.x, r.y) / 32) += 1;\n{rest}")
    expected = np.bincount(PHOTO.ravel() // 32, minlength=8)[:bins]
    np.testing.assert_array_equal(fusion.run(PHOTO)[0], expected)


def test_a_store_that_nothing_bounds_is_checked_when_it_runs():
    fusion = pasted("ImageParam at(Int(32), 1); RDom r(0, 3); f(x) = 0; f(at(r)) = r; f.realize({4});")
    assert fusion.run(np.array([3, 1, 3], np.int32))[0].tolist() == [0, 1, 0, 2]
    with pytest.raises(wb.Error, match="out of bounds"):
        fusion.run(np.array([3, 4, 3], np.int32))


def test_an_inlined_func_bounds_the_stores_at_its_values():
    fusion = pasted("g(x, y) = x + y; RDom r(0, 3, 0, 3); f(g(r.x, r.y)) += 1; f.realize({4});")
    assert fusion.run()[0].tolist() == [1, 2, 3, 2]


def test_a_store_at_undef_does_not_happen():
    fusion = pasted("RDom r(0, 5); f(x) = 0; f(select(r < 2, 1, undef<int>())) += 7; f.realize({3});")
    assert fusion.run()[0].tolist() == [0, 14, 0]


def test_an_rdom_may_take_its_extent_from_data():
    fusion = pasted("RDom r(0, min(i32(in(0, 0)) % 7, 9)); f(y) = sum(i32(in(r, y))); f.realize({6});")
    np.testing.assert_array_equal(fusion.run(PHOTO)[0], WIDE[:, : WIDE[0, 0] % 7].sum(1))


def test_the_values_of_a_tuple_share_their_loops():
    fusion = pasted("""
        g(x, y) = i32(in(x, y)) * 2;
        f(x, y) = {g(x, y) + 1, f32(g(x, y))};
        f(x, y)[0] -= y;
        f.split(x, xo, xi, 4);
        g.compute_at(f, xo);""")
    first, second = results(fusion, PHOTO)
    np.testing.assert_array_equal(first, WIDE * 2 + 1 - np.arange(6)[:, None])
    np.testing.assert_array_equal(second, WIDE.astype(np.float32) * 2, strict=True)
    assert "f_s0_1.fuse_loops(f_s0_0, 3)" in steps(fusion)


def test_argmax_is_computed_where_it_is_used_and_takes_the_first_of_equals():
    fusion = pasted("RDom r(0, 10); Tuple best = argmax(in(r, y) / 64); f(y) = best[0] * 10 + best[1];")
    expected = (WIDE // 64).argmax(1) * 10 + (WIDE // 64).max(1)
    np.testing.assert_array_equal(results(fusion, PHOTO)[0], expected)
    assert len(fusion.segments()) == 1


def test_compute_with_shows_one_loop_and_guards_the_shorter_stage():
    fusion = pasted("""
        g(x, y) = in(x, y) / 2;
        h(x, y) = in(x, y) / 3;
        f(x, y) = g(x, y) + h(x, y) + h(x, y + 1);
        g.compute_root();
        h.compute_root().compute_with(g, y);
        f.realize({10, 5});""")
    np.testing.assert_array_equal(results(fusion, PHOTO)[0], PHOTO[:5] // 2 + PHOTO[:5] // 3 + PHOTO[1:] // 3)
    outermost = [x for x in fusion.kernel().loop_nest.splitlines() if x.startswith("for")]
    assert [line.partition(" in ")[2] for line in outermost] == ["range(6):", "range(5):"]
    assert not fusion.skipped


def test_a_producer_of_one_fused_stage_may_be_computed_in_the_loops_of_the_other():
    fusion = pasted("""
        Func k;
        g(x, y) = 1; g(x, y) += i32(in(x, y));
        k(x, y) = i32(in(x, y)) * 2;
        h(x, y) = k(x, y) + 3;
        f(x, y) = g(x, y) + h(x, y);
        g.compute_root();
        h.compute_root().compute_with(g, y);
        k.compute_at(g, y);""")
    np.testing.assert_array_equal(fusion.run(PHOTO)[0], WIDE * 3 + 4)
    assert {"h.fuse_loops(g_s0, 1)", "k.compute_at(g_s0, 1)"} <= set(steps(fusion))


def test_compute_with_of_a_producer_says_why_it_is_not_taken():
    fusion = pasted("g(x, y) = in(x, y); f(x, y) = g(x, y); g.compute_root(); f.compute_with(g, y);")
    assert "needs the result of g" in fusion.skipped[0].reason


@pytest.mark.parametrize(
    ("strategy", "tail"),
    [
        ("Predicate", "predicate"),
        ("PredicateLoads", "predicate_loads"),
        ("PredicateStores", "predicate_stores"),
    ],
)
def test_a_predicated_tail_is_kept(strategy, tail):
    fusion = pasted(
        f"g(x, y) = in(x, y); f(x, y) = g(x, y); g.compute_root().vectorize(x, 4, TailStrategy::{strategy});"
    )
    assert f"g.split(1, 4, tail='{tail}')" in steps(fusion)
    np.testing.assert_array_equal(fusion.run(PHOTO)[0], PHOTO)


@pytest.mark.parametrize(("scale", "expected"), [(1, ["Vectorize"]), (2, ["Unroll"]), (3, ["BIDx"])])
def test_the_specialization_that_holds_at_the_example_values_is_read(scale, expected):
    body = """
        Param<int> scale;
        f(x, y) = i32(in(x, y)) * scale;
        f.split(x, xo, xi, 4);
        Stage small = f.specialize(scale < 3);
        small.specialize(scale == 1).vectorize(xi);
        small.unroll(xi);
        f.parallel(y);"""
    fusion = pasted(body, scale=scale)
    assert [code.split("'")[-2] for code in steps(fusion) if "parallelize" in code] == expected
    assert any("specialize" in code for code in steps(fusion)) == (scale < 3)
    np.testing.assert_array_equal(fusion.run(PHOTO, 5)[0], WIDE * 5)


def test_an_extern_function_is_followed_only_if_it_is_arithmetic():
    text = """
        int calls;
        extern "C" float scaled(int k, float v) {{ calls++; return {}; }}
        HalideExtern_2(float, scaled, int, float);
        int main() {{ Func f; Var x; f(x) = scaled(x, 0.5f); f.realize({{3}}); }}"""
    assert wb.paste(text.format("k * v + 1")).run()[0].tolist() == [1, 1.5, 2]
    assert "the extern function" in wb.paste(text.format("k * v + calls")).stopped.message


def test_a_pipeline_with_all_of_these_is_saved_and_exported():
    fusion = pasted("""
        RDom r(1, 9);
        g(x, y) = {i32(in(x, y)), x};
        g(r, y) = {g(r - 1, y)[1], g(r, y)[0] + g(r - 1, y)[0]};
        f(x, y) = Tuple(g(x, y)[0], g(x, y)[1]);
        f.specialize(in.height() > 2).vectorize(x, 4, TailStrategy::Predicate);
        g.compute_at(f, y);
        f.realize({10, 6});""")
    for copy in saved_and_exported(fusion):
        assert copy.kernel().loop_nest == fusion.kernel().loop_nest
