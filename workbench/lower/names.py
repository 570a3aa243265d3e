"""Identifiers for generated code. Users' names may hold any text, so none is used as it is."""

import builtins
import keyword
import re

from workbench.arith.dtypes import DType
from workbench.arith.primitives import PRIMITIVES
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import LAUNCH_NAMES, Buffer

_RESERVED = {*dir(builtins), *PRIMITIVES, *DType, *LAUNCH_NAMES.values()}
_RESERVED |= {"cuda", "np", "math", "types", "uint8", "uint16", "uint32", "uint64", "boolean", "inf", "nan"}
_RESERVED |= {"launch", "failure", "stream", "ir", "intrinsic", "libdevice", "jit", "register_jitable"}
_RESERVED |= {
    "maximum",
    "minimum",
    "rint_float32",
    "rint_float64",
    "shuffle_xor",
    "halves",
    "ldg",
    "below",
    "index",
}
_RESERVED |= {"allow_shared_memory", "driver", "CUfunction_attribute", "add_rn", "sub_rn", "wave"}
_RESERVED |= {"cp_async_ca", "cp_async_cg", "cp_async_commit", "cp_async_wait", "lane"}
# Loop variables, named indices and temporaries, and the families of helpers in generated source.
_GENERATED = re.compile(
    r"[ijkv]\d+|(kernel|exchange|wrapping|divide|remainder|to|from|ldg)(_.*)?|(load|store|copy)_vector"
)


class Names:
    """The identifiers of one program. Each is unique, and clashes with nothing in generated source."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, hint: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", hint)[:40].strip("_") or "t"
        if stem[0].isdigit() or _GENERATED.fullmatch(stem) or stem in _RESERVED or keyword.iskeyword(stem):
            stem = f"t_{stem}"
        name, number = stem, 1
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name

    def temporary(self, owner: Buffer, suffix: str, dtype: DType, size: int = 1) -> Buffer:
        """A new local buffer for intermediate results of the tensor that `owner` belongs to."""
        name = self.new(f"{owner.label}_{suffix}")
        return Buffer(name, dtype, size, Memory.LOCAL, tensor=owner.tensor, label=owner.label)
