"""The C++ round the calls means what a compiler would take it to mean."""

import pytest

import workbench as wb
from support.pasting import DEFINITION, pasted, schedule_of, steps

VECTOR = "std::vector<int> v{3, 8, 1, 6}; "


@pytest.mark.parametrize(
    ("statements", "factor"),
    [
        ("int n = 7 / 2;", 3),
        (VECTOR + "for (auto& x : v | std::views::drop(1)) x += 1; int n = v[0] * v[1];", 27),
        ("std::map<int, int> m{{1, 2}}; for (auto& [k, x] : m) x += k; m[4] += 2.5; int n = m[1] * m[4];", 6),
        ("std::map<int, int> m{{1, 2}}; for (auto [k, x] : m) x = 9; m.find(1)->second++; int n = m[1];", 3),
        (
            "int k = 1; auto f = [c = k + 1, &r = k]() mutable { r = 5; return ++c; }; f(); int n = f() + k;",
            9,
        ),
        (VECTOR + "int n = std::accumulate(v.begin(), v.end(), 1, std::multiplies<int>());", 144),
        (VECTOR + "int n = *std::ranges::max_element(v) + *std::min_element(v.begin(), v.end());", 9),
        (VECTOR + "int n = std::ranges::find_if(v, [](int x) { return x < 3; }) - v.begin();", 2),
        (VECTOR + "std::ranges::sort(v, std::greater<>()); int n = v[1];", 6),
        (VECTOR + "std::erase_if(v, [](int x) { return x % 2; }); int n = v[0] * v.size();", 16),
        (
            VECTOR + "int n = 0; for (int x : v | std::views::drop(1) | std::views::reverse) n = n * 10 + x;",
            618,
        ),
        ("std::map<int, int> m{{2, 5}}; int n = m.find(2)->second + (m.find(3) == m.end());", 6),
        ("int n = 16 / dataTypeSizeByte(aten_to_data_type(at::ScalarType::Half));", 8),
        ("int n = -7 / 2 + 10;", 7),
        ("int n = -7 % 4 + 5;", 2),
        ("int n = 2.9;", 2),
        ("double d = 2; int n = (true ? 7 : d) / 2 * 2;", 7),
        ("int n = (false ? 0.5 : 7) / 2 * 2;", 7),
        ("int n = 3; int k = true ? 1 : ++n;", 3),
        ("std::set<int> s{3, 1}; s.insert(2); int n = 0; for (int x : s) n = n * 10 + x;", 123),
        ("std::map<int, int> m{{2, 5}, {1, 4}}; int n = 0; for (auto [k, x] : m) n = n * 10 + x;", 45),
        ("auto f = []() { static const int k = 3; return k; }; int n = f() + f();", 6),
        ("double d = 7; int n = d / 2 * 2;", 7),
        ("auto d = 1.0; d = 7; int n = d / 2 * 2;", 7),
        ("int n = 010 + 0x10 + 0b10 + 1'000L;", 1026),
        ("constexpr size_t n = 1 << 3 | 1;", 9),
        ("int n = static_cast<int>(3.5) * (int)2.5 * int64_t(1.5);", 6),
        ("int n = 16 / sizeof(float);", 4),
        ("int i = 2; int n = i++; n += ++i;", 6),
        ("int n = ceilDiv(10, 4) + std::max(1, 2) + std::min<int64_t>(5, 9);", 10),
        ("int n = 2; { int n = 3; n++; }", 2),
        ("int n = 2; int& same = n; int other = n; same = 5; other = 9;", 5),
        ("int n = 0; for (int i = 0; i < 9; ++i) { if (i == 1) continue; if (i > 3) break; n += i; }", 5),
        ("int n = 1; while (n < 20) n *= 3;", 27),
        ("int n = 1; do { n += 4; } while (false);", 5),
        ("int n = 0; for (const auto i : c10::irange(2, 5)) n += i;", 9),
        (
            "int n = 1; switch (2) { case 1: n = 9; case 2: n += 1; case 3: n += 2; break; default: n = 7; }",
            4,
        ),
        ("std::vector<int> v{1}; if (true) v = {4, 5}; else v = {6}; int n = v.back();", 5),
        ("std::vector<int> a{2, 3}; auto b = a; b[0] = 9; int n = a[0];", 2),
        ("std::vector<int> a(3, 2); a.push_back(5); for (auto& x : a) x *= 2; int n = a[0] + a.at(3);", 14),
        ("std::vector<int> a(3); std::iota(a.begin(), a.end(), 4); int n = a[2];", 6),
        ("std::vector<int> a{1, 2, 3}; std::reverse(a.begin(), a.end()); int n = a[0];", 3),
        ("std::unordered_set<int> s{1, 1, 2}; s.insert(2); s.insert(7); int n = s.size();", 3),
        ("std::unordered_map<int, int> m{{1, 4}}; m[2] = 5; int n = m.at(1) + m[2];", 9),
        ("int a = 2, n = 3; std::swap(a, n);", 2),
        ("auto [a, n] = std::make_pair(2, 3);", 3),
        ("int sizes[2] = {3, 4}; int n = sizes[1];", 4),
        ("int k = 2; auto f = [=]() { return k; }; k = 3; int n = f();", 2),
        ("int k = 2; auto f = [&](int by = 5) { return k * by; }; k = 3; int n = f();", 15),
        ("auto twice = [](int& x) { x *= 2; }; int n = 3; twice(n);", 6),
        ("int f(int k) { return k < 2 ? 1 : k * f(k - 1); }\nint n = f(4);", 24),
        ("int n = false && unknown() ? 1 : 2;", 2),
        ("#define HALF 1 + 2\nint n = HALF * 2;", 5),
        ("#if 0\nint n = (;\n#elif defined(X) || 2 > 1\nint n = 4;\n#else\nint n = 5;\n#endif", 4),
        ("#ifndef X\n#if 0\nint n = 1;\n#else\nint n = 2;\n#endif\n#else\nint n = 3;\n#endif", 2),
        ("int n = at::cuda::getCurrentDeviceProperties()->warpSize;", 32),
        ("auto t = at::randn({3, 5}).t(); int n = t.size(0);", 5),
        ("int n = tv0->axis(1)->extent()->evaluate().as<int64_t>() / tv0->nDims();", 4),
    ],
)
def test_a_factor_is_computed_as_in_cpp(statements, factor):
    assert schedule_of(f"{statements}\ntv2->split(0, n);") == [f"tv2.split(0, {factor})"]


