"""The linked machine code, which a launch would load: its spills, its access widths and what it fuses."""

import numpy as np
import pytest

import workbench as wb
from support.gpu_table import inputs_of, scheduled
from support.kernels import flat_threads
from support.machine_code import family, find_nvdisasm, opcodes
from support.ptx import instructions, run_ptx
from support.rope import rope

pytestmark = pytest.mark.numba_cuda


@pytest.fixture
def sass():
    """The counts of a kernel's instructions, of which none touches local memory."""
    if not find_nvdisasm():
        pytest.skip("nvdisasm is not installed")

    def counts(kernel):
        found = opcodes(kernel._module)
        assert not family(found, "LDL", "STL", "CALL")
        return found

    return counts


@pytest.mark.parametrize("rounds_each_op", [True, False])
def test_rope_moves_whole_vectors_and_fuses_nothing(rounds_each_op, sass):
    kernel = rope("bfloat16", rounds_each_op).kernel()
    found = sass(kernel)
    assert len(instructions(kernel.ptx)) < 200
    assert all(".128" in name for name in family(found, "LDG", "STG"))
    assert sum(family(found, "STG").values()) == 1
    # Each of 8 elements has two products and a sum. The assembler may write a packed one as an HFMA2 with a
    # constant operand, so it is their number that shows that none took in another.
    packed, single = (
        family(found, "HADD2", "HMUL2", "HFMA2"),
        family(found, "FADD", "FMUL", "FFMA", "F2F", "F2FP"),
    )
    if rounds_each_op:
        assert (sum(count for name, count in packed.items() if "BF16" in name), single) == (12, {})
    else:
        assert single == {"FMUL": 16, "FADD": 8, "F2FP.BF16.F32.PACK_AB": 4}


def test_a_product_is_fused_only_into_a_reduction(sass):
    f = wb.Fusion()
    x, y = f.input("x", [32, 4]), f.input("y", [32, 4])
    f.output(wb.sum(x * y, 1) * 0.3 - wb.max(y, 1))
    flat_threads(f, 32)
    assert family(sass(f.kernel()), "FFMA", "FMUL", "FADD") == {"FFMA": 4, "FMUL": 1, "FADD": 1}


def test_a_softmax_stays_in_registers_and_streams_128_bits_at_a_time(sass):
    inputs = inputs_of("softmax", 8192, filled=False)
    found = opcodes(scheduled("softmax", inputs).kernel(*inputs)._module)
    assert family(found, "LDG", "STG", "LDL", "STL").keys() == {"LDG.E.128.CONSTANT", "STG.E.128"}


@pytest.mark.parametrize(
    ("cache", "width", "opcode"), [("Global", 4, "LDGSTS.E.BYPASS.128"), ("AllLevels", 2, "LDGSTS.E.64")]
)
def test_cp_async_skips_the_registers_and_is_waited_for(cache, width, opcode, sass):
    f = wb.Fusion()
    y = f.output(wb.neg(f.input("x", (6, 32))))
    t = f["x"].cache_after(op_type="CpAsync", cache_op=cache).set_memory("shared")
    y.parallelize(1, "TIDx")
    t.split(1, width).parallelize(1, "TIDx").parallelize(2, "Vectorize").inline_at(1).circular_buffer(3)
    [x] = f.example_inputs()
    [result], _ = run_ptx(f, [x])
    np.testing.assert_array_equal(result, -x)
    found = sass(f.kernel())
    assert family(found, "LDGSTS", "LDG", "STS").keys() == {opcode}
    assert {"LDGDEPBAR", "DEPBAR.LE"} <= found.keys()


def test_the_ptx_of_a_reduction_over_two_warps_gives_the_sums():
    f = wb.Fusion()
    f.output(wb.sum(f.input("x", (3, 64), "int64"), 1)).parallelize(0, "BIDx").parallelize(1, "TIDx")
    x = np.random.default_rng(0).integers(-999, 999, (3, 64), np.int64)
    [sums], ptx = run_ptx(f, [x])
    assert "shfl.sync.bfly" in ptx
    np.testing.assert_array_equal(sums, x.sum(1))
