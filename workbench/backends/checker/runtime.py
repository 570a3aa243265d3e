"""The words that Python, the checked kernels and `runtime.ll` share.

Threads run one after another, and each access gets a stamp that grows with time: the block's serial number in
the run, then the number of syncs that the block has passed, then the thread. Comparing a cell's stamps with
those at which the kernel, the block and the last barrier began tells whether two accesses are ordered.
"""

from __future__ import annotations

import threading
from enum import IntEnum, auto
from functools import cache
from importlib.resources import files
from string import Template

from llvmlite import binding

from workbench.backends.cpu.jit import MachineCode, host

THREAD_MASK = (1 << 20) - 1
ECHO = 1 << 20  # in a stamp: a write of what the cell already held
TICK = 1 << 21  # what a sync adds to a stamp
NO_ELEMENT = -(1 << 63)
SAMPLED_BLOCKS, SAMPLED_ITERATIONS = 8, 16
WITNESS_WORDS = 5  # how many times; then the first time's stamp, index, element, and other stamp or element

_lock = threading.Lock()


class Clock(IntEnum):
    NOW = 0
    KERNEL_START = auto()
    BLOCK_START = auto()
    BARRIER = auto()
    REGION_START = auto()  # the last barrier or AllReduce
    BLOCK_TICKS = auto()  # from one block's start to the next one's
    THREADS = auto()  # in a block; 0 unless this is a counting run
    FIRST_THREAD = auto()  # the number in the grid of the block's first
    SAMPLE = auto()  # the block's place among the sampled ones, or -1


class Word(IntEnum):
    """Of a site: one place in a kernel's text that touches a buffer. An array that it lacks is 0."""

    CLOCK = 0
    DATA = auto()
    SIZE = auto()
    ITEMSIZE = auto()
    THREAD_STRIDE = auto()
    # The shadow: arrays with a word for each cell.
    ELEMENTS = auto()
    LIVES = auto()
    WRITERS = auto()
    READERS = auto()
    RIVALS = auto()
    THREAD_LIVES = auto()  # a word for each thread
    # For counting.
    EXECUTED = auto()
    COMPUTED = auto()
    BUSY = auto()  # a byte for each thread of the grid
    LEADS = auto()  # for each thread, whether its stores count as computing an element
    MADE = auto()  # a byte for each element
    MADE_SIZE = auto()
    TRACE = auto()  # one more than the index, by sampled block, iteration and thread


class Fault(IntEnum):
    """Where in a site each one's witness is."""

    OUT_OF_BOUNDS = len(Word)
    UNINITIALISED = OUT_OF_BOUNDS + WITNESS_WORDS
    WRONG_ELEMENT = UNINITIALISED + WITNESS_WORDS
    AFTER_WRITE = WRONG_ELEMENT + WITNESS_WORDS
    AFTER_READ = AFTER_WRITE + WITNESS_WORDS
    MISALIGNED = AFTER_READ + WITNESS_WORDS
    DIVERGENT = MISALIGNED + WITNESS_WORDS


SITE_WORDS = max(Fault) + WITNESS_WORDS


@cache
def linked(function: str) -> str:
    """The name under which a kernel can call one of the runtime's functions."""
    symbol = f"workbench_checker_{function}"
    with _lock:  # a second copy of the runtime would be freed while code still calls it
        binding.add_symbol(symbol, _runtime().address(function))
    return symbol


@cache
def _runtime() -> MachineCode:
    places = {word.name.lower(): int(word) for words in (Clock, Word, Fault) for word in words}
    source = Template(files(__package__).joinpath("runtime.ll").read_text()).substitute(
        places,
        thread_mask=THREAD_MASK,
        echo=ECHO,
        no_element=NO_ELEMENT,
        sampled_blocks=SAMPLED_BLOCKS,
        sampled_iterations=SAMPLED_ITERATIONS,
    )
    return MachineCode(source, host(), optimise=True)
