"""The questions that C++ tests ask of a fusion are answered truly, or left unknown."""

import numpy as np
import pytest

import workbench as wb
from support.pasting import DEFINITION, pasted, steps

# A row of 7 is inlined into a loop over 5 * 7, so its loop is promoted.
PROMOTED = """
auto row = makeConcreteTensor({7});
auto matrix = makeConcreteTensor({5, 7});
fusion.addInput(row);
fusion.addInput(matrix);
auto wide = broadcast(row, {true, false});
auto out = add(wide, matrix);
fusion.addOutput(out);
wide->merge(0);
out->merge(0);
inlineMost();
IdModel model(&fusion);
const auto& exact = model.idGraph(IdMappingMode::EXACT);
const auto& loops = model.idGraph(IdMappingMode::LOOP);
const auto& promotions = model.loopPromotionMap();
auto loop = loops.toGroup(wide->axis(0));
"""
ROWS = "row->axis(0), matrix->axis(0)"


def verdict(text, condition):
    *_, last = pasted(f"{text}\nEXPECT_TRUE({condition});").assertions
    return last.holds


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("promotions.at(loop) == out->axis(0)", True),
        ("promotions.at(loop) == wide->axis(0)", False),
        ("promotions.find(loop) != promotions.end()", True),
        ("promotions.find(loop)->second->extent()->evaluate() == 35", True),
        ("getLoopPromotion(wide->axis(0), model) == promotions[loop]", True),
        ("loop == loops.toGroup(out->axis(0))", True),
        ("loop->has(matrix->axis(0))", False),
        ("exact.toGroup(row->axis(0))->size() == 4", True),
        ("hasSelfMapping(out, exact).has_value()", False),
        ("out->axis(0)->definition()->input(1) == out->getLogicalDomain().at(1)", True),
        ("out->getLogicalDomain().at(0)->uses().at(0)->as<Merge>()->out() == out->axis(0)", True),
        ("wide->definition()->isA<BroadcastOp>() && wide->definition()->input(0) == row", True),
        ("ir_utils::hasOpsOfType<ReductionOp>(&fusion)", False),
        ("row->uses().size() == 1", True),
        # These depend on how nvFuser numbers and orders its own objects.
        ("loop->front() == wide->axis(0)", None),
        ("out->axis(0)->name() == 7", None),
        ("promotions.contains(loops.toGroup(row->axis(0)))", None),
        ("promotions.at(exact.toGroup(out->axis(0))) == out->axis(0)", None),
        ("out->definition()->isA<BinaryOp>()", None),
        ("out->axis(0)->extent()->dtype() == DataType::Index", None),
    ],
)
def test_an_answer_is_true_or_unknown(condition, holds):
    assert verdict(PROMOTED, condition) is holds


def test_which_of_two_equal_axes_is_the_promotion_is_unknown():
    text = (
        DEFINITION + "inlineMost(); IdModel model(&fusion); auto id = getLoopPromotion(tv1->axis(0), model);"
    )
    assert verdict(text, "id == tv2->axis(0)") is None
    assert verdict(text, "model.idGraph(IdMappingMode::EXACT).strictAreMapped(id, tv2->axis(0))")


@pytest.mark.parametrize(
    ("change", "holds"),
    [
        (f"model.idGraph(IdMappingMode::EXACT).mapVals({ROWS});", True),
        (f"ValGraph copy = exact; copy.mapVals({ROWS});", False),
        (f"auto copy = exact; copy.mapVals({ROWS});", False),
        (f"if (row->name()) model.buildExactGraph().mapVals({ROWS});", None),
        ("model.buildExactGraph().mapVals(row->axis(0), getParentId(out->axis(0), 1));", None),
    ],
)
def test_a_graph_keeps_what_the_text_maps(change, holds):
    assert verdict(PROMOTED + change, f"exact.disjointValSets().strictAreMapped({ROWS})") is holds