def test_each_step_has_the_line_of_its_own_statement():
    f = pasted(
        DEFINITION + "auto cut = [](TensorView* tv) {\n  tv->split(0, 2);\n};\n"
        "for (auto tv : {tv1, tv2}) {\n  cut(tv);\n  tv->merge(0);\n}"
    )
    assert list(f.history().line[1:]) == [1, 3, 4, 5, 7, 11, 7, 11]


def test_a_tensor_is_named_by_its_first_variable_in_the_step_that_makes_it(tmp_path):
    f = pasted("""
        auto x = makeSymbolicTensor(2);
        auto stats = Welford(x, {1});
        fusion.addInput(x);
        auto mean = stats.avg;
        auto alias = mean;
        TensorView* y = mean;
        for (int i = 0; i < 2; ++i) y = exp(y);
        fusion.addOutput(y);
    """)
    assert [t.name for t in f.tensors] == ["x", "mean", "t2", "t3", "y", "y_1"]
    assert len(steps(f)) == 5
    f.save(tmp_path / "a.fusion.json")
    assert steps(wb.load(tmp_path / "a.fusion.json")) == steps(f)


def test_helpers_and_constants_round_a_test_are_used():
    f = pasted("""
        #include <gtest/gtest.h>
        namespace nvfuser {
        namespace {
        constexpr int64_t kTile = 4;
        TensorView* input(Fusion* fusion) {
          auto tv = makeSymbolicTensor(1);
          fusion->addInput(tv);
          return tv;
        }
        }
        class Mine : public NVFuserTest {};
        TEST_F(Mine, Tiled) {
          auto fusion = std::make_unique<Fusion>();
          auto out = set(input(fusion.get()));
          fusion->addOutput(out);
          out->split(0, kTile);
        }
        }
    """)
    assert steps(f)[-1] == "out.split(0, 4)"


