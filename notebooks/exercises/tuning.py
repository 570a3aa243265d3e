"""Lesson 11."""

import workbench as wb
from workbench import goals


def _gelu():
    f = wb.Fusion()
    f.output(wb.gelu(f.input("x", (64, 1024)), name="y"))
    return f


def fill_the_gpu_solution(f):
    # 65,536 elements in vectors of 4 are 16,384 threads. At 64 to a block, that is 256 blocks.
    f.auto_schedule("cuda", knobs={"vector": 4, "threads": 64, "unroll": 1})


fill_the_gpu = wb.Exercise(
    "A block for every multiprocessor",
    """Suppose that your GPU has 132 multiprocessors. Turn the knobs of `f.auto_schedule("cuda")`, or schedule
    by hand, so that this small kernel has a block for each and still moves whole vectors.""",
    start=_gelu,
    goals=[
        goals.blocks_at_least(132),
        goals.threads_at_least(64),
        goals.vectors_of(4, ["x", "y"]),
        goals.trips_at_most(4),
        goals.recomputation_at_most(1),
    ],
    allowed=["auto_schedule"],
    hints=[
        "Print what auto_schedule returns: it names the knobs.",
        "The number of blocks is the number of elements over the product of the knobs.",
    ],
    solution=fill_the_gpu_solution,
)

_TEST = """
TEST_F(NVFuserTest, BiasedTranspose) {
  Fusion fusion;
  FusionGuard fg(&fusion);

  auto tv0 = makeContigConcreteTensor({64, 64});
  auto tv1 = makeContigConcreteTensor({64, 64});
  fusion.addInput(tv0);
  fusion.addInput(tv1);
  auto tv2 = exp(tv0);
  auto tv3 = transpose(tv2, 0, 1);
  auto tv4 = add(tv3, tv1);
  fusion.addOutput(tv4);

  tv4->split(1, 32);
  tv4->split(0, 32);
  tv4->reorder({{2, 1}});
  TransformPropagator propagator(tv4);
  MaxLogicalDomainInfoSpanningTree(tv4).traverse(&propagator);
  tv4->axis(0)->parallelize(ParallelType::BIDy);
  tv4->axis(1)->parallelize(ParallelType::BIDx);
  tv4->axis(3)->parallelize(ParallelType::TIDx);
  scheduler_utils::parallelizeAllLike(tv4);

  tv2->axis(3)->parallelize(ParallelType::Serial);
  tv2->axis(2)->parallelize(ParallelType::TIDx);
  tv2->setMemoryType(MemoryType::Shared);
  inlineMost();
}
"""


def a_test_solution(f):
    # The shared tile is right: tv2 and tv3 put TIDx on different loops on purpose. But inlineMost
    # then shared those loops, so that both became TIDx. Share only the two block loops.
    f["tv2"].uninline(2)


a_test = wb.Exercise(
    "Mend: a test from an issue",
    """This fusion was pasted from C++; `print(f.export("cpp"))` shows it as such. Its author wanted a
    coalesced transpose. Find the step at fault, and keep what the author was after.""",
    start=lambda: wb.paste(_TEST),
    goals=[goals.kernels_at_most(1), goals.sectors_at_most(4), goals.trips_at_most(32)],
    hints=["f.bisect(lasting=True) names the step.", "How many loops can tv2 really share with tv3?"],
    solution=a_test_solution,
)

_DUMP = """
Inputs:
  T0_g_float[iS0{32}, iS1{256}]
Outputs:
  T3_g_float[iblockIdx.y6{32}]

%kernel_math {
T1_l_float[iblockIdx.x2{32}, ithreadIdx.x3{256}] ca_pos( 2 )
   = expf(T0_g_float[iS0{32}, iS1{256}]);
T2_l_float[iblockIdx.x4{32}, rthreadIdx.x5{256}] produce_pos( 2 )
   = reduction( T1_l_float[iblockIdx.x2{32}, ithreadIdx.x3{256}] ca_pos( 2 ),
       op = add, initial value = float(0), allreduce = false )
T3_g_float[iblockIdx.y6{32}]
   = logf(T2_l_float[iblockIdx.x4{32}, rthreadIdx.x5{256}] produce_pos( 2 ));
}
"""


def a_dump_solution(f):
    # T2 is in the registers of block x, and T3 asks for it from block y.
    f["T3"].parallelize(0, "BIDx")


a_dump = wb.Exercise(
    "Mend: nothing but a dump",
    """An issue quotes these three tensors and no code: `T1_l_float[iblockIdx.x2{32}, ithreadIdx.x3{256}]`,
    `T2_l_float[iblockIdx.x4{32}, rthreadIdx.x5{256}]` and `T3_g_float[iblockIdx.y6{32}]`.
    Spot the fault by eye before you read the check.""",
    start=lambda: wb.paste(_DUMP),
    goals=[goals.kernels_at_most(1), goals.trips_at_most(1)],
    hints=["The three axes of 32 are in one set.", "What does the _l in T2_l say about who can read it?"],
    solution=a_dump_solution,
)
