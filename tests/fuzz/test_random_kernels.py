"""Random kernel IR gives the same bits as a plain interpreter of it.

WORKBENCH_KERNEL_SEEDS=2000 makes a longer run.
"""

import os

import numpy as np
import pytest

from support.guard_pages import between_guard_pages
from support.interpreter import interpret
from support.processors import oldest, with_lanes
from support.random_kernels import arrays_for, random_program
from support.random_tiles import random_tiles
from workbench.backends import cpu
from workbench.backends.cpu.jit import host

TARGETS = [host(), host(), with_lanes(16), with_lanes(4), oldest()]


@pytest.mark.parametrize("seed", range(int(os.environ.get("WORKBENCH_KERNEL_SEEDS", 20))))
@pytest.mark.parametrize("make", [random_program, random_tiles])
def test_a_random_kernel_equals_the_interpreter_and_keeps_to_its_arrays(make, seed):
    program = make(seed)
    expected = arrays_for(program)
    found = [between_guard_pages(array, at_start=seed % 3 == 0) for array in expected]
    failure = cpu.Compiled(program, TARGETS[seed % len(TARGETS)]).run(found, [3])
    assert (failure and failure.failure) in (interpret(program, expected, [3]) or {None})
    for buffer, ours, theirs in zip(program.buffers, found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, buffer.name)
