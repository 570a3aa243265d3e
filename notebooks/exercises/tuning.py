"""Lesson 12."""

import workbench as wb
from exercises.inspecting import parallel_types
from workbench import goals


def _gelu():
    f = wb.Fusion()
    f.output(wb.gelu(f.input("x", (64, 1024)), name="y"))
    return f


def fill_the_gpu_solution(f):
    # 65,536 elements in vectors of 4 need 16,384 threads. With 64 in a block, there are 256 blocks.
    f.auto_schedule("cuda", knobs={"vector": 4, "threads": 64, "unroll": 1})


def _extent_of(f, parallel):
    return next((axis.extent for axis in f["y"].loop_domain if axis.parallel_type == parallel), 0)


fill_the_gpu = wb.Exercise(
    "A block for every multiprocessor",
    """Suppose that your GPU has 132 multiprocessors. Set the knobs of `f.auto_schedule("cuda")`, or schedule
    by hand, so that this small kernel has a block for each of them and still uses vectors of 4.""",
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
        "Print the report that f.auto_schedule returns. It names the knobs.",
        "The number of blocks is the number of elements divided by the product of the knobs.",
    ],
    mistakes=[
        wb.Mistake(
            "Narrower vectors give more blocks, but the task asks for vectors of 4. "
            "Use fewer threads instead.",
            lambda f: _extent_of(f, "TIDx") and _extent_of(f, "Vectorize") < 4,
        ),
        wb.Mistake(
            "Each block covers too many elements. Set both of the knobs 'threads' and 'unroll' lower.",
            lambda f: 0 < _extent_of(f, "BIDx") < 132,
        ),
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
    # The shared tile is correct: tv2 and tv3 put TIDx on different loops on purpose. But inlineMost
    # then shared those loops, so that both became TIDx. Share only the two block loops.
    f["tv2"].uninline(2)


a_test = wb.Exercise(
    "Fix: a pasted test",
    """This fusion was pasted from a C++ test of a coalesced transpose, and it fails its check.
    Find the step that breaks it, and fix the schedule so that both sides stay coalesced.""",
    start=lambda: wb.paste(_TEST),
    goals=[goals.kernels_at_most(1), goals.sectors_at_most(4), goals.trips_at_most(32)],
    hints=["f.bisect(lasting=True) names the step.", "How many loops can tv2 share with tv3? See lesson 7."],
    mistakes=[
        wb.Mistake(
            "tv2 and tv3 now have TIDx on the same loop, so one side is not coalesced. "
            "They differed on purpose. Keep the parallel types, and uninline tv2 instead.",
            lambda f: (
                "TIDx" in parallel_types(f["tv2"]) and parallel_types(f["tv2"]) == parallel_types(f["tv3"])
            ),
        ),
        wb.Mistake(
            "tv2 still shares a loop that it parallelizes differently from tv3. "
            "Only the two block loops can be shared.",
            lambda f: f["tv2"].inline_position > 2,
        ),
    ],
    solution=a_test_solution,
)
