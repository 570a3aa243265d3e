"""A paste stops, at the right line and with all before it kept, rather than guess."""

import random
import re

import pytest

import workbench as wb
from support.pasting import DEFINITION, REPRODUCER, pasted, schedule_of, steps

RUN = "KernelExecutor ke; ke.compile(&fusion);\n"


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("tv1->frobnicate(2);", "frobnicate"),
        ("scheduleEverything();", "scheduleEverything"),
        ("auto tv3 = getScheduled(tv1);", "getScheduled"),
        ("MyScheduler s; s.apply();", "apply"),
        ("tv1->domain()->split(0, 2);", "split"),
        ("tv9->split(0, 2);", "does not define tv9"),
        ("tv1->split(0, width);", "width=…"),
        ("tv1->split(5, 2);", "tv1 has no axis 5"),
        ("tv1->split(0, 2, true, true);", "with these arguments"),
        ("if (flag) tv1->split(0, 2);", "whether this statement runs"),
        ("if (flag) return; tv1->split(0, 2);", "whether this statement runs"),
        ("for (int i = 0; i < count; ++i) tv1->merge(0);", "count"),
        ("for (auto tv : others) tv->merge(0);", "others"),
        ("int n = 2; if (flag) n = 4; tv1->split(0, n);", "flag"),
        ("int n = 2; for (; n < limit; ++n) {} tv1->split(0, n);", "limit"),
        ("int n = 1; for (int i : {1, 2}) { if (flag) break; n++; } tv1->split(0, n);", "flag"),
        ("std::vector<int> v{2, 1}; std::rotate(v.begin(), v.end());", "std::rotate"),
        ("std::vector<int> v{2}; tv1->split(0, v[1]);", "no item 1"),
        ("tv1->split(0, 1 / 0);", "1 / 0"),
        ("tv1->swizzle1d(0, ParallelType::DIDx);", "swizzles"),
        ("auto r = indexPutAccumulate(tv0, tv0, tv0);", "indexPutAccumulate"),
        ("auto z = makeSymbolicTensor(1, DataType::ComplexFloat);", "ComplexFloat"),
        ("auto r = reductionOp(BinaryOpType::Add, {0}, new Double(5), tv0);", "initial value 5"),
        ("tv1->split(0, 2)", "not complete C++"),
        ("tv1->split(0, 2;", "not complete C++"),
        ("tv1->split(0, 2));", "not complete C++"),
        ("this is not valid code @@;", "not complete C++"),
        ("...", "not complete C++"),
        ("#if 1 +", "not complete C++"),
        ("EACH(tv, all) { tv->merge(0); }", ""),
        ("goto end;", "goto"),
        ("while (true) {}", "iterations"),
        ("int64_t n = 2; while (true) n *= n;", "64 bits"),
        ("std::vector<int> v(1000000000);", "10,000 items"),
        ("std::vector<int> v{1}; while (true) v.insert(v.end(), v.begin(), v.end());", "10,000 items"),
        ("auto f = [](auto g) { g(g); }; f(f);", "calls are nested"),
        ("int n = " + "(" * 500 + "1" + ")" * 500 + ";", "is nested"),
        (
            "auto s = tv0->axis(0)->extent(); s = castOp(DataType::Double, s); for (;;) s = add(s, s);",
            "terms",
        ),
    ],
    ids=lambda text: text[:30],
)
@pytest.mark.parametrize("opening", ["", "TEST_F(A, B) { "])
def test_it_stops_at_the_line_and_keeps_the_rest(opening, statement, reason):
    f = wb.paste(f"{opening}{DEFINITION}{statement}\ntv2->split(0, 3);\n{'}' if opening else ''}")
    assert f.stopped.line == 6
    assert reason in f.stopped.message
    assert steps(f) == steps(pasted(DEFINITION))


def test_a_mistake_in_a_block_keeps_the_statements_before_it():
    f = wb.paste(DEFINITION + "if (true) {\n  tv2->merge(0);\n  tv1->merge(0,,);\n}")
    assert (f.stopped.line, steps(f)[-1]) == (8, "tv2.merge(0)")


@pytest.mark.parametrize(
    "loop",
    ["for (;;) tv2->split(0, 2);", "for (;;) for (int i = 0; i < 9999; ++i) {}", "for (;;) inlineMost();"],
)
def test_endless_work_is_cut_short(loop):
    assert wb.paste(DEFINITION + loop).stopped.kind == "too-large"


@pytest.mark.parametrize(
    "statement",
    [
        "fusion.printMath();",
        "std::cout << tv1->toString() << std::endl;",
        "if (verbose) { fusion.printKernel(); }",
        "if (cudaArchGuardShouldSkip(8, 0)) { GTEST_SKIP() << 1; return; }",
        "auto expected = at::randn({2}).sum({0});",
        "tv2->axis(0)->padToMultipleOfWarp();",
    ],
)
def test_what_is_passed_over_is_listed(statement):
    f = pasted(f"{DEFINITION}{statement}\ntv2->merge(0);")
    assert [skipped.line for skipped in f.skipped] == [6]
    assert steps(f)[-1] == "tv2.merge(0)"


