"""Circular buffers, `cp.async` and TMA: their values, their faults, their pictures and their text."""

import json
import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import workbench as wb
from support.paths import DATA
from support.random_copies import DrawWithBoxes, DrawWithCopies, DrawWithTiles
from support.random_fusions import verdict

TMA = "CpAsyncBulkTensorTile"
# What nvFuser 0.2.36 made of each C++ text: its refusal, or else the tensor maps in its kernel IR.
RECORDED = [json.loads(line) for line in (DATA / "copies.jsonl").read_text().splitlines()]


def rows(op_type="CpAsync", width=8, columns=44, **buffer):
    """A block takes each row of `x` through shared memory, `width` elements at a time."""
    f = wb.Fusion()
    x = f.input("x", (2, columns))
    y = f.output(wb.exp(x, name="y"))
    t = x.cache_after(op_type=op_type, name="t").set_memory("shared")
    y.split(1, width).propagate().parallelize(0, "BIDx").parallelize(2, "TIDx")
    t.parallelize(0, "BIDx").parallelize(2, "Bulk" if "Bulk" in op_type else "TIDx").inline_at(2)
    if buffer:
        t.circular_buffer(**buffer)
    return f


def tiles(shape, box, dtype="float32"):
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", shape, dtype), name="y"))
    t = f["x"].cache_after(op_type=TMA, name="t").set_memory("shared").tile(range(len(box)), box)
    for axis in range(len(box)):
        t.parallelize(-1 - axis, "Bulk")
    return f


def problems(f):
    try:
        return f.kernel().problems
    except wb.Error as error:
        return [error.diagnostic]


@pytest.mark.parametrize("backend", ["cpu", "simulator"])
@pytest.mark.parametrize(("op_type", "prefetch"), [("Set", 1), ("CpAsync", 0), ("CpAsync", 2), (TMA, 2)])
def test_a_circular_buffer_keeps_the_values(op_type, prefetch, backend):
    f = rows(op_type, stages=3, prefetch=prefetch)
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x, backend=backend)[0], np.exp(x), rtol=1e-6)


@pytest.mark.parametrize("draw", [DrawWithCopies, DrawWithTiles, DrawWithBoxes])
def test_random_copies_are_right_or_refused(draw):
    assert "ok" in [verdict(draw(random.Random(seed)).fusion) for seed in range(4)]


@pytest.mark.parametrize(
    ("stages", "prefetch", "pending", "race", "words"),
    [
        (3, 2, 1, None, None),
        (2, 0, 0, None, None),
        (3, 2, 2, "read before its wait", "before waiting"),
        (2, 0, 1, "read before its wait", "before waiting"),
        (2, 2, 1, "overwritten too soon", "overwritten too soon"),
    ],
)
def test_the_timeline_and_the_checker_find_the_same_races(
    stages, prefetch, pending, race, words, either_checker
):
    f = rows(stages=stages, prefetch=prefetch, pending=pending, force=True)
    report, timeline = f.check(force=True), f.timeline("t")
    assert (timeline.loads.race[0], report.ok) == (race, race is None)
    if race:
        static, found = report.problems[:2]
        assert (static.kind, found.kind) == ("race", "race")
        assert words in found.message
        assert race in "".join(ElementTree.fromstring(timeline.svg()).itertext())
        f.apply(static.fixes[0])
        assert not f.kernel().problems


def test_numbers_that_race_are_refused_unless_forced():
    with pytest.raises(wb.Error, match=r"overwrites a slot.*force=True"):
        rows(stages=2, prefetch=2)


def test_a_stage_with_several_regions_in_one_slot_is_refused():
    f = wb.Fusion()
    t = wb.set(f.input("x", (4, 12)))
    y = f.output(wb.exp(t)).parallelize(1, "Unroll")
    t.compute_at(y, 2).circular_buffer(2)
    assert "a slot holds one region" in f.check().summary
    t.compute_at(y, 1)
    assert f.check().ok


@pytest.mark.numba_cuda
def test_cp_async_is_the_real_instruction_and_assembles():
    f = wb.Fusion()
    y = f.output(wb.exp(f.input("x", (8, 128))))
    t = f["x"].cache_after(op_type="CpAsync", cache_op="Global").set_memory("shared")
    y.parallelize(1, "TIDx")
    t.split(1, 4).parallelize(1, "TIDx").parallelize(2, "Vectorize").inline_at(1).circular_buffer(4)
    kernel = f.kernel()
    assert re.search(r"cp\.async\.cg\.shared\.global \[s\], \[g\], 16;", kernel.ptx)
    assert set(re.findall(r"cp\.async\.wait_group (\d)", kernel.ptx)) == {"2"}
    assert kernel.resources.shared_bytes.tolist() == [4 * 128 * 4]