@pytest.mark.parametrize(
    "statement",
    [
        "getParentId(out->axis(0), 1)->parallelize(ParallelType::TIDx);",
        "out->split(0, promotions.size());",
        "for (auto [group, id] : promotions) out->split(0, 2);",
        "auto ids = getIds(out); std::any_of(ids.begin(), ids.end(), [&](auto) { out->split(0, 2); });",
        "int n = 2; checkEach(out, [&]() { n = 4; }); out->split(0, n);",
        "findAndCacheInputs(&fusion);",
    ],
)
def test_an_unknown_answer_cannot_steer_the_schedule(statement):
    f = wb.paste(PROMOTED + statement)
    assert f.stopped.line == PROMOTED.count("\n") + 1
    assert steps(f)[-1] == "f.inline_most()"


def test_parallel_types_spread_over_a_shared_loop():
    text = "tv2->axis(0)->parallelize(ParallelType::BIDx); inlineMost();"
    f = pasted(DEFINITION + text + "IdModel(&fusion).validateAndPropagatePType();")
    assert [axis["parallel"] for axis in f.describe()["tensors"]["tv1"]["loop"]] == ["BIDx", "Serial"]


def test_a_propagation_crosses_the_axis_that_is_indexed():
    f = pasted("""
        auto x = makeConcreteTensor({3, 20});
        auto at = makeConcreteTensor({3, 6}, DataType::Int);
        fusion.addInput(x);
        fusion.addInput(at);
        auto table = neg(x);
        auto out = takeAlongAxis(table, at, 1);
        fusion.addOutput(out);
        out->split(1, 5);
        TransformPropagator propagator(out);
        MaxLogicalDomainInfoSpanningTree(out).traverse(&propagator);
        out->axis(2)->parallelize(ParallelType::TIDx);
        scheduler_utils::parallelizeAllLike(out);
        scheduler_utils::promoteProducerMemoryTypes(&fusion, {});
    """)
    loops = f.describe()["tensors"]["table"]["loop"]
    assert [(axis["extent"], axis["parallel"]) for axis in loops] == [
        (3, "Serial"),
        (4, "Serial"),
        (5, "TIDx"),
    ]
    assert f.check().ok


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("chunk(x, 3, -1).at(1)", lambda x: x[:, 3:6]),
        ("chunk(x, 3, 1).back()", lambda x: x[:, 6:]),
        ("repeat(x, {2, 3})", lambda x: np.tile(x, (2, 3))),
        ("repeat(unsqueeze(x, 0), {4, 1, 1})", lambda x: np.tile(x, (4, 1, 1))),
        ("arange(NUMBER(2), NUMBER(11), NUMBER(4))", lambda x: np.arange(2, 11, 4)),
        ("arange(NUMBER(5), NUMBER(0), NUMBER(-2))", lambda x: np.arange(5, 0, -2)),
        ("arange(NUMBER(0.5), NUMBER(3.0), DataType::Float)", lambda x: np.arange(0.5, 3)),
        ("castOp(aten_to_data_type(at::kLong), x)", lambda x: x.astype("int64")),
        ("sum(x, {0}, false, DataType::Null)", lambda x: x.sum(0)),
    ],
)
def test_an_op_has_numpys_values(call, expected):
    call = call.replace("NUMBER", "IrBuilder::create<Val>")
    f = pasted(f"auto x = makeConcreteTensor({{2, 7}}); fusion.addInput(x); fusion.addOutput({call});")
    x = np.arange(14, dtype="float32").reshape(2, 7) / 2
    np.testing.assert_array_equal(f.run(x, backend="reference")[0], expected(x))


def test_a_text_may_end_in_the_kernel_that_it_expects():
    run = "KernelExecutor ke; ke.compile(&fusion);\n"
    cut = 'const std::string expected = R"(\n__global__ void kernel() {\n  int i = 0;\n}'
    assert "cut off" in pasted(f"TEST_F(A, B) {{\n{DEFINITION}{run}{cut}").skipped[-1].reason
    assert wb.paste(f"TEST_F(A, B) {{\n{DEFINITION}{cut}").stopped
