"""Each of the CPU's passes, from a loop nest as text to a loop nest as text."""

import textwrap

import pytest

from support.nests import parse_kernel, parse_nest
from workbench.backends.cpu.passes.canonicalize import (
    remove_idle_iterations,
    retype_buffers,
    strip_gpu_constructs,
)
from workbench.backends.cpu.passes.fuse_loops import fuse_loops
from workbench.backends.cpu.passes.loop_versioning import interior, version_tile_loops
from workbench.backends.cpu.passes.thread_loops import add_thread_loops
from workbench.backends.cpu.passes.vectorize import LaneLayout, choose_lanes, vectorize_loops
from workbench.lower.kernel_ir import If
from workbench.lower.printer import format_body


def assert_reads(body, text):
    assert format_body(body) == textwrap.dedent(text).strip()


def fused(body):
    return fuse_loops(body, may_be_lanes=lambda loop: True)


def with_thread_loops(text, lanes=8):
    kernel = parse_kernel(text)
    layout = LaneLayout(kernel.launch.thread_vars[0], group=1, threads=lanes, widest=lanes)
    return add_thread_loops(kernel.body, kernel.launch, layout)


def test_only_local_allocations_are_kept():
    nest = parse_nest("""
        k in range(2)
        s = shared float32[4]
        t = local float32[4]
        s[0] = x[0]
        t[k * 2] = s[k * 2]  # 2 at once""")
    expected = """
        t = local float32[4]
        s[0] = x[0]
        for lane in range(2):  # Vectorize
          t[k * 2 + lane] = s[k * 2 + lane]"""
    assert_reads(strip_gpu_constructs(nest), expected)


def test_a_loop_ends_after_the_last_iteration_in_which_any_statement_runs():
    nest = parse_nest("""
        for i in range(64):
          if i < 3:
            y[i] = 0.0
          if i < 5:
            z[i] = 0.0""")
    expected = """
        for i in range(5):
          if i < 3:
            y[i] = 0.0
          z[i] = 0.0"""
    assert_reads(remove_idle_iterations(nest), expected)


def test_a_half_that_is_widened_in_a_loop_is_widened_once():
    nest = parse_nest("""
        h = global float16[1]
        t = local float16[1]
        t[0] = h[0]
        for i in range(8):
          y[i] = float32(t[0])""")
    expected = """
        t = local float32[1]
        t[0] = float32(h[0])
        for i in range(8):
          y[i] = t[0]"""
    assert_reads(retype_buffers(nest, threads=1), expected)


def test_a_statement_between_two_loops_moves_ahead_of_their_fusion():
    nest = parse_nest("""
        for i in range(4):
          y[i] = x[i]
        w[0] = 1.0
        for j in range(4):
          z[j] = y[j]""")
    expected = """
        w[0] = 1.0
        for i in range(4):
          y[i] = x[i]
          z[i] = y[i]"""
    assert_reads(fused(nest), expected)


def test_each_lane_gets_its_own_copy_of_a_local_buffer():
    nest = parse_nest("""
        for i in range(8):
          t = local float32[2]
          t[1] = x[i]
          y[i] = t[1]""")
    expected = """
        for i.lane in range(8):  # Vectorize
          t = local float32[16]
          t[i.lane + 8] = x[i.lane]
          y[i.lane] = t[i.lane + 8]"""
    assert_reads(vectorize_loops(nest, widest=8), expected)


def test_threads_are_not_the_lanes_where_each_has_a_row_of_its_own():
    kernel = parse_kernel("""
        tx in range(32)
        for i in range(100):
          y[tx * 100 + i] = 0.0""")
    assert choose_lanes(kernel.body, kernel.launch.thread_vars, register_lanes=8).axis is None


def test_a_predicate_on_threads_becomes_the_bound_of_their_loop():
    body = with_thread_loops("""
        tx in range(32)
        if tx < 16:
          y[tx] = 0.0
        if tx == 0:
          z[0] = 1.0""")
    expected = """
        for tx.run in range(2):
          for tx.lane in range(8):  # Vectorize
            y[tx.run * 8 + tx.lane] = 0.0
        z[0] = 1.0"""
    assert_reads(body, expected)


def test_a_loop_with_a_sync_stays_outside_the_loops_over_threads():
    body = with_thread_loops("""
        tx in range(8)
        for k in range(3):
          s[tx] = x[k]
          sync block
          y[tx] = s[7 - tx]""")
    expected = """
        for k in range(3):
          for tx.lane in range(8):  # Vectorize
            s[tx.lane] = x[k]
          for tx.lane in range(8):  # Vectorize
            y[tx.lane] = s[7 - tx.lane]"""
    assert_reads(body, expected)


def test_a_block_reduction_halves_the_threads_and_then_broadcasts():
    body = with_thread_loops("""
        tx in range(4)
        t = local float32[1]
        t[0] = sum over TIDx""")
    expected = """
        for tx.lane in range(2):  # Vectorize
          t[tx.lane] = t[tx.lane] + t[tx.lane + 2]
        t[0] = t[0] + t[1]
        for tx.lane in range(4):  # Vectorize
          t[tx.lane] = t[0]"""
    assert_reads(body, expected)


def test_the_interior_of_a_run_loads_with_no_padding():
    [run] = parse_nest("""
        bx in range(4)
        for i in range(8):  # Vectorize
          y[bx * 8 + i] = where(bx * 8 + i < 20, x[bx * 8 + i], 0.0)""")
    fast = interior(run.body, (run.var,))
    expected = """
        if bx < 2:
          y[bx * 8 + i] = x[bx * 8 + i]"""
    assert_reads([If(fast.test, fast.body)], expected)


def test_a_tile_is_versioned_on_the_predicates_that_its_long_loop_does_not_move():
    nest = parse_nest("""
        bx in range(2)
        for k in range(8):
          for i in range(2):  # Unroll
            if bx * 2 + i < 3 and k < 7:
              y[i] = x[k]""")
    expected = """
        if bx < 1:
          for k in range(8):
            for i in range(2):  # Unroll
              if k < 7:
                y[i] = x[k]
        else:
          for k in range(8):
            for i in range(2):  # Unroll
              if bx * 2 + i < 3 and k < 7:
                y[i] = x[k]"""
    assert_reads(version_tile_loops(nest), expected)


MUST_STAY = {
    "a repeated update": (
        remove_idle_iterations,
        """
        for i in range(4):
          y[0] = y[0] + x[0]""",
    ),
    "a count that could overflow int32": (
        lambda body: retype_buffers(body, threads=1024),
        """
        n = local int64[1]
        for i in range(4194304):
          n[0] = n[0] + 1""",
    ),
    "a loop that reads ahead of its producer": (
        fused,
        """
        for i in range(4):
          y[i] = x[i]
        for j in range(4):
          z[j] = y[j + 1]""",
    ),
    "a recurrence": (
        lambda body: vectorize_loops(body, widest=8),
        """
        for i in range(16):
          y[i + 1] = y[i]""",
    ),
}


@pytest.mark.parametrize(("run", "text"), MUST_STAY.values(), ids=MUST_STAY)
def test_a_pass_leaves_alone_what_it_would_break(run, text):
    assert_reads(run(parse_nest(text)), text)
