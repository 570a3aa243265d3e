"""Each tensor's stores, recomputation and memory traffic, counted in a run as a GPU would see them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.arith.expr import Number
from workbench.backends.checker.checked_run import CheckedRun
from workbench.backends.checker.codegen import SAMPLED_BLOCKS, SAMPLED_ITERATIONS, Site, Word
from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.memory import require_memory
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.device import H100
from workbench.lower.requests import bank_ways, by_request, units_touched


@dataclass(frozen=True, slots=True)
class Counts:
    """One tensor's row. A figure that does not apply is None.

    `sectors_per_request` and `bank_conflicts` come from a sample: up to 8 evenly spaced blocks, and the first
    16 iterations of the loops around each access. The rest is exact.
    """

    tensor: str
    stores: int  # a reduction's updates included
    elements: int  # the distinct ones that were computed
    recomputation: float | None  # how many times each was, on average
    bytes_loaded: int  # from global memory
    bytes_stored: int
    sectors_per_request: float | None  # of 32 bytes, for a warp's access to global memory
    bank_conflicts: float | None  # the extra passes that a warp's access to shared memory takes, on average
    idle_threads: float | None  # the share of the launched threads that never store to it


def count_program(
    program: kir.Program, arrays: Sequence[Array], scalars: Sequence[Number] = ()
) -> tuple[Counts, ...]:
    """A row for each tensor. Only the inputs among `arrays` are used, and none is changed."""
    pairs = zip(program.buffers, arrays, strict=True)
    own = [array if b.is_read_only else array.copy() for b, array in pairs]
    run = CheckedRun(program, own, scalars, counts=True)
    accesses = {b.label or b.name: list[_Access]() for b in program.buffers if b.role is kir.Role.INPUT}
    for site, record in zip(run.sites, run.records, strict=True):
        if buffer := site.buffer:
            accesses.setdefault(buffer.label or buffer.name, []).append(_Access(site, buffer, record))
    tallies = [_Tally(label, found) for label, found in accesses.items()]
    require_memory(sum(tally.nbytes for tally in tallies), "Counting this")
    for tally in tallies:
        tally.attach()
    run.run(counters=tallies)
    return tuple(tally.counts() for tally in tallies)


@dataclass(slots=True)
class _Access:
    """A site that touches a buffer, with its record and the sampled indices of its threads."""

    site: Site
    buffer: kir.Buffer
    record: Array
    trace: Array | None = None

    @property
    def bytes_moved(self) -> int:
        is_global = self.buffer.memory is Memory.GLOBAL
        return int(self.record[Word.EXECUTED]) * self.buffer.dtype.itemsize * is_global

    def sectors(self) -> Array:
        """For each request of a warp, the number of sectors of global memory that it touches."""
        assert self.trace is not None
        requests, itemsize = by_request(self.trace - 1, kir.WARP), self.buffer.dtype.itemsize
        counts: Array = (units_touched(requests, itemsize, self.site.width, H100.sector_bytes) >= 0).sum(
            axis=1
        )
        return counts

    def extra_passes(self) -> Array:
        """Each request's bank conflicts."""
        assert self.trace is not None
        return bank_ways(self.trace - 1, self.buffer.dtype.itemsize, self.site.width)[1] - 1


class _Tally:
    """The accesses to the buffers of one tensor, and the arrays that they count in."""

    def __init__(self, label: str, accesses: list[_Access]) -> None:
        self._label, self._accesses = label, accesses
        self._stores = [access for access in accesses if access.site.writes]
        # Partial results are numbered in a shape of their own, with a further axis.
        shapes = [access.buffer.shape for access in self._stores if access.site.names_element]
        self._shape = min(shapes, key=len, default=None)
        self._size = 0 if self._shape is None else math.prod(self._shape)
        self._kernels = {id(access.site.kernel): access.site.kernel for access in self._stores}
        self._launched = {key: k.launch.blocks * k.launch.threads for key, k in self._kernels.items()}
        self.nbytes = self._size + sum(self._launched.values())

    def attach(self) -> None:
        """Give the sites the arrays that they count in."""
        self._made = np.zeros(self._size, bool)
        self._busy = {key: np.zeros(threads, bool) for key, threads in self._launched.items()}
        self._leads = {key: self._leaders(kernel) for key, kernel in self._kernels.items()}
        for access in self._accesses:
            site, record = access.site, access.record
            if access.buffer.memory is not Memory.LOCAL:
                shape = (SAMPLED_BLOCKS * SAMPLED_ITERATIONS, site.kernel.launch.threads)
                access.trace = np.zeros(shape, np.int64)
                record[Word.TRACE] = access.trace.ctypes.data
            if site.writes:
                record[Word.BUSY] = self._busy[id(site.kernel)].ctypes.data
            if site.writes and not site.updates and access.buffer.shape == self._shape:
                record[Word.MADE], record[Word.MADE_SIZE] = self._made.ctypes.data, self._size
                record[Word.LEADS] = self._leads[id(site.kernel)].ctypes.data

    def _leaders(self, kernel: kir.Kernel) -> Array:
        """Whether each thread's stores count. Threads that reduce an element together compute it once."""
        leads = np.ones(kernel.launch.block[::-1], np.int64)
        buffers = {access.buffer for access in self._stores}
        for statement in kir.find_statements(kir.AllReduce, kernel.body):
            if any(cell.buffer in buffers for cell in statement.cells):
                for axis in statement.over:
                    np.moveaxis(leads, -1 - kir.THREAD_TYPES.index(axis), 0)[1:] = 0
        return leads

    def counts(self) -> Counts:
        elements = int(np.count_nonzero(self._made))
        computed = sum(int(access.record[Word.COMPUTED]) for access in self._stores)
        launched = sum(self._launched.values())
        busy = sum(int(np.count_nonzero(threads)) for threads in self._busy.values())
        return Counts(
            self._label,
            stores=sum(int(access.record[Word.EXECUTED]) for access in self._stores),
            elements=elements,
            recomputation=computed / elements if elements else None,
            bytes_loaded=sum(access.bytes_moved for access in self._accesses if not access.site.writes),
            bytes_stored=sum(access.bytes_moved for access in self._stores),
            sectors_per_request=self._mean(Memory.GLOBAL, _Access.sectors),
            bank_conflicts=self._mean(Memory.SHARED, _Access.extra_passes),
            idle_threads=1 - busy / launched if launched else None,
        )

    def _mean(self, memory: Memory, measure: Callable[[_Access], Array]) -> float | None:
        """The average over the requests to one memory. Each site's sample stands for all its runs."""
        samples = [(access, measure(access)) for access in self._accesses if access.buffer.memory is memory]
        pairs = [(float(s.mean()), int(a.record[Word.EXECUTED]) / a.site.width) for a, s in samples if s.size]
        requests = sum(weight for _, weight in pairs)
        return sum(mean * weight for mean, weight in pairs) / requests if pairs else None