def test_an_unknown_call_after_the_run_stops_only_if_a_step_follows():
    text = f"{DEFINITION}{RUN}inspectKernel(&fusion);\n"
    assert [skipped.line for skipped in pasted(text).skipped] == [7]
    assert wb.paste(text + "tv2->merge(0);").stopped.line == 7
    assert wb.paste(text + "ke.compile(&fusion);").stopped.line == 7


def test_a_loop_that_builds_several_fusions_gives_the_first():
    f = pasted(f"for (int n : {{2, 3}}) {{ Fusion fusion;\n{DEFINITION}tv2->split(0, n);\n{RUN}}}")
    assert f["tv2"].axis(1).extent == 2
    assert "a different fusion" in f.skipped[0].reason


def test_the_text_is_never_executed(tmp_path):
    target = tmp_path / "made"
    f = wb.paste(f'{DEFINITION}std::system("touch {target}");\nsystem("touch {target}");')
    assert f.stopped.line == 7
    assert not target.exists()


def test_comments_and_strings_are_not_code():
    assert schedule_of('/* tv1->merge(0);\n} */ std::cout << "}; tv1->merge(0); //"; // tv1->merge(0);') == []


def test_a_damaged_text_never_raises_anything_else():
    rng, tokens = random.Random(0), re.findall(r"\w+|\s+|.", REPRODUCER)
    spares = [*tokens, "{}", "nullptr", "-1", "1e30", "fusion", "[&]() {}", "#if", '"', "\0", "\ud800"]
    stops = 0
    for _ in range(300):
        damaged = list(tokens)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(damaged))] = rng.choice(spares)
        try:
            f = wb.paste("".join(damaged))
        except wb.Error:
            continue
        stops += f.stopped is not None
        assert f.stopped is None or 1 <= f.stopped.line <= "".join(damaged).count("\n") + 1
    assert stops > 100


@pytest.mark.parametrize(
    "statements",
    [
        "int n = 2; int* p = &n; *p = 4;",
        "auto grow = [](std::vector<int>* v) { v->push_back(4); }; std::vector<int> v{2}; grow(&v);",
        "auto pick = [&](TensorView** out) { *out = tv1; }; pick(&tv2);",
        "auto next = []() { static int n = 0; return ++n; }; next();",
    ],
)
def test_a_write_that_the_reader_would_lose_stops_the_paste(statements):
    stopped = wb.paste(DEFINITION + statements).stopped
    assert (stopped.kind, stopped.line) == ("not-understood", 6)


@pytest.mark.parametrize(
    "text",
    [
        DEFINITION + "for (int i = 0; i < 1500; ++i) { tv2 = sin(tv2); TransformPropagator::from(tv2); }",
        "with FusionDefinition() as fd:\n  t = fd.define_tensor(shape=[-1])\n  for i in range(1500):\n"
        "    t = fd.ops.sin(t)\n    fd.sched.transform_like(t)\n",
    ],
    ids=["test", "script"],
)
def test_propagations_in_a_loop_are_limited_by_the_tensors_that_they_visit(text):
    f = wb.paste(text)
    assert f.stopped.kind == "too-large"
    assert 100 < len(f.tensors) < 170


_FD = "x = fd.define_tensor([8, 8], True)\n"
_TE = "from tvm import te\nA = te.placeholder((8,))\nB = te.compute((8,), lambda i: A[i] + 1)\n"


@pytest.mark.parametrize(
    ("text", "name", "can_be_given"),
    [
        (_FD + "fd.add_output(fd.ops.sum(rows, [0]))", "rows", False),
        (_FD + "fd.add_output(fd.ops.cat([x, rows], 0))", "rows", False),
        (_FD + "fd.add_output(fd.ops.add(x, T9))", "T9", False),
        (_FD + "fd.add_output(fd.ops.add(x, eps))", "eps", True),
        (DEFINITION + "other->split(0, 2);", "other", False),
        (DEFINITION + "tv1->computeAt(other, 1);", "other", False),
        (DEFINITION + "auto tv8 = neg(tv9);", "tv9", False),
        (DEFINITION + "tv1->split(0, t1);", "t1", True),
        ("Func f; Var x; f(x) = x;\nf.compute_at(g, x);\nf.realize({8});", "g", False),
        (_TE + "s = te.create_schedule(B.op)\ns[B].vectorize(xi)", "xi", False),
        (_TE + "s = te.create_schedule(B.op)\ns[C].compute_inline()", "C", False),
    ],
)
def test_only_a_number_or_a_type_is_asked_for(text, name, can_be_given):
    stopped = wb.paste(text).stopped
    assert f"does not define {name}" in stopped.message
    assert (f"{name}=…" in stopped.message, stopped.wanted == name) == (can_be_given, can_be_given)


@pytest.mark.parametrize(
    ("call", "takes"), [("neg(x, x)", "1 tensor or scalar,"), ("where(x, x)", "3 tensors or scalars,")]
)
def test_a_pointwise_op_says_how_many_operands_it_takes(call, takes):
    assert f"which takes {takes}" in wb.paste(f"{_FD}fd.add_output(fd.ops.{call})").stopped.message