def test_the_notes_say_where_the_kernel_is_an_equivalent():
    notes = " ".join(rows(TMA, 128, 512, stages=2, warp_specialized="TIDy").kernel().notes)
    assert "128 threads that only load" in notes
    assert "TMA, which numba.cuda does not support" in notes


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["name"])
def test_it_agrees_with_the_real_nvfuser(case):
    f = wb.paste(case["cpp"])
    assert f.stopped is None
    copies = [] if case["refusal"] else [t for t in f.tensors if t.op_type == TMA]
    ours = [f.tensor_map(t).dimensions[["size", "box", "element_stride"]].to_dict("list") for t in copies]
    assert {str(each) for each in ours} == {str(each) for each in case["tensor_maps"]}
    # nvFuser holds a tensor map to these limits only at the launch, which the recording did not reach.
    fails_at_launch = any(
        max(each["box"]) > 256
        or max(each["element_stride"]) > 8
        or each["box"][-1] * np.dtype(f.inputs[0].dtype).itemsize % 16
        for each in case["tensor_maps"]
    )
    assert bool(problems(f)) == bool(case["refusal"] or fails_at_launch)


@pytest.mark.parametrize(
    ("shape", "box", "words", "extent"),
    [
        ((1024,), (512,), "the limit is 256", 512),
        ((8, 64), (4, 2), "8 bytes, which must be a multiple of 16", 2),
        ((8, 30), (4, 8), "120 bytes apart", 8),
        ((4, 4, 4, 4, 4, 8), (2, 2, 2, 2, 2, 4), "6 dimensions", 4),
    ],
)
def test_a_broken_rule_of_tma_names_its_axis(shape, box, words, extent):
    f = tiles(shape, box)
    [problem] = f.kernel().problems
    assert (problem.kind, f._state.axes[problem.axes[0]].extent.value) == ("illegal-tma", extent)
    assert words in problem.message
    assert f.tensor_map("t").problems == [problem]


def test_a_tile_that_is_misaligned_in_shared_memory_gets_a_note():
    f = rows(TMA, stages=2)
    assert any("starts 32 bytes into t" in note for note in f.kernel().notes)
    assert [problem.kind for problem in f.tensor_map("t").problems] == ["misaligned"]


def test_a_tensor_map_shows_the_box_the_tile_and_the_fill():
    f = tiles((45, 100), (16, 32))
    f["t"].parallelize(2, "Serial").split(2, 2).reorder({3: 2}).parallelize(3, "Bulk")
    found = f.tensor_map("t")
    shown = found.dimensions[["box", "tile", "out_of_bounds"]].to_dict("list")
    assert shown == {"box": [16, 32], "tile": [8, 32], "out_of_bounds": [48 - 45, 128 - 100]}
    assert "filled with 0" in "".join(ElementTree.fromstring(found.svg()).itertext())


@pytest.mark.parametrize("view", ["timeline", "tensor_map"])
def test_a_view_of_another_kind_of_tensor_says_what_it_needs(view):
    with pytest.raises(wb.Error, match=r"^y (has no circular buffer|is not a TMA copy)"):
        getattr(rows(), view)("y")


@pytest.mark.parametrize("consumer", [None, "y"])
def test_an_address_has_the_slot_at_any_size(consumer):
    found = rows(columns="N", stages=3).indices("t", consumer)
    [_, turn, lane], turns = found.loops, np.arange(20)
    assert found.address.at({turn: turns, lane: 5}).tolist() == (turns % 3 * 8 + 5).tolist()
    assert "3 slots" in found.notes[0]


@pytest.mark.parametrize("form", ["cpp", "nvfuser_direct", "ir", "saved"])
def test_every_form_reads_back_to_the_same_schedule(form, tmp_path):
    f = rows(TMA, 128, 512, stages=4, prefetch=2, warp_specialized="TIDy", registers=(40, 232))
    if form == "saved":
        f.save(tmp_path / "a.fusion.json")
        again = wb.load(tmp_path / "a.fusion.json")
    else:
        again = wb.paste(f.ir(transforms=True) if form == "ir" else f.export(form))
    assert again.ir() == f.ir()
    assert f"= {TMA}( T0" in f.ir()
    assert "circular_buffer( 4, prefetch = 2, warp_specialized = TIDy, registers = {40, 232} )" in f.ir()


@pytest.mark.parametrize(("threads", "is_legal"), [(128, False), (256, True)])
def test_shared_registers_must_lie_on_either_side_of_an_even_share(threads, is_legal):
    """nvFuser refuses the first: its 256 threads start with 255 registers, which is no increase to 232."""
    f = rows(TMA, threads, 512, stages=2, warp_specialized="TIDx", registers=(40, 232))
    assert ["255 registers" in problem.message for problem in f.kernel().problems] == [True] * (not is_legal)


