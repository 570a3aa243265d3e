"""Small C++ texts to paste, and ways to look at what came of them."""

import workbench as wb

# Five lines, so that what a test appends starts on line 6.
DEFINITION = """auto tv0 = makeConcreteTensor({6, 8});
fusion.addInput(tv0);
auto tv1 = sin(tv0);
auto tv2 = neg(tv1);
fusion.addOutput(tv2);
"""

REPRODUCER = """TEST_F(NVFuserTest, ScaledRowSums) {
  Fusion fusion;
  FusionGuard fg(&fusion);

  auto rows = makeSymbolicTensor(2);
  fusion.addInput(rows);
  auto scaled = mul(rows, IrBuilder::create<Val>(-2.0));
  auto sums = sum(scaled, {1});
  fusion.addOutput(sums);

  sums->split(-1, 4);  // it's uneven
  auto partial = sums->rFactor({1});
  TransformPropagator propagator(partial);
  MaxLogicalDomainInfoSpanningTree(partial).traverse(&propagator);
  inlineMost();
  NVF_CHECK(partial->nDims() == 3, "rFactor keeps the loops");

  auto options = at::TensorOptions().dtype(at::kFloat).device(at::kCUDA, 0);
  auto t0 = at::randn({5, 18}, options);
  KernelExecutor ke;
  ke.compile(&fusion, {t0});
  auto outputs = ke.run({t0});
  testValidate(&fusion, outputs, {t0}, __LINE__, __FILE__);
}
"""


def pasted(text, **options):
    """The fusion of a text that must be read to its end."""
    fusion = wb.paste(text, **options)
    assert fusion.stopped is None
    return fusion


def steps(fusion):
    return list(fusion.history().code[1:])


def schedule_of(statements, **options):
    """The steps that these statements add to `DEFINITION`."""
    return steps(pasted(DEFINITION + statements, **options))[4:]


# The second test stops for want of B, H and dtype, and then at a call that is not modelled.
TWO_TESTS = """\
TEST_F(NVFuserTest, Plain) {
  auto tv0 = makeConcreteTensor({8, 16});
  fusion.addInput(tv0);
  fusion.addOutput(neg(tv0));
}

TEST_P(BufferTest, Rows) {
  auto [B, H, dtype] = GetParam();
  auto tv0 = makeConcreteTensor({B + 0, H + 0}, dtype);
  fusion.addInput(tv0);
  auto tv1 = set(tv0);
  auto tv2 = set(tv1);
  fusion.addOutput(tv2);
  tv1->myScheduler(
      2);
  tv2->split(1, 4);
  tv2->axis(0)
      ->parallelize(ParallelType::BIDx);
}
"""
