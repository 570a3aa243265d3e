"""Each of the CUDA back end's passes, and its printer, from a loop nest as text to text."""

import textwrap

from support.nests import parse_kernel, parse_nest
from workbench.arith.expr import find
from workbench.backends.cuda.naming import Labels
from workbench.backends.cuda.passes import Shuffle, expand_collectives, limit_stack_frames, split_addresses
from workbench.backends.cuda.source import write_kernels
from workbench.lower.kernel_ir import Program
from workbench.lower.printer import format_body


def assert_reads(body, text):
    assert format_body(body) == textwrap.dedent(text).strip()


def test_only_the_largest_buffers_leave_the_stack():
    kernel = parse_kernel("""
        tx in range(2)
        big = local float32[1024]
        small = local float32[64]
        small[1] = big[2]""")
    program = limit_stack_frames(Program((kernel,), ()))
    expected = """
        small = local float32[64]
        small[1] = big[tx * 1024 + 2]"""
    assert_reads(program.kernels[0].body, expected)
    assert [(buffer.name, buffer.size) for buffer in program.buffers] == [("big", 2048)]


def test_a_reduction_over_part_of_a_warp_is_halved_in_shared_memory():
    kernel = parse_kernel("""
        tx in range(12)
        t = local float32[1]
        t[0] = sum over TIDx""")
    expected = """
        t = local float32[1]
        exchange_float32_0[tx] = t[0]
        sync block
        if tx < 4:
          exchange_float32_0[tx] = exchange_float32_0[tx] + exchange_float32_0[tx + 8]
        sync block
        t[0] = exchange_float32_0[0]
        for other in range(7):
          t[0] = t[0] + exchange_float32_0[other + 1]
        sync block"""
    assert_reads(expand_collectives(kernel).body, expected)


def test_a_reduction_over_one_warp_is_five_shuffles():
    kernel = parse_kernel("""
        tx in range(32)
        t = local float32[1]
        t[0] = sum over TIDx""")
    _, *stores = expand_collectives(kernel).body
    assert [shuffle.mask for store in stores for shuffle in find(Shuffle, *store.values)] == [16, 8, 4, 2, 1]


def test_an_address_has_a_base_only_if_that_fits_32_bits():
    nest = parse_nest("""
        bx in range(1048576)
        for i in range(4):
          y[i * 8 + bx - 1] = x[i * 65536 + bx * 8192]""")
    body, bases = split_addresses(nest)
    expected = """
        for i in range(4):
          y[bx + i * 8 - 1] = x[i * 65536 + bx * 8192]"""
    assert_reads(body, expected)
    assert [base.name for base in bases] == ["bx"]


def test_the_source_names_a_repeated_value_and_keeps_a_sum_from_fusing():
    kernel = parse_kernel("""
        tx in range(32)
        for i in range(100):
          y[i] = x[tx] * x[tx] - 1.0""")
    [store] = kernel.body[0].body
    buffers = (store.values[0].args[0].args[0].buffer, store.cells[0].buffer)
    expected = """
        def kernel(x, y):
            tx = below(cuda.threadIdx.x, 32)
            i = 0
            while i < 100:
                x_value = ldg(x, tx)
                y[i] = sub_rn(x_value * x_value, float32(1.0))
                i += 1
        """
    assert textwrap.dedent(expected) in write_kernels(Program((kernel,), buffers), Labels()).text