@pytest.mark.parametrize("source", ["script", "parameters", "cuda"])
def test_a_log_gets_its_circular_buffer_from_what_shows_one(source):
    f = rows(TMA, 128, 512, stages=4, prefetch=2, warp_specialized="TIDy")
    options = (
        "CircularBufferOptions{ stage=4, prefetch=2, "
        "type=WarpSpecializedOnTIDyRegisterSharing_NoneStageSlicePosition_None }"
    )
    before = {
        "script": f.export("nvfuser_direct"),
        "parameters": f"===== Reduction Parameters ========\n{options}\n====================================",
    }
    cuda = (
        "======= Codegen output for kernel: nvfuser_none_f0_c0_r0_g0 =======\n"
        "__global__ void nvfuser_none_f0_c0_r0_g0() {\n"
        "  mbarrier::waitParity(toSmem((&T3[(i % 4)])), 0);\n}\n"
        "======================================\n"
    )
    log = wb.paste(f"{before.get(source, '')}\n{rows(TMA, 128, 512).ir(transforms=True)}\n{cuda}")
    assert log.ir() == (rows(TMA, 128, 512) if source == "cuda" else f).ir()
    assert ("a circular buffer" in [each.text for each in log.assumptions]) == (source == "cuda")


def test_a_log_says_that_it_leaves_out_a_double_buffer_of_plain_loads():
    cuda = (
        "======= Codegen output for kernel: nvfuser_none_f0_c0_r0_g0 =======\n"
        "__global__ void nvfuser_none_f0_c0_r0_g0() {\n  T2[((1 + i3) % 2)] = 0;\n}\n"
        "======================================\n"
    )
    log = wb.paste(f"{rows('Set').ir(transforms=True)}\n{cuda}")
    assert "a circular buffer" in [each.text for each in log.assumptions]


def test_a_cache_for_some_readers_is_exported_to_cpp():
    f = wb.Fusion()
    x = f.input("x", (8,))
    f.output(wb.neg(x, name="y"))
    f.output(wb.exp(x, name="z"))
    x.cache_after(["z"], op_type="CpAsync", name="t").set_memory("shared")
    code = f.export("cpp")
    assert "x->cacheAfter(LoadStoreOpType::CpAsync, CacheOp::Unspecified, true, {z->definition()})" in code
    assert wb.paste(code).ir() == f.ir()


def test_the_cache_operator_of_cp_async_is_exported_and_read():
    f = rows("Set")
    f["t"].set_op_type("CpAsync", cache_op="Global")
    for text in (f.export("cpp"), f.ir(transforms=True)):
        assert re.search(r"= CpAsync\(.*, cache_op=Global \)", wb.paste(text).ir())


TENSOR_CORES = """
auto a = makeContigConcreteTensor({64, 1, 16}, DataType::Half);
auto b = makeContigConcreteTensor({1, 32, 16}, DataType::Half);
fusion.addInput(a);
fusion.addInput(b);
auto product = fusedMultiplySum(a, b, {2});
fusion.addOutput(product);
ir_utils::getOpsOfType<MmaOp>(&fusion).front()->setMacro(MmaMacro::Hopper_64_32_16);
auto staged = a->cacheAfter();
staged->setMemoryType(MemoryType::Shared);
auto fragment = staged->cacheAfter(LoadStoreOpType::LdMatrix);
auto tile = b->cacheAfter(LoadStoreOpType::CpAsyncBulkTensorTile);
tile->setMemoryType(MemoryType::Shared);
auto sums = product->cacheBefore(LoadStoreOpType::LdTMem);
sums->setMemoryType(MemoryType::Tensor);
matmul_utils::moveInnerBroadcastLeft(fragment);
fragment->applyMmaSwizzle(MmaOperand::A);
tile->applyMmaSwizzleForTMALoad(MmaInputSmemSwizzle::B32);
auto layout = mma_utils::MmaSwizzler::scheduleMmaOutputAllocation(sums->getLoopDomain());
sums->setLoopDomain(layout.as<IterDomain*>());
"""


def test_a_text_with_tensor_cores_is_stepped_through_and_only_running_it_is_refused():
    f = wb.paste(TENSOR_CORES)
    assert f.stopped is None
    # A warp group holds the 64 by 32 sums, 16 to a thread.
    assert [axis.extent for axis in f["sums"].loop_domain][:4] == [128, 4, 2, 2]
    assert "LdMatrix" in f.svg(detail="full")
    assert wb.paste(f.ir(transforms=True)).ir() == f.ir()
    with pytest.raises(wb.Error, match="tensor cores are not modelled"):
        f.run(*f.example_inputs())


@pytest.mark.parametrize("width", [32, 128])
def test_a_swizzled_box_has_the_layout_that_tma_gives_it(width):
    f = wb.paste(f"""
        auto x = makeContigConcreteTensor({{16, 64}}, DataType::Half);
        fusion.addInput(x);
        fusion.addOutput(set(x));
        auto t = x->cacheAfter(LoadStoreOpType::{TMA});
        t->setMemoryType(MemoryType::Shared);
        t->applyMmaSwizzleForTMALoad(MmaInputSmemSwizzle::B{width});
    """)
    found = f.tensor_map("t")
    assert (found.swizzle_bytes, found.dimensions.box.tolist(), found.problems) == (
        width,
        [16, width // 2],
        [],
    )
