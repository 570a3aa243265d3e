"""The constants of nvFuser and PyTorch, and what they say of the GPU."""

from __future__ import annotations

import re
from typing import Any

from workbench.frontend.interp.python.values import Instance
from workbench.frontend.nvfuser.python import arrays
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import CacheOp
from workbench.ir.tensor import Memory
from workbench.ir_text.spellings import DATA_TYPES, PYTHON_OP_TYPES, enumerator
from workbench.lower.device import H100

CONSTANTS: dict[str, Any] = {
    **{f"DataType.{name}": dtype for name, dtype in DATA_TYPES.items()},
    "DataType.Null": None,
    **{f"torch.{name}": dtype for name, dtype in arrays.DTYPES.items()},
    **{enumerator(constant, "python"): constant for constant in (*Memory, *ParallelType, *CacheOp)},
    **{enumerator(op_type, "python"): op_type for op_type in PYTHON_OP_TYPES},
    **dict.fromkeys(("CacheOp.unspecified", "CacheOp.streaming")),
}


def device_answer(name: str) -> Any:
    """What an H100 answers to a question about the GPU, or None if this is not one."""
    if found := re.fullmatch(r"is_pre_(volta|ampere|hopper|blackwell)", name):
        return found[1] == "blackwell"
    properties = dict(zip(("major", "minor"), H100.capability, strict=True))
    properties |= {"multi_processor_count": H100.multiprocessors, "warp_size": H100.warp}
    return {"get_device_capability": H100.capability, "get_device_properties": Instance(properties)}.get(name)
