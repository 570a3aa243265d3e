"""The numbers that describe a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Device:
    """A GPU's size and limits. The defaults are the same on every card that CUDA supports today."""

    capability: tuple[int, int]
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_on_request: int  # for one block, if the launch asks for it
    shared_bytes: int = 48 * 1024
    registers: int = 64 * 1024
    warp: int = 32  # threads
    max_threads: int = 1024  # in a block
    max_block: tuple[int, int, int] = (1024, 1024, 64)
    max_grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    vector_bytes: int = 16  # the widest access of one thread
    sector_bytes: int = 32  # the unit in which global memory is fetched
    banks: int = 32
    bank_bytes: int = 4  # the width of a bank of shared memory

    @property
    def resident_threads(self) -> int:
        """How many threads fill the card, rounded down to a power of two."""
        return 1 << (self.multiprocessors * self.threads_per_multiprocessor).bit_length() - 1


H100 = Device((9, 0), 132, threads_per_multiprocessor=2048, shared_bytes_on_request=227 * 1024)
