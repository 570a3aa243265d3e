"""The counts of schedules whose costs on a GPU are well known."""

import numpy as np
import pytest

from support import gpu_schedules
from support.random_kernels import store
from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Var
from workbench.backends.checker import check_program
from workbench.ir.domain import ParallelType as P
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as k

LAUNCH = k.Launch((20, 1, 1), (64, 1, 1))
TX = LAUNCH.var(P.TIDX)


def counts(program):
    arrays = [np.ones(buffer.size, buffer.dtype.numpy) for buffer in program.buffers]
    return {row.tensor: row for row in check_program(program, arrays).counts}


def counts_of(f, **sizes):
    f.set_sizes(**sizes)
    return counts(f.kernel().program)


def reading(buffer, index, width=1):
    own = k.Cell(k.Buffer("own", buffer.dtype, width, Memory.LOCAL), ZERO)
    cell = k.Cell(buffer, index)
    read = k.VectorCopy(own, cell, Var("lane", width), 0) if width > 1 else store(own, cell)
    inputs = (buffer,) if buffer.memory is Memory.GLOBAL else ()
    return counts(k.Program((k.Kernel("k", LAUNCH, (read,)),), inputs))[buffer.name]


@pytest.mark.parametrize(
    ("index", "width", "sectors"),
    [(ZERO, 1, 1), (TX, 1, 4), (TX + 1, 1, 5), (TX * 2, 1, 8), (TX * 8, 1, 32), (TX * 4, 4, 16)],
)
def test_sectors_per_request(index, width, sectors):
    row = reading(k.Buffer("x", DType.FLOAT32, 4096, Memory.GLOBAL, k.Role.INPUT), index, width)
    assert row.sectors_per_request == sectors
    assert (row.bytes_loaded, row.bytes_stored, row.bank_conflicts) == (20 * 64 * 4 * width, 0, None)


@pytest.mark.parametrize(
    ("dtype", "index", "width", "extra"),
    [
        ("float32", TX, 1, 0),
        ("float32", ZERO, 1, 0),
        ("float32", TX * 2, 1, 1),
        ("float32", TX * 32, 1, 31),
        ("float32", TX * 33, 1, 0),
        ("float32", TX * 4, 4, 0),
        ("float32", TX * 32, 4, 7),
        ("float64", TX, 1, 0),
        ("float16", TX, 1, 0),
    ],
)
def test_bank_conflicts(dtype, index, width, extra):
    assert reading(k.Buffer("s", DType(dtype), 4096, Memory.SHARED), index, width).bank_conflicts == extra


def test_a_tile_makes_a_transpose_coalesced_at_the_price_of_bank_conflicts():
    f = gpu_schedules.transpose(32)
    rows = counts_of(f, M=64, N=96)
    out = rows[f.outputs[0].name]
    assert (rows["a"].sectors_per_request, out.sectors_per_request) == (4, 4)
    assert (rows["a"].bytes_loaded, out.bytes_stored) == (64 * 96 * 4, 64 * 96 * 4)
    assert rows["tile"].bank_conflicts == 31 / 2  # none in the stores, and 32 ways in the loads


def test_a_stencil_recomputes_the_rows_that_its_tiles_share():
    across = counts_of(gpu_schedules.blur(32, rows=4), M=18, N=66)["across"]
    assert (across.stores, across.elements) == (4 * 6 * 64, 18 * 64)
    assert across.recomputation == pytest.approx(24 / 18)


def test_a_reduction_is_not_recomputed_by_its_updates_or_its_threads():
    f = gpu_schedules.row_sum(32)
    total = counts_of(f, M=5, N=128)[f.outputs[0].name]
    assert (total.elements, total.recomputation, total.bytes_stored) == (5, 1, 20)


def test_threads_past_the_end_are_idle():
    f = gpu_schedules.pointwise_flat(128)
    assert counts_of(f, M=8, N=20)[f.outputs[0].name].idle_threads == 1 - 160 / 256
