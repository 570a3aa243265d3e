"""Runs nvFuser's own CUDA under the checker, and holds it against the fusion and our derivation.

`pairing.py` finds each segment's kernel and launch, `arguments.py` gives a kernel its tensors, `running.py`
runs a fusion, `alone.py` runs a kernel that has none, `expected.py` says what the derivation has where a
kernel fails, and `differences.py` compares the two kernels without running ours.
"""

from workbench.audit.alone import check_alone
from workbench.audit.running import check_pasted, run_pasted

__all__ = ["check_alone", "check_pasted", "run_pasted"]