def test_assertions_are_true_false_or_unknown():
    f = pasted(
        DEFINITION
        + """tv2->split(1, 2); tv1->inlineAt(1);
        EXPECT_EQ(tv1->getComputeAtPosition(), 1) << "of " "tv1";
        NVF_CHECK(tv2->nDims() == 2, "no");
        ASSERT_TRUE(at::randn({2}).equal(at::randn({2})));
        for (auto tv : fusion.allTvs()) ASSERT_FALSE(tv->isFusionOutput());
        IdModel model(&fusion);
        EXPECT_TRUE(model.buildExactGraph().disjointValSets().strictAreMapped(tv0->axis(0), tv2->axis(0)));
        EXPECT_TRUE(ComputeAtMap(&fusion).areMapped(tv0->axis(1), tv2->axis(1), IdMappingMode::EXACT));
        EXPECT_TRUE(mystery(tv1));
        ASSERT_ANY_THROW(tv2->split(7, 2));
        ASSERT_NO_THROW(tv2->split(2, 5));"""
    )
    expected = {7: True, 8: False, 9: None, 10: False, 12: True, 13: False, 14: None, 15: None, 16: True}
    assert {a.line: a.holds for a in f.assertions} == expected
    assert steps(f)[-1] == "tv2.split(2, 5)"


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (
            "tv2->split(0, 2, false)->reorder({{0, -1}});",
            ["tv2.split(0, 2, inner=False)", "tv2.reorder({0: -1})"],
        ),
        ("tv2->reorder({1, 0});", ["tv2.reorder({0: 1, 1: 0})"]),
        ("tv2->split(0, 2); tv2->flatten();", ["tv2.split(0, 2)", "tv2.merge(0)", "tv2.merge(0)"]),
        (
            "auto id = tv2->axis(1); tv2->split(0, 2); id->parallelize(ParallelType::TIDx);",
            ["tv2.split(0, 2)", "tv2.parallelize(2, 'TIDx')"],
        ),
        ("auto cache = tv0->cache_after();", ["cache = tv0.cache_after()"]),
        (
            "scheduler_utils::cacheInputs(&fusion, true);"
            "scheduler_utils::cacheAndForkOutputs(&fusion, true);",
            ["t3 = tv0.cache_after()", "t4 = tv2.cache_before()"],
        ),
        (
            "tv1->setAllocationDomain({tv1->axis(1), tv1->axis(0)}, true);",
            ["tv1.set_allocation_order([1, 0])"],
        ),
    ],
)
def test_scheduling_calls_become_their_steps(statements, expected):
    assert schedule_of(statements) == expected


def test_a_selector_limits_a_propagation():
    f = pasted(
        DEFINITION + "tv2->split(0, 2); TransformPropagator p(tv2); SetSelector s({tv1, tv2});"
        "MaxRootDomainInfoSpanningTree tree(tv2, &s); tree.traverse(&p);"
    )
    assert [len(t["loop"]) for t in f.describe()["tensors"].values()] == [2, 3, 3]


def test_the_inlining_policy_reaches_the_texts_own_calls():
    assert "consumer_aware" in schedule_of("inlineMost();", inlining="consumer_aware")[0]
    with pytest.raises(wb.Error, match="no inlining policy 'best'"):
        wb.paste(DEFINITION, inlining="best")


def test_an_uninlinable_axis_stops_the_inlining():
    f = pasted(DEFINITION + "std::unordered_set<IterDomain*> kept{tv1->axis(1)}; inlineMost(kept);")
    assert f["tv1"].inline_position == 1


def test_axes_of_a_kind_are_merged_in_front():
    f = pasted("""auto x = makeConcreteTensor({2, 3, 5, 7}); fusion.addInput(x); auto y = sum(x, {1, 3});
        EXPECT_EQ(scheduler_utils::mergeReduction(y), 2); scheduler_utils::mergeNonReduction(y);""")
    assert [axis["extent"] for axis in f.describe()["tensors"]["y"]["loop"]] == [10, 21]
    assert f.assertions[0].holds


def test_macros_with_parameters_are_expanded():
    macros = "#define TWICE(n) (2 * (n))\n#define CUT(k, n) \\\n"
    macros += "  tv##k->split(0, TWICE(n)); \\\n  tv##k->merge(0)\n"
    assert schedule_of(macros + "CUT(2, std::max(1, TWICE(1)));") == ["tv2.split(0, 4)", "tv2.merge(0)"]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("uint8_t k = 200; k += 100;", 44),
        ("unsigned k = 0; k -= 1;", 2**32 - 1),
        ("short k = 40000;", 40000 - 2**16),
        ("unsigned int u = -1; int k = u;", -1),
        ("long k = 1; k <<= 40;", 2**40),
    ],
)
def test_a_narrow_integer_variable_wraps_as_in_cpp(statements, expected):
    f = pasted(f"{DEFINITION}{statements}\nEXPECT_EQ(k, {expected});")
    assert f.assertions[0].holds
