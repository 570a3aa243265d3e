"""The checker for another compiler's kernels: it runs all the threads in lockstep, as NumPy arrays.

Such code meets at a barrier from both sides of a branch, keeps registers across a grid sync, and computes
with undefined values that it then drops. So here a value carries whether it is defined, and that is a fault
only once it reaches an output, an address or a branch. `machine.py` runs the statements, `values.py`
computes, `storage.py` checks each access, `memory.py` has the shadow memory,
`clock.py` orders accesses, and `faults.py` words the findings.
"""

from workbench.backends.lockstep.faults import Fault, thread_name
from workbench.backends.lockstep.machine import Machine
from workbench.backends.lockstep.storage import Access

__all__ = ["Access", "Fault", "Machine", "thread_name"]
