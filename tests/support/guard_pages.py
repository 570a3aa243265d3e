"""Arrays beside memory that may not be touched, so that a stray access ends the test run."""

import ctypes
import mmap
import sys

import numpy as np


def between_guard_pages(values, at_start=False):
    """A copy that ends where memory does, or with `at_start` begins there. Windows gets a plain copy."""
    if sys.platform == "win32":
        return values.copy()
    page = mmap.PAGESIZE
    end = page + -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, end + page), np.uint8)
    for start in (0, end):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory[start:].ctypes.data), page, 0) == 0
    first = page if at_start else end - values.nbytes
    array = memory[first : first + values.nbytes].view(values.dtype)
    array[:] = values
    return array
